"""The files that --harmless names: texts that need no labels, as none of them should be flagged."""

from collections.abc import Sequence
from pathlib import Path

from sparring.core.errors import UsageError, require
from sparring.files.cells import read_cells
from sparring.files.layout import FileLayout
from sparring.files.names import simplified
from sparring.files.reading import Note, Reading
from sparring.files.text_files import open_text
from sparring_nlp.data.files import guessed_text_column, read_texts
from sparring_nlp.data.texts import Example


def read_harmless(
    paths: Sequence[str], layout: FileLayout, columns: Sequence[str], note: Note
) -> dict[str, list[Example]]:
    """By each file's name; or by its path, where names repeat. Only the encoding is taken from the data's layout."""
    names = [Path(path).name for path in paths]
    own_layout = FileLayout(encoding=layout.encoding)
    return {
        name if names.count(name) == 1 else path: _examples_in(Path(path), own_layout, columns, note)
        for name, path in zip(names, paths, strict=True)
    }


def _examples_in(path: Path, layout: FileLayout, columns: Sequence[str], note: Note) -> list[Example]:
    """From the columns that the data has its texts in, or else from the one that holds sentences."""
    require(path.is_file(), f"There is no file {path}. Check --harmless.")
    if path.suffix.lower() == ".txt" and len(columns) == 1:
        return list(_lines(path, layout))
    if len(columns) == 1:
        frame = read_cells(path, layout, lambda _: None, columns, Reading(trimmed=False))
        if simplified(columns[0]) not in map(simplified, frame.columns):
            try:
                columns = [guessed_text_column(frame, lambda _: None)]
            except UsageError:
                raise UsageError(f"{path} has no column {columns[0]!r}. Give its column of text that name.") from None
            note(f"The harmless texts of {path.name} are its column {columns[0]!r}.")
    texts = read_texts(path, layout, columns, note)
    return texts.first(len(texts.labels))


def _lines(path: Path, layout: FileLayout) -> list[str]:
    try:
        with open_text(path, layout) as file:
            lines = [line.rstrip("\r\n") for line in file if line.strip()]
    except UnicodeError as error:
        raise UsageError(f"{path} is not in the encoding {layout.encoding}. Save it so, or give --encoding.") from error
    require(lines, f"{path} is empty.")
    return lines
