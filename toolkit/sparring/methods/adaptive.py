"""Methods that keep a radius for each example. Radii and their steps are multiples of ε, so any budget works."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from sparring.adversary.balls import per_example
from sparring.core.errors import require
from sparring.methods.base import Method
from sparring.methods.losses import cross_entropy, margin, soft_margin
from sparring.methods.step import TrainingStep

# The papers state their constants in pixel values, for ε = 8/255.
PAPER_EPS = 8 / 255


@dataclass(frozen=True, kw_only=True)
class CAT(Method):
    """CAT (Cheng et al., 2020): a radius grows while its example survives, and labels soften as it grows.

    Args:
        eta: a radius's growth per visit. By default 0.16, or in a short run enough to reach ε in half of it.
        smoothing: the Dirichlet noise's share of the label at the full radius; the paper's c·ε_max.
        beta: the Dirichlet concentration.
        margin_weight: adds this much of max(margin + 10, 0), the margin term of A3T's Table 1.
    """

    eta: float | None = None
    smoothing: float = 10 * PAPER_EPS
    beta: float = 1.0
    margin_weight: float = 0.0
    uses_radii = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.smoothing <= 1, f"smoothing={self.smoothing} would make label weights negative; use at most 1.")
        require(self.beta > 0 and self.eta != 0, "beta and eta must be above 0.")

    def for_run(self, epochs: int) -> Self:
        return self if self.eta else replace(self, eta=max(0.005 / PAPER_EPS, 1 / max(1, epochs // 2)))

    def attack(self, step: TrainingStep) -> Tensor:
        radii = step.radii(initial=0.0)
        aim = self._softened(self._aim(step), radii, step.clean.shape[1])
        grown = (radii + (self.eta or 0.005 / PAPER_EPS)).clamp(max=1)
        delta = step.maximise(lambda logits: cross_entropy(logits, aim), step.adversary.scaled(grown))
        step.store_radii(torch.where(step.peek(delta).argmax(1) == step.labels, grown, radii))
        return delta

    def loss(self, step: TrainingStep, delta: Tensor | None) -> Tensor:
        logits = step.logits(delta)
        losses = cross_entropy(logits, self._softened(step.targets, step.radii(initial=0.0), logits.shape[1]))
        return losses + self.margin_weight * (margin(logits, step.labels) + 10).relu()

    def _aim(self, step: TrainingStep) -> Tensor:
        return step.targets

    def _softened(self, targets: Tensor, radii: Tensor, classes: int) -> Tensor:
        """(1 − cεᵢ)·onehot + cεᵢ·Dirichlet(β)."""
        if targets.ndim == 1:
            targets = radii.new_zeros(len(targets), classes).scatter_(1, targets[:, None], 1.0)
        noise = torch.distributions.Dirichlet(torch.full_like(targets, self.beta), validate_args=False).sample()
        return torch.lerp(targets, noise, self.smoothing * radii[:, None])


@dataclass(frozen=True, kw_only=True)
class A3TPlus(CAT):
    """A3T+ (Altinisik et al., Algorithm 2): CAT's radii and soft labels, with the attack aimed at ŷ."""

    def _aim(self, step: TrainingStep) -> Tensor:
        return step.predicted


@dataclass(frozen=True, kw_only=True)
class IAAT(Method):
    """IAAT (Balaji et al., 2019): each radius drifts towards the largest one that its example survives.

    Args:
        gamma: the distance to the neighbouring radii that are tried.
        rate: the share of the way that a radius moves towards its candidate.
        warmup: visits at the fixed ε before radii adapt. By default 5, or a fifth of a short run.
    """

    gamma: float = 1.9 / 8
    rate: float = 0.1
    warmup: int | None = None
    uses_radii = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.rate <= 1, f"IAAT's rate is a share, so at most 1, not {self.rate}.")

    def for_run(self, epochs: int) -> Self:
        return replace(self, warmup=min(5, epochs // 5)) if self.warmup is None else self

    def attack(self, step: TrainingStep) -> Tensor:
        def attack_at(radii: Tensor) -> Tensor:
            return step.maximise(lambda logits: cross_entropy(logits, step.targets), step.adversary.scaled(radii))

        def survives(radii: Tensor) -> Tensor:
            return step.peek(attack_at(radii)).argmax(1) == step.labels

        radii = step.radii(initial=1.0)
        larger = radii + self.gamma
        smaller = (radii - self.gamma).clamp(min=0)
        candidate = torch.where(survives(larger), larger, torch.where(survives(radii), radii, smaller))
        adapted = torch.lerp(radii, candidate * (step.predicted == step.labels), self.rate)
        radii = torch.where(step.visits >= (5 if self.warmup is None else self.warmup), adapted, radii)
        step.store_radii(radii)
        return attack_at(radii)


@dataclass(frozen=True, kw_only=True)
class MMA(Method):
    """MMA (Ding et al., 2020): train each correct example at its own distance from the decision boundary.

    The loss is ⅓·CE(x) + ⅔·(CE(x) if wrong; CE at the boundary point if that is nearer than `max_radius`).

    Args:
        max_radius: d_max, beyond which a margin counts as wide enough.
        min_radius: the least radius at which the direction to the boundary is sought.
        bisections: steps of the search for the boundary along that direction.
    """

    max_radius: float = 1.5
    min_radius: float = 0.005 / PAPER_EPS
    bisections: int = 10
    uses_radii = True
    has_clean_term = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 < self.min_radius < self.max_radius, "MMA needs 0 < min_radius < max_radius.")

    def attack(self, step: TrainingStep) -> Tensor:
        radii = step.radii(initial=self.min_radius).clamp(min=self.min_radius)
        delta = step.maximise(lambda logits: soft_margin(logits, step.labels), step.adversary.scaled(radii))
        room = step.domain.ball(self.max_radius * step.adversary.eps, step.adversary.norm)

        def point(radius: Tensor) -> Tensor:
            return room.snap(room.project(delta * per_example(radius / radii, delta)))

        def crossed(radius: Tensor) -> Tensor:
            return soft_margin(step.peek(point(radius)), step.labels) > 0

        within = crossed(radii)
        low = torch.where(within, 0.0, radii)
        high = torch.where(within, radii, self.max_radius)
        for _ in range(self.bisections):
            middle = (low + high) / 2
            beyond = crossed(middle)
            low = torch.where(beyond, low, middle)
            high = torch.where(beyond, middle, high)
        step.store_radii(high * (step.predicted == step.labels))
        return point(high)

    def loss(self, step: TrainingStep, delta: Tensor | None) -> Tensor:
        clean = cross_entropy(step.logits(), step.targets)
        near = step.radii(initial=self.min_radius) < self.max_radius
        at_boundary = cross_entropy(step.logits(delta), step.targets) * near
        return clean / 3 + 2 / 3 * torch.where(step.predicted == step.labels, at_boundary, clean)
