"""A test set as its owner has it: where each example lies in their data, and how its evasions are stored.

Each modality has a subclass of `Originals`. A `place` counts within the test set, and a `row` within the user's data.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sparring.core.batches import Batch, join
from sparring.core.errors import UsageError
from sparring.core.examples import Examples
from sparring.evaluation.classifier import Inputs
from sparring.evaluation.state import AttackState
from sparring.evaluation.subject import Subject


class OtherData(UsageError):
    """A folder's evasions cannot be of these examples at all, as when they have other columns. It says why."""

    def __init__(self, reason: str, rows: np.ndarray) -> None:
        super().__init__(reason)
        self.rows = rows


@dataclass(frozen=True)
class Evasions:
    """The attacked inputs of the examples at some places."""

    places: Tensor
    inputs: Inputs

    @classmethod
    def joined(cls, batches: Iterable["Evasions"]) -> "Evasions":
        """In the order of the test set."""
        parts = list(batches)
        places, order = torch.cat([part.places for part in parts]).sort()
        return cls(places, {name: join([part.inputs[name] for part in parts])[order] for name in parts[0].inputs})

    def offer_to(self, state: AttackState) -> None:
        """That of a batch of the examples at its places."""
        if len(self.places):
            device = state.labels.device
            inputs = {name: part.to(device) for name, part in self.inputs.items()}
            state.offer(torch.arange(len(self.places), device=device), inputs)


@dataclass(frozen=True, kw_only=True)
class StoredEvasions:
    """The evasions in a folder.

    Attributes:
        rows: each one's `row`, as the folder has it.
        digests: of the examples that they were made from, as `Originals.digests` gives them; None where unknown.
        inputs: those at some positions, as versions of the batch's examples. Large ones are read only now.
    """

    rows: np.ndarray
    digests: Sequence[int | None]
    inputs: Callable[[np.ndarray, Batch], Inputs]


class Originals(ABC):
    """The examples of one test set.

    Attributes:
        changed: the names of the inputs that an evasion consists of.
        rows: for each place, the example's row in the data, from 0.
        files: for each place, the example's file, where each has one.
    """

    changed: tuple[str, ...]
    rows: np.ndarray
    files: np.ndarray | None = None

    def has_evasions_under(self, subject: Subject) -> bool:
        """Whether its attacks end in inputs that can be written down, as those on embeddings do not."""
        return {*self.changed} <= {*subject.kept_inputs}

    def checksums(self, places: Tensor) -> dict[str, str]:
        """By name, of the parts of these examples that a model may read or leave out, such as columns."""
        return {}

    @abstractmethod
    def digests(self, examples: Examples) -> np.ndarray:
        """A number for the content of each of these, which are of this test set."""

    @abstractmethod
    def write(self, folder: Path, evasions: Iterable[Evasions]) -> None:
        """Store them, with what identifies the examples that they were made from."""

    @abstractmethod
    def read(self, folder: Path) -> StoredEvasions:
        """The inverse of `write`, for a folder that any model's audit may have written. It may raise `OtherData`."""
