"""The least attack on a table model, against every row that the attacker could make."""

import itertools

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from xgboost import XGBClassifier

from sparring_tabular import ThreatModel, evaluate_table

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

NUMBERS = ["a", "b", "c"]
LEVELS = 12
SHOPS = ["east", "north", "south"]
EVERY_ROW = pd.DataFrame(itertools.product(*[range(LEVELS)] * 3, SHOPS), columns=[*NUMBERS, "shop"])
RANGES = dict.fromkeys(NUMBERS, (0, LEVELS - 1))
BUDGETS = {"a": 1, "b": 2, "c": 1}
PRICES = {"a": 1.5, "b": 0.7, "c": 2, "shop": 3}
AUDITED = 8


def fitted(seed):
    random = np.random.default_rng(seed)
    X = EVERY_ROW.sample(400, random_state=seed).reset_index(drop=True)
    score = random.normal(size=LEVELS)[X.a] + X[NUMBERS] @ random.uniform(0.3, 1, 3) + 2 * (X.shop == "east")
    y = (score > score.median()).to_numpy(int)
    columns = make_column_transformer((OneHotEncoder(), ["shop"]), remainder="passthrough")
    return make_pipeline(columns, XGBClassifier(n_estimators=12, max_depth=3, n_jobs=1)).fit(X, y), X, y


def cost(rows, own, priced):
    moves = (rows[NUMBERS] - own[NUMBERS]).abs().astype(float)
    if priced:
        return moves.assign(shop=1.0 * (rows.shop != own.shop)) @ pd.Series(PRICES)
    return (moves / pd.Series(BUDGETS)).max(axis=1)


@pytest.mark.parametrize(
    ("seed", "priced", "ordered"), [(0, False, False), (1, True, False), (2, True, True), (3, False, True)]
)
def test_trees_get_the_least_cost_of_any_row_that_fools_them(seed, priced, ordered):
    model, X, y = fitted(seed)
    keys = {"prices": PRICES, "spend": 2.5} if priced else {"budgets": BUDGETS, "category_changes": 1}
    stated = keys.get("spend", 1)
    threat = ThreatModel(ranges=RANGES, relations=["a <= c"] * ordered, **keys)
    rows = X.head(AUDITED)
    result = evaluate_table(model, rows, y[:AUDITED], threat=threat, reference=X, cheapest=True)

    answers = model.predict(EVERY_ROW)
    least = np.empty(AUDITED)
    for at, own in rows.iterrows():
        keeps_order = (EVERY_ROW.a - EVERY_ROW.c <= max(0, own.a - own.c)) | (not ordered)
        least[at] = cost(EVERY_ROW[(answers != y[at]) & keeps_order], own, priced).min()
    evidence = result.evidence
    assert 0 < (least <= stated).sum() < (least <= 4 * stated).sum()
    np.testing.assert_allclose(evidence.cheapest, np.where(least <= 4 * stated, least, np.nan), rtol=1e-9)
    np.testing.assert_allclose(evidence.proved_below, np.fmin(least, 4 * stated), rtol=2e-4)
    assert (evidence.proved_below <= np.fmin(least, np.inf)).all()
    assert result.robust.tolist() == (~(least <= stated)).tolist()
    assert result.curve[-1]["robust_accuracy"] == (~(least <= 4 * stated)).mean()

    for at in np.flatnonzero(evidence.verdict == "broken"):
        evasion = result.adversarial.iloc[[at]]
        assert model.predict(evasion)[0] != y[at]
        assert cost(evasion, rows.iloc[at], priced).item() == pytest.approx(least[at])


@pytest.fixture(scope="module")
def real_numbers():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 5)), columns=list("vwxyz"))
    return X, (X.x + X.y * X.y > 0.7).to_numpy(int)


def test_real_numbers_move_to_a_trees_threshold_and_no_needless_cell_moves(real_numbers):
    X, y = real_numbers
    model = GradientBoostingClassifier(n_estimators=10, max_depth=2, random_state=0).fit(X, y)
    threat = ThreatModel(budgets=dict.fromkeys(X, 0.3), ranges=dict.fromkeys(X, (-9, 9)))
    result = evaluate_table(model, X.head(10), y[:10], threat=threat, reference=X, cheapest=True)

    trees = [each.tree_ for each in model.estimators_[:, 0]]
    cuts = [np.unique(np.concatenate([tree.threshold[tree.feature == at] for tree in trees])) for at in range(5)]
    for at, own in enumerate(X.head(10).to_numpy()):
        values = [[value, *(mine - 1e-6), *(mine + 1e-6)] for value, mine in zip(own, cuts, strict=True)]
        rows = pd.DataFrame(itertools.product(*values), columns=X.columns)
        least = (rows[model.predict(rows) != y[at]] - own).abs().max(axis=1).min() / 0.3
        assert result.evidence.cheapest[at] == pytest.approx(least if least <= 4 else np.nan, abs=1e-5, nan_ok=True)
    broken = (result.evidence.verdict == "broken").to_numpy()
    assert broken.any()
    assert (result.adversarial == X.head(10))[broken][["v", "w", "z"]].all(axis=None)


def test_a_linear_model_is_proved_up_to_its_closed_form(real_numbers):
    X, y = real_numbers
    model = LogisticRegression().fit(X, y)
    rows = X.head(3)
    threat = ThreatModel(budgets=dict.fromkeys(X, 1.0), ranges=dict.fromkeys(X, (-9, 9)))
    evidence = evaluate_table(model, rows, model.predict(rows), threat=threat, reference=X, cheapest=True).evidence
    exact = np.abs(model.decision_function(rows)) / np.abs(model.coef_).sum()
    np.testing.assert_allclose(evidence.cheapest, exact, rtol=1e-5)
    np.testing.assert_allclose(evidence.proved_below, exact, rtol=2e-4)
    assert (evidence.proved_below <= exact).all()


def test_a_black_box_gets_the_closed_form_of_the_linear_score_in_it(real_numbers):
    X, _ = real_numbers
    weights = np.array([1.0, -2.0, 0.5, 0.0, 3.0])
    lead = X.head(6).to_numpy() @ weights
    threat = ThreatModel(budgets=dict.fromkeys(X, 0.4), ranges=dict.fromkeys(X, (-9, 9)))

    def model(rows):
        return 1 / (1 + np.exp(-rows.to_numpy() @ weights))

    result = evaluate_table(model, X.head(6), 1 * (lead > 0), threat=threat, reference=X, cheapest=True)
    np.testing.assert_allclose(result.evidence.cheapest, np.abs(lead) / (0.4 * np.abs(weights).sum()), rtol=1e-3)
    assert result.evidence.proved_below.isna().all()
