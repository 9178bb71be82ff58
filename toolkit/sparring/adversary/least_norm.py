"""The smallest perturbation that changes each example's class.

Each step takes a steepest step within a ball. It then scales δ, and the ball with it, to where the linearised lead of
a rival class is zero. So δ slides along the decision boundary towards the clean input, and on a linear model one step
finds the answer. Rivals that are about equally near are all tried for a few steps, and the nearest go on.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from sparring.adversary.balls import Ball, Norm, per_example, total, where_example
from sparring.adversary.domain import Domain
from sparring.adversary.gradients import input_gradient

RIVALS = 9  # The likeliest other classes, whose distance is estimated.
WORTH_TRYING = 1.3  # Times the nearest rival's estimate, from the clean input's gradients;
WORTH_FINISHING = 1.05  # and times its radius, after `TRIAL_STEPS`.
TRIAL_STEPS = 3
STEPS = {"linf": 16, "l2": 9, "l1": 60}  # L1 must also find which few elements to move.
LANDING_STEPS = 10  # At most, along δ itself, to end just past the boundary.
JUST_PAST = 5e-5  # As a share of the distance.
OUT_OF_REACH = 1.25  # Times the limit, after `TRIAL_STEPS`.
MOMENTUM = 0.5
DUALS: dict[Norm, Norm] = {"linf": "l1", "l2": "l2", "l1": "linf"}

Leads = Callable[[Tensor, Tensor], Tensor]
"""Maps (δ, rows of the domain) to each class's lead over the label, [rows, classes]. The label's own is -inf."""


def size_of(delta: Tensor, norm: Norm, scale: Tensor | None) -> Tensor:
    """The length of each example's δ, in the unit of ε."""
    if scale is not None:
        delta = delta / scale.clamp(min=1e-30)
    order = float(norm.removeprefix("l"))
    return torch.linalg.vector_norm(delta[..., None], order, tuple(range(1, delta.ndim + 1)))


@dataclass
class _Descents:
    """One row for each pair of an example and a rival class. `direction` is a running mean of the gradients."""

    rows: Tensor
    rivals: Tensor
    radius: Tensor
    delta: Tensor
    direction: Tensor

    def select(self, some: Tensor) -> "_Descents":
        return _Descents(**{name: part[some] for name, part in vars(self).items()})

    @classmethod
    def joined(cls, parts: list["_Descents"]) -> "_Descents":
        return cls(**{name: torch.cat([getattr(part, name) for part in parts]) for name in vars(parts[0])})


class LeastNorm:
    """Looks for evasions up to the size `limit`.

    Attributes:
        delta: each example's smallest evasion so far.
        size: of that, or infinity.
        sloped: whether the example has a gradient to follow.
    """

    def __init__(self, leads: Leads, domain: Domain, norm: Norm, limit: float) -> None:
        self.leads = leads
        self.domain = domain
        self.norm = norm
        self.limit = limit
        self.delta = torch.zeros_like(domain.origin, dtype=torch.float32)
        self.size = self.delta.new_full(self.delta.shape[:1], torch.inf)
        self.sloped = torch.zeros_like(self.size, dtype=torch.bool)

    def from_clean(self) -> None:
        trials = self._nearest_rivals()
        tried = [self._descended(part, range(TRIAL_STEPS)) for part in self._in_batches(trials)]
        if tried:
            trials = _Descents.joined(tried)
            nearest = self._least_by_example(trials.rows, trials.radius)
            promising = trials.radius <= (WORTH_FINISHING * nearest).clamp(max=OUT_OF_REACH * self.limit)
            self._finish(trials.select(promising))

    def from_evasions(self, rows: Tensor, delta: Tensor) -> None:
        """Start from perturbations that already change the class."""
        with torch.no_grad():
            rivals = self.leads(delta, rows).argmax(1)
        radius = size_of(delta, self.norm, self.domain.select(rows).scale)
        self._finish(_Descents(rows, rivals, radius, delta, torch.zeros_like(delta)))

    def _nearest_rivals(self) -> _Descents:
        """By their distances from the clean input, were the model linear."""
        everyone = torch.arange(len(self.size), device=self.size.device)
        ball = self.domain.ball(self.limit, self.norm)
        start = ball.project(1e-4 * ball.uniform()).requires_grad_()  # A clean input often sits on a kink.
        with torch.enable_grad():
            leads = self.leads(start, everyone)
            likeliest = leads.topk(min(RIVALS, leads.shape[1] - 1))
            gradients = _gradients(likeliest.values.unbind(1), start)
            reach = 1.0 if ball.reach is None else ball.reach
            slopes = torch.stack([size_of(each * reach, DUALS[self.norm], None) for each in gradients], dim=1)
        self.sloped = (slopes > 0).any(1)
        distances = (-likeliest.values.detach() / slopes).clamp(min=1e-6 * self.limit)
        is_near = (slopes > 0) & (distances <= WORTH_TRYING * distances.nan_to_num(torch.inf).amin(1, keepdim=True))
        rows, ranks = is_near.nonzero().T
        delta = start.detach()[rows]
        radius = distances[rows, ranks].clamp(max=2 * self.limit)
        return _Descents(rows, likeliest.indices[rows, ranks], radius, delta, torch.zeros_like(delta))

    def _finish(self, descents: _Descents) -> None:
        for part in self._in_batches(descents):
            self._land(self._descended(part, range(TRIAL_STEPS, STEPS[self.norm])))

    def _in_batches(self, descents: _Descents) -> list[_Descents]:
        """No pass holds more examples than the domain does."""
        places = torch.arange(len(descents.rows), device=descents.rows.device)
        return [descents.select(some) for some in places.split(len(self.size)) if len(some)]

    def _descended(self, descents: _Descents, steps: range) -> _Descents:
        domain = self.domain.select(descents.rows)
        bounds = domain.ball(self.limit, self.norm)
        if self.norm == "l2":  # To project and then cut to the bounds comes to the same point, in half the time.
            domain = replace(domain, lower=None, upper=None)
        for step in steps:
            lead, gradient = self._probed(descents)
            descents.direction = gradient.add(descents.direction, alpha=MOMENTUM)
            share = 2 * (1 - step / STEPS[self.norm]) ** 2  # The first step can cross the whole ball.
            ball = domain.ball(descents.radius, self.norm)
            moved = ball.project(ball.ascend(descents.delta, descents.direction, share * descents.radius))
            moved = moved.clamp_(min=bounds.least).clamp_(max=bounds.most)
            self._scale(descents, bounds, moved, _to_boundary(lead, gradient, descents.delta, moved))
        return descents

    def _land(self, descents: _Descents) -> None:
        """Newton's method along δ, which aims a little further past the boundary each time that it falls short."""
        for step in range(LANDING_STEPS):
            lead, gradient = self._probed(descents)
            bounds = self.domain.select(descents.rows).ball(self.limit, self.norm)
            delta = descents.delta
            is_stuck = (delta <= bounds.least) | (delta >= bounds.most)
            free = where_example(lead > 0, delta, delta.masked_fill(is_stuck, 0))
            beyond = JUST_PAST * 2**step
            self._scale(descents, bounds, delta, _to_boundary(lead, gradient, free, free) + beyond)
            descents = descents.select(descents.radius < (1 - beyond) * self.size[descents.rows])
            if len(descents.rows) == 0:
                return

    def _scale(self, descents: _Descents, ball: Ball, delta: Tensor, factor: Tensor) -> None:
        """Of the ball, only the domain's bounds and scale count."""
        size = size_of(delta, self.norm, ball.scale)
        factor = factor.minimum(2 * self.limit / size)
        descents.radius = size * factor
        descents.delta = (delta * per_example(factor, delta)).clamp_(min=ball.least).clamp_(max=ball.most)

    def _probed(self, descents: _Descents) -> tuple[Tensor, Tensor]:
        """Each rival's lead and its gradient. A δ at which any class leads is kept, if it is its example's least."""
        delta = descents.delta.detach().requires_grad_()
        with torch.enable_grad():
            leads = self.leads(delta, descents.rows)
            lead = leads.gather(1, descents.rivals[:, None])[:, 0]
            gradient = input_gradient(lead, delta).nan_to_num(0, 0, 0)
        fooled = (leads.detach() > 0).any(1).nonzero()[:, 0]
        self._keep(descents.rows[fooled], descents.delta[fooled])
        return lead.detach(), gradient

    def _keep(self, rows: Tensor, delta: Tensor) -> None:
        sizes = size_of(delta, self.norm, self.domain.select(rows).scale)
        is_least = (sizes == self._least_by_example(rows, sizes)) & (sizes < self.size[rows])
        for place in is_least.nonzero()[:, 0].tolist():  # One at a time, as two rivals may tie.
            self.size[rows[place]] = sizes[place]
            self.delta[rows[place]] = delta[place]

    def _least_by_example(self, rows: Tensor, values: Tensor) -> Tensor:
        """For each entry, the least of those with the same row."""
        return torch.full_like(self.size, torch.inf).scatter_reduce(0, rows, values, "amin")[rows]


def _gradients(leads: tuple[Tensor, ...], delta: Tensor) -> Iterator[Tensor]:
    """Of several results of one pass, one after another."""
    for lead in leads:
        yield input_gradient(lead, delta, keep_graph=True).nan_to_num(0, 0, 0)


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return total(first * second).flatten()


def _to_boundary(lead: Tensor, gradient: Tensor, delta: Tensor, moved: Tensor) -> Tensor:
    """The multiple of `moved` at which a lead, linearised at `delta`, is zero. It is trusted from a half to two."""
    slope = _dot(gradient, moved)
    factor = (_dot(gradient, delta) - lead) / slope
    return torch.where(slope > 0, factor, torch.where(lead > 0, 0.9, 2.0)).nan_to_num(1.0).clamp(0.5, 2.0)
