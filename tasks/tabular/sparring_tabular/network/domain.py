"""The domain of table rows with whole numbers, categories and relations. The adversary is the same as for pixels."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from sparring.adversary.balls import Ball, L2Ball, Norm
from sparring.adversary.domain import Choices, Domain
from sparring_tabular.constraints.repair import repaired
from sparring_tabular.network.combinations import Options, combinations
from sparring_tabular.network.encoding import Rules

NO_CATEGORY_SCORE = 0.5  # Between a one-hot value's 0 and 1, so that projecting a valid row changes nothing.
PER_ROW, NARROW = 30_000, 25  # With more combinations in a row, only columns of at most so many values are listed.


@dataclass(frozen=True, eq=False, kw_only=True)
class RowDomain(Domain):
    """`mask` covers the numbers only. Categories have a budget of their own, which is a count."""

    rules: Rules
    numbers: Tensor
    codes: Tensor  # Of the changeable categorical columns; negative where a cell has no known category.
    free: Tensor  # Whether each of those cells may change.
    all_codes: Tensor
    attacked: Tensor  # Whether each row is of the attacked class.

    @property
    def continuous(self) -> bool:
        return False

    def ball(self, eps: Tensor | float, norm: Norm) -> Ball:
        numeric, rules = super().ball(eps, norm), self.rules
        if norm == "l2" and rules.rounds:  # A step that could never be taken must not use up the shared budget.
            down, up = (rules.widened(steps / rules.stds) for steps in rules.whole_steps(self.numbers, numeric.eps))
            least, most = torch.where(rules.whole, down, numeric.least), torch.where(rules.whole, up, numeric.most)
            numeric = L2Ball(numeric.origin, eps, least, most, numeric.mask, numeric.scale)
        return _RowBall(self, numeric)

    def select(self, rows: Tensor) -> Self:
        parts = {name: getattr(self, name)[rows] for name in ("numbers", "codes", "free", "all_codes", "attacked")}
        return replace(super().select(rows), **parts)

    def movable(self, eps: float) -> Tensor:
        return (self._numbers_free() & ~self.rules.held_still(eps)).any(1) | self.free.any(1)

    def _numbers_free(self) -> Tensor:
        assert self.mask is not None
        return self.mask[:, : self.rules.count] != 0

    def choices(self, eps: float, norm: Norm, best: Tensor, gradient: Tensor) -> Choices | None:
        rules, free = self.rules, self._numbers_free()
        down, up = (torch.where(free & rules.integers, steps, 0) for steps in rules.whole_steps(self.numbers, eps))
        moves = (free & ~rules.integers).any(0) | (up > down).any(0)
        options = Options(rules, self.numbers, down, up, self.codes, self.free, moves, eps if norm == "l2" else None)
        listed = moves & rules.integers
        if combinations(options.first_row(), listed, PER_ROW) is None:
            listed = listed & ((up - down).amax(0) < NARROW)
        room = max(PER_ROW, min(200_000, 4_000_000 // max(1, int(listed.sum()) + self.codes.shape[1])))
        found = combinations(options, listed, min(room, PER_ROW * len(free))) if listed.any() or rules.changes else None
        if found is None:
            return None
        others = moves & ~listed

        def perturbations(part: Tensor) -> tuple[Tensor, Tensor]:
            owners = found.owners[part]
            domain, delta = self.select(owners), best[owners]
            if norm == "l2" and others.any():  # What the listed moves leave of the budget goes up the gradient.
                left = (eps**2 - found.spent[part]).clamp(min=0).sqrt().float()
                rest = Domain.ball(replace(domain, mask=domain.mask * rules.widened(others)), left, norm)  # type: ignore[operator]
                delta = rest.project(rest.ascend(rest.zeros(), gradient[owners], 100 * left))
            delta[:, listed.nonzero()[:, 0]] = (found.moves[part] / rules.stds[listed]).float()
            delta[:, rules.count :] = rules.category_moves(domain.codes, found.codes[part])[:, rules.count :]
            return owners, domain.ball(eps, norm).snap(delta) if others.any() or rules.further else delta

        parts = torch.arange(len(found.owners), device=best.device).split(max(64, min(4096, 2**22 // best.shape[1])))
        return Choices(
            lambda: map(perturbations, parts), len(found.owners), room, complete=not (others.any() or rules.further)
        )


class _RowBall(Ball):
    """Numbers move in the norm's own ball. The one-hot part of δ scores each category; projection picks the best."""

    def __init__(self, domain: RowDomain, numeric: Ball) -> None:
        self.domain, self.rules, self.numeric = domain, domain.rules, numeric
        self.origin, self.eps = numeric.origin, numeric.eps

    def gaussian(self, sigma: Tensor | float) -> Tensor:
        return self.numeric.gaussian(sigma)

    def uniform(self) -> Tensor:
        noise = self.numeric.uniform()
        return self._with_scores(noise, 2 * torch.rand_like(noise)) if self.rules.changes else noise

    def ascend(self, delta: Tensor, gradient: Tensor, size: Tensor | float) -> Tensor:
        moved = self._related(self.numeric.ascend(delta, gradient, size), gradient)
        if not self.rules.changes:
            return moved
        # Scores this large outweigh the present categories, so projection takes the best changes to first order.
        slope = gradient.nan_to_num(0, 0, 0)
        return self._with_scores(moved, 1e4 * slope / slope.abs().amax(1, keepdim=True).clamp(min=1e-30))

    def propose(self, delta: Tensor, window: Tensor, signs: Tensor) -> Tensor:
        # The best whole number need not be at the end of its range.
        signs = torch.where(torch.rand_like(signs) < 0.5, signs, signs * 1.2 * torch.rand_like(signs))
        pull = window * signs.sign() * torch.rand_like(signs) * self.rules.spread
        tried = self._related(self.numeric.propose(delta, window, signs), pull)
        return self._with_scores(tried, delta + window * (2 + torch.rand_like(signs))) if self.rules.changes else tried

    def project(self, delta: Tensor) -> Tensor:
        projected, rules, codes = self.numeric.project(delta), self.rules, self.domain.codes
        if not rules.changes:
            return projected
        scores = (self.origin + delta)[:, rules.slots].masked_fill(~rules.real_slots, -torch.inf)
        present = torch.where(codes >= 0, scores.gather(2, codes.clamp(min=0)[:, :, None])[:, :, 0], NO_CATEGORY_SCORE)
        best, wanted = scores.max(2)
        if rules.new_categories:
            best, wanted = best.clamp(min=NO_CATEGORY_SCORE), wanted.masked_fill(best < NO_CATEGORY_SCORE, -1)
        top = ((best - present) * (self.domain.free & (self.eps > 0))).topk(min(rules.changes, codes.shape[1]))
        changed = torch.zeros_like(self.domain.free).scatter_(1, top.indices, top.values > 0)
        return projected + rules.category_moves(codes, torch.where(changed, wanted, codes))

    def snap(self, delta: Tensor) -> Tensor:
        rules = self.rules
        if rules.rounds:  # Towards zero, which stays within any norm's budget; the factor undoes float32's rounding.
            rounded = torch.where(rules.whole, (delta * rules.spread).mul_(1 + 1e-6).trunc_() / rules.spread, delta)
            delta = self._respent(delta, rounded) if isinstance(self.numeric, L2Ball) else rounded
        if rules.relations:
            numbers = self.domain.numbers
            moves = (rules.moved_numbers(numbers, delta, self.eps * (1 + 1e-6)) - numbers).nan_to_num(0) / rules.stds
            delta = torch.cat([moves.float(), delta[:, rules.count :]], dim=1)
        return self._repaired(delta) if rules.further else delta

    def _repaired(self, delta: Tensor) -> Tensor:
        """The δ of the nearest row that also keeps the further rules, with its derived columns."""
        domain, rules, eps = self.domain, self.rules, float(torch.as_tensor(self.eps).max())
        moved = (
            rules.moved_numbers(domain.numbers, delta, self.eps),
            rules.moved_codes(domain.all_codes, self.origin, delta),
        )
        numbers, codes, attacked = (part.cpu().numpy() for part in (domain.numbers, domain.all_codes, domain.attacked))
        reach = rules.limits.reach(numbers, codes, attacked, eps, "l2" if isinstance(self.numeric, L2Ball) else "linf")
        cells = repaired(rules.limits, reach, *(part.detach().cpu().numpy() for part in moved))
        return rules.encode(*map(torch.from_numpy, cells)).to(delta.device) - self.origin

    def _respent(self, delta: Tensor, rounded: Tensor) -> Tensor:
        """Spend the L2 length that rounding freed: on whole steps, best value first, and the rest on real numbers."""
        rules, ball = self.rules, self.numeric
        assert ball.mask is not None

        def squared_length(values: Tensor) -> Tensor:
            return (values * ball.mask / rules.scale).square().sum(1, keepdim=True)  # type: ignore[operator]

        budget, wanted = squared_length(delta).clamp(max=self.eps**2), (delta * rules.spread).abs()
        for _ in range(2):  # The second round fills the gap that a step too long for the first one left.
            taken = (rounded * rules.spread).abs().round()
            left, cost = (
                budget * (1 + 2e-6) - squared_length(rounded),
                (2 * taken + 1) / (rules.spread * rules.scale) ** 2,
            )
            possible = rules.whole & (wanted - taken > 1e-3) & (cost <= left)
            order = (wanted / (2 * taken + 1) * possible).argsort(dim=1, descending=True, stable=True)
            affordable = (cost * possible).gather(1, order).cumsum(1) <= left
            rounded = rounded + delta.sign() / rules.spread * (possible & affordable.gather(1, order.argsort(1)))
        real = rounded * ball.mask * ~rules.whole
        growth = (1 + (budget - squared_length(rounded)).clamp(min=0) / squared_length(real).clamp(min=1e-20)).sqrt()
        return torch.where(real != 0, (real * growth).clamp(min=ball.least).clamp(max=ball.most), rounded)

    def _with_scores(self, delta: Tensor, scores: Tensor) -> Tensor:
        count = self.rules.count
        return torch.cat([delta[:, :count], scores[:, count:]], dim=1)

    def _related(self, delta: Tensor, pull: Tensor) -> Tensor:
        """Where a step breaks a relation, its two sides join, and go on together the way that they pull on balance."""
        rules = self.rules
        if not rules.relations:
            return delta
        numbers, spread = self.domain.numbers, rules.spread[: rules.count]
        moves, pull = delta[:, : rules.count] * spread, pull[:, : rules.count].nan_to_num(0, 0, 0) / spread
        groups = torch.arange(rules.count, device=delta.device).expand_as(moves)
        for small, large in rules.relations * rules.chain_length:
            room = (numbers[:, large, None] - numbers[:, small, None]).clamp(min=0).nan_to_num(torch.inf).float()
            excess = (moves[:, small, None] - moves[:, large, None] - room).clamp(min=0)
            below, above = groups == groups[:, small, None], groups == groups[:, large, None]
            rises = (pull * (below | above)).sum(1, keepdim=True) > 0
            moves = moves + excess * torch.where(rises, above * 1.0, below * -1.0)
            groups = torch.where((excess > 0) & above, groups[:, small, None], groups)
        return torch.cat([moves / spread, delta[:, rules.count :]], dim=1)
