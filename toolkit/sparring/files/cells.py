"""A file of rows as a DataFrame. Cells of a text file or a workbook stay text here; a task gives them their types."""

import itertools
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from sparring.core.errors import UsageError, first_line, require
from sparring.files.dialects import SINGLE_QUOTE
from sparring.files.evasion_tables import ROW_KEY
from sparring.files.headers import STRAY, has_header, title_rows, usual_columns
from sparring.files.layout import FileLayout
from sparring.files.names import simplified
from sparring.files.reading import Note, Reading
from sparring.files.rows import Row, check_density, check_width
from sparring.files.text_files import open_text, text_rows
from sparring.files.workbooks import sheet_rows

HEAD_ROWS = 1000
CELLS_AT_ONCE = 1_000_000
TEXT = pd.StringDtype("pyarrow")
OTHER_FORMATS = (
    ".xls .xlsb .ods .numbers .arff .sav .dta .sas7bdat .rds .rdata .mat .feather .arrow .h5 .npy .npz .pkl .db "
    ".sqlite .xml .html .pdf .zip .gz .bz2 .xz .7z .tar"
)


class RaggedRow(UsageError):
    """A row with more or fewer cells than its table has."""

    def __init__(self, message: str, cells: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.has_single_quotes = any(cell.startswith(SINGLE_QUOTE) for cell in cells)


def read_cells(
    path: Path, layout: FileLayout, note: Note, expected: Sequence[str] = (), reading: Reading | None = None
) -> pd.DataFrame:
    """CSV, TSV, JSON Lines, Parquet or xlsx. The index is each row's number in the file, for messages.

    Args:
        expected: names of columns that the file should have, which settles what a header is.
        reading: decisions to keep to. Those that it lacks are made, and added to it.
    """
    require(not path.is_dir(), f"{path} is a folder. Give a CSV, TSV, JSON Lines, Parquet or xlsx file.")
    require(path.is_file(), f"There is no file {path}. Check the path.")
    require(path.stat().st_size > 0, f"{path} is empty.")
    suffix = path.suffix.lower()
    reading = reading or Reading()
    require(
        suffix not in OTHER_FORMATS.split(),
        f"{path} is in the {suffix[1:].upper()} format, which is not read: save it as CSV, Parquet or xlsx.",
    )
    try:
        if suffix in (".parquet", ".pq"):
            frame = _parquet(path, note)
        elif suffix in (".jsonl", ".ndjson", ".json"):
            frame = _json_lines(path, layout, note)
        elif suffix in (".xlsx", ".xlsm"):
            frame = _table(sheet_rows(path, layout, reading, note), path, layout, note, expected, reading)
        else:
            frame = _text_table(path, layout, note, expected, reading)
    except UnicodeError as error:
        raise UsageError(
            f"{path} is not {layout.encoding} text. Name its encoding with --encoding: cp1252 is usual for Excel's "
            "CSV on Windows, and utf-16 for its 'Unicode Text'."
        ) from error
    except (pa.ArrowException, LookupError, OSError) as error:
        raise UsageError(f"{path} cannot be read: {first_line(error)}.") from error
    require(frame.size > 0, f"{path} has no rows of data.")
    return frame


def _text_table(path: Path, layout: FileLayout, note: Note, expected: Sequence[str], reading: Reading) -> pd.DataFrame:
    """The first cell that needs single quotes may lie far down. So a file with a ragged row is tried with them too."""
    only_column = expected[0] if len(expected) == 1 else None
    stored = replace(reading)
    notes: list[str] = []

    def read() -> pd.DataFrame:
        notes.clear()
        return _table(text_rows(path, layout, reading, only_column), path, layout, notes.append, expected, reading)

    try:
        frame = read()
    except RaggedRow as ragged:
        if stored.quoted is not None or not ragged.has_single_quotes:
            raise
        reading.quoted = True
        reading.quote = SINGLE_QUOTE
        reading.titles = stored.titles
        reading.header = stored.header
        try:
            frame = read()
        except UsageError:
            raise ragged from None
    if reading.quote == SINGLE_QUOTE:
        note(f"{path.name}: read single quotes as enclosing cells, since only then do its rows fit the table.")
    for text in notes:
        note(text)
    return frame


def _note_nested(path: Path, names: list[str], note: Note) -> None:
    if names:
        note(f"{path.name}: left out the column(s) that hold lists or objects: {', '.join(names[:10])}.")


def _parquet(path: Path, note: Note) -> pd.DataFrame:
    with path.open("rb") as file:
        source = pyarrow.parquet.ParquetFile(file)
        check_width(path, 1, len(source.schema_arrow))
        nested = [column.name for column in source.schema_arrow if pa.types.is_nested(column.type)]
        own_row = (source.schema_arrow.metadata or {}).get(ROW_KEY, b"").decode(errors="replace")  # That of evasions.
        left_out = [*nested, own_row] if own_row else nested
        frame = source.read([name for name in source.schema_arrow.names if name not in left_out]).to_pandas()
    _note_nested(path, nested, note)
    if named := [str(name) for name in frame.index.names if name is not None]:
        note(f"{path.name}: left out the index, {', '.join(named)}. Save it as a column to use it.")
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))


def _json_lines(path: Path, layout: FileLayout, note: Note) -> pd.DataFrame:
    records = {}
    nested: dict[str, bool] = {}
    filled = 0
    with open_text(path, layout) as lines:
        for number, line in enumerate(lines, start=1):
            if not line.strip():
                continue
            try:
                record = dict(**json.loads(line))
            except (ValueError, TypeError, RecursionError) as error:
                raise UsageError(
                    f"Line {number} of {path} is not a JSON object of plain values. Write one object per line."
                ) from error
            records[number] = record
            for key, value in record.items():
                nested[key] = nested.get(key, False) or isinstance(value, list | dict)
            check_width(path, number, len(nested))
            filled += len(record)
    check_density(path, len(records) * len(nested), filled)
    _note_nested(path, [key for key in nested if nested[key]], note)
    columns = [key for key in nested if not nested[key]]
    return pd.DataFrame(list(records.values()), index=list(records), columns=columns, dtype=object).infer_objects()


def _table(
    rows: Iterator[Row], path: Path, layout: FileLayout, note: Note, expected: Sequence[str], reading: Reading
) -> pd.DataFrame:
    """Find the title and the header among the first rows, and read the rest under it."""
    rows = _not_empty(rows, path, note)
    head = list(itertools.islice(rows, HEAD_ROWS))
    require(head, f"{path} has no rows of data.")
    widest_number, widest = max(head, key=lambda row: len(row[1]))
    check_width(path, widest_number, len(widest))
    _, last = head[-1]
    grid = [[cell.strip() for cell in cells] for _, cells in head[: max(50, CELLS_AT_ONCE // 4 // len(last))]]
    usual = usual_columns(grid)

    if reading.titles is None:
        reading.titles = title_rows(grid, usual) if layout.skip_rows is None else 0
    if titles := min(reading.titles, len(grid) - 1):
        start = " ".join(grid[0]).strip()[:40]
        note(f"{path.name}: skipped {titles} row(s) above the table, from {start!r}; see --skip-rows.")
    first, *below = grid[titles:]
    if layout.header is not None:
        reading.header = layout.header
    elif reading.header is None:
        named = {*map(simplified, expected)} & {*map(simplified, first)}
        reading.header = bool(named) or has_header(first, below, usual)

    body = itertools.chain(head[titles + reading.header :], rows)
    numbers, columns = _columns(body, first, reading, path, note)
    filled = [_filled_cells(column, reading) for column in columns]
    names = [" ".join(name.split()) * reading.header for name in first]
    # Cells that a few rows spill past the named columns are no column of their own.
    least = STRAY * len(numbers) if reading.header and not reading.lenient else 0
    kept = [at for at, name in enumerate(names) if name or filled[at] > least]
    if spilled := sum(filled) - sum(filled[at] for at in kept):
        note(f"{path.name}: left out {spilled:,} stray cell(s) in columns with no name.")
    if reading.header:
        names = [names[at] or f"Unnamed: {place}" for place, at in enumerate(kept)]
    else:
        names = [f"column{place + 1}" for place in range(len(kept))]
        note(f"{path.name} has no header, so its columns are column1 to column{len(kept)}; see --header.")
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise UsageError(f"{path} has two columns named {twice[0]!r}. Rename one.")
    cells = {name: pd.arrays.ArrowStringArray(columns[at]).astype(TEXT) for name, at in zip(names, kept, strict=True)}
    return pd.DataFrame(cells, index=pd.Index(numbers))


def _filled_cells(column: pa.ChunkedArray, reading: Reading) -> int:
    trimmed = column if reading.trimmed else pc.utf8_trim_whitespace(column)
    return pc.sum(pc.not_equal(trimmed, ""), min_count=0).as_py()


def _not_empty(rows: Iterator[Row], path: Path, note: Note) -> Iterator[Row]:
    """Empty rows get a note where they lie inside the table, between rows of one width."""
    inside: list[int] = []
    waiting: list[int] = []
    width = None
    for number, cells in rows:
        if any(map(str.strip, cells)):
            if waiting and len(cells) == width:
                inside += waiting
            waiting = []
            is_no_title = len(cells) == 1 or sum(map(bool, cells[:3])) > 1
            width = len(cells) if is_no_title else None
            yield number, cells
        else:
            waiting.append(number)
    if inside:
        note(f"{path.name}: left out {len(inside):,} empty row(s), the first being row {inside[0]}.")


def _columns(
    rows: Iterator[Row], first: list[str], reading: Reading, path: Path, note: Note
) -> tuple[np.ndarray, list[pa.ChunkedArray]]:
    """The rows' numbers, and a column of text for each cell of the `first` row."""
    width = len(first)
    numbers = []
    repeats = 0
    least = max(at + 1 for at, cell in enumerate(first) if cell) if reading.header else width
    may_repeat_header = reading.header and width > 1
    parts: list[list[pa.Array]] = [[] for _ in first]
    flat: list[str] = []

    def store() -> None:
        cells = pa.array(flat, pa.large_string())
        if reading.trimmed:
            cells = pc.utf8_trim_whitespace(cells)
        for at, part in enumerate(parts):  # Copies, as a slice would keep every other column in memory.
            part.append(cells.take(np.arange(at, len(flat), width)))
        flat.clear()

    for number, cells in rows:
        if len(cells) != width:
            if len(cells) < least or any(map(str.strip, cells[width:])):
                raise RaggedRow(
                    f"Row {number} of {path} has {len(cells)} cells where the table has {width}: "
                    f"{str(reading.separator).join(cells)[:60]!r}. Put quotes around cells that hold "
                    f"{reading.separator!r}, or remove the row. If the layout was misjudged, give --separator or "
                    "--skip-rows.",
                    cells,
                )
            cells = (cells + [""] * width)[:width]
        if may_repeat_header and cells[0].strip() == first[0] and [cell.strip() for cell in cells] == first:
            repeats += 1
            continue
        numbers.append(number)
        flat += cells
        if len(flat) >= CELLS_AT_ONCE:
            store()
    store()
    if repeats:
        note(f"{path.name}: left out {repeats} row(s) that repeat the header.")
    return np.array(numbers, dtype=np.int64), [pa.chunked_array(part) for part in parts]
