"""Texts as they are written."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor

from sparring.core.batches import Strings
from sparring.core.examples import Examples, checksum, digests_of_bytes

if TYPE_CHECKING:
    import pandas as pd

Example = str | tuple[str, ...]
"""A string, or the two strings of a pair."""


def fields_of(example: Example) -> tuple[str, ...]:
    return (example,) if isinstance(example, str) else tuple(example)


def columns_of(examples: Sequence[Example]) -> list[list[str]]:
    return [list(column) for column in zip(*map(fields_of, examples), strict=True)]


@dataclass(frozen=True, kw_only=True)
class Source:
    """Where some texts lie in the user's data, and what else it has on them.

    Attributes:
        rows: from 0.
        text: the data's own names for its columns of text, as `label` is for that of the labels.
        others: its further columns.
        order: the names of all its columns.
    """

    rows: np.ndarray
    text: Sequence[str]
    label: str
    others: "pd.DataFrame"
    order: Sequence[str]

    def only(self, positions: np.ndarray) -> Self:
        return replace(self, rows=self.rows[positions], others=self.others.iloc[positions])


@dataclass(frozen=True)
class Texts:
    """Labelled texts.

    Attributes:
        columns: one list of texts, or the two of a pair.
        labels: the data's class numbers.
        numbering: the model's number for each of those, if they differ.
    """

    columns: Sequence[Sequence[str]]
    labels: Tensor
    numbering: Tensor | None = None
    source: Source | None = None

    @classmethod
    def unlabelled(cls, columns: Sequence[Sequence[str]]) -> Self:
        return cls(columns, torch.zeros(len(columns[0]), dtype=torch.long))

    def example(self, row: int) -> Example:
        return self.columns[0][row] if len(self.columns) == 1 else tuple(column[row] for column in self.columns)

    def first(self, count: int) -> list[Example]:
        return [self.example(row) for row in range(min(count, len(self.labels)))]

    def only(self, rows: Tensor) -> Self:
        columns = [[column[row] for row in rows.tolist()] for column in self.columns]
        source = self.source and self.source.only(rows.numpy())
        return replace(self, columns=columns, labels=self.labels[rows], source=source)

    def numbered(self, numbering: Tensor) -> Self:
        return replace(self, numbering=numbering)


class Written(Examples):
    """Texts as strings, which a batch holds under "text"."""

    def __init__(self, texts: Texts) -> None:
        self.texts = texts
        self.labels = texts.labels if texts.numbering is None else texts.numbering[texts.labels]

    def inputs(self, rows: Tensor) -> dict[str, Any]:
        return {"text": Strings(map(self.texts.example, rows.tolist()))}

    def digests(self) -> np.ndarray:
        return digests_of_bytes(map(_joined, zip(*self.texts.columns, strict=True)))

    def fingerprint(self) -> str:
        """Of the data as given, not of its tokens, so that runs of different models are known to share a test set."""
        return checksum([*map(_joined, self.texts.columns), self.texts.labels])


def _joined(texts: Sequence[str]) -> bytes:
    return "\0".join(texts).encode(errors="replace")
