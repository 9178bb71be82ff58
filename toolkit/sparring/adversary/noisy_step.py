"""The one-step attack of N-FGSM (de Jorge et al., 2022), which any training method can take as its adversary."""

from dataclasses import dataclass, field

from torch import Tensor

from sparring.adversary.domain import Domain
from sparring.adversary.pgd import FGSM, LossOfDelta


@dataclass(frozen=True)
class NoisyStep(FGSM):
    """Uniform noise, one step of `eps`, and no projection back onto the ε-ball. It is for training only.

    The noise is what keeps a network from learning to defeat a single step.

    Args:
        noise: the noise's radius, as a multiple of `eps`.
    """

    noise: float = field(default=2.0, kw_only=True)

    def __call__(self, loss_of_delta: LossOfDelta, domain: Domain, *, start: Tensor | None = None) -> Tensor:
        if start is None:
            start = domain.ball(self.noise * self.eps, self.norm).uniform()
        # A ball that holds the noise and the step together leaves only the domain's bounds to project onto.
        step = FGSM((self.noise + 1) * self.eps, step_size=self.stride, norm=self.norm)
        return step(loss_of_delta, domain, start=start)
