"""Blank cells can be filled, for every kind of model, against an enumeration that shares no code with Sparring."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from xgboost import XGBClassifier

from sparring import AT
from sparring_tabular import AdversarialClassifier, ThreatModel, evaluate_table

pytestmark = pytest.mark.filterwarnings("ignore:.*missing cell", "ignore:These whole numbers")
TOP, TESTED = 5, 50
COLOURS = ["blue", "red"]


def table(seed, rule="none"):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.integers(0, TOP + 1, (400, 3)), columns=["a", "b", "c"], dtype=float)
    X["colour"] = random.choice([*COLOURS, None], 400)
    if rule == "tied":
        X["b"] = (X.a + random.integers(0, 2, 400)).clip(upper=TOP)
    score = 0.5 * np.sin(2 * X.a) + 0.3 * X.b + X.c + 0.5 * X.colour.isna() + random.normal(0, 0.3, 400)
    for name in "a", "b":
        X.loc[random.random(400) < 0.3, name] = np.nan
    score += X.a.isna() - 0.7 * X.b.isna()
    return with_total(X, rule), (score > score.median()).astype(int)


def with_total(rows, rule):
    return rows.assign(total=rows.a + 2 * rows.b) if rule == "derived" else rows


def behind_an_imputer(last):
    steps = make_column_transformer((OneHotEncoder(), ["colour"]), remainder=SimpleImputer(add_indicator=True))
    return make_pipeline(steps, last)


MODELS = {
    "xgboost": lambda: make_pipeline(
        make_column_transformer((OneHotEncoder(), ["colour"]), remainder="passthrough"),
        XGBClassifier(n_estimators=10, max_depth=3, n_jobs=1),
    ),
    "forest": lambda: behind_an_imputer(RandomForestClassifier(5, max_depth=5, random_state=0)),
    "linear": lambda: behind_an_imputer(LogisticRegression()),
    "black box": lambda: behind_an_imputer(GaussianNB()),
    "network": lambda: AdversarialClassifier("standard", hidden=(12,), epochs=8, lr=0.03, random_state=0),
}
RULES = {
    "none": {},
    "values": {"values": {"a": [0, 2, 3]}},
    "pair": {"relations": ["a <= b"]},
    "implication": {"relations": ["a > 2 => b >= 3"]},
    "derived": {"derived": {"total": "a + 2 * b"}},
    "tied": {"tied": [["a", "b"]]},
}


def keeps(rule, row, versions, X):
    """A comparison with a blank is false in pandas, so each is written as the way to break the rule."""
    if rule == "values":
        return versions.a.isin([0, 2, 3, row.a])
    if rule == "pair":
        return ~(versions.a - versions.b > np.fmax(0, row.a - row.b))
    if rule == "implication":
        return ~((versions.a > 2) & (versions.b < (row.b if row.a > 2 and row.b < 3 else 3)))
    if rule == "tied":
        seen = set(zip(X.a.fillna(-1), X.b.fillna(-1), strict=True))
        return [pair in seen for pair in zip(versions.a.fillna(-1), versions.b.fillna(-1), strict=True)]
    return [True] * len(versions)


def versions_of(row, rule, X, fill_blanks):
    def values(cell):
        if np.isnan(cell):
            return [np.nan, *range(TOP + 1)] if fill_blanks else [np.nan]
        return range(max(0, int(cell) - 1), min(TOP, int(cell) + 1) + 1)

    colours = [*COLOURS, np.nan] if fill_blanks else [np.nan] if pd.isna(row.colour) else COLOURS
    versions = pd.DataFrame(itertools.product(values(row.a), values(row.b), [row.c], colours), columns=X.columns[:4])
    return with_total(versions[keeps(rule, row, versions, X)], rule)


def withstands(model, X, y, rule, fill_blanks=True):
    versions = [versions_of(row, rule, X, fill_blanks) for row in X[:TESTED].itertuples()]
    owners = np.repeat(np.arange(TESTED), [len(each) for each in versions])
    wrong = model.predict(pd.concat(versions).astype(X.dtypes)) != y.to_numpy()[owners]
    return np.bincount(owners, wrong) == 0


def threat(rule, **more):
    ranges = {"a": [0, TOP], "b": [0, TOP]}
    return ThreatModel(
        immutable=["c"], budgets={"a": 1, "b": 1}, ranges=ranges, category_changes=1, **RULES[rule], **more
    )


@pytest.mark.parametrize(
    ("rule", "kind"),
    [
        *itertools.product(RULES, ["xgboost"]),
        ("derived", "forest"),
        ("derived", "linear"),
        ("implication", "black box"),
        ("none", "network"),
    ],
)
def test_every_row_is_decided_as_enumeration_decides_it(rule, kind):
    X, y = table(len(rule), rule)
    model = MODELS[kind]().fit(X, y)
    truth = withstands(model, X, y, rule)
    result = evaluate_table(model, X[:TESTED], y[:TESTED], threat=threat(rule), reference=X)
    assert result.robust.tolist() == truth.tolist()
    if kind in ("xgboost", "forest", "linear"):
        assert result.certified.tolist() == truth.tolist()
    if kind == "network":
        assert result.certified.any()
        assert not (result.certified.numpy() & ~truth).any()
    assert not (result.adversarial[["a", "b"]].isna() & X[:TESTED][["a", "b"]].notna()).any(axis=None)


@pytest.mark.parametrize("fill_blanks", [True, False])
@pytest.mark.parametrize("kind", MODELS)
def test_a_blank_derived_cell_is_recomputed_once_a_source_moves(kind, fill_blanks):
    X, y = table(3, "derived")
    X["a"] = X.a.fillna(2)
    X["b"] = X.b.fillna(3)
    X["total"] = (X.a + 2 * X.b).mask(np.arange(400) % 3 == 0)
    y = (X.total.isna() | (X.total + X.c > 11)).astype(int)
    model = MODELS[kind]().fit(X, y)
    truth = []
    for row in X[:TESTED].itertuples():
        versions = versions_of(row, "derived", X, fill_blanks)
        is_held = np.isnan(row.total) and not fill_blanks
        versions.loc[(versions.a == row.a) & (versions.b == row.b) | is_held, "total"] = row.total
        truth.append((model.predict(versions.astype(X.dtypes)) == y[row.Index]).all())
    rules = threat("derived", integers=["a", "b"], fill_blanks=fill_blanks)
    result = evaluate_table(model, X[:TESTED], y[:TESTED], threat=rules, reference=X)
    assert not (fill_blanks and all(truth[::3]))
    assert result.robust.tolist() == truth
    assert result.certified is None or not (result.certified & ~result.robust).any()


@pytest.mark.parametrize("kind", ["xgboost", "network"])
def test_fill_blanks_false_holds_them_still(kind):
    X, y = table(0)
    model = MODELS[kind]().fit(X, y)
    truth = withstands(model, X, y, "none", fill_blanks=False)
    result = evaluate_table(model, X[:TESTED], y[:TESTED], threat=threat("none", fill_blanks=False), reference=X)
    assert truth.sum() > withstands(model, X, y, "none").sum()
    assert result.robust.tolist() == truth.tolist()


def incomes():
    """Positives leave their income blank."""
    random = np.random.default_rng(0)
    y = np.arange(400) % 2
    return pd.DataFrame(
        {"income": np.where(y, np.nan, random.uniform(20, 80, 400)), "x": y + random.normal(size=400)}
    ), y


@pytest.mark.parametrize(
    ("rules", "ends", "norm"),
    [
        ({}, None, "linf"),
        ({"mutable": ["income"]}, (20, 80), "linf"),
        ({"budgets": {"income": 1}, "ranges": {"income": [-50, 300]}}, (-50, 300), "l2"),
    ],
)
def test_a_blank_takes_the_stated_range_or_else_the_one_seen(rules, ends, norm):
    X, y = incomes()
    for sign, end in zip((1, -1), ends or (np.nan, np.nan), strict=True):

        def model(rows, sign=sign):
            chance = 0.9 + sign * (rows.income.fillna(50) - 50) / 3000
            return np.column_stack([1 - chance, chance])

        threat = ThreatModel(attacked_class=1, **rules)
        worst = evaluate_table(model, X[:20], y[:20], threat=threat, reference=X, norm=norm).adversarial
        assert worst.income[y[:20] == 1].tolist() == pytest.approx([end] * 10, abs=0.5, nan_ok=True)


@pytest.mark.parametrize("attack", ["auto", "pgd"])
def test_gradients_fill_a_blank_and_no_proof_forgets_to(attack):
    X, y = incomes()
    model = AdversarialClassifier(
        "standard", hidden=(8,), lr=0.03, mutable=["income"], attacked_class=1, random_state=0
    )
    counts = model.fit(X, y).evaluate(X, y, attack=attack).detection
    assert counts["caught"] == 200
    assert counts["still_caught"] <= model.predict(X.fillna(50))[y == 1].sum() < 20
    assert counts["proved"] <= counts["still_caught"]


@pytest.mark.parametrize("method", ["at", "ibp"])
def test_training_stops_trusting_a_blank_that_can_be_filled(method):
    X, y = incomes()
    options = {"hidden": (8,), "lr": 0.03, "mutable": ["income"], "attacked_class": 1, "random_state": 0}
    trained, trusting = (AdversarialClassifier(method, fill_blanks=fill, **options).fit(X, y) for fill in (True, False))
    assert trusting.predict(X.fillna(50))[y == 1].mean() < 0.1
    assert trained.predict(X.fillna(50))[y == 1].mean() > 0.5


def test_a_training_step_fills_a_blank_whole_or_not_at_all():
    X, y = incomes()
    seen = []

    class Watched(AT):
        def attack(self, step):
            delta = super().attack(step)
            seen.append(torch.column_stack([step.domain.origin + delta, step.labels]))
            return delta

    AdversarialClassifier(Watched(), epochs=2, mutable=["income"], attacked_class=1, random_state=0).fit(X, y)
    value, _, flag, label = torch.cat(seen).numpy().T
    income = value * X.income.std(ddof=0) + X.income.mean()
    assert {*flag[label == 1]} <= {0, 1}
    assert (flag[label == 1] == 0).any()
    assert income[flag == 1] == pytest.approx(X.income.median(), abs=1e-3)
    assert X.income.min() - 1e-3 <= income.min()
    assert income.max() <= X.income.max() + 1e-3
