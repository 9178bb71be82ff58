"""All that a table's rows show about its rules."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from sparring.files.reading import Note
from sparring_tabular.data.datasets import open_data
from sparring_tabular.data.training_schema import training_schema
from sparring_tabular.drafting.columns import NumberColumn
from sparring_tabular.drafting.derivations import Derivation, DerivationSearch, Fit
from sparring_tabular.drafting.ties import tied_groups
from sparring_tabular.schema import Schema
from sparring_tabular.settings import TableSettings

MOST_COMPARED = 200  # Numbers, and as many categories, among which ties and formulas are looked for.


@dataclass(frozen=True)
class Draft:
    """Attributes:
    source: the name of the data.
    rare_class: the label that fewest rows have.
    derivations: with those that only nearly fit, which are for the user to judge.
    """

    source: str
    rows: int
    rare_class: str
    schema: Schema
    numbers: list[NumberColumn]
    derivations: list[Derivation]
    tied: list[list[str]]

    @classmethod
    def of_data(cls, settings: TableSettings, note: Note) -> "Draft":
        """It is read as `sparring train` reads it."""
        (frame, labels), test = open_data(settings, note)
        if test is not None:
            frame = pd.concat([frame, test[0]], ignore_index=True)
        schema = training_schema(frame, note, categorical=settings.categorical, ignore=settings.ignore)
        cells = schema.read(frame, lambda text: None)
        numbers = cells["numbers"].numpy()
        columns = [
            NumberColumn(each.name, numbers[:, at], is_single=str(frame[each.name].dtype).lower() == "float32")
            for at, each in enumerate(schema.numeric)
        ]
        random = np.random.default_rng(0)
        derivations = DerivationSearch(schema, columns[:MOST_COMPARED], numbers, random).found()

        derived = {each.target for each in derivations if each.fit is not Fit.NEARLY}
        free = [at for at in range(len(columns))[:MOST_COMPARED] if at not in derived]
        compared = [columns[at].name for at in free] + [each.name for each in schema.categorical[:MOST_COMPARED]]
        groups = tied_groups(np.column_stack([numbers[:, free], cells["codes"][:, :MOST_COMPARED]]), random)
        return cls(
            source=Path(settings.data).name,
            rows=len(frame),
            rare_class=str(labels.value_counts().index[-1]),
            schema=schema,
            numbers=columns,
            derivations=derivations,
            tied=[sorted((compared[at] for at in group), key=schema.columns.index) for group in groups],
        )

    @property
    def derived(self) -> dict[str, str]:
        """The formulas that every row keeps."""
        return {self.numbers[each.target].name: each.text for each in self.derivations if each.fit is not Fit.NEARLY}

    @property
    def free_numbers(self) -> list[NumberColumn]:
        """Those that are not derived."""
        derived = self.derived
        return [column for column in self.numbers if column.name not in derived]

    @property
    def is_too_wide_to_compare(self) -> bool:
        return max(len(self.numbers), len(self.schema.categorical)) > MOST_COMPARED
