"""A row of text cells, and the limits on a table's size."""

from pathlib import Path

from sparring.core.errors import UsageError, require

MAX_COLUMNS = 10_000
SPARSE_CELLS = 10_000_000
SPARSE_SHARE = 0.05  # A table of more than SPARSE_CELLS must have this share of them filled.

Row = tuple[int, list[str]]
"""A row's number in the file, and its cells. A plain tuple, as a file has millions."""


def check_width(path: Path, number: int, width: int) -> None:
    if width > MAX_COLUMNS:
        raise UsageError(
            f"At row {number:,}, {path} has {width:,} columns; the limit is {MAX_COLUMNS:,}. Remove stray cells, and "
            "columns that are not needed."
        )


def check_density(path: Path, cells: int, filled: int) -> None:
    """A small file can describe a huge and nearly empty table."""
    require(
        cells <= SPARSE_CELLS or filled >= SPARSE_SHARE * cells,
        f"{path} spans {cells:,} cells, of which only {filled:,} are filled. Past {SPARSE_CELLS:,} cells, the limit "
        f"is {1 - SPARSE_SHARE:.0%} empty. Remove stray cells, and columns that few rows have.",
    )
