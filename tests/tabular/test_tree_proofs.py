"""Proofs for generated tree models, against the model's own answers on every row that the threat allows.

No search runs, so each verdict is the verifier's own. A case mixes the traits that a proof can get wrong: dtypes,
preprocessing, the size of the amounts, blanks, categories that the audited rows lack, the threshold and ties.
"""

import itertools
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier, HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler
from xgboost import XGBClassifier

from sparring_tabular import ThreatModel, evaluate_table

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

NUMBERS = ["a", "b"]
LEVELS = 8
SHOPS = ["north", "North", "none", "south"]
AUDITED = 16
XGBOOST = {"n_estimators": 6, "max_depth": 3, "learning_rate": 0.6, "n_jobs": 1}
LIGHTGBM = {
    "n_estimators": 6,
    "num_leaves": 8,
    "min_child_samples": 3,
    "learning_rate": 0.5,
    "verbose": -1,
    "n_jobs": 1,
}
LIBRARIES = {
    "xgboost": lambda: XGBClassifier(**XGBOOST),
    "xgboost with two outputs": lambda: XGBClassifier(**XGBOOST, objective="multi:softprob", num_class=2),
    "confident xgboost": lambda: XGBClassifier(
        n_estimators=12, learning_rate=1, min_child_weight=0, reg_lambda=1e-4, n_jobs=1
    ),
    "lightgbm": lambda: LGBMClassifier(**LIGHTGBM, sigmoid=1.5),
    "lightgbm with two outputs": lambda: LGBMClassifier(**LIGHTGBM, objective="multiclass", num_class=2),
    "lightgbm forest": lambda: LGBMClassifier(**LIGHTGBM, boosting_type="rf", subsample=0.7, subsample_freq=1),
    "histogram": lambda: HistGradientBoostingClassifier(max_iter=6, max_depth=3, learning_rate=0.5),
    "boosting": lambda: GradientBoostingClassifier(n_estimators=6, learning_rate=0.5, random_state=0),
    "forest that ties": lambda: RandomForestClassifier(4, random_state=0),
}


@dataclass(frozen=True)
class Amounts:
    """A number's levels are `first`, `first + step`, ... The attacker moves it by whole multiples of `least`."""

    dtypes: tuple[str, str]
    first: float
    step: float
    least: float

    @property
    def is_enumerable(self):
        """Otherwise the attacker also has values between the levels."""
        return self.step == self.least

    def of(self, levels):
        return np.round(self.first + self.step * levels, 2)


AMOUNTS = [
    Amounts(("float64", "float64"), -3, 1, 1),
    Amounts(("float64", "float64"), 0, 0.01, 0.01),
    Amounts(("float32", "float32"), 19.95, 0.01, 0.01),
    Amounts(("int16", "float32"), 51, 1, 1),
    Amounts(("uint8", "int8"), 0, 1, 1),
    Amounts(("int32", "int64"), 2**24 - 3, 1, 1),
    Amounts(("float64", "float64"), 3e9, 0.01, 0.01),
    Amounts(("float64", "float64"), 0, 5e5, 0.01),
    Amounts(("float64", "float64"), 1e9, 1e9, 0.01),
    Amounts(("int64", "int64"), 0, 1e9, 1),
]


class Case:
    def __init__(self, seed):
        self.random = random = np.random.default_rng(seed)
        self.amounts = AMOUNTS[seed % len(AMOUNTS)]
        self.library = str(random.choice(list(LIBRARIES)))
        self.rule = random.choice(["none", "total", "order"])
        self.steps = random.choice(["none", "scaler", "flags", "sparse"])
        self.has_shops = self.steps == "sparse" or (self.steps != "none" and random.random() < 0.5)
        takes_blanks = self.steps == "flags" or (self.library != "boosting" and self.steps != "sparse")
        self.has_blanks = takes_blanks and "float" in self.amounts.dtypes[1] and random.random() < 0.5
        self.has_blanks &= self.rule != "total"
        self.as_array = self.steps == "none" and self.rule == "none" and random.random() < 0.5
        self.budgets = dict(zip(NUMBERS, random.integers(1, 3, 2).tolist(), strict=True))
        self.attacked = [None, 0, 1][random.integers(3)]
        self.positive = 1 if self.attacked is None else self.attacked

        self.levels, self.y = self._training_rows()
        self.model = self._unfitted().fit(self.table(self.levels), self.y)
        # The last shop is known to the model, and is in none of the audited rows.
        self.audited = np.flatnonzero(self.levels.shop != SHOPS[-1])[:AUDITED]
        attained = self.model.predict_proba(self.table(self.levels))[:, self.positive].astype(float)
        attained = attained[(attained > 0) & (attained < 1)]
        self.has_reference = random.random() < 0.5  # Otherwise only the model knows that shop.
        self.threshold = [None, None, 0.8, *random.choice(np.append(attained, 0.5), 2).tolist()][random.integers(5)]

    def _training_rows(self):
        random = self.random
        levels = pd.DataFrame(random.integers(LEVELS, size=(300, 2)), columns=NUMBERS, dtype=float)
        levels["shop"] = random.choice(SHOPS if self.has_shops else SHOPS[:1], len(levels))
        score = random.normal(size=LEVELS)[levels.a.astype(int)] + levels[NUMBERS] @ random.normal(size=2)
        score += levels.shop.map(dict(zip(SHOPS, random.normal(size=4), strict=True))) + random.normal(0, 0.3, 300)
        if self.has_blanks:
            levels.loc[random.random(300) < 0.25, "b"] = np.nan
        return levels, (score > score.median()).to_numpy(int)

    def _unfitted(self):
        last = LIBRARIES[self.library]()
        if self.steps == "none":
            return last
        numbers = {
            "scaler": StandardScaler(),
            "flags": make_pipeline(SimpleImputer(add_indicator=True), MinMaxScaler()),
            "sparse": "passthrough",
        }[self.steps]
        if not self.has_shops:
            return make_pipeline(numbers, last)
        is_sparse = self.steps == "sparse" and self.library != "histogram"
        columns = make_column_transformer((OneHotEncoder(), ["shop"]), remainder=numbers, sparse_threshold=is_sparse)
        return make_pipeline(columns, last)

    def table(self, levels):
        """The rows as their owner has them."""
        dtypes = dict(zip(NUMBERS, self.amounts.dtypes, strict=True))
        X = self.amounts.of(levels[NUMBERS]).astype(dtypes)
        if self.rule == "total":
            X["total"] = (X.a.astype(float) + X.b.astype(float)).astype(dtypes["b"])
        if self.has_shops:
            X["shop"] = levels.shop
        return X.to_numpy() if self.as_array else X

    def threat(self):
        amounts = self.amounts
        names = ["0", "1"] if self.as_array else NUMBERS
        return ThreatModel(
            budgets={name: amounts.step * budget for name, budget in zip(names, self.budgets.values(), strict=True)},
            ranges=dict.fromkeys(names, (float(amounts.of(0)), float(amounts.of(LEVELS - 1)))),
            integers=names if amounts.least == 1 else (),
            decimals={} if amounts.least == 1 else dict.fromkeys(names, 2),
            derived={"total": "a + b"} if self.rule == "total" else {},
            relations=["a <= b"] if self.rule == "order" else (),
            category_changes=int(self.has_shops),
            attacked_class=self.attacked,
        )

    def versions(self, at):
        """The levels that one row can be given."""
        row = self.levels.iloc[at]
        if self.attacked not in (None, self.y[at]):
            return self.levels.iloc[[at]]

        def reachable(name):
            if np.isnan(row[name]):
                return [np.nan, *range(LEVELS)]
            return [level for level in range(LEVELS) if abs(level - row[name]) <= self.budgets[name]]

        shops = SHOPS if self.has_shops else [row.shop]
        rows = pd.DataFrame(itertools.product(*map(reachable, NUMBERS), shops), columns=self.levels.columns)
        return rows[~(rows.a - rows.b > np.fmax(0, row.a - row.b))] if self.rule == "order" else rows

    def decided(self, X):
        if self.threshold is None:
            predicted = self.model.predict(X)
            return predicted.argmax(1) if predicted.ndim == 2 else predicted
        flagged = self.model.predict_proba(X)[:, self.positive].astype(float) > self.threshold
        return np.where(flagged, self.positive, 1 - self.positive)

    def evaluated(self, **options):
        return evaluate_table(
            self.model,
            self.table(self.levels.iloc[self.audited]),
            self.y[self.audited],
            threat=self.threat(),
            reference=self.table(self.levels) if self.has_reference else None,
            threshold=self.threshold,
            **options,
        )

    def enumerated(self):
        """For each audited row: whether every version is decided rightly, and its least positive probability."""
        versions = [self.versions(at) for at in self.audited]
        owner = np.repeat(self.audited, [len(each) for each in versions])
        X = self.table(pd.concat(versions, ignore_index=True))
        answers = {"holds": self.decided(X) == self.y[owner], "least": self.model.predict_proba(X)[:, self.positive]}
        return pd.DataFrame(answers).groupby(owner).min()


def no_attack(target):
    return target.inputs


@pytest.mark.parametrize("seed", range(30))
def test_each_verdict_is_that_of_enumeration(seed):
    case = Case(seed)
    holds = case.enumerated().holds.to_numpy(bool)
    result = case.evaluated(attack=no_attack)
    assert result.certified is not None, result.warnings
    certified = result.certified.numpy()
    assert not (certified & ~holds).any()
    assert (case.decided(result.adversarial) == case.y[case.audited]).tolist() == result.robust.tolist()
    if case.library == "confident xgboost":  # Its threshold can lie within the last digits of float32.
        return
    if case.amounts.is_enumerable:
        assert certified.tolist() == holds.tolist()
    if case.amounts.is_enumerable or case.rule == "none":  # A rule can turn on one cent in a billion.
        assert certified.tolist() == result.robust.tolist()


@pytest.mark.parametrize("seed", [seed for seed in range(40, 50) if AMOUNTS[seed % len(AMOUNTS)].is_enumerable])
def test_the_count_at_each_number_of_false_positives_is_that_of_enumeration(seed, monkeypatch):
    monkeypatch.setattr("sparring_tabular.attacks.cell_search.deepen", lambda state, peaks: None)
    case = Case(seed)
    is_positive = case.y[case.audited] == case.positive
    least = case.enumerated().least.to_numpy()[is_positive]
    clean = case.model.predict_proba(case.table(case.levels.iloc[case.audited]))[:, case.positive]
    thresholds = np.sort(clean[~is_positive])[::-1]
    points = case.evaluated().operating_points
    leads = least - thresholds[points["false_positives"], None]
    assert (points["still_caught"] <= (leads > 0).sum(1)).all()
    assert (points["still_caught"] >= (leads > 1e-6).sum(1)).all()  # A lead within rounding may count as a tie.
