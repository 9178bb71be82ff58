"""Models, named data sets and folders of images."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn

import sparring
from sparring import UsageError
from sparring.runs.parts.kinds import RunOpening
from sparring.runs.task import start_job
from sparring_vision import VisionSettings, build_model, decoding, folders, image_files, networks
from sparring_vision.data import open_data

QUICK = "--model small-cnn --epochs 1 --steps 1 --attack fgsm --no-curve"


@pytest.mark.parametrize(
    ("name", "weights"),
    [("small-cnn", 150_000), ("preact-resnet18", 11_172_170), ("wrn-34-10", 46_160_474), ("wrn-16-4", 2_748_890)],
)
def test_models_have_their_published_sizes(name, weights):
    with torch.device("meta"):
        count = sum(weight.numel() for weight in build_model(name, classes=10).parameters())
    assert count == pytest.approx(weights, rel=0.02 if name == "small-cnn" else 1e-5)


def test_folding_batchnorm_changes_nothing():
    fused, plain, x = networks.ConvNormReLU(3, 4, 2), networks.NormReLU(3), torch.randn(5, 3, 6, 6)
    for norm in fused.norm, plain:
        for tensor in norm.weight, norm.bias, norm.running_mean, norm.running_var:
            tensor.data.uniform_(0.5, 2)
    torch.testing.assert_close(fused.eval()(x), fused.norm(fused.conv(x)).relu())
    torch.testing.assert_close(plain.eval()(x), nn.BatchNorm2d.forward(plain, x).relu())


def test_cifar10(real_data):
    real_data("cifar10")
    data = open_data(VisionSettings(data="cifar10"), print)
    first = data.train.read(torch.tensor([0])).batch(torch.tensor([0]))
    assert data.train.labels.bincount().tolist() == [5000] * 10 and len(data.test.labels) == 10_000
    assert (first.inputs["x"][0, :, 0, 0] * 255).round().tolist() == [59, 62, 63] and data.classes[
        first.labels
    ] == "frog"


@pytest.mark.parametrize("local", [True, False])
@pytest.mark.parametrize(
    ("name", "column", "source"),
    [("svhn", "image", ("ufldl-stanford/svhn", "cropped_digits")), ("cifar10", "img", ("uoft-cs/cifar10", None))],
)
def test_hub_sets_in_their_real_format(name, column, source, local, tmp_path, monkeypatch):
    import datasets

    pixels = np.random.default_rng(0).integers(256, size=(4, 32, 32, 3), dtype=np.uint8)
    features = datasets.Features({column: datasets.Image(), "label": datasets.ClassLabel(num_classes=10)})
    whole = datasets.Dataset.from_dict(
        {column: [Image.fromarray(each) for each in pixels], "label": [3, 0, 9, 1]}, features
    )
    splits = {"train": whole.select([0, 1, 2]), "test": whole.select([3]), "extra": whole}
    monkeypatch.setenv("SPARRING_DATA", str(tmp_path))

    def hub(*given, split, data_files=None, **_):
        assert name != "svhn" or data_files == {split: f"cropped_digits/{split}-*"}  # Or `extra` is downloaded too.
        return {source: splits}[given][split]

    monkeypatch.setattr(datasets, "load_dataset", hub)
    for split, rows in splits.items() if local else ():
        rows.to_parquet(tmp_path / name / (source[1] or "plain_text") / f"{split}-00000-of-00001.parquet")
    data = open_data(VisionSettings(data=name), print)
    assert data.train.labels.tolist() == [3, 0, 9] and data.test.labels.tolist() == [1]
    assert (data.test.whole().tensors["x"][0].permute(1, 2, 0).numpy() == pixels[3]).all()


def test_imagenette_from_real_photographs(real_data, tmp_path, monkeypatch):
    for split in ("train", "val"):
        shutil.copytree(real_data("imagenet_sample"), tmp_path / "imagenette" / split)
    monkeypatch.setenv("SPARRING_DATA", str(tmp_path))
    data = open_data(VisionSettings.preset("aroid-imagenette"), print)
    assert data.classes[:2] == ["tench", "English springer"] and data.test.whole().tensors["x"].shape == (
        10,
        3,
        224,
        224,
    )


def test_no_network_and_no_copy(monkeypatch, command, tmp_path):
    def offline(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.delenv("SPARRING_DATA", raising=False)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    for client in ("datasets.load_dataset", "torchvision.datasets.Imagenette", "sklearn.datasets.fetch_openml"):
        monkeypatch.setattr(client, offline)
    for line in ("vision --data svhn", "vision --data imagenette", "nlp --data rte", "tabular --data fraud"):
        printed = command(f"train {line} --out", tmp_path / "run", status=2)
        assert "no route" in printed and "SPARRING_DATA" in printed and not (tmp_path / "run").exists()


def test_every_way_of_saving_an_image_gives_the_same_pixels(tmp_path):
    grey = np.kron(np.array([[0, 255, 255], [120, 60, 200]], np.uint8), np.ones((16, 16), np.uint8))
    image, sideways = Image.fromarray(grey), Image.Exif()
    sideways[0x0112] = 6
    clear = Image.merge(
        "RGBA", [Image.fromarray(grey * (grey < 255))] * 3 + [Image.fromarray(np.uint8(255) * (grey < 255))]
    )
    for name, each in {
        "l.png": image,
        "p.gif": image.convert("P"),
        "clear.png": clear,
        "cmyk.JPG": image.convert("CMYK"),
        "16.tif": Image.fromarray(grey.astype(np.uint16) * 257),
    }.items():
        each.save(tmp_path / name)
    image.rotate(90, expand=True).save(tmp_path / "turned.jpeg", exif=sideways)
    paths = folders.image_files(tmp_path, [])
    assert len(paths) == 6 and decoding.common_size(paths) == (32, 48)
    assert np.abs(decoding.read_images(paths, (3, 32, 48)).numpy().astype(int) - grey).max() <= 3


@pytest.fixture
def photos(tmp_path):
    generator = np.random.default_rng(0)
    for name, colour in ("=red", (200, 30, 30)), ("train", (30, 30, 200)):
        (tmp_path / "photos" / name).mkdir(parents=True)
        for number in range(15):
            noise = generator.integers(30, size=(20 + number, 24, 3))
            Image.fromarray((noise + colour).astype(np.uint8)).save(tmp_path / "photos" / name / f"{number}.png")
    for stray in ("README.txt", "train/Thumbs.db", "train/._0.png"):
        (tmp_path / "photos" / stray).write_text("not an image")
    return tmp_path / "photos"


def test_a_folder_from_training_to_prediction_in_memory_or_streamed(photos, command, tmp_path, monkeypatch):
    line = f"train vision {QUICK} --epochs 6 --batch-size 8 --lr 0.01 --image-size 12 --data {photos} --out"
    assert "Left out 2 file(s)" in command(line, tmp_path / "held")
    monkeypatch.setattr(decoding, "MEMORY_BYTES", 0)
    command(line, tmp_path / "streamed")
    held, streamed = (sparring.load(tmp_path / name, checkpoint="last") for name in ("held", "streamed"))
    torch.testing.assert_close(held.state_dict(), streamed.state_dict())
    command("predict", tmp_path / "held", photos, "--out", tmp_path / "out.csv")
    table = pd.read_csv(tmp_path / "out.csv")
    assert table["prediction"].tolist() == ["'=red"] * 15 + ["train"] * 15
    assert table["file"].tolist()[15:18] == ["train/0.png", "train/1.png", "train/2.png"]


def test_split_folders_and_bad_files(photos, tmp_path, monkeypatch):
    for split in ("Train", "val"):
        shutil.copytree(photos, tmp_path / "split" / split)
    shutil.rmtree(tmp_path / "split/val/=red")
    settings = VisionSettings(data=str(tmp_path / "split"), image_size=8)
    assert open_data(settings, print).test.labels.tolist() == [1] * 15
    (tmp_path / "split/Train/train/3.png").write_bytes((photos / "train/3.png").read_bytes()[:200])
    with pytest.raises(UsageError, match=r"3\.png cannot be read"):
        start_job(RunOpening(settings))
    monkeypatch.setattr(image_files, "MAX_PIXELS", 100)
    with pytest.raises(UsageError, match="limit"):
        start_job(RunOpening(settings))


def own_network(classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, classes))


def test_a_network_of_ones_own_is_never_imported_from_the_run(tmp_path, command):
    name = f"{__name__}:own_network"
    command(f"train vision {QUICK} --data digits --eps 0.05 --lr 1 --model {name} --out", tmp_path / "run")
    with pytest.raises(UsageError, match="not its code"):
        sparring.load(tmp_path / "run")
    assert sparring.load(tmp_path / "run", model=own_network(10))(torch.rand(2, 1, 8, 8)).shape == (2, 10)
    assert "Robust accuracy" in command(f"evaluate --attack pgd --model {name}", tmp_path / "run")
    with pytest.raises(UsageError, match="gives 3 logits"):
        sparring.train(VisionSettings(data="digits", out=tmp_path / "other"), model=own_network(3))


def test_a_timm_vit_takes_small_images(tmp_path, command):
    command(
        f"train vision {QUICK} --data digits --train-size 30 --test-size 4 --model test_vit --out", tmp_path / "run"
    )
    assert sparring.load(tmp_path / "run")(torch.rand(2, 1, 8, 8)).shape == (2, 10)


@pytest.mark.parametrize(
    ("names", "split"),
    [(("seg_train", "seg_test"), True), (("Training Set", "valset"), True), (("monday", "friday"), False)],
)
def test_split_folders_under_other_names(names, split, tmp_path):
    for name in names:
        for kind in "cat", "dog":
            (tmp_path / name / kind).mkdir(parents=True)
    notes = []
    found = folders.split_folders(tmp_path, notes.append)
    assert found == (tuple(tmp_path / name for name in names) if split else (tmp_path, None))
    assert ("the same folders (cat, dog)" in "".join(notes)) != split


def test_odd_folders(photos, tmp_path):
    def notes_of(folder):
        open_data(VisionSettings(data=str(folder), image_size=8), (notes := []).append)
        return " ".join(notes)

    assert "12-bit" not in notes_of(photos)
    Image.fromarray(np.full((8, 8), 4095, np.uint16)).save(photos / "train/deep.png")
    assert "peak near 16/255" in notes_of(photos)
    (photos / "=red").rename(photos / os.fsdecode(b"caf\xe9"))
    settings = {"model": "small-cnn", "image_size": 8, "epochs": 1, "steps": 1, "attack": "fgsm", "curve": False}
    run = sparring.train(VisionSettings(data=photos, out=tmp_path / "run", **settings))
    assert sparring.predict(run, photos)["file"][0] == r"caf\xe9/0.png"
    Image.new("1", (8000, 8000)).save(photos / "train/huge.png")
    with pytest.raises(UsageError, match=r"huge\.png has 64,000,000 pixels"):
        notes_of(photos)
    (photos / "train/again").symlink_to(photos)
    with pytest.raises(UsageError, match="again is a link to a folder above it"):
        notes_of(photos)


def test_timm_models_by_their_hub_name_and_at_their_own_size(photos):
    assert build_model("timm/test_resnet.r160_in1k", classes=2, pretrained=False)(torch.rand(2, 3, 32, 32)).shape == (
        2,
        2,
    )
    for name, side in ("timm/vit_base_patch16_384.augreg_in1k", 384), ("resnet18", 224):
        assert open_data(VisionSettings(data=str(photos), model=name), print).shape == (3, side, side)


def test_a_half_extracted_imagenette_is_fetched_again(photos, tmp_path, monkeypatch):
    def download(root, **_):
        fetched.append(shutil.copytree(photos, Path(root, "imagenette2-320/train")))
        for path in fetched[-1].rglob("[0-9]*.png"):
            path.rename(path.with_suffix(".JPEG"))

    fetched = []
    monkeypatch.delenv("SPARRING_DATA", raising=False)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr("torchvision.datasets.Imagenette", download)
    monkeypatch.setattr("sparring_vision.data.IMAGENETTE_IMAGES", 30)
    (tmp_path / "hub/datasets/imagenette2-320/train/=red").mkdir(parents=True)
    for _ in range(2):
        data = open_data(VisionSettings(data="imagenette"), print)
    assert len(fetched) == 1 and len(data.train.labels) + len(data.test.labels) == 30
