"""`audit nlp` on each kind of model file, against what that model says without Sparring."""

import json
import runpy
import sys
import types

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import torch
from skl2onnx import to_onnx
from skl2onnx.common.data_types import StringTensorType
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import sparring
from sparring import UsageError
from sparring_nlp import TextSettings

CHEAP = {"edits": 1, "edit_kinds": ("padding",), "curve": False}


@pytest.fixture(scope="module")
def rows(reviews, tmp_path_factory):
    path = tmp_path_factory.mktemp("rows") / "rows.csv"
    pd.read_csv(reviews)[:16].to_csv(path, index=False)
    return path


@pytest.fixture
def own_code(monkeypatch):
    module = types.ModuleType("own_code")
    monkeypatch.setitem(sys.modules, "own_code", module)
    return module


def audit(model, rows, folder, **settings):
    return sparring.audit(TextSettings(model=str(model), data=rows, out=folder / "audit", **CHEAP | settings))


def fitted(reviews, decider):
    frame = pd.read_csv(reviews)
    return make_pipeline(TfidfVectorizer(lowercase=False), decider).fit(frame.text, frame.label)


@pytest.mark.parametrize(("decider", "shape"), [(LogisticRegression(), [None]), (SVC(kernel="linear"), [None, 1])])
def test_an_onnx_file_of_strings(decider, shape, reviews, rows, tmp_path):
    graph = to_onnx(fitted(reviews, decider), initial_types=[("text", StringTensorType(shape))])
    onnx.save(graph, tmp_path / "filter.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "filter.onnx")

    def own_labels(texts):
        return session.run(None, {"text": np.array(texts, object).reshape(-1, *shape[1:])})[0].tolist()

    run = audit(tmp_path / "filter.onnx", rows, tmp_path, edit_kinds=("typos",))
    assert run.examples.prediction.tolist() == own_labels(pd.read_csv(rows).text)
    evasions = pd.read_parquet(run.folder / "evasions.parquet")
    assert len(evasions) > 0
    assert (evasions.label != own_labels(evasions.text)).all()


def bag_of_tokens(path, weights, length):
    """Logits that are the sum of the real tokens' weights."""
    make = onnx.helper
    shape = ["batch", length or "tokens"]
    inputs = [
        make.make_tensor_value_info(name, onnx.TensorProto.INT64, shape) for name in ("input_ids", "attention_mask")
    ]
    nodes = [
        make.make_node("Gather", ["weights", "input_ids"], ["each"]),
        make.make_node("Cast", ["attention_mask"], ["real"], to=onnx.TensorProto.FLOAT),
        make.make_node("Einsum", ["each", "real"], ["logits"], equation="btc,bt->bc"),
    ]
    output = make.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, ["batch", 2])
    graph = make.make_graph(nodes, "bag", inputs, [output], [onnx.numpy_helper.from_array(weights, "weights")])
    onnx.save(make.make_model(graph, opset_imports=[make.make_opsetid("", 17)], ir_version=9), path)


@pytest.mark.parametrize("length", [None, 6])
def test_an_onnx_file_with_its_tokenizer(length, tiny_text_model, rows, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(tiny_text_model())
    weights = np.random.default_rng(0).normal(size=(len(tokenizer), 2)).astype(np.float32)
    bag_of_tokens(tmp_path / "model.onnx", weights, length)
    with pytest.raises(UsageError, match="tokenizer beside it"):
        audit(tmp_path / "model.onnx", rows, tmp_path)
    tokenizer.save_pretrained(tmp_path)
    config = {"id2label": {"0": "like", "1": "dislike"}, "max_position_embeddings": 8}
    (tmp_path / "config.json").write_text(json.dumps(config))

    frame = pd.read_csv(rows)
    ids = tokenizer(list(frame.text), truncation=True, max_length=length or 8)["input_ids"]
    chances = torch.tensor(np.array([weights[each].sum(0) for each in ids])).softmax(1)
    expected = np.where(frame.label == "like", chances[:, 0], chances[:, 1])
    assert audit(tmp_path / "model.onnx", rows, tmp_path).examples.score.tolist() == pytest.approx(expected, abs=1e-4)


def test_a_runs_exports_give_its_answers_at_its_threshold(tiny_text_model, reviews, rows, tmp_path):
    model = str(tiny_text_model(num_hidden_layers=1))
    settings = TextSettings(
        data=reviews, model=model, epochs=1, test_size=4, false_positive_rate=0.3, out=tmp_path / "run", **CHEAP
    )
    run = sparring.train(settings)
    expected = sparring.predict(run, rows).prediction.tolist()
    assert len(set(expected)) == 2
    folder = sparring.export(run, tmp_path / "served")
    assert runpy.run_path(folder / "serve.py")["Model"]().predict(list(pd.read_csv(rows).text)) == expected
    for number, exported in enumerate([folder, sparring.export(run, tmp_path / "onnx/model.onnx")]):
        audited = audit(exported, rows, tmp_path / str(number))
        assert audited.examples.prediction.tolist() == expected
    with pytest.raises(UsageError, match="Give its folder"):
        audit(folder / "model.onnx", rows, tmp_path)


def test_a_function_a_pipeline_and_what_builds_them(own_code, reviews, rows, tmp_path):
    own_code.pipeline = fitted(reviews, LogisticRegression())
    own_code.build = lambda: own_code.pipeline
    own_code.score = lambda texts: own_code.pipeline.predict_proba(texts)[:, 1]
    frame = pd.read_csv(rows)
    expected = own_code.pipeline.predict_proba(frame.text)[range(len(frame)), (frame.label == "like").astype(int)]
    for name in ("pipeline", "build", "score"):
        run = audit(f"own_code:{name}", rows, tmp_path / name, attacked_class="like" if name == "score" else None)
        assert run.examples.score.tolist() == pytest.approx(expected, abs=1e-4)


def test_a_function_that_gives_a_transformer_with_its_tokenizer(own_code, tiny_text_model, rows, tmp_path):
    folder = tiny_text_model(id2label={0: "dislike", 1: "like"})
    own_code.alone = lambda: AutoModelForSequenceClassification.from_pretrained(folder)
    own_code.pair = lambda: (own_code.alone(), AutoTokenizer.from_pretrained(folder))
    by_name = audit("own_code:pair", rows, tmp_path / "by_name").examples
    assert by_name.equals(audit(folder, rows, tmp_path / "by_folder").examples)
    with pytest.raises(UsageError, match="without its tokenizer"):
        audit("own_code:alone", rows, tmp_path)


def test_a_score_of_the_other_class_is_not_taken_for_the_attacked_one(own_code, reviews, tmp_path):
    pipeline = fitted(reviews, LogisticRegression())
    own_code.score = lambda texts: pipeline.predict_proba(texts)[:, 0]
    with pytest.raises(UsageError, match="--classes"):
        audit("own_code:score", reviews, tmp_path, attacked_class="like")


@pytest.mark.parametrize(("model", "cause"), [("no_such_module:score", "PYTHONPATH"), ("math:pi", "gives a float")])
def test_a_wrong_name_says_why(model, cause, rows, tmp_path):
    with pytest.raises(UsageError, match=cause):
        audit(model, rows, tmp_path)
