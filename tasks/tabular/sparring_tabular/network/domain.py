"""The domain of table rows with whole numbers, categories and rules. The adversary is the same as for pixels."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from sparring.adversary.balls import BALLS, Ball, L2Ball, Norm, per_example
from sparring.adversary.domain import Choices, Domain
from sparring_tabular.constraints import tolerances
from sparring_tabular.constraints.rows import Cells, Reach
from sparring_tabular.network.combinations import Combinations, DiscreteMoves, combinations
from sparring_tabular.network.rationing import RationedBall
from sparring_tabular.network.tensor_rules import TensorRules

NO_CATEGORY_SCORE = 0.5  # Between a one-hot value's 0 and 1, so that projecting a valid row changes nothing.
PER_ROW = 30_000  # Combinations.
NARROW = 25  # With more than those in a row, only columns of at most so many values are listed.


@dataclass(frozen=True, eq=False, kw_only=True)
class RowDomain(Domain):
    """`mask` covers the numbers that are there. Categories have a budget of their own, and blanks need none."""

    tensors: TensorRules
    numbers: Tensor
    codes: Tensor  # Of the changeable categorical columns; negative where a cell has no known category.
    free: Tensor  # Whether each of those cells may change.
    all_codes: Tensor
    attacked: Tensor  # Whether each row is of the attacked class.
    fillable: Tensor | None  # The blank numbers that may be filled, if there are any.

    @property
    def continuous(self) -> bool:
        return False

    def ball(self, eps: Tensor | float, norm: Norm) -> Ball:
        tensors = self.tensors
        numeric = super().ball(eps, norm) if tensors.even else self._uneven_ball(eps, norm)
        if isinstance(numeric, L2Ball) and tensors.rounds:  # A step that cannot be taken must not use up the budget.
            steps = tensors.whole_steps(self.numbers, numeric.eps)
            least = torch.where(tensors.whole, tensors.widened(steps.down / tensors.stds), numeric.least)
            most = torch.where(tensors.whole, tensors.widened(steps.up / tensors.stds), numeric.most)
            numeric = L2Ball(numeric.origin, eps, least, most, numeric.mask, numeric.scale)
        ball = _RowBall(self, numeric, norm) if self.fillable is None else _FillingBall(self, numeric, norm)
        return RationedBall(ball, tensors) if tensors.rules.is_rationed else ball

    def _uneven_ball(self, eps: Tensor | float, norm: Norm) -> Ball:
        """Each cell has its own scale, which is its longer way, and its bounds cut the shorter one."""
        tensors = self.tensors
        plain = super().ball(eps, norm)
        budgets = tensors.budgets(self.numbers, plain.eps)
        down, up = (tensors.widened(way / tensors.stds) for way in budgets)
        least = down.clamp(min=plain.least)
        most = up.clamp(max=plain.most)
        if tensors.rules.threat.prices:  # The money shapes the moves, and a repair keeps any L2 budget beside it.
            norm = "linf"
        longer = torch.maximum(-least, most) if norm == "linf" else torch.maximum(-down, up)
        scale = torch.where((longer > 0) & (plain.eps > 0), longer / plain.eps, 1.0)
        return BALLS[norm](plain.origin, eps, least, most, plain.mask, scale)

    def select(self, rows: Tensor) -> Self:
        parts = {name: getattr(self, name)[rows] for name in ("numbers", "codes", "free", "all_codes", "attacked")}
        return replace(super().select(rows), **parts, fillable=None if self.fillable is None else self.fillable[rows])

    def movable(self, eps: float) -> Tensor:
        rules = self.tensors.rules
        numbers, codes, attacked = (part.cpu().numpy() for part in (self.numbers, self.all_codes, self.attacked))
        return torch.from_numpy(rules.reach(numbers, codes, attacked, eps, "linf").movable).to(self.origin.device)

    def choices(self, eps: float, norm: Norm, best: Tensor, gradient: Tensor) -> Choices | None:
        tensors = self.tensors
        cells = self._discrete_moves(eps, norm)
        listed = cells.moving & tensors.integers
        if combinations(cells.first_row(), listed, PER_ROW) is None:
            listed = listed & ((cells.up - cells.down).amax(0) < NARROW)
        if not (listed.any() or tensors.changes):
            return None
        room = max(PER_ROW, min(200_000, 4_000_000 // max(1, int(listed.sum()) + self.codes.shape[1])))
        if (found := combinations(cells, listed, min(room, PER_ROW * len(self.numbers)))) is None:
            return None
        others = cells.moving & ~listed
        complete = not (others.any() or tensors.needs_repair or (self.fillable is not None and self.fillable.any()))

        def perturbations(entries: Tensor) -> tuple[Tensor, Tensor]:
            some = found.at(entries)
            domain = self.select(some.owners)
            delta = best[some.owners]
            if norm == "l2" and others.any():
                delta = domain._rest_of_the_budget(some, others, eps, gradient[some.owners])
            delta[:, listed.nonzero()[:, 0]] = (some.moves / tensors.stds[listed]).float()
            delta[:, tensors.count :] = tensors.category_moves(domain.codes, some.codes)[:, tensors.count :]
            if domain.fillable is not None:
                delta = tensors.blanks.copied(delta, best[some.owners], domain.fillable)
            return some.owners, delta if complete else domain.ball(eps, norm).snap(delta)

        at_once = max(64, min(4096, 2**22 // best.shape[1]))
        parts = torch.arange(len(found.owners), device=best.device).split(at_once)
        return Choices(lambda: map(perturbations, parts), len(found.owners), room, complete=complete)

    def _discrete_moves(self, eps: float, norm: Norm) -> DiscreteMoves:
        tensors = self.tensors
        assert self.mask is not None
        free = self.mask[:, : tensors.count] != 0
        down, up = (torch.where(free & tensors.integers, steps, 0) for steps in tensors.whole_steps(self.numbers, eps))
        moving = (free & ~tensors.integers).any(0) | (up > down).any(0)
        radius = eps if norm == "l2" and tensors.even else None
        return DiscreteMoves(tensors, self.numbers, down, up, self.codes, self.free, moving, radius)

    def _rest_of_the_budget(self, listed: Combinations, others: Tensor, eps: float, gradient: Tensor) -> Tensor:
        """What the listed moves leave of an L2 budget goes up the gradient, in the `others` columns."""
        assert self.mask is not None
        left = (eps**2 - listed.spent).clamp(min=0).sqrt().float()
        ball = Domain.ball(replace(self, mask=self.mask * self.tensors.widened(others)), left, "l2")
        return ball.project(ball.ascend(ball.zeros(), gradient, 100 * left))


class _RowBall(Ball):
    """Numbers move in the norm's own ball. The one-hot part of δ scores each category; projection picks the best."""

    def __init__(self, domain: RowDomain, numeric: Ball, norm: Norm) -> None:
        self.domain = domain
        self.norm = norm
        self.tensors = domain.tensors
        self.numeric = numeric
        self.origin = numeric.origin
        self.eps = numeric.eps

    def gaussian(self, sigma: Tensor | float) -> Tensor:
        return self.numeric.gaussian(sigma)

    def uniform(self) -> Tensor:
        noise = self.numeric.uniform()
        return self._with_scores(noise, 2 * torch.rand_like(noise)) if self.tensors.changes else noise

    def ascend(self, delta: Tensor, gradient: Tensor, size: Tensor | float) -> Tensor:
        moved = self._related(self.numeric.ascend(delta, gradient, size), gradient)
        if not self.tensors.changes:
            return moved
        # Scores this large outweigh the present categories, so projection takes the best changes to first order.
        slope = gradient.nan_to_num(0, 0, 0)
        return self._with_scores(moved, 1e4 * slope / slope.abs().amax(1, keepdim=True).clamp(min=1e-30))

    def propose(self, delta: Tensor, window: Tensor, signs: Tensor) -> Tensor:
        # The best whole number need not be at the end of its range.
        signs = torch.where(torch.rand_like(signs) < 0.5, signs, signs * 1.2 * torch.rand_like(signs))
        pull = window * signs.sign() * torch.rand_like(signs) * self.tensors.spread
        tried = self._related(self.numeric.propose(delta, window, signs), pull)
        if not self.tensors.changes:
            return tried
        return self._with_scores(tried, delta + window * (2 + torch.rand_like(signs)))

    def project(self, delta: Tensor) -> Tensor:
        projected = self.numeric.project(delta)
        tensors = self.tensors
        if not tensors.changes:
            return projected
        codes = self.domain.codes
        scores = (self.origin + delta)[:, tensors.slots].masked_fill(~tensors.real_slots, -torch.inf)
        present = torch.where(codes >= 0, scores.gather(2, codes.clamp(min=0)[:, :, None])[:, :, 0], NO_CATEGORY_SCORE)
        best, wanted = scores.max(2)
        none_is_best = tensors.takes_none & (best < NO_CATEGORY_SCORE)
        gains = (best.masked_fill(none_is_best, NO_CATEGORY_SCORE) - present) * (self.domain.free & (self.eps > 0))
        top = gains.topk(min(tensors.changes, codes.shape[1]))
        changed = torch.zeros_like(self.domain.free).scatter_(1, top.indices, top.values > 0)
        after = torch.where(changed, wanted.masked_fill(none_is_best, -1), codes)
        return projected + tensors.category_moves(codes, after)

    def snap(self, delta: Tensor) -> Tensor:
        delta = self.rounded(delta)
        return self._repaired(delta) if self.tensors.needs_repair else delta

    def rounded(self, delta: Tensor) -> Tensor:
        """With whole numbers whole, and pairs kept."""
        tensors = self.tensors
        if tensors.rounds:  # Towards zero, which stays within any norm's budget; the factor undoes float32's rounding.
            steps = (delta * tensors.spread).mul_(1 + tolerances.SINGLE_BUDGET).trunc_()
            rounded = torch.where(tensors.whole, steps / tensors.spread, delta)
            delta = self._respent(delta, rounded) if isinstance(self.numeric, L2Ball) else rounded
        if tensors.pairs:
            numbers = self.domain.numbers
            moved = tensors.moved_numbers(numbers, delta, self.eps * (1 + tolerances.SINGLE_BUDGET))
            moves = (moved - numbers).nan_to_num(0) / tensors.stds
            delta = torch.cat([moves.float(), delta[:, tensors.count :]], dim=1)
        return delta

    def _moved_numbers(self, delta: Tensor) -> Tensor:
        return self.tensors.moved_numbers(self.domain.numbers, delta, self.eps)

    def _repaired(self, delta: Tensor) -> Tensor:
        """The δ of the nearest row that keeps every rule, with its derived columns."""
        return self.encoded(self.tensors.rules.repaired(self.row_reach, *self.decoded(delta)))

    @cached_property
    def row_reach(self) -> Reach:
        """At the greatest ε of these rows, but with each one's own money."""
        domain = self.domain
        rules = self.tensors.rules
        eps = torch.as_tensor(self.eps, dtype=torch.float64).flatten().cpu().numpy()
        numbers, codes, attacked = (part.cpu().numpy() for part in (domain.numbers, domain.all_codes, domain.attacked))
        reach = rules.reach(numbers, codes, attacked, float(eps.max()), self.norm)
        prices = rules.cells.prices
        return reach if prices is None else replace(reach, spend=np.broadcast_to(prices.spend_at(eps), len(numbers)))

    def decoded(self, delta: Tensor) -> Cells:
        """The rows that a projected δ stands for, before any repair."""
        numbers = self._moved_numbers(delta).detach()
        codes = self.tensors.moved_codes(self.domain.all_codes, self.origin, delta)
        return Cells(numbers.cpu().numpy(), codes.cpu().numpy())

    def encoded(self, cells: Cells) -> Tensor:
        """The δ of these versions of the rows."""
        return self.tensors.encode(*map(torch.from_numpy, cells)).to(self.origin.device) - self.origin

    def _respent(self, delta: Tensor, rounded: Tensor) -> Tensor:
        """Spend the L2 length that rounding freed: on whole steps, best value first, and the rest on real numbers."""
        tensors = self.tensors
        ball = self.numeric
        mask = ball.mask
        assert mask is not None
        scale = tensors.scale if ball.scale is None else ball.scale

        def squared_length(values: Tensor) -> Tensor:
            return (values * mask / scale).square().sum(1, keepdim=True)

        budget = squared_length(delta).clamp(max=self.eps**2)
        wanted = (delta * tensors.spread).abs()
        for _ in range(2):  # The second round fills the gap that a step too long for the first one left.
            taken = (rounded * tensors.spread).abs().round()
            left = budget * (1 + tolerances.RADIUS) - squared_length(rounded)
            cost = (2 * taken + 1) / (tensors.spread * scale) ** 2
            possible = tensors.whole & (wanted - taken > 1e-3) & (cost <= left)
            order = (wanted / (2 * taken + 1) * possible).argsort(dim=1, descending=True, stable=True)
            affordable = (cost * possible).gather(1, order).cumsum(1) <= left
            rounded = rounded + delta.sign() / tensors.spread * (possible & affordable.gather(1, order.argsort(1)))
        real = rounded * mask * ~tensors.whole
        growth = (1 + (budget - squared_length(rounded)).clamp(min=0) / squared_length(real).clamp(min=1e-20)).sqrt()
        return torch.where(real != 0, (real * growth).clamp(min=ball.least).clamp(max=ball.most), rounded)

    def _with_scores(self, delta: Tensor, scores: Tensor) -> Tensor:
        count = self.tensors.count
        return torch.cat([delta[:, :count], scores[:, count:]], dim=1)

    def _related(self, delta: Tensor, pull: Tensor) -> Tensor:
        """Where a step breaks a pair, its two sides join, and go on together the way that they pull on balance."""
        tensors = self.tensors
        if not tensors.pairs:
            return delta
        numbers = self.domain.numbers
        spread = tensors.spread[: tensors.count]
        moves = delta[:, : tensors.count] * spread
        pull = pull[:, : tensors.count].nan_to_num(0, 0, 0) / spread
        groups = torch.arange(tensors.count, device=delta.device).expand_as(moves)
        for small, large in tensors.pairs * tensors.chain_length:
            room = (numbers[:, large, None] - numbers[:, small, None]).clamp(min=0).nan_to_num(torch.inf).float()
            excess = (moves[:, small, None] - moves[:, large, None] - room).clamp(min=0)
            below = groups == groups[:, small, None]
            above = groups == groups[:, large, None]
            rises = (pull * (below | above)).sum(1, keepdim=True) > 0
            moves = moves + excess * torch.where(rises, above * 1.0, below * -1.0)
            groups = torch.where((excess > 0) & above, groups[:, small, None], groups)
        return torch.cat([moves / spread, delta[:, tensors.count :]], dim=1)


class _FillingBall(_RowBall):
    """The same, for rows with blanks that can be filled. Each operation leaves those to `BlankFills`."""

    def __init__(self, domain: RowDomain, numeric: Ball, norm: Norm) -> None:
        super().__init__(domain, numeric, norm)
        assert domain.fillable is not None
        self.blanks = domain.tensors.blanks
        self.fillable = domain.fillable & (self.eps > 0)

    def uniform(self) -> Tensor:
        return self.blanks.drawn(super().uniform(), self.fillable)

    def ascend(self, delta: Tensor, gradient: Tensor, size: Tensor | float) -> Tensor:
        share = per_example(size, delta) / torch.as_tensor(self.eps).clamp(min=1e-30)
        return self.blanks.ascended(super().ascend(delta, gradient, size), delta, gradient, share, self.fillable)

    def propose(self, delta: Tensor, window: Tensor, signs: Tensor) -> Tensor:
        source = torch.where(window, self.blanks.drawn(delta, self.fillable), delta)
        return self.blanks.copied(super().propose(delta, window, signs), source, self.fillable)

    def project(self, delta: Tensor) -> Tensor:
        return self.blanks.copied(super().project(delta), delta, self.fillable)

    def rounded(self, delta: Tensor) -> Tensor:
        numbers = super().rounded(self.blanks.cleared(delta, self.fillable))
        return self.blanks.copied(numbers, delta, self.fillable)

    def snap(self, delta: Tensor) -> Tensor:
        """A filled cell may need rounding, and takes part in relations that its blank did not."""
        delta = self.rounded(delta)
        tensors = self.tensors
        return self._repaired(delta) if tensors.needs_repair or tensors.pairs or tensors.rounds else delta

    def _moved_numbers(self, delta: Tensor) -> Tensor:
        return self.blanks.numbers(super()._moved_numbers(delta), delta, self.fillable)
