"""The table model that a path names, whichever library wrote it."""

from pathlib import Path

from sparring.core.errors import require
from sparring.files.models import open_typed_by_user
from sparring.runs.audit import saved_model
from sparring.runs.finished import load
from sparring_tabular.models.base import TableModel
from sparring_tabular.models.libraries import kinds, model_of

START = 256  # The bytes by which a file's format is told.


def open_model(name: str) -> TableModel:
    """A run, a library's own file, or a saved Python object."""
    path = Path(name)
    if saved := saved_model(name, "tabular"):
        return model_of(load(saved.parent, checkpoint="last" if saved.name == "last" else "best"))
    require(path.is_file(), f"There is no model file or run {name}. --model takes the path of a saved model.")
    with path.open("rb") as file:
        start = file.read(START)
    require(start, f"{path} is empty. Copy the model again, or save it again.")
    for kind in kinds():
        if kind.opens(path, start):
            return kind.open(path)
    return model_of(open_typed_by_user(path))
