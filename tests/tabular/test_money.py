"""Figures in money, weights in training, and the columns to lock down."""

import itertools
import json
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from xgboost import XGBClassifier

import sparring
from sparring import UsageError
from sparring_tabular import AdversarialClassifier, HardenedTrees

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

FEATURES = ["a", "b", "c", "d"]
MOVABLE = FEATURES[:3]
THREAT = "--mutable a b c --budgets ?=2 --ranges ?=0:9 --attacked-class 1 --no-curve"
TREES = {"n_estimators": 12, "max_depth": 3, "learning_rate": 0.5, "n_jobs": 1}


def payments(count, seed):
    random = np.random.default_rng(seed)
    rows = pd.DataFrame(random.integers(10, size=(count, 4)), columns=FEATURES)
    label = (rows @ [1, 0.7, -0.4, 1] + random.normal(size=count) > 11).astype(int)
    return rows.assign(paid=random.lognormal(6, 1, count).round(2), label=label)


TRAIN = payments(400, 0)
TEST = payments(60, 1)
POSITIVES = TEST[TEST.label == 1]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TRAIN.to_csv("train.csv", index=False)
    TEST.assign(paid=TEST.paid.map("${:,.2f}".format)).to_csv("test.csv", index=False)


def figures(folder):
    return json.loads(Path(folder, "metrics.json").read_text())


def holding(predict, frozen=()):
    """Whether each positive row is caught in every version."""
    moves = itertools.product(*([0] if name in frozen else range(-2, 3) for name in MOVABLE), [0])
    versions = pd.concat([(POSITIVES[FEATURES] + move).clip(0, 9) for move in moves])
    return np.asarray(predict(versions)).astype(int).reshape(-1, len(POSITIVES)).all(0)


def check(metrics, predict):
    counts = metrics["detection"]
    assert counts["value"] == pytest.approx(POSITIVES.paid.sum())
    assert counts["value_caught"] == pytest.approx(POSITIVES.paid[holding(predict, MOVABLE)].sum())
    assert counts["value_still_caught"] == pytest.approx(POSITIVES.paid[holding(predict)].sum())
    assert metrics["lock_down"] == {name: holding(predict, [name]).sum() for name in MOVABLE}
    for together in metrics["lock_down_together"]:
        alike = itertools.combinations(MOVABLE, len(together["columns"]))
        assert together["still_caught"] == holding(predict, together["columns"]).sum()
        assert together["still_caught"] == max(holding(predict, names).sum() for names in alike)


def test_an_audit_gives_the_money_and_the_frozen_figures_of_enumeration(command):
    model = XGBClassifier(**TREES).fit(TRAIN[FEATURES], TRAIN.label)
    joblib.dump(model, "model.joblib")
    command(f"audit tabular --model model.joblib --data test.csv --out audit {THREAT} --value-column Paid --lock-down")
    metrics = figures("audit")
    check(metrics, model.predict)
    assert max(metrics["lock_down"].values()) > metrics["detection"]["still_caught"]
    assert [len(each["columns"]) for each in metrics["lock_down_together"]] == [2, 3]
    report = Path("audit/report.html").read_text()
    assert f"{metrics['detection']['value_still_caught']:,.2f}" in report
    assert "The columns to lock down" in report


def test_a_network_gets_them_from_a_later_evaluation_and_keeps_them_after_a_weaker_one(command):
    options = "--ignore paid --hidden 8 --epochs 3 --lr 0.05 --method standard"
    command(f"train tabular --data train.csv --test-data test.csv --out run {THREAT} {options}")
    command("evaluate run --value-column paid --lock-down")
    command("evaluate run --attack fgsm")
    check(figures("run"), sparring.load("run").predict)
    assert "full attack" in command("evaluate run --attack fgsm --lock-down", status=2)
    assert "no-attack" in command("evaluate run --eps 0 --fail-under 0.1", status=3)


def test_a_value_column_that_the_attacker_moves_counts_at_its_clean_amounts(command):
    model = LogisticRegression().fit(TRAIN[FEATURES], TRAIN.label)
    joblib.dump(model, "model.joblib")
    command(f"audit tabular --model model.joblib --data test.csv --out audit {THREAT} --value-column a")
    assert figures("audit")["detection"]["value_still_caught"] == POSITIVES.a[holding(model.predict)].sum()


def disputed():
    """Each row twice, with both labels. The weights say which one is meant."""
    both = pd.concat([TRAIN.assign(weight=30.0), TRAIN.assign(label=1 - TRAIN.label, weight=3.0)], ignore_index=True)
    return both.drop(columns="paid")


@pytest.mark.parametrize(
    "estimator",
    [
        AdversarialClassifier(model="linear", eps=0.01, epochs=8, lr=0.05, validation_fraction=0, random_state=0),
        HardenedTrees(XGBClassifier(**TREES), eps=0.01),
    ],
)
def test_sample_weights_settle_disputed_labels(estimator):
    rows = disputed()
    assert estimator.fit(rows[FEATURES], rows.label, sample_weight=rows.weight).score(TEST[FEATURES], TEST.label) > 0.8
    with pytest.raises(UsageError, match="sample_weight"):
        estimator.fit(rows[FEATURES], rows.label, sample_weight=-rows.weight)


def test_a_row_of_weight_zero_is_as_if_it_were_not_there():
    def fitted(rows, weights):
        model = AdversarialClassifier(hidden=(4,), eps=0.5, epochs=2, random_state=0)
        return model.fit(rows[FEATURES], rows.label, sample_weight=weights).predict_proba(TEST[FEATURES])

    assert fitted(TRAIN, 7 * (TRAIN.index < 300)) == pytest.approx(fitted(TRAIN[:300], None), abs=1e-6)


@pytest.mark.parametrize("model", ["linear --epochs 8 --lr 0.05", "xgboost --trees 12 --depth 3 --shrinkage 0.5"])
def test_a_weight_column_weighs_training_and_is_no_feature(model, command):
    disputed().to_csv("train.csv", index=False)
    options = f"--weight-column weight --model {model} --method standard --eps 0.01 --no-curve"
    command(f"train tabular --data train.csv --test-data test.csv --out run {options}")
    assert sparring.load("run").score(TEST[FEATURES], TEST.label) > 0.8


def test_a_hardening_takes_weights_and_sets_the_money_before_beside_after(command):
    rows = disputed()
    rows.to_csv("train.csv", index=False)
    TEST.to_csv("validation.csv", index=False)
    XGBClassifier(**TREES).fit(rows[FEATURES], rows.label, sample_weight=rows.weight).save_model("model.json")
    data = "--data train.csv --validation-data validation.csv --test-data test.csv"
    options = "--weight-column weight --value-column paid --lock-down"
    command(f"harden tabular --model model.json {data} --out run {THREAT} {options}")
    metrics = figures("run")
    check(metrics, sparring.load("run").predict)
    assert metrics["before"]["detection"]["value"] == metrics["detection"]["value"]


@pytest.mark.parametrize(
    ("flags", "cell", "message"),
    [
        ("--weight-column paid", -1, "Row 7 of the weight column 'paid' is blank or negative"),
        ("--weight-column paid", "", "Row 7 of the weight column 'paid' is blank or negative"),
        ("--value-column piad", 1, "value column 'piad'"),
    ],
)
def test_a_bad_column_is_named(flags, cell, message, command):
    rows = TRAIN.astype({"paid": object})
    rows.loc[5, "paid"] = cell
    rows.to_csv("train.csv", index=False)
    assert message in " ".join(command(f"train tabular --data train.csv {flags}", status=2).split())
