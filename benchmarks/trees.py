"""Exact answers for trees beside Veritas, and hardening on Adult"""

import time
from dataclasses import dataclass

import numpy as np
import pandas as pd
import veritas
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import train_test_split
from xgboost import XGBClassifier

from sparring.files.sources import local_copy
from sparring_tabular import HardenedTrees, ThreatModel, evaluate_table
from timing import options, peak_megabytes

flags = options(__doc__, rows=1000, large_rows=200, forest_rows=500, peer_rows=1000, no_hardening=False)
EPS = 0.4
FOREST_EPS = (0.2, 0.4)  # The default, and the boosters'.
PEER_ROWS_OF_FRAUD = 200  # Veritas takes its whole second for many of those.
NUMBERS = ["age", "fnlwgt", "education-num", "capital-gain", "capital-loss", "hours-per-week"]
ADULT = [
    "age", "workclass", "fnlwgt", "education", "education-num", "marital-status", "occupation", "relationship", "race",
    "sex", "capital-gain", "capital-loss", "hours-per-week", "native-country", "income",
]  # fmt: skip


@dataclass
class Table:
    name: str
    threat: ThreatModel
    X: pd.DataFrame
    X_test: pd.DataFrame
    y: np.ndarray
    y_test: np.ndarray

    @classmethod
    def split(cls, name, threat, X, y):
        return cls(name, threat, *train_test_split(X, y.to_numpy(int), stratify=y, random_state=0))

    @classmethod
    def standardised(cls, name, X, y, movable):
        """The movable columns are standardised, and move by ε within no range."""
        X = X.astype(float).assign(**{column: (X[column] - X[column].mean()) / X[column].std() for column in movable})
        budgets = dict.fromkeys(movable, EPS)
        threat = ThreatModel(mutable=movable, budgets=budgets, ranges=dict.fromkeys(movable, (None, None)))
        return cls.split(name, threat, X, y)

    def evaluated(self, model, rows, eps):
        return evaluate_table(
            model, self.X_test[:rows], self.y_test[:rows], threat=self.threat, eps=eps, reference=self.X
        )


def timed(work):
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def by_veritas(model, X, y, movable):
    """Whether each row is robust: 1, 0, or -1 if its search does not say within a second."""
    trees = veritas.get_addtree(model, silent=True)
    rows = X.to_numpy()
    moves = EPS * X.columns.isin(movable)
    offset = float(np.median(model.predict(X, output_margin=True) - trees.eval(rows.astype(np.float32))[:, 0]))
    trees.set_base_score(0, trees.get_base_score(0) + offset)
    aims = [trees, trees.negate_leaf_values()]
    answers = []
    for row, label, right in zip(rows, y, model.predict(X) == y, strict=True):
        if not right:
            answers.append(0)
            continue
        low = (row - moves).astype(np.float32)
        high = np.nextafter((row + moves).astype(np.float32), np.inf)
        config = veritas.Config(veritas.HeuristicType.MAX_OUTPUT)
        config.ignore_state_when_worse_than = config.stop_when_atleast_bound_better_than = 0.0
        search = config.get_search(aims[label], [veritas.Interval(*ends) for ends in zip(low, high, strict=True)])
        reason = search.step_for(1.0, 100)
        broken = search.num_solutions() and search.get_solution(0).output > 0
        answers.append(0 if broken else -1 if reason == veritas.StopReason.OUT_OF_TIME else 1)
    return np.array(answers)


def show(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells):
    show(*cells)
    show(*["---"] * len(cells))


def report(table, title, model, rows, eps=EPS, peer_rows=0):
    """Sparring's time is that of the whole call: copying and checking the model, and each row's worst score too."""
    table.evaluated(model, 2, eps)  # The solver is compiled, or loaded.
    found = []
    peak = peak_megabytes(lambda: found.extend(timed(lambda: table.evaluated(model, rows, eps))), flags.device)
    result, seconds = found
    proved = result.certified.numpy()
    undecided = int((result.robust.numpy() & ~proved).sum())
    beside = ["", "", ""]
    if count := min(rows, peer_rows):
        test = (table.X_test[:count], table.y_test[:count])
        theirs, peer_seconds = timed(lambda: by_veritas(model, *test, table.threat.mutable))
        differing = ((theirs >= 0) & (theirs != proved[:count])).sum()
        beside = [f"{1000 * peer_seconds / count:.1f}", f"{(theirs < 0).sum()} of {count}", differing]
    ours = [proved.sum(), undecided, f"{seconds:.1f}", f"{1000 * seconds / rows:.1f}", f"{peak:.0f}"]
    show(table.name, title, eps, rows, *ours, *beside)


def boosters(table, peer_rows):
    for count, depth, rows, beside in (200, 6, flags.rows, peer_rows), (1000, 8, flags.large_rows, 0):
        if rows:
            model = XGBClassifier(n_estimators=count, max_depth=depth, learning_rate=0.1).fit(table.X, table.y)
            report(table, f"XGBoost, {count:,} × {depth}", model, rows, peer_rows=beside)


def forest():
    """All 87 columns may move, by the default threat model."""
    rows = pd.read_csv(local_copy("phishing", "dataset_phishing.csv")).drop(columns="url")
    table = Table.split("Phishing", ThreatModel(), rows.drop(columns="status"), rows["status"] == "phishing")
    model = RandomForestClassifier(random_state=0).fit(table.X, table.y)
    for eps in FOREST_EPS:
        report(table, "Random forest", model, flags.forest_rows, eps)


def hardening(table):
    threat = table.threat.plus(attacked_class=1)
    kept = (table.y_test == 0) | (table.y_test.cumsum() <= 200)
    plain = XGBClassifier(n_estimators=200, max_depth=6, learning_rate=0.1)
    rate = 345.5 / (table.y_test == 0).sum()
    columns = table.X.columns
    print()
    heading("Adult's first 200 high earners", "Caught", "Still caught", "Proved", "False positives", "Fit, s")
    for name, model, used, attacker in (
        ("Plain", plain, columns, {"threat": threat, "eps": EPS}),
        ("HardenedTrees", HardenedTrees(plain, threat=threat, eps=EPS), columns, {"threat": threat, "eps": EPS}),
        ("Movable columns dropped", plain, columns.difference(NUMBERS), {"eps": 0}),
    ):
        X = table.X[used]
        seconds = min(timed(lambda: model.fit(X, table.y))[1] for _ in range(3))  # noqa: B023
        test = (table.X_test[kept][used], table.y_test[kept])
        result = evaluate_table(model, *test, reference=X, false_positive_rate=rate, **attacker)
        counts = [result.detection[key] for key in ("caught", "still_caught", "proved", "false_positives")]
        show(name, *counts, f"{seconds:.2f}")


people = pd.read_csv(local_copy("adult", "adult.data"), names=ADULT, skipinitialspace=True)
adult = Table.standardised("Adult", pd.get_dummies(people[ADULT[:-1]]), people["income"] == ">50K", NUMBERS)
payments = pd.read_csv(local_copy("fraud", "creditcard.csv")).drop(columns="Time")
fraud = Table.standardised("Card fraud", payments.drop(columns="Class"), payments["Class"], list(payments.columns[:-1]))

heading(
    "Data", "Model", "ε", "Rows", "Proved", "Undecided", "Seconds", "ms a row", "Peak MB",
    "Veritas, ms a row", "Undecided by it", "Differing",
)  # fmt: skip
boosters(adult, flags.peer_rows)
boosters(fraud, min(flags.peer_rows, PEER_ROWS_OF_FRAUD))
if flags.forest_rows:
    forest()
if not flags.no_hardening:
    hardening(adult)
