"""One row against one replica: by branch and bound where that gives the answer, and else by its integer programme."""

import math
import time
from functools import cached_property
from threading import Event

import numpy as np

from sparring_tabular.trees.additive import AdditiveProgramme
from sparring_tabular.trees.branching import Choices, Effort, RuledChoices, Search
from sparring_tabular.trees.margins import Margin
from sparring_tabular.trees.milp import Programme
from sparring_tabular.trees.options import Answer, RowOptions
from sparring_tabular.trees.plain_rows import PlainChoices, PlainRows
from sparring_tabular.trees.solver import Status
from sparring_tabular.trees.splits import Splits

GLANCE = 10_000_000  # Units of work, in which most rows are settled: some hundredths of a second.
UNDER_RULES = 200_000_000  # After so much, the programme does better: its bound knows every linear rule.
LEAST_STEP = 1e-7  # A lead that is lower by less is no lower.


class RowProblem:
    """For the row at `place` of `rows`. Its `seconds` run from now, and `stop` ends them early."""

    def __init__(self, splits: Splits, rows: PlainRows, place: int, seconds: float, stop: Event) -> None:
        self.splits = splits
        self.trees = splits.trees
        self.bounds = rows.bounds
        self.place = place
        self.deadline = time.monotonic() + seconds
        self.stop = stop
        slopes = self.trees.slopes
        self.has_moving_slopes = slopes is not None and bool(slopes[self.bounds.ranges.varies[place]].any())
        self.choices: Choices | None = None
        self.has_whole_votes = False
        if self.trees.has_forks and not self.has_moving_slopes:
            self.choices = PlainChoices(rows, place) if rows.is_plain[place] else RuledChoices(self.options)
            nodes = self.choices.reached.nodes
            self.has_whole_votes = self.trees.counts_votes and bool((self.trees.value[nodes] % 1 == 0).all())

    @cached_property
    def options(self) -> RowOptions:
        return RowOptions(self.splits, self.bounds, self.place)

    @cached_property
    def programme(self) -> Programme | AdditiveProgramme:
        return AdditiveProgramme(self.options) if self.has_moving_slopes else Programme(self.options)

    def glance(self, margin: Margin, *, optimal: bool) -> Answer:
        """`solve`, for a small and fixed amount of work."""
        return self._branched(margin, optimal, GLANCE)

    def solve(self, margin: Margin, *, optimal: bool) -> Answer:
        """Look for a version of the row whose lead is not sure; if `optimal`, for the one with the least lead."""
        is_free = not self.splits.layout.rules.joins_columns
        answer = self._branched(margin, optimal, math.inf if is_free else UNDER_RULES)
        is_found = answer.candidate is not None and answer.candidate.is_faithful and (answer.is_least or not optimal)
        if is_found or answer.status is Status.INFEASIBLE or self.stop.is_set():
            return answer
        written = self.programme.solve(margin, self.deadline, optimal=optimal)
        return answer if written.status is Status.UNKNOWN else written

    def least_lead(self, weights: np.ndarray, at_most: float) -> tuple[float, Answer]:
        """A lower bound on the row's lead, or minus infinity, given one that it can have; and the worst version."""
        margin = Margin(weights, at_most)
        search = self._search(margin, optimal=True, work=UNDER_RULES)
        return search.limit if search.is_complete else -math.inf, self._answer(search, optimal=True)

    def _branched(self, margin: Margin, optimal: bool, work: float) -> Answer:
        return self._answer(self._search(margin, optimal, work), optimal)

    def _search(self, margin: Margin, optimal: bool, work: float) -> Search:
        if self.choices is None:
            return Search(None, margin.sure, is_complete=False)
        fixed = self.trees.linear_part(self.bounds.ranges.own[self.place, None])[0] @ margin.weights
        limit = margin.sure - fixed
        step = LEAST_STEP
        if self.has_whole_votes and math.isfinite(limit):  # No lead lies between two whole numbers.
            limit = math.floor(limit + LEAST_STEP) + 1e3 * LEAST_STEP
            step = 1 - 1e3 * LEAST_STEP
        effort = Effort(self.deadline, work, self.stop)
        search = self.choices.search(margin.weights, limit, step if optimal else math.inf, effort)
        return Search(search.taken, search.limit + fixed, search.is_complete)

    def _answer(self, search: Search, optimal: bool) -> Answer:
        if search.taken is None or self.choices is None:
            return Answer(Status.INFEASIBLE if search.is_complete else Status.UNKNOWN)
        candidate = self.choices.candidate(search.taken)
        return Answer(Status.FOUND, candidate, is_least=optimal and search.is_complete and candidate.is_faithful)
