"""Texts and labels from the columns of a user's file. A text is kept as it is written, with its spaces."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import regex

from sparring.core.errors import require
from sparring.files.cells import read_cells
from sparring.files.labels import class_numbers_of, data_rows, labelled_rows
from sparring.files.layout import FileLayout
from sparring.files.names import find_column, simplified
from sparring.files.reading import Note, Reading, Readings
from sparring.files.spacing import without_layout
from sparring_nlp.data.texts import Source, Texts
from sparring_nlp.words.scripts import UNSPACED_LETTER

SPACE = regex.compile(" ")


class Columns(NamedTuple):
    """The names of the one or two columns of text, and of the label's; and the classes, in the data's order."""

    text: list[str]
    label: str
    classes: list[str]


def reading_of(readings: Readings, role: str) -> Reading:
    """For the data that the setting `role` names."""
    return readings.files.setdefault(role, Reading(trimmed=False))


def read_texts(path: Path, layout: FileLayout, columns: Sequence[str], note: Note) -> Texts:
    """A file that need have no labels."""
    reading = Reading(trimmed=False)
    return Texts.unlabelled(_texts_in(read_cells(path, layout, note, columns, reading), columns, reading, note))


def labelled_texts(
    frame: pd.DataFrame, columns: Columns, reading: Reading, note: Note, *, numbered: bool = False
) -> Texts:
    """With `numbered`, a label may also be its class's number."""
    label = find_column(columns.label, frame.columns, "label column")
    labelled, names = labelled_rows(frame, label, note, columns.classes)
    text = [find_column(name, frame.columns, "text column") for name in columns.text]
    others = labelled.drop(columns=[*text, label])
    source = Source(rows=data_rows(names), text=text, label=label, others=others, order=list(frame.columns))
    if numbered:
        names = names.replace({str(number): name for number, name in enumerate(columns.classes)})
    texts = _texts_in(labelled, columns.text, reading, note)
    return Texts(texts, class_numbers_of(names, columns.classes), source=source)


def _texts_in(frame: pd.DataFrame, columns: Sequence[str], reading: Reading, note: Note) -> list[list[str]]:
    names = [find_column(name, frame.columns, "text column") for name in columns]
    if reading.separator is not None:
        frame = without_layout(frame, reading.separator, prose=names)
    texts = []
    for name in names:
        written = ["" if pd.isna(cell) is True else str(cell) for cell in frame[name].tolist()]
        texts.append([text.strip() for text in written] if reading.trimmed else written)
    require(
        any(text.strip() for column in texts for text in column),
        f"The text column {columns[0]!r} is empty. Check the file, and --text.",
    )
    if empty := sum(not text for column in texts for text in column):
        note(f"{empty:,} cell(s) of text are empty, and are read as the empty text.")
    return texts


def guessed_text_column(frame: pd.DataFrame, note: Note) -> str:
    """Among the columns other than the label: the one named text, or else the only one that holds sentences."""
    require(frame.shape[1] > 0, "The data has only one column. It needs one of text, and one of labels.")
    columns = [name for name in frame if simplified(name) == "text"] or list(frame.columns)
    if len(columns) > 1:
        spaced = [name for name in columns if _mean_count(SPACE, frame[name]) >= 2]
        columns = spaced or [name for name in columns if _mean_count(UNSPACED_LETTER, frame[name]) >= 6]
    require(
        len(columns) == 1,
        f"Name the column of text with --text. The columns are: {', '.join(map(str, frame.columns))}.",
    )
    note(f"The text is the column {columns[0]!r}; --text picks another.")
    return columns[0]


def _mean_count(pattern: "regex.Pattern[str]", cells: pd.Series) -> float:
    return float(cells.head(200).map(lambda cell: len(pattern.findall(str(cell).strip()))).astype(float).mean())
