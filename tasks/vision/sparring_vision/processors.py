"""A model's own image processor, from transformers or timm. It is called, and none of its settings is read.

ε is in pixels from 0 to 1, so the processor's last step, the normalisation, has to move inside the model. A few plain
colours show what that step is. Undoing it on the processor's output gives the pixels that the network really gets.

Where the processor enlarges the images, as for CIFAR-10 and a ViT, an attacker still has only the small image's pixels.
`Enlargement` carries a change of those over to the large one.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from sparring.core.errors import UsageError, first_line, require
from sparring.core.examples import Examples
from sparring_vision.image_files import image_of

LEVELS = 255
PROBE_SIDE = 224
DARK, BRIGHT = 40, 215  # Far enough from 0 and 255 that a filter's overshoot is not clipped.
ON_A_LEVEL = 0.01  # In grey levels: how near one a value must be, to be taken for it.
SCALING_ERROR = 4  # In grey levels: what two roundings, and those of the probes, can add up to.
ADVICE = "Wrap the model and its preprocessing in one module, and give --model module:function."


class Normalisation(nn.Module):
    """From pixels in [0, 1] to a network's input: an affine map of each pixel's channels, which may reorder them."""

    matrix: Tensor
    black: Tensor

    def __init__(self, matrix: Tensor, black: Tensor) -> None:
        super().__init__()
        self.register_buffer("matrix", matrix.float())
        self.register_buffer("black", black.float())

    def forward(self, pixels: Tensor) -> Tensor:
        return nn.functional.conv2d(pixels, self.matrix[:, :, None, None], self.black)


class Processor:
    """A library's preprocessing, parted into the pixels that it makes and their normalisation.

    Args:
        call: the library's own, from one image to the network's input, [channels, height, width].
        channels: 1 for a model of grey images, or 3.
    """

    def __init__(self, name: str, call: Callable[[Image.Image], Tensor], channels: int) -> None:
        require(channels in (1, 3), f"{name} takes images of {channels} channels, and Sparring reads 1 or 3.")
        self.name = name
        self.channels = channels
        self._call = call
        self._black = self._colour_of([0] * channels)
        primaries = (LEVELS * np.eye(channels, dtype=int)).tolist()
        self._matrix = torch.stack([self._colour_of(colour) - self._black for colour in primaries], dim=1)

        mixed = [60, 130, 200][:channels]
        expected = self._black + self._matrix @ torch.tensor(mixed, dtype=torch.float64) / LEVELS
        tolerance = 1e-4 * float(self._matrix.abs().max())
        is_affine = torch.allclose(self._colour_of(mixed), expected, atol=tolerance)
        is_invertible = is_affine and torch.linalg.matrix_rank(self._matrix, atol=tolerance) == channels
        require(is_invertible, f"The image processor of {name} does more to colours than normalise them. {ADVICE}")
        self._inverse = self._matrix.inverse()

    def __call__(self, image: Image.Image) -> Tensor:
        """What the model is served."""
        try:
            return self._call(image)
        except (ValueError, TypeError, RuntimeError) as error:
            raise UsageError(
                f"The image processor of {self.name} fails on an image of {image.width} × {image.height} pixels in "
                f"mode {image.mode} ({first_line(error)}). {ADVICE}"
            ) from error

    def normalisation(self) -> Normalisation:
        return Normalisation(self._matrix, self._black)

    def pixels(self, image: Image.Image) -> Tensor:
        """The processor's output before its normalisation, [channels, height, width], from 0 to 1."""
        centred = self(image).double() - self._black[:, None, None]
        levels = LEVELS * torch.einsum("pc,chw->phw", self._inverse, centred)
        whole = levels.round()
        return torch.where((levels - whole).abs() < ON_A_LEVEL, whole, levels).float() / LEVELS

    def image_of(self, levels: np.ndarray) -> Image.Image:
        """From 8-bit values, [1 or 3, height, width], to the mode that the model takes."""
        return image_of(levels, self.channels)

    def _colour_of(self, colour: Sequence[int]) -> Tensor:
        """What becomes of an image of one colour, at its centre, which no padding reaches."""
        output = self(self.image_of(np.tile(np.reshape(colour, (-1, 1, 1)), (1, PROBE_SIDE, PROBE_SIDE))))
        require(
            output.ndim == 3 and len(output) == self.channels,
            f"The image processor of {self.name} gives shape {tuple(output.shape)} for one image. {ADVICE}",
        )
        return output[:, output.shape[1] // 2, output.shape[2] // 2].double()


class Enlargement(nn.Module):
    """How a processor scales and crops images of one size, as two matrices: `rows @ image @ columns.T`.

    It differs from the processor by the rounding to 8 bits. `WithRemainders` keeps that difference for each image.
    """

    rows: Tensor
    columns: Tensor

    def __init__(self, rows: Tensor, columns: Tensor) -> None:
        super().__init__()
        self.register_buffer("rows", rows)
        self.register_buffer("columns", columns)

    def forward(self, images: Tensor) -> Tensor:
        return (self.rows @ images @ self.columns.T).clamp(0, 1)

    @classmethod
    def measured(cls, processor: Processor, height: int, width: int) -> "Enlargement | None":
        """From what becomes of each single row and column. None if the processor is not of this form."""

        def processed(levels: np.ndarray) -> Tensor:
            return processor.pixels(processor.image_of(levels[None]))[0]

        dark = processed(np.full((height, width), DARK))

        def response(line: tuple[int | slice, int | slice]) -> Tensor:
            levels = np.full((height, width), DARK)
            levels[line] = BRIGHT
            return (processed(levels) - dark) * LEVELS / (BRIGHT - DARK)

        middle_row = dark.shape[0] // 2
        middle_column = dark.shape[1] // 2
        rows = torch.stack([response(np.s_[row, :])[:, middle_column] for row in range(height)], dim=1)
        columns = torch.stack([response(np.s_[:, column])[middle_row] for column in range(width)], dim=1)

        noise = np.random.default_rng(0).integers(2 * DARK, BRIGHT - DARK, (height, width))
        predicted = dark + rows @ torch.from_numpy((noise - DARK) / LEVELS).float() @ columns.T
        fits = LEVELS * (predicted - processed(noise)).abs().max() <= SCALING_ERROR
        return cls(rows, columns) if fits else None


class WithRemainders(Examples):
    """Small images, `x`, each with the `remainder` that makes its enlargement exactly the processor's pixels."""

    def __init__(self, images: Examples, processor: Processor, enlargement: Enlargement) -> None:
        self.images = images
        self.labels = images.labels
        self.processor = processor
        self.enlargement = enlargement

    def inputs(self, rows: Tensor) -> dict[str, Tensor]:
        small = self.images.inputs(rows)["x"]
        enlarged = self.enlargement(small.to(self.enlargement.rows.device)).cpu()
        return {"x": small, "remainder": processed_pixels(self.processor, small) - enlarged}

    def fingerprint(self) -> str:
        return self.images.fingerprint()

    def digests(self) -> np.ndarray:
        return self.images.digests()


def processed_pixels(processor: Processor, images: Tensor) -> Tensor:
    """For a batch of 8-bit images, given from 0 to 1."""
    levels = (images * LEVELS).round().numpy()
    return torch.stack([processor.pixels(processor.image_of(each)) for each in levels])
