"""Every combination of whole-number moves and category changes that a threat model allows some rows."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from sparring_tabular.constraints import tolerances
from sparring_tabular.constraints.relations import Pair
from sparring_tabular.network.tensor_rules import TensorRules


@dataclass(frozen=True)
class DiscreteMoves:
    """What each cell of some rows may do on its own."""

    tensors: TensorRules
    numbers: Tensor
    down: Tensor  # The least move of each number, in whole steps.
    up: Tensor
    codes: Tensor  # Of the changeable categorical columns.
    free: Tensor
    moving: Tensor  # The numeric columns that move in any of these rows.
    radius: float | None  # Of the L2 ball that a row's moves share, if they do.

    def first_row(self) -> "DiscreteMoves":
        return replace(self, **{name: getattr(self, name)[:1] for name in ("numbers", "down", "up", "codes", "free")})


@dataclass(frozen=True)
class Combinations:
    """One entry per combination."""

    owners: Tensor  # Its row.
    moves: Tensor  # Of the listed numeric columns, in their own units.
    codes: Tensor
    spent: Tensor  # The squared L2 length of those moves, in the unit of ε.

    def at(self, entries: Tensor) -> "Combinations":
        return Combinations(self.owners[entries], self.moves[entries], self.codes[entries], self.spent[entries])


class _Branches(NamedTuple):
    entries: Combinations
    copy: Tensor  # Which copy of its parent each entry is, from 0.


def combinations(cells: DiscreteMoves, listed: Tensor, limit: int) -> Combinations | None:
    """Over the `listed` numeric columns and all categories, a column at a time. None if there are over `limit`."""
    columns = listed.nonzero()[:, 0].tolist()
    rows = len(cells.numbers)
    found: Combinations | None = Combinations(
        owners=torch.arange(rows, device=cells.numbers.device),
        moves=cells.numbers.new_zeros(rows, len(columns)),
        codes=cells.codes,
        spent=cells.numbers.new_zeros(rows),
    )
    for place in range(len(columns)):
        found = found and _with_number(found, cells, columns, place, limit)
    for block in range(cells.codes.shape[1]):
        found = found and _with_category(found, cells, block, limit)
    return found


def _branched(found: Combinations, counts: Tensor, limit: int) -> _Branches | None:
    """Each entry so many times."""
    if counts.sum() > limit:
        return None
    counts = counts.long()
    parents = torch.repeat_interleave(counts)
    firsts = counts.cumsum(0) - counts
    return _Branches(found.at(parents), torch.arange(len(parents), device=parents.device) - firsts[parents])


def _with_number(
    found: Combinations, cells: DiscreteMoves, columns: list[int], place: int, limit: int
) -> Combinations | None:
    column = columns[place]
    down = cells.down[found.owners, column]
    up = cells.up[found.owners, column]
    unit = cells.tensors.units[column]
    if cells.radius is not None:
        left = (cells.radius**2 * (1 + tolerances.BUDGET) - found.spent).clamp(min=0).sqrt()
        down = down.maximum(-(left * unit).floor())
        up = up.minimum((left * unit).floor())
    if (branches := _branched(found, up - down + 1, limit)) is None:
        return None
    found = branches.entries
    found.moves[:, place] = down.repeat_interleave((up - down + 1).long()) + branches.copy
    found.spent.add_((found.moves[:, place] / unit).square())

    # Dropping what breaks a pair, once both its sides are known, leaves room for the columns that follow.
    for pair in cells.tensors.pairs:
        settled = all(at in columns[: place + 1] or not cells.moving[at] for at in pair)
        if column in pair and settled:
            found = _keeping(pair, found, cells, columns)
    return found


def _keeping(pair: Pair, found: Combinations, cells: DiscreteMoves, columns: list[int]) -> Combinations:
    """The entries in which the smaller side gains no more on the larger than there is room for."""

    def moves_of(at: int) -> Tensor:
        if at in columns:
            return found.moves[:, columns.index(at)]
        return torch.zeros_like(found.spent)

    gap = cells.numbers[:, pair.larger] - cells.numbers[:, pair.smaller]
    room = gap.clamp(min=0).nan_to_num(torch.inf)  # A comparison with a blank holds.
    gained = moves_of(pair.smaller) - moves_of(pair.larger)
    return found.at((gained <= room[found.owners]).nonzero()[:, 0])


def _with_category(found: Combinations, cells: DiscreteMoves, block: int, limit: int) -> Combinations | None:
    """Counting on from the present category, in a circle that has a place for "none" where that is a choice."""
    tensors = cells.tensors
    size = int(tensors.real_slots[block].sum())

    def circle(present: Tensor) -> Tensor:
        return size + ((present < 0) | tensors.takes_none[block]).long()

    changes = (found.codes != cells.codes[found.owners]).sum(1)
    may_change = cells.free[found.owners, block] & (changes < tensors.changes)
    if (branches := _branched(found, torch.where(may_change, circle(found.codes[:, block]), 1), limit)) is None:
        return None
    found = branches.entries
    present = found.codes[:, block]
    chosen = (torch.where(present >= 0, present, size) + branches.copy) % circle(present)
    found.codes[:, block] = torch.where(branches.copy == 0, present, chosen.masked_fill(chosen == size, -1))
    return found
