"""Labelled examples that can be batched in any order, and seeded, stratified ways to cut them."""

import hashlib
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from sparring.core.batches import Batch

# Data up to this size is held on the GPU, which spares each step a copy.
DEVICE_BYTES = 2 << 30
DIGESTED_BYTES = 1 << 24  # At once.


class Examples(ABC):
    """A data set. Its attributes are on the CPU, and have an entry for each example.

    Attributes:
        lengths: if given, makes batches of examples of like length.
        weights: in training, where 1 is the usual weight.
        amounts: the money at stake, for the figures.
    """

    labels: Tensor
    lengths: Tensor | None = None
    weights: Tensor | None = None
    amounts: Tensor | None = None

    def __len__(self) -> int:
        return len(self.labels)

    @abstractmethod
    def inputs(self, rows: Tensor) -> dict[str, Tensor]:
        """The model inputs of these rows."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Changes whenever an input, a label or their order does."""

    def digests(self) -> np.ndarray:
        """A number for each example's input, which equal inputs share. Runs store those of their training data."""
        bytes_each = sum(part.nbytes for part in self.inputs(torch.arange(1)).values())
        size = max(1, DIGESTED_BYTES // bytes_each)
        return np.concatenate([digests_of(self.inputs(rows)) for rows in torch.arange(len(self)).split(size)])

    def hold_on(self, device: torch.device) -> None:  # noqa: B027
        """Move the data to the device, if that pays."""

    def batch(self, rows: Tensor) -> Batch:
        weights = None if self.weights is None else self.weights[rows]
        return Batch(self.inputs(rows), self.labels[rows], rows, weights=weights)

    def subset(self, rows: Tensor) -> "Examples":
        return _Subset(self, rows)


class TensorExamples(Examples):
    """Examples held in memory as named tensors. uint8 tensors are pixels, and come out as floats in [0, 1]."""

    def __init__(self, tensors: dict[str, Tensor], labels: Tensor) -> None:
        self.tensors = tensors
        self.labels = labels

    def inputs(self, rows: Tensor) -> dict[str, Tensor]:
        picked = {
            name: tensor.index_select(0, rows.to(tensor.device, non_blocking=True))
            for name, tensor in self.tensors.items()
        }
        return {name: part / 255 if part.dtype == torch.uint8 else part for name, part in picked.items()}

    def fingerprint(self) -> str:
        return checksum([*self.tensors.values(), self.labels])

    def hold_on(self, device: torch.device) -> None:
        if sum(tensor.nbytes for tensor in self.tensors.values()) <= DEVICE_BYTES:
            self.tensors = {name: tensor.to(device) for name, tensor in self.tensors.items()}


class _Subset(Examples):
    def __init__(self, whole: Examples, rows: Tensor) -> None:
        self.whole = whole
        self.rows = rows
        self.labels = whole.labels[rows]
        self.lengths = None if whole.lengths is None else whole.lengths[rows]
        self.weights = None if whole.weights is None else whole.weights[rows]
        self.amounts = None if whole.amounts is None else whole.amounts[rows]

    def inputs(self, rows: Tensor) -> dict[str, Tensor]:
        return self.whole.inputs(self.rows[rows])

    def batch(self, rows: Tensor) -> Batch:
        return replace(self.whole.batch(self.rows[rows]), index=rows)

    def fingerprint(self) -> str:
        return checksum([self.whole.fingerprint().encode(), self.rows])

    def digests(self) -> np.ndarray:
        return self.whole.digests()[self.rows.numpy()]

    def hold_on(self, device: torch.device) -> None:
        self.whole.hold_on(device)


def digests_of(inputs: dict[str, Tensor]) -> np.ndarray:
    parts = [
        part.cpu().reshape(len(part), -1).contiguous().view(torch.uint8) for part in inputs.values() if part.numel()
    ]
    return digests_of_bytes(row.tobytes() for row in torch.cat(parts, dim=1).numpy())


def digests_of_bytes(contents: Iterable[bytes]) -> np.ndarray:
    return np.frombuffer(bytearray().join(hashlib.blake2b(each, digest_size=8).digest() for each in contents), "<i8")


def checksum(parts: Iterable[Tensor | bytes]) -> str:
    value = 0
    for part in parts:
        if isinstance(part, bytes):
            value = zlib.crc32(part, value)
        elif part.numel():
            value = zlib.crc32(part.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data, value)
    return f"{value:08x}"


def stratified_split(labels: Tensor, size: int, seed: int, *, spare: bool = False) -> tuple[Tensor, Tensor]:
    """`size` rows in the classes' own proportions, and the other rows; both in their original order.

    Unlike scikit-learn's, this copes with a class of one. With `spare`, every class keeps a row among the others.
    """
    generator = np.random.default_rng(seed)
    classes = labels.numpy()
    position = np.empty(len(classes))
    for value in np.unique(classes):
        members = generator.permutation(np.flatnonzero(classes == value))
        position[members] = (np.arange(len(members)) + generator.uniform(0.25, 0.75)) / len(members)
        if spare:
            position[members[-1]] = np.inf
    order = np.argsort(position, kind="stable")
    size = min(size, int(np.isfinite(position).sum()))
    return torch.from_numpy(np.sort(order[:size])), torch.from_numpy(np.sort(order[size:]))


def rows_at_most(examples: Examples, size: int | None, seed: int) -> Tensor:
    """The rows of a stratified subset of that size, or all."""
    if size is None or size >= len(examples):
        return torch.arange(len(examples))
    chosen, _ = stratified_split(examples.labels, size, seed)
    return chosen


def at_most(examples: Examples, size: int | None, seed: int) -> Examples:
    rows = rows_at_most(examples, size, seed)
    return examples if len(rows) == len(examples) else examples.subset(rows)
