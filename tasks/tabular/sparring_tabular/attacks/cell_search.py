"""The search over concrete rows. It needs only the model's scores, and asks for many rows' at once.

Each sweep tries other values in one cell at a time, and then the best of those changes together. On a linear model
the first sweep finds the worst row. Random corners, and what worked on other rows, start it again elsewhere. A last
sweep tries the values at which each column's profile peaks, which finds the worst row of any additive model.
"""

import numpy as np
import torch
from torch import Tensor

from sparring.evaluation.classifier import Inputs
from sparring.evaluation.state import AttackState
from sparring_tabular.attacks.profiles import CellMoves, Profiles
from sparring_tabular.attacks.scored import GAIN, Scored
from sparring_tabular.attacks.shopping import BASKETS, DISTANCES, Shopping
from sparring_tabular.attacks.threat import RowThreat
from sparring_tabular.constraints.rows import Cells, Reach, differ

CELLS_AT_ONCE = 3_000_000
CATEGORIES_TRIED = 100  # Of one column, in one sweep.
RANDOM_ROWS = 64
CORNER_SHARE = 0.8  # Of a random row's numbers, those that are at an end of their range.
LEAST_DONORS = 16
NEAR = -0.5  # A score above this is more than halfway to the boundary.
SHOPPING_TRIPS = 2  # In a row, each with the money that the one before left.


def search(state: AttackState, *, sweeps: int = 6, restarts: int = 4) -> None:
    """With no restarts it finds only the easy cases, for a verifier that finishes the job."""
    rows = RowSearch(state, state.open_rows().cpu().numpy(), state.goal)
    rows.climb_from_best(sweeps)
    if restarts:
        rows.restart(restarts, sweeps // 2)
        rows.try_peaks()
    rows.offer()


def deepen(state: AttackState, *, peaks: bool = True) -> None:
    """Look for each row's worst score, on whichever side of the boundary. A verifier that follows needs no `peaks`."""
    rows = RowSearch(state, state.movable.nonzero()[:, 0].cpu().numpy(), goal=np.inf)
    rows.climb_from_best(sweeps=3)
    if peaks:
        rows.try_peaks()
    rows.offer()


def worst_rows(state: AttackState, reach: Reach, start: Cells) -> Cells:
    """For training: the worst version of each of the state's rows that one sweep from `start` finds within `reach`."""
    rows = RowSearch(state, np.arange(len(state.labels)), goal=np.inf)
    rows.reach = reach
    rows.best = Scored(start.numbers.copy(), start.codes.copy(), np.full(len(state.labels), -np.inf, np.float32))
    rows.climb_from_best(sweeps=1)
    return rows.best.cells


class RowSearch:
    """Positions count within `rows`, which are the state's. A row is left alone once its score is above `goal`."""

    def __init__(self, state: AttackState, rows: np.ndarray, goal: float = 0.0) -> None:
        assert isinstance(state.threat, RowThreat)
        self.state = state
        self.rows = rows
        self.goal = goal
        self.rules = state.threat.rules
        self.limits = self.rules.cells
        self.reach = state.threat.reach(state.batch)[rows]
        self.labels = state.labels.cpu().numpy()[rows]
        self.random = np.random.default_rng(int(torch.randint(2**31, ())))
        self.count = self.reach.numbers.shape[1]
        self.width = self.count + self.reach.codes.shape[1]
        parts = state.worst["numbers"], state.worst["codes"], state.score
        self.best = Scored(*(part.cpu().numpy()[rows] for part in parts))

    def climb_from_best(self, sweeps: int) -> None:
        everyone = np.arange(len(self.rows))
        if self.rules.is_rationed:
            self._shop(everyone, None, min(sweeps, SHOPPING_TRIPS))
        self._climb(everyone, self.best.at(everyone), sweeps)

    def restart(self, restarts: int, sweeps: int) -> None:
        active = np.arange(len(self.rows))
        for restart in range(restarts):
            active = active[self.best.score[active] <= self.goal]
            if restart:  # Go on where the boundary is near, or where the scores are too flat to say.
                scores = self.best.score[active]
                active = active[(scores > NEAR) | (scores <= -1 + GAIN)]
            for some in self._chunks(active, RANDOM_ROWS):
                start = self._random_start(some)
                if self.rules.is_rationed:
                    self._shop(some, start, SHOPPING_TRIPS)
                    self._shop(some, self.best.at(some), SHOPPING_TRIPS)
                self._climb(some, start, sweeps)

    def try_peaks(self) -> None:
        """One sweep from the rows as they are, for those that can reach a peak in some column."""
        for label in np.unique(self.labels):
            active = np.flatnonzero((self.labels == label) & (self.best.score <= self.goal))
            if len(active) == 0:
                continue
            profiles = Profiles(self.limits, self.reach, active, self._scores, CATEGORIES_TRIED)
            for some in self._chunks(active, self._moves_per_row()):
                some = some[np.unique(profiles.peaks(self.reach[some]).places)]
                reach = self.reach[some]
                start = Scored(reach.numbers.copy(), reach.codes.copy(), self._scores(some, reach.cells))
                moves = CellMoves.joined([self._single_moves(some, start.cells, inside=False), profiles.peaks(reach)])
                self._sweep(some, start, moves)

    def offer(self) -> None:
        if len(self.rows):
            self.state.offer(*self._as_inputs(np.arange(len(self.rows)), self.best.cells))

    def _chunks(self, active: np.ndarray, each: int) -> list[np.ndarray]:
        size = max(1, CELLS_AT_ONCE // (max(1, each) * (self.width + 8)))
        return [active[start : start + size] for start in range(0, len(active), size)]

    def _moves_per_row(self) -> int:
        categories = self.limits.sizes.clip(0, CATEGORIES_TRIED) @ self.limits.changeable
        return 4 * int(self.limits.moves.sum()) + int(categories)

    def _as_inputs(self, owners: np.ndarray, cells: Cells) -> tuple[Tensor, Inputs]:
        device = self.state.labels.device
        inputs = {name: torch.from_numpy(part).to(device) for name, part in cells._asdict().items()}
        return torch.from_numpy(self.rows[owners]).to(device), inputs

    def _scores(self, owners: np.ndarray, cells: Cells) -> np.ndarray:
        if len(owners) == 0:
            return np.empty(0, np.float32)
        state = self.state
        rows, inputs = self._as_inputs(owners, cells)
        return state.ask(rows, state.candidates(rows, inputs)).cpu().numpy()

    def _tried(self, owners: np.ndarray, proposed: Cells, priority: np.ndarray) -> Scored:
        cells = self.rules.repaired(self.reach[owners], *proposed, priority)
        found = Scored(*cells, self._scores(owners, cells))
        self.best.improve(owners, found)
        return found

    def _shop(self, active: np.ndarray, start: Scored | None, trips: int) -> None:
        """From the rows as they are; or from `start`, with some of its changes undone."""
        going = np.flatnonzero(self.best.score[active] <= self.goal)
        for places in self._chunks(going, BASKETS + DISTANCES * self._moves_per_row()):
            some = active[places]
            if start is None:
                own = self.reach.cells.of(some)
                point = Scored(*own, self._scores(some, own))
            else:
                point = self._shopping(some).with_some_undone(start.at(places))
            for _ in range(trips):
                categories = self._category_moves(self.reach[some], point.cells)
                point = self._shopping(some).spend(point, categories)
                unfinished = self.best.score[some] <= self.goal
                if not unfinished.any():
                    break
                some = some[unfinished]
                point = point.at(unfinished)

    def _shopping(self, active: np.ndarray) -> Shopping:
        def tried(places: np.ndarray, proposed: Cells, priority: np.ndarray) -> Scored:
            return self._tried(active[places], proposed, priority)

        return Shopping(self.limits, self.reach[active], tried, self.random)

    def _climb(self, active: np.ndarray, point: Scored, sweeps: int) -> None:
        for sweep in range(sweeps):
            going = self.best.score[active] <= self.goal
            active = active[going]
            point = point.at(going)
            before = point.score.copy()
            for places in self._chunks(np.arange(len(active)), self._moves_per_row()):
                some = point.at(places)
                self._sweep(active[places], some, self._single_moves(active[places], some.cells, inside=sweep > 0))
                point.improve(places, some)
            gaining = (point.score > before + GAIN) | (sweep == 0)
            active = active[gaining]
            point = point.at(gaining)

    def _sweep(self, active: np.ndarray, point: Scored, moves: CellMoves) -> None:
        """Improve `point` by each move alone, then by the best 2, 4, 8 ... of a row's moves together."""
        moves = self._affordable(active, moves)
        if len(moves.places) == 0:
            return
        cells = np.column_stack(point.cells)
        start = point.score.copy()
        proposed = cells[moves.places]
        priority = self.random.random(proposed.shape)
        proposed[np.arange(len(proposed)), moves.columns] = moves.values
        priority[np.arange(len(proposed)), moves.columns] = 10.0
        singles = self._tried(active[moves.places], self._apart(proposed), priority)
        point.improve(moves.places, singles)

        order = np.argsort(singles.score, kind="stable")  # Of several values for one cell, the best is written last.
        moved = moves.places[order], moves.columns[order]
        gains = np.zeros(cells.shape)
        gains[moved] = singles.score[order] - start[moves.places[order]]
        chosen = cells.copy()
        chosen[moved] = moves.values[order]
        rank = np.argsort(np.argsort(-gains, axis=1), axis=1)
        useful = (gains > 0).sum(1)
        sizes = 2 ** np.arange(1, 2 + int(np.log2(max(1, useful.max()))))
        places, size = np.nonzero(useful[:, None] > sizes // 2)
        together = np.where((rank[places] < sizes[size, None]) & (gains[places] > 0), chosen[places], cells[places])
        priority = (self.width - rank[places]) / self.width
        point.improve(places, self._tried(active[places], self._apart(together), priority))
        if self.reach.radius is not None:
            self._along_slope(active, point, self.reach.radius)

    def _affordable(self, active: np.ndarray, moves: CellMoves) -> CellMoves:
        """Under a limit on queries, so many of a row's moves as leave some queries for trying the best together."""
        left = self.state.queries_left()
        if left is None:
            return moves
        queries = left.cpu().numpy()[self.rows[active]]
        room = queries - np.minimum(queries // 2, np.log2(queries.clip(1)).astype(int))
        order = np.lexsort((self.random.random(len(moves.places)), moves.places))
        places = moves.places[order]
        is_kept = np.arange(len(places)) - np.searchsorted(places, places) < room[places]
        self.state.starved[torch.from_numpy(self.rows[active[places[~is_kept]]])] = True
        return CellMoves(*(part[order[is_kept]] for part in moves))

    def _apart(self, cells: np.ndarray) -> Cells:
        return Cells(cells[:, : self.count], cells[:, self.count :].astype(np.int64))

    def _single_moves(self, active: np.ndarray, cells: Cells, inside: bool) -> CellMoves:
        """To each number's two ends, and if `inside` also to values between them; and to other categories."""
        reach = self.reach[active]
        options = [reach.low, reach.high]
        if inside:
            share = self.random.random(reach.low.shape)
            options += [reach.numbers, self.limits.snapped(reach, reach.low + share * (reach.high - reach.low))]
            # A model has its structure where it was trained, which may be a small part of a wide budget.
            if seen := self.limits.familiar(reach):
                options += [
                    self.limits.snapped(reach, each) for each in (*seen, seen.low + share * (seen.high - seen.low))
                ]
        found = []
        for number, values in enumerate(options):
            new = np.all([differ(values, other) for other in (cells.numbers, *options[:number])], axis=0)
            places, columns = np.nonzero(new & reach.moving)
            found.append(CellMoves(places, columns, values[places, columns]))
        return CellMoves.joined([*found, self._category_moves(reach, cells)])

    def _category_moves(self, reach: Reach, cells: Cells) -> CellMoves:
        found = []
        for block in np.flatnonzero(reach.free.any(0)).tolist():
            codes = self.limits.categories_of(block)
            codes = np.append(self.random.permutation(codes[codes >= 0])[:CATEGORIES_TRIED], codes[codes < 0])
            places, which = np.nonzero(reach.free[:, block, None] & (cells.codes[:, block, None] != codes))
            found.append(CellMoves(places, np.full(len(places), self.count + block), codes[which]))
        return CellMoves.joined(found)

    def _along_slope(self, active: np.ndarray, point: Scored, radius: float) -> None:
        """Under L2 the budget is shared, so estimate the slope in each column, and follow it to the ball's edge."""
        reach = self.reach[active]
        units = self.limits.units
        places, columns = np.nonzero(reach.moving & ~reach.fillable)
        step = np.fmax(0.25 * units * radius, 1 / self.limits.grid.density)
        ends = [self.limits.snapped(reach, point.numbers + sign * step)[places, columns] for sign in (-1, 1)]
        scores = []
        for end in ends:
            cells = point.cells.of(places)
            cells.numbers[np.arange(len(places)), columns] = end
            self.rules.derived.recompute(reach[places], cells.numbers)
            scores.append(self._scores(active[places], cells))
        slope = np.zeros(reach.low.shape)
        slope[places, columns] = (scores[1] - scores[0]) / np.maximum(ends[1] - ends[0], 1e-300) * units[columns]
        slope *= radius / np.linalg.norm(slope, axis=1, keepdims=True).clip(1e-300) * units
        priority = np.column_stack([np.abs(slope) / units, np.ones(point.codes.shape)])
        for share in (0.0, 1.0, 3.0):
            numbers = self.rules.furthest(reach, share * (point.numbers - reach.numbers) + slope, 1024.0)
            proposed = Cells(np.where(reach.fillable, point.numbers, numbers), point.codes.copy())
            point.improve(np.arange(len(active)), self._tried(active, proposed, priority))

    def _random_start(self, active: np.ndarray) -> Scored:
        """Each row's best among random corners, and among the directions that did best on other rows of its class."""
        random = self.random
        owners = np.repeat(active, RANDOM_ROWS)
        reach = self.reach[owners]
        shape = reach.low.shape
        share = np.where(random.random(shape) < CORNER_SHARE, random.integers(2, size=shape), random.random(shape))
        numbers = reach.low + share * (reach.high - reach.low)
        if seen := self.limits.familiar(reach):
            numbers[1::2] = (seen.low + share * (seen.high - seen.low))[1::2]
        if reach.fillable.any():
            numbers[reach.fillable & (random.random(shape) < 1 / 3)] = np.nan
        for label in np.unique(self.labels[active]):
            donors = np.flatnonzero(self.labels == label)
            broken = int((self.best.score[donors] > 0).sum())
            donors = donors[np.argsort(-self.best.score[donors])[: max(LEAST_DONORS, broken)]]
            takers = np.flatnonzero((self.labels[owners] == label) & (np.arange(len(owners)) % 4 == 0))
            moves = (self.best.numbers - self.reach.numbers)[random.choice(donors, len(takers))]
            ends = np.where(moves > 0, reach.high[takers], reach.low[takers])
            numbers[takers] = np.where(np.abs(moves) > 0, ends, numbers[takers])
        codes = (random.random(reach.codes.shape) * self.limits.sizes).astype(np.int64)
        found = self._tried(owners, Cells(numbers, codes), random.random((len(owners), self.width)))
        return found.at(np.arange(len(active)) * RANDOM_ROWS + found.score.reshape(-1, RANDOM_ROWS).argmax(1))
