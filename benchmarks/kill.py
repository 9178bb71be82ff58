"""Kills a real `sparring train` with SIGKILL at random moments, resumes it, and compares it with an undisturbed run.

python benchmarks/kill.py --kills 20 --out runs/kill -- train vision --data digits ...
"""

import argparse
import json
import random
import subprocess
import sys
import time
from pathlib import Path

from safetensors.numpy import load_file

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--kills", type=int, default=20)
parser.add_argument("--out", type=Path, required=True)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("words", nargs="+", help="the arguments of sparring, without --out")
flags = parser.parse_args()
whole, killed, draw = flags.out / "undisturbed", flags.out / "killed", random.Random(flags.seed)


def start(folder):
    """The process, once it is about to train."""
    command = [sys.executable, "-m", "sparring", *flags.words, "--checkpoint-minutes", "0", "--resume", "--out", folder]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    next((line for line in process.stdout if line.startswith("Threat model")), None)
    return process


def finish(folder):
    process = start(folder)
    began = time.time()
    process.communicate()
    assert process.returncode == 0
    return (folder / "checkpoint/state.safetensors").stat().st_mtime - began


def saving(since):
    try:
        return any(path.stat().st_mtime > since for path in killed.glob("*/*.partial"))
    except FileNotFoundError:
        return False


def saved_an_epoch(since):
    return (path := killed / "history.jsonl").exists() and path.stat().st_mtime > since and path.stat().st_size > 0


def history(folder):
    return [json.loads(line) | {"seconds": 0} for line in (folder / "history.jsonl").read_text().splitlines()]


duration, kills, in_saves = finish(whole), 0, 0
while kills < flags.kills and not (killed / "metrics.json").exists():
    process, began = start(killed), time.time()
    time.sleep(draw.uniform(0, 1.3 * duration / (flags.kills + 1)))
    # Every other kill waits for a save. A busy machine may miss them all, so it stops waiting after the first epoch's.
    while kills % 2 == 0 and not saving(began) and not saved_an_epoch(began) and process.poll() is None:
        time.sleep(0.0002)
    process.kill()
    process.communicate()
    kills, in_saves = kills + (process.returncode == -9), in_saves + saving(began)
finish(killed)

for name in ("model/model.safetensors", "last/model.safetensors", "checkpoint/state.safetensors"):
    expected, found = load_file(whole / name), load_file(killed / name)
    assert expected.keys() == found.keys() and all(
        expected[key].tobytes() == found[key].tobytes() for key in expected
    ), name
assert history(whole) == history(killed)
print(f"{kills} kills, {in_saves} of them during a save. Weights, state and history equal the undisturbed run's.")
