"""`sparring demo`: the whole job on made-up payments, in the commands that a user would type."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

THREAT = """\
attacked_class = "fraud"                         # Nobody disguises a genuine payment.
mutable = ["amount", "items"]                    # All that a fraudster can change,
budgets = { amount = 100, items = 4 }            # by so much,
ranges = { amount = [1, inf], items = [1, inf] } # within these limits,
decimals = { amount = 2 }                        # in whole cents.
"""
ATTACKER = "--threat @threat.toml --false-positive-rate 0.02"


def run_demo(out: Path, run: Callable[[list[str]], None]) -> None:
    """`run` carries out a command, given the words after `sparring`."""
    from sparring.core import console
    from sparring.reports.pages import write_report
    from sparring.storage.folder import shell_line
    from sparring.storage.ownership import check_page

    def step(title: str, line: str) -> None:
        """A word that begins with @ is a path in `out`."""
        words = [str(out / word[1:]) if word.startswith("@") else word for word in line.split()]
        console.say(f"\n{title}\n$ {shell_line(['sparring', *words])}")
        run(words)

    check_page(out / "report.html")
    _write_inputs(out)
    console.say(f"{out} now has what a fraud team would have: model.joblib, train.csv, test.csv and threat.toml.")
    step(
        "1. Audit the model: how much of the fraud that it catches can be disguised?",
        f"audit tabular --model @model.joblib --data @test.csv --reference @train.csv {ATTACKER} --out @audit"
        + _again(out, "audit"),
    )
    step(
        "2. Harden it against the same attacker, and prove what the result withstands.",
        f"harden tabular --model @model.joblib --data @train.csv --test-data @test.csv {ATTACKER} --out @hardened"
        + _again(out, "hardened"),
    )
    step("3. Export it, with a serve.py that needs no Sparring.", "export @hardened --out @served")
    console.say(f"\nOpen {write_report([out / 'hardened'], out / 'report.html')} for before beside after.")


def _again(out: Path, name: str) -> str:
    """The flag that replaces an earlier demo's folder. Any other is refused, as it would be for a user."""
    from sparring.storage.folder import Run
    from sparring.storage.ownership import is_run

    is_demos = is_run(out / name) and Path(Run(out / name).config["settings"]["data"]).parent == out.resolve()
    return " --overwrite" if is_demos else ""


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
            out / "model.joblib": model.getvalue(),
            out / "threat.toml": THREAT.encode(),
        }
    )
