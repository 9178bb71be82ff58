"""Attacks for evaluation. They keep each example's best point, and drop an example as soon as it is done.

Each takes a probe, which maps (δ, rows) to a loss and a score for those rows of the domain. The attack raises the loss.
The score is -1 at the clean input and above 0 once the attacker has won, so 1 + score is the share of the way gone.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from sparring.adversary.balls import Ball, Norm, normal_like, total, where_example
from sparring.adversary.domain import Domain
from sparring.adversary.gradients import input_gradient

OFF_CENTRE = 1e-3  # How far from the clean input APGD starts, as a share of the budget.


class Probed(NamedTuple):
    loss: Tensor
    score: Tensor


Probe = Callable[[Tensor, Tensor], Probed]


def averaged(probe: Probe, draws: int) -> Probe:
    """For a random model: the mean over several draws (Athalye et al., 2018), with the memory of one."""

    def mean(delta: Tensor, rows: Tensor) -> Probed:
        losses = []
        scores = []
        gradient = torch.zeros_like(delta)
        for _ in range(draws):
            point = delta.detach().requires_grad_(delta.requires_grad)
            drawn = probe(point, rows)
            if delta.requires_grad:
                gradient += input_gradient(drawn.loss, point).nan_to_num(0, 0, 0) / draws
            losses.append(drawn.loss.detach())
            scores.append(drawn.score)
        with_that_gradient = total(gradient * (delta - delta.detach())).flatten()  # Its value is zero.
        return Probed(torch.stack(losses).mean(0) + with_that_gradient, torch.stack(scores).mean(0))

    return mean


@dataclass
class Found:
    """Each example's best point, its score, and whether any gradient on the way was not zero."""

    delta: Tensor
    score: Tensor
    sloped: Tensor

    @classmethod
    def nothing(cls, domain: Domain) -> "Found":
        delta = torch.zeros_like(domain.origin, dtype=torch.float32)
        score = delta.new_full(delta.shape[:1], -torch.inf)
        return cls(delta, score, torch.zeros_like(score, dtype=torch.bool))

    def offer(self, rows: Tensor, delta: Tensor, score: Tensor) -> None:
        better = (score > self.score[rows]).nonzero()[:, 0]
        self.delta[rows[better]] = delta.detach()[better]
        self.score[rows[better]] = score.detach()[better]


def _reviews(steps: int) -> dict[int, int]:
    """The steps at which APGD reviews its step size, each with the length of the interval that it ends."""
    reviews = {}
    at = 0
    share = 0.22
    while at < steps:
        length = max(2, round(share * steps))
        at += length
        reviews[at] = length
        share = max(share - 0.03, 0.06)
    return reviews


@dataclass
class _Climb:
    """APGD's state, with one row for each example that is still going."""

    rows: Tensor
    delta: Tensor
    previous: Tensor  # The point before, for the momentum.
    size: Tensor  # Of a step.
    last_loss: Tensor
    rises: Tensor  # Of the loss, since the last review.
    peak: Tensor  # The point of the highest loss.
    peak_gradient: Tensor
    peak_loss: Tensor
    peak_loss_at_review: Tensor
    halved: Tensor  # At the last review.

    @classmethod
    def starting(cls, delta: Tensor, size: float) -> "_Climb":
        no_loss = delta.new_full(delta.shape[:1], -torch.inf)
        return cls(
            rows=torch.arange(len(delta), device=delta.device),
            delta=delta,
            previous=delta,
            size=torch.full_like(no_loss, size),
            last_loss=-no_loss,  # So that the first loss is no rise.
            rises=torch.zeros_like(no_loss),
            peak=delta,
            peak_gradient=delta,
            peak_loss=no_loss,
            peak_loss_at_review=no_loss,
            halved=torch.ones_like(no_loss, dtype=torch.bool),
        )

    def select(self, some: Tensor) -> "_Climb":
        return _Climb(**{name: part[some] for name, part in vars(self).items()})

    def note(self, loss: Tensor, gradient: Tensor) -> None:
        higher = loss > self.peak_loss
        self.rises = self.rises + (loss > self.last_loss)
        self.last_loss = loss
        self.peak_loss = torch.maximum(self.peak_loss, loss)
        self.peak = where_example(higher, self.delta, self.peak)
        self.peak_gradient = where_example(higher, gradient, self.peak_gradient)

    def review(self, interval: int, gradient: Tensor) -> Tensor:
        """Where the climb oscillates or has stalled, halve the step and go back to the peak. Returns the gradient."""
        oscillates = self.rises <= 0.75 * interval
        stalled = ~self.halved & (self.peak_loss <= self.peak_loss_at_review)
        self.halved = oscillates | stalled
        self.size = torch.where(self.halved, self.size / 2, self.size)
        self.rises = torch.zeros_like(self.rises)
        self.peak_loss_at_review = self.peak_loss
        self.delta = where_example(self.halved, self.peak, self.delta)
        self.previous = where_example(self.halved, self.peak, self.previous)
        return where_example(self.halved, self.peak_gradient, gradient)

    def step(self, ball: Ball, gradient: Tensor, *, momentum: bool) -> None:
        moved = ball.project(ball.ascend(self.delta, gradient, self.size))
        if momentum:
            moved = ball.project(self.delta + 0.75 * (moved - self.delta) + 0.25 * (self.delta - self.previous))
        self.previous = self.delta
        self.delta = moved


def _near_clean(domain: Domain, ball: Ball) -> Tensor:
    """Clean inputs often sit on a kink, as silence does under a magnitude. There the gradient is zero or NaN."""
    return OFF_CENTRE * ball.uniform() if domain.continuous else ball.zeros()


def _without_gaps(gradient: Tensor) -> Tensor:
    """An element whose gradient is NaN moves at random, to where it may have one."""
    if not gradient.sum().isnan():
        return gradient
    known = gradient.nan_to_num(0, 0, 0)
    typical = total(known.abs()) / known[0].numel()
    return torch.where(gradient.isnan(), normal_like(gradient) * typical.clamp(min=1e-20), gradient)


def apgd(
    probe: Probe,
    domain: Domain,
    *,
    eps: float,
    norm: Norm,
    steps: int,
    start: Tensor | None = None,
    step_size: float | None = None,
    goal: float = 0.0,
    hopeless: float = -torch.inf,
) -> Found:
    """APGD (Croce and Hein, 2020), or plain PGD if `step_size` fixes the step.

    An example stops when its score passes `goal`, or is still below `hopeless` after three steps.
    """
    found = Found.nothing(domain)
    ball = domain.ball(eps, norm)
    adaptive = step_size is None
    reviews = _reviews(steps) if adaptive else {}
    start = _near_clean(domain, ball) if start is None else start
    climb = _Climb.starting(ball.project(start), 2 * eps if step_size is None else step_size)

    for step in range(steps + 1):
        point = ball.snap(climb.delta).detach().requires_grad_(step < steps)
        with torch.set_grad_enabled(step < steps):
            loss, score = probe(point, climb.rows)
        found.offer(climb.rows, point, score)
        if step == steps:
            break
        gradient = input_gradient(loss, point)
        found.sloped[climb.rows] |= (gradient.abs() > 0).reshape(len(point), -1).any(1)
        gradient = _without_gaps(gradient)

        if adaptive:
            climb.note(loss.detach(), gradient)
        if step in reviews:
            gradient = climb.review(reviews[step], gradient)
        climb.step(ball, gradient, momentum=adaptive and step > 0)

        best = found.score[climb.rows]
        least = hopeless if step >= 3 else -torch.inf
        going = ((best <= goal) & (best >= least)).nonzero()[:, 0]
        if len(going) == 0:
            break
        if len(going) < len(climb.rows):
            climb = climb.select(going)
            ball = domain.select(climb.rows).ball(eps, norm)
    return found


class _Patch(NamedTuple):
    window: Tensor
    signs: Tensor


def _patch(delta: Tensor, query: int) -> _Patch:
    """Where a query changes δ, and to which signs: stripes and then squares in images, scattered elements otherwise."""
    share = 0.8 / (1 + query / 5) ** 0.85
    if delta.ndim != 4:
        share = 1.0 if query == 0 else max(share / 2, 1.5 / delta[0].numel())
        return _Patch(torch.rand_like(delta) < share, torch.randn_like(delta).sign())
    count, channels, height, width = delta.shape
    side = min(height, width, max(1, round(math.sqrt(share * height * width))))
    top = int(torch.randint(height - side + 1, ()))
    left = int(torch.randint(width - side + 1, ()))
    window = torch.full((height, width), query == 0, device=delta.device)
    window[top : top + side, left : left + side] = True
    stripes = width if query == 0 else 1
    return _Patch(window, torch.randn(count, channels, 1, stripes, device=delta.device).sign())


@torch.no_grad()
def random_search(
    probe: Probe,
    domain: Domain,
    *,
    eps: float,
    norm: Norm,
    queries: range,
    start: Tensor | None = None,
    goal: float = 0.0,
) -> Found:
    """Gradient-free search after the Square attack (Andriushchenko et al., 2020). An example stops past `goal`.

    Patches shrink as the query number grows, so a later range with the last result as `start` continues a search.
    """
    found = Found.nothing(domain)
    ball = domain.ball(eps, norm)
    rows = torch.arange(len(found.score), device=found.score.device)
    delta = ball.zeros() if start is None else start
    score = found.score.clone() if start is None else probe(delta, rows).score
    for query in queries:
        patch = _patch(delta, query)
        tried = ball.snap(ball.project(ball.propose(delta, patch.window, patch.signs)))
        tried_score = probe(tried, rows).score
        accept = tried_score >= score  # Ties move on, which carries the search across plateaus.
        delta = where_example(accept, tried, delta)
        score = torch.where(accept, tried_score, score)
        going = (score <= goal).nonzero()[:, 0]
        if len(going) < len(rows):
            found.offer(rows, delta, score)
            if len(going) == 0:
                return found
            rows = rows[going]
            delta = delta[going]
            score = score[going]
            ball = domain.select(rows).ball(eps, norm)
    found.offer(rows, delta, score)
    return found
