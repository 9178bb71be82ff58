"""What was decided about a file, where no flag settled it. A run stores this, and never guesses again."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

Note = Callable[[str], None]
"""Tells the user something about how their data was read."""


@dataclass
class Reading:
    """One file's decisions. The reader makes those that are None."""

    sheet: str | None = None
    separator: str | None = None
    quoted: bool | None = None
    """False if quotation marks are part of the text, as they often are between tabs."""
    quote: str = '"'
    """The mark that encloses cells, if the file is `quoted`."""
    titles: int | None = None
    """Rows above the table, not counting empty ones."""
    header: bool | None = None
    trimmed: bool = True
    """False keeps the spaces around each cell. This is the caller's choice, and is never guessed."""
    columns: dict[str, str] = field(default_factory=dict)
    """For a table: each column is "text", or numbers with the decimal mark "." or ","."""
    lenient: bool = False
    """Keep stray cells, and guess where a cell is ambiguous. Only the migration of a stored run sets it."""


class Readings:
    """The decisions about a run's data.

    Args:
        config: that of a run which has begun. Its data must be read as it was then, whatever a new run would do.
    """

    def __init__(self, config: dict[str, Any] | None = None) -> None:
        self.lenient = False
        self.classes: Sequence[str] = ()
        self.files: dict[str, Reading] = {}
        self.image_side: int | None = None
        if config is not None:
            stored = config["reading"]
            self.lenient = stored["lenient"]
            self.classes = config["classes"]
            self.files = {role: Reading(**reading) for role, reading in stored["files"].items()}
            self.image_side = stored["image_side"]

    def of(self, role: str) -> Reading:
        """For the file that the setting `role` names."""
        return self.files.setdefault(role, Reading())

    def to_dict(self) -> dict[str, Any]:
        files = {role: asdict(reading) for role, reading in self.files.items()}
        return {"lenient": self.lenient, "files": files, "image_side": self.image_side}
