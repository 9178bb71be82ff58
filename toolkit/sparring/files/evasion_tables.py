"""Evasions that are rows of a table, and the examples that they were made from, as two Parquet files."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from sparring.core.errors import UsageError, first_line, require
from sparring.storage.evidence_files import EVASION_TABLE, ORIGINALS, check_replayable
from sparring.storage.writing import write_bytes

ROW = "row"
ROW_IF_TAKEN = "sparring_row"
ROW_KEY = b"sparring.row"  # In a file's metadata: the column that is no part of the data,
ATTACKED_KEY = b"sparring.attacked"  # and those that the attacker had.
NO_PLAIN_NUMBER = r"\s*[-+]?(?:0\d|\d{16})"  # As a number, a code with leading zeros or a long one would change.


@dataclass(frozen=True)
class EvasionTables:
    """`after` holds the evasions. `before` holds the originals of those that are marked as `known`."""

    rows: np.ndarray
    after: pd.DataFrame
    before: pd.DataFrame
    known: np.ndarray
    attacked: list[str]

    def spread(self, digests: np.ndarray) -> list[int | None]:
        """From one for each original to one for each evasion."""
        each = iter(digests.tolist())
        return [next(each) if is_known else None for is_known in self.known]


def write_evasion_tables(
    folder: Path, rows: np.ndarray, before: pd.DataFrame, after: pd.DataFrame, attacked: Sequence[str]
) -> None:
    write_rows(folder / EVASION_TABLE, rows, after, attacked)
    write_rows(folder / ORIGINALS, rows, before, attacked)


def write_rows(path: Path, rows: np.ndarray, frame: pd.DataFrame, attacked: Sequence[str] = ()) -> None:
    name = ROW_IF_TAKEN if ROW in frame else ROW
    columns = {name: rows} | {column: _storable(cells.reset_index(drop=True)) for column, cells in frame.items()}
    table = pa.Table.from_pandas(pd.DataFrame(columns), preserve_index=False)
    marks = {ROW_KEY: name, ATTACKED_KEY: json.dumps(list(attacked))}
    content = pa.BufferOutputStream()
    pyarrow.parquet.write_table(table.replace_schema_metadata(table.schema.metadata | marks), content)
    write_bytes(path, content.getvalue().to_pybytes())


def read_evasion_tables(folder: Path) -> EvasionTables:
    """The two files are joined by `row`, so that a user may remove evasions, or sort them."""
    before = read_originals(folder)
    require((folder / EVASION_TABLE).is_file(), f"{folder} has no {EVASION_TABLE}. Is it of another task?")
    after = _read(folder / EVASION_TABLE)
    places = before.index.get_indexer(after.index)
    known = places >= 0
    return EvasionTables(after.index.to_numpy(), after, before.iloc[places[known]], known, before.attrs["attacked"])


def read_originals(folder: Path) -> pd.DataFrame:
    """Its index is `row`."""
    check_replayable(folder)
    originals = _read(folder / ORIGINALS)
    return originals[~originals.index.duplicated()]


def _read(path: Path) -> pd.DataFrame:
    try:
        with path.open("rb") as file:
            table = pyarrow.parquet.ParquetFile(file).read()
        frame = table.to_pandas()
        name = ROW_IF_TAKEN if ROW_IF_TAKEN in frame else ROW
        frame = frame.drop(columns=name).set_axis(pd.Index(frame[name].astype("int64")))
        frame.attrs = {"attacked": json.loads((table.schema.metadata or {}).get(ATTACKED_KEY, "[]"))}
    except (pa.ArrowException, OSError, KeyError, ValueError, TypeError) as error:
        raise UsageError(
            f"{path} cannot be read as rows with a column {ROW!r} ({first_line(error)}). Restore it, or audit again."
        ) from error
    return frame


def _storable(cells: pd.Series) -> pd.Series:
    """Parquet has one type for a column, and only text that is valid Unicode. Any other column becomes such text."""
    if cells.dtype.kind != "O":
        return cells
    try:
        pa.array(cells)
    except (pa.ArrowException, UnicodeError):
        return cells.astype(object).map(lambda cell: str(cell).encode(errors="replace").decode(), na_action="ignore")
    return cells


def with_own_type(cells: pd.Series) -> pd.Series:
    """A column that was read as text, as the numbers or the truth values that it spells, if that loses nothing."""
    if pd.api.types.infer_dtype(cells) != "string":
        return cells
    filled = cells[cells.fillna("") != ""]
    if len(filled) == len(cells) and filled.isin(["True", "False"]).all():
        return cells.astype(object) == "True"
    if filled.empty or filled.str.match(NO_PLAIN_NUMBER).any():
        return cells
    try:
        return pd.to_numeric(cells.astype(object).where(cells.fillna("") != "", np.nan))
    except ValueError:
        return cells
