"""Projected gradient ascent (Madry et al., 2018) and its one-step form (Goodfellow et al., 2015)."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import torch
from torch import Tensor

from sparring.adversary.balls import BALLS, Ball, Norm, where_example
from sparring.adversary.domain import Domain
from sparring.adversary.gradients import autograd_on, input_gradient
from sparring.core.errors import UsageError, require, unknown

LossOfDelta = Callable[[Tensor], Tensor]
"""Maps δ, shaped like the domain's origin, to one loss per example."""


@dataclass(frozen=True)
class PGD:
    """Finds the δ within `eps` that maximises a loss.

    Args:
        eps: the budget in the input's own units; a number, or one value per example.
        steps: gradient steps.
        step_size: the length of a step, in the unit of `eps`. By default 2.5·eps / steps.
        norm: "linf", "l2" or "l1".
        start: Gaussian noise, a uniform draw from the ball, or the clean input.
        sigma: the Gaussian start's size. By default eps / 31, which is A3T's 0.001 at 8/255.
        keep: return the last iterate, as training does, or each example's worst, at one more forward pass.
    """

    eps: Tensor | float
    steps: int = field(default=10, kw_only=True)
    step_size: Tensor | float | None = field(default=None, kw_only=True)
    norm: Norm = field(default="linf", kw_only=True)
    start: Literal["gaussian", "uniform", "zero"] = field(default="gaussian", kw_only=True)
    sigma: Tensor | float | None = field(default=None, kw_only=True)
    keep: Literal["last", "worst"] = field(default="last", kw_only=True)

    def __post_init__(self) -> None:
        for name, choices in ("norm", BALLS), ("start", ("gaussian", "uniform", "zero")), ("keep", ("last", "worst")):
            if getattr(self, name) not in choices:
                raise unknown(name, getattr(self, name), choices)
        require(self.steps >= 1, f"An attack needs at least one step, not steps={self.steps}.")
        for name in ("eps", "step_size", "sigma"):
            value = getattr(self, name)
            left_out = value is None and name != "eps"
            if not left_out and not _is_size(value):
                raise UsageError(f"{name} must be a finite number, zero or more, not {value!r}.")

    @property
    def stride(self) -> Tensor | float:
        """The step size in force."""
        return 2.5 * self.eps / self.steps if self.step_size is None else self.step_size

    def scaled(self, factor: Tensor | float) -> Self:
        """The same attack with budget, step and noise multiplied by a number, or by one number per example."""
        sizes = {name: getattr(self, name) for name in ("eps", "step_size", "sigma")}
        return replace(self, **{name: size * factor for name, size in sizes.items() if size is not None})

    @property
    def more_steps(self) -> int:
        return max(5, 2 * self.steps)

    def strengthened(self) -> "PGD":
        """What takes its place once a model has learned to defeat it."""
        return PGD(self.eps, steps=self.more_steps, norm=self.norm, start="uniform")

    def begin(self, ball: Ball) -> Tensor:
        """The starting point."""
        if self.start == "zero":
            return ball.zeros()
        sigma = self.eps * (0.001 * 255 / 8) if self.sigma is None else self.sigma
        return ball.project(ball.uniform() if self.start == "uniform" else ball.gaussian(sigma))

    def __call__(self, loss_of_delta: LossOfDelta, domain: Domain, *, start: Tensor | None = None) -> Tensor:
        """The perturbation: float32, detached, and shaped like `domain.origin`. A `start` replaces the random one."""
        if isinstance(self.eps, Tensor) and self.eps.numel() not in (1, len(domain.origin)):
            raise UsageError(f"eps has {self.eps.numel()} values for {len(domain.origin)} examples; give one each.")
        with autograd_on():
            ball = domain.ball(self.eps, self.norm)
            delta = self.begin(ball) if start is None else ball.project(start.detach().float())
            worst = Worst()
            stride = self.stride
            for _ in range(self.steps):
                point = ball.snap(delta).detach().requires_grad_()
                losses = loss_of_delta(point)
                if self.keep == "worst":
                    worst.offer(point, losses)
                delta = ball.project(ball.ascend(delta, input_gradient(losses, point), stride))
            delta = ball.snap(delta)
            if self.keep == "last":
                return delta
            with torch.no_grad():
                return worst.offer(delta, loss_of_delta(delta))


@dataclass(frozen=True)
class FGSM(PGD):
    """One step of length `eps` from the clean input."""

    steps: int = field(default=1, kw_only=True)
    start: Literal["gaussian", "uniform", "zero"] = field(default="zero", kw_only=True)

    @property
    def stride(self) -> Tensor | float:
        return self.eps if self.step_size is None else self.step_size


def _is_size(value: Tensor | float | str | None) -> bool:
    if isinstance(value, Tensor):  # Reading a GPU tensor would stall every training step.
        return not value.is_cpu or bool((value.isfinite() & (value >= 0)).all())
    return value is not None and not isinstance(value, str) and 0 <= value < math.inf


class Worst:
    """Each example's δ of highest loss so far."""

    def __init__(self) -> None:
        self.delta: Tensor | None = None
        self.losses: Tensor | None = None

    def offer(self, delta: Tensor, losses: Tensor) -> Tensor:
        delta = delta.detach()
        losses = losses.detach()
        require(losses.shape == delta.shape[:1], 'keep="worst" needs one loss per example; use reduction="none".')
        if self.delta is not None and self.losses is not None:
            worse = losses >= self.losses
            delta = where_example(worse, delta, self.delta)
            losses = torch.where(worse, losses, self.losses)
        self.delta = delta
        self.losses = losses
        return delta
