"""From image files of mixed sizes, formats and colour modes to pixels, held in memory or streamed from disk."""

import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps
from torch import Tensor

from sparring.core import console
from sparring.core.errors import UsageError, first_line, require
from sparring.core.examples import Examples, TensorExamples, checksum, digests_of
from sparring.files.reading import Note
from sparring_vision.folders import readable_name

MAX_PIXELS = 150_000_000
MAX_DECODED_PIXELS = 50_000_000  # For formats that, unlike JPEG, cannot be decoded at a fraction of their size.
LARGE_PIXELS = 12_000_000  # Larger images are decoded one at a time, which bounds the memory.
MEMORY_BYTES = 1 << 30  # Decoded images beyond this stream from disk.
CHUNK = 256
THREADS = 8
DARK_PEAK = 64  # Of 255. A 16-bit image that stays below this uses few of its bits.
_one_at_a_time = threading.Lock()

Decode = Callable[[Path], Tensor]
"""Gives one file's pixels, [channels, height, width]: uint8, or floats from 0 to 1."""


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    too_large = UsageError(f"{path} has more than {MAX_PIXELS:,} pixels, which is the limit. Scale it down.")
    try:
        with closing(Image.open(path)) as image:  # Its own `with` fails in Pillow 11.0 if the image was closed early.
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            yield image
    except Image.DecompressionBombError:
        raise too_large from None
    except (OSError, SyntaxError) as error:
        raise UsageError(f"{path} cannot be read as an image ({first_line(error)}). Replace or remove it.") from error


def _own_limits() -> AbstractContextManager[object]:
    """Silences Pillow's warning about large images. It is not safe in threads, so it goes around them."""
    return warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning)


def check_images(paths: Sequence[Path], note: Note, *, lenient: bool = False) -> None:
    """From the files' headers, refuse what would be slow to decode. Note 16-bit images that will come out dark."""
    deep = []
    with _own_limits():
        for path in paths:
            with _opened(path) as image:
                pixels = image.width * image.height
                require(
                    pixels <= MAX_DECODED_PIXELS or image.format in ("JPEG", "MPO") or lenient,
                    f"{path} has {pixels:,} pixels; the limit is {MAX_DECODED_PIXELS:,}, or {MAX_PIXELS:,} for JPEG. "
                    "Scale it down.",
                )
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
    with _own_limits():
        for path in paths:
            with _opened(path) as image:
                # Asking for a PNG's tags would decode it.
                on_its_side = image.format != "PNG" and image.getexif().get(ExifTags.Base.Orientation, 1) > 4
                sizes.add((image.width, image.height) if on_its_side else (image.height, image.width))
            if len(sizes) > 1:
                return None
    return sizes.pop()


def fitted(path: Path, shape: Sequence[int]) -> Tensor:
    """uint8 pixels of that (channels, height, width): upright, on white if transparent, scaled to cover, centred."""
    channels, height, width = shape
    with _opened(path) as opened:
        opened.draft(None, (2 * max(height, width),) * 2)  # A JPEG can be decoded at a fraction of its size.
        with _turn_for(opened):
            image = _upright_in_8_bits(opened)
            if image.has_transparency_data:
                image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
            image = _in_mode(image, channels)
            if image.size != (width, height):
                image = ImageOps.fit(image, (width, height), Image.Resampling.BICUBIC)
            pixels = pixels_of(image)
            opened.close()
        return pixels


def as_served(path: Path, channels: int, process: Callable[[Image.Image], Tensor]) -> Tensor:
    """What `process` makes of an image that is opened as transformers' pipeline opens it: whole, with no alpha."""
    with _opened(path) as opened, _turn_for(opened):
        pixels = process(_in_mode(_upright_in_8_bits(opened), channels))
        opened.close()
        return pixels


def pixels_of(image: Image.Image) -> Tensor:
    """uint8, [channels, height, width]."""
    return torch.from_numpy(np.array(image).reshape(image.height, image.width, -1)).permute(2, 0, 1)


def _turn_for(image: Image.Image) -> AbstractContextManager[object]:
    return _one_at_a_time if image.width * image.height > LARGE_PIXELS else nullcontext()


def _upright_in_8_bits(image: Image.Image) -> Image.Image:
    """Converting 16 bits or floats would clip them, and not scale them."""
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I"):
        levels = np.asarray(image) / 257
    elif image.mode == "F":
        values = np.asarray(image)
        levels = values * (255 if values.max() <= 1 else 1)
    else:
        return image
    return Image.fromarray(levels.round().clip(0, 255).astype(np.uint8))


def _in_mode(image: Image.Image, channels: int) -> Image.Image:
    mode = "L" if channels == 1 else "RGB"
    return image if image.mode == mode else image.convert(mode)


def read_images(paths: Sequence[Path], shape: Sequence[int]) -> Tensor:
    """`fitted`, for a batch."""
    return decode_all(paths, partial(fitted, shape=shape))


def decode_all(paths: Sequence[Path], decode: Decode) -> Tensor:
    with _own_limits(), ThreadPoolExecutor(THREADS) as pool:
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
