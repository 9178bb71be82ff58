"""The rows of a workbook's sheet, as lists of text."""

import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from sparring.core.errors import UsageError, first_line, require, unknown
from sparring.files.layout import FileLayout
from sparring.files.reading import Note, Reading
from sparring.files.rows import SPARSE_CELLS, Row, check_density, check_width

MAX_WORKBOOK_BYTES = 1 << 30  # Unpacked.


def sheet_rows(path: Path, layout: FileLayout, reading: Reading, note: Note) -> Iterator[Row]:
    """All of one width. A formula's error is an empty cell."""
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        require(size <= MAX_WORKBOOK_BYTES, f"{path} unpacks to {size:,} bytes; the limit is 1 GiB. Save it as CSV.")
        with path.open("rb") as file:
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
            states = {each.title: each.sheet_state for each in book.worksheets}
            sheet = book[_sheet_name(path, states, layout, reading, note)]
            sheet.reset_dimensions()  # The stated ones count stray cells, and may be wrong.
            rows = _filled_rows(sheet.iter_rows(values_only=True), path, layout.skip_rows or 0)
    except UsageError:
        raise
    except Exception as error:  # The zip, XML and workbook layers each have their own.
        raise UsageError(f"{path} cannot be read as a workbook ({first_line(error)}). Save it again.") from error
    width = max((len(cells) for _, cells in rows), default=0)
    return ((number, cells + [""] * (width - len(cells))) for number, cells in rows)


def _filled_rows(sheet: Iterable[tuple[object, ...]], path: Path, skipped: int) -> list[Row]:
    """The rows that hold something, each up to its last filled cell."""
    from openpyxl.cell.cell import ERROR_CODES

    def text(value: object) -> str:
        if value is None or value in ERROR_CODES:
            return ""
        if isinstance(value, float) and value.is_integer():
            return str(int(value))
        return str(value)

    rows = []
    width = 0
    filled = 0
    for number, values in enumerate(sheet, start=1):
        if number <= skipped or values.count(None) == len(values):
            continue
        cells = list(map(text, values))
        while cells and not cells[-1]:
            cells.pop()
        check_width(path, number, len(cells))
        rows.append((number, cells))
        width = max(width, len(cells))
        filled += len(cells) - cells.count("")
        if width * len(rows) > SPARSE_CELLS:
            check_density(path, width * len(rows), filled)
    return rows


def _sheet_name(path: Path, states: dict[str, str], layout: FileLayout, reading: Reading, note: Note) -> str:
    visible = [name for name, state in states.items() if state == "visible"] or list(states)
    name = layout.sheet or reading.sheet or visible[0]
    reading.sheet = name
    if name not in states:
        raise unknown("sheet", name, states)
    if len(states) > 1 and layout.sheet is None:
        which = "first" if name == next(iter(states)) else "first that is not hidden"
        note(f"{path.name}: read the {which} of {len(states)} sheets, {name!r}; --sheet picks another.")
    return name
