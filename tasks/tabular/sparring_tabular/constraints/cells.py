"""What each cell of a row may do on its own: its budget, range, direction, steps, categories and blanks."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from sparring_tabular.constraints import tolerances
from sparring_tabular.constraints.budgets import Budgets
from sparring_tabular.constraints.derivations import Derivations
from sparring_tabular.constraints.grid import Grid
from sparring_tabular.constraints.rows import Cells, Reach
from sparring_tabular.formulas import Span, derived_columns
from sparring_tabular.schema import MISSING, UNSEEN, Categorical, Schema
from sparring_tabular.threat import ThreatModel

STRETCHES = (1.0, 10.0, 1e3, 1e6)
"""How far past its near end a blank in an open range is filled, in widths of its near range."""


class CellLimits:
    """Arrays are per numeric column, in its own units, or per categorical column. `RowRules` has the arguments.

    Attributes:
        budgets: how far each number may move.
        prices: what changes cost, if the threat model says.
        units: how far one unit of ε moves a typical number.
        moves: whether the attacker changes a numeric column directly.
        ranges: the ends that a number may not pass.
        seen: the ends that the reference rows show.
        stated_fills: the values that a blank number can be given, which may have no end; NaN where blanks stay.
        fills: the part of those near the values seen, which `reach` gives. `stretched` goes further.
        fills_cut_short: whether the two differ.
        changeable: whether a categorical column can change.
        leaves_blank: whether a blank cell in it can, too.
    """

    def __init__(self, schema: Schema, threat: ThreatModel, eps: float, single: Collection[str], seen_in: str) -> None:
        self.schema = schema
        self.threat = threat
        self.budget_eps = eps
        self.seen_in = seen_in
        self.grid = Grid(schema, threat, single)
        formulas = derived_columns(threat.derived, schema)
        self.derived = Derivations(formulas, self.grid.singles, fill_blanks=threat.fill_blanks)

        self.moves = self._among([column.name for column in schema.numeric if threat.can_move(column.name)])
        self.rises_only = self._among(threat.increase_only)
        self.falls_only = self._among(threat.decrease_only)
        self.ranges = Span(*np.array([threat.range_of(column) for column in schema.numeric], float).reshape(-1, 2).T)
        self.seen = Span(*np.array([(each.low, each.high) for each in schema.numeric], float).reshape(-1, 2).T)
        self.budgets = Budgets(schema, threat, eps, self.grid, self.ranges)
        self.prices = self.budgets.prices
        self.units = self.budgets.units
        self.stated_fills = self._stated_fills()
        self.fills = self._near_fills()
        self.fills_cut_short = np.isinf(self.stated_fills).any(0)

        self.sizes = np.array([len(column.categories) for column in schema.categorical], int)
        self.changeable = np.array(
            [threat.category_changes > 0 and threat.can_move(column.name) for column in schema.categorical], bool
        )
        self.leaves_blank = np.array([self._leaves_blank(column) for column in schema.categorical], bool)
        self._takes_blank = np.array([self._blank_is_a_category(column) for column in schema.categorical], bool)

    def _among(self, names: Collection[str]) -> np.ndarray:
        chosen = {*names}
        return np.array([column.name in chosen for column in self.schema.numeric], bool)

    def _stated_fills(self) -> Span:
        """A stated range, or else the one seen."""
        threat = self.threat
        fills = self.grid.within(Span(*np.where(self._among(threat.ranges), self.ranges, self.seen)))
        named = self._among([*threat.mutable, *threat.budgets, *threat.prices]) & self.moves
        may_fill = threat.fill_blanks and not threat.move_one_hot
        return Span(*np.where(named & may_fill, fills, np.nan))

    def _near_fills(self) -> Span:
        """At an open end, as far as any row seen can be moved; but never short of the other end."""
        stated = self.stated_fills
        lowest = self.seen.low - self.budgets.room(self.seen.low, self.budget_eps).down
        highest = self.seen.high + self.budgets.room(self.seen.high, self.budget_eps).up
        moved = Span(*np.nan_to_num(self.grid.within(Span(lowest, highest))))  # Every grid of steps has 0.
        low = np.where(np.isinf(stated.low), np.minimum(moved.low, stated.high), stated.low)
        high = np.where(np.isinf(stated.high), np.maximum(moved.high, stated.low), stated.high)
        return Span(low, high)

    def _blank_is_a_category(self, column: Categorical) -> bool:
        return self.threat.new_categories or (self.threat.fill_blanks and column.gaps)

    def _leaves_blank(self, column: Categorical) -> bool:
        is_named = column.name in self.threat.mutable or column.name in self.threat.prices
        return self._blank_is_a_category(column) or (self.threat.fill_blanks and is_named)

    @property
    def all_budgets_stated(self) -> bool:
        """Some numbers move, and none of them by standard deviations."""
        return bool(self.moves.any() and self._among([*self.threat.budgets, *self.threat.prices])[self.moves].all())

    def categories_of(self, block: int) -> np.ndarray:
        """Every code that a cell of that categorical column can be given: its categories, then any that are none."""
        others = [MISSING] * bool(self._takes_blank[block]) + [UNSEEN] * self.threat.new_categories
        return np.append(np.arange(self.sizes[block]), np.array(others, int))

    def held_still(self, eps: float) -> np.ndarray:
        """The numeric columns that may move, and cannot, as their budget is below one step."""
        widest = np.maximum(*self.budgets.room(np.full(len(self.moves), tolerances.LARGEST), eps))
        too_small = widest * (1 + tolerances.BUDGET) < self.grid.least_moves()
        return self.moves & too_small & (not self.threat.move_one_hot)

    def reach(self, cells: Cells, attacked: np.ndarray, eps: float, norm: str) -> Reach:
        """`attacked` marks the rows that may change at all."""
        attacked = attacked[:, None] & (eps > 0 and self.threat.max_changes != 0)
        moves = attacked & self.moves
        room = self.budgets.room(cells.numbers, eps)
        low = self._end(cells.numbers, moves & ~self.rises_only, self.ranges.low, room.down, sign=-1)
        high = self._end(cells.numbers, moves & ~self.falls_only, self.ranges.high, room.up, sign=1)
        blanks = attacked & np.isnan(cells.numbers)
        changeable = self.changeable
        if self.prices is not None:
            changeable = changeable & (self.prices.categories <= self.prices.spend_at(eps) * (1 + tolerances.BUDGET))
        return Reach(
            numbers=cells.numbers,
            codes=cells.codes,
            low=np.where(blanks, self.fills.low, low),
            high=np.where(blanks, self.fills.high, high),
            free=attacked & changeable & ((cells.codes != MISSING) | self.leaves_blank),
            radius=self._radius(eps) if norm == "l2" else None,
            spend=None if self.prices is None else np.full(len(attacked), self.prices.spend_at(eps)),
        )

    def widened(self, reach: Reach, ends: Span) -> Reach:
        """`reach`, in which blanks can be filled as far as these ends, where their stated range lets them."""
        if not self.fills_cut_short.any():
            return reach
        falls = reach.fillable & np.isinf(self.stated_fills.low)
        rises = reach.fillable & np.isinf(self.stated_fills.high)
        low = np.where(falls, np.fmin(reach.low, ends.low), reach.low)
        high = np.where(rises, np.fmax(reach.high, ends.high), reach.high)
        return replace(reach, low=low, high=high)

    def stretched(self, reach: Reach, stretch: float) -> Reach:
        """`widened`, by so many widths of each column's near range."""
        near = self.fills
        further = stretch * np.fmax(near.high - near.low, self.units)
        return self.widened(reach, self.grid.within(Span(near.low - further, near.high + further)))

    def _radius(self, eps: float) -> float | None:
        """With prices, only the columns that also have budgets share one, and it holds as stated."""
        if self.prices is None:
            return eps
        return self.budget_eps if self.threat.budgets else None

    def eps_needed(self, before: Cells, after: Cells, norm: str = "linf") -> np.ndarray:
        """For each row, the least ε that pays for its changes; or with no prices, whose budgets hold its moves."""
        if self.prices is not None:
            return self.prices.eps_for(self.prices.paid(before, after))
        sizes = self.budgets.sizes(before.numbers, after.numbers)[:, self.moves]
        return np.linalg.norm(sizes, axis=1) if norm == "l2" else sizes.max(1, initial=0.0)

    def _end(
        self, numbers: np.ndarray, moves: np.ndarray, limit: np.ndarray, budgets: np.ndarray, sign: int
    ) -> np.ndarray:
        """How far each number goes in one direction."""
        limit = limit.clip(-tolerances.LARGEST, tolerances.LARGEST)
        to_limit = sign * (limit - numbers)
        room = np.where(moves, np.clip(to_limit, 0, budgets), 0)
        end = np.where(to_limit == room, limit, numbers + sign * room)
        end = np.where(np.abs(end - numbers) > budgets, np.nextafter(end, numbers), end)
        return self.grid.last_before(numbers, end, sign)

    def familiar(self, reach: Reach) -> Span | None:
        """The part of each number's reach that is within the range seen. None if that is all of it."""
        low = np.minimum(np.maximum(reach.low, np.fmin(self.seen.low, reach.numbers)), reach.high)
        high = np.maximum(np.minimum(reach.high, np.fmax(self.seen.high, reach.numbers)), reach.low)
        return Span(low, high) if ((low > reach.low) | (high < reach.high)).any() else None

    def snapped(self, reach: Reach, numbers: np.ndarray) -> np.ndarray:
        """The nearest value that each number may take on its own. Derived cells are put back as they were."""
        return self.grid.nearest(reach, numbers, self.moves)

    def allows(self, reach: Reach, cells: Cells) -> np.ndarray:
        """Whether every cell of each row is one that it can reach. Derived cells have a rule of their own."""
        numbers, codes = cells
        valid = tolerances.same_numbers(self.snapped(reach, numbers), numbers, self.units)
        valid |= np.isnan(reach.numbers) & np.isnan(numbers)
        valid[:, list(self.derived)] = True
        known = (codes >= 0) & (codes < self.sizes)
        none = ((codes == MISSING) & self._takes_blank) | ((codes == UNSEEN) & self.threat.new_categories)
        return valid.all(1) & ((codes == reach.codes) | (reach.free & (known | none))).all(1)

    def spans(self, reach: Reach, at: int, low: float, high: float, cuts: np.ndarray) -> Span:
        """For one row's number, which goes from `low` to `high`: its least and greatest value between each two cuts.

        A cut is the last value of the span below it. A blank's first span is NaN, in which it stays blank.
        """
        own = reach.numbers[0, at]
        if at in self.grid.values:
            listed = self.grid.listed(at)
            values = np.unique(np.append(listed[(listed >= low) & (listed <= high)], reach.anchor[0, at]))
            spans = Span(values, values)
        else:
            origin = None if at in self.derived.formulas else reach.anchor[0, at]
            below, above = self.grid.around(at, np.unique(cuts[(cuts >= low) & (cuts < high)]), origin)
            lows = np.append(low, above)
            highs = np.append(below, high)
            spans = Span(lows[lows <= highs], highs[lows <= highs])
        return Span(*(np.append(np.nan, ends) for ends in spans)) if np.isnan(own) else spans
