"""The two bounds on table networks at ε = 0.4, after training by `at` and by `ibp`"""

import tempfile
from pathlib import Path

import sparring
from sparring_tabular import TableSettings
from timing import options

flags, lines = options(__doc__, out=""), []
out = Path(flags.out or tempfile.mkdtemp())
for data in ("adult", "fraud"):
    for method in ("at", "ibp"):
        settings = TableSettings(
            data=data, method=method, eps=0.4, curve=False, out=out / f"{data}-{method}", resume=True
        )
        metrics = sparring.train(settings).metrics
        shares = [metrics[f"{kind}_accuracy"] for kind in ("clean", "robust", "certified")]
        if data == "fraud":
            shares = [
                metrics["detection"][key] / metrics["detection"]["positives"]
                for key in ("caught", "still_caught", "proved")
            ]
        lines.append(
            f"| {'Adult, accuracy' if data == 'adult' else 'Fraud, recall'} | {method} | "
            + " | ".join(f"{100 * share:.1f}" for share in shares)
            + " |"
        )
print("| | Method | Clean | Left by `auto` | Proved |\n" + "| --- " * 5 + "|", *lines, sep="\n")
