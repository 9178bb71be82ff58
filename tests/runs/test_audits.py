"""Audits of models that were trained elsewhere, operating points, and the gate for CI."""

import json
import pickle
import sys

import joblib
import numpy as np
import onnx
import pandas as pd
import pytest
import skops.io
import torch
from lightgbm import LGBMClassifier
from onnx import helper, numpy_helper
from PIL import Image
from skl2onnx import to_onnx
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier

import sparring
from sparring_tabular import AdversarialClassifier, ThreatModel, evaluate_table


@pytest.fixture
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(500, 3)).round(3), columns=["a", "b", "c"])
    y = (X.a + X.b + random.normal(0, 0.5, 500) > 0.8).astype(int)
    X[["c", "a", "b"]].assign(label=y).to_csv("rows.csv", index=False)
    return X, y


def metrics(folder="audit"):
    return sparring.Run(folder).metrics


@pytest.mark.parametrize("file", ["m.joblib", "m.pkl", "m.skops", "m.onnx", "xgboost.json", "lightgbm.txt"])
def test_each_kind_of_table_model_file(file, rows, command, tmp_path):
    (X, y), path = rows, tmp_path / file
    linear = make_pipeline(StandardScaler(), LogisticRegression())
    model = {"xgboost": XGBClassifier(n_estimators=20), "lightgbm": LGBMClassifier(n_estimators=20, verbose=-1)}.get(
        path.stem, linear
    ).fit(X, y)
    {
        ".joblib": lambda: joblib.dump(model, path),
        ".pkl": lambda: path.write_bytes(pickle.dumps(model)),
        ".skops": lambda: skops.io.dump(model, path),
        ".onnx": lambda: path.write_bytes(to_onnx(model, X.to_numpy("float32")[:1]).SerializeToString()),
        ".json": lambda: model.save_model(path),
        ".txt": lambda: model.booster_.save_model(path),
    }[path.suffix]()
    if path.suffix == ".onnx":  # It knows its columns by position only.
        X.assign(label=y).to_csv("rows.csv", index=False)
    before = path.read_bytes()
    command(f"audit tabular --model {file} --data rows.csv --out audit --no-curve")
    direct = evaluate_table(model, X, y)
    assert metrics()["clean_accuracy"] == model.score(X, y) and metrics()["robust_accuracy"] == direct.robust_accuracy
    assert metrics()["certified_accuracy"] == (None if path.suffix == ".onnx" else direct.robust_accuracy)
    assert path.read_bytes() == before and (tmp_path / "audit/report.html").exists()


def test_what_does_not_match_names_the_fix(rows, command, tmp_path, monkeypatch):
    X, y = rows
    joblib.dump(LogisticRegression().fit(X, y.map({0: "genuine", 1: "fraud"})), "m.joblib")
    audit = "audit tabular --out audit --no-curve --model"
    X.assign(label=y.map({0: "ok", 1: "bad"})).to_csv("other.csv", index=False)
    assert "--classes" in command(f"{audit} m.joblib --data other.csv", status=2)
    X.drop(columns="b").assign(label=y).to_csv("fewer.csv", index=False)
    assert "'b'" in command(f"{audit} m.joblib --data fewer.csv", status=2)
    for name in ("cut.joblib", "cut.json", "cut.onnx", "cut.skops"):
        (tmp_path / name).write_bytes(b"{ nothing")
        assert name in command(f"{audit} {name} --data rows.csv", status=2)
    XGBClassifier(n_estimators=2).fit(X, y).save_model("trees.json")
    monkeypatch.setitem(sys.modules, "xgboost", None)
    assert "pip install" in command(f"{audit} trees.json --data rows.csv", status=2)
    assert not (tmp_path / "audit").exists()
    command(f"{audit} m.joblib --data other.csv --classes ok=genuine bad=fraud")
    assert metrics()["clean_accuracy"] > 0.8


def test_the_operating_point_and_the_gate(rows, command, tmp_path):
    X, y = rows
    joblib.dump(model := LogisticRegression().fit(X, y), "m.joblib")
    audit = "audit tabular --model m.joblib --data rows.csv --out audit --attacked-class 1 --false-positive-rate 0.02"
    assert "recall" in command(audit, "--fail-under", 0.9, status=3)
    found, chances = metrics()["detection"], model.predict_proba(X)[:, 1]
    assert found["false_positives"] == int(0.02 * (y == 0).sum()) == (chances[y == 0] > found["threshold"]).sum()
    assert np.abs(chances - found["threshold"]).min() > 1e-9  # Or rounding would decide that example.
    worst = model.predict_proba((X - 0.2 * X.std(ddof=0) * np.sign(model.coef_[0])).clip(X.min(), X.max(), axis=1))[
        :, 1
    ]
    assert [found["caught"], found["still_caught"]] == [
        (each[y == 1] > found["threshold"]).sum() for each in (chances, worst)
    ]
    page = (tmp_path / "audit/report.html").read_text(encoding="utf-8")
    assert f"catches {found['caught']}" in page and f"{found['caught'] - found['still_caught']} of those" in page
    command(audit, "--fail-under", found["still_caught"] / found["positives"])


def test_a_runs_threshold_holds_in_predict_and_in_the_estimator(rows, command, tmp_path):
    X, y = rows
    command("train tabular --data rows.csv --out run --epochs 5 --lr 0.01 --attacked-class 1 --false-positive-rate 0.2")
    threshold, loaded = metrics("run")["detection"]["threshold"], sparring.load("run")
    flagged = loaded.predict_proba(X)[:, 1] > threshold
    command("predict run rows.csv")
    assert (pd.read_csv("predictions.csv").prediction == flagged).all() and (loaded.predict(X) == flagged).all()
    assert (flagged != (loaded.predict_proba(X)[:, 1] > 0.5)).any()
    own = metrics("run")["robust_accuracy"]
    command("evaluate run --eps 0.01")
    assert f"{100 * own:.1f}" in (tmp_path / "run/report.html").read_text(encoding="utf-8")
    fitted = AdversarialClassifier(
        epochs=5, lr=0.01, validation_fraction=0.3, false_positive_rate=0.2, threat=ThreatModel(attacked_class=1)
    ).fit(X, y)
    assert (fitted.predict(X) == (fitted.predict_proba(X)[:, 1] > fitted.threshold_)).all()
    assert 0.03 < fitted.predict(X)[y == 0].mean() < 0.4


def test_an_attack_of_ones_own_is_checked_and_not_trusted(rows):
    X, y = rows
    model = LogisticRegression().fit(X, y)
    searched = model.predict_proba  # No solver follows the attack.
    threat = ThreatModel(budgets={"a": 0.5}, mutable=["a"], attacked_class=1, ranges={"a": (None, None)})
    fair, cheat = (
        evaluate_table(searched, X, y, threat=threat, attack=lambda t, by=by: t.inputs.assign(a=t.inputs.a - by))
        for by in (0.499, 5)
    )
    assert fair.detection["still_caught"] == model.predict(X.assign(a=X.a - 0.499))[y == 1].sum()
    assert cheat.robust_accuracy == cheat.clean_accuracy and "invalid-candidates" in [w.code for w in cheat.warnings]


def test_tables_for_papers_and_options_for_each_method(rows, command, tmp_path):
    command("sweep tabular --data rows.csv --out s --epochs 2 --no-curve --methods standard trades:beta=3")
    run = sparring.Run(next(tmp_path.glob("s/trades*")))
    assert run.config["resolved"]["method"]["beta"] == 3
    for name in ("t.md", "t.csv", "t.tex"):
        command(f"report s --out {name}")
        assert f"{100 * run.metrics['robust_metrics']['recall']:.1f}" in (tmp_path / name).read_text(encoding="utf-8")
    assert len(pd.read_csv("t.csv")) == 2


class Brightness(torch.nn.Module):
    def forward(self, x):
        return (x.mean((1, 2, 3))[:, None] - 0.5) * torch.tensor([-20.0, 20.0])


def brightness_file(path, sizes, last="Identity"):
    """`Brightness` for batches of one. Softsign keeps the order of the scores, and is not read as a graph."""
    nodes = [
        helper.make_node("Flatten", ["x"], ["pixels"]),
        helper.make_node("Gemm", ["pixels", "weight", "bias"], ["logits"]),
        helper.make_node(last, ["logits"], ["y"]),
    ]
    weight = np.tile(np.float32([-20, 20]), (np.prod(sizes), 1)) / np.float32(np.prod(sizes))
    constants = [numpy_helper.from_array(weight, "weight"), numpy_helper.from_array(np.float32([10, -10]), "bias")]
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1, *sizes])
    y = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [1, 2])
    graph = helper.make_graph(nodes, "brightness", [x], [y], constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10), path)


@pytest.mark.parametrize("model", ["brightness:build", "first.onnx", "last.onnx", "flat.onnx", "unread.onnx"])
def test_image_models_meet_the_closed_form(model, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for level in range(100, 156, 4):
        (folder := tmp_path / "images" / str(int(level > 127))).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), (level,) * 3).save(folder / f"{level}.png")
    monkeypatch.setitem(sys.modules, "brightness", type(sys)("brightness"))
    sys.modules["brightness"].build = lambda classes: Brightness()
    brightness_file("first.onnx", (3, 8, 8))
    brightness_file("last.onnx", (8, 8, 3), "Softmax")
    brightness_file("flat.onnx", (64, 1))
    brightness_file("unread.onnx", (3, 8, 8), "Softsign")
    audit = f"audit vision --model {model} --data images --eps 10/255 --out audit --no-curve"
    is_graph = model in ("first.onnx", "last.onnx", "flat.onnx")
    command(audit + " --certify" * is_graph)
    assert metrics()["clean_accuracy"] == 1
    assert metrics()["robust_accuracy"] == 9 / 14
    assert metrics().get("certified_accuracy") == (9 / 14 if is_graph else None)
    assert ("no-gradients" in [each["code"] for each in metrics()["warnings"]]) == (model == "unread.onnx")
    assert ("operator Softsign" in str(sparring.Run("audit").config["notes"])) == (model == "unread.onnx")


def test_a_text_classifier_keeps_its_head_and_is_reported_before_hardening(command, reviews, tiny_text_model, tmp_path):
    train = f"train nlp --data {reviews} --lr 0.005 --batch-size 16 --freeze-layers 0 --no-curve"
    command(f"{train} --epochs 10 --model {tiny_text_model()} --method standard --out {tmp_path / 'run'}")
    rows, model = pd.read_csv(reviews), tmp_path / "run/model"
    rows.assign(label=rows.label.str.upper())[::-1].to_csv(tmp_path / "rows.csv", index=False)
    command(f"audit nlp --model {model} --data {tmp_path / 'rows.csv'} --out {tmp_path / 'audit'} --no-curve")
    assert metrics(tmp_path / "audit")["clean_accuracy"] > 0.9
    command(f"{train} --model {model} --epochs 1 --out {tmp_path / 'more'}")
    before = json.loads((tmp_path / "more/metrics.json").read_text())["before"]
    assert before["robust_accuracy"] == metrics(tmp_path / "run")["robust_accuracy"]
