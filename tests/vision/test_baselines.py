"""The papers' other baselines and the record recipe, as whole runs."""

import runpy
import signal
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import sparring
from sparring.storage.tensors import load_state
from sparring.training.loop import Loop
from sparring_vision import VisionSettings, build_model

DIGITS = {
    "data": "digits",
    "model": "small-cnn",
    "eps": 0.15,
    "steps": 3,
    "batch_size": 32,
    "curve": False,
    "device": "cpu",
}
BASELINES = {
    "bilateral": {"method": "bilateral"},
    "dynamic": {"method": "dynamic"},
    "las-at": {"method": "las-at", "method_options": ["every=2"]},
    "rwp": {"method": "at", "rwp": 0.01},
    "seat": VisionSettings.presets["seat"],
}


@pytest.mark.parametrize("name", BASELINES)
def test_a_baseline_resumes_exactly(name, tmp_path, monkeypatch):
    small = {
        "epochs": 2,
        "train_size": 110,
        "test_size": 10,
        "attack": "fgsm",
        "resume": True,
        "out": tmp_path / "whole",
    }
    settings, train_on = VisionSettings(**DIGITS | BASELINES[name] | small), Loop._train_on
    sparring.train(settings)
    monkeypatch.setattr(
        Loop,
        "_train_on",
        lambda loop, *step: (loop.step == 2 and signal.raise_signal(signal.SIGINT), train_on(loop, *step)),
    )
    with pytest.raises(KeyboardInterrupt):
        sparring.train(replace(settings, out=tmp_path / "stopped"))
    sparring.train(replace(settings, out=tmp_path / "stopped"))
    whole, stopped = (
        load_state(tmp_path / each / "checkpoint/state.safetensors")["loop"] for each in ("whole", "stopped")
    )
    torch.testing.assert_close(whole, stopped, rtol=0, atol=0)
    assert bool(whole["memory"]) == (name == "las-at")


def test_the_smooth_resnet_has_no_relu():
    model, x = build_model("preact-resnet18-silu", classes=2, shape=(1, 8, 8)), torch.rand(2, 1, 8, 8)
    for mode in True, False:
        with torch.profiler.profile() as profile:
            model.train(mode)(x)
        names = [event.name for event in profile.events()]
        assert names.count("aten::silu") == 17 and not any("relu" in name for name in names)


def test_the_record_recipe_fits_its_epochs_to_the_time_and_keeps_them(tmp_path, monkeypatch):
    recipe = str(Path(__file__).parents[2] / "recipes/cifar10_record.py")
    flags = (
        "--preset cpu --method trades --data digits --train-size 80 --test-size 20 --attack fgsm --minutes 1 --resume"
    )
    monkeypatch.setattr(sys, "argv", [recipe, *flags.split(), "--validate-every", "4", "--out", str(tmp_path)])
    train = sys.modules[sparring.train.__module__]
    measure, measured = train.seconds_per_epoch, []
    monkeypatch.setattr(train, "seconds_per_epoch", lambda *given: measured.append(measure(*given)) or 9.9)
    runpy.run_path(recipe, run_name="__main__")
    run = sparring.Run(tmp_path)
    assert (run.settings.minutes, run.settings.epochs, run.settings.ramp_epochs) == (1, 6, 1.5)
    assert [line["epoch"] for line in run.history if line["val_robust_accuracy"] is not None] == [4, 6]
    (tmp_path / "metrics.json").unlink()
    runpy.run_path(recipe, run_name="__main__")
    assert run.finished and len(measured) == 1 and measured[0] > 0
