"""A picture or a table for the report, in a form that JSON can hold."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Exhibit:
    title: str
    caption: str = ""
    png: str | None = None
    """In base64."""
    columns: list[str] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)
