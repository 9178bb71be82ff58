"""Every combination of whole-number moves and category changes that a threat model allows some rows."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from sparring_tabular.network.encoding import Rules


@dataclass(frozen=True)
class Options:
    """What each cell of some rows may do on its own."""

    rules: Rules
    numbers: Tensor
    down: Tensor  # The least move of each number, in whole steps.
    up: Tensor
    codes: Tensor  # Of the changeable categorical columns.
    free: Tensor
    moving: Tensor  # The numeric columns that move in any of these rows.
    radius: float | None  # Of the L2 ball that a row's moves share, if they do.

    def first_row(self) -> "Options":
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


def combinations(options: Options, listed: Tensor, limit: int) -> Combinations | None:
    """Over the `listed` numeric columns and all categories, a column at a time. None if there are over `limit`."""
    rules, numbers = options.rules, options.numbers
    columns, owners = listed.nonzero()[:, 0].tolist(), torch.arange(len(numbers), device=numbers.device)
    found = Combinations(
        owners, numbers.new_zeros(len(owners), len(columns)), options.codes, numbers.new_zeros(len(owners))
    )

    def branched(counts: Tensor) -> tuple[Combinations, Tensor] | None:
        """Each entry so many times, and each copy's number."""
        if counts.sum() > limit:
            return None
        counts = counts.long()
        parents = torch.repeat_interleave(counts)
        return found.at(parents), torch.arange(len(parents), device=parents.device) - (counts.cumsum(0) - counts)[
            parents
        ]

    def move_of(column: int) -> Tensor | float:
        return found.moves[:, columns.index(column)] if column in columns else 0.0

    settled = {column for column, moves in enumerate(options.moving.tolist()) if not moves}
    for place, column in enumerate(columns):
        down, up, unit = options.down[found.owners, column], options.up[found.owners, column], rules.units[column]
        if options.radius is not None:
            reach = ((options.radius**2 * (1 + 1e-9) - found.spent).clamp(min=0).sqrt() * unit).floor()
            down, up = down.maximum(-reach), up.minimum(reach)
        if (branches := branched(up - down + 1)) is None:
            return None
        found, copy = branches
        found.moves[:, place] = down.repeat_interleave((up - down + 1).long()) + copy
        found.spent.add_((found.moves[:, place] / unit).square())
        settled.add(column)
        for small, large in rules.relations:
            if column in (small, large) and {small, large} <= settled:
                room = (numbers[:, large] - numbers[:, small]).clamp(min=0).nan_to_num(torch.inf)[found.owners]
                found = found.at((move_of(small) - move_of(large) <= room).nonzero()[:, 0])

    for block, size in enumerate(rules.real_slots.sum(1).tolist() if rules.changes else ()):
        changes, present = (found.codes != options.codes[found.owners]).sum(1), found.codes[:, block]
        others = torch.where(present >= 0, size - 1 + rules.new_categories, size)
        if (branches := branched(1 + others * (options.free[found.owners, block] & (changes < rules.changes)))) is None:
            return None
        found, copy = branches
        # Counting on from the present category, in a circle that has a place for "none" where that is a choice.
        present = found.codes[:, block]
        circle = size + ((present < 0) | rules.new_categories).long()
        chosen = (torch.where(present >= 0, present, size) + copy) % circle
        found.codes[:, block] = torch.where(copy == 0, present, chosen.masked_fill(chosen == size, -1))
    return found
