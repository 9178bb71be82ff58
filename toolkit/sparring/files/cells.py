"""A file of rows as a DataFrame. Cells of a text file stay text here; `numbers` gives them their types."""

import csv
import itertools
import json
import tempfile
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from sparring.errors import UsageError, first_line, require, unknown
from sparring.files.layout import FileLayout
from sparring.files.names import simplified

MAX_COLUMNS = 10_000
MAX_TITLE_ROWS = 20
SNIFFED_LINES = 2000
TEXT = pd.StringDtype("pyarrow")
Note = Callable[[str], None]


def read_cells(path: Path, layout: FileLayout, note: Note, expected: Sequence[str] = ()) -> pd.DataFrame:
    """CSV, TSV, JSON Lines, Parquet or xlsx. The index is each row's number in the file, for messages.

    `expected` names columns that the file should have, which settles what a header is.
    """
    require(not path.is_dir(), f"{path} is a folder. Give a CSV, TSV, JSON Lines, Parquet or xlsx file.")
    require(path.is_file(), f"There is no file {path}. Check the path.")
    require(path.stat().st_size > 0, f"{path} is empty.")
    suffix = path.suffix.lower()
    require(
        suffix not in (".xls", ".ods", ".zip", ".gz"), f"{path} is not in a format read here: save it as CSV or xlsx."
    )
    try:
        if suffix in (".parquet", ".pq"):
            frame = pd.read_parquet(path).reset_index(drop=True).rename(index=lambda row: row + 1)
        elif suffix in (".jsonl", ".ndjson", ".json"):
            frame = _json_lines(path, layout)
        else:
            grid = (
                _sheet(path, layout, note) if suffix in (".xlsx", ".xlsm") else _delimited(path, layout, note, expected)
            )
            frame = _with_header(grid, path, layout, note, expected)
    except UnicodeError as error:
        raise UsageError(
            f"{path} is not {layout.encoding} text. Name its encoding with --encoding: cp1252 is usual for Excel's "
            "CSV on Windows, and utf-16 for its 'Unicode Text'."
        ) from error
    except (pa.ArrowException, zipfile.BadZipFile, LookupError) as error:
        raise UsageError(f"{path} cannot be read: {first_line(error)}.") from error
    require(len(frame) > 0, f"{path} has no rows of data.")
    require(frame.shape[1] <= MAX_COLUMNS, f"{path} has {frame.shape[1]:,} columns; the limit is {MAX_COLUMNS:,}.")
    return frame


def _json_lines(path: Path, layout: FileLayout) -> pd.DataFrame:
    records = {}
    with path.open(encoding=_codec(layout)) as lines:
        for number, line in enumerate(lines, start=1):
            try:
                if line.strip():
                    records[number] = dict(**json.loads(line))
            except (json.JSONDecodeError, TypeError) as error:
                raise UsageError(f"Line {number} of {path} is not a JSON object. Write one object per line.") from error
    return pd.DataFrame(list(records.values()), index=list(records), dtype=object).infer_objects()


def _sheet(path: Path, layout: FileLayout, note: Note) -> pd.DataFrame:
    with pd.ExcelFile(path, engine="openpyxl") as book:
        name = layout.sheet or book.sheet_names[0]
        if name not in book.sheet_names:
            raise unknown("sheet", name, book.sheet_names)
        if len(book.sheet_names) > 1 and layout.sheet is None:
            note(f"{path.name}: read the first of {len(book.sheet_names)} sheets, {name!r}; --sheet picks another.")
        grid = pd.read_excel(book, name, header=None, dtype=object, na_filter=False)
    grid = grid.where(grid.notna(), "").astype(str).astype(TEXT)  # A formula's error is a missing cell.
    grid.index += 1
    grid.attrs["separator"] = ","
    return grid.iloc[layout.skip_rows or 0 :]


def _codec(layout: FileLayout) -> str:
    return "utf-8-sig" if layout.encoding.lower().replace("-", "") == "utf8" else layout.encoding


def _delimited(path: Path, layout: FileLayout, note: Note, expected: Sequence[str]) -> pd.DataFrame:
    with path.open(encoding=_codec(layout)) as file:
        lines = list(itertools.islice(file, SNIFFED_LINES))
    require(
        "\0" not in "".join(lines[:5]),
        f"{path} holds NUL characters. If it is Excel's 'Unicode Text', give --encoding utf-16; otherwise remove them.",
    )
    require(any(line.strip() for line in lines), f"{path} is empty.")
    start = layout.skip_rows or next(number for number, line in enumerate(lines) if line.strip())
    quote: str | bool
    if len(expected) == 1 and start < len(lines) and simplified(lines[start].strip('"\n')) == simplified(expected[0]):
        separator, quote, titles = "\x1f", '"', 0  # A file of one column, so its commas are part of the text.
    else:
        separator, quote, titles = _sniff(lines[start:], path, layout)
    # The sniffer sees no blank lines, so that they cannot sway it.
    start = [number for number, line in enumerate(lines) if number >= start and line.strip()][titles]
    if titles:
        note(f"{path.name}: skipped {titles} line(s) above the table, from {lines[0].strip()[:40]!r}; see --skip-rows.")
    width = len(next(csv.reader(lines[start:], delimiter=separator)))
    require(width <= MAX_COLUMNS, f"{path} has {width:,} columns; the limit is {MAX_COLUMNS:,}.")
    ragged = []

    def odd_row(row: Any) -> str:
        if row.text.replace(separator, "").strip():
            ragged.append(row)
        return "skip"

    names = [str(column) for column in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            path,
            pyarrow.csv.ReadOptions(column_names=names, skip_rows=start, encoding=layout.encoding, use_threads=False),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                quote_char=quote,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=odd_row,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid as error:
        if "UTF8" in str(error):
            raise UnicodeError from error
        raise
    if quote and (ragged or any(pc.any(pc.match_substring(column, "\n")).as_py() for column in table.columns)):
        _check_quotes(path, layout, separator, start)
    if ragged:
        raise UsageError(
            f"Row {ragged[0].number} of {path} has {ragged[0].actual_columns} cells where the table has {width}: "
            f"{ragged[0].text[:60]!r}. Put quotes around cells that hold {separator!r}, or remove the row. If the "
            "layout was misjudged, give --separator or --skip-rows."
        )
    grid = table.to_pandas(types_mapper=lambda _: TEXT)
    grid.index += start + 1
    grid.attrs["separator"] = separator
    return grid


def _check_quotes(path: Path, layout: FileLayout, separator: str, start: int) -> None:
    """A quotation mark that is never closed swallows the rows below it, and Arrow says nothing."""
    limit = csv.field_size_limit(2**31 - 1)
    try:
        with path.open(encoding=_codec(layout), newline="") as file:
            records, done = csv.reader(itertools.islice(file, start, None), delimiter=separator, strict=True), 0
            while True:
                try:
                    if next(records, None) is None:
                        return
                except csv.Error:
                    if records.line_num > done + 1:  # Within one line, nothing is lost.
                        raise UsageError(
                            f"Line {start + done + 1} of {path} opens a quotation mark that its cell does not close. "
                            "Remove it, or double it and put quotes around the cell."
                        ) from None
                done = records.line_num
    finally:
        csv.field_size_limit(limit)


def _sniff(lines: list[str], path: Path, layout: FileLayout) -> tuple[str, str | bool, int]:
    """The separator, the quote character, and how many of the lines that are not blank stand above the table."""
    import duckdb

    given = {"tab": "\t", "\\t": "\t"}.get(layout.separator or "", layout.separator)
    require(given is None or len(given) == 1, f"--separator is one character, or the word tab; not {given!r}.")
    filled = [line for line in lines if line.strip()]
    require(filled, f"{path} has nothing below --skip-rows {layout.skip_rows}.")
    options = {"delim": given} if given else {}
    options |= {} if layout.skip_rows is None else {"skip": 0}  # type: ignore[dict-item]
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as database:
        sample = Path(folder, "sample.csv")
        sample.write_text("".join(filled), encoding="utf-8")

        def sniff(**more: object) -> tuple[str, str, int, list[object]] | None:
            named = "".join(f", {name}=${name}" for name in options | more)
            query = f"SELECT Delimiter, Quote, SkipRows, Columns FROM sniff_csv($path, all_varchar=true{named})"
            try:
                return database.execute(query, {"path": str(sample)} | options | more).fetchone()
            except duckdb.Error:
                return None

        found = sniff()
        if found is None or len(found[3]) == 1 or found[2] > min(MAX_TITLE_ROWS, len(filled) / 2):
            # One ragged row defeats a strict sniff. Find the layout without it, so that the reader can name that row.
            found = sniff(ignore_errors=True, skip=0) or found
    if found is None:
        raise UsageError(f"The layout of {path} is not clear. Give --separator, and --skip-rows if it has a title.")
    # Tab-separated text often holds bare quotation marks, which are then part of it.
    bare = found[0] == "\t" and found[1] != '"' and any('"' in line for line in filled)
    return found[0], False if bare else '"', found[2]


def _with_header(
    grid: pd.DataFrame, path: Path, layout: FileLayout, note: Note, expected: Sequence[str]
) -> pd.DataFrame:
    for column in grid:
        grid[column] = grid[column].str.strip()
    filled = grid.ne("").astype(bool)
    grid, counts = grid.loc[:, filled.any()], filled.sum(axis=1)
    if not counts.all():
        inside = counts.index[(counts == 0) & counts.cummax().eq(counts.max()) & (counts[::-1].cummax()[::-1] > 0)]
        if len(inside):
            note(f"{path.name}: left out {len(inside):,} empty row(s), the first being row {inside[0]}.")
        grid, counts = grid[counts > 0], counts[counts > 0]
    require(len(grid) > 0, f"{path} has no rows of data.")
    if layout.skip_rows is None:  # A spreadsheet pads its title to the table's width, so no sniffer sees it.
        full = (counts.head(MAX_TITLE_ROWS) > grid.shape[1] / 2).to_numpy()
        unnamed_index = grid.shape[1] == 2 and grid.iat[0, 0] == ""
        if (titles := int(full.argmax())) and not unnamed_index:
            note(f"{path.name}: skipped {titles} row(s) above the table, from {' '.join(grid.iloc[0]).strip()[:40]!r}.")
            grid = grid.iloc[titles:].loc[:, lambda rest: rest.ne("").astype(bool).any()]
    named = {*map(simplified, expected)} & {*map(simplified, grid.iloc[0])}
    if not (named or _has_header(grid.head(1000)) if layout.header is None else layout.header):
        note(f"{path.name} has no header, so its columns are column1 to column{grid.shape[1]}; see --header.")
        grid.attrs["headerless"] = True
        return grid.set_axis([f"column{number + 1}" for number in range(grid.shape[1])], axis=1)
    names = [" ".join(name.split()) or f"Unnamed: {number}" for number, name in enumerate(grid.iloc[0])]
    if twice := next((name for name, count in pd.Series(names).value_counts().items() if count > 1), None):
        raise UsageError(f"{path} has two columns named {twice!r}. Rename one.")
    body = grid.iloc[1:]
    repeats = body[body.iloc[:, 0] == grid.iat[0, 0]].eq(grid.iloc[0]).all(axis=1)
    if repeats.any() and grid.shape[1] > 1:
        note(f"{path.name}: left out {repeats.sum()} row(s) that repeat the header.")
        body = body.drop(repeats.index[repeats])
    return body.set_axis(names, axis=1)


def _has_header(grid: pd.DataFrame) -> bool:
    """True unless the first row looks like those below: numbers above numbers, and no word that is its alone."""
    first, below = grid.iloc[0], grid.iloc[1:]
    if list(first[:3]) == ["0", "1", "2"] or len(below) == 0:
        return True
    numeric = grid.apply(lambda cells: cells.str.fullmatch(r"[-+]?[\d.,]*\d[\d.,]*([eE][-+]?\d+)?|\??")).astype(bool)
    of_numbers = numeric.iloc[1:].mean() > 0.9
    recurs = below.eq(first).any()
    if not of_numbers.any():
        return not (recurs.sum() > 0 and below.eq(first).sum().max() > 0.1 * len(below) > 1)
    return not (numeric.iloc[0][of_numbers].all() and (of_numbers.iloc[-1] or recurs.iloc[-1] or len(below) < 5))
