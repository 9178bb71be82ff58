"""Randomised smoothing (Cohen et al., 2019): a network votes on noisy copies of an input.

If a class gets a share p > ½ of all votes, it keeps the majority within an L2 radius of σ·Φ⁻¹(p). Some draws choose the
class, and others bound its share from below. The noise is never clipped.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sparring.adversary.balls import normal_like
from sparring.adversary.gradients import autograd_on
from sparring.adversary.outputs import logits_reader
from sparring.core.errors import require
from sparring.core.examples import digests_of
from sparring.runtime.models import eval_mode
from sparring.runtime.precision import full_precision
from sparring.runtime.seeds import derive

DRAWS = 1000
CHOOSING_DRAWS = 100
RISK = 0.001  # The chance that one input's radius is too large.
ABSTAINS = -1
VALUES_AT_ONCE = 850_000
LEAST_AT_ONCE = 32


class Vote(NamedTuple):
    """The outcome for one input."""

    answer: int
    """A class, or `ABSTAINS`."""
    radius: float
    """In L2; 0 where it abstains."""
    shares: Tensor
    """Of the counted draws, for each class."""


@dataclass(frozen=True)
class Smoothing:
    """The noise's standard deviation, and the votes to count.

    An input's noise is seeded by its own values. So it gets the same answer each time and in any batch, and an
    attacker who changes it meets other noise.
    """

    sigma: float
    draws: int = DRAWS
    seed: int = 0

    def __post_init__(self) -> None:
        is_number = isinstance(self.sigma, Real) and not isinstance(self.sigma, bool)
        require(
            is_number and 0 < self.sigma < math.inf,
            f"smooth is the standard deviation of the noise, such as 0.25; not {self.sigma!r}.",
        )
        require(
            isinstance(self.draws, int) and self.draws >= DRAWS,
            f"smooth_draws must be a whole number, {DRAWS} or more; not {self.draws!r}.",
        )

    def noisy(self, x: Tensor) -> Tensor:
        """One fresh draw for each input."""
        return x + self.sigma * normal_like(x)

    def radius(self, votes: int) -> float:
        """For a class with so many of the counted votes, by the one-sided Clopper–Pearson bound; 0 if that is ≤ ½."""
        from scipy import stats

        share = stats.beta.ppf(RISK, votes, self.draws - votes + 1) if votes else 0.0
        return self.sigma * float(stats.norm.ppf(share)) if share > 0.5 else 0.0

    @torch.no_grad()
    def vote(self, logits_of: Callable[[Tensor], Tensor], x: Tensor) -> Vote:
        """`x` is one input, [1, ...]. `logits_of` takes a batch of noisy copies."""
        x = x.detach().float()
        generator = torch.Generator(x.device).manual_seed(derive(self.seed, int(digests_of({"x": x})[0])))
        total = CHOOSING_DRAWS + self.draws
        at_once = max(LEAST_AT_ONCE, VALUES_AT_ONCE // x.numel())
        answers = []
        for done in range(0, total, at_once):
            noise = torch.randn(min(at_once, total - done), *x.shape[1:], generator=generator, device=x.device)
            logits = logits_of(noise.mul_(self.sigma).add_(x))
            classes = logits.shape[1]
            answers.append(logits.argmax(1).masked_fill(logits.isnan().any(1), classes))  # A NaN is a vote for none.
        choosing, counted = torch.cat(answers).cpu().split([CHOOSING_DRAWS, self.draws])
        chosen = int(choosing.bincount(minlength=classes)[:classes].argmax())
        counts = counted.bincount(minlength=classes)[:classes]
        radius = self.radius(int(counts[chosen]))
        return Vote(chosen if radius else ABSTAINS, radius, counts / self.draws)

    def log_shares(self, votes: list[Vote]) -> Tensor:
        """Finite logits, [inputs, classes], whose softmax is each class's share of the votes."""
        return torch.stack([vote.shares for vote in votes]).clamp(min=1e-6 / self.draws).log()


class Certificates(NamedTuple):
    """For each input: its class, or -1 where the classifier abstains; and the L2 radius within which that holds."""

    classes: Tensor
    radii: Tensor


class Smoothed(nn.Module):
    """The classifier that answers as `network` most often does under Gaussian noise of the standard deviation `sigma`.

    A call gives the logarithm of each class's share of the votes. `predict` and `certify` also abstain, where the
    votes do not show a majority at 99.9% confidence.

    Args:
        network: from inputs to logits or probabilities. It votes in eval mode.
        draws: the votes to count for each input.
    """

    def __init__(self, network: nn.Module, sigma: float, draws: int = DRAWS) -> None:
        super().__init__()
        self.network = network
        self.smoothing = Smoothing(sigma, draws)

    def votes(self, x: Tensor) -> list[Vote]:
        require(len(x) > 0, "There is no input to classify.")
        with eval_mode(self.network), full_precision(x.device):
            with autograd_on():
                read = logits_reader(self.network, x.detach().clone()).read
            return [self.smoothing.vote(partial(read, self.network), each[None]) for each in x]

    def forward(self, x: Tensor) -> Tensor:
        return self.smoothing.log_shares(self.votes(x)).to(x.device)

    def certify(self, x: Tensor) -> Certificates:
        votes = self.votes(x)
        classes = torch.tensor([vote.answer for vote in votes], device=x.device)
        return Certificates(classes, torch.tensor([vote.radius for vote in votes], device=x.device))

    def predict(self, x: Tensor) -> Tensor:
        """Class numbers, with -1 where it abstains."""
        return self.certify(x).classes
