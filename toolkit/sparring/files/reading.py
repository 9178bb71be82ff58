"""What was decided about a file, where no flag settled it. A run stores this, and never guesses again."""

import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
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
    titles: int | None = None
    """Rows above the table, not counting empty ones."""
    header: bool | None = None
    columns: dict[str, str] = field(default_factory=dict)
    """For a table: each column is "text", or numbers with the decimal mark "." or ","."""
    lenient: bool = False
    """For a run that stored no decisions: take what the reader that began it took, so that it can resume."""


class Readings:
    """The decisions about a run's data.

    Args:
        config: that of a run which has begun. Its data must be read as it was then, whatever a new run would do.
    """

    def __init__(self, config: dict[str, Any] | None = None) -> None:
        stored = (config or {}).get("reading", {})
        self.lenient = config is not None and stored.get("lenient", not stored)
        self.classes: Sequence[str] = (config or {}).get("classes", ())
        self.files = {role: Reading(**reading) for role, reading in stored.get("files", {}).items()}
        self.image_side: int | None = stored.get("image_side")
        self._notes = (config or {}).get("notes", [])

    def of(self, role: str, path: Path) -> Reading:
        """For the file that the setting `role` names."""
        if role not in self.files:
            self.files[role] = _from_notes(self._notes, path.name) if self.lenient else Reading()
        return self.files[role]

    def to_dict(self) -> dict[str, Any]:
        files = {role: asdict(reading) for role, reading in self.files.items()}
        return {"lenient": self.lenient, "files": files, "image_side": self.image_side}


def _from_notes(notes: list[str], name: str) -> Reading:
    """A run that stored no decisions still has a note of each one that was not the plain case."""

    def noted(pattern: str) -> str | None:
        return next((match[1] for note in notes if (match := re.match(re.escape(name) + pattern, note))), None)

    lines, rows = (noted(rf": skipped (\d+) {unit}\(s\)") for unit in ("line", "row"))
    return Reading(
        sheet=noted(r": read the first of \d+ sheets, .(.*).; --sheet"),
        titles=None if lines and not rows else int(lines or 0) + int(rows or 0),
        header=noted("( has no header)") is None,
        lenient=True,
    )
