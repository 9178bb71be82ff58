"""Named image sets and folders, as labels at once and pixels on demand, so that a subset is cheap."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from sparring.errors import UsageError, unknown
from sparring.examples import Examples, TensorExamples
from sparring.files.sources import downloading, hub_split, local_copy
from sparring.task import own_test_rows
from sparring_vision import folders
from sparring_vision.models import is_timm
from sparring_vision.settings import VisionSettings

DIGITS = [str(digit) for digit in range(10)]
CIFAR10 = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
HUB = {  # Repository, configuration, image column, classes.
    "cifar10": ("uoft-cs/cifar10", None, "img", CIFAR10),
    "svhn": ("ufldl-stanford/svhn", "cropped_digits", "image", DIGITS),
}
IMAGENETTE = {
    "n01440764": "tench", "n02102040": "English springer", "n02979186": "cassette player", "n03000684": "chain saw",
    "n03028079": "church", "n03394916": "French horn", "n03417042": "garbage truck", "n03425413": "gas pump",
    "n03445777": "golf ball", "n03888257": "parachute",
}  # fmt: skip


@dataclass(frozen=True)
class Source:
    labels: Tensor
    read: Callable[[Tensor], Examples]

    def only(self, rows: Tensor) -> "Source":
        return Source(self.labels[rows], lambda inner: self.read(rows[inner]))

    def whole(self) -> Examples:
        return self.read(torch.arange(len(self.labels)))


@dataclass(frozen=True)
class ImageData:
    train: Source
    test: Source
    classes: list[str]
    shape: tuple[int, ...]


def open_data(settings: VisionSettings, note: folders.Note, shape: Sequence[int] | None = None) -> ImageData:
    """`shape` is that of a model that already exists."""
    test: Source | None = None
    if settings.data in (*HUB, "digits"):
        if settings.image_size is not None:
            raise UsageError(f"{settings.data} has one size, and --image-size is for folders of images. Drop it.")
        train, test, classes, shape = _digits() if settings.data == "digits" else _from_hub(settings.data)
    else:
        train_folder, test_folder = folders.split_folders(_root(settings.data), note)
        paths, labels, classes = folders.class_files(train_folder, note)
        shape = shape or _shape_for(paths, settings, note)
        train = _from_files(paths, labels, shape)
        if test_folder is not None and settings.test_data is None:
            test = _from_files(*folders.class_files(test_folder, note, classes)[:2], shape)
    if settings.test_data is not None:
        test = _from_files(*folders.class_files(Path(settings.test_data), note, classes)[:2], shape)
    elif test is None:
        train, test = map(train.only, own_test_rows(train.labels, settings))
    return ImageData(train, test, [IMAGENETTE.get(name, name) for name in classes], tuple(shape))


def open_test(folder: Path, classes: Sequence[str], shape: Sequence[int], note: folders.Note) -> Source:
    """A folder of test images, numbered by the classes of a model that already exists."""
    codes = {name: code for code, name in IMAGENETTE.items() if (folder / code).is_dir()}
    return _from_files(*folders.class_files(folder, note, [codes.get(name, name) for name in classes])[:2], shape)


def _root(data: str) -> Path:
    if data == "imagenette":
        return local_copy("imagenette") or _download_imagenette()
    if Path(data).is_file():
        raise UsageError(f"{data} is a file. Images come as a folder with one subfolder per class; unpack an archive.")
    if Path(data).is_dir():
        return Path(data)
    if Path(data).name != data:
        raise UsageError(f"There is no folder {data}. Check the path.")
    raise unknown("image data set or folder", data, [*HUB, "imagenette", "digits"])


def _download_imagenette() -> Path:
    from torchvision.datasets import Imagenette

    cache = Path(torch.hub.get_dir()) / "datasets"
    if not (cache / "imagenette2-320").is_dir():
        with downloading("imagenette", "fast.ai, through torchvision", "imagenette/train and imagenette/val"):
            Imagenette(cache, size="320px", download=True)
    return cache / "imagenette2-320"


def _shape_for(paths: list[Path], settings: VisionSettings, note: folders.Note) -> tuple[int, ...]:
    if settings.image_size is None and (size := folders.common_size(paths)) and max(size) <= 224:
        return 3, *size
    side = settings.image_size or (224 if is_timm(settings.model) else 64)
    note(f"Images are scaled and centre-cropped to {side} × {side} pixels; see --image-size.")
    return 3, side, side


def _from_files(paths: list[Path], labels: Tensor, shape: Sequence[int]) -> Source:
    return Source(
        labels, lambda rows: folders.folder_examples([paths[row] for row in rows.tolist()], labels[rows], shape)
    )


def _digits() -> tuple[Source, None, list[str], tuple[int, ...]]:
    from sklearn.datasets import load_digits

    digits = load_digits()
    pixels = torch.from_numpy(digits.images * (255 / 16)).round().to(torch.uint8)[:, None]
    labels = torch.from_numpy(digits.target).long()
    return Source(labels, lambda rows: TensorExamples({"x": pixels[rows]}, labels[rows])), None, DIGITS, (1, 8, 8)


def _from_hub(name: str) -> tuple[Source, Source, list[str], tuple[int, ...]]:
    repository, config, column, classes = HUB[name]

    def source(split: str) -> Source:
        table = hub_split(repository, config, split, name)
        labels = torch.tensor(table["label"].to_numpy()).long()

        def read(rows: Tensor) -> Examples:
            pixels = np.empty((len(rows), 32, 32, 3), np.uint8)
            for position, cell in enumerate(table[column].take(rows.numpy())):
                pixels[position] = np.asarray(Image.open(io.BytesIO(cell["bytes"].as_py())).convert("RGB"))
            return TensorExamples({"x": torch.from_numpy(pixels).permute(0, 3, 1, 2)}, labels[rows])

        return Source(labels, read)

    return source("train"), source("test"), classes, (3, 32, 32)
