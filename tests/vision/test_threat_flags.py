"""Patches, poses and smoothing in runs and audits."""

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn

import sparring
from sparring import UsageError
from sparring.storage.folder import command_for, stored
from sparring_vision import VisionSettings
from sparring_vision.data import open_data
from sparring_vision.threat import for_evaluation, with_threat_of

LINEAR = f"{__name__}:linear"
QUICK = {"data": "digits", "train_size": 400, "epochs": 3, "batch_size": 32, "curve": False, "lr": 0.3}


def linear(classes=10):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, classes))


def settings(**flags):
    return VisionSettings(data="digits", **flags)


def as_stored(**flags):
    return VisionSettings(**stored(settings(**flags)))


def threat_of(asked):
    return asked.moves.name if asked.moves else (asked.norm, asked.eps, asked.smooth or None)


@pytest.mark.parametrize(
    ("trained", "asked", "expected"),
    [
        ({"patch": 2}, {}, "patch2"),
        ({"patch": 2}, {"rotate": 10}, "rotate10"),
        ({"patch": 2}, {"eps": 0.1}, ("linf", 0.1, None)),
        ({"rotate": 10}, {"norm": "l1"}, ("l1", 12, None)),
        ({"norm": "l2", "eps": 2}, {"shift": 1}, "shift1"),
        ({"eps": 0.1}, {"smooth": 0.25}, ("l2", 0.5, 0.25)),
        ({"smooth": 0.25, "eps": 0.3}, {}, ("l2", 0.3, 0.25)),
        ({"smooth": 0.25, "eps": 0.3}, {"smooth": 0}, ("l2", 0.3, None)),
        ({"smooth": 0.25}, {"smooth": 0, "patch": 2}, "patch2"),
    ],
)
def test_a_later_attack_keeps_what_it_does_not_state(trained, asked, expected):
    changes = {name: value for name, value in asked.items() if name != "eps"}
    assert threat_of(for_evaluation(as_stored(**trained), changes, asked.get("eps"))) == expected
    assert threat_of(with_threat_of(settings(**asked), as_stored(**trained))) == expected


def test_a_stored_run_gives_its_command_again():
    assert "vision --data digits --patch 2 --out" in command_for(as_stored(patch=2))
    assert "--norm linf" in command_for(as_stored(smooth=0.25, norm="linf"))
    assert VisionSettings.preset("digits", shift=1).eps == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"patch": 2, "eps": 0.1}, "eps cannot be combined with patch"),
        ({"patch": 2, "method": "ibp"}, "ibp .* cannot be combined with patch"),
        ({"rotate": 5, "augment": "aroid"}, "AROID"),
        ({"smooth": 0.25, "threshold": 0.3}, "takes no --threshold"),
        ({"smooth": 0.25, "smooth_draws": 100}, "1000 or more"),
        ({"smooth": 64}, "would drown"),
    ],
)
def test_flags_that_do_not_go_together_are_named(flags, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        sparring.train(settings(**flags, out=tmp_path / "run"))


@pytest.mark.parametrize("threat", [{"patch": 2}, {"rotate": 12, "shift": 1}])
def test_a_runs_evasions_replay_and_its_cheapest_are_whole(threat, tmp_path):
    trained = VisionSettings(**QUICK | {"epochs": 1}, steps=1, test_size=12, out=tmp_path / "run", **threat)
    run = sparring.train(trained, model=linear())
    model = {"model": LINEAR, "weights": run.folder / "model/model.safetensors", "test_size": 12, "curve": False}
    replayed = sparring.audit(
        settings(**model, **threat, replay=(str(run.folder),), attack="replay", out=tmp_path / "a")
    )
    assert run.metrics["robust_accuracy"] < run.metrics["clean_accuracy"]
    assert replayed.metrics["robust_accuracy"] == run.metrics["robust_accuracy"]
    assert run.metrics["certified_accuracy"] is None

    least = sparring.audit(settings(**model, **threat, cheapest=True, out=tmp_path / "b")).examples
    assert set(least["cheapest"][least["verdict"] == "broken"]) <= set(range(1, int(trained.eps) + 1))


def test_a_smoothed_run_serves_the_classifier_that_it_measured(tmp_path):
    trained = VisionSettings(**QUICK, method="standard", smooth=0.5, first=30, eps=0.3, out=tmp_path / "run")
    run = sparring.train(trained, model=linear())
    test = open_data(trained, print).test.whole().batch(torch.arange(30))
    (tmp_path / "images").mkdir()
    for row, pixels in enumerate(test.inputs["x"]):
        Image.fromarray((255 * pixels[0]).round().byte().numpy()).save(tmp_path / f"images/{row}.png")
    predicted = sparring.predict(run, tmp_path / "images", model=linear())
    right = predicted["prediction"] == pd.Series(test.labels.numpy()).astype(str)

    assert predicted["prediction"].isna().any()
    assert right.mean() == run.metrics["clean_accuracy"]
    assert (right & (predicted["radius"] > 0.3)).mean() == run.metrics["certified_accuracy"] > 0
    np.testing.assert_allclose(run.examples["radius"], predicted["radius"] * right, atol=1e-5)
    loaded = sparring.load(run, model=linear())
    assert (loaded.predict(test.inputs["x"]) == test.labels).tolist() == right.tolist()
    for out in ("served", "model.onnx"):
        with pytest.raises(UsageError, match="smoothed"):
            sparring.export(run, tmp_path / out, model=linear())
