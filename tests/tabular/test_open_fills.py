"""A blank whose range has an open end can take values far beyond those seen."""

import numpy as np
import pandas as pd
import pytest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.tree import DecisionTreeClassifier

from sparring_tabular import AdversarialClassifier, ThreatModel, evaluate_table
from sparring_tabular.constraints.row_rules import RowRules
from sparring_tabular.schema import Numeric, Schema

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
AMOUNTS = pd.DataFrame({"amount": np.arange(1000) + 0.5})
SEEN = AMOUNTS[:300]
ROWS = pd.DataFrame({"amount": [10.5, 20.5, np.nan, np.nan]})


def tree_that_misses(low, high, sign=1):
    """It catches a blank, and every amount but those from low to high."""
    caught = ~AMOUNTS.amount.between(low, high)
    return DecisionTreeClassifier().fit([*sign * AMOUNTS.to_numpy(), [np.nan]], [*caught, True])


def evaluated(model, ends, sign=1, cheapest=False, **rules):
    threat = ThreatModel(budgets={"amount": 5}, ranges={"amount": ends}, **rules)
    return evaluate_table(model, sign * ROWS, [True] * 4, threat=threat, reference=sign * SEEN, cheapest=cheapest)


def codes_of(result):
    return [warning.code for warning in result.warnings]


def test_the_near_fills_that_training_uses_end_at_the_end_seen_plus_the_budget():
    schema = Schema([Numeric.of("amount", SEEN.amount)], [], ["amount"])
    threat = ThreatModel(budgets={"amount": 5}, ranges={"amount": [0, None]}).resolved(schema, ["0", "1"], 0.2)
    fills = RowRules(schema, threat, 0.2).cells.fills
    assert (fills.low[0], fills.high[0]) == (0, SEEN.amount.max() + 5)


@pytest.mark.parametrize("cheapest", [False, True])
@pytest.mark.parametrize(("top", "left"), [(400, 4), (1000, 2), (None, 2)])
def test_an_open_end_is_no_weaker_than_a_far_one(top, left, cheapest):
    result = evaluated(tree_that_misses(500, 1000), [0, top], cheapest=cheapest)
    assert (result.robust.sum(), result.certified.sum()) == (left, left)
    assert "open-fill" not in codes_of(result)


@pytest.mark.parametrize("rules", [{}, {"integers": ["amount"]}, {"decimals": {"amount": 2}}])
@pytest.mark.parametrize(("sign", "ends"), [(1, [0, None]), (-1, [None, 0]), (-1, [None, None])])
def test_a_band_beyond_the_values_seen_is_found_on_the_column_s_own_steps(sign, ends, rules):
    result = evaluated(tree_that_misses(500, 560, sign), ends, sign, **rules)
    filled = sign * result.adversarial.amount[2:]
    assert result.robust.tolist() == [True, True, False, False]
    assert filled.between(500, 560).all()
    if rules:
        assert filled.tolist() == filled.round(2 * ("decimals" in rules)).tolist()


@pytest.mark.parametrize("low", [400, 617, 983])
def test_a_tree_s_narrow_band_is_found_wherever_it_lies(low):
    result = evaluated(tree_that_misses(low, low + 1), [0, None])
    assert result.adversarial.amount[2:].between(low, low + 1).all()
    assert result.robust.tolist() == [True, True, False, False]


def test_a_model_that_overflows_far_out_is_still_attacked_nearer():
    model = make_pipeline(SimpleImputer(), PolynomialFeatures(6), DecisionTreeClassifier(random_state=0))
    model.fit(AMOUNTS, AMOUNTS.amount < 700)
    with pytest.raises(ValueError, match="too large"):
        model.predict(1e6 * AMOUNTS)
    assert evaluated(model, [0, None]).robust.tolist() == [True, True, False, False]
    model.fit(AMOUNTS, AMOUNTS.amount > 2)
    assert evaluated(model, [5, None]).robust.all()


@pytest.mark.parametrize(("far", "left"), [(800, 2), (1100, 4)])
def test_listed_values_close_an_open_range(far, left):
    result = evaluated(tree_that_misses(700, 900), [0, None], values={"amount": [10.5, 20.5, far]})
    assert (result.robust.sum(), result.certified.sum()) == (left, left)


def test_a_blank_that_withstands_the_search_is_not_proved():
    result = evaluated(tree_that_misses(-50, 3), [5, None])
    assert (result.robust.sum(), result.certified.sum()) == (4, 2)
    assert "open-fill" in codes_of(result)


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(SimpleImputer(), LogisticRegression()),
        AdversarialClassifier("standard", hidden=(8,), epochs=5, lr=0.03, random_state=0),
    ],
    ids=["linear", "network"],
)
def test_every_row_that_a_huge_fill_disguises_is_broken(model):
    random = np.random.default_rng(0)
    y = np.arange(400) % 2
    X = pd.DataFrame({"amount": random.uniform(0, 10, 400) - y, "x": 6 * y + random.normal(size=400)})
    model.fit(X, y)
    rows = X[y == 1][:20].assign(amount=np.nan)
    disguised = np.any([model.predict(rows.assign(amount=far)) == 0 for far in (-1e6, 1e6)], axis=0)
    near = np.any([model.predict(rows.assign(amount=end)) == 0 for end in (-2.0, 11.0)], axis=0)
    threat = ThreatModel(mutable=["amount"], budgets={"amount": 1}, ranges={"amount": [None, None]})
    result = evaluate_table(model, rows, [1] * 20, threat=threat, reference=X)
    assert disguised.sum() > near.sum()
    assert not result.robust[disguised].any()
