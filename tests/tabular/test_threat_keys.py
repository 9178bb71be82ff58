"""How prices, budgets and patterns are written, what is refused, and how a report says them."""

import numpy as np
import pandas as pd
import pytest

from sparring import UsageError
from sparring_tabular import TableSettings, ThreatModel
from sparring_tabular.constraints.description import describe, stated_threat, threat_details
from sparring_tabular.constraints.row_rules import RowRules
from sparring_tabular.data.training_schema import training_schema
from sparring_tabular.runs.threat_flags import threat_of

NUMBERS = pd.DataFrame(np.linspace(10, 90, 300).reshape(50, 6), columns=["V1", "V2", "V14", "amount", "hours", "n*"])
SCHEMA = training_schema(NUMBERS.assign(note=1.5, Vendor=["a", "b"] * 25), print)


def resolved(**keys):
    return ThreatModel(**keys).resolved(SCHEMA, ["0", "1"], 0.2)


def rules(**keys):
    return RowRules(SCHEMA, resolved(**keys), 0.2)


def test_a_name_wins_over_a_pattern_and_a_narrow_pattern_over_a_wide_one():
    assert resolved(budgets={"V1*": 2, "v*": 1, "V14": 3}).budgets == {"V1": 2, "V2": 1, "V14": 3}
    assert resolved(budgets={"n*": 1}).budgets == {"n*": 1}
    assert resolved(budgets={"V*": 1}, immutable=["V2"]).budgets == {"V1": 1, "V14": 1}
    assert resolved(immutable=["V*"], budgets={"V2": 1}).immutable == ["V1", "V14", "Vendor"]
    assert resolved(mutable=["V*"]).mutable == ["V1", "V14", "V2"]
    assert "Vendor" in resolved(mutable=["V*"], category_changes=1).mutable


@pytest.mark.parametrize(
    ("pattern", "columns"),
    [
        ("_*", ["_risk"]),
        ("*_", ["age_"]),
        ("*.", ["No."]),
        ("num__*", ["num__fee"]),
        ("NUM *", ["num__fee", "num_items"]),
    ],
)
def test_a_pattern_freezes_no_more_than_it_says(pattern, columns):
    schema = training_schema(NUMBERS.set_axis(["_risk", "age_", "No.", "num__fee", "num_items", "fee"], axis=1), print)
    assert ThreatModel(immutable=[pattern]).resolved(schema, ["0", "1"], 0.2).immutable == columns


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"prices": {"amount": -1}}, "price of 'amount' must be a number, 0 or more"),
        ({"prices": {"amuont": 1}}, "amuont"),
        ({"prices": {"amount": 1}, "immutable": ["amount"]}, "'amount' has a price, but is immutable"),
        ({"prices": {"amount": 1}, "mutable": ["hours"]}, "'amount' has a price, but is immutable"),
        ({"prices": {"amount": 1}, "derived": {"amount": "2 * hours"}}, "'amount' is derived"),
        ({"prices": {"amount": 1, "spend": 3}}, r"move it above \[prices\]"),
        ({"prices": {"amount": 1}, "spend": -1}, "spend must be"),
        ({"spend": 5}, "spend needs prices"),
        ({"prices": {"amount": 1}}, "Money does not limit how far 'amount' moves, as there is no spend"),
        ({"prices": {"amount": 1}, "ranges": {"amount": [0, None]}}, "Money does not limit how far 'amount' moves"),
        ({"prices": {"amount": 0}, "spend": 5}, "Money does not limit how far 'amount' moves, as it is free"),
        ({"max_changes": 1.5}, "max_changes must be a whole number"),
        ({"budgets": {"hours": [2, 10]}}, r"budget of 'hours'.*\[down, up\]"),
        ({"budgets": {"hours": "-5%"}}, "budget of 'hours'"),
        ({"budgets": {"W*": 1}}, r"'W\*' in budgets matches no column"),
        ({"immutable": ["W?"]}, r"'W\?' in immutable matches no column"),
        ({"budgets": {"Ve*": 1}}, "matches only columns that it cannot apply to"),
    ],
)
def test_a_mistake_is_named(keys, message):
    with pytest.raises(UsageError, match=message):
        resolved(**keys)


def test_flags_add_to_a_file(tmp_path):
    (tmp_path / "threat.toml").write_text('prices = {amount = 0.5}\nbudgets = {"V*" = "10%"}\nmax_changes = 2')
    flags = {"prices": ("Vendor=20",), "spend": 60, "budgets": ("hours=-2:10", "amount=-10%:0")}
    threat = threat_of(TableSettings(data="", threat=str(tmp_path / "threat.toml"), **flags))
    budgets = {"V*": "10%", "hours": [-2, 10], "amount": ["-10%", 0]}
    assert threat == ThreatModel(prices={"amount": 0.5, "Vendor": 20}, spend=60, max_changes=2, budgets=budgets)


def ends(rules, eps, column):
    numbers = np.full((1, 7), 50.0)
    reach = rules.reach(numbers, np.zeros((1, 1), int), np.ones(1, bool), eps, "linf")
    at = SCHEMA.used.index(column)
    return [reach.low[0, at], reach.high[0, at]]


def test_another_eps_scales_the_spend_if_there_are_prices_and_otherwise_the_budgets():
    budgeted = rules(budgets={"amount": "10%", "hours": [-2, 10]})
    assert ends(budgeted, 0.4, "amount") == [40, 60]
    assert ends(budgeted, 0.4, "hours") == [46, 70]
    assert stated_threat(budgeted, 0.4)["budgets"] == {"amount": "20%", "hours": [-4, 20]}
    priced = rules(prices={"amount": 2, "hours": 0}, spend=60, budgets={"hours": [-2, 10]})
    assert ends(priced, 0.4, "amount") == [0, 110]
    assert ends(priced, 0.4, "hours") == [48, 60]
    assert ends(priced, 0.4, "V1") == [50, 50]
    assert stated_threat(priced, 0.4)["spend"] == 120


@pytest.mark.parametrize("keys", [{"max_changes": 0}, {"prices": {"Vendor": 20, "amount": 1}, "spend": 0}])
def test_an_attacker_who_can_afford_nothing_is_no_attacker(keys):
    reach = rules(**keys).reach(np.full((1, 7), 50.0), np.zeros((1, 1), int), np.ones(1, bool), 0.2, "linf")
    assert not reach.movable.any()


def test_with_no_spend_a_priced_column_crosses_its_range():
    as_seen = rules(prices={"amount": 2}, ranges={"*": "seen"})
    assert ends(as_seen, 0.2, "amount") == [NUMBERS.amount.min(), NUMBERS.amount.max()]
    assert ends(rules(prices={"amount": 2}, ranges={"amount": [-5, 1e6]}), 0.2, "amount") == [-5, 1e6]


def test_the_report_says_each_in_words():
    budgets = {"hours": [-2, 10], "V1": "10%"}
    priced = rules(prices={"amount": 0.5, "hours": 0, "V1": 1, "Vendor": 20}, spend=60, max_changes=2, budgets=budgets)
    details = threat_details(priced, 0.2, "linf")
    assert details["summary"] == "a spend of 60 on 4 priced columns, V1 ±10%, hours −2 to +10, at most 2 cells of a row"
    assert [(row[0], row[1], row[-1]) for row in details["table"]["rows"]] == [
        ("V1", "±10%", "1 for each unit"),
        ("amount", "±120", "0.5 for each unit"),
        ("hours", "−2 to +10", "free"),
        ("Vendor", "another category", "20 for a change"),
    ]
    for sentences in (details["rules"], describe(priced, 0.2)):
        assert sentences[0].startswith("The attacker pays at most 60 for a row")
        assert "At most 2 cell(s) of a row change." in sentences
