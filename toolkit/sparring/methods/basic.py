"""Methods that train on the cross-entropy at one perturbation."""

from dataclasses import dataclass

from torch import Tensor

from sparring.adversary.pgd import FGSM
from sparring.methods.base import Method
from sparring.methods.bout import Bout
from sparring.methods.losses import cross_entropy


@dataclass(frozen=True, kw_only=True)
class Standard(Method):
    """Ordinary training: CE(x, y)."""

    has_clean_term = True

    def attack(self, bout: Bout) -> None:
        return None


@dataclass(frozen=True, kw_only=True)
class AT(Method):
    """Adversarial training (Madry et al., 2018): CE(x + δ, y), where δ maximises that same loss."""


@dataclass(frozen=True, kw_only=True)
class A3T(Method):
    """Accuracy-aware adversarial training (Altinisik et al., Eq. 7 and 8): δ maximises CE(x + δ, ŷ).

    A misclassified example is thereby moved towards the decision boundary, where AT moves it further away.
    """

    def attack(self, bout: Bout) -> Tensor:
        predicted = bout.predicted
        return bout.maximise(lambda logits: cross_entropy(logits, predicted))


@dataclass(frozen=True, kw_only=True)
class NFGSM(Method):
    """N-FGSM (de Jorge et al., 2022): uniform noise, one step of ε, and no projection back onto the ε-ball.

    Args:
        noise: the noise's radius, as a multiple of ε.
    """

    noise: float = 2.0

    def attack(self, bout: Bout) -> Tensor:
        eps, norm = bout.adversary.eps, bout.adversary.norm
        noise = bout.domain.ball(self.noise * eps, norm).uniform()
        # A ball that holds the noise and the step together leaves only the domain's bounds to project onto.
        step = FGSM((self.noise + 1) * eps, step_size=eps, norm=norm)
        return bout.maximise(lambda logits: cross_entropy(logits, bout.targets), step, start=noise)
