"""A schema and a threat model as tensors: how rows are encoded, what may move, and how δ becomes a valid row."""

import torch
from torch import Tensor, nn

from sparring.adversary.adapter import rounded_inward
from sparring_tabular.constraints.limits import Limits
from sparring_tabular.schema import MISSING, Schema
from sparring_tabular.threat import ThreatModel


class Encoder:
    """On the CPU, where the data is."""

    def __init__(self, schema: Schema) -> None:
        self.mean, self.std, self.fill = (
            torch.tensor([getattr(column, name) for column in schema.numeric], dtype=torch.float64)
            for name in ("mean", "std", "fill")
        )
        self.flagged = torch.tensor([at for at, column in enumerate(schema.numeric) if column.gaps], dtype=torch.long)
        self.sizes = torch.tensor([len(column.categories) for column in schema.categorical], dtype=torch.long)
        self.starts = self.sizes.cumsum(0) - self.sizes + len(schema.numeric) + len(self.flagged)
        self.width = schema.width

    def __call__(self, numbers: Tensor, codes: Tensor) -> Tensor:
        missing, count = numbers.isnan(), numbers.shape[1]
        encoded = torch.zeros(len(numbers), self.width)
        encoded[:, :count] = (torch.where(missing, self.fill, numbers) - self.mean) / self.std
        if len(self.flagged):
            encoded[:, count : count + len(self.flagged)] = missing[:, self.flagged]
        return (
            encoded.scatter_(1, self.starts + codes.clamp(min=0), (codes >= 0).float()) if len(self.sizes) else encoded
        )


class Rules(nn.Module):
    """Buffers named in the plural are per numeric column, in its own units; the others are per encoded value.

    Args:
        threat: already resolved against the schema.
        eps: the ε at which the threat model's own budgets hold.
        single: numeric columns whose values must fit float32.
    """

    stds: Tensor
    lows: Tensor
    highs: Tensor
    units: Tensor
    integers: Tensor
    singles: Tensor
    mask: Tensor
    lower: Tensor
    upper: Tensor
    rises_only: Tensor
    falls_only: Tensor
    scale: Tensor
    whole: Tensor
    spread: Tensor
    slots: Tensor
    real_slots: Tensor
    blocks: Tensor

    def __init__(self, schema: Schema, threat: ThreatModel, eps: float, single: frozenset[str] = frozenset()) -> None:
        super().__init__()
        self.encode, self.count, self.changes = Encoder(schema), len(schema.numeric), threat.category_changes
        self.limits = limits = Limits(schema, threat, eps, single)
        names, encoder = [column.name for column in schema.numeric], self.encode

        def wide(values: Tensor, rest: float) -> Tensor:
            return nn.functional.pad(values.float(), (0, schema.width - len(names)), value=rest)

        lows, highs, units, movable, integers, singles, rises_only, falls_only = (
            torch.tensor(getattr(limits, name))
            for name in ("lows", "highs", "units", "moves", "integers", "singles", "rises_only", "falls_only")
        )
        lows, highs = torch.where(integers, lows.ceil(), lows), torch.where(integers, highs.floor(), highs)
        mask = wide(movable, 0)
        leeway = 0.5 * integers  # Moves are rounded towards zero, so they may overshoot a bound.
        blocks = torch.tensor(
            [at for at, c in enumerate(schema.categorical) if threat.can_move(c.name)], dtype=torch.long
        )
        offsets = torch.arange(max(encoder.sizes[blocks].tolist(), default=0))
        real_slots = offsets < encoder.sizes[blocks, None]
        slots = encoder.starts[blocks, None] + offsets * real_slots  # [changeable columns, categories]
        if threat.move_one_hot:
            mask[slots[real_slots]] = 1
        buffers = {
            "stds": encoder.std, "lows": lows, "highs": highs, "units": units, "integers": integers,
            "singles": singles, "mask": mask, "scale": wide(units / encoder.std, 1),
            "lower": wide((lows - leeway - encoder.mean) / encoder.std, 0),
            "upper": wide((highs + leeway - encoder.mean) / encoder.std, 1),
            "rises_only": wide(rises_only, 0) > 0,
            "falls_only": wide(falls_only, 0) > 0,
            "whole": wide(integers, 0) > 0, "spread": wide(encoder.std, 1),
            "slots": slots, "real_slots": real_slots, "blocks": blocks,
        }  # fmt: skip
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor, persistent=False)
        self.new_categories, self.width = threat.new_categories, schema.width
        self.relations = [(names.index(small), names.index(large)) for small, large in threat.pairs(names)]
        self.chain_length = _chain_length(self.relations)
        self.rounds = bool((integers & movable).any())
        # Rules that gradients do not see: a step is repaired to keep them, and the search over rows follows it.
        self.further = len(limits.clauses) > len(self.relations) or bool(
            threat.derived or threat.tied or threat.values or threat.decimals
        )
        self.discrete = self.rounds or bool(self.changes or self.relations) or self.further
        self.scaled = bool(threat.budgets) or any(column.spread for column in schema.numeric)

    def held_still(self, eps: float) -> Tensor:
        """The integer columns whose budget is below 1."""
        return self.integers & (eps * self.units * (1 + 1e-9) < 1)

    def widened(self, values: Tensor) -> Tensor:
        """Values per numeric column as values per encoded value."""
        return nn.functional.pad(values.float(), (0, self.width - self.count))

    def whole_steps(self, numbers: Tensor, eps: float | Tensor) -> tuple[Tensor, Tensor]:
        """The least and the greatest whole move of each cell, within its budget, range and direction."""
        budgets = (eps * self.units * (1 + (1e-6 if isinstance(eps, Tensor) else 1e-9))).floor()
        down, up = (
            room.nan_to_num(0).clamp(min=0).floor().minimum(budgets)
            for room in (numbers - self.lows, self.highs - numbers)
        )
        return -down * ~self.rises_only[: self.count], up * ~self.falls_only[: self.count]

    def category_moves(self, before: Tensor, after: Tensor) -> Tensor:
        """The δ that turns the changeable categories from the codes `before` into those `after`."""
        delta = torch.zeros(len(before), self.width, device=before.device)
        for codes, sign in ((after, 1.0), (before, -1.0)) if self.changes else ():
            delta.scatter_add_(1, self.slots[:, 0] + codes.clamp(min=0), sign * (codes >= 0))
        return delta

    def moved_numbers(self, numbers: Tensor, delta: Tensor, eps: float | Tensor) -> Tensor:
        """The numeric cells after δ, in float64 and in their own units, with every rule holding exactly."""
        moves, budgets = delta[:, : self.count].double() * self.stds, eps * self.units
        budgets = torch.where(self.integers, (budgets * (1 + 1e-9)).floor(), budgets)
        moves = torch.where(self.integers, moves.round(), moves).clamp(-budgets, budgets)
        moved = (numbers + moves).clamp(torch.minimum(self.lows, numbers), torch.maximum(self.highs, numbers))
        moved = torch.where((moved - numbers).abs() > budgets, torch.nextafter(moved, numbers), moved)
        moved = self._representable(numbers, moved)
        # Giving a move back, in part or whole, never leaves the budget or the range, and always mends a relation.
        for _ in self.relations:
            for small, large in self.relations:
                slack = (numbers[:, small] - numbers[:, large]).clamp(min=0).nan_to_num(torch.inf)
                for at, other, sign in (small, large, 1), (large, small, -1):
                    allowed = sign * (moved[:, other] - numbers[:, at]).nan_to_num(0) + slack
                    allowed = torch.where(self.integers[at], allowed.floor(), allowed).clamp(min=0)
                    limit = torch.where(
                        (slack == 0) & (allowed > 0) & ~self.integers[at],
                        moved[:, other],
                        numbers[:, at] + sign * allowed,
                    )
                    moved[:, at] = torch.where(sign * (moved[:, at] - limit) > 0, limit, moved[:, at])
            moved = self._representable(numbers, moved)
        for small, large in self.relations:
            still = moved[:, small] - moved[:, large] > (numbers[:, small] - numbers[:, large]).clamp(min=0) * (
                1 + 1e-12
            )
            moved = torch.where(still[:, None], numbers, moved)
        return moved

    def _representable(self, numbers: Tensor, moved: Tensor) -> Tensor:
        return torch.where(self.singles, rounded_inward(numbers.float(), moved).double(), moved)

    def moved_codes(self, codes: Tensor, origin: Tensor, delta: Tensor) -> Tensor:
        """The category codes after a projected δ."""
        if not self.changes:
            return codes
        top, chosen = (origin + delta)[:, self.slots].masked_fill(~self.real_slots, -1).max(2)
        return codes.index_copy(
            1, self.blocks, torch.where(top > 0.5, chosen, codes[:, self.blocks].clamp(max=MISSING))
        )


def _chain_length(relations: list[tuple[int, int]]) -> int:
    """The most relations that are linked through shared columns. A push takes so many passes to cross them all."""
    linked: list[list[tuple[int, int]]] = []
    for relation in relations:
        touching = [group for group in linked if any({*relation} & {*other} for other in group)]
        linked = [group for group in linked if group not in touching]
        linked.append([relation, *(other for group in touching for other in group)])
    return max(map(len, linked), default=0)
