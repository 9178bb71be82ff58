"""One row's branch and bound, which settles most rows many times faster than the integer programme does.

It keeps each rule that the programme would write as a sum over the choices alone, as it does the count of changes and
their price. The other rules are left out. So "infeasible" is a proof, and a solution may break a rule.
"""

import math
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass
from threading import Event

import numpy as np
from numpy.typing import ArrayLike

from sparring_tabular.models.ensemble import Reached
from sparring_tabular.trees.forks import Forks, Limits
from sparring_tabular.trees.options import Candidate, RowOptions

SLICE = 5_000_000  # Units of work between two looks at the clock: some hundredths of a second.
SLACK = 1e-6  # Of a limit's largest term. The rules' constraints count on a solver's tolerance.


@dataclass(frozen=True)
class Effort:
    """A search ends when either is used up, or when `stop` is set."""

    deadline: float  # By `time.monotonic()`.
    work: float
    stop: Event


@dataclass(frozen=True)
class Search:
    """What a search came to.

    Attributes:
        taken: each column's choice in the last version that was found, if any was.
        limit: as far as it was lowered. If the search `is_complete`, every version's lead is above it.
    """

    taken: np.ndarray | None
    limit: float
    is_complete: bool


class _LimitRecorder:
    """Stands in for a solver, and keeps the constraints that are on the choices alone, as upper limits."""

    def __init__(self, choice_starts: np.ndarray) -> None:
        self.choice_starts = choice_starts
        self.count = 0
        self.spending: list[np.ndarray] = []
        self.allowance: list[float] = []

    def variables(self, count: int, low: float = 0.0, high: float = 1.0, *, whole: bool = False) -> np.ndarray:
        self.count += count
        return np.arange(self.count - count, self.count)

    def constraint(self, variables: ArrayLike, weights: ArrayLike, low: float = -np.inf, high: float = np.inf) -> None:
        numbers, factors = np.broadcast_arrays(np.array(variables, int, ndmin=1), weights)
        choices = self.choice_starts[-1]
        if (numbers >= choices).any() or not np.isfinite(factors).all():
            return
        spending = np.bincount(numbers, factors, choices)
        for sign, end in ((1, high), (-1, -low)):
            if end < np.inf:
                self._keep(sign * spending, end)

    def _keep(self, spending: np.ndarray, allowance: float) -> None:
        """In a scale in which each column's choices spend from 0 to at most 1. One that cannot bind is dropped."""
        firsts = self.choice_starts[:-1]
        thriftiest = np.minimum.reduceat(spending, firsts)
        further = spending - np.repeat(thriftiest, np.diff(self.choice_starts))
        left = allowance - thriftiest.sum() + SLACK * np.abs(spending).max()
        if 0 <= left < np.maximum.reduceat(further, firsts).sum():
            self.spending.append(further / further.max())
            self.allowance.append(left / further.max())


class Choices(ABC):
    """Those of one row, numbered column after column.

    Attributes:
        starts: the first choice of each column, and then the number of all.
        is_understood: see `RowOptions`.
    """

    reached: Reached
    starts: np.ndarray
    limits: Limits
    is_understood: bool

    @abstractmethod
    def forks(self, weights: np.ndarray) -> Forks:
        """With each leaf's values times `weights` as its lead."""

    @abstractmethod
    def candidate(self, taken: np.ndarray) -> Candidate:
        """From each column's choice."""

    def search(self, weights: np.ndarray, limit: float, step: float, effort: Effort) -> Search:
        """For a version whose leaves, times `weights`, add up to `limit` at most.

        Args:
            step: how far below each version that is found the next must be. If infinite, the first ends the search.
        """
        from sparring_tabular.trees import kernel  # Only now, as numba is slow to import.

        if not (self.is_understood and math.isfinite(limit)):
            return Search(None, limit, is_complete=False)
        whole, fits = kernel.whole_case(self.forks(weights), self.starts, len(self.limits.allowance))
        if not fits:
            return Search(None, limit, is_complete=False)
        waiting = [kernel.narrowed(whole, np.ones(self.starts[-1], np.uint8))]
        taken = None
        work = 0
        while waiting and work < effort.work and time.monotonic() < effort.deadline and not effort.stop.is_set():
            outcome = kernel.explore(waiting.pop(), self.limits, limit, step, int(min(SLICE, effort.work - work)))
            if outcome.limit < limit:
                taken = outcome.taken
            limit = outcome.limit
            work += outcome.work
            waiting = [] if limit == -math.inf else waiting + outcome.waiting
        return Search(taken, limit, is_complete=not waiting)


class RuledChoices(Choices):
    """For any row: with categories, blanks, and the limits that its rules set."""

    def __init__(self, options: RowOptions) -> None:
        self.options = options
        self.reached = options.reached
        self.is_understood = options.is_understood
        self.starts = np.cumsum([0, *(len(span.low) for span in options.spans.values())])
        recorder = _LimitRecorder(self.starts)
        if options.spans:
            options.rules.written_into(recorder, options.reach, options.choices_in(recorder))
        spending = np.array(recorder.spending, float).reshape(len(recorder.spending), self.starts[-1])
        self.limits = Limits(spending, np.array(recorder.allowance, float))

    def forks(self, weights: np.ndarray) -> Forks:
        options = self.options
        nodes = self.reached.nodes
        slot = np.full(len(nodes), -1)
        first_way = np.zeros(len(nodes), np.int64)
        parts = [np.empty(0, bool)]
        written = 0
        for number, column in enumerate(options.spans):
            ways = options.ways(column)
            slot[ways.forks] = number
            first_way[ways.forks] = written + ways.kind * ways.left.shape[1]
            parts.append(ways.left.ravel())
            written += ways.left.size
        leads = options.trees.value[nodes] @ weights
        return Forks(self.reached.tree_starts, slot, leads, first_way, np.concatenate(parts).view(np.uint8))

    def candidate(self, taken: np.ndarray) -> Candidate:
        return self.options.candidate(dict(zip(self.options.spans, (taken - self.starts[:-1]).tolist(), strict=True)))
