"""A category that only the model knows is tried, wherever the model keeps it."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from sparring_tabular import ThreatModel, evaluate_table
from sparring_tabular.models.onnx import OnnxTable

ONE_CHANGE = ThreatModel(mutable=["channel"], category_changes=1)
FRAUD = np.tile([1, 1, 0], 20)


def payments(*channels, dtype=None):
    """Only the last of the three channels is genuine."""
    return pd.DataFrame({"amount": np.arange(60.0) % 2, "channel": pd.Series([*channels] * 20, dtype=dtype)})


def behind(*steps, columns=("channel",)):
    encode = make_column_transformer((make_pipeline(*steps), list(columns)), remainder="passthrough")
    return make_pipeline(encode, DecisionTreeClassifier(random_state=0))


def audit_frauds(model, X, threat=ONE_CHANGE):
    frauds = X[FRAUD == 1].head(4)
    if X["channel"].dtype == "category":
        frauds = frauds.assign(channel=frauds["channel"].cat.remove_unused_categories())
    result = evaluate_table(model, frauds, [1] * 4, threat=threat)
    assert result.clean_accuracy == 1
    return result


class Service:
    def __init__(self, model, prepare=None):
        self.parts = {"model": model, "prepare": prepare or pd.DataFrame}

    def predict_proba(self, X):
        return self.parts["model"].predict_proba(self.parts["prepare"](X))


def in_lower_case(X):
    return X.assign(channel=X["channel"].str.lower())


@pytest.mark.parametrize("channels", [("web", "shop", None), ("web", np.nan, None), ("web", None, np.nan)])
def test_an_encoders_none_and_nan_are_both_tried(channels):
    X = payments(*channels, dtype=object)
    encoder = OneHotEncoder(handle_unknown="ignore")
    model = behind(encoder).fit(X, FRAUD)
    assert audit_frauds(model, X).certified_accuracy == 0


def test_a_models_none_is_a_blank_that_can_be_held_still():
    X = payments("web", "shop", None, dtype=object)
    model = behind(OneHotEncoder(handle_unknown="ignore")).fit(X, FRAUD)
    assert audit_frauds(model, X, ONE_CHANGE.plus(fill_blanks=False)).certified_accuracy == 1


@pytest.mark.parametrize("blank", [np.nan, None, "?"])
def test_a_blank_that_an_imputer_flags_is_tried(blank):
    X = payments("web", "shop", blank, dtype=object)
    imputer = SimpleImputer(missing_values=blank, strategy="most_frequent", add_indicator=True)
    model = behind(imputer, OneHotEncoder()).fit(X, FRAUD)
    assert audit_frauds(model, X).certified_accuracy == 0


@pytest.mark.parametrize("dtype", [bool, "boolean"])
def test_a_flag_takes_the_value_that_no_row_has(dtype):
    X = payments(True, True, False, dtype=dtype)
    model = DecisionTreeClassifier().fit(X, FRAUD)
    assert audit_frauds(model, X).certified_accuracy == 0


@pytest.mark.parametrize(
    ("model", "dtype"),
    [
        (behind(OneHotEncoder()), None),
        (behind(SimpleImputer(strategy="most_frequent"), OrdinalEncoder()), None),
        (XGBClassifier(n_estimators=3, enable_categorical=True, n_jobs=1), "category"),
        (LGBMClassifier(n_estimators=3, learning_rate=1, min_data_per_group=1, n_jobs=1, verbose=-1), "category"),
    ],
)
def test_categories_inside_a_wrapper_are_tried(model, dtype):
    X = payments("web", "shop", "phone", dtype=dtype)
    result = audit_frauds(Service(model.fit(X, FRAUD)), X)
    assert result.robust_accuracy == 0
    assert {*result.adversarial["channel"]} == {"phone"}


def test_categories_behind_a_function_are_tried():
    X = payments("Web", "Shop", "Phone")
    model = make_pipeline(FunctionTransformer(in_lower_case), behind(OneHotEncoder())).fit(X, FRAUD)
    assert audit_frauds(model, X).robust_accuracy == 0


def test_categories_inside_an_onnx_file_are_tried(tmp_path):
    X = payments("web", "shop", "phone").astype({"amount": "float32", "channel": object})
    model = behind(OneHotEncoder()).fit(X, FRAUD)
    (tmp_path / "model.onnx").write_bytes(to_onnx(model, X).SerializeToString())
    assert audit_frauds(OnnxTable.open(tmp_path / "model.onnx"), X).robust_accuracy == 0


@pytest.mark.parametrize("handle_unknown", ["error", "ignore"])
def test_another_columns_categories_are_not_tried(handle_unknown):
    X = payments("web", "web", "web").assign(refund_by=["web", "post", "phone"] * 20)
    steps = (SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown=handle_unknown))
    model = behind(*steps, columns=["channel", "refund_by"]).fit(X, FRAUD)

    def service(rows):  # Any other channel would get through.
        return model.predict_proba(rows)[:, 1] * (rows["channel"] == "web").to_numpy()

    assert audit_frauds(service, X).robust_accuracy == 1


def test_a_list_that_the_wrapper_refuses_is_left_out():
    X = payments("web", "shop", "phone")
    model = behind(OneHotEncoder()).fit(X, FRAUD)

    def without_phones(rows):
        if (rows["channel"] == "phone").any():
            raise ValueError("No longer offered.")
        return rows

    assert audit_frauds(Service(model, without_phones), X).robust_accuracy == 1
