"""--weights and --first."""

import argparse

import pytest
import safetensors.torch
import timm
import torch
from torch import nn

import sparring
from sparring import UsageError
from sparring_vision import VisionSettings
from sparring_vision.data import open_data
from sparring_vision.foreign import open_image_model
from sparring_vision.weights import StateDict


def linear(classes=10):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, classes))


def under(prefix, state):
    return {prefix + name: tensor for name, tensor in state.items()}


WAYS = {
    "plain": torch.save,
    "safetensors under any name": safetensors.torch.save_file,
    "the format before zip": lambda state, path: torch.save(state, path, _use_new_zipfile_serialization=False),
    "compiled, then parallel": lambda state, path: torch.save(under("module._orig_mod.", state), path),
    "Lightning": lambda state, path: torch.save({"epoch": 3, "state_dict": under("net.", state)}, path),
    "a script's": lambda state, path: torch.save(
        {"model": state, "optimizer": {"state": {}, "param_groups": []}, "args": argparse.Namespace(lr=0.1)}, path
    ),
}


@pytest.mark.parametrize("way", WAYS)
def test_weights_load_however_they_were_saved(way, tmp_path):
    saved = linear()
    WAYS[way](saved.state_dict(), tmp_path / "w.pt")
    loaded = linear()
    StateDict.read(tmp_path / "w.pt").load_into(loaded)
    assert torch.equal(loaded[1].weight, saved[1].weight)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: torch.save(linear(), path), "could run code"),
        (lambda path: torch.save(linear(3).state_dict(), path), "size mismatch for 1.weight"),
        (lambda path: torch.save({"1.weight": torch.zeros(10, 64)}, path), "Missing key.*1.bias"),
        (lambda path: torch.save({"model": linear().state_dict(), "ema": linear().state_dict()}, path), "model, ema"),
        (lambda path: torch.save([1], path), "holds a list"),
        (lambda path: path.write_bytes(b""), "cannot be read"),
        (lambda path: None, "There is no file"),
    ],
)
def test_a_file_that_is_not_the_models_weights_is_refused(write, message, tmp_path):
    write(tmp_path / "w.pt")
    with pytest.raises(UsageError, match=message):
        StateDict.read(tmp_path / "w.pt").load_into(linear())


def test_a_timm_model_takes_its_number_of_classes_from_the_weights(tmp_path):
    saved = timm.create_model("test_resnet", num_classes=3).eval()
    torch.save(saved.state_dict(), tmp_path / "w.pt")
    opened = open_image_model("test_resnet", str(tmp_path / "w.pt"), 2, (3, 8, 8))
    images = torch.rand(2, 3, 32, 32)
    assert torch.equal(opened.network.eval()(images), saved(images))


def test_an_audit_is_of_those_weights_on_the_first_images(tmp_path):
    data = open_data(VisionSettings(data="digits"), print)
    train, test = (source.whole().batch(torch.arange(200)) for source in (data.train, data.test))
    model = linear()
    means = torch.stack([train.inputs["x"][train.labels == label].mean(0).flatten() for label in range(10)])
    model.load_state_dict({"1.weight": means, "1.bias": -means.square().sum(1) / 2})
    torch.save(model.state_dict(), tmp_path / "w.pt")
    flags = {"weights": tmp_path / "w.pt", "first": 37, "attack": "fgsm", "curve": False, "out": tmp_path / "audit"}
    metrics = sparring.audit(VisionSettings(data="digits", model=f"{__name__}:linear", **flags)).metrics
    right = model(test.inputs["x"][:37]).argmax(1) == test.labels[:37]
    assert metrics["clean_accuracy"] == right.sum().item() / 37
    assert [each["examples"] for each in metrics["per_class"]] == test.labels[:37].unique(return_counts=True)[
        1
    ].tolist()
