"""What the operators share."""

from collections.abc import Sequence

import torch
from torch import Tensor

from sparring.core.errors import UsageError

Integers = Tensor | Sequence[int]
"""An input, or the attribute that it once was."""

DTYPES = {  # By their numbers in ONNX.
    1: torch.float32,
    2: torch.uint8,
    3: torch.int8,
    5: torch.int16,
    6: torch.int32,
    7: torch.int64,
    9: torch.bool,
    10: torch.float16,
    11: torch.float64,
}


class UnreadableGraph(UsageError):
    """ONNX Runtime may still run the file."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"The ONNX file cannot be read as a graph with gradients: {cause}.")
        self.cause = cause


def supported(condition: object, what: str) -> None:
    if not condition:
        raise UnreadableGraph(f"it uses {what}")


def integers(given: Integers) -> list[int]:
    return given.flatten().tolist() if isinstance(given, Tensor) else list(given)
