"""A run's table, read and cut into its training, validation and test rows. Networks and trees share this."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from sparring.core import console
from sparring.files.labels import class_numbers_of, classes_in
from sparring.files.layout import FileLayout
from sparring.runs.task import Task, own_test_rows, training_rows
from sparring.storage.migrations import read_stored
from sparring.storage.writing import FORMAT_VERSION, damaged
from sparring_tabular.network.adapter import Rows
from sparring_tabular.preparation import balanced_weights, fitted_schema, positive_class
from sparring_tabular.runs.datasets import Label, Labelled, open_data, read_like
from sparring_tabular.runs.threat import TableUnderTest
from sparring_tabular.runs.threat_flags import threat_of
from sparring_tabular.schema import Schema
from sparring_tabular.settings import TableSettings
from sparring_tabular.threat import ThreatModel

CARD_KEYS = ("classes", "positive", "schema", "label", "threat", "budget_eps", "parameters")


def read_card(folder: Path) -> dict[str, Any]:
    """A saved model's model.json, with its schema, threat model and label as objects."""
    card = read_stored(folder / "model.json", *CARD_KEYS)
    try:
        parts = Schema.from_dict(card["schema"]), ThreatModel(**card["threat"]), Label(**card["label"])
    except (KeyError, TypeError) as error:
        raise damaged(folder / "model.json", error) from error
    return card | dict(zip(("schema", "threat", "label"), parts, strict=True))


def cells_to_predict(folder: Path, source: Path, layout: FileLayout) -> dict[str, Tensor]:
    def note(text: str) -> None:
        console.say(f"Note: {text}")

    card = read_card(folder)
    return card["schema"].read(read_like(card["schema"], card["label"], source, layout, note, labelled=False)[0], note)


def as_written(names: list[str]) -> np.ndarray:
    """Class names as pandas would read them from the file: integers, booleans or text."""
    if all(name.removeprefix("-").isdecimal() and str(int(name)) == name for name in names):
        return np.array([int(name) for name in names])
    if [name.casefold() for name in names] == ["false", "true"]:
        return np.array([False, True])
    return np.array(names, dtype=object)


class TableRun(TableUnderTest, Task[TableSettings]):
    """Reads the data. A subclass then makes or opens its model."""

    encoded = True
    """Whether the model takes encoded rows."""

    def __init__(self, settings: TableSettings, *, saved: Path | None = None) -> None:
        Task.__init__(self, settings)
        self.budget_eps = settings.test_eps or settings.eps
        if saved is not None:
            card = read_card(saved)
            self.schema, self.classes, self.threat_model = card["schema"], card["classes"], card["threat"]
            self.label, self.positive = card["label"], card["positive"]
        if saved is None or settings.test_data is None:
            self._read_all(new=saved is None)
        else:
            self._test_on(self._own_test())

    def _read_all(self, new: bool) -> None:
        settings, note = self.settings, self.notes.append
        threat = threat_of(settings) if new else self.threat_model
        (frame, names), test = open_data(settings, note, self.readings)
        pa.default_memory_pool().release_unused()  # Arrow would keep the room that the file's text took.
        self.label = Label(str(names.name), frame.attrs.get("label_position", frame.shape[1]))
        self.classes = classes_in(names, note) if new else self.classes
        labels = class_numbers_of(names, self.classes)
        rest, held = torch.arange(len(labels)), None
        if test is None and settings.test_data is None:
            rest, held = own_test_rows(labels, settings)
        fitting, validation = (rest[rows] for rows in training_rows(labels[rest], settings))
        if new:
            options: Any = {"rows": fitting, "categorical": settings.categorical, "ignore": settings.ignore}
            self.schema, self.threat_model = fitted_schema(
                frame, threat, self.classes, self.budget_eps, note, **options
            )
        whole = Rows(self.schema, self.schema.read(frame, note), labels, encoded=self.encoded)
        del frame
        self.train, self.validation = whole.subset(fitting), whole.subset(validation)
        if held is None:
            self._test_on(test if test and settings.test_data is None else self._own_test())
        else:
            cells = {name: whole.tensors[name][held] for name in ("numbers", "codes")}
            self.tests = {"test": Rows(self.schema, cells, labels[held], encoded=self.encoded)}
        self.positive = positive_class(self.train.labels, self.threat_model.attacked_among(self.classes))
        if settings.class_weight == "balanced":
            self.class_weight = balanced_weights(self.train.labels, len(self.classes))

    def _own_test(self) -> Labelled:
        path = Path(str(self.settings.test_data))
        reading, note = self.readings.of("test_data"), self.notes.append
        return read_like(
            self.schema, self.label, path, self.settings, note, labelled=True, reading=reading, classes=self.classes
        )

    def _test_on(self, test: Labelled) -> None:
        cells = self.schema.read(test[0], lambda text: self.notes.append(f"In the test data, {text}"))
        self.tests = {"test": Rows(self.schema, cells, class_numbers_of(test[1], self.classes), encoded=self.encoded)}

    def card(self) -> dict[str, Any]:
        """The entries of model.json that every table model has."""
        return {
            "format_version": FORMAT_VERSION,
            "classes": self.classes,
            "positive": self.positive,
            "schema": self.schema.to_dict(),
            "label": self.label._asdict(),
            "threat": self.threat_model.to_dict(),
            "budget_eps": self.budget_eps,
        }
