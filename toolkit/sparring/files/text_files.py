"""The rows of a CSV or TSV file, as lists of text."""

import csv
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from sparring.core.errors import UsageError, require
from sparring.files.dialects import NO_QUOTE, SINGLE_QUOTE, Dialect, dialect_of
from sparring.files.layout import FileLayout
from sparring.files.names import simplified
from sparring.files.reading import Reading
from sparring.files.rows import Row

HEAD_LINES = 2000
HEAD_CHARACTERS = 1 << 20
FEWEST_HEAD_LINES = 25
MAX_CELL_CHARACTERS = 2**31 - 1
ONE_COLUMN = "\x1f"


def open_text(path: Path, layout: FileLayout) -> TextIO:
    utf8 = layout.encoding.lower().replace("-", "") == "utf8"
    return path.open(encoding="utf-8-sig" if utf8 else layout.encoding, newline="")


def text_rows(path: Path, layout: FileLayout, reading: Reading, only_column: str | None) -> Iterator[Row]:
    """`only_column` names the one column that is expected. Under that header alone, commas are part of the text."""
    limit = csv.field_size_limit(MAX_CELL_CHARACTERS)
    skipped = layout.skip_rows or 0
    try:
        with open_text(path, layout) as file:
            lines = itertools.islice(file, skipped, None)
            head = list(itertools.islice(lines, HEAD_LINES))
            filled = [line for line in head if line.strip()]
            _check_head(path, filled, layout)
            dialect = _settled(filled, layout, reading, only_column)
            is_strict = dialect.quote == SINGLE_QUOTE  # Or an apostrophe that opens a text would be lost.
            for number, cells, source in dialect.records(itertools.chain(head, lines)):
                if (is_strict or len(source) > 1) and not dialect.is_well_quoted(source):
                    raise UsageError(
                        f"Line {skipped + number} of {path} opens a quotation mark that its cell does not close. "
                        "Remove it, or double it and put quotes around the cell."
                    )
                yield skipped + number, cells
    finally:
        csv.field_size_limit(limit)


def _check_head(path: Path, head: list[str], layout: FileLayout) -> None:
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


def _given_separator(layout: FileLayout) -> str | None:
    given = "\t" if layout.separator in ("tab", "\\t") else layout.separator
    require(
        given is None or (len(given) == 1 and given not in '"\r\n'),
        f"--separator is one character, or the word tab; not {given!r}.",
    )
    return given


def _settled(head: list[str], layout: FileLayout, reading: Reading, only_column: str | None) -> Dialect:
    """The dialect that `reading` has, after any part that it lacks has been found and added to it."""
    given = _given_separator(layout)
    if only_column is not None and simplified(head[0].strip('"\r\n')) == simplified(only_column):
        given = ONE_COLUMN
    if reading.separator is None or reading.quoted is None:
        found = dialect_of(_sample(head), reading.separator or given)
        reading.separator = found.separator
        if reading.quoted is None:
            reading.quoted = found.quote != NO_QUOTE
            reading.quote = found.quote or reading.quote
    return Dialect(reading.separator, reading.quote if reading.quoted else NO_QUOTE)


def _sample(head: list[str]) -> list[str]:
    """Fewer lines, if they are long."""
    short = sum(total < HEAD_CHARACTERS for total in itertools.accumulate(map(len, head)))
    return head[: max(FEWEST_HEAD_LINES, short)]
