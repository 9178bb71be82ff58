"""The search over concrete rows. It needs only the model's scores, and asks for many rows' at once.

Each sweep tries other values in one cell at a time, and then the best of those changes together. On a linear model
the first sweep finds the worst row. Random corners, and what worked on other rows, start it again elsewhere.
"""

from typing import Any

import numpy as np
import torch

from sparring.evaluation.state import AttackState
from sparring_tabular.constraints.limits import Limits, Reach
from sparring_tabular.constraints.repair import furthest, repaired
from sparring_tabular.schema import MISSING, UNSEEN

CELLS_AT_ONCE = 3_000_000
CATEGORIES_TRIED = 100  # Of one column, in one sweep.
RANDOM_ROWS = 64
NEAR = -0.5  # A score above this is more than halfway to the boundary.
Point = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Numbers, codes and score, for each of some rows."""


def search(state: AttackState, *, sweeps: int = 6, restarts: int = 4) -> None:
    RowSearch(state, state.open_rows().cpu().numpy()).run(sweeps, restarts)


def deepen(state: AttackState) -> None:
    """Look for each row's worst score, on whichever side of the boundary."""
    RowSearch(state, state.movable.nonzero()[:, 0].cpu().numpy(), goal=np.inf).run(sweeps=3, restarts=0)


class RowSearch:
    """Positions count within `rows`, which are the state's. A row is left alone once its score is above `goal`."""

    def __init__(self, state: AttackState, rows: np.ndarray, goal: float = 0.0) -> None:
        threat: Any = state.threat
        self.state, self.rows, self.goal = state, rows, goal
        self.limits: Limits = threat.limits
        self.reach: Reach = threat.reach(state.batch)[rows]
        self.random = np.random.default_rng(int(torch.randint(2**31, ())))
        self.count = self.reach.numbers.shape[1]
        parts = state.worst["numbers"], state.worst["codes"], state.score
        self.best: Point = tuple(part.cpu().numpy()[rows] for part in parts)

    def run(self, sweeps: int, restarts: int) -> None:
        active = np.arange(len(self.rows))
        self.climb(active, _at(self.best, active), sweeps)
        for restart in range(restarts):
            active = active[self.best[2][active] <= self.goal]
            if restart:  # Go on where the boundary is near, or where the scores are too flat to say.
                active = active[(self.best[2][active] > NEAR) | (self.best[2][active] <= -1 + 1e-6)]
            for some in self._chunks(active, RANDOM_ROWS):
                self.climb(some, self._random_start(some), sweeps // 2)
        if len(self.rows):
            self.state.offer(*self._as_inputs(np.arange(len(self.rows)), *self.best[:2]))

    def _chunks(self, active: np.ndarray, each: int) -> list[np.ndarray]:
        size = max(1, CELLS_AT_ONCE // (max(1, each) * (self.count + self.reach.codes.shape[1] + 8)))
        return [active[start : start + size] for start in range(0, len(active), size)]

    def _as_inputs(self, owners: np.ndarray, numbers: np.ndarray, codes: np.ndarray) -> tuple[torch.Tensor, Any]:
        rows, *cells = (
            torch.from_numpy(part).to(self.state.labels.device) for part in (self.rows[owners], numbers, codes)
        )
        return rows, dict(zip(("numbers", "codes"), cells, strict=True))

    def _scores(self, owners: np.ndarray, numbers: np.ndarray, codes: np.ndarray) -> np.ndarray:
        if len(owners) == 0:
            return np.empty(0, np.float32)
        state, (rows, inputs) = self.state, self._as_inputs(owners, numbers, codes)
        state.queries += rows.bincount(minlength=len(state.labels))
        return state.scored(rows, state.classifier.logits(state.candidates(rows, inputs))).cpu().numpy()

    def _tried(self, owners: np.ndarray, numbers: np.ndarray, codes: np.ndarray, priority: np.ndarray) -> Point:
        numbers, codes = repaired(self.limits, self.reach[owners], numbers, codes, priority)
        found = numbers, codes, self._scores(owners, numbers, codes)
        _improve(self.best, owners, found)
        return found

    def climb(self, active: np.ndarray, point: Point, sweeps: int) -> None:
        for sweep in range(sweeps):
            going = self.best[2][active] <= self.goal
            active, point = active[going], _at(point, going)
            before = point[2].copy()
            moves = 4 * int(self.limits.moves.sum()) + int(
                self.limits.sizes.clip(0, CATEGORIES_TRIED) @ self.limits.changeable
            )
            for places in self._chunks(np.arange(len(active)), moves):
                _improve(point, places, self._sweep(active[places], _at(point, places), inside=sweep > 0))
            gaining = (point[2] > before + 1e-6) | (sweep == 0)
            active, point = active[gaining], _at(point, gaining)

    def _sweep(self, active: np.ndarray, point: Point, inside: bool) -> Point:
        cells, start = np.column_stack(point[:2]), point[2].copy()
        places, columns, values = self._single_moves(active, cells, inside)
        proposed, priority = cells[places], self.random.random((len(places), cells.shape[1]))
        proposed[np.arange(len(places)), columns], priority[np.arange(len(places)), columns] = values, 10.0
        singles = self._tried(active[places], *self._apart(proposed), priority)
        _improve(point, places, singles)

        gains, chosen = np.zeros(cells.shape), cells.copy()
        order = np.argsort(singles[2], kind="stable")  # Of several values for one cell, the best is written last.
        gains[places[order], columns[order]] = singles[2][order] - start[places[order]]
        chosen[places[order], columns[order]] = values[order]
        rank, useful = np.argsort(np.argsort(-gains, axis=1), axis=1), (gains > 0).sum(1)
        sizes = 2 ** np.arange(1, 2 + int(np.log2(max(1, useful.max()))))
        places, size = np.nonzero(useful[:, None] > sizes // 2)
        together = np.where((rank[places] < sizes[size, None]) & (gains[places] > 0), chosen[places], cells[places])
        priority = (cells.shape[1] - rank[places]) / cells.shape[1]
        _improve(point, places, self._tried(active[places], *self._apart(together), priority))
        if self.reach.radius is not None:
            self._along_slope(active, point)
        return point

    def _apart(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return cells[:, : self.count], cells[:, self.count :].astype(np.int64)

    def _single_moves(self, active: np.ndarray, cells: np.ndarray, inside: bool) -> tuple[np.ndarray, ...]:
        """Each as a place in `active`, a column and a value: a number's two ends, then also values between them."""
        reach, found = self.reach[active], []
        options = [reach.low, reach.high]
        if inside:
            between = reach.low + self.random.random(reach.low.shape) * (reach.high - reach.low)
            options += [reach.numbers, self.limits.snapped(reach, between)]
        for number, values in enumerate(options):
            new = np.all([values != other for other in (cells[:, : self.count], *options[:number])], axis=0)
            places, columns = np.nonzero(new & (reach.low < reach.high))
            found.append((places, columns, values[places, columns]))
        for block in np.flatnonzero(reach.free.any(0)):
            codes = self.random.permutation(self.limits.sizes[block])[:CATEGORIES_TRIED]
            codes = np.append(codes, [MISSING, UNSEEN]) if self.limits.threat.new_categories else codes
            places, which = np.nonzero(reach.free[:, block, None] & (cells[:, self.count + block, None] != codes))
            found.append((places, np.full(len(places), self.count + block), codes[which]))
        return tuple(np.concatenate(parts) for parts in zip(*found, strict=True))

    def _along_slope(self, active: np.ndarray, point: Point) -> None:
        """Under L2 the budget is shared, so estimate the slope in each column, and follow it to the ball's edge."""
        reach, limits = self.reach[active], self.limits
        places, columns = np.nonzero(reach.low < reach.high)
        step = np.fmax(0.25 * limits.units * reach.radius, 1 / limits.density)
        ends, scores, slope = [], [], np.zeros(reach.low.shape)
        for sign in (-1, 1):
            numbers = point[0][places]
            ends.append(limits.snapped(reach, point[0] + sign * step)[places, columns])
            numbers[np.arange(len(places)), columns] = ends[-1]
            scores.append(self._scores(active[places], limits.with_derived(reach[places], numbers), point[1][places]))
        slope[places, columns] = (scores[1] - scores[0]) / np.maximum(ends[1] - ends[0], 1e-300) * limits.units[columns]
        slope *= reach.radius / np.linalg.norm(slope, axis=1, keepdims=True).clip(1e-300) * limits.units
        for share in (0.0, 1.0, 3.0):
            numbers = furthest(limits, reach, share * (point[0] - reach.numbers) + slope, 1024.0)
            priority = np.column_stack([np.abs(slope) / limits.units, np.ones(point[1].shape)])
            _improve(point, np.arange(len(active)), self._tried(active, numbers, point[1].copy(), priority))

    def _random_start(self, active: np.ndarray) -> Point:
        """Each row's best among random corners, and among the directions that did best on other rows of its class."""
        places = np.repeat(np.arange(len(active)), RANDOM_ROWS)
        reach, random = self.reach[active[places]], self.random
        share = np.where(
            random.random(reach.low.shape) < 0.8,
            random.integers(2, size=reach.low.shape),
            random.random(reach.low.shape),
        )
        numbers = reach.low + share * (reach.high - reach.low)
        labels = self.state.labels.cpu().numpy()[self.rows]
        for label in np.unique(labels[active]):
            donors = np.flatnonzero(labels == label)
            donors = donors[np.argsort(-self.best[2][donors])[: max(16, int((self.best[2][donors] > 0).sum()))]]
            takers = np.flatnonzero((labels[active[places]] == label) & (np.arange(len(places)) % 4 == 0))
            moves = (self.best[0] - self.reach.numbers)[random.choice(donors, len(takers))]
            ends = np.where(moves > 0, reach.high[takers], reach.low[takers])
            numbers[takers] = np.where(np.abs(moves) > 0, ends, numbers[takers])
        codes = (random.random(reach.codes.shape) * self.limits.sizes).astype(np.int64)
        found = self._tried(
            active[places], numbers, codes, random.random((len(places), numbers.shape[1] + codes.shape[1]))
        )
        return _at(found, np.arange(len(active)) * RANDOM_ROWS + found[2].reshape(-1, RANDOM_ROWS).argmax(1))


def _at(point: Point, places: np.ndarray) -> Point:
    return point[0][places], point[1][places], point[2][places]


def _improve(point: Point, places: np.ndarray, found: Point) -> None:
    """Put each of `found` at its place in `point` if it scores higher. Places may repeat."""
    better = np.flatnonzero(found[2] > point[2][places])
    better = better[np.argsort(-found[2][better], kind="stable")]
    better = better[np.unique(places[better], return_index=True)[1]]
    for kept, new in zip(point, found, strict=True):
        kept[places[better]] = new[better]
