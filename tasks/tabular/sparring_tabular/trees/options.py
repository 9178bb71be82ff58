"""What one row can do: the forks and leaves that it can reach, and the choices that those leave to each column."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from sparring_tabular.constraints.programme import ColumnChoices, Solver
from sparring_tabular.constraints.rows import Cells
from sparring_tabular.formulas import Span
from sparring_tabular.trees.bounds import Bounds
from sparring_tabular.trees.solver import Status
from sparring_tabular.trees.splits import Splits


@dataclass(frozen=True)
class Candidate:
    """A version of the row that a solver takes for a disguise. Only the model can say that it is one.

    Attributes:
        cells: a row that the rules allow, as near to the solver's solution as they let it be.
        is_faithful: `cells` lie in the solution's choices, and so end in its leaves. They may not where a rule was
            loosened, or was met only within the solver's tolerance.
        flows: the integer programme's variables for those leaves, if the leaves alone give the score.
    """

    cells: Cells
    is_faithful: bool
    flows: np.ndarray | None = None


@dataclass(frozen=True)
class Answer:
    """`is_least` says that no version has a lower lead than the candidate's."""

    status: Status
    candidate: Candidate | None = None  # If a solution was found.
    is_least: bool = False


@dataclass(frozen=True)
class Ways:
    """For the forks on one column: whether each choice goes left, [kinds of split, choices]; and each fork's kind."""

    forks: np.ndarray  # Places among the reached nodes.
    kind: np.ndarray
    left: np.ndarray


class RowOptions:
    """For the row at `place` of `bounds`. Columns count numbers first, then categories.

    Args:
        further_cuts: by column, values after which a number's choices part, though no tree asks for it.

    Attributes:
        reached: the forks and the leaves.
        changing: the columns whose cells can change.
        spans: the choices of each cell that can change and matters. A category has codes as both ends, its own first.
    """

    def __init__(
        self, splits: Splits, bounds: Bounds, place: int, further_cuts: Mapping[int, np.ndarray] | None = None
    ) -> None:
        self.splits = splits
        self.bounds = bounds
        self.place = place
        self.further_cuts = further_cuts or {}
        self.trees = splits.trees
        self.rules = splits.layout.rules
        self.reach = bounds.reach[place : place + 1]
        self.features = bounds.ranges.own[place]
        self.number_count = splits.layout.number_count

        self.reached = self.trees.reached(bounds.ranges, place)
        self.is_leaf = self.trees.leaf[self.reached.nodes]
        self.leaves = self.reached.nodes[self.is_leaf]
        self._columns = splits.column[self.reached.nodes]
        self.changing = np.flatnonzero(self._can_change()).tolist()
        self._forks_on = {column: np.flatnonzero(self._columns == column) for column in self.changing}
        self.spans = self._spans()

    def _can_change(self) -> np.ndarray:
        extent = Span(self.bounds.extent.low[self.place], self.bounds.extent.high[self.place])
        return np.append(extent.moves(self.reach.numbers[0]), self.reach.free[0])

    @property
    def is_understood(self) -> bool:
        """Whether every fork is on a column that can change, as the layout says that it must be."""
        return sum(map(len, self._forks_on.values())) == len(self.is_leaf) - len(self.leaves)

    def _spans(self) -> dict[int, Span]:
        extent = self.bounds.extent
        spans = {}
        for column, forks in self._forks_on.items():
            if column >= self.number_count:
                block = column - self.number_count
                own = self.reach.codes[0, block]
                others = self.splits.layout.tables[block].codes
                codes = np.append(own, others[others != own])
                spans[column] = Span(codes, codes)
            elif len(forks) or column in self.further_cuts or self.rules.joins_columns:
                cuts = self.splits.cuts_of(self.reached.nodes[forks])
                if column in self.further_cuts:
                    cuts = np.append(cuts, self.further_cuts[column])
                low = extent.low[self.place, column]
                high = extent.high[self.place, column]
                spans[column] = self.rules.number_spans(self.reach, column, low, high, cuts)
        return spans

    def choices_in(self, solver: Solver) -> dict[int, ColumnChoices]:
        """With a new whole variable for each choice."""
        return {
            column: ColumnChoices(*span, solver.variables(len(span.low), whole=True))
            for column, span in self.spans.items()
        }

    def ways(self, column: int) -> Ways:
        forks = self._forks_on[column]
        nodes = self.reached.nodes[forks]
        _, first, kind = np.unique(self.splits.kind[nodes], return_index=True, return_inverse=True)
        examples = nodes[first]
        values = self.spans[column].high
        if column < self.number_count:
            left = self.splits.goes_left(examples[:, None], values)
            if np.isnan(values[0]):  # It stays blank.
                left[:, 0] = self.trees.goes_left(examples, self.features[self.trees.feature[examples]])
            return Ways(forks, kind, left)
        features = self.category_features(column)[:, self.trees.feature[examples]].T
        left = self.trees.goes_left(np.repeat(examples, len(values)), features.ravel())
        return Ways(forks, kind, left.reshape(features.shape))

    def category_features(self, column: int) -> np.ndarray:
        """A row of features for each choice of a categorical column. Only the column's own features mean anything."""
        table = self.splits.layout.tables[column - self.number_count]
        return np.vstack([self.features, table.features[table.codes != self.spans[column].low[0]]])

    def candidate(self, taken: Mapping[int, int], values: Mapping[int, float] | None = None) -> Candidate:
        """From each column's choice. A number is as near as that allows to its one of `values`, or else to its own."""
        columns = list(taken)
        low = np.array([self.spans[column].low[at] for column, at in taken.items()], float)
        high = np.array([self.spans[column].high[at] for column, at in taken.items()], float)
        wanted = np.append(self.reach.anchor, self.reach.codes)
        if values:
            wanted[list(values)] = list(values.values())
        inside = np.minimum(np.fmax(wanted[columns], low), high)  # NaN where a blank stays.

        cells = np.append(self.reach.numbers, self.reach.codes)
        cells[columns] = inside
        numbers = cells[None, : self.number_count]
        codes = cells[None, self.number_count :].astype(np.int64)
        repaired = self.rules.repaired(self.reach, numbers, codes)
        got = np.append(repaired.numbers, repaired.codes)[columns]
        is_inside = np.where(np.isnan(low), np.isnan(got), (got >= low) & (got <= high))
        return Candidate(repaired, is_faithful=bool(is_inside.all()))
