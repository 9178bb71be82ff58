"""Image files with all that makes reading them differ, on which an exported folder is checked."""

from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

ON_ITS_SIDE = 6
# (width, height): both ways round, larger and smaller than a model's, and with odd margins.
SIZES = [(97, 61), (45, 83), (701, 466), (333, 500), (30, 19), (259, 256), (64, 64)]
KINDS = [("RGB", "png"), ("RGB", "jpg"), ("RGB", "jpg"), ("RGBA", "png"), ("L", "png"), ("P", "gif"), ("CMYK", "jpg")]


def probe_images() -> list[Image.Image]:
    """Smooth shapes under fine noise, so that a shift by one pixel shows, and so does another filter."""
    generator = np.random.default_rng(0)
    images = []
    for width, height in SIZES:
        shapes = Image.fromarray(generator.integers(256, size=(5, 5, 3), dtype=np.uint8)).resize((width, height))
        levels = np.asarray(shapes) + generator.integers(-30, 30, size=(height, width, 3))
        images.append(Image.fromarray(levels.clip(0, 255).astype(np.uint8)))
    return images


def probe_files(folder: Path) -> list[Path]:
    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = ON_ITS_SIDE
    paths = []
    for number, (image, (mode, suffix)) in enumerate(zip(probe_images(), KINDS, strict=True)):
        converted = image.convert(mode)
        if mode == "RGBA":
            converted.putalpha(image.getchannel(0))
        paths.append(folder / f"{number}.{suffix}")
        converted.save(paths[-1], exif=turned if number == 1 else Image.Exif())
    return paths
