"""The schema of a table that Sparring trains on: which columns are numbers, which categories, and which no use."""

from collections.abc import Collection, Sequence

import pandas as pd
from torch import Tensor

from sparring.core.errors import require
from sparring.files.labels import label_names
from sparring.files.names import find_column, folded
from sparring.files.reading import Note
from sparring.files.rows import MAX_COLUMNS
from sparring_tabular.data.number_formats import SIGNS
from sparring_tabular.schema import IDENTIFIER, NO_CATEGORY, Categorical, Numeric, Schema, holds_numbers
from sparring_tabular.threat import ThreatModel

MAX_CATEGORIES = 2000
MAX_WIDTH = 20_000
NUMBERS_AS_TEXT = "it holds numbers written as text"


def fitted_schema(
    frame: pd.DataFrame,
    threat: ThreatModel,
    classes: Sequence[str],
    eps: float,
    note: Note,
    *,
    rows: Tensor | None = None,
    categorical: Collection[object] = (),
    ignore: Collection[object] = (),
) -> tuple[Schema, ThreatModel]:
    """What those rows say about each column, and the threat model in the table's own names."""
    schema = training_schema(frame, note, rows=rows, categorical=categorical, ignore=ignore)
    threat = threat.resolved(schema, classes, eps)
    if threat.tied:
        schema = schema.with_combinations(threat.tied, frame if rows is None else frame.iloc[rows.numpy()])
    return schema, threat


def training_schema(
    frame: pd.DataFrame,
    note: Note,
    *,
    rows: Tensor | None = None,
    categorical: Collection[object] = (),
    ignore: Collection[object] = (),
) -> Schema:
    """From `rows` alone. Column names are text."""
    require(frame.shape[1] <= MAX_COLUMNS, f"The table has {frame.shape[1]:,} columns; the limit is {MAX_COLUMNS:,}.")
    forced = {find_column(str(name), frame.columns) for name in categorical}
    ignored = {find_column(str(name), frame.columns) for name in ignore}
    numeric = []
    coded = []
    for name in frame.columns:
        if name in ignored:
            continue
        cells = (frame[name] if rows is None else frame[name].iloc[rows.numpy()]).infer_objects()
        if name not in forced and (reason := _unusable(name, cells)):
            fix = "Convert it to numbers" if reason == NUMBERS_AS_TEXT else "Name it as categorical"
            note(f"The column {name!r} is left out: {reason}. {fix} to use it all the same.")
        elif holds_numbers(cells) and name not in forced:
            unit = frame.attrs.get("units", {}).get(name, "")
            decimal = frame.attrs.get("decimals", {}).get(name, "")
            numeric.append(Numeric.of(name, cells, unit=unit, decimal=decimal))
        else:
            coded.append(_categorical(name, cells, note))
    schema = Schema(numeric, coded, list(frame.columns))
    require(
        schema.width > 0, "No column is left to learn from. The table needs numbers or categories beside its label."
    )
    require(
        schema.width <= MAX_WIDTH,
        f"The table has {schema.width:,} values per row once encoded; the limit is {MAX_WIDTH:,}.",
    )
    return schema


def _unusable(name: str, cells: pd.Series) -> str | None:
    present = cells.dropna()
    if len(present) == 0:
        return "it is empty"
    if holds_numbers(cells):
        named = IDENTIFIER.search(name) and len(present) > 20 and (present % 1 == 0).all()
        return "it looks like an identifier" if named and present.nunique() > 0.5 * len(present) else None
    texts = label_names(present.head(20_000))
    if texts.str.match(r"\d{4}-\d\d-\d\d|\d\d?[./]\d\d?[./]\d{2,4}\b").mean() > 0.9 or cells.dtype.kind in "mM":
        return "it holds dates or times, which serve better as numbers such as an age or an hour"
    if texts.isin(NO_CATEGORY).all():
        return "it is empty"
    texts = texts[~texts.isin(NO_CATEGORY)]
    if texts.nunique() > max(20, 0.5 * len(texts)):
        if not IDENTIFIER.search(name) and texts.str.fullmatch(rf"[-+(]?[{SIGNS}]?(?!0\d)[\d., ]+[{SIGNS})]?").all():
            return NUMBERS_AS_TEXT
        return "it looks like " + ("free text" if texts.str.count(" ").mean() >= 2 else "an identifier")
    return None


def _categorical(name: str, cells: pd.Series, note: Note) -> Categorical:
    written = label_names(cells).value_counts().index
    usual_ones: dict[str, str] = {}
    for spelling in written.difference(NO_CATEGORY, sort=False):
        if (usual := usual_ones.setdefault(folded(spelling), spelling)) != spelling:
            note(f"In the column {name!r}, {spelling!r} is read as {usual!r}.")
    require(
        0 < len(usual_ones) <= MAX_CATEGORIES,
        f"The column {name!r} has {len(usual_ones):,} categories; the limit is {MAX_CATEGORIES:,}. Group the rare "
        "ones, or ignore the column.",
    )
    return Categorical(name, sorted(usual_ones.values(), key=folded), gaps=bool(written.isin(NO_CATEGORY).any()))
