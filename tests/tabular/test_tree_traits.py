"""Ordinary tree models with one unusual trait each: no false proof, and a reason wherever there is no proof."""

import itertools

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_transformer
from sklearn.ensemble import BaggingClassifier, HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_selection import SelectFromModel
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from sparring_tabular import ThreatModel, evaluate_table
from sparring_tabular.models.lightgbm import LightGBMModel

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def xgboost(**options):
    return XGBClassifier(**{"n_estimators": 8, "n_jobs": 1} | options)


def verdicts(model, X, y, **options):
    """With no search, so that the verifier alone decides."""
    return evaluate_table(model, X, y, attack=lambda target: target.inputs, **options)


def reasons(result):
    return [warning.message for warning in result.warnings if warning.code == "not-exact"]


@pytest.mark.parametrize("step", [0.01, 1e3, 2e6, 1e9])
def test_a_total_in_cents_hides_no_disguise_at_any_size(step):
    def table(pairs):
        return (pd.DataFrame(pairs, columns=["net", "tax"]) * step).round(2).eval("gross = net + tax")

    X = table(list(itertools.product(range(16), repeat=2)))
    y = (table([(9, 4)]).iloc[0] != X).any(axis=1).astype(int)
    model = RandomForestClassifier(3, bootstrap=False, random_state=1).fit(X, y)
    threat = ThreatModel(
        budgets={"net": 4 * step, "tax": 4 * step}, decimals={"net": 2, "tax": 2}, derived={"gross": "net + tax"}
    )
    result = verdicts(model, table([(6, 7), (2, 12)]), [1, 1], threat=threat, reference=X)
    assert result.robust.tolist() == [False, True]
    assert result.certified.tolist() == [False, True]


def needle(seed, dtype, at):
    """A model that one value of `count` fools. Its frame is scaled in float32."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame({"count": random.integers(60, 128, 1500).astype(dtype), "size": np.float32(random.random(1500))})
    return make_pipeline(StandardScaler(), xgboost()).fit(X, (X["count"] != at).astype(int)), X


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("dtype", ["int16", "int8"])
def test_a_downcast_frame_is_probed_in_its_own_dtypes(dtype, seed):
    """In int8 the last rows can also outgrow their dtype, which must not change how the others are rounded."""
    model, X = needle(seed, dtype, at=110)
    rows = pd.DataFrame({"count": np.array([80, 99, 100, 120, 122], dtype), "size": np.float32(0.5)})
    threat = ThreatModel(mutable=["count"], budgets={"count": 10})
    result = verdicts(model, rows, [1] * 5, threat=threat, reference=X)
    assert result.certified.tolist() == [True, True, False, False, True]
    assert result.robust.tolist() == [True, True, False, False, True]


def test_an_integer_array_is_rounded_as_its_library_rounds_it():
    X = 2**25 + np.random.default_rng(0).integers(0, 64, (300, 1))
    model = LGBMClassifier(n_estimators=10, learning_rate=0.5, min_child_samples=3, verbose=-1, n_jobs=1)
    model.fit(X.astype(float), X[:, 0] // 5 % 2)
    threat = ThreatModel(budgets={"0": 1})
    y = model.predict(X)
    assert (model.predict(X.astype(float)) != y).any()
    holds = (model.predict(X - 1) == y) & (model.predict(X + 1) == y)
    assert verdicts(model, X, y, threat=threat).certified.tolist() == holds.tolist()


def test_a_misread_comparison_is_found_even_in_a_confident_model(monkeypatch):
    """The copy goes right on a threshold where the model goes left. Both sides' probabilities are 1 within 1e-8."""
    X = pd.DataFrame({"x": np.arange(200.0)})
    model = LGBMClassifier(n_estimators=5, verbose=-1, n_jobs=1).fit(X, X.x > 100)
    booster = model.booster_
    for leaf in range(booster.dump_model()["tree_info"][0]["num_leaves"]):
        booster.set_leaf_output(0, leaf, 30.0 + leaf)
    threat = ThreatModel(budgets={"x": 150})
    X["x"] += 0.25
    assert verdicts(model, X[:5], [True] * 5, threat=threat, reference=X).certified.all()
    read = LightGBMModel.read

    def misread(self, is_sparse):
        trees = read(self, is_sparse)
        trees.threshold = np.nextafter(trees.threshold, -np.inf)
        return trees

    monkeypatch.setattr(LightGBMModel, "read", misread)
    (reason,) = reasons(verdicts(model, X[:5], [True] * 5, threat=threat, reference=X))
    assert "do not give its own predictions" in reason


@pytest.mark.parametrize("attacked", [0, 1])
def test_a_threshold_within_the_last_digits_of_float32(attacked):
    """The middle rows are of both classes, so a positive can become a row that is not flagged."""
    X = pd.DataFrame({"x": [0, 1, 1, 2]})
    y = np.array([attacked, attacked, 1 - attacked, 1 - attacked])
    model = xgboost(n_estimators=40).fit(X, y, sample_weight=[1e7, 1e7, 50, 1e7])
    threshold = float(model.predict_proba(X)[1, attacked])
    threat = ThreatModel(budgets={"x": 1}, attacked_class=attacked)
    result = verdicts(model, X[:1], y[:1], threat=threat, reference=X, threshold=threshold)
    assert result.clean_accuracy == 1
    assert result.robust.tolist() == [False]


@pytest.mark.parametrize("attacked", [0, 1])
def test_a_tie_goes_as_the_models_predict_sends_it(attacked):
    model = DecisionTreeClassifier().fit(pd.DataFrame({"x": [0, 1, 1, 2]}), [0, 0, 1, 1])
    X = pd.DataFrame({"x": [0, 2]})
    result = verdicts(model, X, [0, 1], threat=ThreatModel(budgets={"x": 1}, attacked_class=attacked))
    assert result.certified.tolist() == [True, attacked == 0]


def test_a_zero_that_a_sparse_matrix_leaves_out_is_a_disguise():
    """To XGBoost it is a missing cell, and the values on both sides of it are not."""
    random = np.random.default_rng(0)
    X = pd.DataFrame({"shop": random.choice(list("abcdefghij"), 900), "x": random.integers(-4, 5, 900) / 2})
    encode = make_column_transformer((OneHotEncoder(), ["shop"]), remainder="passthrough")
    model = make_pipeline(encode, xgboost()).fit(X, (X.x != 0).astype(int))
    rows = pd.DataFrame({"shop": "a", "x": [-1.5, -0.5, 0.5, 1.5]})
    result = verdicts(model, rows, [1] * 4, threat=ThreatModel(budgets={"x": 0.7}), reference=X)
    assert result.certified.tolist() == [True, False, False, True]
    assert result.adversarial.x.tolist() == [-1.5, 0, 0, 1.5]


@pytest.mark.parametrize("zero_as_missing", [False, True])
def test_a_split_beside_zero_is_proved_in_a_sparse_matrix(zero_as_missing):
    """LightGBM puts that threshold at -1e-35, which it reads as zero in an array, and not in a sparse matrix."""
    X = pd.DataFrame(itertools.product("abcdefghij", range(-3, 4)), columns=["shop", "x"], dtype=object)
    X["x"] = X.x.astype(float)
    encode = make_column_transformer((OneHotEncoder(), ["shop"]), remainder="passthrough")
    trees = LGBMClassifier(n_estimators=9, min_child_samples=2, zero_as_missing=zero_as_missing, verbose=-1, n_jobs=1)
    model = make_pipeline(encode, trees).fit(X, X.x < 0)
    result = verdicts(model, X[:7], X.x[:7] < 0, threat=ThreatModel(budgets={"x": 1}, integers=["x"]))
    assert result.certified.tolist() == [True, True, False, False, True, True, True]


def plain_rows():
    X = pd.DataFrame(np.random.default_rng(0).integers(1, 9, (200, 2)), columns=["a", "b"])
    return X, (X.a + X.b > 9).astype(int)


class OwnPipeline(Pipeline):
    def fit(self, X, y):
        return super().fit(X, y)


def test_a_pipeline_subclass_that_only_fits_differently_is_proved():
    X, y = plain_rows()
    model = OwnPipeline([("first", OwnPipeline([("scale", MinMaxScaler())])), ("trees", xgboost())]).fit(X, y)
    holds = np.all([model.predict(X.assign(a=(X.a + step).clip(0))) == y for step in (-1, 0, 1)], axis=0)
    result = verdicts(model, X, y, threat=ThreatModel(mutable=["a"], budgets={"a": 1}))
    assert result.certified.tolist() == holds.tolist()


class Folding(StandardScaler):
    def transform(self, X):
        return np.abs(super().transform(X))


class Served:
    def __init__(self, model):
        self.parts = {"model": model}

    def predict_proba(self, X):
        return self.parts["model"].predict_proba(X)


def patched_scaler(X, y):
    model = make_pipeline(StandardScaler(), xgboost()).fit(X, y)
    model[0].transform = np.asarray
    return model


def in_a_function(X, y):
    model = xgboost().fit(X, y)
    return lambda rows: model.predict_proba(rows)


def codes_behind_a_scaler(X, y):
    """Both ends of the column's range are categories that the model does not know."""
    columns = make_column_transformer((StandardScaler(), ["b"]), remainder="passthrough")
    undo = MinMaxScaler(feature_range=(1, 8))
    return make_pipeline(columns, undo, HistGradientBoostingClassifier(max_iter=3, categorical_features=[1])).fit(X, y)


@pytest.mark.parametrize(
    ("fitted", "reason"),
    [
        (make_pipeline(Folding(), xgboost()).fit, "Folding, whose own transform"),
        (patched_scaler, "StandardScaler, whose own transform"),
        (make_pipeline(FunctionTransformer(np.sin), xgboost()).fit, "FunctionTransformer"),
        (make_pipeline(SimpleImputer(missing_values=0), xgboost()).fit, "'a' can be moved to 0"),
        (codes_behind_a_scaler, "'a' can move, and is read as categories"),
        (BaggingClassifier(xgboost(), 2).fit, "BaggingClassifier"),
        (lambda X, y: Served(make_pipeline(StandardScaler(), xgboost()).fit(X, y)), "XGBClassifier is inside a Served"),
        (in_a_function, "XGBClassifier is inside a function"),
    ],
    ids=["subclass", "patched", "function", "marker", "codes", "committee", "wrapper", "closure"],
)
def test_trees_that_get_no_proof_get_the_reason(fitted, reason):
    X, y = plain_rows()
    result = verdicts(fitted(X, y), X, y, threat=ThreatModel(mutable=["a"], budgets={"a": 2}))
    assert result.certified is None
    assert [reason in message for message in reasons(result)] == [True]


def test_trees_that_only_chose_the_columns_are_no_tree_model():
    X, y = plain_rows()
    model = make_pipeline(SelectFromModel(RandomForestClassifier(3, random_state=0)), LogisticRegression()).fit(X, y)
    assert reasons(verdicts(model, X, y, eps=0.5)) == []


def test_a_table_of_categories_alone_is_proved():
    X = pd.DataFrame(itertools.product("abc", "xyz"), columns=["shop", "city"])
    y = ((X.shop == "a") & (X.city == "x")).astype(int)
    model = make_pipeline(OneHotEncoder(), DecisionTreeClassifier()).fit(X, y)
    result = verdicts(model, X, y, threat=ThreatModel(category_changes=1))
    assert result.certified.tolist() == ((X.shop != "a") & (X.city != "x")).tolist()


@pytest.mark.parametrize("dtype", ["int64", "int16", "Int64"])
def test_rows_of_whole_numbers_may_take_the_fractions_of_the_reference(dtype):
    X = pd.DataFrame({"hours": np.arange(0, 10, 0.25)})
    model = DecisionTreeClassifier().fit(X, X.hours != 4.5)
    rows = pd.DataFrame({"hours": [3, 4, 5, 6]}, dtype=dtype)
    result = verdicts(model, rows, [True] * 4, threat=ThreatModel(budgets={"hours": 1}), reference=X)
    assert result.certified.tolist() == [True, False, False, True]
    assert result.robust.tolist() == [True, False, False, True]


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_row_that_breaks_a_relation_keeps_its_gap_in_cents(dtype):
    """Both cells rise by a cent. In binary their gap then differs in its last digits, often upwards."""
    cents = np.arange(1, 13)
    X = pd.DataFrame({"refund": (cents + 3) / 100, "paid": cents / 100}).astype(dtype)
    threat = ThreatModel(
        budgets={"refund": 0.01, "paid": 0.01}, decimals={"refund": 2, "paid": 2}, relations=["refund <= paid"]
    )
    for row in range(len(X) - 1):
        model = DecisionTreeClassifier().fit(X.assign(paid=0), cents > cents[row])
        assert verdicts(model, X[row : row + 1], [False], threat=threat, reference=X).robust.tolist() == [False]
