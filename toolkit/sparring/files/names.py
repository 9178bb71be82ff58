"""Names of columns, classes and categories, matched without the differences that people do not mean."""

import unicodedata
from collections.abc import Iterable
from typing import Any

from sparring.core.errors import require, unknown


def folded(name: object) -> str:
    """Without case, spacing, Unicode form or a final full stop: UCI's adult.test writes ">50K." for ">50K"."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).split()).casefold().removesuffix(".")


def simplified(name: object) -> str:
    """A column's name, in which an underscore is also a space."""
    return folded(str(name).replace("_", " "))


def find_column(name: object, columns: Iterable[Any], role: str = "column") -> Any:
    """The column of that name, in any letter case."""
    columns = list(columns)
    if name in columns:
        return name
    matches = [column for column in columns if simplified(column) == simplified(name)]
    require(len(matches) < 2, f"The {role} {name!r} could be any of {matches}. Write it exactly.")
    if not matches:
        raise unknown(role, name, columns)
    return matches[0]
