"""A file's cells as the user's own code hands them to a model that was trained elsewhere.

That code is taken to read the file with pandas. So text stays as it is written, and a blank is what pandas takes for
one. Where a column could be text or numbers, as with 4% or $1,200, the model itself is asked which it takes.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from pandas._libs.parsers import STR_NA_VALUES

from sparring.core.errors import UsageError, require
from sparring.files.reading import Note
from sparring_tabular.data.column_use import ColumnUse
from sparring_tabular.data.written_table import Kind, WrittenTable, matches
from sparring_tabular.models.base import TableModel
from sparring_tabular.models.features import has_category_dtype
from sparring_tabular.models.foreign import ForeignModel

DECIMAL_COMMA = r"^\s*[-+]?\d*,?\d+\s*$"
Kinds = dict[str, Kind]


@dataclass(frozen=True)
class ServedRows:
    audited: pd.DataFrame
    reference: pd.DataFrame | None


@dataclass(frozen=True)
class Doubt:
    """A column that is given as numbers, unless the model refuses those, or answers otherwise to the `other` kind.

    Attributes:
        is_as_written: the user's own code gives the other kind, so that one is right wherever the answers differ.
    """

    other: Kind
    is_as_written: bool = True


def served_rows(
    model: TableModel, audited: WrittenTable, reference: WrittenTable | None, forced: Collection[str], note: Note
) -> ServedRows:
    """Both tables name their columns alike. `forced` are those that the user names as categories."""
    foreign = ForeignModel(model, audited.cells)
    audited = _spaced_as_trained(foreign, audited)
    reference = None if reference is None else _spaced_as_trained(foreign, reference)
    reader = CellReader(model, foreign.columns, audited, reference)
    kinds = reader.choose(forced)
    for name, kind in kinds.items():
        if kind is Kind.TEXT and name in reader.doubts:
            note(f"The model takes the column {name!r} as the text that it is, so it is attacked as categories.")
        if kind is Kind.TEXT and audited.is_all_text:
            _note_kept_blanks(name, audited, reader.uses[name], note)
    return ServedRows(
        reader.frame(audited, kinds, note),
        None if reference is None else reader.frame(reference, kinds, lambda text: None),
    )


class CellReader:
    """Chooses a kind for each of a model's columns, and makes frames of those kinds.

    Args:
        columns: the table's columns that the model takes.
    """

    def __init__(
        self, model: TableModel, columns: list[str], audited: WrittenTable, reference: WrittenTable | None
    ) -> None:
        self.model = model
        self.audited = audited
        self.reference = reference
        tables = [audited] if reference is None else [audited, reference]
        found = ForeignModel(model, audited.cells).column_uses(*(_as_pandas_reads(each, columns) for each in tables))
        self.uses = {name: found.get(name, ColumnUse()) for name in columns}
        self.doubts: dict[str, Doubt] = {}
        self.complaints: list[UsageError] = []  # About columns that look like numbers, and cannot be read as such.

    def choose(self, forced: Collection[str]) -> Kinds:
        kinds = {name: self._first_kind(name, name in forced) for name in self.uses if self.uses[name].is_read}
        self._find_dressed_numbers(kinds)
        kinds |= dict.fromkeys(self.doubts, Kind.NUMBERS)
        if not self.doubts and not self.complaints:
            return kinds
        return self._settle(kinds)

    def frame(self, table: WrittenTable, kinds: Kinds, note: Note) -> pd.DataFrame:
        numeric = [name for name, kind in kinds.items() if kind in (Kind.NUMBERS, Kind.REALS)]
        written = [name for name in numeric if table.holds_text(name)]
        columns = dict(table.cells.items()) | dict(table.numbers(written, note, required=written).items())
        for name in table.cells.columns.difference(list(kinds)):
            columns[name] = table.text(name) if table.holds_text(name) else columns[name]
        for name, kind in kinds.items():
            columns[name] = self._as_kind(table, name, kind, columns[name])
        return pd.DataFrame(columns)

    def _as_kind(self, table: WrittenTable, name: str, kind: Kind, cells: pd.Series) -> pd.Series:
        use = self.uses[name]
        if kind is Kind.TEXT and not has_category_dtype(cells):
            cells = table.text(name, use.known)
        elif kind is Kind.BOOLEANS and table.holds_text(name):
            cells = table.booleans(name)
        elif kind is Kind.REALS:
            cells = cells.astype(float)
        if not use.category_dtype:
            return cells
        if use.categories is not None:  # The others are kept for now, so that a near miss can be pointed out.
            known = {*use.known}
            others = [each for each in cells.dropna().unique() if each not in known]
            return cells.astype(pd.CategoricalDtype([*use.known, *others]))
        categories = self._training_categories(name, cells)
        return cells.astype(object).where(cells.isin(categories)).astype(pd.CategoricalDtype(categories))

    def _training_categories(self, name: str, cells: pd.Series) -> pd.Index:
        """For a model that goes by pandas' codes, and does not store what they stand for."""
        if self.reference is None:
            require(
                has_category_dtype(cells),
                f"The model reads {name!r} as categories, and does not store their names, as XGBoost before 3.1 did "
                "not. Give the training rows as --reference, which then number the categories as pandas did.",
            )
            return cells.cat.categories
        trained = self.reference.as_pandas_reads(name)
        return trained.astype("category").cat.categories

    def _first_kind(self, name: str, is_forced: bool) -> Kind:
        """By the model's own categories, or else as pandas reads the column."""
        use = self.uses[name]
        if use.is_text or any(isinstance(each, str) for each in use.known):
            return Kind.TEXT
        if use.known:
            return Kind.BOOLEANS if all(isinstance(each, bool) for each in use.known) else Kind.NUMBERS
        if not self.audited.holds_text(name):
            cells = self.audited.cells[name]
            dtype = cells.cat.categories.dtype if has_category_dtype(cells) else cells.infer_objects().dtype
            return Kind.NUMBERS if dtype.kind in "iuf" else Kind.AS_STORED
        kind = self.audited.kinds[name]
        if kind is Kind.NUMBERS:
            written = self.audited.filled(name)
            if not self.audited.is_all_text or is_forced:
                self.doubts[name] = Doubt(Kind.TEXT)
            elif matches(written, r"^\s*0\d").any():  # pandas drops leading zeros, unless it is told not to.
                self.doubts[name] = Doubt(Kind.TEXT, is_as_written=False)
            elif len(written) and written.str.endswith(".0").all():
                self.doubts[name] = Doubt(Kind.REALS)
        return kind

    def _find_dressed_numbers(self, kinds: Kinds) -> None:
        """The columns that are text to pandas, and numbers to a person: 4%, $1,200, or numbers beside a ?."""
        plain = [name for name in kinds if kinds[name] is Kind.NUMBERS and self.audited.holds_text(name)]
        texts = [name for name in kinds if kinds[name] is Kind.TEXT and not self.uses[name].is_category]
        if not texts:
            return
        try:
            read = self.audited.numbers([*plain, *texts], lambda text: None, required=plain)
        except UsageError:
            texts = [name for name in texts if self._is_readable(name, plain)]
            read = self.audited.numbers([*plain, *texts], lambda text: None, required=plain)
        for name in texts:
            if read[name].dtype.kind not in "iuf" or read[name].isna().all():
                continue
            has_decimal_commas = self.audited.reading.separator != "," or self.audited.decimal == ","
            if has_decimal_commas and matches(self.audited.filled(name), DECIMAL_COMMA).all():
                self.doubts[name] = Doubt(Kind.TEXT, is_as_written=False)  # Those are part of the layout.
            else:
                self.doubts[name] = Doubt(Kind.TEXT)

    def _is_readable(self, name: str, plain: list[str]) -> bool:
        try:
            self.audited.numbers([*plain, name], lambda text: None, required=plain)
        except UsageError as complaint:
            self.complaints.append(complaint)
            return False
        return True

    def _settle(self, numbers: Kinds) -> Kinds:
        """From the kinds with numbers in every doubtful column."""
        others = {name: doubt.other for name, doubt in self.doubts.items()}
        as_written = {name: doubt.other for name, doubt in self.doubts.items() if doubt.is_as_written}
        trials = Trials(self, numbers, numbers | others)
        starts = [numbers, numbers | as_written, numbers | others, *(numbers | {name: others[name]} for name in others)]
        kinds = next((each for each in starts if trials.answers(each) is not None), None)
        if kinds is None and self.complaints:
            raise self.complaints[0]
        if kinds is None:
            return numbers  # The model's own error follows.
        if kinds is numbers and trials.agree(numbers, numbers | as_written):
            return numbers
        for name, doubt in self.doubts.items():
            with_numbers = kinds | {name: Kind.NUMBERS}
            with_other = kinds | {name: doubt.other}
            if trials.answers(with_numbers) is None:
                kinds = with_other
            elif doubt.is_as_written and trials.answers(with_other) is not None:
                kinds = with_numbers if trials.agree(with_numbers, with_other) else with_other
            else:
                kinds = with_numbers
        return kinds


class Trials:
    """The model's answers to the audited rows, for any mixture of two choices of kinds."""

    def __init__(self, reader: CellReader, first: Kinds, second: Kinds) -> None:
        self.model = reader.model
        self.first = first
        self.frames = [reader.frame(reader.audited, kinds, lambda text: None) for kinds in (first, second)]
        self.known: dict[tuple[str, ...], np.ndarray | None] = {}

    def answers(self, kinds: Kinds) -> np.ndarray | None:
        """None if the model refuses these kinds."""
        changed = tuple(name for name in kinds if kinds[name] is not self.first[name])
        if changed not in self.known:
            frame = self.frames[0].assign(**{name: self.frames[1][name] for name in changed})
            try:
                self.known[changed] = ForeignModel(self.model, frame).knowing(frame)(frame)
            except UsageError:
                self.known[changed] = None
        return self.known[changed]

    def agree(self, kinds: Kinds, other: Kinds) -> bool:
        answers = self.answers(kinds)
        other_answers = self.answers(other)
        if answers is None or other_answers is None:
            return False
        return np.allclose(answers, other_answers, rtol=1e-9, atol=0, equal_nan=True)


def _as_pandas_reads(table: WrittenTable, names: list[str]) -> pd.DataFrame:
    return pd.DataFrame({name: table.as_pandas_reads(name) for name in names})


def _spaced_as_trained(foreign: ForeignModel, table: WrittenTable) -> WrittenTable:
    """Spaces after every separator are layout, unless the model's categories have them."""
    if table.spaced is None:
        return table
    try:
        uses = foreign.column_uses(table.cells)
    except UsageError:  # Its categories may be completed only by cells with their spaces.
        uses = foreign.column_uses(table.spaced)
    if _known_cells(table.spaced, uses) > _known_cells(table.cells, uses):
        return replace(table, cells=table.spaced, spaced=None)
    return table


def _known_cells(cells: pd.DataFrame, uses: Mapping[str, ColumnUse]) -> int:
    return sum(int(cells[name].isin(use.known).sum()) for name, use in uses.items())


def _note_kept_blanks(name: str, table: WrittenTable, use: ColumnUse, note: Note) -> None:
    kept = [each for each in use.known if each in STR_NA_VALUES and (table.cells[name] == each).any()]
    if kept:
        note(
            f"In the column {name!r}, {kept[0]!r} is one of the model's categories, and is given to it as that. By "
            "default pandas reads it as a blank: check that the code that serves the model does not."
        )
