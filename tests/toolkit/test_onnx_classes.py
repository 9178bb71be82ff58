"""An ONNX file's classes are its own, whichever way the converter stored them."""

import numpy as np
import pytest
from skl2onnx import to_onnx
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

from sparring.runtime.onnx import OnnxModel


@pytest.mark.parametrize("zipmap", [False, True])
@pytest.mark.parametrize("names", [(1, 2, 10), ("high", "low", "très bas")])
@pytest.mark.parametrize("kind", [LogisticRegression, DecisionTreeClassifier, GaussianNB])
def test_the_likeliest_score_has_the_name_that_the_model_predicts(kind, names, zipmap, tmp_path):
    x = np.random.default_rng(0).normal(size=(60, 2)).astype(np.float32)
    model = kind().fit(x, np.array(names)[np.digitize(x[:, 0], [-0.5, 0.5])])
    path = tmp_path / "model.onnx"
    path.write_bytes(to_onnx(model, x[:1], options={"zipmap": zipmap}).SerializeToString())

    opened = OnnxModel(path)
    assert opened.classes == [str(name) for name in names]
    answers = np.array(opened.classes)[opened({"X": x}).argmax(1)]
    assert answers.tolist() == [str(label) for label in model.predict(x)]
