"""From any proposed row to a nearby one that keeps the rules. `Limits.allows` has the last word."""

import numpy as np

from sparring_tabular.constraints.limits import Limits, Reach, tied_cells
from sparring_tabular.formulas import Clause

PASSES = 4
CELLS_AT_ONCE = 4_000_000


def repaired(
    limits: Limits, reach: Reach, numbers: np.ndarray, codes: np.ndarray, priority: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Valid rows: the proposed ones, changed as little as need be; or where that fails, the rows as they were.

    Args:
        priority: for each cell, numbers and then categories. Cells of a lower one give way first.
    """
    count, codes = numbers.shape[1], np.where(reach.free, codes, reach.codes)
    numbers = limits.with_derived(reach, within_radius(limits, reach, limits.snapped(reach, numbers)))
    if priority is None:
        priority = np.column_stack([np.abs(numbers - reach.numbers) > 0, codes != reach.codes]).astype(float)
    _cap_changes(limits, reach, codes, priority[:, count:])
    rows = np.flatnonzero(~limits.allows(reach, numbers, codes))
    for attempt in range(PASSES if limits.clauses or limits.ties else 0):
        if len(rows) == 0:
            break
        some, moved, coded, weights = reach[rows], numbers[rows], codes[rows], priority[rows]
        for tie in range(len(limits.ties)):
            _tie(limits, tie, some, moved, coded, weights)
        _cap_changes(limits, some, coded, weights[:, count:])
        for clause in limits.clauses:
            _relate(limits, clause, some, moved, coded, weights[:, :count], attempt)
        numbers[rows], codes[rows] = limits.with_derived(some, within_radius(limits, some, moved)), coded
        rows = rows[~limits.allows(some, numbers[rows], coded)]
    numbers[rows], codes[rows] = reach.numbers[rows], reach.codes[rows]
    return numbers, codes


def within_radius(limits: Limits, reach: Reach, numbers: np.ndarray) -> np.ndarray:
    """Under L2, shorten the moves that are too long."""
    if reach.radius is None:
        return numbers
    rows = np.flatnonzero(limits.length(reach, numbers) > reach.radius * (1 + 2e-6))
    if len(rows):
        numbers[rows] = furthest(limits, reach[rows], numbers[rows] - reach.numbers[rows], 1.0)
    return numbers


def furthest(limits: Limits, reach: Reach, moves: np.ndarray, longest: float) -> np.ndarray:
    """The rows after the largest multiple of these moves that fits the L2 ball, once each cell is within its limits."""
    low, high, best = np.zeros((len(moves), 1)), np.full((len(moves), 1), longest), reach.numbers
    for _ in range(16 + int(np.log2(longest))):
        factor = (low + high) / 2
        tried = limits.snapped(reach, reach.numbers + factor * moves)
        fits = (limits.length(reach, tried) <= reach.radius)[:, None]
        low, high, best = np.where(fits, factor, low), np.where(fits, high, factor), np.where(fits, tried, best)
    return best


def _cap_changes(limits: Limits, reach: Reach, codes: np.ndarray, priority: np.ndarray) -> None:
    changed = codes != reach.codes
    if (rows := np.flatnonzero(changed.sum(1) > limits.threat.category_changes)).size:
        rank = np.argsort(np.argsort(np.where(changed[rows], -priority[rows], np.inf), axis=1, kind="stable"), axis=1)
        codes[rows] = np.where(rank < limits.threat.category_changes, codes[rows], reach.codes[rows])


def reachable_combinations(limits: Limits, tie: int, reach: Reach) -> np.ndarray:
    """Whether each row can take each combination that has been seen, [rows, combinations]."""
    (columns, seen), count = limits.ties[tie], reach.numbers.shape[1]
    own, possible = tied_cells(columns, reach.numbers, reach.codes), np.ones((len(reach.numbers), len(seen)), bool)
    for place, at in enumerate(columns):
        values = seen[:, place]
        if at < count:
            can = (values >= reach.low[:, at, None]) & (values <= reach.high[:, at, None])
        else:
            can = reach.free[:, at - count, None] & ((values >= 0) | limits.threat.new_categories)
        possible &= can | (values == own[:, place, None])
    return possible


def _tie(limits: Limits, tie: int, reach: Reach, numbers: np.ndarray, codes: np.ndarray, priority: np.ndarray) -> None:
    """Take the combination that keeps most of what matters."""
    (columns, seen), count = limits.ties[tie], numbers.shape[1]
    untied = np.flatnonzero(limits.untied(tie, reach, numbers, codes))
    for rows in np.array_split(untied, 1 + len(untied) * seen.size // CELLS_AT_ONCE):
        wanted, own = (
            tied_cells(columns, *cells)
            for cells in ((numbers[rows], codes[rows]), (reach.numbers[rows], reach.codes[rows]))
        )
        cost = ((seen != wanted[:, None]) * (1e-3 + priority[rows][:, None, columns].clip(0))).sum(2)
        cost[~reachable_combinations(limits, tie, reach[rows])] = np.inf
        chosen = np.where(np.isfinite(cost).any(1)[:, None], seen[cost.argmin(1)], own)
        for at, cells in zip(columns, chosen.T, strict=True):
            if at < count:
                numbers[rows, at] = np.where(np.isinf(cells), np.nan, cells)
            else:
                codes[rows, at - count] = cells


def _relate(
    limits: Limits,
    clause: Clause,
    whole: Reach,
    numbers: np.ndarray,
    codes: np.ndarray,
    priority: np.ndarray,
    attempt: int,
) -> None:
    """Move the cells of one comparison until it holds: first the conclusion's, and on later attempts the others'."""
    rows = np.flatnonzero(limits.breaks(clause, whole, limits.with_derived(whole, numbers), codes))
    if len(rows) == 0:
        return
    place, reach, moved = -1 - attempt % len(clause), whole[rows], numbers[rows]
    comparison, allowance = clause[place], limits.allowances(clause, reach)[place]
    expanded = comparison.excess.expanded(limits.derived)
    columns, form = np.array([at for at in sorted(expanded.columns()) if limits.moves[at]], int), expanded.linear()
    if form is None:  # Only going back is sure to help.
        moved[:, columns] = (moved[:, columns] + reach.numbers[:, columns]) / 2
        numbers[rows] = limits.snapped(reach, moved)
        return
    slopes, everyone = np.array([form[0].get(int(at), np.inf) for at in columns]), np.arange(len(rows))
    for turn in np.argsort(priority[rows][:, columns], axis=1, kind="stable").T:
        at, excess = columns[turn], comparison.excess(limits.with_derived(reach, moved), codes[rows])
        if not (over := excess > allowance).any():
            break
        aim = np.where(allowance < 0, allowance - 1e-6 * limits.units[at] * np.abs(slopes[turn]), allowance)
        change = np.where(over, np.nan_to_num((aim * (1 - 1e-9) - excess) / slopes[turn]), 0)
        # Rounding must not stop short: go on by just under half a step, or by the last digit of a real number.
        last_digit = np.abs(moved[everyone, at] + change) * np.where(limits.singles[at], 6e-8, 2e-16)
        beyond = np.where(
            np.isnan(limits.density[at]), last_digit * (not comparison.equality), 0.499 / limits.density[at]
        )
        moved[everyone, at] += change + np.sign(change) * beyond
        moved = limits.snapped(reach, moved)
    numbers[rows] = moved
