"""Exact answers for trees, and the search for other models, against an enumeration that shares no code with them."""

import itertools
import re

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, early_stopping
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler
from xgboost import XGBClassifier

from sparring import UsageError
from sparring_tabular import AdversarialClassifier, ThreatModel, evaluate_table

NUMBERS = ["a", "b", "c"]
COLOURS = ["blue", "green", "red"]
WHOLE = {"integers": NUMBERS, "ranges": dict.fromkeys(NUMBERS, (0, 6))}
SMALL = {"n_estimators": 12, "max_depth": 3, "random_state": 0}


def encoded(last, encoder=None):
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    return make_pipeline(make_column_transformer((encoder or OneHotEncoder(), ["colour"]), remainder=numbers), last)


MODELS = {
    "xgboost": lambda: XGBClassifier(**SMALL, enable_categorical=True),
    "xgboost one-hot": lambda: encoded(XGBClassifier(**SMALL)),
    "lightgbm": lambda: LGBMClassifier(**SMALL, verbose=-1, n_jobs=1, min_data_per_group=5, learning_rate=0.3),
    "lightgbm zero is missing": lambda: LGBMClassifier(
        **SMALL, verbose=-1, n_jobs=1, zero_as_missing=True, learning_rate=0.3
    ),
    "histogram": lambda: HistGradientBoostingClassifier(max_iter=12, max_depth=3, learning_rate=0.3),
    "boosting": lambda: encoded(GradientBoostingClassifier(**SMALL, learning_rate=0.3), OrdinalEncoder()),
    "forest": lambda: encoded(RandomForestClassifier(10, random_state=0)),
    "extra trees": lambda: encoded(ExtraTreesClassifier(**SMALL)),
}


def table(seed, classes=2, gaps=False, rows=400):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.integers(0, 7, (rows, 3)), columns=NUMBERS, dtype=float)
    X["colour"] = pd.Categorical(random.choice(COLOURS, rows), COLOURS)
    score = X[NUMBERS] @ random.normal(size=3) + np.sin(2 * X.a) + (X.colour == "red") + random.normal(0, 0.5, rows)
    if gaps:
        X.loc[random.random(rows) < 0.15, "b"] = np.nan
    return X, pd.qcut(score, classes, labels=False).to_numpy()


def neighbours(row, budgets, changes):
    steps = [
        [np.nan, *range(7 if budgets[name] else 0)]
        if np.isnan(row[name])
        else np.arange(max(0, row[name] - budgets[name]), min(6, row[name] + budgets[name]) + 1)
        for name in NUMBERS
    ]
    rows = pd.DataFrame(itertools.product(*steps, COLOURS if changes else [row.colour]), columns=[*NUMBERS, "colour"])
    return rows.assign(colour=pd.Categorical(rows.colour, COLOURS))


def enumerated(model, X, y, budgets, changes, threshold=None, valid=lambda before, after: after):
    versions = [valid(row, neighbours(row, budgets, changes)) for _, row in X.iterrows()]
    chances = model.predict_proba(pd.concat(versions, ignore_index=True))
    decisions = chances.argmax(1) if threshold is None else chances[:, 1] > threshold
    parts = np.split(decisions, np.cumsum([len(each) for each in versions])[:-1])
    return [bool((part == label).all()) for part, label in zip(parts, y, strict=True)]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", MODELS)
def test_every_row_is_decided_as_enumeration_decides_it(name, seed):
    X, y = table(seed, classes=3 if seed == 3 else 2, gaps=seed % 2)
    model, threshold = MODELS[name]().fit(X, y), 0.3 if seed == 2 else None
    budgets = dict(zip(NUMBERS, np.random.default_rng(seed).permutation([1, 1, 2 * (seed < 2)]).tolist(), strict=True))
    threat = ThreatModel(**WHOLE, budgets=budgets, category_changes=int(seed > 0))
    result = evaluate_table(model, X[:60], y[:60], threat=threat, reference=X, threshold=threshold)
    truth = enumerated(model, X[:60], y[:60], budgets, seed > 0, threshold)
    assert 0 < sum(truth) < result.clean_accuracy * 60
    assert result.robust.tolist() == truth
    assert result.certified.tolist() == truth
    assert result.adversarial.dtypes.equals(X.dtypes)
    assert result.adversarial.index.equals(X[:60].index)
    chances = model.predict_proba(result.adversarial)
    assert ((chances.argmax(1) if threshold is None else chances[:, 1] > threshold) == y[:60]).tolist() == truth


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_trees_after_the_best_round_do_not_count(library):
    X, y = table(5)
    stop = {"eval_set": [(X[100:130], np.where(np.arange(30) % 4, y[100:130], 1 - y[100:130]))]}
    if library == "xgboost":
        model = XGBClassifier(n_estimators=80, early_stopping_rounds=30, enable_categorical=True)
        assert model.fit(X, y, **stop, verbose=False).best_iteration < 30
    else:
        model = LGBMClassifier(n_estimators=80, verbose=-1, n_jobs=1)
        assert model.fit(X, y, **stop, callbacks=[early_stopping(30, verbose=False)]).best_iteration_ < 50
    budgets = dict.fromkeys(NUMBERS, 1)
    result = evaluate_table(model, X[:60], y[:60], threat=ThreatModel(**WHOLE, budgets=budgets), reference=X)
    assert result.certified.tolist() == enumerated(model, X[:60], y[:60], budgets, 0)


def no_further(excess):
    return lambda before, after: after[excess(after) <= max(0, excess(before))]


def seen_pairs(X):
    seen = set(zip(X.c, X.colour, strict=True))
    return lambda before, after: after[[pair in seen for pair in zip(after.c, after.colour, strict=True)]]


RULES = {
    "sum": ({"relations": ["a + 2 * b <= c + 8"]}, lambda X: no_further(lambda r: r.a + 2 * r.b - r.c - 8)),
    "equality": ({"relations": ["a + b == c + 3"]}, lambda X: no_further(lambda r: abs(r.a + r.b - r.c - 3))),
    "implication": (
        {"relations": ["a > 2 => b >= 3"]},
        lambda X: lambda before, after: after[(after.a <= 2) | (after.b >= (min(3, before.b) if before.a > 2 else 3))],
    ),
    "values": (
        {"values": {"a": [0, 2, 5]}},
        lambda X: lambda before, after: after[after.a.isin([0, 2, 5, before.a])],
    ),
    "tied": ({"tied": [["c", "colour"]]}, seen_pairs),
    "derived": ({"derived": {"total": "a + 2 * b"}}, lambda X: lambda _, r: r.assign(total=r.a + 2 * r.b)),
}


@pytest.mark.parametrize("kind", ["trees", "black box", "network"])
@pytest.mark.parametrize("rule", RULES)
def test_richer_rules_hold_for_every_kind_of_model(rule, kind):
    X, y = table(7)
    if rule == "tied":
        X["colour"] = pd.Categorical.from_codes(X.c.astype(int) // 3, COLOURS)
    if rule == "derived":
        X["total"] = X.a + 2 * X.b
    model = {
        "trees": MODELS["xgboost"](),
        "black box": encoded(LogisticRegression()),
        "network": AdversarialClassifier(method="standard", hidden=(16,), epochs=15, lr=0.01, random_state=0),
    }[kind].fit(X, y)
    (options, valid), budgets = RULES[rule], {"a": 2, "b": 1, "c": 1}
    threat = ThreatModel(**WHOLE, budgets=budgets, category_changes=1, **options)
    served = model.predict_proba if kind == "black box" else model
    result = evaluate_table(served, X[:80], y[:80], threat=threat, reference=X)
    truth = enumerated(model, X[:80], y[:80], budgets, 1, valid=valid(X))
    assert result.robust.tolist() == truth
    assert 0 < sum(truth) < 70
    if kind == "trees":
        assert result.certified.tolist() == truth
    for (_, before), (_, after) in zip(X[:80].iterrows(), result.adversarial.iterrows(), strict=True):
        assert (valid(X)(before, neighbours(before, budgets, 1)).astype(object) == after).all(axis=1).any()


def test_a_rule_that_is_not_linear_gives_two_bounds():
    X, y = table(8)
    X["ratio"] = X.a / (X.b + 1)
    model, budgets = MODELS["xgboost"]().fit(X, y), dict.fromkeys(NUMBERS, 1)
    threat = ThreatModel(**WHOLE, budgets=budgets, derived={"ratio": "a / (b + 1)"})
    result = evaluate_table(model, X[:80], y[:80], threat=threat, reference=X)
    truth = np.array(enumerated(model, X[:80], y[:80], budgets, 0, valid=lambda _, r: r.assign(ratio=r.a / (r.b + 1))))
    assert result.certified.any()
    assert (result.certified.numpy() <= truth).all()
    assert (truth <= result.robust.numpy()).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("library", [XGBClassifier, HistGradientBoostingClassifier, RandomForestClassifier])
def test_cents_stay_cents(library, dtype):
    X = pd.DataFrame({"amount": np.random.default_rng(0).integers(1000, 1100, 600) / 100}, dtype=dtype)
    y = (X.amount * 100).round().astype(int) // 7 % 2
    model = library().fit(X, y)
    threat = ThreatModel(budgets={"amount": 0.02}, decimals={"amount": 2})
    cents = (X.amount.astype(float) * 100).round()
    tries = [((cents + step) / 100).astype(dtype).to_frame() for step in range(-2, 3)]
    truth = np.all([model.predict(each) == y for each in tries], axis=0).tolist()
    result = evaluate_table(model, X, y, threat=threat)
    assert result.robust.tolist() == truth
    assert result.certified.tolist() == truth


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (make_pipeline(PCA(2), XGBClassifier(**SMALL)), "PCA"),
        (LGBMClassifier(**SMALL, linear_tree=True, verbose=-1, n_jobs=1), "linear"),
        (XGBClassifier(**SMALL, booster="dart", rate_drop=0.3), "gbtree"),
    ],
)
def test_nothing_is_proved_about_what_cannot_be_reproduced(model, reason):
    X, y = table(0)
    result = evaluate_table(model.fit(X[NUMBERS], y), X[NUMBERS], y, eps=0.6)
    assert result.certified is None
    assert result.robust_accuracy < result.clean_accuracy
    assert [reason in each.message for each in result.warnings if each.code == "not-exact"] == [True]


def test_a_subclass_that_changes_the_answers_gets_no_proof():
    class Shifted(XGBClassifier):
        def predict_proba(self, X):
            return super().predict_proba(X.assign(a=X.a + 1))

    X, y = table(0)
    assert evaluate_table(Shifted(**SMALL).fit(X[NUMBERS], y), X[NUMBERS], y, eps=0.6).certified is None


@pytest.mark.parametrize("formula", ["a +* b <= 3", "a + age <= 3", "__import__('os').getpid() > a", "a + b"])
def test_a_bad_formula_is_quoted(formula):
    X, y = table(0)
    with pytest.raises(UsageError, match=re.escape(formula)):
        evaluate_table(MODELS["xgboost"]().fit(X, y), X, y, threat=ThreatModel(relations=[formula]))


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_the_search_and_the_proof_meet_the_closed_form_of_a_linear_model(norm):
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(200, 30)) * random.uniform(0.01, 100, 30)).add_prefix("x")
    y = (X / X.std() @ random.normal(size=30) + random.normal(size=200) > 0).astype(int)
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(X, y)
    eps, dual = (0.15, 1) if norm == "linf" else (0.6, 2)
    exact = model.decision_function(X) * (2 * y - 1) > eps * np.linalg.norm(model[-1].coef_[0], dual)
    attacker = {"eps": eps, "norm": norm, "threat": ThreatModel(ranges=dict.fromkeys(X, (None, None)))}
    result = evaluate_table(model.predict_proba, X, y, **attacker)
    assert (result.robust.numpy() != exact).sum() <= 1
    assert result.certified is None
    assert "no-gradients" in [each.code for each in result.warnings]
    proved = evaluate_table(model, X[:60], y[:60], reference=X, attack=lambda target: target.inputs, **attacker)
    assert proved.certified.tolist() == exact[:60].tolist()
