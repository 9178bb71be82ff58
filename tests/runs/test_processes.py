"""Real processes over loopback, launched as the docs say."""

import os
import signal
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import psutil
import pytest
import torch
from sklearn.naive_bayes import GaussianNB

import sparring
from sparring.runtime.processes import Processes
from sparring.storage.tensors import load_state

ROOT = Path(__file__).parents[2]
ENVIRONMENT = {"ACCELERATE_USE_CPU": "true", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
# Runs a script or the command, and has every process write its own state at each epoch's end, and its
# threads at exit.
WATCHED = """
import atexit, os, runpy, sys, time
from pathlib import Path
from sparring.storage.tensors import save_state
from sparring.training.loop import Loop

@atexit.register
def list_threads():
    names = "".join(path.read_text() for path in Path("/proc/self/task").glob("*/comm"))
    Path(os.environ["STATES"], f"{os.environ['RANK']}.threads").write_text(names)

end_epoch, train_on = Loop._end_epoch, Loop._train_on
def watched(loop, warmup):
    figures = end_epoch(loop, warmup)
    save_state(Path(os.environ["STATES"], f"{loop.processes.rank}.safetensors"), loop.state_dict())
    return figures
def pausing(loop, *step):
    if loop.step == int(os.environ.get("PAUSE_AT", -1)) and loop.settings.swa:
        Path(os.environ["STATES"], f"paused{loop.processes.rank}").touch()
        time.sleep(600 * loop.processes.rank)
    train_on(loop, *step)
Loop._end_epoch, Loop._train_on = watched, pausing
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""
COMMAND = ROOT / "toolkit/sparring/__main__.py"
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")


@pytest.fixture
def launch(tmp_path):
    (tmp_path / "watched.py").write_text(WATCHED)
    launchers = []

    def start(script, words, *, machines=1, **environment):
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            port = free.getsockname()[1]
        options = f"--multi_gpu --num_processes 2 --num_machines {machines}"
        options += f" --main_process_ip 127.0.0.1 --main_process_port {port}"
        for rank in range(machines):
            command = [
                sys.executable,
                "-m",
                "accelerate.commands.launch",
                *options.split(),
                "--machine_rank",
                str(rank),
            ]
            variables = os.environ | ENVIRONMENT | {"STATES": str(tmp_path)} | environment
            launchers.append(psutil.Popen([*command, tmp_path / "watched.py", script, *words.split()], env=variables))
        return launchers[-machines:]

    yield start
    for launcher in launchers:
        kill(launcher)


def kill(launcher):
    with suppress(psutil.NoSuchProcess):
        for process in [*launcher.children(recursive=True), launcher]:
            process.send_signal(signal.SIGKILL)


def agreed_state(folder, with_radii=True):
    first, second = (load_state(folder / f"{rank}.safetensors") for rank in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert (first["radii"]["visits"].min() > 0) == with_radii
    return first


def gloo_outlived_python(folder):
    """Which, now and then, aborts a run that has finished."""
    return any("gloo" in (folder / f"{rank}.threads").read_text() for rank in range(2))


def test_two_processes_train_the_glue_recipe(launch, real_data, tiny_text_model, tmp_path):
    real_data("glue/rte")
    words = f"--data rte --method a3t+ --model {tiny_text_model('deberta')} --epochs 2 --train-size 75 --max-length 16"
    (launcher,) = launch(
        ROOT / "recipes/glue_a3t.py", f"{words} --accumulate 2 --attack pgd --no-curve --out {tmp_path / 'run'}"
    )
    assert launcher.wait(200) == 0 and agreed_state(tmp_path)["step"] == 4
    assert not gloo_outlived_python(tmp_path)
    run = sparring.Run(tmp_path / "run")
    together = run.metrics
    assert together["examples"] == sum(each["examples"] for each in together["per_class"]) == 277
    (run.folder / "metrics.json").write_text(
        (run.folder / "metrics.json").read_text().replace('"crc32": "', '"crc32": "x')
    )
    assert sparring.evaluate_run(run, attack="pgd", device="cpu")["robust_metrics"] == together["robust_metrics"]


def test_two_processes_train_on_edits_and_audit_as_one_does(launch, reviews, tiny_text_model, tmp_path, command):
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(150, 2)).round(3), columns=["a", "b"])
    labels = (rows.a > rows.b).astype(int)
    rows.assign(label=labels).to_csv(tmp_path / "rows.csv", index=False)
    joblib.dump(GaussianNB().fit(rows, labels), tmp_path / "m.joblib")
    audit = f"audit tabular --model {tmp_path / 'm.joblib'} --data {tmp_path / 'rows.csv'} --no-curve --out"
    train = f"train nlp --data {reviews} --model {tiny_text_model()} --edits 1 --epochs 1 --attacked-class like"
    lines = [f"{train} --no-curve --out {tmp_path / 'run'}", f"{audit} {tmp_path / 'two'}"]
    (tmp_path / "both.py").write_text(f"from sparring.cli.main import main\nfor line in {lines}: main(line.split())")
    (launcher,) = launch(tmp_path / "both.py", "")
    assert launcher.wait(200) == 0 and agreed_state(tmp_path, with_radii=False)["step"] == 5
    assert sparring.Run(tmp_path / "run").metrics["examples"] == 40
    command(audit, tmp_path / "one")
    for name in ("metrics.json", "evidence.sha256"):
        assert (tmp_path / "two" / name).read_text() == (tmp_path / "one" / name).read_text()


def test_two_launchers_resume_aroid_after_one_is_killed(launch, tmp_path):
    words = (
        "train vision --data digits --model small-cnn --eps 0.1 --method a3t+ --augment aroid --aroid-trajectories 2 "
        "--aroid-every 2 --swa 0.9 --awp 0.005 --steps 2 --epochs 2 --schedule step --train-size 88 --batch-size 16 "
        "--optimizer muon "
        f"--test-size 10 --attack fgsm --no-curve --checkpoint-minutes 0 --resume --out {tmp_path}/"
    )
    assert [launcher.wait(200) for launcher in launch(COMMAND, words + "whole")] == [0]
    assert not gloo_outlived_python(tmp_path)
    expected = agreed_state(tmp_path)

    first, second = launch(COMMAND, words + "killed", machines=2, PAUSE_AT="4")
    while not all((tmp_path / f"paused{rank}").exists() for rank in range(2)):
        assert first.poll() is None
        time.sleep(0.1)
    kill(second)
    assert first.wait(200) != 0 and load_state(tmp_path / "killed/checkpoint/state.safetensors")["loop"]["step"] == 4
    assert [launcher.wait(200) for launcher in launch(COMMAND, words + "killed", machines=2)] == [0, 0]
    torch.testing.assert_close(agreed_state(tmp_path), expected, rtol=0, atol=0)
    run = sparring.Run(tmp_path / "killed")
    assert [line["lr"] for line in run.history] == pytest.approx([0.1, 0.01]) and run.metrics["examples"] == 10


OWN_LOOPS = """
import sys, torch, sparring
from sparring_tabular import TableSettings
settings = {"method": "at", "sigma": 0, "epochs": 2, "batch_size": 53, "attack": "fgsm", "out": sys.argv[1]}
sparring.train(TableSettings(data="breast-cancer", **settings))

rank, _ = torch.distributed.get_rank(), torch.manual_seed(0)
x, y, rows = torch.randn(8, 3), torch.randint(2, (8,)), torch.arange(8)
for method in ("iaat", "villa"):
    model, results = torch.nn.Linear(3, 2), []
    for wrapped, own in (model, rows), (torch.nn.parallel.DistributedDataParallel(model), rows[rank::2]):
        model.zero_grad()
        criterion = sparring.AdversarialLoss(wrapped, method=method, attack=sparring.PGD(0.1, start="zero"))
        criterion(x[own], y[own], own).backward()
        results.append((model.weight.grad.clone(), criterion.radii if method == "iaat" else None))
    torch.testing.assert_close(*results)
normed = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(torch.nn.BatchNorm1d(3), torch.nn.Linear(3, 2)))
for _ in range(2):  # Two training passes, with buffers that the wrapper shares.
    sparring.AdversarialLoss(normed, method="trades", attack=sparring.PGD(0.1))(x[rank::2], y[rank::2]).backward()

import transformers, sparring_nlp
model = transformers.AutoModelForSequenceClassification.from_pretrained(sys.argv[2])
data = [{"input_ids": [2, 5 + n % 9, 3], "labels": n % 2} for n in range(32)]
arguments = transformers.TrainingArguments(
    sys.argv[1] + "-trainer", use_cpu=True, max_steps=2, learning_rate=0.1, save_strategy="no", ddp_backend="gloo",
    torch_compile=True, torch_compile_backend="eager",
)
before = model.classifier.weight.detach().clone()
sparring_nlp.AdversarialTrainer(model, arguments, train_dataset=data).train()
torch.distributed.all_gather_object(weights := [None, None], model.classifier.weight.detach())
assert torch.equal(*weights) and not torch.equal(weights[0], before)
"""


def test_two_processes_compute_what_one_does(launch, tmp_path, command, tiny_text_model):
    (tmp_path / "own.py").write_text(OWN_LOOPS)
    assert launch(tmp_path / "own.py", f"{tmp_path / 'two'} {tiny_text_model()}")[0].wait(200) == 0
    command(
        "train tabular --data breast-cancer --method at --sigma 0 --epochs 2 --batch-size 53 --attack fgsm --out",
        tmp_path / "one",
    )
    one, two = (sparring.load(tmp_path / name, checkpoint="last").network_.state_dict() for name in ("one", "two"))
    torch.testing.assert_close(one, two, atol=1e-4, rtol=0)


def test_processes_that_would_train_alone_are_refused(monkeypatch, command, tmp_path):
    Processes.launched("cpu")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert "WORLD_SIZE is 2" in command("train tabular --data breast-cancer --out", tmp_path / "run", status=2)
