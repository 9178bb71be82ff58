import json
import pickle

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks
from xgboost import XGBClassifier

import sparring
from sparring_tabular import AdversarialClassifier, HardenedTrees, ThreatModel, evaluate_table

THREAT = ThreatModel(budgets={"brittle": 2.5}, mutable=["brittle"], attacked_class=1)


def payments(rows=1500, seed=0):
    """`brittle` separates the classes, and can be moved across; `steady` says less, and cannot be moved."""
    random, y = np.random.default_rng(seed), (np.arange(rows) % 3 == 0).astype(int)
    columns = {
        "brittle": random.normal(2 * y, 0.5),
        "steady": random.normal(2.5 * y),
        "shop": random.choice([*"abc"], rows),
    }
    return pd.DataFrame(columns), y


@pytest.mark.parametrize(
    "last",
    [
        XGBClassifier(n_estimators=30),
        LGBMClassifier(n_estimators=30, verbose=-1, n_jobs=1),
        HistGradientBoostingClassifier(max_iter=30),
        RandomForestClassifier(10, max_depth=5, random_state=0),
    ],
    ids=lambda last: type(last).__name__,
)
def test_hardening_keeps_more_at_equal_false_positives_and_leaves_an_ordinary_model(last):
    (X, y), test = payments(), payments(600, 1)
    pipeline = make_pipeline(make_column_transformer((OneHotEncoder(), ["shop"]), remainder=StandardScaler()), last)
    hardened = HardenedTrees(pipeline, threat=THREAT).fit(X, y)
    assert type(hardened.estimator_[-1]) is type(last)
    assert b"sparring" not in pickle.dumps(hardened.estimator_)
    plain, hard = (
        evaluate_table(model, *test, threat=THREAT, reference=X, false_positive_rate=0.05).detection
        for model in (clone(pipeline).fit(X, y), hardened.estimator_)
    )
    assert hard["false_positives"] <= 20
    assert hard["proved"] == hard["still_caught"]
    assert hard["still_caught"] > plain["still_caught"] + 25
    assert (pickle.loads(pickle.dumps(hardened)).predict(test[0]) == hardened.estimator_.predict(test[0])).all()


@pytest.mark.parametrize("case", ["both classes", "no one direction", "categories", "three classes"])
def test_hardening_beyond_one_monotone_corner(case):
    def rows(seed):
        X, y = payments(900, seed)
        if case == "no one direction":
            X["brittle"] *= np.random.default_rng(seed).choice([-1, 1], len(X))
        if case == "categories":
            X["shop"], X["brittle"] = np.where(X.brittle > 1, "a", "b"), 0.0
        if case == "three classes":
            y = np.where(X.steady < -1, 2, y)
        return X.astype({"shop": "category"}), y

    threat = ThreatModel(budgets={"brittle": 2.5}, mutable=["brittle"])
    if case == "categories":
        threat = ThreatModel(mutable=["shop"], category_changes=1)
    trees = XGBClassifier(n_estimators=20, max_depth=3, enable_categorical=True)
    plain, hard = (
        HardenedTrees(trees, threat=threat, method=method).fit(*rows(0)).robust_score(*rows(1))
        for method in ("standard", "at")
    )
    assert hard > max(0.7, plain + 0.2)


@pytest.mark.parametrize(
    ("model", "file"),
    [("xgboost", "xgboost.json"), ("lightgbm", "lightgbm.txt"), ("hist-gradient-boosting", "model.skops")],
)
def test_runs_of_trees_work_with_every_command(model, file, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = payments()
    X.assign(label=np.where(y, "fraud", "genuine")).to_csv("rows.csv", index=False)
    threat = "--budgets brittle=2.5 --mutable brittle --attacked-class fraud"
    command(
        f"sweep tabular --data rows.csv --model {model} --trees 20 --methods standard at a3t --out s {threat} "
        "--false-positive-rate 0.05"
    )
    plain, _, hard = (next(tmp_path.glob(f"s/{method}-*")) for method in ("standard", "at", "a3t"))
    found = [sparring.Run(run).metrics["detection"] for run in (plain, hard)]
    assert found[1]["proved"] == found[1]["still_caught"]
    assert found[1]["still_caught"] > found[0]["still_caught"]
    assert {path.name for path in (hard / "model").iterdir()} == {file, "model.json", "decision.json"}

    command(f"predict {hard} rows.csv")
    predicted, loaded = pd.read_csv("predictions.csv"), sparring.load(hard)
    assert (predicted.prediction == loaded.predict(X)).all()
    assert ((loaded.predict_proba(X)[:, 0] > found[1]["threshold"]) == (predicted.prediction == "fraud")).all()
    command(f"evaluate {hard}")
    assert sparring.Run(hard).metrics["detection"] == found[1]
    command(f"audit tabular --model {hard} --data rows.csv --out audit {threat}")
    audited = json.loads((tmp_path / "audit/metrics.json").read_text())["detection"]
    assert audited["caught"] == ((predicted.prediction == "fraud") & (y == 1)).sum()
    assert audited["proved"] == audited["still_caught"]
    command("report s --out table.md")
    assert (tmp_path / "table.md").read_text(encoding="utf-8").count("\n|") >= 4
    assert "trades" in command(f"train tabular --data rows.csv --model {model} --method trades", status=2)


def expected_failures(hardened):
    reason = "Repeating a row changes the standard deviations, and so the attacker; a weight does not."
    return {} if hardened.method == "standard" else {"check_sample_weight_equivalence_on_dense_data": reason}


@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks(
    [
        HardenedTrees(XGBClassifier(n_estimators=3, max_depth=3, n_jobs=1)),
        HardenedTrees(DecisionTreeClassifier(max_depth=4, random_state=0), method="standard"),
    ],
    expected_failed_checks=expected_failures,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("names", "attacked"), [(("fraud", "genuine"), None), (("spam", "ham"), None), (("a", "b"), "b")]
)
def test_both_estimators_flag_the_same_class(names, attacked):
    """That is the attacked class, or else the first of `names`, which is the rare one."""
    X, y = payments(300)
    X, labels = X[["brittle", "steady"]], np.where(y, *names)
    shared = {"method": "standard", "threat": ThreatModel(attacked_class=attacked), "threshold": 0.01}
    for model in HardenedTrees(XGBClassifier(n_estimators=3), **shared), AdversarialClassifier(epochs=1, **shared):
        assert set(model.fit(X, labels).predict(X)) == {attacked or names[0]}


def test_a_threshold_from_a_rate_is_clear_of_rounding():
    """A few trees give few distinct scores, so many rows lie at the score that sets the threshold."""
    X, y = payments()
    X = X[["steady"]]
    model = HardenedTrees(XGBClassifier(n_estimators=2, max_depth=2), method="standard", false_positive_rate=0.2)
    scores = model.fit(X, y).predict_proba(X)[:, 1].astype(float)
    below = scores[scores <= model.threshold_].max()
    assert 2 * np.spacing(np.float32(below)) < model.threshold_ - below < 1e-4


def test_a_wrapper_that_hardening_would_lose_is_refused():
    wrapped = FixedThresholdClassifier(XGBClassifier(), threshold=0.9)
    with pytest.raises(sparring.UsageError, match="not FixedThresholdClassifier"):
        HardenedTrees(wrapped).fit(*payments(30))
