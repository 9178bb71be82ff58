"""The flags that settle how a file of rows is read."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class FileLayout:
    """How a file of rows is written, for what cannot be told from the file itself."""

    encoding: str = "utf-8"
    """A text file's encoding, such as cp1252 or utf-16."""
    separator: str | None = None
    """A text file's separator: one character, or the word tab. None finds it."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. None finds it, and stops if the file leaves it in doubt."""
    skip_rows: int | None = None
    """Lines above the table, such as a title. None finds them."""
    header: bool | None = None
    """Whether the first row names the columns. None finds out."""
    sheet: str | None = None
    """A workbook's sheet. None means the first."""
