"""A hardened table model in its run: loading it, predicting with it, and serving it."""

import shutil
from dataclasses import replace
from pathlib import Path

import joblib
import numpy as np
import pandas as pd

from sparring.core import console
from sparring.core.errors import UsageError
from sparring.files.layout import FileLayout
from sparring.files.predictions import prediction_table
from sparring.runs.onnx_models import Export
from sparring.runs.parts.models import ModelStore, OwnModel
from sparring.runs.parts.serving import Draft, Serving
from sparring_tabular.data.written_table import WrittenTable
from sparring_tabular.hardened_model import HardenedModel
from sparring_tabular.models.base import libraries_of
from sparring_tabular.models.foreign import ForeignModel
from sparring_tabular.models.libraries import model_of
from sparring_tabular.models.served_cells import served_rows
from sparring_tabular.refitting.casing import Casing
from sparring_tabular.runs.cards import Card, read_entries
from sparring_tabular.runs.hardened_files import SavedFiles
from sparring_tabular.runs.serving import library_serving, probes_of
from sparring_tabular.schema import NONE, Schema
from sparring_tabular.serving.columns import Column, Columns

PROBES = 200


class HardenedStore(ModelStore):
    def open_own(self, name: str, classes: int) -> Path:
        """It is opened only where the run needs it, and once it is known to be the one that was hardened."""
        return Path(name)

    def check(self, folder: Path) -> None:
        SavedFiles.read(folder)

    def load(self, folder: Path, network: OwnModel) -> HardenedModel:
        card = Card.read(folder)
        served = SavedFiles.read(folder).open(folder, network)
        return HardenedModel(served, _columns(folder), card.classes_as_written().tolist(), card.saved_decision(folder))

    def predict(self, folder: Path, source: Path, layout: FileLayout, network: OwnModel) -> pd.DataFrame:
        def note(text: str) -> None:
            console.say(f"Note: {text}")

        loaded = self.load(folder, network)
        names = _columns(folder).names
        table = WrittenTable.read(source, layout, note, names)
        table = table.part(table.cells.index, {Schema.locate(name, table.cells): name for name in names})
        frame = served_rows(model_of(loaded.estimator_), table, None, (), note).audited
        return prediction_table(ForeignModel(loaded.estimator_, frame).knowing(frame)(frame), loaded.decision_)

    def export(self, folder: Path, network: OwnModel) -> Export:
        raise UsageError(
            "A hardened table model stays in its own library, and is not converted to ONNX. Give --out a folder, which "
            "gets the model's file and a serve.py."
        )

    def serving(self, folder: Path, network: OwnModel, draft: Draft) -> Serving:
        saved = SavedFiles.read(folder)
        loaded = self.load(folder, network)
        served = loaded.estimator_
        columns = _columns(folder)
        rows = _probe_rows(Card.read(folder).schema, columns)
        probes = probes_of([rows, rows.head(1)], lambda frame: ForeignModel(served, frame).knowing(frame)(frame))
        if saved.source.form != "cores":
            for name in saved.checksums:
                shutil.copyfile(folder / name, draft.files / name)
            return library_serving(draft.files / saved.first, columns, loaded.decision_, probes, draft)
        console.say(
            "Note: The model has code of its own. model.joblib refers to it, so serve it with that on the path."
        )
        joblib.dump(served, draft.files / "model.joblib")
        serving = library_serving(draft.files / "model.joblib", columns, loaded.decision_, probes, draft)
        return replace(serving, libraries=["joblib", "sklearn", *libraries_of(Casing(served).last)])


def _columns(folder: Path) -> Columns:
    return Columns.from_dict(read_entries(folder, "columns")["columns"])


def _probe_rows(schema: Schema, columns: Columns) -> pd.DataFrame:
    """Made up, within what the training rows showed, in the dtypes in which the model was measured."""
    random = np.random.default_rng(0)
    cells = {column.name: pd.Series(np.nan, range(PROBES)) for column in columns.columns}
    for number in schema.numeric:
        values = random.normal(number.mean, number.std, PROBES).clip(number.low, number.high)
        cells[number.name] = pd.Series(values.round().astype(int) if number.integer else values)
        if number.gaps:
            blank = np.nan if number.marker is None else number.marker
            cells[number.name] = cells[number.name].mask(random.random(PROBES) < 0.1, blank)
    by_name = {column.name: column for column in columns.columns}
    for block in schema.categorical:
        values = _categories(by_name[block.name], [name for name in block.categories if name != NONE])
        cells[block.name] = values.sample(PROBES, replace=True, random_state=0).reset_index(drop=True)
    return pd.DataFrame(cells)


def _categories(column: Column, names: list[str]) -> pd.Series:
    if column.categories is not None:
        return pd.Series(column.categories, dtype=pd.CategoricalDtype(column.categories))
    if column.kind == "number":
        return pd.Series(pd.to_numeric(names))
    return pd.Series(
        [{"True": True, "False": False}.get(name, name) if column.kind == "other" else name for name in names]
    )
