"""The commonest rows, in which numbers move freely and nothing else does, made ready for branch and bound.

Their choices are the same as `RowOptions` would give. But they are slices of spans that all rows share, so a row needs
a few array operations in all, and not a few for each column.
"""

from dataclasses import replace

import numpy as np

from sparring_tabular.constraints.rows import Cells
from sparring_tabular.trees.bounds import Bounds
from sparring_tabular.trees.branching import Choices
from sparring_tabular.trees.forks import Forks, Limits
from sparring_tabular.trees.options import Candidate
from sparring_tabular.trees.splits import Splits


class SharedSpans:
    """What lies between each two cuts of the moving numbers, column after column. Steps count from 0.

    Attributes:
        columns: those that have such spans. One with listed values has none, nor one with a value for "missing".
        starts: the first span of each of those, and then the number of all.
        slot: for each node, its column's place among those; or -1.
        last_left: for each node that has a slot, the last span that goes left.
    """

    def __init__(self, splits: Splits) -> None:
        layout = splits.layout
        rules = layout.rules
        left_out = {*rules.cells.grid.values, *layout.owner[~np.isnan(splits.gap_low)].tolist()}
        self.columns = np.array([column for column in layout.moving.tolist() if column not in left_out], int)
        from_zero = replace(layout.reach[:1], numbers=np.zeros((1, layout.number_count)))
        self.slot = np.full(len(splits.column), -1)
        self.last_left = np.full(len(splits.column), -1)
        lows = [np.empty(0)]
        highs = [np.empty(0)]
        starts = [0]
        for slot, column in enumerate(self.columns.tolist()):
            nodes = np.flatnonzero(splits.column == column)
            cuts = splits.boundary[nodes]
            spans = rules.number_spans(from_zero, column, layout.low[column], layout.high[column], cuts)
            self.slot[nodes] = slot
            self.last_left[nodes] = starts[-1] + np.searchsorted(spans.high, cuts, "right") - 1
            lows.append(spans.low)
            highs.append(spans.high)
            starts.append(starts[-1] + len(spans.high))
        self.low = np.concatenate(lows)
        self.high = np.concatenate(highs)
        self.starts = np.array(starts)
        # From its `len(self.high) - count`, this has the ways of a fork at which the first `count` choices go left.
        self.ways = np.repeat(np.array([1, 0], np.uint8), len(self.high))


class PlainRows:
    """For the rows of `bounds`.

    Attributes:
        is_plain: for each row.
        first, last: the spans that hold each number's ends, [rows, shared columns].
    """

    def __init__(self, shared: SharedSpans, bounds: Bounds) -> None:
        self.shared = shared
        self.bounds = bounds
        reach = bounds.reach
        rules = bounds.layout.rules
        moves = bounds.extent.moves(reach.numbers)
        self.moves = moves[:, shared.columns]
        self.first = np.zeros(self.moves.shape, int)
        self.last = np.zeros(self.moves.shape, int)
        for slot, column in enumerate(shared.columns):
            highs = shared.high[shared.starts[slot] : shared.starts[slot + 1] - 1]
            self.first[:, slot] = shared.starts[slot] + np.searchsorted(highs, bounds.extent.low[:, column])
            self.last[:, slot] = shared.starts[slot] + np.searchsorted(highs, bounds.extent.high[:, column])

        grid = rules.cells.grid
        from_zero = grid.stepped(np.zeros(moves.shape), np.round(reach.numbers * grid.density))
        shares_steps = ~grid.has_steps | (from_zero == reach.numbers)
        is_shared = np.isin(np.arange(moves.shape[1]), shared.columns) & shares_steps & ~reach.fillable
        self.is_plain = (is_shared | ~moves).all(1) & ~reach.free.any(1) & (not rules.joins_columns)


class PlainChoices(Choices):
    """For the plain row at `place`. A choice is a run of shared spans that no reachable fork parts."""

    def __init__(self, rows: PlainRows, place: int) -> None:
        self.rows = rows
        self.place = place
        shared = rows.shared
        self.trees = rows.bounds.trees
        self.reached = self.trees.reached(rows.bounds.ranges, place)
        nodes = self.reached.nodes
        self.is_leaf = self.trees.leaf[nodes]
        self.slot = shared.slot[nodes]
        self.last_left = shared.last_left[nodes]
        first = rows.first[place]
        last = rows.last[place]

        on_numbers = self.slot >= 0
        self.is_understood = bool((on_numbers != self.is_leaf).all() and rows.moves[place, self.slot[on_numbers]].all())
        cuts = self.last_left[on_numbers]
        slots = self.slot[on_numbers]
        ends_choice = np.zeros(len(shared.high), bool)
        ends_choice[cuts[(cuts >= first[slots]) & (cuts < last[slots])]] = True
        ends_choice[last] = True
        self.last_spans = np.flatnonzero(ends_choice)
        self.starts = np.searchsorted(self.last_spans, shared.starts)
        self.limits = Limits(np.zeros((0, len(self.last_spans))), np.zeros(0))

    def forks(self, weights: np.ndarray) -> Forks:
        shared = self.rows.shared
        up_to_cut = np.searchsorted(self.last_spans, self.last_left, "right") - self.starts[self.slot]
        first_way = len(shared.high) - up_to_cut
        leads = self.trees.value[self.reached.nodes] @ weights
        return Forks(self.reached.tree_starts, self.slot, leads, first_way, shared.ways)

    def candidate(self, taken: np.ndarray) -> Candidate:
        rows = self.rows
        shared = rows.shared
        reach = rows.bounds.reach
        first = np.where(taken == self.starts[:-1], rows.first[self.place], self.last_spans[taken - 1] + 1)
        numbers = reach.numbers[self.place].copy()
        own = numbers[shared.columns]
        nearest = np.minimum(np.maximum(own, shared.low[first]), shared.high[self.last_spans[taken]])
        numbers[shared.columns] = np.where(rows.moves[self.place], nearest, own)
        return Candidate(Cells(numbers[None], reach.codes[self.place, None]), is_faithful=True)
