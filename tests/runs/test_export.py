"""Each export is served by a process that cannot import torch, and is compared with `predict`."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import torch
from transformers import AutoTokenizer

import sparring

SERVE = """
import json, sys
sys.modules["torch"] = sys.modules["sparring"] = None
import numpy as np, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
(probabilities,) = session.run(["probabilities"], dict(np.load(sys.argv[2], allow_pickle=True)))
print(json.dumps([probabilities.tolist(), session.get_modelmeta().custom_metadata_map]))
"""


def served(path, inputs):
    np.savez(path.with_suffix(".npz"), **inputs)
    done = subprocess.run([sys.executable, "-c", SERVE, path, path.with_suffix(".npz")], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    probabilities, metadata = json.loads(done.stdout)
    return np.array(probabilities), metadata


def test_a_table_with_gaps_and_new_categories(command, tmp_path):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(
        {"net income": random.normal(1e6, 10, 300), "город": random.choice(["Köln", "東京", "a.b (c)"], 300)}
    )
    rows["label"] = np.where(rows["net income"] + 5 * (rows["город"] == "東京") > 1e6 + 8, "fraud", "genuine")
    rows.loc[::9, "net income"], rows.loc[::7, "город"] = np.nan, None
    rows.to_csv(tmp_path / "rows.csv", index=False)
    command(f"train tabular --data {tmp_path / 'rows.csv'} --epochs 3 --threshold 0.3 --out {tmp_path / 'run'}")
    command(f"export {tmp_path / 'run'} --out {tmp_path / 'm.onnx'}")
    rows.loc[1, "город"] = "Lima"
    inputs = {"net income": rows["net income"].to_numpy(), "город": rows["город"].fillna("").to_numpy(object)}
    probabilities, metadata = served(tmp_path / "m.onnx", inputs)
    assert np.abs(probabilities - sparring.load(tmp_path / "run").predict_proba(rows[[*inputs]])).max() < 1e-4
    assert (json.loads(metadata["classes"]), metadata["threshold"]) == (["fraud", "genuine"], "0.3")
    command(f"audit tabular --model {tmp_path / 'm.onnx'} --data {tmp_path / 'rows.csv'} --out {tmp_path / 'audit'}")
    assert sparring.Run(tmp_path / "audit").metrics["detection"]["threshold"] == 0.3
    (tmp_path / "own.onnx").write_text("mine")
    command(f"export {tmp_path / 'run'} --out {tmp_path / 'own.onnx'}", status=2)
    assert (tmp_path / "own.onnx").read_text() == "mine"


def test_images(command, tmp_path):
    command(
        f"train vision --preset digits --epochs 1 --train-size 300 --test-size 10 --no-curve --out {tmp_path / 'run'}"
    )
    command(f"export {tmp_path / 'run'} --out {tmp_path / 'm.onnx'}")
    for count in (1, 7):
        images = torch.rand(count, 1, 8, 8)
        expected = sparring.load(tmp_path / "run")(images).softmax(1).detach().numpy()
        assert np.abs(served(tmp_path / "m.onnx", {"images": images.numpy()})[0] - expected).max() < 1e-4


def test_text(command, reviews, tiny_text_model, tmp_path):
    command(f"train nlp --data {reviews} --model {tiny_text_model()} --epochs 2 --no-curve --out {tmp_path / 'run'}")
    command(f"export {tmp_path / 'run'} --out {tmp_path / 'served/m.onnx'}")
    tokens = AutoTokenizer.from_pretrained(tmp_path / "served")(
        list(pd.read_csv(reviews).text), padding=True, return_tensors="np"
    )
    expected = sparring.predict(tmp_path / "run", reviews).iloc[:, -2:].to_numpy()
    assert np.abs(served(tmp_path / "served/m.onnx", dict(tokens))[0] - expected).max() < 1e-4
