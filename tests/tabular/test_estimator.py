"""`AdversarialClassifier` as scikit-learn's users meet it."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from sparring import PGD, UsageError, evaluate
from sparring.methods.names import METHODS
from sparring_tabular import AdversarialClassifier


@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks(
    [AdversarialClassifier(hidden=(16,), lr=0.02, steps=2)],
    expected_failed_checks=lambda estimator: {
        "check_sample_weight_equivalence_on_dense_data": "Repeated rows change the batches, and each column's spread."
    },
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_grid_search_over_a_pipeline_and_pickling():
    x, y = load_wine(return_X_y=True)
    pipeline = make_pipeline(StandardScaler(), AdversarialClassifier(epochs=10, random_state=0))
    search = GridSearchCV(pipeline, {"adversarialclassifier__lr": [1e-8, 0.01]}, cv=2).fit(x, y)
    assert search.best_params_ == {"adversarialclassifier__lr": 0.01}
    assert search.best_score_ > 0.9
    assert (pickle.loads(pickle.dumps(search)).predict_proba(x) == search.predict_proba(x)).all()


def test_columns_go_by_name():
    frame, y = load_wine(return_X_y=True, as_frame=True)
    state = torch.get_rng_state()
    model = AdversarialClassifier(epochs=2, random_state=0).fit(frame, y)
    shuffled = frame[frame.columns[::-1]].rename(columns=str.title).assign(extra=1)
    assert (model.predict_proba(shuffled) == model.predict_proba(frame)).all()
    assert torch.equal(state, torch.get_rng_state())
    with pytest.raises(UsageError, match="'hue' is missing"):
        model.predict(frame.drop(columns="hue"))


def test_gaps_new_categories_and_identifiers_are_reported():
    draw = np.random.default_rng(0)
    frame = pd.DataFrame({"x": draw.normal(size=60), "job": list("ab") * 30, "customer_id": range(60)})
    frame = frame.assign(code=[f"C{n}" for n in range(60)], note=[f"call {n} went well" for n in range(60)])
    y, frame.loc[:2, "x"] = frame["x"] > 0, np.nan
    with pytest.warns(UserWarning) as caught:
        model = AdversarialClassifier(epochs=2).fit(frame, y)
        probabilities = model.predict_proba(frame.head(4).assign(job=["new", "new", None, "a"]))
    said = " ".join(str(warning.message) for warning in caught)
    for part in (
        "'customer_id' is left out",
        "'code' is left out: it looks like an identifier",
        "free text",
        "x 3",
        "not seen in training, and are encoded as missing: job 2",
    ):
        assert part in said
    assert np.isfinite(probabilities).all()
    assert model.schema_.used == ["x", "job"]


def test_class_weights_raise_the_recall_of_a_rare_class():
    draw = np.random.default_rng(0)
    y = np.where(draw.random(900) < 0.05, "rare", "usual")
    x = draw.normal(size=(900, 2)) + (y == "rare")[:, None]
    models = [
        AdversarialClassifier(lr=0.01, epochs=8, class_weight=w, random_state=0).fit(x, y) for w in (None, "balanced")
    ]
    plain, balanced = (model.evaluate(x, y, attack="pgd").clean_metrics["recall"] for model in models)
    assert balanced > plain + 0.3


def test_it_fits_beside_an_accelerator_of_another_precision():
    from accelerate import Accelerator
    from accelerate.state import AcceleratorState

    AcceleratorState._reset_state(reset_partial_state=True)
    Accelerator(mixed_precision="bf16", cpu=True)
    try:
        assert AdversarialClassifier(lr=0.01).fit(*load_wine(return_X_y=True)).score(*load_wine(return_X_y=True)) > 0.9
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)


@pytest.mark.parametrize("method", [name for name in METHODS if name != "standard"])
def test_every_method_hardens_a_table_model(method):
    x, y = load_breast_cancer(return_X_y=True)
    options = {"eps": 0.5, "epochs": 15, "lr": 0.01, "hidden": (32,), "random_state": 0}
    plain, hardened = (
        AdversarialClassifier(name, **options).fit(x, y).evaluate(x, y, attack="pgd") for name in ("standard", method)
    )
    assert hardened.clean_accuracy > 0.8
    assert hardened.robust_accuracy > plain.robust_accuracy + 0.05


def test_an_attacker_who_can_change_nothing_is_named():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"count": rng.integers(6, size=200), "job": rng.choice(list("abc"), 200)})
    with pytest.warns(UserWarning, match="not attacked: count"):
        model = AdversarialClassifier(epochs=2).fit(rows, y := rows["count"] > 2)
    for eps, expected in (0.2, True), (1.0, False):
        assert any(caveat.code == "no-attack" for caveat in model.evaluate(rows, y, eps=eps).warnings) == expected
    with pytest.raises(UsageError, match=r"'job' is mutable.*category_changes"):
        AdversarialClassifier(mutable=["job"]).fit(rows, y)


def test_a_named_attack_is_that_attack_alone_at_the_budget_given():
    x = np.random.default_rng(0).normal(size=(400, 6))
    y = (x[:, 0] * x[:, 1] > 0).astype(int)
    wide = dict.fromkeys(range(6), (None, None))
    model = AdversarialClassifier("standard", eps=0.8, lr=0.01, ranges=wide, random_state=0).fit(x, y)
    mean, std = (np.array([getattr(column, name) for column in model.schema_.numeric]) for name in ("mean", "std"))
    encoded = torch.tensor((x - mean) / std, dtype=torch.float32)
    expected = evaluate(model.network_, encoded, y, eps=0.8, attack="fgsm")
    assert model.evaluate(x, y, attack="fgsm").robust_accuracy == expected.robust_accuracy
    assert expected.robust_accuracy > model.robust_score(x, y)
    with pytest.raises(UsageError, match="give evaluate the same"):
        model.evaluate(x, y, attack=PGD(eps=2.0))


def test_the_attacker_follows_parameters_set_after_fitting():
    frame, y = load_breast_cancer(return_X_y=True, as_frame=True)
    options = {"method": "standard", "model": "linear", "epochs": 5, "lr": 0.05, "random_state": 0}
    model = AdversarialClassifier(**options, eps=0.05).fit(frame, y)
    weak = model.robust_score(frame, y)
    for stronger in {"eps": 0.5}, {"eps": 0.05, "budgets": {"worst radius": 20, "worst area": 2000}}:
        expected = AdversarialClassifier(**options, **stronger, validation_fraction=0).fit(frame, y)
        assert model.set_params(**stronger).robust_score(frame, y) == expected.robust_score(frame, y) < weak - 0.1
    assert model.set_params(budgets=None).robust_score(frame, y) == weak


def test_amounts_written_as_text_are_named_as_such():
    frame, y = load_wine(return_X_y=True, as_frame=True)
    with pytest.warns(UserWarning, match="'proline' is left out: it holds numbers written as text. Convert"):
        AdversarialClassifier(epochs=1).fit(frame.assign(proline=frame["proline"].map("${:,.2f}".format)), y)
