"""The rows that a last step is fitted on."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sparring_tabular.models.ensemble import ModelInputs
from sparring_tabular.refitting.inputs import rows_of, without


@dataclass(frozen=True)
class Lesson:
    """Versions of the training rows.

    Attributes:
        rows: the training row that each of `inputs` is a version of.
        shares: of that row's weight. None where each row has one version.
        constraints: the monotone ones, for each feature. None keeps the user's own.
    """

    inputs: ModelInputs
    rows: np.ndarray
    shares: np.ndarray | None = None
    constraints: np.ndarray | None = None

    def weights(self, of_rows: np.ndarray | None) -> np.ndarray | None:
        if of_rows is None:
            return self.shares
        return of_rows[self.rows] * (1 if self.shares is None else self.shares)

    def only(self, rows: np.ndarray) -> Self:
        """The versions of those training rows."""
        kept = np.flatnonzero(np.isin(self.rows, rows))
        shares = None if self.shares is None else self.shares[kept]
        return replace(self, inputs=rows_of(self.inputs, kept), rows=self.rows[kept], shares=shares)

    def without(self, features: np.ndarray) -> Self:
        return replace(self, inputs=without(self.inputs, features))
