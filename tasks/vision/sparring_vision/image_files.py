"""From an image file of any size, format and colour mode to the pixels that a model is measured on.

Runs, audits and predictions read files through this module, and an exported folder holds a copy of it.
"""

import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass
from os import PathLike
from typing import IO

import numpy as np
from PIL import Image, ImageOps

from sparring.core.errors import UsageError, first_line, require

MAX_PIXELS = 150_000_000
MAX_DECODED_PIXELS = 50_000_000  # For formats that, unlike JPEG, cannot be decoded at a fraction of their size.
LARGE_PIXELS = 12_000_000  # Larger images are decoded one at a time, which bounds the memory.
_one_at_a_time = threading.Lock()

ImageFile = str | PathLike[str] | IO[bytes]


@contextmanager
def opened(file: ImageFile) -> Iterator[Image.Image]:
    """Only the header is read so far."""
    too_large = UsageError(f"{file} has more than {MAX_PIXELS:,} pixels, which is the limit. Scale it down.")
    try:
        with closing(Image.open(file)) as image:  # Its own `with` fails in Pillow 11.0 if the image was closed early.
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            yield image
    except Image.DecompressionBombError:
        raise too_large from None
    except (OSError, SyntaxError) as error:
        raise UsageError(f"{file} cannot be read as an image ({first_line(error)}). Replace or remove it.") from error


def own_limits() -> AbstractContextManager[object]:
    """Silences Pillow's warning about large images. It is not safe in threads, so it goes around them."""
    return warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning)


def check_decodable(image: Image.Image, file: ImageFile) -> None:
    pixels = image.width * image.height
    require(
        pixels <= MAX_DECODED_PIXELS or image.format in ("JPEG", "MPO"),
        f"{file} has {pixels:,} pixels; the limit is {MAX_DECODED_PIXELS:,}, or {MAX_PIXELS:,} for JPEG. "
        "Scale it down.",
    )


def turn_for(image: Image.Image) -> AbstractContextManager[object]:
    return _one_at_a_time if image.width * image.height > LARGE_PIXELS else nullcontext()


def fitted_levels(source: Image.Image, shape: Sequence[int]) -> np.ndarray:
    """Of that (channels, height, width): upright, on white if transparent, scaled to cover, and centred.

    It closes `source`, which frees the decoded image before the next large one is read.
    """
    channels, height, width = shape
    source.draft(None, (2 * max(height, width),) * 2)  # A JPEG can be decoded at a fraction of its size.
    with turn_for(source):
        image = _upright_in_8_bits(source)
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        image = _in_mode(image, channels)
        if image.size != (width, height):
            image = ImageOps.fit(image, (width, height), Image.Resampling.BICUBIC)
        levels = levels_of(image)
        source.close()
    return levels


def whole(source: Image.Image, channels: int) -> Image.Image:
    """As transformers' pipeline opens it: upright, at its own size, and with no alpha."""
    return _in_mode(_upright_in_8_bits(source), channels)


def levels_of(image: Image.Image) -> np.ndarray:
    """uint8, [channels, height, width]."""
    return np.array(image).reshape(image.height, image.width, -1).transpose(2, 0, 1)


def image_of(levels: np.ndarray, channels: int) -> Image.Image:
    """From 8-bit values, [1 or 3, height, width], to an image with so many channels."""
    values = levels.astype(np.uint8)
    return _in_mode(Image.fromarray(values[0] if len(values) == 1 else values.transpose(1, 2, 0)), channels)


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


@dataclass(frozen=True, kw_only=True)
class Scaling:
    """What most image processors do before they normalise.

    Attributes:
        shorter: the side to which the shorter one is scaled, before the centre is cut out. None stretches the image.
        resample: Pillow's number for the filter.
        rounds: whether an odd margin is halved to the nearest even number, or else downwards.
    """

    height: int
    width: int
    shorter: int | None
    resample: int
    rounds: bool = False

    def __call__(self, image: Image.Image) -> Image.Image:
        if self.shorter is None:
            return image.resize((self.width, self.height), self.resample)
        width = int(self.shorter * image.width / min(image.size))
        height = int(self.shorter * image.height / min(image.size))
        require(width * height <= MAX_DECODED_PIXELS, f"An image of {image.width} × {image.height} is too narrow.")
        left = self._half(width - self.width)
        top = self._half(height - self.height)
        return image.resize((width, height), self.resample).crop((left, top, left + self.width, top + self.height))

    def _half(self, margin: int) -> int:
        return round(margin / 2) if self.rounds else margin // 2
