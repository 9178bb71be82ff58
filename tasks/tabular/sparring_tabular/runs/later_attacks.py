"""What `sparring evaluate` may change about a table run."""

from dataclasses import replace
from typing import Any

from sparring_tabular.settings import TableSettings

EVALUATION_OPTIONS = ("value_column", "lock_down")


def for_evaluation(settings: TableSettings, changes: dict[str, Any], eps: float | None) -> TableSettings:
    """A run's own `lock_down` is repeated only beside the full attack."""
    changed = replace(replace(settings, lock_down=False), **changes)
    return replace(changed, lock_down=True) if settings.lock_down and changed.attacks_in_full else changed
