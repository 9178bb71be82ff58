"""A cell of a study's table, from the runs of one row."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from sparring.reports.seeds import spread, warnings_of

if TYPE_CHECKING:
    from sparring.storage.folder import Run

__all__ = ["best_and_last", "figures", "spread", "warnings_of"]


def figures(runs: "Sequence[Run]", *path: str) -> str:
    """An entry of metrics.json in percent, over seeds: `figures(runs, "last", "robust_accuracy")`."""
    values: list[Any] = [run.metrics for run in runs]
    for key in path:
        values = [value.get(key, {}) for value in values]
    return "" if {} in values else spread(values)


def best_and_last(runs: "Sequence[Run]", *path: str) -> str:
    """The same entry for the best epoch and for the last, as `best / last`."""
    return f"{figures(runs, *path)} / {figures(runs, 'last', *path)}"
