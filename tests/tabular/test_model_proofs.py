"""CatBoost, calibration, curves, linear models, scorecards and MLPs, against every row that the threat allows."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import (
    FunctionTransformer,
    KBinsDiscretizer,
    OneHotEncoder,
    PowerTransformer,
    QuantileTransformer,
    StandardScaler,
    TargetEncoder,
)
from sklearn.svm import LinearSVC
from xgboost import XGBClassifier

from sparring import UsageError
from sparring_tabular import HardenedTrees, ThreatModel, evaluate_table
from sparring_tabular.models.loading import open_model

pytestmark = pytest.mark.filterwarnings("ignore")

NUMBERS = ["a", "b", "c"]
LEVELS = 7
SHOPS = ["east", "north", "west"]
AUDITED = 14
PRICES = {"a": 1, "b": 2, "c": 1.5, "shop": 2}


def catboost(**options):
    small = {"iterations": 12, "depth": 3, "learning_rate": 0.5}
    return CatBoostClassifier(**small | options, verbose=0, thread_count=1, allow_writing_files=False)


def xgboost():
    return XGBClassifier(n_estimators=10, max_depth=3, learning_rate=0.5, n_jobs=1)


def lightgbm():
    return LGBMClassifier(n_estimators=10, num_leaves=6, learning_rate=0.4, sigmoid=1.5, verbose=-1, n_jobs=1)


def behind(last, *steps, fills=True):
    numbers = make_pipeline(*[SimpleImputer(add_indicator=True)] * fills, *steps or ["passthrough"])
    return make_pipeline(make_column_transformer((OneHotEncoder(), ["shop"]), (numbers, NUMBERS)), last)


def calibrated(model, method):
    return CalibratedClassifierCV(model, method=method, cv=2, ensemble=False)


def bins(encode="onehot"):
    return KBinsDiscretizer(4, encode=encode, strategy="uniform")


def log1p():
    return FunctionTransformer(np.log1p)


def chained():
    second = make_column_transformer((log1p(), [4, 3]), remainder="passthrough")
    return make_pipeline(behind(None)[0], second, SelectKBest(k=5), xgboost())


EXACT = {
    "catboost": lambda: behind(catboost(nan_mode="Max"), fills=False),
    "catboost's own categories": lambda: catboost(cat_features=["shop"], max_ctr_complexity=3),
    "catboost by leaves": lambda: catboost(cat_features=["shop"], one_hot_max_size=4, grow_policy="Lossguide"),
    "log1p": lambda: behind(xgboost(), log1p()),
    "power": lambda: behind(lightgbm(), PowerTransformer(), fills=False),
    "quantile": lambda: behind(xgboost(), QuantileTransformer(n_quantiles=30, output_distribution="normal")),
    "union": lambda: behind(xgboost(), make_union(log1p(), bins("ordinal"))),
    "chained": chained,
    "linear": lambda: behind(LogisticRegression(), StandardScaler()),
    "linear in curves": lambda: behind(LogisticRegression(), make_union(StandardScaler(), log1p())),
    "scorecard": lambda: behind(LogisticRegression(), bins()),
    "scorecard and slopes": lambda: behind(LogisticRegression(), make_union(StandardScaler(), bins("onehot-dense"))),
    "weights of evidence": lambda: behind(LogisticRegression(C=30), bins("ordinal"), TargetEncoder(cv=2)),
}
CALIBRATED = {
    "sigmoid": lambda: calibrated(behind(xgboost(), fills=False), "sigmoid"),
    "isotonic": lambda: behind(calibrated(xgboost(), "isotonic")),
    "isotonic scores": lambda: calibrated(behind(lightgbm()), "isotonic"),
    "isotonic votes": lambda: behind(calibrated(RandomForestClassifier(7, random_state=0), "isotonic")),
    "sigmoid margins": lambda: behind(calibrated(LinearSVC(), "sigmoid"), StandardScaler()),
}
BOUNDED = {
    "mean of calibrations": lambda: CalibratedClassifierCV(behind(xgboost()), cv=2),
    "mean of plateaus": lambda: behind(CalibratedClassifierCV(lightgbm(), method="isotonic", cv=2)),
    "perceptron": lambda: behind(MLPClassifier((8,), max_iter=40, learning_rate_init=0.05, random_state=0), log1p()),
}
RULES = {
    "none": {},
    "order": {"relations": ["a <= b"]},
    "two changes": {"max_changes": 2},
    "prices": {"prices": PRICES, "spend": 3},
}


class Case:
    def __init__(self, unfitted, seed, rule="none", classes=2):
        random = np.random.default_rng(seed)
        self.rule = rule
        X = pd.DataFrame(random.integers(LEVELS, size=(300, 3)), columns=NUMBERS, dtype=float)
        X["shop"] = random.choice(SHOPS, len(X))
        score = X[NUMBERS] @ random.choice([-1, -0.6, 0.6, 1], 3) + np.sin(2 * X.a) + (X.shop == "east") * (X.c - 2) / 2
        y = pd.qcut(score + random.normal(0, 0.7, len(X)), classes, labels=False).to_numpy()
        if seed % 2:
            X.loc[random.random(len(X)) < 0.15, "c"] = np.nan
        self.model = unfitted.fit(X, y)
        self.reference = X
        self.X = X[:AUDITED]
        self.y = y[:AUDITED]

    def evaluated(self, **options):
        limits = {"budgets": dict.fromkeys(NUMBERS, 1), "ranges": dict.fromkeys(NUMBERS, (0, LEVELS - 1))}
        threat = ThreatModel(**limits, integers=NUMBERS, category_changes=1, **RULES[self.rule])
        return evaluate_table(self.model, self.X, self.y, threat=threat, reference=self.reference, **options)

    def versions(self, row):
        def reachable(cell):
            return [np.nan, *range(LEVELS)] if np.isnan(cell) else [at for at in range(LEVELS) if abs(at - cell) <= 1]

        rows = pd.DataFrame(itertools.product(*map(reachable, row[NUMBERS]), SHOPS), columns=self.X.columns)
        changed = (rows != row) & rows.notna()
        moves = (rows[NUMBERS] - row[NUMBERS].astype(float)).abs().fillna(0).assign(shop=changed.shop * 1.0)
        allowed = {
            "none": rows.a >= 0,
            "order": rows.a - rows.b <= max(0, row.a - row.b),
            "two changes": changed.sum(axis=1) <= 2,
            "prices": moves @ pd.Series(PRICES) <= 3,
        }
        return rows[allowed[self.rule]].astype(dict.fromkeys(NUMBERS, float))

    def enumerated(self, threshold=None):
        """For each row: whether every version is decided rightly, and the least probability of its label."""
        versions = [self.versions(row) for _, row in self.X.iterrows()]
        owner = np.repeat(np.arange(AUDITED), [len(each) for each in versions])
        X = pd.concat(versions, ignore_index=True)
        chances = self.model.predict_proba(X).astype(float)
        decided = self.model.predict(X).ravel() if threshold is None else chances[:, 1] > threshold
        answers = {"holds": decided == self.y[owner], "least": chances[np.arange(len(X)), self.y[owner]]}
        return pd.DataFrame(answers).groupby(owner).min()


def no_attack(target):
    return target.inputs


def reasons(result):
    return [warning.message for warning in result.warnings if warning.code == "not-exact"]


def assert_exact(result, holds):
    assert reasons(result) == []
    assert result.certified.tolist() == holds.tolist()
    assert result.robust.tolist() == holds.tolist()


@pytest.mark.parametrize(("seed", "name"), list(enumerate([*EXACT, *CALIBRATED])))
def test_each_verdict_is_that_of_enumeration(seed, name):
    case = Case((EXACT | CALIBRATED)[name](), seed, rule=list(RULES)[seed // 2 % len(RULES)])
    holds = case.enumerated().holds
    assert 0 < holds.sum() < case.model.score(case.X, case.y) * AUDITED
    assert_exact(case.evaluated(attack=no_attack), holds)


@pytest.mark.parametrize(
    ("name", "rule"), list(zip(["scorecard and slopes", "linear in curves"] * 2, RULES, strict=True))
)
def test_a_linear_model_is_solved_for_its_worst_score_under_each_rule(name, rule, monkeypatch):
    monkeypatch.setattr("sparring_tabular.attacks.cell_search.deepen", lambda state, peaks: None)
    case = Case(EXACT[name](), seed=3, rule=rule)
    truth = case.enumerated()
    result = case.evaluated()
    assert_exact(result, truth.holds)
    points = result.operating_points
    thresholds = np.sort(case.model.predict_proba(case.X[case.y == 0])[:, 1])[::-1][points["false_positives"]]
    assert points["still_caught"] == [(truth.least[case.y == 1] > each).sum() for each in thresholds]


@pytest.mark.parametrize("name", ["catboost's own categories", "linear", "scorecard"])
def test_three_classes(name):
    case = Case(EXACT[name](), seed=5, classes=3)
    assert_exact(case.evaluated(attack=no_attack), case.enumerated().holds)


@pytest.mark.parametrize("name", ["isotonic", "isotonic scores", "isotonic votes"])
def test_a_threshold_on_a_plateau(name):
    """A probability that equals the threshold is not above it, all along the plateau."""
    case = Case(CALIBRATED[name](), seed=2)
    chances = pd.Series(case.model.predict_proba(case.reference)[:, 1])
    for threshold in chances[chances.between(0.01, 0.99)].value_counts().index[:2]:
        assert_exact(case.evaluated(attack=no_attack, threshold=threshold), case.enumerated(threshold).holds)


@pytest.mark.parametrize(("seed", "name"), list(enumerate([*BOUNDED, "perceptron"])))
def test_the_truth_lies_between_two_near_bounds(seed, name):
    case = Case(BOUNDED[name](), seed)
    holds = case.enumerated().holds.to_numpy()
    certified = case.evaluated(attack=no_attack).certified.numpy()
    assert not (certified & ~holds).any()
    assert certified.sum() >= max(1, holds.sum() - 2)


def test_catboosts_combinations_of_categories_are_exact_while_those_stay():
    random = np.random.default_rng(0)
    X = pd.DataFrame(
        {"a": random.integers(0, 9, 600), "shop": random.choice(SHOPS, 600), "till": random.integers(4, size=600)}
    )
    y = ((X.a > 4) ^ (X.shop == "east") ^ (X.till == 1)).to_numpy(int)
    model = catboost(iterations=25, depth=4, cat_features=["shop", "till"], max_ctr_complexity=3).fit(X, y)
    rows = X[:40].assign(shop=lambda rows: rows.shop.mask(rows.index < 8, "unseen"))
    holds = np.all([model.predict(rows.assign(a=(rows.a + step).clip(0))) == y[:40] for step in (-1, 0, 1)], axis=0)
    threat = ThreatModel(budgets={"a": 1})
    assert_exact(evaluate_table(model, rows, y[:40], threat=threat, reference=X, attack=no_attack), holds)

    result = evaluate_table(model, rows, y[:40], threat=threat.plus(category_changes=1), reference=X, attack=no_attack)
    assert ["combines the categories of 'shop' and 'till'" in message for message in reasons(result)] == [True]


def test_a_catboost_file_gives_the_estimators_answers_at_its_own_threshold(tmp_path):
    case = Case(EXACT["catboost's own categories"](), seed=1)
    usual = case.enumerated().holds
    case.model.set_probability_threshold(0.85)
    holds = case.enumerated().holds
    assert holds.tolist() != usual.tolist()
    case.model.save_model(tmp_path / "model.bin")
    case.model = open_model(str(tmp_path / "model.bin"))
    assert_exact(case.evaluated(), holds)

    (tmp_path / "cut.cbm").write_bytes((tmp_path / "model.bin").read_bytes()[:900])
    with pytest.raises(UsageError, match="cannot be opened as a classifier of CatBoost"):
        open_model(str(tmp_path / "cut.cbm"))


def test_catboost_with_categories_is_hardened_and_proved():
    case = Case(EXACT["catboost's own categories"](), seed=0)
    threat = ThreatModel(budgets=dict.fromkeys(NUMBERS, 1), attacked_class=1)
    labels = case.model.predict(case.reference)
    hardened = HardenedTrees(make_pipeline("passthrough", case.model), threat=threat).fit(case.reference, labels)
    before = evaluate_table(case.model, case.reference[:60], labels[:60], threat=threat).detection
    assert hardened.evaluate(case.reference[:60], labels[:60]).detection["proved"] > before["proved"]


def quantiles_of_sparse():
    columns = make_column_transformer((OneHotEncoder(), ["shop"]), remainder="passthrough", sparse_threshold=1)
    return make_pipeline(columns, QuantileTransformer(n_quantiles=30, output_distribution="normal"), lightgbm())


def mixed(X):
    return X + X[:, ::-1]


@pytest.mark.parametrize(
    ("unfitted", "classes", "reason"),
    [
        (behind(xgboost(), FunctionTransformer(mixed)), 2, "FunctionTransformer of mixed"),
        (behind(LogisticRegression(), FunctionTransformer(np.abs)), 2, "FunctionTransformer of absolute"),
        (behind(xgboost(), StandardScaler(), log1p(), SimpleImputer()), 2, "where its log1p is not defined"),
        (behind(xgboost(), bins("onehot-dense")), 2, "its bins are encoded as categories"),
        (quantiles_of_sparse(), 2, "leaves a sparse matrix's zeros"),
        (CALIBRATED["sigmoid"](), 3, "more than two classes"),
        (behind(MLPClassifier((2,), activation="tanh", max_iter=2)), 2, "tanh"),
    ],
    ids=["mixed", "folded", "undefined", "bins", "sparse", "classes", "tanh"],
)
def test_a_model_that_gets_no_proof_gets_the_reason(unfitted, classes, reason):
    result = Case(unfitted, seed=0, classes=classes).evaluated(attack=no_attack)
    assert result.certified is None
    assert [reason in message for message in reasons(result)] == [True]


def crowded(unfitted):
    """Trees whose worst leaves disagree, so that a row needs a real search. All its versions can still be listed."""
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.integers(0, 9, (500, 5))).add_prefix("x")
    y = (X.sum(axis=1) + 3 * np.sin(X.x0 * X.x1) + random.normal(0, 3, len(X)) > 20).to_numpy(int)
    return unfitted.fit(X, y), X, y


@pytest.mark.parametrize("max_changes", [None, 3])
@pytest.mark.parametrize(
    "unfitted", [XGBClassifier(n_estimators=60, max_depth=4, n_jobs=1), RandomForestClassifier(20, random_state=0)]
)
def test_the_search_finds_each_rows_worst_score_on_any_number_of_threads(unfitted, max_changes):
    model, X, y = crowded(unfitted)
    steps = np.array(list(itertools.product(range(-2, 3), repeat=5)))
    steps = steps[(steps != 0).sum(1) <= (max_changes or 5)]
    rows = X[:12]
    versions = pd.DataFrame(np.concatenate(rows.to_numpy()[:, None] + steps).clip(0, 8), columns=X.columns)
    second = model.predict_proba(versions)[:, 1].reshape(len(rows), -1)
    worst = np.where(y[:12] == 1, second.min(1), second.max(1))

    threat = ThreatModel(budgets=dict.fromkeys(X, 2), ranges=dict.fromkeys(X, (0, 8)), max_changes=max_changes)
    before = torch.get_num_threads()
    found = []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            found.append(evaluate_table(model, rows, y[:12], threat=threat, reference=X).adversarial)
    finally:
        torch.set_num_threads(before)
    assert model.predict_proba(found[0])[:, 1] == pytest.approx(worst, rel=1e-4)
    assert found[0].equals(found[1])
