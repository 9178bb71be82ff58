"""The rows that an audit attacks, and its reference rows, read as the audited model takes them."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from sparring.files.labels import label_column, labelled_rows
from sparring.files.names import find_column, simplified
from sparring.files.reading import Note
from sparring.runs.parts.splits import own_test_rows
from sparring_tabular.data.datasets import NAMED, data_file, open_data
from sparring_tabular.data.frames import numbers_as_trained
from sparring_tabular.data.row_amounts import amounts_in, weights_in
from sparring_tabular.data.written_table import WrittenTable
from sparring_tabular.measuring.originals import Surroundings
from sparring_tabular.models.base import TableModel
from sparring_tabular.models.foreign import ForeignModel
from sparring_tabular.models.served_cells import served_rows
from sparring_tabular.schema import Schema
from sparring_tabular.settings import TableSettings


@dataclass(frozen=True)
class AuditedRows:
    frame: pd.DataFrame
    labels: pd.Series
    reference: pd.DataFrame | None
    around: Surroundings
    amounts: np.ndarray | None = None
    weights: np.ndarray | None = None

    def part(self, rows: torch.Tensor) -> "AuditedRows":
        """The rows in those positions."""
        some = rows.numpy()
        return replace(
            self,
            frame=self.frame.iloc[some],
            labels=self.labels.iloc[some],
            around=self.around.part(some),
            amounts=None if self.amounts is None else self.amounts[some],
            weights=None if self.weights is None else self.weights[some],
        )


@dataclass(frozen=True)
class LabelledTable:
    table: WrittenTable
    labels: pd.Series
    around: Surroundings


def audited_rows(
    model: TableModel, settings: TableSettings, reference: str | None, note: Note, *, training: bool = False
) -> AuditedRows:
    """Those of `settings.data`. Of a named data set, they are its test rows, or its `training` rows."""
    labelled = _named(settings, note, training=training) if settings.data in NAMED else _from_file(settings, note)
    audited = labelled.table
    forced = [find_column(name, audited.cells.columns) for name in settings.categorical]
    amounts = amounts_in(audited, settings.value_column, note)
    weights = weights_in(audited, settings.weight_column, note) if training else None
    has_weights = simplified(settings.weight_column) in map(simplified, audited.cells.columns)
    # A hardening's test rows need no weights.
    not_features = settings.ignore if settings.hardens and not has_weights else settings.not_features
    ignored = [find_column(name, audited.cells.columns) for name in not_features]
    around = labelled.around.beside(audited.cells[list(dict.fromkeys(ignored))])
    audited = audited.part(audited.cells.index, {name: name for name in audited.cells if name not in ignored})
    others = None if reference is None else _reference(settings, reference, list(audited.cells), note)
    if model.schema is not None:
        frame = _as_trained(audited, model.schema, note)
        as_trained = None if others is None else _as_trained(others, model.schema, lambda text: None)
        return AuditedRows(frame, labelled.labels, as_trained, around, amounts, weights)
    if others is not None:
        taken = ForeignModel(model, audited.cells).columns
        others = others.part(others.cells.index, {Schema.locate(name, others.cells): name for name in taken})
    served = served_rows(model, audited, others, forced, note)
    return AuditedRows(served.audited, labelled.labels, served.reference, around, amounts, weights)


def _as_trained(table: WrittenTable, schema: Schema, note: Note) -> pd.DataFrame:
    """For a model that Sparring trained, which tidies cells as its run did."""
    cells = table.cells.apply(lambda cells: cells.str.strip()) if table.is_all_text else table.cells
    return numbers_as_trained(cells, schema, note, table.decimal, table.reading)


def _from_file(settings: TableSettings, note: Note) -> LabelledTable:
    table = WrittenTable.read(data_file(settings), settings, note, [settings.label] if settings.label else [])
    label = label_column(table.cells, settings.label, note)
    rows, labels = labelled_rows(table.cells, label, note)
    features = table.part(rows.index, {name: name for name in rows if name != label})
    return LabelledTable(features, labels, Surroundings.of(features.cells, labels, list(rows.columns).index(label)))


def _named(settings: TableSettings, note: Note, *, training: bool) -> LabelledTable:
    """A named data set's test or training rows, as a run cuts them."""
    (frame, labels), test = open_data(settings, note)
    around = Surroundings.of(frame, labels)
    if test is None:
        rest, held = own_test_rows(torch.from_numpy(pd.factorize(labels, sort=True)[0]), settings)
        rows = (rest if training else held).numpy()
        frame = frame.iloc[rows]
        labels = labels.iloc[rows]
        around = around.part(rows)
    elif not training:
        frame, labels = test
        around = Surroundings.of(frame, labels)
    # Adult's own files have a space after each comma, which a model may have been trained with.
    spaced = frame.apply(lambda cells: cells if cells.dtype.kind in "iuf" else " " + cells.astype(object))
    return LabelledTable(WrittenTable(frame, spaced if settings.data == "adult" else None), labels, around)


def _reference(settings: TableSettings, name: str, columns: list[str], note: Note) -> WrittenTable:
    """It needs no labels."""
    if name in NAMED:
        return _named(replace(settings, data=name), note, training=True).table
    return WrittenTable.read(Path(name), settings, note, columns)
