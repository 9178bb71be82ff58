"""The values that a number can take: any, whole steps, cents, or those of a list; as float64 or as float32."""

from collections.abc import Collection

import numpy as np

from sparring_tabular.constraints import tolerances
from sparring_tabular.constraints.rows import Reach
from sparring_tabular.formulas import Span
from sparring_tabular.schema import Schema
from sparring_tabular.threat import ThreatModel


class Grid:
    """Arrays are per numeric column. Steps count from a cell's own value, which need not be whole.

    Attributes:
        density: steps to a unit: 1 for a whole number, 100 for cents, and NaN where a number has no steps.
        values: by position, the only values of a column, in order.
        is_listed: whether a column has such a list.
        singles: whether a column's values must fit float32.
    """

    def __init__(self, schema: Schema, threat: ThreatModel, single: Collection[str]) -> None:
        names = [column.name for column in schema.numeric]
        self.singles = np.array([name in single for name in names], bool)
        self.integers = np.array([each.integer or each.name in threat.integers for each in schema.numeric], bool)
        self.values = {names.index(name): np.unique(np.array(each, float)) for name, each in threat.values.items()}
        self.is_listed = np.array([name in threat.values for name in names], bool)
        places = np.array([threat.decimals.get(name, np.nan) for name in names], float)
        self.density = np.where(self.integers, 1.0, 10.0**places)
        self.density[list(self.values)] = np.nan
        self.has_steps = ~np.isnan(self.density)

    def least_moves(self) -> np.ndarray:
        """The smallest change of each column; NaN where there is no smallest."""
        moves = 1 / self.density
        for at, values in self.values.items():
            moves[at] = np.diff(values).min(initial=np.inf)
        return moves

    def stepped(self, origin: np.ndarray, steps: np.ndarray, at: int | slice | np.ndarray = slice(None)) -> np.ndarray:
        """So many steps from the origin, written as people would: 0.3, and not 0.30000000000000004."""
        density = self.density[at]
        singles = self.singles[at]
        whole = np.round(origin * density)
        on_grid = np.abs(whole / density - origin) <= tolerances.last_digit(origin, singles)
        moved = np.where(on_grid, (whole + steps) / density, origin + steps / density)
        return np.where(steps == 0, origin, np.where(singles, moved.astype(np.float32), moved))

    def last_before(self, origin: np.ndarray, end: np.ndarray, sign: int) -> np.ndarray:
        """The last value that each cell can take on its way to `end`, which is above it if `sign` is 1."""
        distance = np.abs(end - origin)
        noise = tolerances.BUDGET * distance + tolerances.last_digit(origin, self.singles)
        steps = np.floor((distance + np.minimum(noise, 0.4 / self.density)) * self.density)
        result = np.where(self.has_steps, self.stepped(origin, sign * steps), end)
        for at, values in self.values.items():
            inside = sign * values <= sign * end[:, at, None] + noise[:, at, None]
            furthest = np.where(inside, sign * values, -np.inf).max(1)
            result[:, at] = sign * np.maximum(furthest, sign * origin[:, at])
        if not self.singles.any():
            return result
        rounded = result.astype(np.float32)
        beyond = (sign * rounded > sign * result) & ~self.has_steps
        beyond[:, list(self.values)] = False  # A listed value is written as the float32 that is nearest to it.
        rounded = np.where(beyond, np.nextafter(rounded, origin.astype(np.float32)), rounded)
        return np.where(self.singles & (result != origin), rounded, result)

    def within(self, span: Span) -> Span:
        """The least and the greatest value of each column within these ends; NaN where there is none."""
        scaled = np.array(span) * self.density
        noise = np.minimum(tolerances.last_digit(scaled, self.singles), 0.4)
        low = np.where(self.has_steps, np.ceil(scaled[0] - noise[0]) / self.density, span.low)
        high = np.where(self.has_steps, np.floor(scaled[1] + noise[1]) / self.density, span.high)
        for at, values in self.values.items():
            inside = values[(values >= span.low[at]) & (values <= span.high[at])]
            low[at] = inside[0] if len(inside) else np.nan
            high[at] = inside[-1] if len(inside) else np.nan
        ends = np.where(low <= high, [low, high], np.nan)
        return Span(*np.where(self.singles, ends.astype(np.float32), ends))

    def nearest(self, reach: Reach, numbers: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The nearest value that each cell can reach. `columns` marks those that move at all. A blank stays one."""
        origin = reach.numbers
        result = np.clip(numbers, reach.low, reach.high)
        if len(stepping := np.flatnonzero(self.has_steps & columns)):
            start = np.nan_to_num(origin[:, stepping])  # A blank's steps count from 0, however far its ends are.
            steps = np.round((result[:, stepping] - start) * self.density[stepping])
            result[:, stepping] = self.stepped(start, steps, stepping)
        for at in self.values:
            listed = self.listed(at)
            options = np.column_stack([origin[:, at], np.broadcast_to(listed, (len(origin), len(listed)))])
            inside = (options >= reach.low[:, at, None]) & (options <= reach.high[:, at, None])
            closest = np.where(inside, np.abs(options - result[:, at, None]), np.inf).argmin(1)
            result[:, at] = np.where(np.isnan(result[:, at]), np.nan, options[np.arange(len(origin)), closest])
        if not self.singles.any():
            return result
        return np.where(self.singles & (result != origin), result.astype(np.float32), result)

    def listed(self, at: int) -> np.ndarray:
        """A column's only values, as it holds them."""
        return self.values[at].astype(np.float32 if self.singles[at] else float).astype(float)

    def rounded(self, at: int, numbers: np.ndarray) -> np.ndarray:
        """Values that the column can hold, near to these."""
        if at in self.values:
            listed = self.listed(at)
            return listed[np.searchsorted(listed, numbers).clip(max=len(listed) - 1)]
        if self.has_steps[at]:
            numbers = np.round(numbers * self.density[at]) / self.density[at]
        return numbers.astype(np.float32).astype(float) if self.singles[at] else numbers

    def around(self, at: int, cuts: np.ndarray, origin: float | None) -> Span:
        """The last value at or below each cut, and the first above it. Steps count from `origin`, if there is one."""
        if origin is None or not self.has_steps[at]:
            kind = np.float32 if self.singles[at] else np.float64
            below = cuts.astype(kind)
            below = np.where(below > cuts, np.nextafter(below, kind(-np.inf)), below)
            return Span(below.astype(float), np.nextafter(below, kind(np.inf)).astype(float))
        steps = np.floor((cuts - origin) * self.density[at])[:, None] + np.arange(-2, 4)
        near = self.stepped(np.array(origin), steps, at)
        below = np.where(near <= cuts[:, None], near, -np.inf).max(1)
        above = np.where(near > cuts[:, None], near, np.inf).min(1)
        # Where float32 cannot tell steps apart, every value that it has is one.
        return Span(
            np.where(np.isinf(below), cuts, below), np.where(np.isinf(above), np.nextafter(cuts, np.inf), above)
        )
