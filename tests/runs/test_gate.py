"""--fail-under passes only a figure that is high enough, and that no warning puts in doubt."""

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

from sparring.cli.gate import Gate

DOUBTS = (
    "no-attack collapsed gradient-masking stochastic unclear-output unclear-labels tiny-budget wrong-formula open-fill "
    "seen-in-training"
)


@pytest.fixture
def audit(command, tmp_path, monkeypatch):
    """Of a stump that flags the 100 rows whose `x` is above 100, all of them rightly. `n` cannot move."""
    monkeypatch.chdir(tmp_path)
    rows = pd.DataFrame({"x": np.arange(200) + 0.5, "n": np.arange(200) % 2})
    labels = (rows["x"] > 100).astype(int)
    rows.assign(label=labels).to_csv("test.csv", index=False)
    joblib.dump(DecisionTreeClassifier(max_depth=1).fit(rows, labels), "model.joblib")
    line = "audit tabular --model model.joblib --data test.csv --attacked-class 1 --no-curve --overwrite --out audit"
    return lambda flags, status: command(f"{line} {flags}", status=status)


def test_recall_is_judged_where_one_class_is_attacked(audit):
    audit("--mutable x --budgets x=20 --fail-under 0.8", status=0)
    printed = audit("--mutable x --budgets x=20 --fail-under 0.85", status=3)
    assert "Recall of '1' under attack is 0.8," in printed


def test_an_attacker_who_can_do_nothing_fails_the_gate_until_that_is_accepted(audit):
    assert "--accept-warnings no-attack" in audit("--mutable n --fail-under 0.5", status=3)
    audit("--mutable n --fail-under 0.5 --accept-warnings no-attack", status=0)


def figures(*codes, robust_accuracy=0.9):
    threat = {"identity": {}, "attacked_class": None}
    return {"robust_accuracy": robust_accuracy, "threat": threat, "warnings": [{"code": code} for code in codes]}


@pytest.mark.parametrize("code", DOUBTS.split())
def test_each_doubt_fails_it_unless_that_one_is_accepted(code):
    others = tuple({*DOUBTS.split()} - {code})
    assert len(Gate(fail_under=0, accept_warnings=others).failures(figures(code))) == 1
    assert Gate(fail_under=0, accept_warnings=(code,)).failures(figures(code)) == []
    assert Gate().failures(figures(code)) == []


def test_other_warnings_do_not_fail_it():
    assert Gate(fail_under=0.9).failures(figures("few-examples", "weak-attack")) == []


def test_accepting_a_warning_does_not_pass_a_low_figure():
    gate = Gate(fail_under=0.8, accept_warnings=("collapsed",))
    (failure,) = gate.failures(figures("collapsed", robust_accuracy=0.79999))
    assert "0.79999, which is under" in failure
