"""Methods that decide, for each example, how far the attack goes: Dynamic AT and LAS-AT."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from sparring.adversary.balls import per_example
from sparring.core.errors import require
from sparring.methods import strategy
from sparring.methods.base import Method
from sparring.methods.losses import cross_entropy
from sparring.methods.step import TrainingStep


def _where(going: Tensor, moved: Tensor, delta: Tensor) -> Tensor:
    return torch.where(going.view(-1, *[1] * (delta.ndim - 1)), moved, delta)


@dataclass(frozen=True, kw_only=True)
class DynamicAT(Method):
    """Dynamic adversarial training (Wang et al., 2019): an attack that is weak early in training, and then stronger.

    An example's attack stops once c = ε‖g‖₁ − ⟨δ, g⟩ is at most a threshold, where g is the gradient at δ. That is
    what a further step could gain, to first order. Under L2, ‖g‖₂ takes the place of ‖g‖₁.

    Args:
        threshold: its value at the start of training. It falls linearly to 0.
        until: the share of training after which it is 0.
    """

    threshold: float = 0.5
    until: float = 5 / 6

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 < self.until <= 1, f"until is a share of training, above 0 and at most 1; not {self.until}.")

    def attack(self, step: TrainingStep) -> Tensor:
        adversary = step.adversary
        threshold = self.threshold * max(0.0, 1 - step.progress / self.until)
        ball = step.domain.ball(adversary.eps, adversary.norm)
        delta = adversary.begin(ball)
        going = torch.ones_like(step.labels, dtype=torch.bool)
        for taken in range(adversary.steps):
            point = ball.snap(delta)
            gradient = step.gradient(lambda logits: cross_entropy(logits, step.targets), point)
            if taken > 0:
                going = going & (_gain_left(step, point, gradient) > threshold)
                if going.is_cpu and not going.any():  # Asking a GPU would stall it.
                    break
            delta = _where(going, ball.project(ball.ascend(delta, gradient, adversary.stride)), delta)
        return ball.snap(delta)


def _gain_left(step: TrainingStep, delta: Tensor, gradient: Tensor) -> Tensor:
    domain = step.domain
    adversary = step.adversary
    gradient = gradient if domain.mask is None else gradient * (domain.mask != 0)
    per_unit = (gradient if domain.scale is None else gradient * domain.scale).reshape(len(delta), -1)
    length = per_unit.norm(p=1 if adversary.norm == "linf" else 2, dim=1)
    return per_example(adversary.eps, length) * length - (delta * gradient).reshape(len(delta), -1).sum(1)


@dataclass(frozen=True, kw_only=True)
class LASAT(Method):
    """LAS-AT (Jia et al., 2022): a second network reads each input, and draws its attack's budget, steps and step size.

    That strategy network learns by REINFORCE. Its reward is the adversarial loss, capped at 10, plus the robust and the
    clean accuracy of the classifier after one trial update on those examples.

    Args:
        every: batches between two updates of the strategy network.
        robust_weight: of the robust accuracy in the reward.
        accuracy_weight: of the clean accuracy.
        strategy_lr: the length of the strategy network's step, whose gradient is clipped to norm 1.
        confidence: the true class's share of the classifier's smoothed label.
    """

    every: int = 20
    robust_weight: float = 4.0
    accuracy_weight: float = 2.0
    strategy_lr: float = 1e-4
    confidence: float = 0.7

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.every >= 1 and 0.5 < self.confidence <= 1, "LAS-AT needs every >= 1 and 0.5 < confidence <= 1.")

    def attack(self, step: TrainingStep) -> Tensor:
        features = strategy.features_of(step.domain)
        choices = strategy.draw(step.memory, features)
        share, steps, step_share = strategy.values_of(choices)
        adversary = step.adversary.scaled(share)
        ball = step.domain.ball(adversary.eps, adversary.norm)
        stride = step_share * step.adversary.eps
        delta = adversary.begin(ball)
        for taken in range(strategy.MOST_STEPS):
            gradient = step.gradient(lambda logits: cross_entropy(logits, step.targets), ball.snap(delta))
            delta = _where(steps > taken, ball.project(ball.ascend(delta, gradient, stride)), delta)
        delta = ball.snap(delta)
        if torch.is_grad_enabled():  # Not where the loss only serves to validate.
            step.memory["batches"] = torch.tensor(batches := int(step.memory.get("batches", 0)) + 1)
            if batches % self.every == 0:
                reward = self._reward(step, delta)
                strategy.reinforce(step.memory, features, choices, reward, self.strategy_lr, step.averaged)
        return delta

    def loss(self, step: TrainingStep, delta: Tensor | None) -> Tensor:
        logits = step.logits(delta)
        return cross_entropy(logits, self._smoothed(step, logits))

    def _smoothed(self, step: TrainingStep, logits: Tensor) -> Tensor:
        targets = step.probabilities(logits.shape[1])
        return self.confidence * targets + (1 - self.confidence) * (1 - targets) / (logits.shape[1] - 1)

    def _reward(self, step: TrainingStep, delta: Tensor) -> Tensor:
        def accuracy(at: Tensor | None) -> Tensor:
            return (step.peek(at).argmax(1) == step.labels).float().mean()

        loss = functional.cross_entropy(step.peek(delta), step.targets).clamp(max=10)
        with step.after_update(lambda logits: cross_entropy(logits, self._smoothed(step, logits)), delta):
            robust = accuracy(step.maximise(lambda logits: cross_entropy(logits, step.targets)))
            return loss + self.robust_weight * robust + self.accuracy_weight * accuracy(None)
