"""Runs that a released version stored. They are never regenerated: every later version must cope with them as they are.

Each modality has a run that was `stopped` inside its last epoch, the same run `finished`, and its `predictions.csv`.
"""

import shutil
import zlib
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import torch

import sparring
from sparring.storage.tensors import load_state
from sparring.storage.writing import FORMAT_VERSION
from sparring_vision import build_model

FIXTURES = sorted(
    path for path in Path(__file__).parent.glob("fixtures/format-*/*") if path.name in ("vision", "nlp", "tabular")
)


@pytest.fixture(params=FIXTURES, ids=lambda path: f"{path.parent.name}-{path.name}")
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / request.param.name)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_every_modality_has_one_of_each_format(version):
    assert {path.name for path in FIXTURES if path.parent.name == f"format-{version}"} == {"vision", "nlp", "tabular"}


def test_it_opens_and_predicts_as_it_did(stored):
    run = sparring.Run(stored / "finished")
    found = sparring.predict(run, stored / ("images" if stored.name == "vision" else "rows.csv"))
    expected = pd.read_csv(stored / "predictions.csv", dtype={"prediction": str})
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, atol=1e-4)
    assert type(sparring.load(run, checkpoint="last")) is type(sparring.load(run))
    assert f"{run.metrics['robust_accuracy']:.1%}" in sparring.write_report([run]).read_text(encoding="utf-8")


def test_it_resumes_towards_the_same_weights(stored):
    """Not bit for bit, as another processor rounds otherwise."""
    run = sparring.Run(stored / "stopped")
    before, history = load_state(run.folder / "checkpoint/state.safetensors")["loop"], run.history
    moved = {
        name: str(stored / Path(value).name)
        for name in ("data", "model")
        if (value := getattr(run.settings, name)).startswith("/")
    }
    sparring.train(replace(run.settings, **moved, resume=True, device="cpu"))
    after = load_state(run.folder / "checkpoint/state.safetensors")["loop"]
    assert (before["step"], after["step"]) == (6, 8) and run.history[:1] == history and len(run.history) == 2
    assert (after["radii"]["visits"] == 2).all()

    goal = load_state(stored / "finished/last/model.safetensors")
    names = [name for name, weight in goal.items() if weight.ndim > 1]

    def distance(weights, prefix=""):
        return torch.cat([(weights[prefix + name] - goal[name]).flatten() for name in names]).norm()

    assert distance(load_state(run.folder / "last/model.safetensors")) < 0.5 * distance(before["model"], "model.")


def test_its_policies_and_affinity_model_serve_new_runs(tmp_path):
    sources = [path / "finished" for path in FIXTURES if (path / "finished/policies").exists()]
    assert sources
    for source in sources:
        settings = replace(sparring.Run(source).settings, attack="fgsm", curve=False, overwrite=True)
        replayed = sparring.train(replace(settings, aroid_policies=str(source), out=tmp_path / "replayed"))
        policy = load_state(replayed.folder / "checkpoint/state.safetensors")["loop"]["augmenter"]["policy"]
        torch.testing.assert_close(policy, load_state(source / "policies/epoch-0002.safetensors"))
        guided = sparring.train(replace(settings, aroid_affinity_model=str(source), out=tmp_path / "guided"))
        assert guided.history[-1]["affinity"] and not (guided.folder / "affinity").exists()


@pytest.mark.parametrize(("name", "checksum"), [("small-cnn", 791424898), ("preact-resnet18", 1538211175)])
def test_the_other_architectures_keep_the_names_and_shapes_of_their_weights(name, checksum):
    layout = {key: list(weight.shape) for key, weight in build_model(name, classes=10).state_dict().items()}
    assert zlib.crc32(repr(sorted(layout.items())).encode()) == checksum
