"""Named image sets and folders, as labels at once and pixels on demand, so that a subset is cheap."""

import io
import shutil
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from sparring.core.errors import UsageError, require, unknown
from sparring.core.examples import Examples, TensorExamples
from sparring.evaluation.multi_label import refuse_multi_label
from sparring.files.reading import Note, Readings
from sparring.files.sources import downloading, hub_split, local_copy
from sparring.runs.parts.splits import own_test_rows
from sparring_vision.decoding import check_images, common_size, file_examples, fitted
from sparring_vision.folders import ClassFiles, Listing, class_files, split_folders
from sparring_vision.models import is_timm, timm_side
from sparring_vision.settings import VisionSettings
from sparring_vision.shapes import first_shape_taken

SMALL_SIDE = 64  # Of large or mixed images, for a built-in network.
DIGITS = [str(digit) for digit in range(10)]
CIFAR10 = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]


class HubImages(NamedTuple):
    repository: str
    configuration: str | None
    column: str
    classes: list[str]


HUB = {
    "cifar10": HubImages("uoft-cs/cifar10", None, "img", CIFAR10),
    "svhn": HubImages("ufldl-stanford/svhn", "cropped_digits", "image", DIGITS),
}
IMAGENETTE_IMAGES = 9469 + 3925
IMAGENETTE = {
    "n01440764": "tench", "n02102040": "English springer", "n02979186": "cassette player", "n03000684": "chain saw",
    "n03028079": "church", "n03394916": "French horn", "n03417042": "garbage truck", "n03425413": "gas pump",
    "n03445777": "golf ball", "n03888257": "parachute",
}  # fmt: skip


@dataclass(frozen=True)
class Source:
    """Labels, and the function that reads the images of some rows. `paths` are their files, if they have any."""

    labels: Tensor
    read: Callable[[Tensor], Examples]
    listing: Listing
    paths: list[Path] | None = None

    def only(self, rows: Tensor) -> "Source":
        paths = None if self.paths is None else [self.paths[row] for row in rows.tolist()]
        return Source(self.labels[rows], lambda inner: self.read(rows[inner]), self.listing.only(rows), paths)

    def whole(self) -> Examples:
        return self.read(torch.arange(len(self.labels)))


@dataclass(frozen=True)
class ImageData:
    train: Source
    test: Source
    classes: list[str]
    shape: tuple[int, ...]


@dataclass(frozen=True)
class _Found:
    """A data set as it comes, which may have no test split."""

    train: Source
    test: Source | None
    classes: list[str]
    shape: tuple[int, ...]


def is_built_in(data: str) -> bool:
    """Whether it names a data set of one image size, which is not kept as a folder."""
    return data in (*HUB, "digits")


def open_data(
    settings: VisionSettings, note: Note, shape: Sequence[int] | None = None, readings: Readings | None = None
) -> ImageData:
    """`shape` is that of a model that already exists."""
    readings = readings or Readings()
    data = _built_in(settings) if is_built_in(settings.data) else _from_folders(settings, note, shape, readings)

    train = data.train
    test = data.test
    if settings.test_data is not None:
        files = checked_files(Path(settings.test_data), note, data.classes, lenient=readings.lenient)
        test = _from_files(files, data.shape, Path(settings.test_data))
    elif test is None:
        train_rows, test_rows = own_test_rows(train.labels, settings)
        test = train.only(test_rows)
        train = train.only(train_rows)
    return ImageData(train, test, [IMAGENETTE.get(name, name) for name in data.classes], data.shape)


def for_own_network(data: ImageData, network: nn.Module, settings: VisionSettings, readings: Readings) -> ImageData:
    """The data to train a user's network on: a folder is read in grey if the network takes only one channel."""
    refuse_multi_label(getattr(network, "config", None), "This", "Train a model that gives one class for each image.")
    if is_built_in(settings.data):
        return data
    shape = first_shape_taken(network, [data.shape, (1, *data.shape[1:])])
    return data if shape == data.shape else open_data(settings, lambda text: None, shape, readings)


def _built_in(settings: VisionSettings) -> _Found:
    require(
        settings.image_size is None,
        f"{settings.data} has one size, and --image-size is for folders of images. Drop it.",
    )
    return _digits() if settings.data == "digits" else _from_hub(settings.data)


def _from_folders(settings: VisionSettings, note: Note, shape: Sequence[int] | None, readings: Readings) -> _Found:
    root = root_of(settings.data)
    splits = split_folders(root, note)
    files = checked_files(splits.train, note, lenient=readings.lenient)
    shape = tuple(shape or _shape_for(files.paths, settings, note, readings))
    test = None
    if splits.test is not None and settings.test_data is None:
        test = _from_files(checked_files(splits.test, note, files.classes, lenient=readings.lenient), shape, root)
    return _Found(_from_files(files, shape, root), test, files.classes, shape)


def open_test(folder: Path, classes: Sequence[str], shape: Sequence[int], note: Note, lenient: bool) -> Source:
    """A folder of test images, numbered by the classes of a model that already exists."""
    codes = {name: code for code, name in IMAGENETTE.items() if (folder / code).is_dir()}
    files = checked_files(folder, note, [codes.get(name, name) for name in classes], lenient=lenient)
    return _from_files(files, shape, folder)


def checked_files(
    folder: Path, note: Note, classes: Sequence[str] | None = None, *, lenient: bool = False, fewest: int = 2
) -> ClassFiles:
    files = class_files(folder, note, classes, fewest=fewest)
    check_images(files.paths, note, lenient=lenient)
    return files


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
    size = common_size(paths) if settings.image_size is None else None
    if kept := kept_shape(size, readings.image_side):
        return kept
    side = settings.image_size or (readings.image_side if is_timm(settings.model) else SMALL_SIDE)
    note(f"Images are scaled and centre-cropped to {side} × {side} pixels; see --image-size.")
    return 3, side, side


def kept_shape(size: tuple[int, int] | None, longest: int) -> tuple[int, ...] | None:
    """The shape of images that share a size, if it is small enough to be kept."""
    return (3, *size) if size and max(size) <= longest else None


def _from_files(files: ClassFiles, shape: Sequence[int], root: Path) -> Source:
    """`root` is the folder that the user named."""

    def read(rows: Tensor) -> Examples:
        paths = [files.paths[row] for row in rows.tolist()]
        return file_examples(paths, files.labels[rows], partial(fitted, shape=shape))

    return Source(files.labels, read, Listing.of_files(files.paths, root), files.paths)


def _digits() -> _Found:
    from sklearn.datasets import load_digits

    digits = load_digits()
    pixels = torch.from_numpy(digits.images * (255 / 16)).round().to(torch.uint8)[:, None]
    labels = torch.from_numpy(digits.target).long()
    listing = Listing.without_files(len(labels))
    images = Source(labels, lambda rows: TensorExamples({"x": pixels[rows]}, labels[rows]), listing)
    return _Found(images, None, DIGITS, (1, 8, 8))


def _from_hub(name: str) -> _Found:
    images = HUB[name]

    def source(split: str) -> Source:
        table = hub_split(images.repository, images.configuration, split, name, alone=name == "svhn")
        labels = torch.tensor(table["label"].to_numpy()).long()

        def read(rows: Tensor) -> Examples:
            pixels = np.empty((len(rows), 32, 32, 3), np.uint8)
            for position, cell in enumerate(table[images.column].take(rows.numpy())):
                pixels[position] = np.asarray(Image.open(io.BytesIO(cell["bytes"].as_py())).convert("RGB"))
            return TensorExamples({"x": torch.from_numpy(pixels).permute(0, 3, 1, 2)}, labels[rows])

        return Source(labels, read, Listing.without_files(len(labels)))

    return _Found(source("train"), source("test"), images.classes, (3, 32, 32))
