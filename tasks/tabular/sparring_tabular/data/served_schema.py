"""The schema of a table whose model was trained elsewhere. Nothing is tidied, and all that the model reads is in it."""

from collections.abc import Collection, Mapping

import pandas as pd

from sparring.core.errors import require
from sparring.files.names import folded
from sparring.files.reading import Note
from sparring_tabular.data.column_use import ColumnUse
from sparring_tabular.schema import Categorical, Numeric, Schema, holds_numbers, numbers_in, spellings


def served_schema(
    reference: pd.DataFrame, audited: pd.DataFrame, uses: Mapping[str, ColumnUse], forced: Collection[str], note: Note
) -> Schema:
    """Both frames have the same columns.

    Args:
        reference: gives the ranges and deviations. The attacker's categories are its own and the model's.
        audited: the rows that will be attacked.
        forced: columns that the user names as categories.
    """
    numeric = []
    categorical = []
    for name in audited.columns:
        use = uses.get(name, ColumnUse())
        cells = reference[name].infer_objects()
        if not use.is_read:
            continue
        if _is_blank(cells, use) and not use.known:
            cells = audited[name].infer_objects()
        is_category = use.is_category or name in forced or isinstance(audited[name].dtype, pd.CategoricalDtype)
        if _is_blank(cells, use) and not use.known:
            note(f"The column {name!r} is not attacked: it is empty.")
        elif holds_numbers(cells) and not is_category:
            numeric.append(Numeric.of(name, cells, marker=use.missing))
        elif is_category or cells.dtype.kind not in "mM":
            categorical.append(_categorical(name, cells, audited[name], use))
            _note_near_misses(name, audited[name], use, note)
        else:
            note(f"The column {name!r} is not attacked: it holds dates or times. Name it as categorical to attack it.")
    require(numeric or categorical, "No column can be attacked. The table needs numbers or categories.")
    return Schema(numeric, categorical, list(audited.columns))


def _is_blank(cells: pd.Series, use: ColumnUse) -> bool:
    if holds_numbers(cells):
        return bool(pd.isna(numbers_in(str(cells.name), cells, use.missing)).all())
    return bool(cells.isna().all())


def _categorical(name: str, reference: pd.Series, audited: pd.Series, use: ColumnUse) -> Categorical:
    values = [*use.known, *reference.dropna().drop_duplicates()]
    if isinstance(audited.dtype, pd.CategoricalDtype) and use.categories is None:
        values += list(audited.cat.categories)  # A model that stores no names goes by these codes.
    names = sorted({*spellings(pd.Series(values, dtype=object))}, key=lambda each: (folded(each), each))
    return Categorical(name, names, gaps=use.knows_blank or bool(reference.isna().any()), verbatim=True)


def _note_near_misses(name: str, cells: pd.Series, use: ColumnUse, note: Note) -> None:
    known = {*spellings(pd.Series(use.known, dtype=object))}
    alike = {folded(each): each for each in sorted(known)}
    counts = spellings(cells.dropna()).value_counts()
    missed = counts[[each not in known and folded(each) in alike for each in counts.index]]
    if len(missed):
        note(
            f"In the column {name!r}, {missed.sum():,} cell(s) miss one of the model's categories only by case or "
            f"spaces, as {missed.index[0]!r} does {alike[folded(missed.index[0])]!r}. The model gets them as they are "
            "written, so they are unknown to it."
        )
