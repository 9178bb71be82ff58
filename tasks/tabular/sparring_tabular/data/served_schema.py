"""The schema of a table whose model was trained elsewhere. Nothing is tidied."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import pandas as pd
from pandas.api import types

from sparring.core.errors import require
from sparring.files.names import folded
from sparring.files.reading import Note
from sparring_tabular.data.column_use import ColumnUse
from sparring_tabular.schema import NONE, Categorical, Numeric, Schema, holds_numbers, numbers_in, spellings

EMPTY = "it is empty. To attack it, give reference or training rows that have values in it."
DATES = "it holds dates or times. Name it as categorical to attack it."


class ServedColumns(NamedTuple):
    """`out_of_reach` has the columns that the model reads and the schema lacks, each with the reason."""

    schema: Schema
    out_of_reach: dict[str, str]


def served_schema(
    reference: pd.DataFrame,
    audited: pd.DataFrame,
    uses: Mapping[str, ColumnUse],
    forced: Collection[str],
    held: Callable[[pd.Series], list[object]],
    note: Note,
) -> ServedColumns:
    """Both frames have the same columns.

    Args:
        reference: gives the ranges and deviations. The attacker's categories are its own and the model's.
        audited: the rows that will be attacked.
        forced: columns that the user names as categories.
        held: from a column's cells, the model's categories for it. It is asked where `uses` has none.
    """
    numeric = []
    categorical = []
    out_of_reach = {}
    for name in audited.columns:
        use = uses.get(name, ColumnUse())
        cells = reference[name].infer_objects()
        if not use.is_read:
            continue
        if _is_blank(cells, use) and not use.known:
            cells = audited[name].infer_objects()
        is_category = use.is_category or name in forced or isinstance(audited[name].dtype, pd.CategoricalDtype)
        if _is_blank(cells, use) and not use.known:
            out_of_reach[name] = EMPTY
        elif holds_numbers(cells) and not is_category:
            numeric.append(Numeric.of(name, cells, marker=use.missing))
        elif is_category or cells.dtype.kind not in "mM":
            both = pd.concat([audited[name].astype(object), cells.astype(object)])
            further = [] if use.known else held(both)
            categorical.append(_categorical(name, cells, audited[name], use, further))
            _note_near_misses(name, audited[name], use, note)
        else:
            out_of_reach[name] = DATES
    for name, reason in out_of_reach.items():
        note(f"The column {name!r} is not attacked: {reason}")
    require(numeric or categorical, "No column can be attacked. The table needs numbers or categories.")
    return ServedColumns(Schema(numeric, categorical, list(audited.columns)), out_of_reach)


def _is_blank(cells: pd.Series, use: ColumnUse) -> bool:
    if holds_numbers(cells):
        return bool(pd.isna(numbers_in(str(cells.name), cells, use.missing)).all())
    return bool(cells.isna().all())


def _categorical(
    name: str, reference: pd.Series, audited: pd.Series, use: ColumnUse, further: list[object]
) -> Categorical:
    values = [*reference.dropna().drop_duplicates()]
    if isinstance(audited.dtype, pd.CategoricalDtype) and use.categories is None:
        values += list(audited.cat.categories)  # A model that stores no names goes by these codes.
    use = use.joined(ColumnUse(categories=further))
    values = [*use.known, *values]
    if not use.known and types.infer_dtype(audited) == "boolean":
        values += [False, True]  # A model that takes a flag takes both, whichever these rows have.

    blanks = [*filter(pd.isna, use.categories or ()), *reference[reference.isna()]]
    knows_none = audited.dtype == object and any(each is None for each in use.categories or ())
    has_both_blanks = knows_none and any(each is not None for each in [*blanks, *audited[audited.isna()]])
    if has_both_blanks:
        values.append(NONE)
        blanks = [each for each in blanks if each is not None]
    names = sorted({*spellings(pd.Series(values, dtype=object))}, key=lambda each: (folded(each), each))
    return Categorical(name, names, gaps=bool(blanks), verbatim=True, blank_is_none=knows_none and not has_both_blanks)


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
