"""Serves an image classifier that Sparring measured, from the files beside this one.

    from serve import Model

    model = Model()
    model.predict(["cat.jpg", "dog.png"])  # Class names.
    model.predict_proba(["cat.jpg"])  # A column for each of model.classes.

An image is a path, the bytes of a file, or an open file. It is turned upright, scaled and cropped exactly as the test
images were.
"""

import io
from collections.abc import Iterable
from os import PathLike
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

from sparring.core.errors import require
from sparring.core.served import ServedModel
from sparring_vision.image_files import (
    ImageFile,
    Scaling,
    check_decodable,
    fitted_levels,
    image_of,
    levels_of,
    opened,
    own_limits,
    whole,
)

GRAPH = "model.onnx"
BATCH = 32

AnyImage = ImageFile | bytes | Image.Image


class Model(ServedModel):
    def __init__(self) -> None:
        folder = Path(__file__).parent
        super().__init__(folder)
        self._session = onnxruntime.InferenceSession(folder / GRAPH, providers=["CPUExecutionProvider"])
        self._scaling = self.details["scaling"] and Scaling(**self.details["scaling"])

    def predict_proba(self, raw: AnyImage | Iterable[AnyImage]) -> np.ndarray:
        """A row for each image, and a column for each of `classes`."""
        is_one = isinstance(raw, str | PathLike | bytes | Image.Image) or hasattr(raw, "read")
        images: list[AnyImage] = [raw] if is_one else list(raw)  # type: ignore[list-item, arg-type]
        rows = [np.empty((0, len(self.classes)), np.float32)]
        for start in range(0, len(images), BATCH):
            pixels = np.stack([self.pixels(image) for image in images[start : start + BATCH]])
            rows.append(self._session.run(None, {"images": pixels})[0])
        return np.concatenate(rows)

    def pixels(self, image: AnyImage) -> np.ndarray:
        """What the network is given: float32, [channels, height, width], from 0 to 1."""
        if isinstance(image, JpegImageFile) and image.tile and image.fp and image.tell() == 0:
            image = image.fp  # It is not decoded yet, and the test images were decoded at a fraction of their size.
            image.seek(0)
        if isinstance(image, Image.Image):
            return self._pixels_of(image.copy())
        if hasattr(image, "read"):
            image = image.read()
        require(
            isinstance(image, str | PathLike | bytes),
            f"An image is a path, the bytes of a file, or an open file; not a {type(image).__name__}.",
        )
        file = io.BytesIO(image) if isinstance(image, bytes) else image
        with own_limits(), opened(file) as source:
            check_decodable(source, file)
            return self._pixels_of(source)

    def _pixels_of(self, source: Image.Image) -> np.ndarray:
        channels = self.details["channels"]
        size = self.details["fitted_to"]
        image = (
            whole(source, channels) if size is None else image_of(fitted_levels(source, (channels, *size)), channels)
        )
        return levels_of(self._scaling(image) if self._scaling else image).astype(np.float32) / 255
