"""Evasions of a table model, with shorter moves and without the changes that they do not need."""

import numpy as np
import torch
from torch import Tensor

from sparring.evaluation.classifier import Inputs
from sparring.evaluation.shrinking import least_shares
from sparring.evaluation.threat import Judge
from sparring_tabular.constraints.row_rules import RowRules
from sparring_tabular.constraints.rows import Cells, Reach

TRIES = 7
ROUNDS = 8  # Together they find a move's length to 6 parts in a hundred million.


def lessened_rows(rules: RowRules, reach: Reach, evasions: Cells, judge: Judge) -> Inputs:
    """`reach` is that of the clean rows, and holds the evasions."""
    shortened = _shortened(rules, reach, evasions, judge)
    cells = Cells(*(shortened[name].numpy() for name in Cells._fields))
    rows = np.arange(len(cells.numbers))
    while len(rows):
        rows = _undo_some(rules, reach, cells, rows, judge)
    return _as_inputs(cells)


def _shortened(rules: RowRules, reach: Reach, evasions: Cells, judge: Judge) -> Inputs:
    """Where the longest move alone counts, the others keep their length until it is down to theirs."""
    moves = evasions.numbers - reach.numbers
    leeway = np.ones(moves.shape)
    if rules.cells.prices is None and reach.radius is None:
        sizes = rules.cells.budgets.sizes(reach.numbers, evasions.numbers) * rules.cells.moves
        leeway = sizes.max(1, keepdims=True, initial=0.0) / np.where(sizes > 0, sizes, np.inf)

    def path(places: Tensor, shares: Tensor) -> Inputs:
        rows = places.numpy()
        kept = shares.numpy()[:, None] * leeway[rows]
        is_shortened = (kept < 1) & ~np.isnan(moves[rows])
        numbers = np.where(is_shortened, reach.numbers[rows] + kept * moves[rows], evasions.numbers[rows])
        return _as_inputs(rules.repaired(reach[rows], numbers, evasions.codes[rows]))

    return least_shares(path, judge, len(moves), tries=TRIES, rounds=ROUNDS)


def _undo_some(rules: RowRules, reach: Reach, cells: Cells, rows: np.ndarray, judge: Judge) -> np.ndarray:
    """Undo as many changes as each of these rows can spare, the least telling first. Gives the rows that gained."""
    own = reach[rows]
    now = cells.of(rows)
    changed = own.changed(now)
    places, columns = np.nonzero(changed & np.column_stack([own.moving, own.free]))
    if len(places) == 0:
        return rows[:0]

    def scores_of(places: np.ndarray, candidates: Cells) -> np.ndarray:
        return judge(torch.from_numpy(rows[places]), _as_inputs(candidates)).numpy()

    alone = np.arange(changed.shape[1]) == columns[:, None]
    without = np.full(changed.shape, -np.inf)
    without[places, columns] = scores_of(places, _undone(rules, own[places], now.of(places), alone))
    rank = np.argsort(np.argsort(-without, axis=1, kind="stable"), axis=1)
    places, columns = np.nonzero(without > 0)
    if len(places) == 0:
        return rows[:0]
    candidates = _undone(rules, own[places], now.of(places), rank[places] <= rank[places, columns, None])
    left = own[places].changed(candidates).sum(1)
    gains = np.flatnonzero((scores_of(places, candidates) > 0) & (left < changed.sum(1)[places]))
    gains = gains[np.argsort(left[gains], kind="stable")]
    best = gains[np.unique(places[gains], return_index=True)[1]]
    cells.put(rows[places[best]], candidates.of(best))
    return rows[places[best]]


def _undone(rules: RowRules, reach: Reach, cells: Cells, marked: np.ndarray) -> Cells:
    """With the marked cells as they were. Where a rule then needs it, the others give way."""
    count = reach.numbers.shape[1]
    numbers = np.where(marked[:, :count], reach.numbers, cells.numbers)
    codes = np.where(marked[:, count:], reach.codes, cells.codes)
    return rules.repaired(reach, numbers, codes, np.where(marked, 2.0, reach.changed(cells)))


def _as_inputs(cells: Cells) -> Inputs:
    return {name: torch.from_numpy(part) for name, part in cells._asdict().items()}
