"""Patterns such as `V*` among a threat model's columns. A column's own name always wins over a pattern."""

import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import TypeVar

from sparring.core.errors import require
from sparring.files.names import simplified

Value = TypeVar("Value")
WILDCARDS = frozenset("*?[")


class Patterns:
    """Among the columns of one table."""

    def __init__(self, columns: Sequence[str]) -> None:
        self.spellings = {name: _spelling(name) for name in columns}
        self._known = {*map(simplified, columns)}

    def is_pattern(self, name: object) -> bool:
        return isinstance(name, str) and not WILDCARDS.isdisjoint(name) and simplified(name) not in self._known

    def among(self, names: Iterable[object]) -> list[str]:
        return [str(name) for name in names if self.is_pattern(name)]

    def matches(self, pattern: str, key: str) -> list[str]:
        """In any letter case, as names are matched."""
        wanted = _spelling(pattern)
        found = [name for name, spelling in self.spellings.items() if fnmatchcase(spelling, wanted)]
        some = ", ".join(list(self.spellings)[:40])
        require(found, f"The pattern {pattern!r} in {key} matches no column. The table has: {some}.")
        return found

    def expanded(self, patterns: Mapping[str, Value], key: str, eligible: Collection[str]) -> dict[str, Value]:
        """Each eligible column that a pattern matches, with the value of the narrowest such pattern."""
        matched = {pattern: self.matches(pattern, key) for pattern in patterns}
        values: dict[str, Value] = {}
        for pattern in sorted(patterns, key=lambda pattern: -len(matched[pattern])):
            names = [name for name in matched[pattern] if name in eligible]
            require(
                names,
                f"The pattern {pattern!r} in {key} matches only columns that it cannot apply to, such as "
                f"{matched[pattern][0]!r}. They are immutable, derived, unused by the model, or not numbers.",
            )
            values |= dict.fromkeys(names, patterns[pattern])
        return values


def _spelling(text: str) -> str:
    """As `simplified`, but every underscore and full stop counts. Otherwise "_*" and "*." would match all columns."""
    return " ".join(unicodedata.normalize("NFKC", text).split()).casefold().replace("_", " ")
