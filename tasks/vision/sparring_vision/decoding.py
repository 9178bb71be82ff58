"""Many image files as tensors, held in memory or streamed from disk."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import ExifTags, Image
from torch import Tensor

from sparring.core import console
from sparring.core.examples import Examples, TensorExamples, checksum, digests_of
from sparring.files.reading import Note
from sparring_vision.folders import readable_name
from sparring_vision.image_files import check_decodable, fitted_levels, levels_of, opened, own_limits, turn_for, whole

MEMORY_BYTES = 1 << 30  # Decoded images beyond this stream from disk.
CHUNK = 256
THREADS = 8
DARK_PEAK = 64  # Of 255. A 16-bit image that stays below this uses few of its bits.

Decode = Callable[[Path], Tensor]
"""Gives one file's pixels, [channels, height, width]: uint8, or floats from 0 to 1."""


def check_images(paths: Sequence[Path], note: Note, *, lenient: bool = False) -> None:
    """From the files' headers, refuse what would be slow to decode. Note 16-bit images that will come out dark."""
    deep = []
    with own_limits():
        for path in paths:
            with opened(path) as image:
                if not lenient:
                    check_decodable(image, path)
                if _has_16_bits(image):
                    deep.append(path)
    if not deep:
        return
    sample = deep[:: max(1, len(deep) // 32)]
    peak = int(read_images(sample, (3, 64, 64)).max())
    if peak <= DARK_PEAK:
        note(
            f"{len(deep):,} image(s), such as {readable_name(deep[0].name)}, have 16 bits and use few of them, as "
            f"12-bit data does: they peak near {peak}/255. That makes ε large for them. Stretch them to the full range."
        )


def _has_16_bits(image: Image.Image) -> bool:
    """Pillow opens 16-bit colour as RGB, and only its decoder's arguments say so."""
    decoder_arguments = str([tile[3] for tile in getattr(image, "tile", None) or ()])
    return image.mode.startswith("I") or ";16" in decoder_arguments


def common_size(paths: Sequence[Path]) -> tuple[int, int] | None:
    """The (height, width) that all the images have when upright, if there is one."""
    sizes = set()
    with own_limits():
        for path in paths:
            with opened(path) as image:
                # Asking for a PNG's tags would decode it.
                on_its_side = image.format != "PNG" and image.getexif().get(ExifTags.Base.Orientation, 1) > 4
                sizes.add((image.width, image.height) if on_its_side else (image.height, image.width))
            if len(sizes) > 1:
                return None
    return sizes.pop()


def fitted(path: Path, shape: Sequence[int]) -> Tensor:
    """uint8 pixels of that (channels, height, width)."""
    with opened(path) as source:
        return torch.from_numpy(fitted_levels(source, shape))


def as_served(path: Path, channels: int, process: Callable[[Image.Image], Tensor]) -> Tensor:
    """What `process` makes of the whole image."""
    with opened(path) as source, turn_for(source):
        pixels = process(whole(source, channels))
        source.close()
        return pixels


def pixels_of(image: Image.Image) -> Tensor:
    """uint8, [channels, height, width]."""
    return torch.from_numpy(levels_of(image))


def read_images(paths: Sequence[Path], shape: Sequence[int]) -> Tensor:
    """`fitted`, for a batch."""
    return decode_all(paths, partial(fitted, shape=shape))


def decode_all(paths: Sequence[Path], decode: Decode) -> Tensor:
    with own_limits(), ThreadPoolExecutor(THREADS) as pool:
        images = [pixels.numpy() for pixels in pool.map(decode, paths)]
    return torch.from_numpy(np.stack(images))


class StreamedImages(Examples):
    """Decoded again for each batch. `chunks` are all of them, in order, and are used once."""

    def __init__(self, paths: Sequence[Path], labels: Tensor, decode: Decode, chunks: Iterator[Tensor]) -> None:
        self.paths = paths
        self.labels = labels
        self.decode = decode
        digests = []

        def digested() -> Iterator[Tensor]:
            for chunk in chunks:
                digests.append(digests_of({"x": _from_0_to_1(chunk)}))
                yield chunk
            yield labels

        self._crc32 = checksum(digested())
        self._digests = np.concatenate(digests)

    def inputs(self, rows: Tensor) -> dict[str, Tensor]:
        return {"x": _from_0_to_1(decode_all([self.paths[row] for row in rows.tolist()], self.decode))}

    def fingerprint(self) -> str:
        return self._crc32

    def digests(self) -> np.ndarray:
        return self._digests


def _from_0_to_1(pixels: Tensor) -> Tensor:
    return pixels / 255 if pixels.dtype == torch.uint8 else pixels


def file_examples(paths: Sequence[Path], labels: Tensor, decode: Decode) -> Examples:
    """Every file is decoded once now, even if it will stream, so that a damaged one stops the run before it starts."""

    def chunks() -> Iterator[Tensor]:
        with console.progress("Reading images", len(paths), quiet=len(paths) < 1000) as advance:
            for start in range(0, len(paths), CHUNK):
                chunk = decode_all(paths[start : start + CHUNK], decode)
                yield chunk
                advance(len(chunk))

    if len(paths) * decode_all(paths[:1], decode).nbytes <= MEMORY_BYTES:
        return TensorExamples({"x": torch.cat(list(chunks()))}, labels)
    return StreamedImages(paths, labels, decode, chunks())
