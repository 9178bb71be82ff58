"""`sparring demo`: the whole job on made-up payments, and then images, in the commands that a user would type."""

import io
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

THREAT = (
    "--attacked-class fraud --mutable amount items --budgets amount=60 items=2 --ranges amount=1: items=1: "
    "--false-positive-rate 0.02"
)


def run_demo(out: Path, run: Callable[[list[str]], None]) -> None:
    """`run` carries out a command, given the words after `sparring`."""
    from sparring.core import console
    from sparring.storage.folder import Run, shell_line
    from sparring.storage.ownership import check_page

    def step(title: str, line: str) -> None:
        words = [str(out / word[1:]) if word.startswith("@") else word for word in line.split()]
        console.say(f"\n{title}\n$ {shell_line(['sparring', *words])}")
        run(words)

    check_page(out / "report.html")
    check_page(out / "digits.html")
    _write_inputs(out)
    step(
        "1. Audit a tree ensemble that was trained elsewhere, on made-up payments.",
        f"audit tabular --model @plain.joblib --data @test.csv --reference @train.csv {THREAT} "
        "--out @audit --overwrite",
    )
    step(
        "2. Harden a network against the same attacker, and prove what it withstands.",
        f"train tabular --data @train.csv --test-data @test.csv {THREAT} --method at --hidden 32 32 --lr 0.01 "
        "--epochs 8 --out @hardened --resume",
    )
    step("3. Compare the two at equal false alarms.", "report @audit @hardened --out @report.html")
    if find_spec("onnx") and find_spec("onnxruntime"):
        step("4. Ship it.", "export @hardened --out @model.onnx")
    else:
        console.say("\n4. To ship it as ONNX, install onnx and onnxruntime, and run the demo again.")
    for method in ("standard", "a3t"):
        begun = Run(out / method)  # One that is there keeps its own settings.
        brief = "" if begun.started and begun.settings.curve else "--no-curve --test-size 100 --epochs 6"
        line = f"train vision --preset digits --method {method} {brief} --out @{method} --resume"
        step(f"Images work alike: {method}.", line)
    step("Compare those.", "report @standard @a3t --out @digits.html")
    console.say(f"\nOpen {out / 'report.html'} for the payments, and {out / 'digits.html'} for the images.")


def _payments(count: int) -> "pd.DataFrame":
    """Fraud shows most in what a fraudster can change, and less in the account's history."""
    import numpy as np
    import pandas as pd

    random = np.random.default_rng(0)
    fraud = random.random(count) < 0.1
    columns = {
        "amount": random.lognormal(4 + 0.8 * fraud, 0.3).round(2),
        "items": 1 + random.poisson(0.5 + 2 * fraud),
        "account_days": random.gamma(4, np.where(fraud, 35, 150)).astype(int),
        "distance_km": random.lognormal(2 + 2 * fraud, 1).round(1),
        "label": np.where(fraud, "fraud", "genuine"),
    }
    return pd.DataFrame(columns)


def _write_inputs(out: Path) -> None:
    import joblib
    from sklearn.ensemble import HistGradientBoostingClassifier

    from sparring.storage.ownership import DEMO_DATA

    rows = _payments(6000)
    train = rows[:4000]
    test = rows[4000:]
    trees = HistGradientBoostingClassifier(max_iter=50, max_depth=3, random_state=0)
    model = io.BytesIO()
    joblib.dump(trees.fit(train.drop(columns="label"), train["label"]), model)
    DEMO_DATA.write(
        {
            out / "train.csv": train.to_csv(index=False).encode(),
            out / "test.csv": test.to_csv(index=False).encode(),
            out / "plain.joblib": model.getvalue(),
        }
    )
