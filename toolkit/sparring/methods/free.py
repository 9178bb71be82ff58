"""Methods whose ascent steps also train the weights, so that no backward pass serves the attack alone."""

from dataclasses import dataclass

import torch
from torch import Tensor

from sparring.adversary.gradients import autograd_on
from sparring.core.errors import require
from sparring.methods.base import Method
from sparring.methods.losses import cross_entropy, kl_divergence, with_gradients
from sparring.methods.step import TrainingStep


@dataclass(frozen=True, kw_only=True)
class FreeLB(Method):
    """FreeLB (Zhu et al., 2020): the mean of CE(x + δₖ, y) over K passes, each of which also steps δ.

    Args:
        passes: K. It takes the place of the adversary's steps.
        step: the length of a step, as a multiple of ε.
    """

    passes: int = 3
    step: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.passes >= 2, "One pass never sees a gradient step, so it is not adversarial: use passes >= 2.")

    def attack(self, step: TrainingStep) -> Tensor:
        """Only the starting point: the ascent happens inside `loss`."""
        return step.adversary.begin(step.domain.ball(step.adversary.eps, step.adversary.norm))

    @autograd_on()
    def loss(self, step: TrainingStep, delta: Tensor | None) -> Tensor:
        assert delta is not None
        ball = step.domain.ball(step.adversary.eps, step.adversary.norm)
        weights = step.weights
        # Each pass's graph is freed at once, so memory does not grow with K. The clean logits' graph serves them all:
        # their gradient is summed here, and flows through that graph once.
        clean = self._clean(step)
        held = None if clean is None else clean.detach().requires_grad_()
        leaves = weights if held is None else [*weights, held]
        value = 0.0
        summed = [None] * len(leaves)
        for _ in range(self.passes):
            point = ball.snap(delta).detach().requires_grad_()
            loss = step.mean(self._pass(step, step.logits(point), held)) / self.passes
            slope, *gradients = torch.autograd.grad(loss, [point, *leaves], allow_unused=True)
            value = value + loss.detach()  # type: ignore[assignment]
            summed = [new if old is None else old + new for old, new in zip(summed, gradients, strict=True)]  # type: ignore[misc]
            delta = ball.project(ball.ascend(delta, slope, self.step * step.adversary.eps))
        return with_gradients(value, weights if clean is None else [*weights, clean], summed)  # type: ignore[arg-type]

    def _clean(self, step: TrainingStep) -> Tensor | None:
        return None

    def _pass(self, step: TrainingStep, logits: Tensor, clean: Tensor | None) -> Tensor:
        return cross_entropy(logits, step.targets)


@dataclass(frozen=True, kw_only=True)
class VILLA(FreeLB):
    """VILLA (Gan et al., 2020): FreeLB's passes on CE(x, y) + λ₁·CE(x + δ, y) + λ₂·(KL(p ‖ p′) + KL(p′ ‖ p))."""

    adversarial_weight: float = 1.0
    kl_weight: float = 1.5
    has_clean_term = True

    def _clean(self, step: TrainingStep) -> Tensor:
        return step.logits()

    def _pass(self, step: TrainingStep, logits: Tensor, clean: Tensor | None) -> Tensor:
        assert clean is not None
        divergence = kl_divergence(clean, logits) + kl_divergence(logits, clean)
        adversarial = self.adversarial_weight * cross_entropy(logits, step.targets)
        return cross_entropy(clean, step.targets) + adversarial + self.kl_weight * divergence
