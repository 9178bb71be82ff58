"""Methods that train on the cross-entropy at one perturbation."""

from dataclasses import dataclass

from torch import Tensor

from sparring.adversary.noisy_step import NoisyStep
from sparring.adversary.pgd import FGSM
from sparring.core.errors import require
from sparring.methods.base import Method
from sparring.methods.losses import cross_entropy, without_label
from sparring.methods.step import TrainingStep


@dataclass(frozen=True, kw_only=True)
class Standard(Method):
    """Ordinary training: CE(x, y)."""

    has_clean_term = True

    def attack(self, step: TrainingStep) -> None:
        return None


@dataclass(frozen=True, kw_only=True)
class AT(Method):
    """Adversarial training (Madry et al., 2018): CE(x + δ, y), where δ maximises that same loss."""


@dataclass(frozen=True, kw_only=True)
class A3T(Method):
    """Accuracy-aware adversarial training (Altinisik et al., Eq. 7 and 8): δ maximises CE(x + δ, ŷ).

    A misclassified example is thereby moved towards the decision boundary, where AT moves it further away.
    """

    def attack(self, step: TrainingStep) -> Tensor:
        predicted = step.predicted
        return step.maximise(lambda logits: cross_entropy(logits, predicted))


@dataclass(frozen=True, kw_only=True)
class NFGSM(Method):
    """N-FGSM (de Jorge et al., 2022): uniform noise, one step of ε, and no projection back onto the ε-ball.

    Args:
        noise: the noise's radius, as a multiple of ε.
    """

    noise: float = 2.0

    def attack(self, step: TrainingStep) -> Tensor:
        once = NoisyStep(step.adversary.eps, norm=step.adversary.norm, noise=self.noise)
        return step.maximise(lambda logits: cross_entropy(logits, step.targets), once)


@dataclass(frozen=True, kw_only=True)
class Bilateral(Method):
    """Bilateral adversarial training (Wang and Zhang, 2019): a step to the likeliest wrong class, and a soft label.

    Over the wrong classes, v = −log p and u = v − min v + γ. Class k's share of the label is u_k / (Σu + β·max u), and
    the true class has the rest. Such a model resists PGD far better than it resists stronger attacks.

    Args:
        beta: β, the true class's share against the largest wrong one's.
        gamma: γ, which gives the likeliest wrong class a share too.
    """

    beta: float = 9.0
    gamma: float = 0.01

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.beta > 1 and self.gamma > 0, "Bilateral needs beta above 1, and gamma above 0.")

    def attack(self, step: TrainingStep) -> Tensor:
        rival = without_label(step.clean, step.labels).argmax(1)
        once = FGSM(step.adversary.eps, norm=step.adversary.norm, start="uniform")
        return step.maximise(lambda logits: -cross_entropy(logits, rival), once)

    def loss(self, step: TrainingStep, delta: Tensor | None) -> Tensor:
        wrong = without_label(step.clean, step.labels)
        u = (wrong.amax(1, keepdim=True) - step.clean + self.gamma).scatter(1, step.labels[:, None], 0.0)
        shares = u / (u.sum(1, keepdim=True) + self.beta * u.amax(1, keepdim=True))
        label = shares + (1 - shares.sum(1, keepdim=True)) * step.probabilities(u.shape[1])
        return cross_entropy(step.logits(delta), label)
