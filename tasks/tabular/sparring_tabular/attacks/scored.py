"""Versions of rows with their scores, as the searches keep them."""

from typing import NamedTuple

import numpy as np

from sparring_tabular.constraints.rows import Cells

GAIN = 1e-6  # A score that rises by less has not risen.


class Scored(NamedTuple):
    """A version of each of some rows."""

    numbers: np.ndarray
    codes: np.ndarray
    score: np.ndarray

    @property
    def cells(self) -> Cells:
        return Cells(self.numbers, self.codes)

    def at(self, places: np.ndarray) -> "Scored":
        return Scored(self.numbers[places], self.codes[places], self.score[places])

    def improve(self, places: np.ndarray, found: "Scored") -> None:
        """Take each of `found` at its place, if it scores higher. Places may repeat."""
        better = np.flatnonzero(found.score > self.score[places])
        better = better[np.argsort(-found.score[better], kind="stable")]
        better = better[np.unique(places[better], return_index=True)[1]]
        for kept, new in zip(self, found, strict=True):
            kept[places[better]] = new[better]
