"""Cells of text as numbers, in whichever way people write them. What could mean two things is an error.

Each column gets one decision: text, or numbers with a decimal point, or numbers with a decimal comma.
"""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sparring.core.errors import UsageError
from sparring.files.names import simplified
from sparring.files.reading import Note, Reading

MISSING = pa.array(["", "?", "-", "--", "–", ".", "na", "n/a", "#n/a", "nan", "null", "none", "<na>"])
SIGNS = "$€£¥₹%"
MOSTLY = 0.5  # A column with this share of numbers is numeric, and its other cells are mistakes.
_EXPONENT = r"(?:[eE][-+]?\d+)?"
PATTERNS = {
    ".": rf"^[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:,\d{{3}})+)(?:\.\d*)?|\.\d+){_EXPONENT}$",
    ",": rf"^[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:\.\d{{3}})+)(?:,\d*)?|,\d+){_EXPONENT}$",
}
DRESSINGS = (  # What people put around a number, and what takes its place.
    ("−", "-"),
    (rf"^\s+|\s*[{SIGNS}]\s*|\s+$", ""),
    (r"^\((.*)\)$", r"-\1"),  # Negatives, as accountants write them.
    (r"^(.*\d)-$", r"-\1"),
    *[("(\\d)[ \u00a0\u202f'’](\\d{3})", r"\1\2")] * 2,  # Between thousands. Matches cannot overlap, hence twice.
)


@dataclass
class _Column:
    name: str
    rows: pd.Index
    cells: pa.Array  # Null where missing.
    marks: str = ""  # The decimal marks under which every cell is a number.
    unit: str = ""  # One of SIGNS, or none.
    values: np.ndarray | None = None  # If the cells are numbers as programs write them.

    def where(self, pattern: str) -> np.ndarray:
        return np.asarray(pc.match_substring_regex(self.cells, pattern).fill_null(False))

    def quote(self, chosen: np.ndarray) -> str:
        return f"row {self.rows[chosen.argmax()]} has {self.cells[int(chosen.argmax())].as_py()[:40]!r}"


def typed(
    frame: pd.DataFrame,
    decimal: str | None,
    note: Note,
    *,
    text: Collection[str] = (),
    numeric: Collection[str] = (),
    reading: Reading | None = None,
    trained: Mapping[str, str] | None = None,
) -> pd.DataFrame:
    """The frame with numbers in place of the columns of text that hold them.

    `attrs` has each column's sign under "units", and the decimal mark that its cells show under "decimals".

    Args:
        text: columns that stay as they are.
        numeric: columns that must be numbers.
        reading: decisions to keep to. Those that it lacks are made, and added to it.
        trained: the decimal mark of each column in the training file, for where this file leaves it in doubt.
    """
    reading = reading or Reading()
    found = _numeric_columns(frame, {*map(simplified, text)}, {*map(simplified, numeric)}, reading, note)
    shown = {column.name: column.marks for column in found if len(column.marks) == 1 and column.where("[.,]").any()}
    result = dict(frame.items())
    for column in found:
        if column.name not in reading.columns:
            reading.columns[column.name] = _mark(column, decimal, {*shown.values()}, reading, trained or {})
        result[column.name] = pd.Series(_values(column, reading.columns[column.name]), frame.index, copy=False)
    converted = pd.DataFrame(result, index=frame.index)
    converted.attrs = frame.attrs | {
        "units": _Shared({column.name: column.unit for column in found if column.unit}),
        "decimals": _Shared(shown),
    }
    return converted


def _numeric_columns(
    frame: pd.DataFrame, text: set[str], numeric: set[str], reading: Reading, note: Note
) -> list[_Column]:
    """The columns of text that hold numbers. `reading` learns which others do not."""
    found = []
    for name, cells in frame.items():
        is_written = cells.dtype == object or isinstance(cells.dtype, pd.StringDtype)
        if not is_written or simplified(name) in text or reading.columns.get(name) == "text":
            continue
        array = pa.array(cells.astype("string[pyarrow]")) if len(cells) else pa.array([], pa.string())
        empty = pc.equal(array, "")
        if pc.any(empty).as_py():  # Only then is the column copied.
            array = pc.if_else(empty, None, array)
        column = _Column(name, frame.index, array)
        required = simplified(name) in numeric or name in reading.columns
        if _holds_numbers(column, required, reading.lenient, note):
            found.append(column)
        else:
            reading.columns[name] = "text"
    return found


def _values(column: _Column, mark: str) -> np.ndarray:
    values = column.values
    if values is None or mark == ",":
        bare = pc.replace_substring_regex(column.cells, r"^\+|," if mark == "." else r"^\+|\.", "")
        values = _plain(pc.replace_substring(bare, ",", "."))
    if values is None:
        raise UsageError(f"The column {column.name!r} does not hold numbers with the decimal mark {mark!r}.")
    # A percentage is read as a spreadsheet holds it, so that an xlsx file and its CSV agree.
    return values / 100 if column.unit == "%" else values


class _Shared(dict[str, str]):
    """pandas copies `attrs` deeply whenever a column is taken, which would be quadratic in a wide table."""

    def __deepcopy__(self, memo: object) -> "_Shared":
        return self


def _plain(cells: pa.Array) -> np.ndarray | None:
    """The quick way, for numbers as programs write them."""
    for kind in (pa.int64(), pa.float64()):
        with suppress(pa.ArrowInvalid):
            cells[:100].cast(kind)
            values = cells.cast(kind).to_numpy(zero_copy_only=False)
            # pandas and R write the integer 3 as 3.0 once it has been a float. An amount is written 3.00.
            whole = not cells.null_count and all(
                pc.all(pc.ends_with(part, ".0")).as_py() for part in (cells[:100], cells)
            )
            return values.astype(np.int64) if whole and np.abs(values).max() < 2**53 else values
    return None


def _holds_numbers(column: _Column, required: bool, lenient: bool, note: Note) -> bool:
    """Decide. If it does, strip the column's cells to bare numbers, and find its possible marks and its unit."""
    name = column.name
    raw = _Column(name, column.rows, column.cells)
    if not required and pc.any(pc.match_substring_regex(raw.cells[:10_000], r"^0\d+$")).as_py():
        note(f"The column {name!r} has leading zeros, so it is read as codes. If it holds numbers, drop the zeros.")
        return False
    if (values := _plain(column.cells)) is not None:
        grouped = all(
            pc.all(pc.match_substring_regex(part, PATTERNS[","]), min_count=0).as_py()
            for part in (raw.cells[:100], raw.cells)
        )
        column.values = values
        column.marks = ".," if grouped else "."
        return True

    column.cells = pc.if_else(pc.is_in(pc.utf8_lower(raw.cells), MISSING), None, raw.cells)
    present = np.asarray(column.cells.is_valid())
    if not required and present.any() and column.where(r"\d").sum() <= MOSTLY * present.sum():
        return False
    if column.where(r"[^\d.,+-]|\d-$").any():
        for dressing, replacement in DRESSINGS:
            column.cells = pc.replace_substring_regex(column.cells, dressing, replacement)
    fits = {mark: column.where(pattern) for mark, pattern in PATTERNS.items()}
    column.marks = "".join(mark for mark, each in fits.items() if each[present].all())
    if column.marks:
        column.unit = _unit(raw, column, note)
        return True

    odd = present & ~(fits["."] | fits[","])
    if not required and _is_text_after_all(raw, present, odd, lenient, note):
        return False
    odd = odd if odd.any() else present & ~max(fits.values(), key=np.sum)
    ways = f"; or leave the column out with --ignore {name!r}, or read it as categories with --categorical {name!r}"
    raise UsageError(
        f"The column {name!r} holds numbers, but {raw.quote(odd)}, which is not written like them. Mend or empty "
        f"that cell{'' if required else ways}."
    )


def _is_text_after_all(raw: _Column, present: np.ndarray, odd: np.ndarray, lenient: bool, note: Note) -> bool:
    """For a column of numbers with `odd` cells among them."""
    different = len(raw.cells.filter(pa.array(present)).unique())
    different_odd = len(raw.cells.filter(pa.array(odd)).unique())
    if odd.sum() >= (1 - MOSTLY) * present.sum():
        return True
    if different_odd > 10 and different > MOSTLY * present.sum() and raw.where(r"^\d+$")[present & ~odd].all():
        return True  # Serial numbers, some with a prefix. They are left out later, as an identifier.
    # A few levels such as 0, 1, 2 and "3+" are categories; but "####" and "#DIV/0!" are a spreadsheet's damage.
    levels = different <= 10 and odd.sum() > 2 and (lenient or not raw.where("^#").any())
    if levels:
        note(
            f"The column {raw.name!r} is mostly numbers, but {raw.quote(odd)}, so it is read as categories, which "
            "the attacker cannot move by a budget. If it holds numbers, empty such cells."
        )
    return levels


def _unit(raw: _Column, column: _Column, note: Note) -> str:
    signs = sorted(sign for sign in SIGNS if raw.where(f"[{sign}]").any()) if raw.where(f"[{SIGNS}]").any() else []
    if len(signs) > 1:
        raise UsageError(f"The column {raw.name!r} mixes the units {' and '.join(signs)}. Convert it to one.")
    if signs == ["%"]:
        if (bare := ~raw.where("%") & column.where("[1-9]")).any():
            raise UsageError(
                f"The column {raw.name!r} holds percentages, but {raw.quote(bare)} with no % sign, which could be a "
                "share or a percentage. Write the sign in every cell, or in none."
            )
        note(f"The column {raw.name!r} holds percentages, and is read as shares: 4% is 0.04, in budgets too.")
    elif signs:
        note(f"The column {raw.name!r} is read as numbers, without the sign {signs[0]}.")
    return "".join(signs)


def _mark(column: _Column, decimal: str | None, shown: set[str], reading: Reading, trained: Mapping[str, str]) -> str:
    """By the flag, the column's own cells, the file's other columns, the training file, and last the separator."""
    if decimal is not None and decimal not in column.marks:
        odd = column.where(".") & ~column.where(PATTERNS[decimal])
        raise UsageError(
            f"--decimal {decimal} does not fit the column {column.name!r}: {column.quote(odd)}. Give the other."
        )
    if decimal is not None or len(column.marks) == 1 or not (marked := column.where("[.,]")).any():
        return decimal or column.marks[0]
    written = "." if column.where(r"\.").any() else ","
    # Whoever writes 12.500 to three decimals does not write 980 with none.
    has_short_wholes = column.where(r"^[-+]?[1-9]\d{0,2}$").any() and not reading.lenient
    if not shown and column.name not in trained:
        usual = "," if reading.separator == ";" else "."
        if written == usual and not has_short_wholes:
            return usual
    elif len(shown) <= 1:
        mark = next(iter(shown)) if shown else trained[column.name]
        looks_like_thousands = mark == written and has_short_wholes and column.where(r"[.,]\d\d0$").any()
        if not looks_like_thousands:
            return mark
    raise UsageError(
        f"In the column {column.name!r}, {column.quote(marked)}, where the mark could set off thousands or decimals. "
        "Name the decimal mark: --decimal . or --decimal ,"
    )
