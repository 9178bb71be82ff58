"""What every kind of rule can do."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from sparring_tabular.constraints.cells import CellLimits
from sparring_tabular.constraints.programme import RowProgramme
from sparring_tabular.constraints.rows import Cells, Reach, differ


@dataclass(frozen=True)
class Repair:
    """Proposed rows, which rules change in place."""

    reach: Reach
    cells: Cells
    priority: np.ndarray  # For each cell, [rows, columns]. Those of a lower one give way first.
    attempt: int = 0  # Rules take turns several times, as mending one may break another.
    before: Cells | None = None  # The rows as this attempt found them.

    def precedence(self) -> np.ndarray:
        """`priority`, in which a cell that another rule has just moved ranks with the change that it follows."""
        if self.before is None:
            return self.priority.astype(float)
        followers = differ(np.column_stack(self.cells), np.column_stack(self.before))
        leaders = np.where(self.reach.changed(self.before), self.priority, self.priority.min())
        return np.where(followers, leaders.max(1, keepdims=True), self.priority)


class Rule(ABC):
    """Forbids some of the rows that `CellLimits` allows, and never the row as it is.

    A new kind is a subclass, and a field of `ThreatModel` that names it with `enforced_by`. `breaks` has the last word
    on every attacked row, in training too. As a rule only forbids, a proof that leaves it out still holds. A network's
    proof always leaves it out, and a tree's does until `add_to` is written.
    """

    turn: ClassVar[int] = 5
    """Rules repair in this order."""
    repairs_at_once: ClassVar[bool] = False
    """One repair always mends it, and is cheap enough to come before any check."""

    def __init__(self, limits: CellLimits) -> None:
        self.limits = limits

    @classmethod
    @abstractmethod
    def stated(cls, limits: CellLimits) -> Sequence["Rule"]:
        """Those that `limits.threat` states, if any."""

    @abstractmethod
    def breaks(self, reach: Reach, cells: Cells) -> np.ndarray:
        """Whether each of these changed rows is forbidden."""

    @abstractmethod
    def words(self) -> list[str]:
        """Sentences for a report."""

    def repair(self, repair: Repair) -> None:  # noqa: B027
        """Change the rows that break it as little as need be. One that stays broken is put back as it was."""

    def add_to(self, programme: RowProgramme) -> None:  # noqa: B027
        """Write constraints that every allowed version of the programme's row meets. Tighter ones prove more."""

    def identity(self) -> list[str]:
        """Texts that differ between two rules of this kind unless they forbid the same rows."""
        return self.words()

    def joined(self) -> list[frozenset[int]]:
        """Groups of columns that it keeps in step with each other, by position."""
        return []
