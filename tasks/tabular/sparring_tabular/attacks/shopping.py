"""The search for an attacker whose cells compete: for money, or for a number of changes.

A sweep that takes each cell to its end would spend everything on one. So each change is priced and scored alone, at
several distances, and baskets of the best bargains are tried together. Money is then taken back from the moves that
go further than they need to, and spent again. On a linear model the first baskets hold the worst row.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sparring_tabular.attacks.profiles import CellMoves
from sparring_tabular.attacks.scored import GAIN, Scored
from sparring_tabular.constraints.cells import CellLimits
from sparring_tabular.constraints.rows import Cells, Reach, differ

DISTANCES = 5  # Tried each way for each number.
BASKETS = 24
SHORTENED = 8  # Of a row's best offers, those for which the least move that does as well is looked for,
HALVINGS = 6  # by so many halvings.
FIRST = 10.0  # The priority of a change that must not give way.

Tried = Callable[[np.ndarray, Cells, np.ndarray], Scored]
"""From rows' places, a proposed version of each and its priorities, to the repaired versions and their scores."""


@dataclass(frozen=True)
class Offers:
    """Changes of one cell, each with what it adds to the score and to the price of its row."""

    moves: CellMoves
    gains: np.ndarray
    costs: np.ndarray

    def plus(self, more: "Offers") -> "Offers":
        moves = CellMoves.joined([self.moves, more.moves])
        return Offers(moves, np.append(self.gains, more.gains), np.append(self.costs, more.costs))

    @property
    def bargains(self) -> np.ndarray:
        """Gain for money. Free changes come first."""
        return self.gains / self.costs.clip(1e-30)


class Shopping:
    """For the rows of `reach`, each of which has a place in it."""

    def __init__(self, limits: CellLimits, reach: Reach, tried: Tried, random: np.random.Generator) -> None:
        self.limits = limits
        self.prices = limits.prices
        self.reach = reach
        self.tried = tried
        self.random = random
        self.count = reach.numbers.shape[1]
        self.own = np.column_stack(reach.cells)
        self.everyone = np.arange(len(self.own))

    def spend(self, point: Scored, categories: CellMoves) -> Scored:
        """The best that adding to these versions finds, with no move longer than it needs to be."""
        best = point.at(self.everyone)
        offers = self._offers(point, CellMoves.joined([self._number_moves(point), categories]), best)
        if self.prices is not None:
            offers = offers.plus(self._shortened(point, offers, best))
        if (offers.gains > 0).any():
            self._try_baskets(point, offers, best)
        return best if self.prices is None else self._trimmed(best)

    def with_some_undone(self, point: Scored) -> Scored:
        """A new start, which keeps some of each row's changes."""
        cells = np.column_stack(point.cells)
        draws = np.where(differ(cells, self.own), self.random.random(cells.shape), np.inf)
        undone = (draws < 1 / 3) | (draws == draws.min(1, keepdims=True))
        return self._scored(self.everyone, np.where(undone, self.own, cells), self.random.random(cells.shape))

    def _scored(self, places: np.ndarray, cells: np.ndarray, priority: np.ndarray) -> Scored:
        return self.tried(places, Cells(cells[:, : self.count], cells[:, self.count :].astype(np.int64)), priority)

    def _paid(self, places: np.ndarray, cells: Cells) -> np.ndarray:
        if self.prices is None:
            return np.zeros(len(places))
        return self.prices.paid(self.reach.cells.of(places), cells)

    def _number_moves(self, point: Scored) -> CellMoves:
        """Each number at several distances, as far as the money that is left goes."""
        reach = self.reach
        low = reach.low
        high = reach.high
        if self.prices is not None and reach.spend is not None:
            costs = self.prices.of_cells(reach.cells, point.cells)
            left = (reach.spend - costs.sum(1)).clip(0)
            room = self.prices.affordable(left[:, None] + costs[:, : self.count])
            low = np.fmax(low, reach.numbers - room)
            high = np.fmin(high, reach.numbers + room)
        anchor = reach.anchor
        options = [point.numbers]
        found = []
        for step in range(DISTANCES):
            share = 1 - (step + self.random.uniform(-0.5, 0.5, anchor.shape) * (step > 0)) / DISTANCES
            for end in (low, high):
                values = self.limits.snapped(reach, anchor + share * (end - anchor))
                is_new = np.all([differ(values, other) for other in options], axis=0)
                places, columns = np.nonzero(is_new & reach.moving)
                found.append(CellMoves(places, columns, values[places, columns]))
                options.append(values)
        return CellMoves.joined(found)

    def _offers(self, point: Scored, moves: CellMoves, best: Scored) -> Offers:
        """Each of these changes alone. `best` takes any that beats it."""
        entries = np.arange(len(moves.places))
        cells = np.column_stack(point.cells)[moves.places]
        priority = self.random.random(cells.shape)
        cells[entries, moves.columns] = moves.values
        priority[entries, moves.columns] = FIRST
        found = self._scored(moves.places, cells, priority)
        best.improve(moves.places, found)
        costs = self._paid(moves.places, found.cells) - self._paid(self.everyone, point.cells)[moves.places]
        return Offers(moves, found.score - point.score[moves.places], costs)

    def _shortened(self, point: Scored, offers: Offers, best: Scored) -> Offers:
        """Where a model has steps, the move that only just crosses one is the cheapest."""
        moves = offers.moves
        costly = (moves.columns < self.count) & (offers.costs > 0) & (offers.gains > GAIN)
        by_gain = self._best_few(moves, offers.gains * costly)
        chosen = np.union1d(by_gain, self._best_few(moves, offers.bargains * costly))
        places, columns, enough = (part[chosen] for part in moves)
        too_little = self.reach.anchor[places, columns]
        for _ in range(HALVINGS):
            middle = (too_little + enough) / 2
            holds = self._offers(point, CellMoves(places, columns, middle), best).gains >= offers.gains[chosen] - GAIN
            enough = np.where(holds, middle, enough)
            too_little = np.where(holds, too_little, middle)
        return self._offers(point, CellMoves(places, columns, enough), best)

    def _best_of_cells(self, moves: CellMoves, merits: np.ndarray) -> np.ndarray:
        """For each cell, the number of its move with the highest merit; or -1 if none has a merit above 0."""
        order = np.argsort(merits, kind="stable")
        order = order[merits[order] > 0]
        chosen = np.full(self.own.shape, -1)
        chosen[moves.places[order], moves.columns[order]] = order  # The best is written last.
        return chosen

    def _best_few(self, moves: CellMoves, merits: np.ndarray) -> np.ndarray:
        """The numbers of the best moves of each row's best cells."""
        chosen = self._best_of_cells(moves, merits)
        top = np.argsort(-np.append(merits, 0)[chosen], axis=1)[:, :SHORTENED]
        few = np.take_along_axis(chosen, top, axis=1)
        return few[few >= 0]

    def _try_baskets(self, point: Scored, offers: Offers, best: Scored) -> None:
        """Each basket puts a value on money, and takes for every cell the offer that gains most beyond that value."""
        moves = offers.moves
        cells = np.column_stack(point.cells)
        greatest_gain = np.zeros(len(cells))
        np.maximum.at(greatest_gain, moves.places, offers.gains)
        going_rate = 0.0 if self.reach.spend is None else (greatest_gain / self.reach.spend.clip(1e-30))[moves.places]
        baskets = []
        priorities = []
        for number in range(BASKETS):
            rate = going_rate * number / (BASKETS / 2)
            whim = self.random.lognormal(0, 0.4 * (number >= 4), len(moves.places))
            chosen = self._best_of_cells(moves, offers.gains * whim - rate * offers.costs)
            merits = (offers.gains if number % 2 else offers.bargains) * whim
            ranks = np.where(chosen >= 0, merits[chosen], np.inf).argsort(1).argsort(1)
            baskets.append(np.where(chosen >= 0, moves.values[chosen], cells))
            priorities.append(np.where((chosen >= 0) | differ(cells, self.own), 1 + ranks, 0) / cells.shape[1])
        places = np.tile(self.everyone, BASKETS)
        best.improve(places, self._scored(places, np.concatenate(baskets), np.concatenate(priorities)))

    def _trimmed(self, point: Scored) -> Scored:
        """Each row's changes in turn, the dearest first, cut back as far as the score does not fall."""
        assert self.prices is not None
        costs = self.prices.of_cells(self.reach.cells, point.cells)
        for columns in np.argsort(-costs, axis=1).T[:SHORTENED]:
            places = np.flatnonzero(costs[self.everyone, columns] > 0)
            if len(places) == 0:
                break
            self._trim(point, places, columns[places], fine=False)
            self._trim(point, places, columns[places], fine=True)
        return point

    def _trim(self, point: Scored, places: np.ndarray, columns: np.ndarray, *, fine: bool) -> None:
        """In place. A few shorter moves are tried at once, and the shortest that scores as well is kept."""
        shares = 1 - np.arange(DISTANCES, 0, -1) / (DISTANCES**2 if fine else DISTANCES)
        cells = np.column_stack(point.cells)[places]
        entries = np.arange(len(places))
        own = self.own[places, columns]
        shorter = np.tile(cells, (DISTANCES, 1, 1))
        values = own + shares[:, None] * (cells[entries, columns] - own)
        shorter[:, entries, columns] = np.where(columns < self.count, values, own)
        shorter = shorter.reshape(-1, cells.shape[1])
        found = self._scored(np.tile(places, DISTANCES), shorter, np.ones(shorter.shape))
        holds = found.score.reshape(DISTANCES, -1) >= point.score[places]
        trimmed = np.flatnonzero(holds.any(0))
        for kept, new in zip(point, found.at(holds.argmax(0)[trimmed] * len(places) + trimmed), strict=True):
            kept[places[trimmed]] = new
