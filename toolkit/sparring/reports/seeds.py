"""One cell of a table, for runs that differ in their seed. A recipe's --help imports this, so it needs no torch."""

import statistics
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sparring.storage.folder import Run


def spread(shares: Sequence[float], digits: int = 1) -> str:
    """Shares in percent: the mean, and the standard deviation where there are several."""
    deviation = f" ± {100 * statistics.stdev(shares):.{digits}f}" if len(shares) > 1 else ""
    return f"{100 * statistics.mean(shares):.{digits}f}{deviation}" if shares else ""


def warnings_of(runs: "Sequence[Run]") -> str:
    """The codes of the warnings that any of these runs has."""
    return ", ".join(sorted({warning["code"] for run in runs for warning in run.metrics["warnings"]}))
