"""An audit's clean answers are those of the user's own code, example by example.

Each file is labelled with what that code answers. So the audit's clean accuracy is 1 only if every answer is the same.
"""

import json
import pickle
import re
from pathlib import Path

import joblib
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import skops.io
from lightgbm import LGBMClassifier
from skl2onnx import to_onnx
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier, VotingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.svm import SVC
from xgboost import XGBClassifier

import sparring
from sparring import UsageError
from sparring_tabular import TableSettings

CATEGORIES = [
    ["web", "Web", "WEB", "shop", "shop ", " shop"],
    ["none", "?", "-", "gas", "n.a.", ""],
    ["4%", "7%", "9%", "11%"],
    ["$10", "1,000", "1", "(5)", "1.0"],
    ["Berlin", "Köln", "München", "Zürich", "東京"],
    ["01", "02", "10", "007"],
    ["1", "2", "3+", "NA", "None"],
    ["true", "false"],
    ["10", "20", "30", ""],
]
ROWS = 240


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def audit(model, data="test.csv", reference=None, **flags):
    """With no attack to speak of, as only the clean answers matter."""
    settings = TableSettings(model=model, data=data, eps=0, curve=False, out="audit", overwrite=True, **flags)
    return sparring.audit(settings, reference=reference)


def written_table(random):
    """Cells as text, and a label that every column bears on."""
    columns = {"x": random.normal(size=ROWS).round(2), "count": random.integers(0, 50, ROWS)}
    score = columns["x"] + (columns["count"] - 25) / 20
    columns["x"] = np.where(random.random(ROWS) < 0.1, random.choice(["", "NA", "null"]), columns["x"].astype(str))
    for name, at in zip(("first", "second"), random.permutation(len(CATEGORIES)), strict=False):
        codes = random.integers(len(CATEGORIES[at]), size=ROWS)
        columns[name] = np.array(CATEGORIES[at], object)[codes]
        score = score + random.permutation(np.linspace(-2, 2, len(CATEGORIES[at])))[codes]
    return pd.DataFrame(columns), (score > np.median(score)).astype(int)


class Opaque(ClassifierMixin, BaseEstimator):
    """A class of the user's own, which hides its pipeline and has its own threshold."""

    def __init__(self, inner):
        self.inner = inner

    def fit(self, X, y):
        self.classes_ = self.inner.fit(X, y).classes_
        return self

    def predict_proba(self, X):
        return self.inner.predict_proba(X[["x", "count", "first", "second"]])

    def predict(self, X):
        return (self.predict_proba(X)[:, 1] >= 0.35).astype(int)


def pipeline(random):
    encoder = [
        OneHotEncoder(handle_unknown="ignore"),
        OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1, encoded_missing_value=-2),
    ][random.integers(2)]
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    last = [
        LogisticRegression(),
        RandomForestClassifier(4, random_state=0),  # An even number of votes, so that some rows tie.
        XGBClassifier(n_estimators=5, n_jobs=1),
    ][random.integers(3)]
    return make_pipeline(make_column_transformer((encoder, ["first", "second"]), (numbers, ["x", "count"])), last)


WRAPPERS = {
    "plain": lambda inner: inner,
    "calibrated": lambda inner: CalibratedClassifierCV(inner, cv=2),
    "threshold": lambda inner: FixedThresholdClassifier(inner, threshold=0.25),
    "first class's threshold": lambda inner: FixedThresholdClassifier(inner, threshold=0.75, pos_label=0),
    "search": lambda inner: GridSearchCV(inner, {}, cv=2),
    "voting": lambda inner: VotingClassifier([("only", inner)], voting="soft"),
    "opaque": Opaque,
}


@pytest.mark.parametrize("seed", range(10))
def test_generated_pipelines_answer_as_they_do_behind_pandas(seed):
    random = np.random.default_rng(seed)
    written, y = written_table(random)
    written.to_csv("train.csv", index=False)
    X = pd.read_csv("train.csv")
    wrapper = list(WRAPPERS)[seed % len(WRAPPERS)]
    model = WRAPPERS[wrapper](pipeline(random)).fit(X, y)
    file = random.choice(["model.joblib", "model.pkl"])
    if wrapper == "plain":
        skops.io.dump(model, file := "model.skops")
    else:
        Path(file).write_bytes(pickle.dumps(model))

    answers = model.predict(X)
    assert 0.1 < answers.mean() < 0.9
    data = ["test.csv", "test.tsv", "test.parquet"][seed % 3]
    if data == "test.parquet":
        X = X.astype({"count": "int16", "x": "float32"})
        X.assign(label=model.predict(X)).to_parquet(data)
    else:
        written.assign(label=answers).to_csv(data, index=False, sep="," if data == "test.csv" else "\t")
    reference = "train.csv" if random.random() < 0.5 else None
    run = audit(str(file), data, reference, attacked_class=str(random.integers(2)))
    assert run.metrics["clean_accuracy"] == 1


@pytest.mark.parametrize("seed", range(6))
def test_generated_boosters_keep_their_own_codes(seed):
    random = np.random.default_rng(100 + seed)
    written, y = written_table(random)
    written.to_csv("train.csv", index=False)
    X = pd.read_csv("train.csv")
    for name in ("first", "second"):
        if X[name].dtype.kind in "fb":  # XGBoost takes no such categories.
            written[name] = X[name] = X[name].map("level {}".format)
        X[name] = X[name].astype(pd.CategoricalDtype(ordered=name == "first" and seed % 2 == 1))
    written.to_csv("train.csv", index=False)
    if seed % 3 == 0:
        model = XGBClassifier(n_estimators=8, enable_categorical=True, n_jobs=1).fit(X, y)
        model.save_model(file := random.choice(["model.json", "model.ubj"]))
    elif seed % 3 == 1:
        model = LGBMClassifier(n_estimators=8, min_data_per_group=5, learning_rate=0.5, verbose=-1, n_jobs=1).fit(X, y)
        model.booster_.save_model(file := "model.txt")
    else:
        model = HistGradientBoostingClassifier(max_iter=8, learning_rate=0.5).fit(X, y)
        joblib.dump(model, file := "model.joblib")
    kept = X["second"] != X["second"].cat.categories[0]  # Without it, codes from the audited rows would all be off.
    written.assign(label=model.predict(X))[kept].to_csv("test.csv", index=False)
    assert audit(str(file), reference="train.csv").metrics["clean_accuracy"] == 1


def channels(*names):
    random = np.random.default_rng(0)
    X = pd.DataFrame({"x": random.normal(size=ROWS).round(2), "channel": random.choice(names, ROWS)})
    return X, (X.channel == names[0]).astype(int)


def one_hot(X, y):
    encoder = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["channel"]), remainder="passthrough")
    return make_pipeline(encoder, LogisticRegression()).fit(X, y)


@pytest.mark.parametrize("skipped", [True, False])
def test_spaces_after_every_separator_are_layout_unless_the_model_has_them(skipped, tmp_path):
    X, y = channels("web", "shop", "phone, mail")
    text = X.assign(label=y).to_csv(index=False)
    (tmp_path / "test.csv").write_text(re.sub(r',(?![" ])', ", ", text), encoding="utf-8")
    read = pd.read_csv("test.csv", skipinitialspace=skipped, names=["x", "channel", "label"], header=0)
    joblib.dump(one_hot(read[["x", "channel"]], y), "model.joblib")
    assert audit("model.joblib").metrics["clean_accuracy"] == 1


def test_a_near_miss_is_not_repaired_and_its_column_is_named():
    X, y = channels("web", "shop", "phone")
    joblib.dump(model := one_hot(X, y), "model.joblib")
    shouted = X.assign(channel=X.channel.str.upper())
    shouted.assign(label=y).to_csv("test.csv", index=False)
    run = audit("model.joblib")
    assert run.metrics["clean_accuracy"] == pytest.approx(model.score(shouted, y))
    assert run.metrics["clean_accuracy"] < 0.8
    assert any("'channel'" in note and "case or spaces" in note for note in run.config["notes"])


def percent_points(frame):
    return frame.assign(rate=frame.rate.astype(str).str.rstrip("%").astype(float))


def test_a_model_that_parses_its_own_cells_gets_them_as_written_beside_numbers():
    random = np.random.default_rng(0)
    X = pd.DataFrame({"rate": random.integers(1, 20, ROWS), "price": random.integers(500, 5000, ROWS)})
    y = (X.rate * 250 > X.price).astype(int)
    X["rate"] = X.rate.map("{}%".format)
    model = make_pipeline(FunctionTransformer(percent_points), StandardScaler(), LogisticRegression()).fit(X, y)
    joblib.dump(model, "model.joblib")
    X.assign(price=X.price.map("${:,.2f}".format), label=model.predict(X)).to_csv("test.csv", index=False)
    assert audit("model.joblib").metrics["clean_accuracy"] == 1


def test_a_model_of_numbers_gets_numbers_however_the_file_dresses_them():
    random = np.random.default_rng(0)
    X = pd.DataFrame({"rate": random.integers(1, 20, ROWS) / 100, "price": random.integers(500, 5000, ROWS) / 100})
    model = XGBClassifier(n_estimators=5, n_jobs=1).fit(X, X.rate * 250 > X.price)
    model.save_model("model.json")
    dressed = X.assign(rate=X.rate.map("{:.0%}".format), label=model.predict(X))
    dressed.to_csv("test.csv", index=False, sep=";", decimal=",")
    assert audit("model.json").metrics["clean_accuracy"] == 1
    dressed.assign(price=X.price.astype(object).mask(X.index == 7, "abc")).to_csv("test.csv", index=False)
    with pytest.raises(UsageError, match=r"'price' holds numbers, but row 9 has 'abc'"):
        audit("model.json")


@pytest.mark.parametrize("categories", [["a", "b", "c", "d"], [1, 2, 3, 4]])
def test_an_xgboost_file_without_names_is_numbered_by_the_reference(categories, tmp_path):
    X, _ = channels(*categories)
    y = X.channel.isin(categories[1::2]).astype(int)
    model = XGBClassifier(n_estimators=5, enable_categorical=True, n_jobs=1).fit(X.astype({"channel": "category"}), y)
    saved = json.loads(model.get_booster().save_raw("json"))
    del saved["learner"]["gradient_booster"]["model"]["cats"]
    (tmp_path / "model.json").write_text(json.dumps(saved | {"version": [3, 0, 5]}), encoding="utf-8")
    X.to_csv("train.csv", index=False)
    X.assign(label=y)[X.channel != categories[0]].to_csv("test.csv", index=False)
    assert audit("model.json", reference="train.csv").metrics["clean_accuracy"] == 1
    with pytest.raises(UsageError, match=r"'channel' as categories.*--reference"):
        audit("model.json")


def test_names_that_xgboost_cut_short_come_from_the_reference_or_stop_the_audit():
    X, y = channels("大阪", "京都", "札幌", "東京")
    model = XGBClassifier(n_estimators=5, enable_categorical=True, n_jobs=1).fit(X.astype({"channel": "category"}), y)
    model.save_model("model.json")
    X.to_csv("train.csv", index=False)
    X.assign(label=y)[X.channel != "札幌"].to_csv("test.csv", index=False)
    assert audit("model.json", reference="train.csv").metrics["clean_accuracy"] == 1
    with pytest.raises(UsageError, match=r"'channel'.*--reference"):
        audit("model.json")


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(("kind", "zipmap"), [("grades", False), ("svm", True)])
def test_an_onnx_file_answers_by_its_own_labels(kind, zipmap, tmp_path):
    random = np.random.default_rng(0)
    X = random.normal(size=(ROWS, 2)).round(2).astype("float32")
    if kind == "grades":
        model = LogisticRegression().fit(X, 1 + np.digitize(X[:, 0], [-0.5, 0.5]))
    else:
        model = SVC(probability=True, class_weight="balanced", random_state=0)
        model.fit(X, (X[:, 0] + random.normal(size=ROWS) > 1).astype(int))
        assert (model.predict(X) != model.predict_proba(X).argmax(1)).any()
    (tmp_path / "model.onnx").write_bytes(to_onnx(model, X[:1], options={"zipmap": zipmap}).SerializeToString())
    labels = onnxruntime.InferenceSession("model.onnx").run(None, {"X": X})[0]
    pd.DataFrame(X, columns=["a", "b"]).assign(label=labels)[labels < 3].to_csv("test.csv", index=False)
    assert audit("model.onnx").metrics["clean_accuracy"] == 1
