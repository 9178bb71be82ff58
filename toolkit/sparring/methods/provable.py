"""Training on a bound, which gives a network that can be proved."""

from dataclasses import dataclass

import torch
from torch import Tensor

from sparring.core.errors import require
from sparring.methods.base import Method
from sparring.methods.losses import cross_entropy
from sparring.methods.step import TrainingStep


@dataclass(frozen=True, kw_only=True)
class IBP(Method):
    """Interval bound propagation (Gowal et al., 2018): κ·CE(x, y) + (1 − κ)·CE(the worst logits by intervals, y).

    Args:
        kappa: κ, the clean loss's share at the end of the ramp. It falls to that from 1.
        ramp: the share of the adversarial steps over which ε grows from 0.
    """

    kappa: float = 0.3
    ramp: float = 0.5
    has_clean_term = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.kappa < 1 and self.ramp <= 1, "IBP needs kappa below 1, and a ramp of at most 1.")

    def attack(self, step: TrainingStep) -> None:
        return None

    def loss(self, step: TrainingStep, delta: Tensor | None) -> Tensor:
        share = min(1.0, step.progress / self.ramp) if self.ramp else 1.0
        leads = step.least_leads(share * float(step.adversary.eps))
        worst = torch.nn.functional.pad(-leads, (1, 0)).logsumexp(1)
        kappa = 1 - share * (1 - self.kappa)
        return kappa * cross_entropy(step.logits(), step.targets) + (1 - kappa) * worst
