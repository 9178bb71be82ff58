"""Tables as a task."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from sparring.core import console
from sparring.core.errors import UsageError, require
from sparring.core.examples import Examples
from sparring.core.exhibits import Exhibit
from sparring.evaluation.state import AttackState
from sparring.evaluation.warnings import Caveat
from sparring.files.labels import class_numbers_of, classes_in
from sparring.files.layout import FileLayout
from sparring.files.predictions import prediction_table
from sparring.methods.names import METHODS, make_method
from sparring.runs.task import Task, own_test_rows, training_rows
from sparring.storage.tensors import load_weights, save_state
from sparring.storage.writing import FORMAT_VERSION, damaged, read_json, write_json
from sparring.training.plan import parameters_of, planned_method
from sparring_tabular import showing
from sparring_tabular.adapter import RowAdapter, Rows, build_network
from sparring_tabular.caveats import threat_caveats
from sparring_tabular.data import Label, Labelled, open_data, read_like
from sparring_tabular.estimator import SHARED, AdversarialClassifier, balanced_weights, positive_class
from sparring_tabular.rules import Rules
from sparring_tabular.schema import Schema
from sparring_tabular.settings import TableSettings
from sparring_tabular.threat import COLUMN_LISTS, ThreatModel

CARD_KEYS = ("classes", "positive", "schema", "label", "threat", "budget_eps", "parameters", "method_options")


class TableTask(Task[TableSettings]):
    ranking = True
    adapter: RowAdapter

    def __init__(self, settings: TableSettings, *, saved: Path | None = None, model: nn.Module | None = None) -> None:
        super().__init__(settings)
        require(model is None, "Tables take --model mlp or linear. For a network of your own, use AdversarialLoss.")
        self.budget_eps = settings.test_eps or settings.eps  # The ε at which the threat model's own budgets hold.
        if saved is None:
            self._open_all(None)
            return
        fitted = self.load(saved, None)
        self.label, self.positive = Label(**read_json(saved / "model.json")["label"]), fitted._positive
        if settings.test_data is None:
            self._open_all(fitted)
        else:
            self._adopt(fitted.schema_, fitted.class_names_, fitted.threat_, fitted.network_)
            self._test_on(self._own_test())

    def _open_all(self, fitted: AdversarialClassifier | None) -> None:
        settings, note = self.settings, self.notes.append
        threat = threat_of(settings) if fitted is None else fitted.threat_
        (frame, names), test = open_data(settings, note, self.readings)
        self.label = Label(str(names.name), frame.attrs.get("label_position", frame.shape[1]))
        classes = classes_in(names, note) if fitted is None else fitted.class_names_
        labels = class_numbers_of(names, classes)
        rest, held = torch.arange(len(labels)), None
        if test is None and settings.test_data is None:
            rest, held = own_test_rows(labels, settings)
        fitting, validation = (rest[rows] for rows in training_rows(labels[rest], settings))
        if fitted is None:
            schema = Schema.fit(frame, note, rows=fitting, categorical=settings.categorical, ignore=settings.ignore)
            network = build_network(schema.width, settings.hidden if settings.model == "mlp" else (), len(classes))
            self._adopt(schema, classes, threat.resolved(schema, classes, self.budget_eps), network)
        else:
            self._adopt(fitted.schema_, classes, threat, fitted.network_)
        whole = Rows(self.schema, self.schema.read(frame, note), labels)
        del frame
        self.train, self.validation = whole.subset(fitting), whole.subset(validation)
        if held is None:
            self._test_on(test if test and settings.test_data is None else self._own_test())
        else:
            cells = {name: whole.tensors[name][held] for name in ("numbers", "codes")}
            self.tests = {"test": Rows(self.schema, cells, labels[held])}
        self.positive = positive_class(self.train.labels, self.adapter.attacked)
        if settings.class_weight == "balanced":
            self.class_weight = balanced_weights(self.train.labels, len(classes))

    def _adopt(self, schema: Schema, classes: list[str], threat: ThreatModel, network: nn.Module) -> None:
        self.schema, self.classes, self.threat_model = schema, classes, threat
        self.adapter = RowAdapter(network, Rules(schema, threat, self.budget_eps), threat, classes)

    def _own_test(self) -> Labelled:
        path = Path(str(self.settings.test_data))
        reading, note = self.readings.of("test_data", path), self.notes.append
        return read_like(
            self.schema, self.label, path, self.settings, note, labelled=True, reading=reading, classes=self.classes
        )

    def _test_on(self, test: Labelled) -> None:
        cells = self.schema.read(test[0], lambda text: self.notes.append(f"In the test data, {text}"))
        self.tests = {"test": Rows(self.schema, cells, class_numbers_of(test[1], self.classes))}

    def identity(self) -> dict[str, Any]:
        """With the budgets as they are at the present ε."""
        share = self.settings.eps / self.budget_eps if self.budget_eps else 0.0
        budgets = {name: float(f"{amount * share:.12g}") for name, amount in self.threat_model.budgets.items()}
        return replace(self.threat_model, budgets=budgets).to_dict()

    def threat(self, eps: float) -> list[str]:
        return showing.describe(self.adapter, self.schema, eps)

    def caveats(self, examples: Examples, robust: Tensor) -> list[Caveat]:
        return threat_caveats(self.adapter, self.schema, self.settings.eps, examples, robust)

    def exhibits(self, state: AttackState) -> list[Exhibit]:
        return showing.attacked_rows(state, self.adapter, self.schema, self.classes)

    def save(self, folder: Path) -> None:
        settings = self.settings
        weighted = None if settings.class_weight == "none" else settings.class_weight
        changed = settings.method in METHODS and (settings.method_options or settings.clean_weight)
        card = {
            "format_version": FORMAT_VERSION,
            "classes": self.classes,
            "positive": self.positive,
            "schema": self.schema.to_dict(),
            "label": self.label._asdict(),
            "threat": self.threat_model.to_dict(),
            "budget_eps": self.budget_eps,
            "parameters": {name: getattr(settings, name) for name in ("method", *SHARED)}
            | {"class_weight": weighted, "categorical": settings.categorical or None},
            "method_options": parameters_of(planned_method(settings)) if changed else None,
        }
        write_json(folder / "model.json", card)
        save_state(folder / "model.safetensors", self.adapter.model.state_dict())

    @classmethod
    def check_saved(cls, folder: Path) -> None:
        read_json(folder / "model.json")
        super().check_saved(folder)

    @classmethod
    def load(cls, folder: Path, model: nn.Module | None) -> AdversarialClassifier:
        card = read_json(folder / "model.json", *CARD_KEYS)
        try:
            schema, threat = Schema.from_dict(card["schema"]), ThreatModel(**card["threat"])
            estimator = AdversarialClassifier(**card["parameters"], threat=threat, device="cpu")
            if card["method_options"] and estimator.method in METHODS:
                estimator.method = make_method(estimator.method, card["method_options"])
        except (KeyError, TypeError) as error:
            raise damaged(folder / "model.json", error) from error
        estimator._set_up(schema, _as_written(card["classes"]), card["classes"], threat, card["positive"])
        estimator._fitted_eps = card["budget_eps"]
        estimator.feature_names_in_ = np.array(schema.columns, dtype=object)
        load_weights(estimator.network_, folder / "model.safetensors")
        return estimator

    @classmethod
    def predict(cls, folder: Path, source: Path, layout: FileLayout, model: nn.Module | None) -> pd.DataFrame:
        def note(text: str) -> None:
            console.say(f"Note: {text}")

        estimator, label = cls.load(folder, None), Label(**read_json(folder / "model.json")["label"])
        rows = read_like(estimator.schema_, label, source, layout, note, labelled=False)[0]
        cells = estimator.schema_.read(rows, note)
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
    switches = {name: getattr(settings, name) or None for name in ("move_one_hot", "new_categories")}
    return base.plus(**same, **switches, budgets=budgets, ranges=ranges)
