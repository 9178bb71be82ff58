"""A picture or a table for the report, in a form that JSON can hold."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Exhibit:
    title: str
    caption: str = ""
    png: str | None = None
    """In base64."""
    columns: list[str] = field(default_factory=list)
    rows: list[list[Any]] = field(default_factory=list)
    """A cell is a text, or a list of [text, whether it is marked]."""
    svg: str | None = None
    """In base64. For a picture with users' names in it, which a browser can write in any script."""
    shares: list[float] = field(default_factory=list)
    """A bar for each row, from 0 to 1."""
