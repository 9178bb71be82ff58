"""A file of rows as a DataFrame. Cells of a text file or a workbook stay text here; a task gives them their types."""

import itertools
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from sparring.core.errors import UsageError, first_line, require
from sparring.files.layout import FileLayout
from sparring.files.names import simplified
from sparring.files.reading import Note, Reading
from sparring.files.rows import Row, check_density, check_width, open_text, sheet_rows, text_rows

MAX_TITLE_ROWS = 20
HEAD_ROWS = 1000
STRAY = 0.2  # A column with fewer of its cells filled says nothing about where the table begins.
CELLS_AT_ONCE = 1_000_000
TEXT = pd.StringDtype("pyarrow")
NUMBER_OR_GAP = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?[.,]?|\??")
OTHER_FORMATS = (
    ".xls .xlsb .ods .numbers .arff .sav .dta .sas7bdat .rds .rdata .mat .feather .arrow .h5 .npy .npz .pkl .db "
    ".sqlite .xml .html .pdf .zip .gz .bz2 .xz .7z .tar"
)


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
    suffix, reading = path.suffix.lower(), reading or Reading()
    require(
        suffix not in OTHER_FORMATS.split(),
        f"{path} is in the {suffix[1:].upper()} format, which is not read: save it as CSV, Parquet or xlsx.",
    )
    try:
        if suffix in (".parquet", ".pq"):
            frame = _parquet(path, note)
        elif suffix in (".jsonl", ".ndjson", ".json"):
            frame = _json_lines(path, layout, note)
        else:
            rows = (
                sheet_rows(path, layout, reading, note)
                if suffix in (".xlsx", ".xlsm")
                else text_rows(path, layout, reading, expected[0] if len(expected) == 1 else None)
            )
            frame = _table(rows, path, layout, note, expected, reading)
    except UnicodeError as error:
        raise UsageError(
            f"{path} is not {layout.encoding} text. Name its encoding with --encoding: cp1252 is usual for Excel's "
            "CSV on Windows, and utf-16 for its 'Unicode Text'."
        ) from error
    except (pa.ArrowException, LookupError, OSError) as error:
        raise UsageError(f"{path} cannot be read: {first_line(error)}.") from error
    require(frame.size > 0, f"{path} has no rows of data.")
    return frame


def _note_nested(path: Path, names: list[str], note: Note) -> None:
    if names:
        note(f"{path.name}: left out the column(s) that hold lists or objects: {', '.join(names[:10])}.")


def _parquet(path: Path, note: Note) -> pd.DataFrame:
    with path.open("rb") as file:
        source = pyarrow.parquet.ParquetFile(file)
        check_width(path, 1, len(source.schema_arrow))
        nested = [column.name for column in source.schema_arrow if pa.types.is_nested(column.type)]
        frame = source.read([name for name in source.schema_arrow.names if name not in nested]).to_pandas()
    _note_nested(path, nested, note)
    if named := [str(name) for name in frame.index.names if name is not None]:
        note(f"{path.name}: left out the index, {', '.join(named)}. Save it as a column to use it.")
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))


def _json_lines(path: Path, layout: FileLayout, note: Note) -> pd.DataFrame:
    records, nested, filled = {}, dict[str, bool](), 0
    with open_text(path, layout) as lines:
        for number, line in ((number, line) for number, line in enumerate(lines, start=1) if line.strip()):
            try:
                records[number] = record = dict(**json.loads(line))
            except (ValueError, TypeError, RecursionError) as error:
                raise UsageError(
                    f"Line {number} of {path} is not a JSON object of plain values. Write one object per line."
                ) from error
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
    check_width(path, *max(((number, len(cells)) for number, cells in head), key=lambda row: row[1]))
    grid = [[cell.strip() for cell in cells] for _, cells in head[: max(50, CELLS_AT_ONCE // 4 // len(head[-1][1]))]]
    counts = Counter(column for cells in grid for column, cell in enumerate(cells) if cell)
    usual = sorted(column for column, count in counts.items() if count > STRAY * len(grid)) or sorted(counts)

    if reading.titles is None:
        reading.titles = _titles(grid, usual) if layout.skip_rows is None else 0
    if titles := min(reading.titles, len(grid) - 1):
        start = " ".join(grid[0]).strip()[:40]
        note(f"{path.name}: skipped {titles} row(s) above the table, from {start!r}; see --skip-rows.")
    first, *below = grid[titles:]
    if layout.header is not None:
        reading.header = layout.header
    elif reading.header is None:
        named = {*map(simplified, expected)} & {*map(simplified, first)}
        reading.header = bool(named) or _has_header(first, below, usual)

    body = itertools.chain(head[titles + reading.header :], rows)
    numbers, columns = _columns(body, first, reading, path, note)
    filled = [len(column) - pc.sum(pc.equal(column, ""), min_count=0).as_py() for column in columns]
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


def _not_empty(rows: Iterator[Row], path: Path, note: Note) -> Iterator[Row]:
    """Empty rows get a note where they lie inside the table, between rows of one width."""
    inside, waiting, width = list[int](), list[int](), None
    for number, cells in rows:
        if any(map(str.strip, cells)):
            if waiting and len(cells) == width:
                inside += waiting
            waiting, width = [], len(cells) if len(cells) == 1 or sum(map(bool, cells[:3])) > 1 else None
            yield number, cells
        else:
            waiting.append(number)
    if inside:
        note(f"{path.name}: left out {len(inside):,} empty row(s), the first being row {inside[0]}.")


def _titles(grid: list[list[str]], usual: list[int]) -> int:
    """The table begins at the first row that is as wide as most are, and fills most of the usual columns."""
    width = Counter(map(len, reversed(grid))).most_common(1)[0][0]
    for position, cells in enumerate(grid[:MAX_TITLE_ROWS]):
        if len(cells) > usual[-1] and not any(cells[width:]):
            filled = [bool(cells[column]) for column in usual]
            if sum(filled) > len(usual) / 2 or filled == [False, True]:  # The second is a header above an index.
                return position
    return 0


def _has_header(first: list[str], below: list[list[str]], usual: list[int]) -> bool:
    """True unless the first row looks like those below: numbers above numbers, and no word that is its alone."""
    below = [cells for cells in below if len(cells) >= len(first)]
    if first[:3] == ["0", "1", "2"] or not below:
        return True
    columns = {column: [cells[column] for cells in below] for column in usual if column < len(first)}
    numeric = [
        at
        for at, cells in columns.items()
        if sum(bool(NUMBER_OR_GAP.fullmatch(cell[:50])) for cell in cells) > 0.9 * len(cells)
    ]
    repeats = [cells.count(first[at]) for at, cells in columns.items()]
    if not numeric:
        return not max(repeats, default=0) > 0.1 * len(below) > 1
    last_fits = numeric[-1] == max(columns) or repeats[-1] > 0 or len(below) < 5
    return not (last_fits and all(NUMBER_OR_GAP.fullmatch(first[at][:50]) for at in numeric))


def _columns(
    rows: Iterator[Row], first: list[str], reading: Reading, path: Path, note: Note
) -> tuple[np.ndarray, list[pa.ChunkedArray]]:
    """The rows' numbers, and a column of trimmed text for each cell of the `first` row."""
    width, numbers, repeats = len(first), [], 0
    least = max(at + 1 for at, cell in enumerate(first) if cell) if reading.header else width
    parts: list[list[pa.Array]] = [[] for _ in first]
    flat: list[str] = []

    def store() -> None:
        cells = pc.utf8_trim_whitespace(pa.array(flat, pa.large_string()))
        for at, part in enumerate(parts):  # Copies, as a slice would keep every other column in memory.
            part.append(cells.take(np.arange(at, len(flat), width)))
        flat.clear()

    for number, cells in rows:
        if len(cells) != width:
            if len(cells) < least or any(map(str.strip, cells[width:])):
                raise UsageError(
                    f"Row {number} of {path} has {len(cells)} cells where the table has {width}: "
                    f"{str(reading.separator).join(cells)[:60]!r}. Put quotes around cells that hold "
                    f"{reading.separator!r}, or remove the row. If the layout was misjudged, give --separator or "
                    "--skip-rows."
                )
            cells = (cells + [""] * width)[:width]
        if cells[0].strip() == first[0] and reading.header and width > 1 and [cell.strip() for cell in cells] == first:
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
