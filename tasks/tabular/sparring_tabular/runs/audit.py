"""`sparring audit tabular`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from sparring.evaluation.subject import Subject
from sparring.files.cells import read_cells
from sparring.files.classes import matched_classes
from sparring.files.labels import label_names
from sparring.files.names import find_column, folded, simplified
from sparring.files.reading import Note, Reading
from sparring.runs.audit import Audit
from sparring.runs.task import own_test_rows
from sparring_tabular.data.number_formats import typed
from sparring_tabular.models.base import TableModel
from sparring_tabular.models.foreign import ForeignModel
from sparring_tabular.models.loading import open_model
from sparring_tabular.network.adapter import Rows
from sparring_tabular.prepared_table import PreparedTable
from sparring_tabular.runs.datasets import NAMED, Labelled, open_data
from sparring_tabular.runs.threat import TableUnderTest
from sparring_tabular.runs.threat_flags import threat_of
from sparring_tabular.settings import TableSettings

GAPS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "<na>")  # pandas reads these as missing, and not "?".


class TableAudit(TableUnderTest, Audit[TableSettings]):
    def __init__(self, settings: TableSettings, *, classes: Mapping[str, str], reference: str | None) -> None:
        Audit.__init__(self, settings, classes=classes, reference=reference)
        note, threat, self.budget_eps = self.notes.append, threat_of(settings), settings.eps
        model = open_model(settings.model)
        model.remarks(note)
        schema = model.schema
        reading = (
            replace(settings, categorical=(*settings.categorical, *(c.name for c in schema.categorical)))
            if schema
            else settings
        )
        frame, names = _split(reading, note, training=False)
        rows = None if reference is None else _reference(reading, reference, frame, note)
        if rows is None:
            note("Standard deviations, ranges and categories come from the audited rows; --reference names others.")
        frames = [
            each.drop(columns=[find_column(name, frame.columns) for name in settings.ignore], errors="ignore")
            for each in (frame, rows)
            if each is not None
        ]
        if schema is None:
            frames = _as_trained(model, frames)
        self.table = PreparedTable(model, frames[0], frames[1] if rows is not None else None, note)
        codes, found = pd.factorize(names)
        outputs = matched_classes(list(found), self.table.classes, classes)
        self.classes = list(self.table.classes)
        for name, output in zip(found, outputs, strict=True):  # The data's names say more than the model's numbers.
            if self.classes[output].isdecimal() and outputs.count(output) == 1 and name not in self.classes:
                self.classes[output] = name
        if threat.attacked_class is not None:
            (attacked,) = matched_classes(
                [label_names(pd.Series([threat.attacked_class]))[0]],
                self.table.classes,
                {},
                [
                    [name for name, at in zip(found, outputs, strict=True) if at == output]
                    for output in range(len(self.classes))
                ],
            )
            threat = replace(threat, attacked_class=self.classes[attacked])
        self.table.classes, labels = self.classes, torch.tensor(outputs)[torch.from_numpy(codes.copy())]
        self.table.under(threat, settings.eps, settings.categorical)
        self.limits = self.table.limits
        decided = settings.false_positive_rate is not None
        self._subject = self.table.subject(labels, settings.eps, settings.norm, settings.threshold, decided=decided)
        self._decision = self._subject.classifier.decision
        self.positive, self.threshold = self._subject.classifier.positive, self._subject.classifier.threshold
        self.tests = {"test": Rows(self.limits.schema, self.table.writer.cells, labels, encoded=self.table.is_network)}

    def subject(self) -> Subject:
        is_own = self.threshold == self._decision.stated_threshold
        return self._subject.decided_by(self._decision if is_own else self._decision.at(self.threshold))

    def to(self, device: torch.device) -> None:
        if self.table.is_network:
            self._subject.classifier.adapter.to(device)  # type: ignore[attr-defined]


def _split(settings: TableSettings, note: Note, *, training: bool) -> Labelled:
    """A whole file; or a named data set's test or training rows, as a run cuts them."""
    (frame, names), test = open_data(settings, note)
    if settings.data not in NAMED or (test and training):
        return frame, names
    if test:
        return test
    rows = own_test_rows(torch.from_numpy(pd.factorize(names, sort=True)[0]), settings)[not training].numpy()
    return frame.iloc[rows], names.iloc[rows]


def _reference(settings: TableSettings, name: str, audited: pd.DataFrame, note: Note) -> pd.DataFrame:
    """It needs no labels. Its columns are typed as the audited ones are."""
    if name in NAMED:
        return _split(replace(settings, data=name), note, training=True)[0]
    frame = read_cells(Path(name), settings, note, list(audited.columns), reading := Reading()).rename(columns=str)
    numeric = {simplified(column) for column, dtype in audited.dtypes.items() if dtype.kind in "iuf"}
    numbers = [column for column in frame.columns if simplified(column) in numeric]
    return typed(
        frame, settings.decimal, note, text=frame.columns.difference(numbers), numeric=numbers, reading=reading
    )


def _as_trained(model: TableModel, frames: list[pd.DataFrame]) -> list[pd.DataFrame]:
    """Cells of text as pandas would have read them, and categories as the model itself spells them."""
    uses = {simplified(name): use for name, use in ForeignModel(model, frames[0]).column_uses(*frames).items()}
    known = {name: use.categories for name, use in uses.items() if use.is_category}

    def converted(cells: pd.Series) -> pd.Series:
        values = known.get(simplified(cells.name))
        if values is None and cells.dtype.kind in "biufmM":
            return cells
        names = label_names(cells)
        written: dict[str, Any] = dict.fromkeys(GAPS, np.nan)
        if {*names.str.casefold().unique()} <= {"true", "false", *GAPS}:
            written |= {"true": True, "false": False}
        own = [value for value in values or () if not pd.isna(value)]
        exact = dict(zip(label_names(pd.Series(own, dtype=object)), own, strict=True))
        written |= {folded(name): value for name, value in exact.items()}
        numbers = bool(own) and not any(isinstance(value, str) for value in own)
        spelled = {
            name: exact.get(name, written.get(folded(name), pd.to_numeric(name, errors="coerce") if numbers else name))
            for name in names.unique()
        }
        cells = pd.Series([spelled[name] for name in names], cells.index, object, cells.name)
        cells = cells if cells.map(lambda cell: isinstance(cell, str)).any() else cells.infer_objects()
        if simplified(cells.name) in known and uses[simplified(cells.name)].category_dtype:
            return cells.where(cells.isin(own)).astype(pd.CategoricalDtype(own)) if own else cells.astype("category")
        return cells

    return [pd.DataFrame({name: converted(cells) for name, cells in frame.items()}) for frame in frames]
