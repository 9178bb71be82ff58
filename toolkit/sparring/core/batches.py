"""A batch of examples, in any modality."""

from collections.abc import Callable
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
        weights: each example's weight in training, if they differ.
    """

    inputs: dict[str, Any]
    labels: Tensor
    index: Tensor | None = None
    mixture: Tensor | None = None
    weights: Tensor | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def select(self, rows: Tensor | slice) -> "Batch":
        return self._mapped(lambda part: part[rows])

    def to(self, device: torch.device) -> "Batch":
        return self._mapped(lambda part: part.to(device, non_blocking=device.type == "cuda"))

    def _mapped(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        return Batch(
            inputs={name: change(part) for name, part in self.inputs.items()},
            labels=change(self.labels),
            index=None if self.index is None else change(self.index),
            mixture=None if self.mixture is None else change(self.mixture),
            weights=None if self.weights is None else change(self.weights),
        )


class Strings(list[Any]):
    """Texts, or pairs of texts, that a batch can hold beside its tensors: they are indexed as a tensor's rows are."""

    def __getitem__(self, rows: Any) -> Any:
        if isinstance(rows, Tensor):
            return Strings(map(super().__getitem__, rows.tolist()))
        picked = super().__getitem__(rows)
        return Strings(picked) if isinstance(rows, slice) else picked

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
