"""A column that the model reads and no attack can change must not be held still behind the user's back."""

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

from sparring import UsageError
from sparring_tabular import ThreatModel, evaluate_table

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
TRAINING = pd.DataFrame({"age": np.arange(200) % 7 + 0.5, "income": [*np.arange(180) + 0.5, *[np.nan] * 20]})
TREE = DecisionTreeClassifier().fit(TRAINING, ~(TRAINING.income > 100))
BLANK = TRAINING[180:]
RANGE = {"income": [0, 200]}
FILLS = [
    {"mutable": ["age", "income"]},
    {"mutable": [0, 1], "ranges": RANGE},
    {"budgets": {"Income": 5}},
    {"prices": {"income": 1}, "spend": 5},
    {"mutable": ["age", "inc*"]},
    {"budgets": {"*": 5}},
    {"prices": {"*": 1}, "spend": 5},
]


def evaluated(rules, reference=None):
    return evaluate_table(TREE, BLANK, [True] * 20, threat=ThreatModel(**rules), reference=reference)


@pytest.mark.parametrize("rules", FILLS)
def test_an_empty_column_is_filled_from_the_reference_or_else_refused(rules):
    assert TREE.predict(BLANK).all() and not TREE.predict(BLANK.assign(income=150)).any()
    assert not evaluated(rules, TRAINING).robust.any()
    with pytest.raises(UsageError, match=r"lets 'income' change, but it is empty.*reference"):
        evaluated(rules)


def test_an_empty_column_is_not_derived_in_name_only():
    with pytest.raises(UsageError, match="lets 'income' change"):
        evaluated({"derived": {"income": "30 * age"}})


@pytest.mark.parametrize(
    "rules",
    [
        {},
        {"ranges": RANGE},
        {"mutable": ["age", "income"], "fill_blanks": False},
        {"budgets": {"*": 5}, "ranges": RANGE, "immutable": ["income"]},
        {"budgets": {"*": 5}, "ranges": RANGE, "fill_blanks": False},
    ],
)
def test_an_empty_column_may_stay_blank(rules):
    assert evaluated(rules).certified.all()


def test_dates_are_attacked_as_categories_or_else_refused():
    rows = pd.DataFrame({"age": np.arange(14) + 0.5, "day": pd.date_range("2024-01-01", periods=14)})

    def flags_weekends(frame):
        is_weekend = pd.to_datetime(frame.day).dt.day_of_week.to_numpy() >= 5
        return np.column_stack([~is_weekend, is_weekend]) * 0.8 + 0.1

    labels = flags_weekends(rows).argmax(1)
    with pytest.raises(UsageError, match=r"lets 'day' change, but it holds dates.*categorical"):
        evaluate_table(flags_weekends, rows, labels, threat=ThreatModel(mutable=["age", "day"]))
    threat = ThreatModel(mutable=["age", "day"], category_changes=1)
    assert not evaluate_table(flags_weekends, rows, labels, threat=threat, categorical=["day"]).robust.any()
