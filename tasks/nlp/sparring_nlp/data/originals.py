"""The test texts as their owner has them, and their evasions as a table in the same columns."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from sparring.core.batches import Batch
from sparring.core.examples import Examples
from sparring.evaluation.classifier import Inputs
from sparring.evaluation.originals import Evasions, Originals, OtherData, StoredEvasions
from sparring.files.evasion_tables import read_evasion_tables, with_own_type, write_evasion_tables
from sparring_nlp.data.files import Columns
from sparring_nlp.data.texts import Example, Texts, Written, fields_of


class TextOriginals(Originals):
    changed = ("text",)

    def __init__(self, texts: Texts, columns: Columns) -> None:
        self.texts = texts
        self.columns = columns
        self.rows = np.arange(len(texts.labels)) if texts.source is None else texts.source.rows

    def digests(self, examples: Examples) -> np.ndarray:
        return examples.digests()

    def write(self, folder: Path, evasions: Iterable[Evasions]) -> None:
        found = Evasions.joined(evasions)
        places = found.places.numpy()
        source = self.texts.source
        names = self.columns.text if source is None else source.text
        label = self.columns.label if source is None else source.label
        unread = {} if source is None else dict(source.others.items())
        unread[label] = pd.Series(self.columns.classes, dtype=object).iloc[self.texts.labels.numpy()]
        beside = {name: with_own_type(cells).iloc[places].reset_index(drop=True) for name, cells in unread.items()}
        order = [*names, label] if source is None else source.order

        def whole_rows(examples: Sequence[Example]) -> pd.DataFrame:
            columns = beside | {
                name: pd.Series([fields_of(example)[field] for example in examples], dtype=object)
                for field, name in enumerate(names)
            }
            return pd.DataFrame({name: columns[name] for name in order})

        before = whole_rows([self.texts.example(place) for place in places.tolist()])
        write_evasion_tables(folder, self.rows[places], before, whole_rows(found.inputs["text"]), names)

    def read(self, folder: Path) -> StoredEvasions:
        tables = read_evasion_tables(folder)
        names = tables.attacked or self.columns.text
        has_columns = all(name in frame for name in names for frame in (tables.before, tables.after))
        if not has_columns or len(names) != len(self.texts.columns):
            raise OtherData("they have other columns of text", tables.rows)
        after = _written(tables.after, names)

        def inputs(positions: np.ndarray, batch: Batch) -> Inputs:
            return after.inputs(torch.from_numpy(positions))

        digests = tables.spread(_written(tables.before, names).digests())
        return StoredEvasions(rows=tables.rows, digests=digests, inputs=inputs)


def _written(frame: pd.DataFrame, names: Sequence[str]) -> Written:
    return Written(Texts.unlabelled([["" if pd.isna(cell) else str(cell) for cell in frame[name]] for name in names]))
