"""Upper bounds on ReLUs that are tighter than a chord (Anderson et al., 2020).

A chord sees only a unit's input, z = Σ wᵢ vᵢ + b. But each variable vᵢ has a range of its own, and the least value of a
linear function lies at a corner of those, where a plane can touch the ReLU. For any *shares* tᵢ from 0 to 1,

    ReLU(z) ≤ Σ tᵢ wᵢ vᵢ + height,

if the height is at least the greatest value of −Σ tᵢ wᵢ vᵢ, for the case that the ReLU gives 0, and at least that of
Σ (1 − tᵢ) wᵢ vᵢ + b, for the case that it gives z. So tuning the shares cannot make a proof false.
"""

import torch
from torch import Tensor

from sparring.proofs.ascent import Ascent
from sparring.proofs.condensing import Condensed, Stage

BLUR = 0.05  # Two heights that are within this share of each other both count in the gradient.
MOMENTUM = 0.7


class Planes:
    """One above each unit of a stage. All cases of a claim have the same ones.

    Attributes:
        weights: tᵢ wᵢ.
    """

    def __init__(self, network: Condensed, stage: Stage) -> None:
        self.pattern = stage.pattern
        at_low, at_high = (self.pattern.entries * self.pattern.by_column(end[: stage.reads]) for end in network.box())
        self.greatest = at_low.maximum(at_high)  # Of each wᵢ vᵢ.
        self.least = at_low.minimum(at_high)
        self.greatest_input = self.pattern.row_sums(self.greatest) + stage.offset
        self.shares = self.pattern.by_row(network.chord_slopes()[stage.units]).clone()
        self.ascent = Ascent(self.shares, MOMENTUM)
        self._follow_shares()

    def _follow_shares(self) -> None:
        self.weights = self.pattern.matrix(self.shares * self.pattern.entries)
        self.height_if_off = -self.pattern.row_sums(self.shares * self.least)
        self.height_if_on = self.greatest_input - self.pattern.row_sums(self.shares * self.greatest)
        self.heights = self.height_if_off.maximum(self.height_if_on)

    def tune(self, coefficients: Tensor, variables: Tensor, rate: float) -> None:
        """Lower the planes where some cases have their minima, which are the `variables`, [variables, cases].

        Args:
            coefficients: of each plane in each case's bound, [units, cases]. They are 0 or less.
        """
        on = torch.sigmoid((self.height_if_on - self.height_if_off) / (BLUR * self.heights + 1e-12))
        total = coefficients.sum(1)
        gradient = self.pattern.products(coefficients, variables) * self.pattern.entries
        gradient.addcmul_(self.pattern.by_row(total * on), self.greatest, value=-1)
        gradient.addcmul_(self.pattern.by_row(total * (1 - on)), self.least, value=-1)
        self.ascent.step(gradient, rate)
        self.shares.clamp_(0, 1)
        self._follow_shares()
