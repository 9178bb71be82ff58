"""The domain of table rows with whole numbers, categories and relations. The adversary is the same as for pixels."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from sparring.adversary.balls import Ball, Norm
from sparring.adversary.domain import Domain
from sparring_tabular.rules import Rules


@dataclass(frozen=True, eq=False, kw_only=True)
class RowDomain(Domain):
    """`mask` covers the numbers only. Categories have a budget of their own, which is a count."""

    rules: Rules
    numbers: Tensor
    codes: Tensor  # Of the changeable categorical columns; -1 where this cell cannot change.

    @property
    def continuous(self) -> bool:
        return False

    def ball(self, eps: Tensor | float, norm: Norm) -> Ball:
        return _RowBall(self, super().ball(eps, norm))

    def select(self, rows: Tensor) -> Self:
        return replace(super().select(rows), numbers=self.numbers[rows], codes=self.codes[rows])

    def movable(self, eps: float) -> Tensor:
        assert self.mask is not None
        free = self.mask[:, : self.rules.count] * ~self.rules.held_still(eps)
        return (free != 0).any(1) | ((self.codes >= 0).any(1) & (self.rules.changes > 0))


class _RowBall(Ball):
    """Numbers move in the norm's own ball. Before projection, δ's one-hot part is a wish for each category."""

    def __init__(self, domain: RowDomain, numeric: Ball) -> None:
        self.domain, self.rules, self.numeric, self.origin, self.eps = (
            domain,
            domain.rules,
            numeric,
            numeric.origin,
            numeric.eps,
        )

    def gaussian(self, sigma: Tensor | float) -> Tensor:
        return self.numeric.gaussian(sigma)

    def uniform(self) -> Tensor:
        noise = self.numeric.uniform()
        return self._wishing(noise, 2 * torch.rand_like(noise)) if self.rules.changes else noise

    def ascend(self, delta: Tensor, gradient: Tensor, size: Tensor | float) -> Tensor:
        moved = self._related(self.numeric.ascend(delta, gradient, size), gradient)
        if not self.rules.changes:
            return moved
        # Wishes this strong outweigh the present categories, so projection takes the best changes to first order.
        slope = gradient.nan_to_num(0, 0, 0)
        return self._wishing(moved, 1e4 * slope / slope.abs().amax(1, keepdim=True).clamp(min=1e-30))

    def propose(self, delta: Tensor, window: Tensor, signs: Tensor) -> Tensor:
        # The best whole number need not be at the end of its range.
        signs = torch.where(torch.rand_like(signs) < 0.5, signs, signs * 1.2 * torch.rand_like(signs))
        tried = self._related(
            self.numeric.propose(delta, window, signs), window * torch.rand_like(signs) * self.rules.spread
        )
        return self._wishing(tried, delta + window * (2 + torch.rand_like(signs))) if self.rules.changes else tried

    def project(self, delta: Tensor) -> Tensor:
        projected, rules = self.numeric.project(delta), self.rules
        if not rules.changes:
            return projected
        codes = self.domain.codes
        wishes = (self.origin + delta)[:, rules.slots].masked_fill(~rules.real_slots, -torch.inf)
        best, wanted = wishes.max(2)
        gains = (best - wishes.gather(2, codes.clamp(min=0)[:, :, None])[:, :, 0]) * ((codes >= 0) & (self.eps > 0))
        top = gains.topk(min(rules.changes, gains.shape[1]))
        changed = torch.zeros_like(gains).scatter_(1, top.indices, (top.values > 0).float())
        first = rules.slots[:, 0]
        return projected.scatter_add(1, first + wanted, changed).scatter_add_(1, first + codes.clamp(min=0), -changed)

    def snap(self, delta: Tensor) -> Tensor:
        rules = self.rules
        if rules.rounds:  # Towards zero, which stays within any norm's budget; the factor undoes float32's rounding.
            delta = torch.where(rules.whole, (delta * rules.spread).mul_(1 + 1e-6).trunc_() / rules.spread, delta)
        if rules.relations:
            numbers = self.domain.numbers
            moves = (rules.moved_numbers(numbers, delta, self.eps * (1 + 1e-6)) - numbers).nan_to_num(0) / rules.stds
            delta = torch.cat([moves.float(), delta[:, rules.count :]], dim=1)
        return delta

    def _wishing(self, delta: Tensor, wishes: Tensor) -> Tensor:
        count = self.rules.count
        return torch.cat([delta[:, :count], wishes[:, count:]], dim=1)

    def _related(self, delta: Tensor, pull: Tensor) -> Tensor:
        """Where a step breaks a relation, the column with the weaker pull per unit follows the other."""
        numbers, spread = self.domain.numbers, self.rules.spread
        for small, large in self.rules.relations:
            room = (numbers[:, large] - numbers[:, small]).clamp(min=0).nan_to_num(torch.inf).float()
            excess = (delta[:, small] * spread[small] - delta[:, large] * spread[large] - room).clamp(min=0)
            leads = pull[:, small].abs() / spread[small] > pull[:, large].abs() / spread[large]
            delta[:, large] += excess * leads / spread[large]
            delta[:, small] -= excess * ~leads / spread[small]
        return delta
