"""`sparring train tabular` for one epoch on a CSV of 50 columns, from start to report"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import options

flags = options(__doc__, rows=1_000_000)
# In a process of its own, as a child inherits its parent's peak memory.
WRITE = """
import sys, numpy as np, pyarrow as pa, pyarrow.csv
rng, rows = np.random.default_rng(0), int(sys.argv[2])
columns = {f"x{n}": rng.normal(size=rows).round(4) for n in range(40)}
columns |= {f"count{n}": rng.poisson(20, rows) for n in range(5)}
columns |= {f"kind{n}": rng.choice(list("abcdefgh"), rows) for n in range(5)}
columns["label"] = (columns["x0"] + columns["x1"] * columns["x2"] > 0).astype(int)
pyarrow.csv.write_csv(pa.table(columns), sys.argv[1])
"""
print("| Rows | Seconds | Peak GB |\n| --- | --- | --- |")
with tempfile.TemporaryDirectory() as folder:
    for rows in (flags.rows // 10, flags.rows):
        table = Path(folder, f"{rows}.csv")
        subprocess.run([sys.executable, "-c", WRITE, table, str(rows)], check=True)
        command = [sys.executable, "-m", "sparring", "train", "tabular", "--data", table, "--epochs", "1"]
        command += ["--test-size", str(rows // 100), "--device", flags.device.type, "--out", Path(folder, str(rows))]
        start = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        assert status == 0
        print(f"| {rows:,} | {time.perf_counter() - start:.1f} | {usage.ru_maxrss * 1024 / 1e9:.2f} |", flush=True)
