"""`harden vision` starts from the model as an audit measures it, and its export reads files as they were measured."""

import importlib.util
import json
import shutil
import sys
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from torch import nn

import sparring
from sparring import UsageError
from sparring_vision import VisionSettings, decoding
from sparring_vision.foreign import open_image_model
from sparring_vision.image_files import levels_of
from sparring_vision.probes import probe_files
from sparring_vision.processors import Processor
from sparring_vision.scalings import scaling_of

QUICK = {"steps": 2, "attack": "pgd", "curve": False, "batch_size": 16, "augment": "none", "eps": 0.1}


def photos(folder, count, sizes):
    """A dark and a bright class. A faint corner also tells them apart."""
    generator = np.random.default_rng(count)
    for number in range(count):
        is_bright = number % 2
        levels = generator.normal(70 + 110 * is_bright, 8, (8, 8, 3))
        levels[:4, :4] = 120 + 12 * is_bright
        (folder / ["dark", "bright"][is_bright]).mkdir(parents=True, exist_ok=True)
        image = Image.fromarray(levels.astype(np.uint8)).resize(sizes[number // 2 % len(sizes)])
        image.save(folder / ["dark", "bright"][is_bright] / f"{number}.png")
    return folder


def network():
    model = nn.Sequential(nn.Flatten(), nn.Linear(3 * 8 * 8, 2))
    model.classes = ["night", "day"]
    model.shape = (3, 8, 8)
    return model


@pytest.fixture(scope="module")
def hardened(tmp_path_factory):
    """From a model that looks only at the corner."""
    folder = tmp_path_factory.mktemp("hardening")
    weight = torch.zeros(2, 3, 8, 8)
    weight[1, :, :4, :4] = 1
    torch.save({"1.weight": weight.flatten(1), "1.bias": torch.tensor([48 * 126 / 255, 0])}, folder / "w.pt")
    flags = {"data": photos(folder / "train", 120, [(8, 8)]), "test_data": photos(folder / "test", 20, [(8, 8)])}
    settings = VisionSettings(
        model=f"{__name__}:network", weights=folder / "w.pt", lr=0.05, epochs=6, out=folder / "run", **flags, **QUICK
    )
    return sparring.harden(settings, classes={"dark": "night", "bright": "day"})


def test_the_result_is_set_beside_the_users_weights_under_the_models_own_names(hardened):
    metrics = hardened.metrics
    assert (metrics["before"]["clean_accuracy"], metrics["before"]["robust_accuracy"]) == (1, 0)
    assert metrics["robust_accuracy"] == 1
    predicted = sparring.predict(hardened, hardened.folder.parent / "test/bright", model=network())
    assert set(predicted["prediction"]) == {"day"}
    again = sparring.evaluate_run(hardened, attack="fgsm", model=network())
    assert (again["robust_accuracy"], again["earlier"]) == (1, [])


@pytest.fixture(scope="module")
def exported(hardened):
    """With a softmax at its end, as many networks are served."""
    return sparring.export(hardened, hardened.folder.parent / "served", model=network().append(nn.Softmax(1)))


def serving(folder, monkeypatch):
    monkeypatch.syspath_prepend(folder)
    spec = importlib.util.spec_from_file_location("serve", folder / "serve.py")
    serve = importlib.util.module_from_spec(spec)
    with mock.patch.dict(sys.modules):  # Other exports have modules of the same names.
        spec.loader.exec_module(serve)
    return serve.Model()


def test_the_exported_folder_gives_the_measured_pixels_of_any_file(hardened, exported, tmp_path, monkeypatch):
    model = serving(exported, monkeypatch)
    (tmp_path / "files").mkdir()
    Image.fromarray(np.arange(0, 60000, 100, np.uint16).reshape(20, 30)).save(tmp_path / "files/9.png")
    paths = [*probe_files(tmp_path / "files"), tmp_path / "files/9.png"]
    measured = decoding.read_images(paths, (3, 8, 8)) / 255
    assert np.array_equal([model.pixels(path) for path in paths], measured)
    assert np.array_equal([model.pixels(path.read_bytes()) for path in paths], measured)
    for path, pixels in zip(paths, measured, strict=True):
        with Image.open(path) as image:
            assert np.array_equal(model.pixels(image), pixels)
            image.load()  # It can still be used.
    assert (
        model.predict(paths) == sparring.predict(hardened, tmp_path / "files", model=network())["prediction"].tolist()
    )
    assert model.predict_proba(paths[0]).shape == (1, 2)


CROPPING = {"height": 8, "width": 8, "shorter": 12, "resample": 2}


@pytest.mark.parametrize(
    ("part", "details"),
    [
        ("model.onnx", {}),
        ("", {"scaling": CROPPING, "fitted_to": None}),
        ("", {"scaling": CROPPING, "fitted_to": [9, 9]}),
    ],
    ids=["graph", "processor", "image-size"],
)
def test_an_audit_of_the_export_reads_files_and_decides_as_its_script_does(
    exported, part, details, tmp_path, monkeypatch
):
    folder = shutil.copytree(exported, tmp_path / "served")
    data = photos(tmp_path / "test", 8, [(30, 21), (12, 40)])
    paths = sorted(data.glob("*/*.png"))
    facts = json.loads((folder / "served.json").read_text())
    facts["details"] |= details
    (folder / "served.json").write_text(json.dumps(facts))
    chances = serving(folder, monkeypatch).predict_proba(paths)
    facts["decision"]["threshold"] = {"value": float(np.sort(chances[:, 0])[1:3].mean()), "on": 0}
    (folder / "served.json").write_text(json.dumps(facts))

    settings = VisionSettings(model=folder / part, data=data, out=tmp_path / "audit", **QUICK)
    examples = sparring.audit(settings, classes={"dark": "night", "bright": "day"}).examples
    assert examples["prediction"].tolist() == serving(folder, monkeypatch).predict(paths)
    assert (examples["prediction"] == "night").sum() == 6
    np.testing.assert_allclose(examples["score"], [*chances[:4, 1], *chances[4:, 0]], atol=1e-5)


@pytest.mark.parametrize("sizes", [[(8, 8)], [(30, 21), (12, 40)]], ids=["enlarged", "mixed"])
def test_a_transformers_model_comes_back_as_one_with_its_processor(sizes, tmp_path):
    config = transformers.ResNetConfig(
        embedding_size=4, hidden_sizes=[4], depths=[1], id2label={0: "dark", 1: "bright"}
    )
    transformers.ResNetForImageClassification(config).save_pretrained(tmp_path / "model")
    transformers.ConvNextImageProcessor(size={"shortest_edge": 16}, crop_pct=0.8).save_pretrained(tmp_path / "model")
    data = {"data": photos(tmp_path / "train", 60, sizes), "test_data": photos(tmp_path / "test", 8, sizes)}
    run = sparring.harden(
        VisionSettings(model=tmp_path / "model", epochs=4, lr=0.2, out=tmp_path / "run", **data, **QUICK)
    )

    predicted = sparring.predict(run, data["test_data"])
    pipeline = transformers.pipeline("image-classification", str(run.folder / "model"), device="cpu")
    answers = [pipeline(str(data["test_data"] / name))[0] for name in predicted["file"]]
    assert predicted["prediction"].tolist() == [answer["label"] for answer in answers]
    top = predicted[["probability_dark", "probability_bright"]].max(axis=1)
    np.testing.assert_allclose(top, [answer["score"] for answer in answers], atol=1e-4)
    label_scores = np.where(
        predicted["file"].str.startswith("dark"), predicted["probability_dark"], predicted["probability_bright"]
    )
    np.testing.assert_allclose(run.examples["score"], label_scores, atol=1e-4)


def test_pillow_alone_gives_timms_pixels_or_the_export_is_refused(tmp_path):
    torch.save(timm.create_model("test_resnet", num_classes=2).state_dict(), tmp_path / "w.pt")
    processor = open_image_model("test_resnet", str(tmp_path / "w.pt"), 2, (3, 8, 8)).processor
    scaling = scaling_of(processor)
    generator = np.random.default_rng(1)
    for height, width in generator.integers(20, 400, (20, 2)):
        image = Image.fromarray(generator.integers(256, size=(height, width, 3), dtype=np.uint8))
        assert np.array_equal(levels_of(scaling(image)), (255 * processor.pixels(image)).round())

    corner = Processor("corner", lambda image: torch.from_numpy(levels_of(image.crop((0, 0, 8, 8)))) / 255, 3)
    with pytest.raises(UsageError, match="cannot give exactly the pixels"):
        scaling_of(corner)


def test_a_smoothed_hardening_of_two_classes_is_set_beside_the_smoothed_original(hardened, tmp_path):
    flags = {"method": "at", "attack": "auto", "smooth": 0.1, "eps": 1.0, "test_size": 6}
    run = sparring.harden(
        replace(hardened.settings, **flags, norm="l2", out=tmp_path / "run"), classes={"dark": "night", "bright": "day"}
    )
    assert run.metrics["before"]["certified_accuracy"] == 0  # No 1,000 votes prove ten times σ.
    assert (run.metrics["before"]["robust_accuracy"], run.metrics["robust_accuracy"]) == (0, 1)


def test_an_onnx_file_is_refused_with_what_to_do(tmp_path):
    with pytest.raises(UsageError, match="Harden the network that it was exported from"):
        sparring.harden(VisionSettings(model="net.onnx", data="digits", out=tmp_path / "run"))
