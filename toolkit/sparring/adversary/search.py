"""Attacks for evaluation. They keep each example's best point, and drop an example as soon as it is done.

Each takes a probe, which maps (δ, rows) to a loss and a score for those rows of the domain. The attack raises the loss.
The score is -1 at the clean input and above 0 once the attacker has won, so 1 + score is the share of the way gone.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from sparring.adversary.balls import Norm
from sparring.adversary.domain import Domain
from sparring.adversary.gradients import input_gradient

Probe = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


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
        self.delta[rows[better]], self.score[rows[better]] = delta.detach()[better], score.detach()[better]


def _where(condition: Tensor, chosen: Tensor, other: Tensor) -> Tensor:
    return torch.where(condition.view(-1, *[1] * (chosen.ndim - 1)), chosen, other)


def _checks(steps: int) -> dict[int, int]:
    """The steps at which APGD reviews its step size, each with the length of the interval that it ends."""
    checks, at, share = {}, 0, 0.22
    while at < steps:
        length = max(2, round(share * steps))
        at += length
        checks[at], share = length, max(share - 0.03, 0.06)
    return checks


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
    found, ball = Found.nothing(domain), domain.ball(eps, norm)
    rows = torch.arange(len(found.score), device=found.score.device)
    delta = previous = peak = peak_slope = ball.zeros() if start is None else ball.project(start)
    size = torch.full_like(found.score, 2 * eps if step_size is None else step_size)
    last = top = top_at_check = found.score.clone()
    rises, halved = torch.zeros_like(size), torch.ones_like(found.sloped)
    checks = _checks(steps) if step_size is None else {}

    for step in range(steps + 1):
        point = ball.snap(delta).detach().requires_grad_(step < steps)
        with torch.set_grad_enabled(step < steps):
            loss, score = probe(point, rows)
        found.offer(rows, point, score)
        if step == steps:
            break
        gradient, loss = input_gradient(loss, point), loss.detach()
        found.sloped[rows] |= (gradient.abs() > 0).reshape(len(rows), -1).any(1)

        if step_size is None:
            higher = loss > top
            rises, last, top = rises + (loss > last) * (step > 0), loss, torch.maximum(top, loss)
            peak, peak_slope = _where(higher, delta, peak), _where(higher, gradient, peak_slope)
        if step in checks:
            halved = (rises <= 0.75 * checks[step]) | (~halved & (top <= top_at_check))
            size, rises, top_at_check = torch.where(halved, size / 2, size), torch.zeros_like(rises), top
            delta, gradient = _where(halved, peak, delta), _where(halved, peak_slope, gradient)
            previous = _where(halved, peak, previous)

        moved = ball.project(ball.ascend(delta, gradient, size))
        if step_size is None and step > 0:
            moved = ball.project(delta + 0.75 * (moved - delta) + 0.25 * (delta - previous))
        delta, previous = moved, delta

        best = found.score[rows]
        keep = ((best <= goal) & (best >= (hopeless if step >= 3 else -torch.inf))).nonzero()[:, 0]
        if len(keep) == 0:
            break
        if len(keep) < len(rows):
            state = rows, delta, previous, peak, peak_slope, size, last, top, top_at_check, rises, halved
            rows, delta, previous, peak, peak_slope, size, last, top, top_at_check, rises, halved = (
                part[keep] for part in state
            )
            ball = domain.select(rows).ball(eps, norm)
    return found


def _patch(delta: Tensor, query: int) -> tuple[Tensor, Tensor]:
    """Where a query changes δ, and to which signs: stripes and then squares in images, scattered elements otherwise."""
    share = 0.8 / (1 + query / 5) ** 0.85
    if delta.ndim != 4:
        share = 1.0 if query == 0 else max(share / 2, 1.5 / delta[0].numel())
        return torch.rand_like(delta) < share, torch.randn_like(delta).sign()
    count, channels, height, width = delta.shape
    window = torch.full((height, width), query == 0, device=delta.device)
    side = min(height, width, max(1, round(math.sqrt(share * height * width))))
    top, left = int(torch.randint(height - side + 1, ())), int(torch.randint(width - side + 1, ()))
    window[top : top + side, left : left + side] = True
    return window, torch.randn(count, channels, 1, width if query == 0 else 1, device=delta.device).sign()


@torch.no_grad()
def random_search(
    probe: Probe, domain: Domain, *, eps: float, norm: Norm, queries: range, start: Tensor | None = None
) -> Found:
    """Gradient-free search after the Square attack (Andriushchenko et al., 2020).

    Patches shrink as the query number grows, so a later range with the last result as `start` continues a search.
    """
    found, ball = Found.nothing(domain), domain.ball(eps, norm)
    rows = torch.arange(len(found.score), device=found.score.device)
    delta = ball.zeros() if start is None else start
    score = found.score.clone() if start is None else probe(delta, rows)[1]
    for query in queries:
        tried = ball.snap(ball.project(ball.propose(delta, *_patch(delta, query))))
        tried_score = probe(tried, rows)[1]
        accept = tried_score >= score  # Ties move on, which carries the search across plateaus.
        delta, score = _where(accept, tried, delta), torch.where(accept, tried_score, score)
        keep = (score <= 0).nonzero()[:, 0]
        if len(keep) < len(rows):
            found.offer(rows, delta, score)
            rows, delta, score = rows[keep], delta[keep], score[keep]
            if len(keep) == 0:
                break
            ball = domain.select(rows).ball(eps, norm)
    found.offer(rows, delta, score)
    return found
