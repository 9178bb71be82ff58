"""A threat model over concrete rows: how far each cell may go, and whether a changed row keeps every rule."""

from dataclasses import dataclass

import numpy as np

from sparring_tabular.formulas import Clause, Comparison, Formula, derived_columns, parse_relation
from sparring_tabular.schema import MISSING, Schema
from sparring_tabular.threat import ThreatModel, ends_of

ROUNDING, LARGEST = 1e-9, 1e30


@dataclass(frozen=True)
class Reach:
    """Some rows, and what each of their cells may do on its own."""

    numbers: np.ndarray  # NaN where missing.
    codes: np.ndarray
    low: np.ndarray  # The least value of each number. A derived one has its present value here.
    high: np.ndarray
    free: np.ndarray  # Whether each categorical cell may change.
    radius: float | None  # Of the L2 ball that a row's moves share, if they do.

    def __getitem__(self, rows: np.ndarray | slice) -> "Reach":
        return Reach(
            self.numbers[rows], self.codes[rows], self.low[rows], self.high[rows], self.free[rows], self.radius
        )

    @property
    def movable(self) -> np.ndarray:
        return np.any(self.low < self.high, axis=1) | np.any(self.free, axis=1)


class Limits:
    """Arrays are per numeric column, in its own units.

    Args:
        threat: already resolved against the schema.
        eps: the ε at which the threat model's own budgets hold.
        single: numeric columns whose values must fit float32.
    """

    def __init__(self, schema: Schema, threat: ThreatModel, eps: float, single: frozenset[str] = frozenset()) -> None:
        self.schema, self.threat, names = schema, threat, [column.name for column in schema.numeric]

        def flags(chosen: object) -> np.ndarray:
            return np.array([name in chosen for name in names], bool)  # type: ignore[operator]

        spans = [ends_of(threat.ranges.get(column.name, (column.low, column.high))) for column in schema.numeric]
        self.lows, self.highs = np.array(spans, float).reshape(-1, 2).T
        self.units = np.array(
            [threat.budgets[c.name] / eps if threat.budgets.get(c.name) else c.spread or c.std for c in schema.numeric]
        )
        self.moves, self.singles = flags([*filter(threat.can_move, names)]), flags(single)
        self.rises_only, self.falls_only = flags(threat.increase_only), flags(threat.decrease_only)
        self.integers = flags([*threat.integers, *(column.name for column in schema.numeric if column.integer)])
        self.values = {names.index(name): np.unique(np.array(each, float)) for name, each in threat.values.items()}
        places = np.array([threat.decimals.get(name, np.nan) for name in names], float)
        # Steps to a unit: 1 for a whole number, 100 for cents, and NaN where a number moves continuously.
        self.density = np.where(flags(threat.values), np.nan, np.where(self.integers, 1.0, 10.0**places))
        self.changeable = np.array(
            [threat.can_move(c.name) and threat.category_changes > 0 for c in schema.categorical], bool
        )
        self.sizes = np.array([len(column.categories) for column in schema.categorical], int)
        self.derived = derived_columns(threat.derived, schema)
        self.clauses = [clause for relation in threat.relations for clause in self._clauses(relation, names)]
        for at in (at for at in self.derived if names[at] in threat.ranges):
            cell, low, high = Formula("column", (at,)), *(Formula("number", (float(end),)) for end in spans[at])
            sides = [
                sides for sides, end in zip(((low, cell), (cell, high)), spans[at], strict=True) if np.isfinite(end)
            ]
            self.clauses += [(Comparison(Formula("-", each)),) for each in sides]
        self.ties = [
            (np.array([schema.used.index(name) for name in group]), schema.combinations_of(group))
            for group in threat.tied
        ]

    def _clauses(self, relation: str, names: list[str]) -> list[Clause]:
        if pair := self.threat.pair_in(relation, names):
            return [(Comparison(Formula("-", tuple(Formula("column", (names.index(name),)) for name in pair))),)]
        return parse_relation(relation, self.schema)

    def held_still(self, eps: float) -> list[str]:
        """The columns that may move, and cannot, as their budget is below one step."""
        steps = 1 / self.density
        for at, values in self.values.items():
            steps[at] = np.diff(values).min(initial=np.inf)
        held = self.moves & (eps * self.units * (1 + ROUNDING) < steps) & (not self.threat.move_one_hot)
        return [self.schema.numeric[at].name for at in np.flatnonzero(held)]

    def reach(self, numbers: np.ndarray, codes: np.ndarray, attacked: np.ndarray, eps: float, norm: str) -> Reach:
        """`attacked` marks the rows that may change at all."""
        attacked, ends = attacked[:, None] & (eps > 0), []
        for sign, limit, barred in (-1, self.lows, self.rises_only), (1, self.highs, self.falls_only):
            room = np.where(attacked & self.moves & ~barred, np.clip(sign * (limit - numbers), 0, eps * self.units), 0)
            end = np.where(sign * (limit - numbers) == room, limit, numbers + sign * room)
            end = np.where(np.abs(end - numbers) > eps * self.units, np.nextafter(end, numbers), end)
            ends.append(self._inward(numbers, end, sign))
        free = attacked & self.changeable & ((codes != MISSING) | self.threat.new_categories)
        return Reach(numbers, codes, ends[0], ends[1], free, eps if norm == "l2" else None)

    def _inward(self, origin: np.ndarray, end: np.ndarray, sign: int) -> np.ndarray:
        """The last value that each cell can take on its way to `end`."""
        noise = ROUNDING * np.abs(end - origin) + np.where(self.singles, 1.2e-7, 4e-16) * np.abs(origin)
        steps = np.floor((np.abs(end - origin) + np.minimum(noise, 0.4 / self.density)) * self.density)
        result = np.where(np.isnan(self.density), end, self.stepped(origin, sign * steps))
        for at, values in self.values.items():
            inside = sign * values <= sign * end[:, at, None] + noise[:, at, None]
            result[:, at] = sign * np.maximum(np.where(inside, sign * values, -np.inf).max(1), sign * origin[:, at])
        if self.singles.any():
            rounded = result.astype(np.float32)
            beyond = (sign * rounded > sign * result) & np.isnan(self.density)
            rounded = np.where(beyond, np.nextafter(rounded, origin.astype(np.float32)), rounded)
            result = np.where(self.singles & (result != origin), rounded, result)
        return result

    def stepped(self, origin: np.ndarray, steps: np.ndarray, at: int | slice = slice(None)) -> np.ndarray:
        """So many steps from the origin, written as people would: 0.3, and not 0.30000000000000004."""
        density, singles = self.density[at], self.singles[at]
        whole = np.round(origin * density)
        on_grid = np.abs(whole / density - origin) <= np.where(singles, 1.2e-7, 4e-16) * np.abs(origin)
        moved = np.where(on_grid, (whole + steps) / density, origin + steps / density)
        return np.where(steps == 0, origin, np.where(singles, moved.astype(np.float32), moved))

    def snapped(self, reach: Reach, numbers: np.ndarray) -> np.ndarray:
        """The nearest value that each cell may take on its own."""
        origin, result = reach.numbers, np.clip(numbers, reach.low, reach.high)
        if (at := np.flatnonzero(~np.isnan(self.density) & self.moves)).size:
            steps = np.round((result[:, at] - origin[:, at]) * self.density[at])
            result[:, at] = self.stepped(origin[:, at], steps, at)  # type: ignore[arg-type]
        for column, values in self.values.items():
            options = np.column_stack([origin[:, column], np.broadcast_to(values, (len(origin), len(values)))])
            options = options.astype(np.float32) if self.singles[column] else options
            inside = (options >= reach.low[:, column, None]) & (options <= reach.high[:, column, None])
            nearest = np.where(inside, np.abs(options - result[:, column, None]), np.inf).argmin(1)
            result[:, column] = options[np.arange(len(origin)), nearest]
        return (
            np.where(self.singles & (result != origin), result.astype(np.float32), result)
            if self.singles.any()
            else result
        )

    def with_derived(self, reach: Reach, numbers: np.ndarray) -> np.ndarray:
        """In place. A derived cell keeps its value until one of its sources changes."""
        for at, formula in self.derived.items():
            sources = sorted(formula.columns())
            changed = (np.abs(numbers[:, sources] - reach.numbers[:, sources]) > 0).any(1)
            value = formula(numbers, reach.codes)
            with np.errstate(over="ignore"):
                value = value.astype(np.float32) if self.singles[at] else value
            known = ~np.isnan(reach.numbers[:, [at, *sources]]).any(1)
            numbers[:, at] = np.where(changed & known, value, reach.numbers[:, at])
        return numbers

    def allowances(self, clause: Clause, reach: Reach) -> list[np.ndarray]:
        """The greatest excess of each comparison. A row that already breaks a rule may not break it further."""
        excesses = [each.excess(reach.numbers, reach.codes) for each in clause]
        excesses = [np.abs(excess) if each.equality else excess for each, excess in zip(clause, excesses, strict=True)]
        bounds = [self._rounding(each, reach.numbers) for each in clause]
        broken = np.all([excess > bound for excess, bound in zip(excesses, bounds, strict=True)], axis=0)
        return [
            bound if each.premise else np.where(broken, excess + bound.clip(0), bound)
            for each, excess, bound in zip(clause, excesses, bounds, strict=True)
        ]

    def _rounding(self, comparison: Comparison, numbers: np.ndarray) -> np.ndarray:
        """What counts as 0. Sums such as 0.1 + 0.2 are inexact, but comparing two cells is not."""
        columns, sides = sorted(comparison.excess.columns()), comparison.excess.parts
        plain = all(side.kind in ("number", "column") for side in sides if isinstance(side, Formula))
        share = 0.0 if plain else 2.4e-7 if self.singles[columns].any() and comparison.equality else 1e-12
        size = share * np.nan_to_num(np.abs(numbers[:, columns]).sum(1) + self.units[columns].sum())
        return -size - 5e-324 if comparison.strict else size

    def breaks(self, clause: Clause, reach: Reach, numbers: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """A comparison with a missing cell holds."""
        pairs = zip(clause, self.allowances(clause, reach), strict=True)
        return np.all([each.excess(numbers, codes) > allowance for each, allowance in pairs], axis=0)

    def untied(self, tie: int, reach: Reach, numbers: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """The rows whose tied cells are neither as they were, nor a combination that has been seen."""
        columns, seen = self.ties[tie]
        before, after = (tied_cells(columns, *cells) for cells in ((reach.numbers, reach.codes), (numbers, codes)))
        return (before != after).any(1) & ~np.isin(_keys(after), _keys(seen))

    def length(self, reach: Reach, numbers: np.ndarray) -> np.ndarray:
        """The L2 length of each row's move, in the unit of ε."""
        return np.sqrt(np.nansum(np.square((numbers - reach.numbers) / self.units * self.moves), axis=1))

    def allows(self, reach: Reach, numbers: np.ndarray, codes: np.ndarray) -> np.ndarray:
        expected, missing = self.with_derived(reach, self.snapped(reach, numbers)), np.isnan(reach.numbers)
        with np.errstate(invalid="ignore"):
            near = np.abs(expected - numbers) <= 1e-12 * (np.abs(numbers) + self.units)
        allowed = np.where(missing, np.isnan(numbers), near & (np.abs(numbers) <= LARGEST)).all(1)
        changed = codes != reach.codes
        valid = reach.free & (codes < self.sizes) & ((codes >= 0) | self.threat.new_categories)
        allowed &= (valid | ~changed).all(1) & (changed.sum(1) <= self.threat.category_changes)
        if reach.radius is not None:
            allowed &= self.length(reach, numbers) <= reach.radius * (1 + 2e-6)
        for clause in self.clauses:
            allowed &= ~self.breaks(clause, reach, numbers, codes)
        for tie in range(len(self.ties)):
            allowed &= ~self.untied(tie, reach, numbers, codes)
        return allowed


def extent(limits: Limits, reach: Reach) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest value of every number, the derived ones too."""
    low, high = reach.low.copy(), reach.high.copy()
    for at, formula in limits.derived.items():
        sources, (least, most) = sorted(formula.columns()), formula.span(low, high)
        moves = (low[:, sources] < high[:, sources]).any(1) & ~np.isnan(reach.numbers[:, [at, *sources]]).any(1)
        rounding = 2e-7 if limits.singles[at] else 1e-14
        low[:, at] = np.where(moves, np.minimum(low[:, at], least - rounding * np.abs(least)), low[:, at])
        high[:, at] = np.where(moves, np.maximum(high[:, at], most + rounding * np.abs(most)), high[:, at])
    return low.clip(-LARGEST, LARGEST), high.clip(-LARGEST, LARGEST)


def tied_cells(columns: np.ndarray, numbers: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """The cells at those positions among numbers and then codes. A missing number is infinity, which equals itself."""
    count = numbers.shape[1]
    cells = np.column_stack([numbers[:, at] if at < count else codes[:, at - count] for at in columns]).astype(float)
    return np.where(np.isnan(cells), np.inf, cells) + 0.0


def _keys(cells: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(cells).view(f"V{8 * cells.shape[1]}").ravel()
