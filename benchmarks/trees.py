"""Exact answers for XGBoost beside Veritas, and hardening on Adult"""

import time

import numpy as np
import pandas as pd
import veritas
from sklearn.model_selection import train_test_split
from xgboost import XGBClassifier

from sparring.files.sources import local_copy
from sparring_tabular import HardenedTrees, ThreatModel, evaluate_table
from timing import options, peak_megabytes

flags, EPS = options(__doc__, rows=1000, large_rows=200), 0.4
NUMBERS = ["age", "fnlwgt", "education-num", "capital-gain", "capital-loss", "hours-per-week"]
ADULT = [
    "age", "workclass", "fnlwgt", "education", "education-num", "marital-status", "occupation", "relationship", "race",
    "sex", "capital-gain", "capital-loss", "hours-per-week", "native-country", "income",
]  # fmt: skip


def split(X, y, movable):
    """The movable columns are standardised, and move by ε within no range."""
    X = X.astype(float).assign(**{name: (X[name] - X[name].mean()) / X[name].std() for name in movable})
    threat = ThreatModel(
        mutable=movable, budgets=dict.fromkeys(movable, EPS), ranges=dict.fromkeys(movable, (None, None))
    )
    return threat, *train_test_split(X, y.to_numpy(int), stratify=y, random_state=0)


def timed(work):
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def by_veritas(model, X, y, movable):
    """Whether each row is robust: 1, 0, or -1 if its search does not say within a second."""
    trees, answers = veritas.get_addtree(model, silent=True), []
    rows, moves = X.to_numpy(), EPS * X.columns.isin(movable)
    offset = float(np.median(model.predict(X, output_margin=True) - trees.eval(rows.astype(np.float32))[:, 0]))
    trees.set_base_score(0, trees.get_base_score(0) + offset)
    aims = trees, trees.negate_leaf_values()
    for row, label, right in zip(rows, y, model.predict(X) == y, strict=True):
        if not right:
            answers.append(0)
            continue
        low, high = (row - moves).astype(np.float32), np.nextafter((row + moves).astype(np.float32), np.inf)
        config = veritas.Config(veritas.HeuristicType.MAX_OUTPUT)
        config.ignore_state_when_worse_than = config.stop_when_atleast_bound_better_than = 0.0
        search = config.get_search(aims[label], [veritas.Interval(*ends) for ends in zip(low, high, strict=True)])
        reason = search.step_for(1.0, 100)
        broken = search.num_solutions() and search.get_solution(0).output > 0
        answers.append(0 if broken else -1 if reason == veritas.StopReason.OUT_OF_TIME else 1)
    return np.array(answers)


adult = pd.read_csv(local_copy("adult", "adult.data"), names=ADULT, skipinitialspace=True)
fraud = pd.read_csv(local_copy("fraud", "creditcard.csv")).drop(columns="Time")
tables = {
    "Adult": split(pd.get_dummies(adult[ADULT[:-1]]), adult["income"] == ">50K", NUMBERS),
    "Card fraud": split(fraud.drop(columns="Class"), fraud["Class"], list(fraud.columns[:-1])),
}

print("| Data | Trees × depth | Rows | Proved | Undecided | By Veritas | Differing | ms a row | Veritas | Peak MB |")
print("| --- " * 10 + "|")
for name, (threat, X, X_test, y, y_test) in tables.items() if flags.rows else ():  # --rows 0 skips to the hardening.
    for count, depth, rows in (200, 6, flags.rows), (1000, 8, flags.large_rows):
        model = XGBClassifier(n_estimators=count, max_depth=depth, learning_rate=0.1).fit(X, y)
        test, found = (X_test[:rows], y_test[:rows]), []
        peak = peak_megabytes(
            lambda: found.extend(timed(lambda: evaluate_table(model, *test, threat=threat, eps=EPS, reference=X))),  # noqa: B023
            flags.device,
        )
        result, ours = found
        theirs, peer = timed(lambda: by_veritas(model, *test, threat.mutable)) if count == 200 else (None, None)  # noqa: B023
        beside = ["", "", ""]
        if theirs is not None:
            differs = ((theirs >= 0) & (theirs != result.certified.numpy())).sum()
            beside = [(theirs < 0).sum(), differs, f"{1000 * peer / rows:.1f}"]
        cells = [
            name,
            f"{count} × {depth}",
            rows,
            int(result.certified.sum()),
            int((result.robust & ~result.certified).sum()),
        ]
        cells += [*beside[:2], f"{1000 * ours / rows:.1f}", beside[2], f"{peak:.0f}"]
        print("|", " | ".join(map(str, cells)), "|", flush=True)

threat, X, X_test, y, y_test = tables["Adult"]
threat, kept = threat.plus(attacked_class=1), (y_test == 0) | (y_test.cumsum() <= 200)
plain, fixed = XGBClassifier(n_estimators=200, max_depth=6, learning_rate=0.1), X.columns.difference(NUMBERS)
rate = 345.5 / (y_test == 0).sum()
print(
    "\n| Adult's first 200 high earners | Caught | Still caught | Proved | False positives | Fit, s |\n"
    + "| --- " * 6
    + "|"
)
for name, model, used, attacker in (
    ("Plain", plain, X.columns, {"threat": threat, "eps": EPS}),
    ("HardenedTrees", HardenedTrees(plain, threat=threat, eps=EPS), X.columns, {"threat": threat, "eps": EPS}),
    ("Movable columns dropped", plain, fixed, {"eps": 0}),
):
    seconds = min(timed(lambda: model.fit(X[used], y))[1] for _ in range(3))  # noqa: B023
    result = evaluate_table(
        model, X_test[kept][used], y_test[kept], reference=X[used], false_positive_rate=rate, **attacker
    )
    counts = [result.detection[key] for key in ("caught", "still_caught", "proved", "false_positives")]
    print(f"| {name} | {' | '.join(map(str, counts))} | {seconds:.2f} |", flush=True)
