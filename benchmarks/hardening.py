"""A team's own file on card fraud and on Adult, through audit, harden and export"""

import contextlib
import runpy
import sys
import tempfile
from pathlib import Path

import pandas as pd
from lightgbm import LGBMClassifier
from xgboost import XGBClassifier

from sparring import Run
from sparring.cli.main import main
from sparring.files.sources import local_copy
from sparring_tabular.data.datasets import NAMED
from timing import options

flags = options(__doc__, attacked=300, only="")

FRAUD_THREAT = """
attacked_class = "1"
budgets = { "V1[0-4]" = 2, Amount = "20%" }
mutable = ["V1[0-4]", "Amount"]
decimals = { Amount = 2 }
"""
ADULT_THREAT = """
attacked_class = ">50K"
spend = 20
prices = { hours-per-week = 1, capital-gain = 0.004, occupation = 10, workclass = 10 }
ranges = { hours-per-week = [1, 99] }
"""


def fraud():
    """The later payments are the test rows."""
    rows = pd.read_csv(local_copy("fraud") / "creditcard.csv").drop(columns="Time")
    cut = int(0.7 * len(rows))
    rows[:cut].to_csv("train.csv", index=False)
    rows[cut:].to_csv("test.csv", index=False)
    model = XGBClassifier(n_estimators=100, max_depth=4, learning_rate=0.1)
    model.fit(rows[:cut].drop(columns="Class"), rows[:cut]["Class"]).save_model("xgboost.json")
    Path("threat.toml").write_text(FRAUD_THREAT)
    return "--model xgboost.json --false-positive-rate 0.002 --value-column Amount"


def adult():
    train, test, label = NAMED["adult"]()
    train.to_csv("train.csv", index=False)
    test.assign(income=test[label].str.removesuffix(".")).to_csv("test.csv", index=False)
    columns = train.drop(columns=label)
    columns = columns.astype(dict.fromkeys(columns.select_dtypes(exclude="number"), "category"))
    model = LGBMClassifier(n_estimators=100, num_leaves=15, verbose=-1, deterministic=True, force_col_wise=True)
    model.fit(columns, train[label] == ">50K").booster_.save_model("lightgbm.txt")
    Path("threat.toml").write_text(ADULT_THREAT)
    return (
        "--model lightgbm.txt --classes >50K=1 <=50K=0 --false-positive-rate 0.05 --value-column capital-gain "
        f"--attacked-size {flags.attacked}"
    )


def whole_job(own):
    shared = f"tabular {own} --threat threat.toml --cheapest --lock-down"
    with contextlib.redirect_stdout(sys.stderr):
        main(f"audit {shared} --data test.csv --reference train.csv --out audit".split())
        main(f"harden {shared} --data train.csv --test-data test.csv --out hardened".split())
        main(["export", "hardened", "--out", "served"])
    served = runpy.run_path("served/serve.py")["Model"]()
    examples = Run("hardened").examples
    answers = served.predict(pd.read_csv("test.csv").iloc[examples["row"]])
    assert answers == examples["prediction"].astype(str).tolist(), "The export must give the report's answers."
    return Run("audit").metrics, Run("hardened").metrics


def line(name, title, metrics):
    counts = metrics["detection"]
    cells = [
        name,
        title,
        *(counts[key] for key in ("false_positives", "positives", "caught", "still_caught", "proved")),
    ]
    cells += [f"{counts[key]:,.0f}" for key in ("value", "value_caught", "value_still_caught")]
    if "lock_down" in metrics:
        column = max(metrics["lock_down"], key=metrics["lock_down"].get)
        cells += [metrics["cheapest"]["median"], f"{column}: {metrics['lock_down'][column]}"]
    print("|", " | ".join(map(str, cells)), "|", flush=True)


print(
    "| Data | Model | False positives | Positives | Caught | Still caught | Proved | Value | Caught | Still caught |",
    end="",
)
print(" Median cheapest | Best column to lock |\n" + "| --- " * 12 + "|")
for make in (fraud, adult):
    if flags.only in ("", make.__name__):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            audited, hardened = whole_job(make())
        line(make.__name__, "The team's, as audited", audited)
        line(make.__name__, "The team's, at the result's false positives", hardened["before"])
        line(make.__name__, f"Hardened: {hardened['hardening']['chosen']}", hardened)
