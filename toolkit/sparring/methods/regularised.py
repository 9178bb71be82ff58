"""Methods that also keep the perturbed prediction p′ close to the clean one, p."""

from dataclasses import dataclass, replace

from torch import Tensor

from sparring.methods.base import Method
from sparring.methods.losses import at_label, cross_entropy, kl_divergence, without_label
from sparring.methods.step import TrainingStep


@dataclass(frozen=True, kw_only=True)
class TRADES(Method):
    """TRADES (Zhang et al., 2019): CE(x, y) + β·KL(p ‖ p′), where δ maximises the KL term."""

    beta: float = 6.0
    has_clean_term = True

    def attack(self, step: TrainingStep) -> Tensor:
        clean = step.clean
        adversary = step.adversary
        if adversary.start == "zero":  # The KL term is flat at δ = 0, so the attack would never leave it.
            adversary = replace(adversary, start="gaussian")
        return step.maximise(lambda logits: kl_divergence(clean, logits), adversary)

    def loss(self, step: TrainingStep, delta: Tensor | None) -> Tensor:
        clean = step.logits()
        return cross_entropy(clean, step.targets) + self.beta * kl_divergence(clean, step.logits(delta))


@dataclass(frozen=True, kw_only=True)
class MART(Method):
    """MART (Wang et al., 2020): −log p′_y − log(1 − max_{k≠y} p′_k) + β·(1 − p_y)·KL(p ‖ p′).

    Args:
        beta: the weight of the KL term.
        boosted: False drops the second term, which is the form that the A3T paper compares with.
    """

    beta: float = 6.0
    boosted: bool = True

    def loss(self, step: TrainingStep, delta: Tensor | None) -> Tensor:
        clean = step.logits()
        attacked = step.logits(delta)
        doubt = 1 - at_label(clean.softmax(1), step.labels)
        losses = cross_entropy(attacked, step.targets) + self.beta * doubt * kl_divergence(clean, attacked)
        if not self.boosted:
            return losses
        rival = without_label(attacked, step.labels).argmax(1)
        return losses + attacked.logsumexp(1) - without_label(attacked, rival).logsumexp(1)
