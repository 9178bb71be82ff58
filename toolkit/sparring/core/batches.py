"""A batch of examples, in any modality."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Batch:
    """Some examples.

    Args:
        inputs: named tensors, each with one row per example.
        labels: class numbers, [examples].
        index: each example's position in its data set, for methods that keep a radius per example.
        mixture: class probabilities, [examples, classes], where an augmenter has mixed labels.
    """

    inputs: dict[str, Tensor]
    labels: Tensor
    index: Tensor | None = None
    mixture: Tensor | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def select(self, rows: Tensor | slice) -> "Batch":
        index, mixture = (None if part is None else part[rows] for part in (self.index, self.mixture))
        return Batch({name: part[rows] for name, part in self.inputs.items()}, self.labels[rows], index, mixture)

    def to(self, device: torch.device) -> "Batch":
        def move(part: Tensor) -> Tensor:
            return part.to(device, non_blocking=device.type == "cuda")

        index, mixture = (None if part is None else move(part) for part in (self.index, self.mixture))
        return Batch({name: move(part) for name, part in self.inputs.items()}, move(self.labels), index, mixture)
