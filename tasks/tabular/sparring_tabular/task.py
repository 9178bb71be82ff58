"""Tables as a task."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from sparring import console
from sparring.errors import UsageError, require
from sparring.evaluation.siege import Siege
from sparring.files.flags import FileFlags
from sparring.files.labels import class_numbers_of, classes_in
from sparring.files.predictions import prediction_table
from sparring.reports.exhibits import Exhibit
from sparring.runs.storage import FORMAT_VERSION, damaged, read_json, write_json
from sparring.runs.tensors import load_weights, save_state
from sparring.task import Task, own_test_rows, training_rows
from sparring_tabular import showing
from sparring_tabular.adapter import RowAdapter, Rows, build_network
from sparring_tabular.data import open_data, read_like
from sparring_tabular.estimator import AdversarialClassifier, balanced_weights, positive_class
from sparring_tabular.rules import Rules
from sparring_tabular.schema import Schema
from sparring_tabular.settings import TableSettings
from sparring_tabular.threat import COLUMN_LISTS, ThreatModel

# The estimator's parameters that a run's settings also have.
SHARED = (
    "method",
    "eps",
    "norm",
    "steps",
    "step_size",
    "epochs",
    "warmup_epochs",
    "batch_size",
    "lr",
    "model",
    "hidden",
)


class TableTask(Task[TableSettings]):
    ranking = True
    adapter: RowAdapter

    def __init__(self, settings: TableSettings, *, saved: Path | None = None, model: nn.Module | None = None) -> None:
        super().__init__(settings)
        require(model is None, "Tables take --model mlp or linear. For a network of your own, use AdversarialLoss.")
        note, fitted = self.notes.append, None if saved is None else self.load(saved, None)
        threat = threat_of(settings) if fitted is None else fitted.threat_
        (frame, names), test = open_data(settings, note)
        self.classes = classes_in(names, note) if fitted is None else fitted.class_names_
        labels = class_numbers_of(names, self.classes)
        rest, held = torch.arange(len(labels)), None
        if test is None and settings.test_data is None:
            rest, held = own_test_rows(labels, settings)
        fitting, validation = (rest[rows] for rows in training_rows(labels[rest], settings))

        if fitted is None:
            self.schema = Schema.fit(
                frame, note, rows=fitting, categorical=settings.categorical, ignore=settings.ignore
            )
            self.threat_model = threat.resolved(self.schema, self.classes, settings.eps)
            network: nn.Module = build_network(
                self.schema.width, settings.hidden if settings.model == "mlp" else (), len(self.classes)
            )
        else:
            self.schema, self.threat_model, network = fitted.schema_, threat, fitted.network_
        rules = Rules(self.schema, self.threat_model, settings.eps)
        self.adapter = RowAdapter(network, rules, self.threat_model, self.classes)
        whole = Rows(self.schema, self.schema.read(frame, note), labels)
        del frame
        self.train, self.validation = whole.subset(fitting), whole.subset(validation)
        if settings.test_data is not None:
            test = read_like(self.schema, Path(settings.test_data), settings, note, names.name)
        if test is None:
            assert held is not None
            cells = {name: whole.tensors[name][held] for name in ("numbers", "codes")}
            self.tests = {"test": Rows(self.schema, cells, labels[held])}
        else:
            cells = self.schema.read(test[0], lambda text: note(f"In the test data, {text}"))
            self.tests = {"test": Rows(self.schema, cells, class_numbers_of(test[1], self.classes))}
        self.positive = positive_class(self.train.labels, self.adapter.attacked)
        self.class_weights = (
            balanced_weights(self.train.labels, len(self.classes)) if settings.class_weight == "balanced" else None
        )

    def identity(self) -> dict[str, Any]:
        return self.threat_model.to_dict()

    def threat(self, eps: float) -> list[str]:
        return showing.describe(self.adapter, self.schema, eps)

    def exhibits(self, siege: Siege) -> list[Exhibit]:
        return showing.attacked_rows(siege, self.adapter, self.schema, self.classes)

    def save(self, folder: Path) -> None:
        card = {
            "format_version": FORMAT_VERSION,
            "classes": self.classes,
            "positive": self.positive,
            "schema": self.schema.to_dict(),
            "threat": self.identity(),
            "parameters": {name: getattr(self.settings, name) for name in SHARED},
        }
        write_json(folder / "model.json", card)
        save_state(folder / "model.safetensors", self.adapter.model.state_dict())

    @classmethod
    def load(cls, folder: Path, model: nn.Module | None) -> AdversarialClassifier:
        card = read_json(folder / "model.json", "classes", "positive", "schema", "threat", "parameters")
        try:
            schema, threat = Schema.from_dict(card["schema"]), ThreatModel(**card["threat"])
            estimator = AdversarialClassifier(**card["parameters"], threat=threat, device="cpu")
        except (KeyError, TypeError) as error:
            raise damaged(folder / "model.json", error) from error
        estimator._set_up(schema, _as_written(card["classes"]), card["classes"], threat, card["positive"])
        estimator.feature_names_in_ = np.array(schema.columns, dtype=object)
        load_weights(estimator.network_, folder / "model.safetensors")
        return estimator

    @classmethod
    def predict(cls, folder: Path, source: Path, layout: FileFlags, model: nn.Module | None) -> pd.DataFrame:
        def note(text: str) -> None:
            console.say(f"Note: {text}")

        estimator = cls.load(folder, None)
        cells = estimator.schema_.read(read_like(estimator.schema_, source, layout, note)[0], note)
        return prediction_table(estimator._probabilities(cells), estimator.class_names_)


def _as_written(names: list[str]) -> np.ndarray:
    """Class names as pandas would read them from the file: integers, booleans or text."""
    if all(name.removeprefix("-").isdecimal() and str(int(name)) == name for name in names):
        return np.array([int(name) for name in names])
    if [name.casefold() for name in names] == ["false", "true"]:
        return np.array([False, True])
    return np.array(names, dtype=object)


def threat_of(settings: TableSettings) -> ThreatModel:
    budgets, ranges = {}, {}
    for flag, words in ("--budgets", settings.budgets), ("--ranges", settings.ranges):
        for word in words:
            column, _, value = word.rpartition("=")
            try:
                if flag == "--budgets":
                    budgets[column.strip()] = float(value)
                else:
                    low, high = value.split(":")
                    ranges[column.strip()] = [float(end) if end.strip() else None for end in (low, high)]
            except ValueError:
                form = (
                    "COLUMN=AMOUNT, such as amount=50" if flag == "--budgets" else "COLUMN=LOW:HIGH, such as age=18:100"
                )
                raise UsageError(f"{flag} takes {form}; not {word!r}.") from None
    same = {
        name: getattr(settings, name) for name in (*COLUMN_LISTS, "relations", "category_changes", "attacked_class")
    }
    base = ThreatModel() if settings.threat is None else ThreatModel.read(settings.threat)
    return base.plus(**same, budgets=budgets, ranges=ranges, move_one_hot=settings.move_one_hot or None)
