"""A batch of examples, in any modality."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Batch:
    """Some examples.

    Args:
        inputs: named tensors, each with one row per example; or for real text, `Strings`.
        labels: class numbers, [examples].
        index: each example's position in its data set, for methods that keep a radius per example.
        mixture: class probabilities, [examples, classes], where an augmenter has mixed labels.
    """

    inputs: dict[str, Any]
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


class Strings(list[Any]):
    """Texts, or pairs of texts, that a batch can hold beside its tensors: they are indexed as a tensor's rows are."""

    def __getitem__(self, rows: Any) -> Any:
        if isinstance(rows, Tensor):
            return Strings(map(super().__getitem__, rows.tolist()))
        return Strings(super().__getitem__(rows)) if isinstance(rows, slice) else super().__getitem__(rows)

    def __setitem__(self, rows: Any, texts: Any) -> None:
        for row, text in zip(rows.tolist(), texts, strict=True):
            super().__setitem__(row, text)

    def clone(self) -> "Strings":
        return Strings(self)

    def to(self, device: object, non_blocking: bool = False) -> "Strings":
        return self


def join(parts: list[Any]) -> Any:
    """Tensors, or `Strings`, one after another."""
    return torch.cat(parts) if isinstance(parts[0], Tensor) else Strings(text for part in parts for text in part)
