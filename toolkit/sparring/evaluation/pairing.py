"""Two models on the same examples: how many each wins, and whether that could be chance."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from sparring.core.errors import require

SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class Pairing:
    """How two models fare on the same examples. A model wins an example that it alone gets right under attack.

    Attributes:
        both: the examples that both get right; `neither` counts those that both lose.
    """

    first_wins: int
    second_wins: int
    both: int
    neither: int

    @classmethod
    def of(cls, first: ArrayLike, second: ArrayLike) -> Self:
        """From whether each model withstood the attack on each example, such as two evaluations' `robust`."""
        first_right = np.asarray(first, bool)
        second_right = np.asarray(second, bool)
        require(
            first_right.shape == second_right.shape,
            f"One model has {first_right.size:,} verdicts and the other {second_right.size:,}, so they do not pair.",
        )
        return cls(
            first_wins=int((first_right & ~second_right).sum()),
            second_wins=int((second_right & ~first_right).sum()),
            both=int((first_right & second_right).sum()),
            neither=int((~first_right & ~second_right).sum()),
        )

    @property
    def examples(self) -> int:
        return self.first_wins + self.second_wins + self.both + self.neither

    @property
    def p_value(self) -> float:
        """McNemar's exact test, two-sided: the chance of wins as uneven as these, if each were a coin's toss."""
        from scipy.stats import binomtest

        wins = self.first_wins + self.second_wins
        return float(binomtest(self.first_wins, wins).pvalue) if wins else 1.0

    @property
    def winner(self) -> Literal["first", "second"] | None:
        """None unless `p_value` is below 0.05."""
        if self.p_value >= SIGNIFICANCE:
            return None
        return "first" if self.first_wins > self.second_wins else "second"

    @property
    def p_words(self) -> str:
        """With enough digits that it is never rounded across 0.05."""
        p_value = self.p_value
        is_close = f"{p_value:.2g}" == str(SIGNIFICANCE)
        return f"{p_value:.6g}" if is_close else f"{p_value:.2g}"

    def wins_in_words(self, first: str, second: str) -> str:
        wins = f"{first} wins {self.first_wins:,} and {second} {self.second_wins:,}"
        return f"{wins} (McNemar's exact p = {self.p_words})"

    def sentence(self, first: str, second: str) -> str:
        """The wins and the conclusion, for models of these names."""
        names = {"first": first, "second": second}
        conclusion = f"{names[self.winner]} is better" if self.winner else "the difference could be chance"
        return f"Of {self.examples:,} examples, {self.wins_in_words(first, second)}, so {conclusion}."
