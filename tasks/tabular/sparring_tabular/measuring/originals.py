"""The test rows as their owner has them, and their evasions as a table in the same columns."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from sparring.core.batches import Batch
from sparring.core.errors import UsageError, first_line
from sparring.core.examples import Examples, checksum, digests_of
from sparring.evaluation.classifier import Inputs
from sparring.evaluation.originals import Evasions, Originals, OtherData, StoredEvasions
from sparring.files.evasion_tables import read_evasion_tables, with_own_type, write_evasion_tables
from sparring.files.labels import data_rows
from sparring_tabular.attacks.threat import CELLS
from sparring_tabular.data.frames import FrameWriter, numbers_as_trained
from sparring_tabular.schema import Schema

ROWS_AT_ONCE = 8192


@dataclass(frozen=True)
class Surroundings:
    """What the data has beside the frame that the model is given.

    Attributes:
        rows: each row's number in the data, from 0.
        columns: the label's, and any that are ignored.
        order: the names of all columns, as the data has them.
    """

    rows: np.ndarray
    columns: pd.DataFrame
    order: Sequence[str]

    @classmethod
    def of(cls, frame: pd.DataFrame, labels: pd.Series, label_position: int | None = None) -> Self:
        """For the labels as they were read, beside all other columns. The label is last, unless it has a position."""
        label = str(labels.name)
        order = list(frame.columns)
        order.insert(len(order) if label_position is None else label_position, label)
        return cls(data_rows(labels), pd.DataFrame({label: labels}), order)

    @classmethod
    def without_labels(cls, frame: pd.DataFrame) -> Self:
        return cls(np.arange(len(frame)), pd.DataFrame(), list(frame.columns))

    def beside(self, ignored: pd.DataFrame) -> Self:
        return replace(self, columns=pd.concat([self.columns, ignored], axis=1))

    def part(self, positions: np.ndarray) -> Self:
        return replace(self, rows=self.rows[positions], columns=self.columns.iloc[positions])


class TableOriginals(Originals):
    """`writer` gives the writer of the test rows' frame. It is called only when evasions are written."""

    changed = CELLS

    def __init__(self, schema: Schema, writer: Callable[[], FrameWriter], around: Surroundings) -> None:
        self.schema = schema
        self.writer = writer
        self.around = around
        self.rows = around.rows

    def checksums(self, places: Tensor) -> dict[str, str]:
        """For each column. A categorical one's is of which rows are alike, so however a model spells them."""
        writer = self.writer()
        numbers = _comparable(writer.cells["numbers"][places])
        names = writer.names[len(self.schema.numeric) :]
        codes = {str(name): pd.factorize(writer.frame[name].iloc[places.numpy()])[0] for name in names}
        columns = {column.name: numbers[:, at].numpy() for at, column in enumerate(self.schema.numeric)} | codes
        return {name: checksum([column.tobytes()]) for name, column in columns.items()}

    def digests(self, examples: Examples) -> np.ndarray:
        chunks = torch.arange(len(examples)).split(ROWS_AT_ONCE)
        return np.concatenate([_digests(examples.inputs(rows)) for rows in chunks])

    def write(self, folder: Path, evasions: Iterable[Evasions]) -> None:
        found = Evasions.joined(evasions)
        places = found.places.numpy()
        writer = self.writer()
        unread = {name: with_own_type(writer.frame[name]) for name in writer.others}
        unread |= {name: with_own_type(cells) for name, cells in self.around.columns.items()}
        beside = {name: cells.iloc[places].reset_index(drop=True) for name, cells in unread.items()}

        def whole_rows(numbers: Tensor, codes: Tensor) -> pd.DataFrame:
            columns = dict(writer(places, numbers.numpy(), codes.numpy()).items()) | beside
            return pd.DataFrame({name: columns[name] for name in self.around.order})

        before = whole_rows(*(writer.cells[name][found.places] for name in CELLS))
        after = whole_rows(*(found.inputs[name] for name in CELLS))
        write_evasion_tables(folder, self.rows[places], before, after, writer.names)

    def read(self, folder: Path) -> StoredEvasions:
        tables = read_evasion_tables(folder)
        try:
            after = self._cells(tables.after)
            before = self._cells(tables.before)
        except UsageError as error:
            raise OtherData(first_line(error).partition(". ")[0], tables.rows) from error
        original_of = torch.from_numpy(tables.known.cumsum() - 1)

        def inputs(positions: np.ndarray, batch: Batch) -> Inputs:
            """Only the changed cells are taken, as another reader may have rounded the others otherwise."""
            chosen = torch.from_numpy(positions)
            cells = {}
            for name in CELLS:
                new = after[name][chosen]
                is_kept = torch.isclose(new, before[name][original_of[chosen]], rtol=0, atol=0, equal_nan=True)
                cells[name] = torch.where(is_kept, batch.inputs[name].cpu(), new)
            return cells

        return StoredEvasions(rows=tables.rows, digests=tables.spread(_digests(before)), inputs=inputs)

    def _cells(self, frame: pd.DataFrame) -> dict[str, Tensor]:
        return self.schema.read(numbers_as_trained(frame, self.schema, lambda text: None), lambda text: None)


def _digests(cells: dict[str, Tensor]) -> np.ndarray:
    if len(cells["numbers"]) == 0:
        return np.empty(0, np.int64)
    return digests_of({"numbers": _comparable(cells["numbers"]), "codes": cells["codes"]})


def _comparable(numbers: Tensor) -> Tensor:
    """In single precision, so that a row is the same one in a CSV file and in a Parquet file."""
    return numbers.float().nan_to_num(-torch.inf) + 0.0  # Adding zero makes -0 the same as 0.
