"""Tables as a task, with a network as the model."""

from pathlib import Path

import numpy as np
import pandas as pd
from torch import nn

from sparring.core.errors import require, unknown
from sparring.files.layout import FileLayout
from sparring.files.predictions import prediction_table
from sparring.methods.names import METHODS, make_method
from sparring.runs.onnx_models import Export
from sparring.storage.decision import load_decision
from sparring.storage.tensors import load_weights, save_state
from sparring.storage.writing import damaged, read_json, write_json
from sparring.training.plan import parameters_of, planned_method
from sparring_tabular.estimator import SHARED, AdversarialClassifier
from sparring_tabular.network.adapter import RowAdapter, build_network
from sparring_tabular.preparation import row_adapter
from sparring_tabular.runs import export
from sparring_tabular.runs.splits import TableRun, as_written, cells_to_predict, read_card
from sparring_tabular.settings import NETWORKS, TREES, TableSettings


class TableTask(TableRun):
    adapter: RowAdapter

    def __init__(self, settings: TableSettings, *, saved: Path | None = None, model: nn.Module | None = None) -> None:
        require(model is None, "Tables take --model mlp or linear. For a network of your own, use AdversarialLoss.")
        if settings.model not in NETWORKS:
            raise unknown("model", settings.model, NETWORKS + TREES)
        super().__init__(settings, saved=saved)
        network = build_network(
            self.schema.width, settings.hidden if settings.model == "mlp" else (), len(self.classes)
        )
        self.adapter = row_adapter(network, self.schema, self.threat_model, self.classes, self.budget_eps)
        self.rules = self.adapter.rules
        if saved is not None:
            self.restore(saved)

    def save(self, folder: Path) -> None:
        settings = self.settings
        weighted = None if settings.class_weight == "none" else settings.class_weight
        changed = settings.method in METHODS and (settings.method_options or settings.clean_weight)
        own = {
            "parameters": {name: getattr(settings, name) for name in ("method", *SHARED)}
            | {"class_weight": weighted, "categorical": settings.categorical or None},
            "method_options": parameters_of(planned_method(settings)) if changed else None,
        }
        write_json(folder / "model.json", self.card() | own)
        save_state(folder / "model.safetensors", self.adapter.model.state_dict())

    @classmethod
    def check_saved(cls, folder: Path) -> None:
        read_json(folder / "model.json")
        super().check_saved(folder)

    @classmethod
    def load(cls, folder: Path, model: nn.Module | None) -> AdversarialClassifier:
        card = read_card(folder)
        try:
            estimator = AdversarialClassifier(**card["parameters"], threat=card["threat"], device="cpu")
            if card["method_options"] and estimator.method in METHODS:
                estimator.method = make_method(estimator.method, card["method_options"])
        except (KeyError, TypeError) as error:
            raise damaged(folder / "model.json", error) from error
        estimator._set_up(
            card["schema"], as_written(card["classes"]), card["classes"], card["threat"], card["positive"]
        )
        estimator._fitted_eps, estimator.threshold_ = card["budget_eps"], load_decision(folder)[0]
        estimator.feature_names_in_ = np.array(card["schema"].columns, dtype=object)
        load_weights(estimator.network_, folder / "model.safetensors")
        return estimator

    @classmethod
    def predict(cls, folder: Path, source: Path, layout: FileLayout, model: nn.Module | None) -> pd.DataFrame:
        estimator = cls.load(folder, None)
        probabilities = estimator._probabilities(cells_to_predict(folder, source, layout))
        return prediction_table(probabilities, estimator.class_names_, *load_decision(folder))

    @classmethod
    def exported(cls, folder: Path, model: nn.Module | None) -> Export:
        return export.exported(cls.load(folder, None))
