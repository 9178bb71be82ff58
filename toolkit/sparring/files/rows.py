"""The rows of a text file or of a workbook's sheet, as lists of text."""

import csv
import itertools
import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TextIO

from sparring.core.errors import UsageError, first_line, require, unknown
from sparring.files.layout import FileLayout
from sparring.files.names import simplified
from sparring.files.reading import Note, Reading

MAX_COLUMNS = 10_000
MAX_WORKBOOK_BYTES = 1 << 30  # Unpacked.
SPARSE_CELLS, SPARSE_SHARE = 10_000_000, 0.05  # A larger table must have this share of its cells filled.
HEAD_LINES = 2000
SEPARATORS = "\t;|,"  # A tie goes to the first: commas also occur inside numbers.
ONE_COLUMN = "\x1f"

Row = tuple[int, list[str]]
"""A row's number in the file, and its cells."""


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


def open_text(path: Path, layout: FileLayout) -> TextIO:
    utf8 = layout.encoding.lower().replace("-", "") == "utf8"
    return path.open(encoding="utf-8-sig" if utf8 else layout.encoding, newline="")


def text_rows(path: Path, layout: FileLayout, reading: Reading, only_column: str | None) -> Iterator[Row]:
    """`only_column` names the one column that is expected. Under that header alone, commas are part of the text."""
    limit = csv.field_size_limit(2**31 - 1)
    try:
        with open_text(path, layout) as file:
            lines = itertools.islice(file, layout.skip_rows, None)
            head = list(itertools.islice(lines, HEAD_LINES))
            _settle_dialect(path, [line for line in head if line.strip()], layout, reading, only_column)
            for number, cells, source in _records(itertools.chain(head, lines), reading.separator, reading.quoted):
                number += layout.skip_rows or 0
                if len(source) > 1 and not _well_quoted(source, reading.separator):
                    raise UsageError(
                        f"Line {number} of {path} opens a quotation mark that its cell does not close. Remove it, or "
                        "double it and put quotes around the cell."
                    )
                yield number, cells
    finally:
        csv.field_size_limit(limit)


def _records(
    lines: Iterable[str], separator: str | None, quoted: bool | None
) -> Iterator[tuple[int, list[str], list[str]]]:
    """Each record's first line number, its cells, and the lines that it came from."""
    source: list[str] = []

    def kept() -> Iterator[str]:
        for line in lines:
            source.append(line)
            yield line

    parser = csv.reader(kept(), delimiter=separator or ",", quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE)
    for cells in parser:
        yield parser.line_num - len(source) + 1, cells, source
        source = []


def _well_quoted(lines: list[str], separator: str | None) -> bool:
    try:
        return bool(list(csv.reader(lines, delimiter=separator or ",", strict=True)))
    except csv.Error:
        return False


def _settle_dialect(path: Path, head: list[str], layout: FileLayout, reading: Reading, only_column: str | None) -> None:
    require(
        head, f"{path} has nothing below --skip-rows {layout.skip_rows}." if layout.skip_rows else f"{path} is empty."
    )
    require(
        "\0" not in "".join(head[:5]),
        f"{path} holds NUL characters. If it is Excel's 'Unicode Text', give --encoding utf-16; otherwise remove them.",
    )
    first = next((line for line in head if not line.startswith("%")), "")
    require(
        not re.match(r"(?i)\s*@relation\s", first), f"{path} is in the ARFF format, which is not read: save it as CSV."
    )
    given = {"tab": "\t", "\\t": "\t"}.get(layout.separator or "", layout.separator)
    require(
        given is None or (len(given) == 1 and given not in '"\r\n'),
        f"--separator is one character, or the word tab; not {given!r}.",
    )
    sample = list(
        itertools.takewhile(
            lambda pair: pair[1] < 1 << 20, zip(head, itertools.accumulate(map(len, head)), strict=True)
        )
    )
    head = head[: max(25, len(sample))]

    def regular_rows(separator: str, quoted: bool = True) -> int:
        """How many rows have the commonest number of cells, if that is two or more."""
        width, rows = Counter(len(cells) for _, cells, _ in _records(head, separator, quoted)).most_common(1)[0]
        return rows * (width > 1)

    if only_column is not None and simplified(head[0].strip('"\r\n')) == simplified(only_column):
        given = ONE_COLUMN
    if reading.separator is None:
        best = given or max(SEPARATORS, key=lambda each: max(regular_rows(each), regular_rows(each, each != "\t")))
        reading.separator = best if given or regular_rows(best) else ","
    if reading.quoted is None:
        records = list(_records(head, "\t", True))[:-1] if reading.separator == "\t" else []
        bare = any(not _well_quoted(source, "\t") for _, _, source in records)
        reading.quoted = not (
            bare or (reading.separator == "\t" and regular_rows("\t", False) == len(head) > len(records) + 1)
        )


def sheet_rows(path: Path, layout: FileLayout, reading: Reading, note: Note) -> Iterator[Row]:
    """All of one width. A formula's error is an empty cell."""
    import openpyxl
    from openpyxl.cell.cell import ERROR_CODES

    def text(value: object) -> str:
        if value is None or value in ERROR_CODES:
            return ""
        return str(int(value) if isinstance(value, float) and value.is_integer() else value)

    rows, width, filled = [], 0, 0
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        require(size <= MAX_WORKBOOK_BYTES, f"{path} unpacks to {size:,} bytes; the limit is 1 GiB. Save it as CSV.")
        with path.open("rb") as file:
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
            sheet = book[
                _sheet_name(path, {each.title: each.sheet_state for each in book.worksheets}, layout, reading, note)
            ]
            sheet.reset_dimensions()  # The stated ones count stray cells, and may be wrong.
            for number, values in enumerate(sheet.iter_rows(values_only=True), start=1):
                if number > (layout.skip_rows or 0) and values.count(None) < len(values):
                    cells = list(map(text, values))
                    while cells and not cells[-1]:
                        cells.pop()
                    check_width(path, number, len(cells))
                    rows.append((number, cells))
                    width, filled = max(width, len(cells)), filled + len(cells) - cells.count("")
                    if width * len(rows) > SPARSE_CELLS:
                        check_density(path, width * len(rows), filled)
    except UsageError:
        raise
    except Exception as error:  # The zip, XML and workbook layers each have their own.
        raise UsageError(f"{path} cannot be read as a workbook ({first_line(error)}). Save it again.") from error
    return ((number, cells + [""] * (width - len(cells))) for number, cells in rows)


def _sheet_name(path: Path, states: dict[str, str], layout: FileLayout, reading: Reading, note: Note) -> str:
    visible = [name for name, state in states.items() if state == "visible"] or list(states)
    reading.sheet = name = layout.sheet or reading.sheet or visible[0]
    if name not in states:
        raise unknown("sheet", name, states)
    if len(states) > 1 and layout.sheet is None:
        which = "first" if name == next(iter(states)) else "first that is not hidden"
        note(f"{path.name}: read the {which} of {len(states)} sheets, {name!r}; --sheet picks another.")
    return name
