"""Rows of a study compared on the test examples that they share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from sparring.core.errors import require

if TYPE_CHECKING:
    from sparring.storage.folder import Run

RESAMPLES = 2000


class Point(NamedTuple):
    clean: float
    robust: float


@dataclass(frozen=True)
class Outcomes:
    """For each test example, the share of a row's seeds whose best epoch gets it right: clean, and under attack."""

    clean: np.ndarray
    robust: np.ndarray

    @classmethod
    def of(cls, rows: "Mapping[str, Sequence[Run]]") -> dict[str, Self]:
        """Those of each row. All their runs must share their test examples, or no lead would be a paired one."""
        from sparring.reports.comparison import different_test_sets

        require(rows and all(rows.values()), "Outcomes need one row or more, each with one run or more.")
        differences = different_test_sets([run for runs in rows.values() for run in runs])
        require(not differences, " ".join(differences))
        return {name: cls._over_seeds(runs) for name, runs in rows.items()}

    @classmethod
    def _over_seeds(cls, runs: "Sequence[Run]") -> Self:
        from sparring.reports.outcomes import UNBROKEN

        tables = [run.examples.sort_values("row") for run in runs if run.examples is not None]
        require(len(tables) == len(runs), "Outcomes need each run's examples.csv.")
        verdicts = np.array([table["verdict"] for table in tables])
        return cls((verdicts != "wrong").mean(0), np.isin(verdicts, UNBROKEN).mean(0))

    def point(self, examples: np.ndarray | slice = slice(None)) -> Point:
        """The two accuracies on the examples at these positions."""
        return Point(self.clean[examples].mean(), self.robust[examples].mean())

    def lead(self, difference: Callable[[np.ndarray], float]) -> str:
        """A cell with a difference in points and its 95% interval, from a function of the examples' positions.

        The interval draws the examples again, the same ones for every row. It says nothing of other seeds.
        """
        from scipy.stats import bootstrap

        everything = np.arange(len(self.clean))
        drawn = bootstrap([everything], difference, n_resamples=RESAMPLES, method="percentile", rng=0)
        low, high = drawn.confidence_interval
        return f"{100 * difference(everything):+.1f} ({100 * low:+.1f} to {100 * high:+.1f})"
