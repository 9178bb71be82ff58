"""Named image sets and folders, as labels at once and pixels on demand, so that a subset is cheap."""

import io
import shutil
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from sparring.core.errors import UsageError, unknown
from sparring.core.examples import Examples, TensorExamples
from sparring.files.reading import Note, Readings
from sparring.files.sources import downloading, hub_split, local_copy
from sparring.runs.task import own_test_rows
from sparring_vision import folders
from sparring_vision.models import is_timm, timm_side
from sparring_vision.settings import VisionSettings

DIGITS = [str(digit) for digit in range(10)]
CIFAR10 = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
HUB = {  # Repository, configuration, image column, classes.
    "cifar10": ("uoft-cs/cifar10", None, "img", CIFAR10),
    "svhn": ("ufldl-stanford/svhn", "cropped_digits", "image", DIGITS),
}
IMAGENETTE_IMAGES = 9469 + 3925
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


def open_data(
    settings: VisionSettings, note: Note, shape: Sequence[int] | None = None, readings: Readings | None = None
) -> ImageData:
    """`shape` is that of a model that already exists."""
    test: Source | None = None
    readings = readings or Readings()

    def class_files(folder: Path, classes: Sequence[str] | None = None) -> tuple[list[Path], Tensor, list[str]]:
        found = folders.class_files(folder, note, classes)
        folders.check_images(found[0], note, lenient=readings.lenient)
        return found

    if settings.data in (*HUB, "digits"):
        if settings.image_size is not None:
            raise UsageError(f"{settings.data} has one size, and --image-size is for folders of images. Drop it.")
        train, test, classes, shape = _digits() if settings.data == "digits" else _from_hub(settings.data)
    else:
        train_folder, test_folder = folders.split_folders(root_of(settings.data), note)
        paths, labels, classes = class_files(train_folder)
        shape = shape or _shape_for(paths, settings, note, readings)
        train = _from_files(paths, labels, shape)
        if test_folder is not None and settings.test_data is None:
            test = _from_files(*class_files(test_folder, classes)[:2], shape)
    if settings.test_data is not None:
        test = _from_files(*class_files(Path(settings.test_data), classes)[:2], shape)
    elif test is None:
        train, test = map(train.only, own_test_rows(train.labels, settings))
    return ImageData(train, test, [IMAGENETTE.get(name, name) for name in classes], tuple(shape))


def open_test(folder: Path, classes: Sequence[str], shape: Sequence[int], note: Note, lenient: bool) -> Source:
    """A folder of test images, numbered by the classes of a model that already exists."""
    codes = {name: code for code, name in IMAGENETTE.items() if (folder / code).is_dir()}
    paths, labels, _ = folders.class_files(folder, note, [codes.get(name, name) for name in classes])
    folders.check_images(paths, note, lenient=lenient)
    return _from_files(paths, labels, shape)


def root_of(data: str) -> Path:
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
    folder = cache / "imagenette2-320"
    if sum(1 for _ in folder.glob("*/*/*.JPEG")) < IMAGENETTE_IMAGES:  # Absent, or its extraction was cut short.
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as fresh:
            with downloading("imagenette", "fast.ai, through torchvision", "imagenette/train and imagenette/val"):
                Imagenette(fresh, size="320px", download=True)
            shutil.copytree(Path(fresh, folder.name), folder, dirs_exist_ok=True)
    return folder


def _shape_for(paths: list[Path], settings: VisionSettings, note: Note, readings: Readings) -> tuple[int, ...]:
    if readings.image_side is None:
        own = timm_side(settings.model) if is_timm(settings.model) else 224
        readings.image_side = max(224, own)
    if settings.image_size is None and (size := folders.common_size(paths)) and max(size) <= readings.image_side:
        return 3, *size
    side = settings.image_size or (readings.image_side if is_timm(settings.model) else 64)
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
        table = hub_split(repository, config, split, name, alone=name == "svhn")
        labels = torch.tensor(table["label"].to_numpy()).long()

        def read(rows: Tensor) -> Examples:
            pixels = np.empty((len(rows), 32, 32, 3), np.uint8)
            for position, cell in enumerate(table[column].take(rows.numpy())):
                pixels[position] = np.asarray(Image.open(io.BytesIO(cell["bytes"].as_py())).convert("RGB"))
            return TensorExamples({"x": torch.from_numpy(pixels).permute(0, 3, 1, 2)}, labels[rows])

        return Source(labels, read)

    return source("train"), source("test"), classes, (3, 32, 32)
