"""Columns that a model reads and that no attack can change. A threat model may not say that they do."""

from collections.abc import Mapping, Sequence

from sparring.core.errors import require
from sparring_tabular.data.served_schema import EMPTY
from sparring_tabular.patterns import Patterns
from sparring_tabular.threat import ThreatModel, own_name

FILLING = ("mutable", "budgets", "prices")
CHANGING = (*FILLING, "increase_only", "decrease_only", "derived")


def require_still(threat: ThreatModel, out_of_reach: Mapping[str, str], columns: Sequence[str]) -> None:
    """Otherwise a figure or a proof would be about a weaker attacker than the stated one.

    Args:
        threat: as the user wrote it.
        out_of_reach: why each such column is.
        columns: all of the table's.
    """
    if not out_of_reach:
        return
    patterns = Patterns(columns)

    def named(*keys: str) -> set[str]:
        stated = [(name, key) for key in keys for name in getattr(threat, key)]
        return {own_name(name, key, columns) for name, key in stated if not patterns.is_pattern(name)}

    def matched(*keys: str) -> set[str]:
        stated = [(pattern, key) for key in keys for pattern in patterns.among(getattr(threat, key))]
        return named(*keys).union(*(patterns.matches(pattern, key) for pattern, key in stated))

    by_name = named(*CHANGING)
    by_pattern = matched(*FILLING) - matched("immutable")
    filled = by_name | by_pattern if threat.fill_blanks else set()
    for name, reason in out_of_reach.items():
        changing = filled if reason == EMPTY else by_name  # A pattern passes over dates, which are no numbers.
        require(
            name not in changing,
            f"The threat model lets {name!r} change, but {reason} To hold it still, name it only under immutable.",
        )
