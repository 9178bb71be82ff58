"""Tables as a task, with a network as the model."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from torch import nn

from sparring.core.errors import require, unknown
from sparring.evaluation.attacks import subject_of
from sparring.files.layout import FileLayout
from sparring.files.predictions import prediction_table
from sparring.methods.names import METHODS, make_method
from sparring.runs.epochs import EpochTrainer
from sparring.runs.onnx_models import Export
from sparring.runs.parts.kinds import TaskKind
from sparring.runs.parts.models import ModelStore, TrainedNetwork
from sparring.runs.parts.serving import Draft, Serving
from sparring.runs.parts.splits import TestSplits
from sparring.runs.parts.trainers import Job, RunTrial
from sparring.runs.parts.trial import Trial
from sparring.storage.tensors import load_weights, save_state
from sparring.storage.writing import damaged
from sparring.training.plan import parameters_of, planned_method
from sparring_tabular.estimator import SHARED, AdversarialClassifier
from sparring_tabular.measuring.networks import row_adapter
from sparring_tabular.network.adapter import build_network
from sparring_tabular.runs import export
from sparring_tabular.runs.cards import CARD, Card, read_entries
from sparring_tabular.runs.later_attacks import EVALUATION_OPTIONS, for_evaluation
from sparring_tabular.runs.serving import NETWORK_SCRIPT, probes_of, trained_columns
from sparring_tabular.runs.splits import TableOpening, read_table, read_tests
from sparring_tabular.runs.threat import TableThreat
from sparring_tabular.settings import NETWORKS, TREES, TableSettings


def _start(opening: TableOpening) -> Job:
    _check(opening)
    data = read_table(opening, encoded=True)
    trial = _trial(opening.settings, data.card, data.tests)
    trainer = EpochTrainer(trial.model.adapter, partial(subject_of, norm=opening.settings.norm))
    return Job(trial, data.training, trainer)


def _reopen(opening: TableOpening, saved: Path) -> RunTrial:
    _check(opening)
    card = Card.read(saved)
    trial = _trial(opening.settings, card, read_tests(opening, card, encoded=True))
    trial.model.restore(saved)
    return trial


def _check(opening: TableOpening) -> None:
    require(
        opening.network is None, "Tables take --model mlp or linear. For a network of your own, use AdversarialLoss."
    )
    if opening.settings.model not in NETWORKS:
        raise unknown("model", opening.settings.model, NETWORKS + TREES)


def _trial(settings: TableSettings, card: Card, tests: TestSplits) -> Trial[TrainedNetwork]:
    network = build_network(card.schema.width, settings.hidden if settings.model == "mlp" else (), len(card.classes))
    adapter = row_adapter(network, card.schema, card.threat, card.classes, card.budget_eps)
    subject_at = partial(subject_of, adapter, norm=settings.norm)
    return Trial(
        settings=settings,
        tests=tests,
        model=TrainedNetwork(adapter, partial(_save, network, card, settings)),
        threat=TableThreat(adapter.rules, tests, settings, subject_at),
        decision=card.decision(settings.threshold),
    )


def _save(network: nn.Module, card: Card, settings: TableSettings, folder: Path) -> None:
    parameters = {name: getattr(settings, name) for name in ("method", *SHARED)}
    parameters["class_weight"] = None if settings.class_weight == "none" else settings.class_weight
    parameters["categorical"] = settings.categorical or None
    has_options = settings.method in METHODS and (settings.method_options or settings.clean_weight)
    options = parameters_of(planned_method(settings)) if has_options else None
    card.write(folder, {"parameters": parameters, "method_options": options})
    save_state(folder / "model.safetensors", network.state_dict())


class NetworkStore(ModelStore):
    def check(self, folder: Path) -> None:
        read_entries(folder)
        super().check(folder)

    def load(self, folder: Path, network: nn.Module | None) -> AdversarialClassifier:
        card = Card.read(folder)
        own = read_entries(folder, "parameters", "method_options")
        try:
            estimator = AdversarialClassifier(**own["parameters"], threat=card.threat, device="cpu")
            if own["method_options"] and estimator.method in METHODS:
                estimator.method = make_method(estimator.method, own["method_options"])
        except (KeyError, TypeError) as error:
            raise damaged(folder / CARD, error) from error
        estimator._set_up(card.schema, card.classes_as_written(), card.classes, card.threat, card.positive)
        estimator._fitted_eps = card.budget_eps
        estimator.threshold_ = card.saved_decision(folder).stated_threshold
        estimator.feature_names_in_ = np.array(card.schema.columns, dtype=object)
        load_weights(estimator.network_, folder / "model.safetensors")
        return estimator

    def predict(self, folder: Path, source: Path, layout: FileLayout, network: nn.Module | None) -> pd.DataFrame:
        card = Card.read(folder)
        probabilities = self.load(folder, None)._probabilities(card.cells_of(source, layout))
        return prediction_table(probabilities, card.saved_decision(folder))

    def export(self, folder: Path, network: nn.Module | None) -> Export:
        return export.exported(self.load(folder, None))

    def serving(self, folder: Path, network: nn.Module | None, draft: Draft) -> Serving:
        card = Card.read(folder)
        estimator = self.load(folder, None)
        (draft.files / "model.onnx").write_bytes(export.exported(estimator).content())
        schema = card.schema
        return Serving(
            script=NETWORK_SCRIPT,
            decision=card.saved_decision(folder),
            probes=probes_of(
                export.trial_frames(schema),
                lambda frame: estimator._probabilities(schema.read(frame, lambda text: None)),
            ),
            details={"columns": trained_columns(schema, schema.used).to_dict()},
        )


NETWORK_TASK = TaskKind(
    start=_start,
    reopen=_reopen,
    store=NetworkStore(),
    evaluation_options=EVALUATION_OPTIONS,
    for_evaluation=for_evaluation,
)
