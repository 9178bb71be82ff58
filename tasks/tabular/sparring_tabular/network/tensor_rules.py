"""The common rules as tensors, so that a gradient step is projected without leaving the device."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sparring.adversary.adapter import rounded_inward
from sparring_tabular.constraints import tolerances
from sparring_tabular.constraints.category_changes import CategoryChanges
from sparring_tabular.constraints.relations import Pair, Relation
from sparring_tabular.constraints.row_rules import RowRules
from sparring_tabular.network.blanks import BlankFills
from sparring_tabular.network.encoding import Encoder
from sparring_tabular.schema import MISSING


class Moves(NamedTuple):
    """The least and the greatest move of each cell."""

    down: Tensor
    up: Tensor


class TensorRules(nn.Module):
    """Every limit here is a copy of one in `rules`, which has the last word.

    Attributes:
        pairs: the relations that only compare two columns.
        needs_repair: there are other rules, which gradients do not see. `rules` then repairs each step, on the CPU.
        even: each column's budget is the same in every row, and both ways.
    """

    # For each numeric column, in its own units.
    stds: Tensor
    lows: Tensor
    highs: Tensor
    units: Tensor
    integers: Tensor
    singles: Tensor
    # For each encoded value.
    mask: Tensor
    lower: Tensor
    upper: Tensor
    rises_only: Tensor
    falls_only: Tensor
    scale: Tensor
    whole: Tensor
    spread: Tensor
    # For each categorical column that may move.
    blocks: Tensor  # Its position among the categorical columns.
    slots: Tensor  # Its encoded values, padded to one length.
    real_slots: Tensor  # Those that are not padding.
    takes_none: Tensor  # Whether a cell may become a blank or a new category, which are encoded alike.
    leaves_blank: Tensor

    def __init__(self, rules: RowRules) -> None:
        super().__init__()
        threat = rules.threat
        self.rules = rules
        self.encode = Encoder(rules.schema)
        self.count = len(rules.schema.numeric)
        self.width = rules.schema.width
        self.changes = threat.category_changes if rules.cells.changeable.any() else 0
        self.even = rules.cells.budgets.are_even
        self.blanks = BlankFills(rules.cells, self.encode)
        for name, tensor in (self._number_buffers() | self._category_buffers()).items():
            self.register_buffer(name, tensor, persistent=False)
        if threat.move_one_hot:
            self.mask[self.slots[self.real_slots]] = 1

        self.pairs = [rule.pair for rule in rules.stated if isinstance(rule, Relation) and rule.pair]
        self.chain_length = _chain_length(self.pairs)
        others = [rule for rule in rules.stated if not isinstance(rule, CategoryChanges)]
        self.needs_repair = len(others) > len(self.pairs) or bool(threat.values or threat.decimals) or not self.even
        self.rounds = bool((rules.cells.grid.integers & rules.cells.moves).any())
        self.discrete = self.rounds or bool(self.changes or self.pairs) or self.needs_repair
        self.scaled = bool(threat.budgets) or any(column.spread for column in rules.schema.numeric)

    def _number_buffers(self) -> dict[str, Tensor]:
        cells = self.rules.cells
        encoder = self.encode
        integers = torch.tensor(cells.grid.integers)
        units = torch.tensor(cells.units)
        lows, highs = map(torch.tensor, cells.ranges)
        lows = torch.where(integers, lows.ceil(), lows)
        highs = torch.where(integers, highs.floor(), highs)
        leeway = 0.5 * integers  # Moves are rounded towards zero, so they may overshoot a bound.
        return {
            "stds": encoder.std,
            "lows": lows,
            "highs": highs,
            "units": units,
            "integers": integers,
            "singles": torch.tensor(cells.grid.singles),
            "mask": self.widened(torch.tensor(cells.moves)),
            "lower": self.widened((lows - leeway - encoder.mean) / encoder.std),
            "upper": self.widened((highs + leeway - encoder.mean) / encoder.std, rest=1),
            "rises_only": self.widened(torch.tensor(cells.rises_only)) > 0,
            "falls_only": self.widened(torch.tensor(cells.falls_only)) > 0,
            "scale": self.widened(units / encoder.std, rest=1),
            "whole": self.widened(integers) > 0,
            "spread": self.widened(encoder.std, rest=1),
        }

    def _category_buffers(self) -> dict[str, Tensor]:
        rules = self.rules
        positions = [at for at, column in enumerate(rules.schema.categorical) if rules.threat.can_move(column.name)]
        blocks = torch.tensor(positions, dtype=torch.long)
        offsets = torch.arange(max(self.encode.sizes[blocks].tolist(), default=0))
        real_slots = offsets < self.encode.sizes[blocks, None]
        takes_none = np.array([rules.cells.categories_of(block).min() < 0 for block in positions], bool)
        return {
            "blocks": blocks,
            "slots": self.encode.starts[blocks, None] + offsets * real_slots,
            "real_slots": real_slots,
            "takes_none": torch.tensor(takes_none),
            "leaves_blank": torch.tensor(rules.cells.leaves_blank[positions]),
        }

    def widened(self, values: Tensor, rest: float = 0) -> Tensor:
        """Values per numeric column as values per encoded value."""
        return nn.functional.pad(values.float(), (0, self.width - self.count), value=rest)

    def budgets(self, numbers: Tensor, eps: float | Tensor) -> Moves:
        """The moves of each cell within its budget, in its own units."""
        if self.even:
            return Moves(-eps * self.units, eps * self.units)
        each = eps.double().cpu().numpy() * (1 + tolerances.SINGLE_BUDGET) if isinstance(eps, Tensor) else eps
        room = self.rules.cells.budgets.room(numbers.cpu().numpy(), each)
        down, up = (torch.tensor(way).to(numbers).expand_as(numbers) for way in room)
        return Moves(-down, up)

    def whole_steps(self, numbers: Tensor, eps: float | Tensor) -> Moves:
        """The whole moves of each cell, within its budget, range and direction."""
        rounding = tolerances.SINGLE_BUDGET if isinstance(eps, Tensor) else tolerances.BUDGET
        budgets = self.budgets(numbers, eps)

        def steps(room: Tensor, budget: Tensor) -> Tensor:
            return room.nan_to_num(0).clamp(min=0).floor().minimum((budget * (1 + rounding)).floor())

        down = steps(numbers - self.lows, -budgets.down)
        up = steps(self.highs - numbers, budgets.up)
        return Moves(-down * ~self.rises_only[: self.count], up * ~self.falls_only[: self.count])

    def category_moves(self, before: Tensor, after: Tensor) -> Tensor:
        """The δ that turns the changeable categories from the codes `before` into those `after`."""
        delta = torch.zeros(len(before), self.width, device=before.device)
        if self.changes:
            delta.scatter_add_(1, self.slots[:, 0] + after.clamp(min=0), 1.0 * (after >= 0))
            delta.scatter_add_(1, self.slots[:, 0] + before.clamp(min=0), -1.0 * (before >= 0))
        return delta

    def moved_numbers(self, numbers: Tensor, delta: Tensor, eps: float | Tensor) -> Tensor:
        """The numbers after δ, in float64 and in their own units, within these rules exactly. Blanks stay blank."""
        budgets = self.budgets(numbers, eps)
        least, most = (torch.where(self.integers, (way * (1 + tolerances.BUDGET)).trunc(), way) for way in budgets)
        moves = delta[:, : self.count].double() * self.stds
        moves = torch.where(self.integers, moves.round(), moves).clamp(least, most)
        moved = (numbers + moves).clamp(torch.minimum(self.lows, numbers), torch.maximum(self.highs, numbers))
        overshoots = (moved - numbers < least) | (moved - numbers > most)
        moved = torch.where(overshoots, torch.nextafter(moved, numbers), moved)
        moved = self._representable(numbers, moved)
        for _ in self.pairs:
            for pair in self.pairs:
                self._give_back(pair, numbers, moved)
            moved = self._representable(numbers, moved)
        for small, large in self.pairs:
            allowance = (numbers[:, small] - numbers[:, large]).clamp(min=0) * (1 + tolerances.SAME)
            still_broken = moved[:, small] - moved[:, large] > allowance
            moved = torch.where(still_broken[:, None], numbers, moved)
        return moved

    def _give_back(self, pair: Pair, numbers: Tensor, moved: Tensor) -> None:
        """In place. Giving a move back, in part or whole, never leaves a cell's limits, and always mends a pair."""
        slack = (numbers[:, pair.smaller] - numbers[:, pair.larger]).clamp(min=0).nan_to_num(torch.inf)
        for at, other, sign in (pair.smaller, pair.larger, 1), (pair.larger, pair.smaller, -1):
            allowed = sign * (moved[:, other] - numbers[:, at]).nan_to_num(0) + slack
            allowed = torch.where(self.integers[at], allowed.floor(), allowed).clamp(min=0)
            meets_the_other = (slack == 0) & (allowed > 0) & ~self.integers[at]
            limit = torch.where(meets_the_other, moved[:, other], numbers[:, at] + sign * allowed)
            moved[:, at] = torch.where(sign * (moved[:, at] - limit) > 0, limit, moved[:, at])

    def _representable(self, numbers: Tensor, moved: Tensor) -> Tensor:
        return torch.where(self.singles, rounded_inward(numbers.float(), moved).double(), moved)

    def moved_codes(self, codes: Tensor, origin: Tensor, delta: Tensor) -> Tensor:
        """The category codes after a projected δ."""
        if not self.changes:
            return codes
        top, chosen = (origin + delta)[:, self.slots].masked_fill(~self.real_slots, -1).max(2)
        none = codes[:, self.blocks].clamp(max=MISSING)
        return codes.index_copy(1, self.blocks, torch.where(top > 0.5, chosen, none))


def _chain_length(pairs: list[Pair]) -> int:
    """The most pairs that are linked through shared columns. A push takes so many passes to cross them all."""
    linked: list[list[Pair]] = []
    for pair in pairs:
        touching = [group for group in linked if any({*pair} & {*other} for other in group)]
        linked = [group for group in linked if group not in touching]
        linked.append([pair, *(other for group in touching for other in group)])
    return max(map(len, linked), default=0)
