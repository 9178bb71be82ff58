"""The plain scaling and cropping that gives exactly an image processor's pixels, so an export can do without it."""

from collections.abc import Iterator

import numpy as np
from PIL import Image

from sparring.core.errors import UsageError
from sparring_vision.image_files import Scaling, levels_of, whole
from sparring_vision.probes import probe_images
from sparring_vision.processors import LEVELS, Processor

FILTERS = (Image.Resampling.BICUBIC, Image.Resampling.BILINEAR, Image.Resampling.NEAREST, Image.Resampling.LANCZOS)
LEAST_KEPT = 0.7  # Of the shorter side, by the crop.


def scaling_of(processor: Processor) -> Scaling:
    """The processor is only called. What is found must give its very levels, on images of many sizes."""
    images = [whole(image, processor.channels) for image in probe_images()]
    expected = [(LEVELS * processor.pixels(image)).numpy() for image in images]
    for scaling in _candidates(*expected[0].shape[1:]):
        if all(_same(levels_of(scaling(image)), levels) for image, levels in zip(images, expected, strict=True)):
            return scaling
    raise UsageError(
        "Pillow alone cannot give exactly the pixels of this model's image processor, so it is not exported as a "
        "folder. The run's model/ loads in its own library, processor included. --out FILE.onnx gives the network, "
        "which takes the processor's pixels from 0 to 1."
    )


def _candidates(height: int, width: int) -> Iterator[Scaling]:
    for resample in map(int, FILTERS):
        yield Scaling(height=height, width=width, shorter=None, resample=resample)
        for shorter in range(min(height, width), int(max(height, width) / LEAST_KEPT) + 1):
            for rounds in (True, False):
                yield Scaling(height=height, width=width, shorter=shorter, resample=resample, rounds=rounds)


def _same(levels: np.ndarray, expected: np.ndarray) -> bool:
    return levels.shape == expected.shape and bool(np.abs(levels - expected).max() < 1e-3)
