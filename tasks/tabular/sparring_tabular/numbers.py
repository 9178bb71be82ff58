"""Cells of text as numbers, in whichever way people write them. What could mean two things is an error."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa

from sparring.errors import UsageError
from sparring.files.cells import TEXT, Note
from sparring.files.names import simplified

MISSING = ["", "?", "-", "--", "–", ".", "na", "n/a", "#n/a", "nan", "null", "none", "<na>"]
SIGNS = "$€£¥₹%"
MOSTLY = 0.5  # A column with this share of numbers is numeric, and its other cells are mistakes.
_EXPONENT = r"(?:[eE][-+]?\d+)?"
PATTERNS = {
    ".": rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:,\d{{3}})+)(?:\.\d*)?|\.\d+){_EXPONENT}",
    ",": rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:\.\d{{3}})+)(?:,\d*)?|,\d+){_EXPONENT}",
}


@dataclass
class _Column:
    cells: pd.Series  # Without signs and spaces; missing cells are NA.
    marks: list[str]  # The decimal marks under which every cell is a number.
    unit: str = ""  # One of SIGNS, or none.


def typed(
    frame: pd.DataFrame, decimal: str | None, note: Note, *, text: Collection[str] = (), numeric: Collection[str] = ()
) -> pd.DataFrame:
    """The frame with numbers in place of the columns of text that hold them, and their signs in `attrs["units"]`.

    Args:
        text: columns that stay as they are.
        numeric: columns that must be numbers.
    """
    text, numeric = {*map(simplified, text)}, {*map(simplified, numeric)}
    semicolons = frame.attrs.get("separator") == ";"
    found: dict[str, _Column] = {}
    for name in frame.columns:
        if simplified(name) in text or not (
            frame[name].dtype == object or isinstance(frame[name].dtype, pd.StringDtype)
        ):
            continue
        cells, required = frame[name].astype(TEXT), simplified(name) in numeric
        if not required and cells.head(10_000).str.fullmatch(r"0\d+").any():
            note(f"The column {name!r} has leading zeros, so it is read as codes. If it holds numbers, drop the zeros.")
        elif not semicolons and decimal != "," and not _in_doubt(cells) and (plain := _plain(cells)) is not None:
            frame[name] = plain
            if decimal is None and cells.head(1000).str.contains(".", regex=False).any():
                found[name] = _Column(cells[:0], ["."])  # It only testifies to the file's decimal mark.
        elif column := _examine(name, cells, required, note):
            found[name] = column

    seen = {column.marks[0] for column in found.values() if len(column.marks) == 1}
    for name, column in found.items():
        if len(column.cells):
            mark = _mark(name, column, decimal, seen, semicolons)
            cells = column.cells.str.replace("," if mark == "." else ".", "").str.replace(",", ".")
            frame[name] = _plain(cells.str.removeprefix("+"))
            if column.unit == "%":  # As a spreadsheet holds it, so that an xlsx file and its CSV agree.
                frame[name] /= 100
    frame.attrs["units"] = {name: column.unit for name, column in found.items() if column.unit}
    return frame


def _in_doubt(cells: pd.Series) -> bool:
    """Whether the points in a column could set off thousands, as in 12.500."""
    pointed = (first := cells.head(1000))[first.str.contains(".", regex=False, na=False)]
    return len(pointed) > 0 and bool(pointed.str.fullmatch(PATTERNS[","]).all())


def _plain(cells: pd.Series) -> pd.Series | None:
    """The quick way, for numbers as programs write them."""
    array = pa.array(cells.mask(cells == ""))
    for kind in (pa.int64(), pa.float64()):
        with suppress(pa.ArrowInvalid):
            array[:100].cast(kind)
            numbers = pd.Series(array.cast(kind).to_numpy(zero_copy_only=False), index=cells.index)
            # pandas and R write the integer 3 as 3.0 once it has been a float. An amount is written 3.00.
            whole = numbers.notna().all() and all(part.str.endswith(".0").all() for part in (cells.head(100), cells))
            return numbers.astype("int64") if whole and numbers.abs().max() < 2**53 else numbers
    return None


def _examine(name: str, raw: pd.Series, required: bool, note: Note) -> _Column | None:
    cells = raw.mask(raw.str.lower().isin(MISSING)).str.replace("−", "-")
    cells = cells.str.replace(f"[{SIGNS}]", "", regex=True).str.strip()
    for negative in (r"^\((.*)\)$", r"^(.*\d)-$"):  # As accountants write them.
        cells = cells.str.replace(negative, r"-\1", regex=True)
    for _ in range(2):  # Spaces and apostrophes between thousands; matches cannot overlap, hence twice.
        cells = cells.str.replace("(\\d)[ \u00a0\u202f'’](\\d{3})", r"\1\2", regex=True)
    present = cells.dropna()
    fits = {mark: present.str.fullmatch(pattern) for mark, pattern in PATTERNS.items()}
    if marks := [mark for mark, each in fits.items() if each.all()]:
        signs = sorted(raw.str.extract(f"([{SIGNS}])", expand=False).dropna().unique())
        if len(signs) > 1:
            raise UsageError(f"The column {name!r} mixes the units {' and '.join(signs)}. Convert it to one.")
        if signs == ["%"]:
            bare = present[~raw[present.index].str.contains("%") & present.str.contains("[1-9]")]
            if len(bare):
                raise UsageError(
                    f"The column {name!r} holds percentages, but row {bare.index[0]} has {bare.iloc[0]!r} with no % "
                    "sign, which could be a share or a percentage. Write the sign in every cell, or in none."
                )
            note(f"The column {name!r} holds percentages, and is read as shares: 4% is 0.04, in budgets too.")
        elif signs:
            note(f"The column {name!r} is read as numbers, without the sign {signs[0]}.")
        return _Column(cells, marks, "".join(signs))
    numbers = fits["."] | fits[","]
    # A few levels such as 0, 1, 2 and "3+" are categories, however many of the cells are numbers.
    if not required and (numbers.mean() <= MOSTLY or (present.nunique() <= 10 and (~numbers).sum() > 2)):
        return None
    row = (~max(fits.values(), key=sum) if numbers.all() else ~numbers).idxmax()
    fix = "." if required else f", or read the column as categories with --categorical {name!r}."
    raise UsageError(
        f"The column {name!r} holds numbers, but row {row} has {raw[row][:40]!r}, which is not written like them. "
        f"Mend or empty that cell{fix}"
    )


def _mark(name: str, column: _Column, decimal: str | None, seen: set[str], semicolons: bool) -> str:
    marked = column.cells[column.cells.str.contains("[.,]", na=False)]
    if decimal is not None and decimal not in column.marks:
        raise UsageError(f"--decimal {decimal} does not fit {marked.iloc[0]!r} in the column {name!r}. Give the other.")
    if decimal is not None or len(column.marks) == 1 or len(marked) == 0:
        return decimal or column.marks[0]
    if len(seen) == 1:
        return next(iter(seen))
    if not seen and ("," if semicolons else ".") in marked.iloc[0]:
        return "," if semicolons else "."
    raise UsageError(
        f"Row {marked.index[0]} has {marked.iloc[0]!r} in the column {name!r}, where the mark could set off "
        "thousands or decimals. Name the decimal mark: --decimal . or --decimal ,"
    )
