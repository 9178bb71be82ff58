"""The categories of a column that cannot be followed to its encoder: through a function, a wrapper or an ONNX graph.

The lists that the model holds are matched to the column by its cells, and then the model is asked about them. They only
add to what an attacker can type, and never change how a row is read.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from sparring.core.errors import UsageError
from sparring.files.names import folded
from sparring_tabular.data.frames import new_category, with_categories
from sparring_tabular.models.foreign import ForeignModel
from sparring_tabular.models.libraries import model_of, tree_libraries
from sparring_tabular.models.parts import parts_of
from sparring_tabular.models.sklearn import ENCODERS
from sparring_tabular.schema import spellings

HOSTS = 16  # The rows in which each category is tried.


class HeldCategories:
    """`rows` are some that the model takes."""

    def __init__(self, model: ForeignModel, rows: pd.DataFrame) -> None:
        self.model = model
        self.rows = rows.iloc[:: 1 + len(rows) // HOSTS]

    def of(self, cells: pd.Series) -> list[object]:
        """Those that the model knows for this column, of which `cells` are the audited and the reference's."""
        name = str(cells.name)
        lists = _best_fitting([each for part in self._parts for each in _lists_in(part, cells)], cells)
        found: list[object] = []
        for categories in lists:
            answers = self._answers(name, categories)
            if answers is None:
                continue
            # Some of several lists are other columns', whose categories are here the same as any unknown one.
            unknown = self._answers(name, [new_category(categories, np.nan)]) if len(lists) > 1 else None
            is_known = [unknown is None or not np.array_equal(each, unknown[0]) for each in answers]
            found += [each for each, known in zip(categories, is_known, strict=True) if known]
        return found

    @cached_property
    def _parts(self) -> list[object]:
        """The model, and those of its parts that may store categories."""
        parts: list[object] = [self.model.model]
        libraries = tree_libraries().values()
        for part in parts_of(self.model.model.served):
            if isinstance(part, (pd.CategoricalDtype, *ENCODERS)):
                parts.append(part)
            parts += [library(part) for library in libraries if library.takes(part)]
        return parts

    def _answers(self, name: str, categories: list[object]) -> np.ndarray | None:
        """[categories, rows, classes]. None if the model refuses one of them."""
        which, hosts = np.divmod(np.arange(len(categories) * len(self.rows)), len(self.rows))
        frame = self.rows.iloc[hosts].reset_index(drop=True)
        try:
            cells = with_categories(frame[name].array, np.ones(len(frame), bool), categories, which)
            frame[name] = pd.Series(cells, dtype=cells.dtype)
            return self.model(frame).reshape(len(categories), len(self.rows), -1)
        except (UsageError, ValueError, TypeError):  # The last two: they do not fit the column's dtype.
            return None


def _lists_in(part: object, cells: pd.Series) -> Sequence[Sequence[object]]:
    if isinstance(part, pd.CategoricalDtype):
        return [] if part.categories is None else [part.categories.tolist()]
    if isinstance(part, ENCODERS):
        lists = [each.tolist() for each in getattr(part, "categories_", ())]
        names = getattr(part, "feature_names_in_", [cells.name] * len(lists))
        return [categories for name, categories in zip(names, lists, strict=True) if name == cells.name]
    try:
        return model_of(part).category_lists(cells)
    except UsageError:  # Its names are cut short, and these cells cannot complete them.
        return []


def _best_fitting(lists: Sequence[Sequence[object]], cells: pd.Series) -> list[list[object]]:
    """The different lists that cover the most cells, if that is over half. The model may tidy case and spaces."""
    shares = spellings(cells.dropna()).value_counts(normalize=True)
    written = [folded(each) for each in shares.index]
    covered = {}
    for categories in {tuple(each): None for each in lists}:
        known = {folded(each) for each in spellings(pd.Series(categories, dtype=object))}
        covered[categories] = shares[[each in known for each in written]].sum() if written else 0.0
    best = max(covered.values(), default=0.0)
    return [list(categories) for categories, share in covered.items() if share == best > 0.5]
