"""An audit's test images, and the pixels of them that the attacker may change."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from sparring.core.errors import require
from sparring.core.examples import Examples, TensorExamples, checksum
from sparring.files.reading import Note
from sparring_vision.data import SMALL_SIDE, Source, checked_files, is_built_in, kept_shape, open_data, root_of
from sparring_vision.decoding import as_served, common_size, file_examples, fitted, pixels_of
from sparring_vision.folders import ClassFiles, Listing, readable_name, split_folders
from sparring_vision.foreign import ImageModel
from sparring_vision.processors import Enlargement, Processor, WithRemainders, processed_pixels
from sparring_vision.settings import MAX_IMAGE_SIZE, VisionSettings
from sparring_vision.shapes import first_shape_taken

USUAL_SIDE = 224


@dataclass(frozen=True, kw_only=True)
class AttackedPixels:
    """The images in which ε is measured.

    Attributes:
        shape: of one of them.
        examples: reads them, under the labels that it is given.
        enlargement: from those images to the model's, where they are not the same.
    """

    shape: tuple[int, ...]
    examples: Callable[[Tensor], Examples]
    enlargement: Enlargement | None = None

    @property
    def given_shape(self) -> tuple[int, ...]:
        """Of the images that the network is given."""
        if self.enlargement is None:
            return tuple(self.shape)
        return self.shape[0], len(self.enlargement.rows), len(self.enlargement.columns)


class AuditImages(ABC):
    """Each label is a position in `classes`, which are the data's own names. `shape` is the one they would train at."""

    classes: list[str]
    labels: Tensor
    listing: Listing
    shape: tuple[int, ...]

    @abstractmethod
    def attacked_pixels(self, model: ImageModel, note: Note) -> AttackedPixels:
        """As this model takes them."""

    @abstractmethod
    def served(self, row: int, processor: Processor) -> Tensor:
        """What the plain call of the processor gives for one image."""


def open_images(settings: VisionSettings, note: Note) -> AuditImages:
    if is_built_in(settings.data):
        data = open_data(settings, note)
        return _BuiltIn(data.test, data.classes)
    root = root_of(settings.data)
    splits = split_folders(root, lambda text: None)
    folder = splits.test or splits.train
    if folder != root:
        note(f"The audit is of {folder.name}, of the folders in {root}.")
    return folder_images(folder, root, settings.image_size, note)


def folder_images(folder: Path, root: Path, side: int | None, note: Note) -> AuditImages:
    """`root` is the folder that the user named, and `side` their --image-size."""
    files = checked_files(folder, note, fewest=1)
    return _Folder(files, Listing.of_files(files.paths, root), side)


def images_of(source: Source, classes: list[str], side: int | None) -> AuditImages:
    """One split of a data set."""
    if source.paths is None:
        return _BuiltIn(source, classes)
    return _Folder(ClassFiles(source.paths, source.labels, classes), source.listing, side)


class _BuiltIn(AuditImages):
    def __init__(self, source: Source, classes: list[str]) -> None:
        images = source.whole()
        assert isinstance(images, TensorExamples)
        self.pixels = images.tensors["x"]
        self.classes = classes
        self.labels = images.labels
        self.listing = source.listing
        self.shape = tuple(self.pixels.shape[1:])

    def attacked_pixels(self, model: ImageModel, note: Note) -> AttackedPixels:
        pixels = self.pixels
        processor = model.processor
        if processor is not None and processor.channels != pixels.shape[1]:
            pixels = torch.stack([pixels_of(processor.image_of(each.numpy())) for each in pixels])
        plain = AttackedPixels(shape=pixels.shape[1:], examples=partial(TensorExamples, {"x": pixels}))
        return plain if processor is None else _through(processor, plain, note)

    def served(self, row: int, processor: Processor) -> Tensor:
        return processor(processor.image_of(self.pixels[row].numpy()))


class _Folder(AuditImages):
    """`side` is the user's --image-size. It applies first, and then any processor of the model's."""

    def __init__(self, files: ClassFiles, listing: Listing, side: int | None) -> None:
        self.paths = files.paths
        self.classes = files.classes
        self.labels = files.labels
        self.listing = listing
        self.side = side
        self.size = common_size(files.paths)
        self.shape = (3, side, side) if side else kept_shape(self.size, USUAL_SIDE) or (3, SMALL_SIDE, SMALL_SIDE)

    def attacked_pixels(self, model: ImageModel, note: Note) -> AttackedPixels:
        processor = model.processor
        if processor is None:
            return self._fitted(self._shape_for(model.network, model.shape), note)
        if self.side is not None:
            return _through(processor, self._fitted((processor.channels, self.side, self.side), note), note)

        shape = tuple(as_served(self.paths[0], processor.channels, processor.pixels).shape)
        if self.size is not None and _fits_within(self.size, shape[1:]):
            whole = partial(as_served, channels=processor.channels, process=pixels_of)
            plain = AttackedPixels(shape=(processor.channels, *self.size), examples=self._decoded(whole))
            return _through(processor, plain, note)

        def processed(path: Path) -> Tensor:
            pixels = as_served(path, processor.channels, processor.pixels)
            require(
                pixels.shape == shape,
                f"The image processor of {processor.name} leaves {readable_name(path.name)} at another size than "
                f"{readable_name(self.paths[0].name)}, and an audit needs one size. Scale them, or give --image-size.",
            )
            return pixels

        note(_processed_to(shape))
        return AttackedPixels(shape=shape, examples=self._decoded(processed))

    def served(self, row: int, processor: Processor) -> Tensor:
        if self.side is None:
            return as_served(self.paths[row], processor.channels, processor)
        scaled = fitted(self.paths[row], (processor.channels, self.side, self.side))
        return processor(processor.image_of(scaled.numpy()))

    def _shape_for(self, network: nn.Module, own: Sequence[int] | None) -> tuple[int, ...]:
        """A network that does not say what it takes is tried, in colour and in grey."""
        if own is not None:
            return tuple(own) if self.side is None else (own[0], self.side, self.side)
        usual = (USUAL_SIDE, USUAL_SIDE)
        if self.side is not None:
            sizes = [(self.side, self.side)]
        elif self.size is None or max(self.size) > MAX_IMAGE_SIZE:
            sizes = [usual]
        else:
            sizes = [self.size] if _fits_within(self.size, usual) else [usual, self.size]
        return first_shape_taken(network, [(channels, *size) for size in sizes for channels in (3, 1)])

    def _fitted(self, shape: tuple[int, ...], note: Note) -> AttackedPixels:
        if self.size != shape[1:]:
            note(f"Images are scaled to {shape[2]} × {shape[1]} pixels, and ε applies to those pixels.")
        return AttackedPixels(shape=shape, examples=self._decoded(partial(fitted, shape=shape)))

    def _decoded(self, decode: Callable[[Path], Tensor]) -> Callable[[Tensor], Examples]:
        return lambda labels: file_examples(self.paths, labels, decode)


def _fits_within(size: Sequence[int], other: Sequence[int]) -> bool:
    return all(side <= limit for side, limit in zip(size, other, strict=True))


def _processed_to(shape: Sequence[int]) -> str:
    return f"The model's own processor scales images to {shape[2]} × {shape[1]} pixels, and ε applies to those pixels."


def _through(processor: Processor, plain: AttackedPixels, note: Note) -> AttackedPixels:
    """For images of one size. They are attacked as they are if the processor enlarges them, or else after it."""
    noise = torch.randint(256, (1, *plain.shape), generator=torch.Generator().manual_seed(0)) / 255
    processed = processed_pixels(processor, noise)
    if torch.equal(processed, noise):
        return plain

    shape = tuple(processed.shape[1:])
    is_enlarged = _fits_within(plain.shape[1:], shape[1:])
    enlargement = Enlargement.measured(processor, *plain.shape[1:]) if is_enlarged else None
    if enlargement is None:
        note(_processed_to(shape))
        return AttackedPixels(shape=shape, examples=lambda labels: _Processed(plain.examples(labels), processor))
    return AttackedPixels(
        shape=plain.shape,
        examples=lambda labels: WithRemainders(plain.examples(labels), processor, enlargement),
        enlargement=enlargement,
    )


class _Processed(Examples):
    """Images as the processor leaves them, a batch at a time."""

    def __init__(self, images: Examples, processor: Processor) -> None:
        self.images = images
        self.labels = images.labels
        self.processor = processor

    def inputs(self, rows: Tensor) -> dict[str, Tensor]:
        return {"x": processed_pixels(self.processor, self.images.inputs(rows)["x"])}

    def fingerprint(self) -> str:
        return checksum([self.images.fingerprint().encode(), self.inputs(torch.arange(1))["x"]])
