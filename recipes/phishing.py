"""Plain and hardened trees and networks on phishing addresses, under TabularBench's rules.

$ python recipes/phishing.py --data FOLDER                         its budget: L2 0.5, on columns scaled to [0, 1]
$ python recipes/phishing.py --data FOLDER --norm linf --eps 0.02  each column by 2% of its range; exact for trees
"""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import pandas as pd
import tyro
from sklearn.model_selection import train_test_split
from xgboost import XGBClassifier

from sparring.studies import Results, as_command
from sparring_tabular import AdversarialClassifier, HardenedTrees, ThreatModel, evaluate_table
from sparring_tabular.studies import read_columns

MARKS = "dots hyphens at qm and or eq underscore tilde percent slash star colon comma semicolumn"
RELATIONS = [
    "length_hostname <= length_url",
    "nb_external_redirection <= nb_redirection",
    "3 * nb_www + 4 * nb_com + 2 * http_in_path <= length_url",
    " + ".join(f"nb_{mark}" for mark in MARKS.split()) + " + 3 * nb_space <= length_url",
    *(f"{part} <= length_url + 1" for part in ("3 * nb_www", "4 * nb_com", "4 * ip", "2 * http_in_path")),
    "nb_com > 0 => nb_dots > 0",
    "http_in_path > 0 => nb_slash > 0",
    *(f"{name} > 0 => ratio_digits_url > 0" for name in ("nb_space", "ip", "port")),
    "abnormal_subdomain > 0 => ratio_digits_host > 0",
]


@dataclass(frozen=True)
class Flags:
    data: Path
    """A folder with dataset_phishing.csv, and TabularBench's list of its columns as url_features.csv."""
    out: Path = Path("runs/phishing")
    """The folder for the results."""
    norm: Literal["l2", "linf"] = "l2"
    """The norm of the budget."""
    eps: float = 0.5
    """The budget, with each column scaled to its range."""
    false_positive_rate: float = 0.05
    """The share of genuine test addresses that every model flags."""
    epochs: int = 10
    """Of the networks."""
    attacked: int = 300
    """The phishing addresses of the test set that are attacked."""


def main(flags: Flags) -> None:
    columns = read_columns(flags.data / "url_features.csv", ["feature", "type", "mutable", "min", "max"])
    names = list(columns["feature"])
    columns = columns.set_index("feature")
    movable = columns[(columns["mutable"].astype(str) == "True") & (columns["max"] > columns["min"])]
    rows = read_columns(flags.data / "dataset_phishing.csv", [*names, "status"], numeric=names)
    X, X_test, y, y_test = train_test_split(
        rows[names], (rows["status"] == "phishing").astype(int), stratify=rows["status"], random_state=0
    )
    kept = (y_test == 0) | (y_test.cumsum() <= flags.attacked)
    X_test = X_test[kept]
    y_test = y_test[kept]
    budgets = dict(flags.eps * (movable["max"] - movable["min"]))
    threat = ThreatModel(
        attacked_class=1,
        mutable=list(movable.index),
        budgets=budgets,
        ranges={name: (each["min"], each["max"]) for name, each in movable.iterrows()},
        integers=list(movable.index[movable["type"] == "int"]),
        relations=RELATIONS,
    )
    budget: dict[str, Any] = {"threat": threat, "eps": flags.eps, "norm": flags.norm}
    trees = XGBClassifier(n_estimators=200, max_depth=6, learning_rate=0.1)
    # A whole number whose budget is below 1, such as a yes or no, cannot move.
    fixed = X.columns.difference([name for name in movable.index if name not in threat.integers or budgets[name] >= 1])
    network = partial(AdversarialClassifier, epochs=flags.epochs, random_state=0, **budget)
    models = {
        "XGBoost": HardenedTrees(trees, method="standard", **budget),
        "XGBoost, hardened": HardenedTrees(trees, method="at", **budget),
        "Network": network(method="standard"),
        "Network, AT": network(method="at"),
        "Network, A3T": network(method="a3t"),
    }

    def counts(model: Any, used: pd.Index, **attacker: Any) -> dict[str, Any]:
        model = model.fit(X[used], y)
        rate = flags.false_positive_rate
        result = evaluate_table(model, X_test[used], y_test, reference=X[used], false_positive_rate=rate, **attacker)
        return dict(result.detection or {})

    results = Results(flags.out, "Phishing addresses under TabularBench's rules")
    setting = f"{flags.norm}{flags.eps}-rate{flags.false_positive_rate}-epochs{flags.epochs}-attacked{flags.attacked}"
    jobs = {name: partial(counts, model, X.columns, **budget) for name, model in models.items()}
    jobs["XGBoost without the movable columns"] = partial(counts, trees, fixed, eps=0)
    found = {name: results.remembered(f"{setting}/{name}.json", job) for name, job in jobs.items()}
    keys = ("caught", "still_caught", "proved", "false_positives")
    results.table(
        "At equal false positives",
        ["Model", "Caught", "Still caught", "Proved", "False positives"],
        [[name, *("" if each[key] is None else each[key] for key in keys)] for name, each in found.items()],
        f"Of {y_test.sum():,} phishing and {(1 - y_test).sum():,} genuine addresses, under {flags.norm} {flags.eps}.",
    )
    results.write()


if __name__ == "__main__":
    with as_command():
        main(tyro.cli(Flags, description=__doc__))
