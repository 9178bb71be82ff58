"""Whether a model's input gradient can be trusted, judged against finite differences.

A gradient misleads an attack when it is missing, partial (a branch runs under `no_grad`), not finite, or saturated.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from sparring.adversary.balls import Norm
from sparring.adversary.domain import Domain
from sparring.adversary.gradients import input_gradient

Logits = Callable[[Tensor, Tensor], Tensor]
"""Maps (δ, rows of the domain) to logits."""

# Shares of the ball's radius. A true gradient agrees at one of them, however rough the model is at the others.
STEP_SIZES = (0.01, 0.1, 0.001, 1.0)
TOLERANCE = 0.1
RESOLUTION = 1e-4  # Of the largest logit. A smaller difference may be fp32's rounding.


@dataclass(frozen=True)
class GradientCheck:
    """One truth value per example."""

    wrong: Tensor
    """The gradient is not finite, or disagrees with finite differences."""
    missing: Tensor
    """It is wrong, and zero."""


def _flat(values: Tensor) -> Tensor:
    return values.reshape(len(values), -1)


def check_gradients(logits_at: Logits, domain: Domain, *, eps: Tensor | float, norm: Norm) -> GradientCheck:
    """Compare the gradient of the lead of the likeliest class with central differences along a random direction."""
    # A sparse direction, as L1 has, often ends on a kink, which contradicts a true gradient.
    ball = domain.ball(eps / 4, "l2") if norm == "l1" else domain.ball(eps, norm)
    # Between two allowed points, every point is allowed, and none lies on a bound, where a model may have a kink.
    start, end = (ball.project(ball.uniform()) for _ in range(2))
    centre = ((start + end) / 2).requires_grad_()
    direction = (end - start) / 2
    everyone = torch.arange(len(centre), device=centre.device)
    with torch.enable_grad():
        logits = logits_at(centre, everyone)
        pair = logits.detach().topk(2).indices
        gradient = input_gradient(logits.gather(1, pair).diff()[:, 0], centre)
    if domain.mask is not None:
        gradient = gradient.masked_fill(domain.mask == 0, 0).where(direction == 0, gradient)
    finite = _flat(gradient).isfinite().all(1)
    terms = _flat(gradient.nan_to_num(0, 0, 0) * direction)
    expected = terms.sum(1)
    typical = terms.norm(dim=1)
    floor = RESOLUTION * logits.detach().gather(1, pair).abs().amax(1)
    reach = _flat(direction).abs().amax(1)
    magnitude = _flat(ball.origin).abs().amax(1)

    @torch.no_grad()
    def lead_at(distance: float, rows: Tensor) -> Tensor:
        moved = logits_at(centre.detach()[rows] + distance * direction[rows], rows)
        return moved.gather(1, pair[rows]).diff()[:, 0]

    agrees = torch.zeros_like(finite)
    differs = torch.zeros_like(finite)
    for size in STEP_SIZES:
        rows = (~agrees & (size * reach > 3e-6 * magnitude)).nonzero()[:, 0]  # Or the input's rounding takes over.
        if len(rows) == 0:
            continue
        found = (lead_at(size, rows) - lead_at(-size, rows)) / (2 * size)
        scale = torch.maximum(found.abs(), typical[rows])
        measurable = 2 * size * scale > floor[rows]
        close = (found - expected[rows]).abs() <= TOLERANCE * scale
        agrees[rows] |= measurable & close
        differs[rows] |= measurable & ~close
    wrong = ~finite | (differs & ~agrees)
    return GradientCheck(wrong, wrong & finite & (typical == 0))


def on_a_plateau(
    lead_at: Callable[[Tensor], Tensor], domain: Domain, delta: Tensor, *, eps: float, norm: Norm
) -> Tensor:
    """Whether an attack that closed in on the boundary ended where the model is flat, as a saturated softmax is.

    Args:
        lead_at: maps δ to each example's margin, which is -1 at the clean input and 0 at the boundary.
    """
    point = delta.clone().requires_grad_()
    ball = domain.ball(eps, norm)
    with torch.enable_grad():
        lead = lead_at(point)
        gradient = input_gradient(lead, point).nan_to_num(0, 0, 0)
    promised = _flat(gradient * ball.ascend(ball.zeros(), gradient, eps)).sum(1)
    return (lead.detach() > -0.5) & (promised < 0.02 * (1 + lead.detach()))
