"""Where a table begins among a file's first rows, and whether its first row names the columns."""

import re
from collections import Counter

MAX_TITLE_ROWS = 20
STRAY = 0.2  # A column with fewer of its cells filled says nothing about where the table begins.
NUMBER_OR_GAP = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?[.,]?|\??")

Grid = list[list[str]]
"""Rows of trimmed cells."""


def usual_columns(grid: Grid) -> list[int]:
    """The columns that more than a few rows fill."""
    counts = Counter(column for cells in grid for column, cell in enumerate(cells) if cell)
    return sorted(column for column, count in counts.items() if count > STRAY * len(grid)) or sorted(counts)


def title_rows(grid: Grid, usual: list[int]) -> int:
    """The table begins at the first row that is as wide as most are, and fills most of the usual columns."""
    width = Counter(map(len, reversed(grid))).most_common(1)[0][0]
    for position, cells in enumerate(grid[:MAX_TITLE_ROWS]):
        if len(cells) <= usual[-1] or any(cells[width:]):
            continue
        filled = [bool(cells[column]) for column in usual]
        is_header_above_index = filled == [False, True]
        if sum(filled) > len(usual) / 2 or is_header_above_index:
            return position
    return 0


def has_header(first: list[str], below: Grid, usual: list[int]) -> bool:
    """True unless the first row looks like those below: numbers above numbers, and no word that is its alone."""
    below = [cells for cells in below if len(cells) >= len(first)]
    if first[:3] == ["0", "1", "2"] or not below:
        return True
    columns = {column: [cells[column] for cells in below] for column in usual if column < len(first)}
    numeric = [at for at, cells in columns.items() if sum(map(_is_number_or_gap, cells)) > 0.9 * len(cells)]
    repeats = [cells.count(first[at]) for at, cells in columns.items()]
    if not numeric:
        recurs_below = len(below) > 10 and max(repeats, default=0) > 0.1 * len(below)
        return not recurs_below
    last_fits = numeric[-1] == max(columns) or repeats[-1] > 0 or len(below) < 5
    numbers_fit = all(_is_number_or_gap(first[at]) for at in numeric)
    return not (last_fits and numbers_fit)


def _is_number_or_gap(cell: str) -> bool:
    return bool(NUMBER_OR_GAP.fullmatch(cell[:50]))
