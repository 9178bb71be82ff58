"""Wide and oversized files, from the start of `sparring train` to its first epoch or its refusal"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import options

options(__doc__)
# In a process of its own, as a child inherits its parent's peak memory.
WRITE = """
import json, numpy as np, openpyxl, pandas as pd
from pathlib import Path
from PIL import Image
wide = pd.DataFrame(np.random.default_rng(0).normal(size=(5000, 2000)).round(4)).add_prefix("x")
wide.assign(label=(wide.x0 > 0).astype(int)).to_csv("wide.csv", index=False)
book = openpyxl.Workbook()
for row in ["a", "label"], [1, 0], [2, 1]:
    book.active.append(row)
book.active["XFD1048576"] = "x"
book.save("stray.xlsx")
Path("keys.jsonl").write_text("\\n".join(json.dumps({f"k{n}": 1}) for n in range(30_000)))
for name, side in ("large", 7000), ("huge", 12_000):
    Image.new("RGB", (side, side), "grey").save("one.png")
    for n in range(8):
        Path(name, "ab"[n % 2]).mkdir(parents=True, exist_ok=True)
        Path(name, "ab"[n % 2], f"{n}.png").write_bytes(Path("one.png").read_bytes())
"""
TRAIN = """
import sys
from sparring.cli.main import main
from sparring.training.loop import Loop
Loop._train_on = lambda *step: sys.exit(0)
main()
"""
FILES = {
    "A CSV of 2,000 columns and 5,000 rows": "tabular --data wide.csv",
    "A workbook with a stray cell at XFD1048576": "tabular --data stray.xlsx",
    "30,000 JSON lines with a new key each": "tabular --data keys.jsonl",
    "Eight PNGs of 7,000² pixels": "vision --data large --model small-cnn --image-size 32",
    "Eight PNGs of 12,000² pixels": "vision --data huge --model small-cnn --image-size 32",
    "For comparison, 569 rows that come with scikit-learn": "tabular --data breast-cancer",
}
print("| File | Outcome | Seconds | Peak GB |\n| --- | --- | --- | --- |")
with tempfile.TemporaryDirectory() as folder:
    subprocess.run([sys.executable, "-c", WRITE], cwd=folder, check=True)
    for number, (name, flags) in enumerate(FILES.items()):
        command = [sys.executable, "-c", TRAIN, "train", *flags.split(), "--out", Path(folder, str(number))]
        start = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL).pid, 0)
        outcome = {0: "Read", 2: "Refused"}[os.waitstatus_to_exitcode(status)]
        print(f"| {name} | {outcome} | {time.perf_counter() - start:.1f} | {usage.ru_maxrss * 1024 / 1e9:.2f} |")
