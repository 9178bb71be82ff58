"""Tables as a task, with a tree ensemble as the model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.base import clone
from torch import nn

from sparring.core.batches import Batch
from sparring.core.errors import require
from sparring.core.examples import Examples, checksum
from sparring.core.settings import flag_of
from sparring.evaluation.subject import Subject
from sparring.files.layout import FileLayout
from sparring.files.predictions import prediction_table
from sparring.files.reading import Note
from sparring.methods.base import Method
from sparring.runs.parts.kinds import TaskKind
from sparring.runs.parts.models import ModelStore, TrainedModel
from sparring.runs.parts.serving import Draft, Serving
from sparring.runs.parts.splits import TestSplits
from sparring.runs.parts.trainers import Job, Plan, RunTrial, Snapshot, Trained, Trainer
from sparring.runs.parts.trial import Trial
from sparring.runtime.processes import Processes
from sparring.storage.writing import damaged
from sparring_tabular.attacks.threat import RowThreat
from sparring_tabular.constraints.row_rules import RowRules
from sparring_tabular.hardened_trees import HardenedTrees
from sparring_tabular.models.base import Boosting, TreeModel
from sparring_tabular.models.foreign import ForeignModel, FrameClassifier
from sparring_tabular.models.libraries import tree_library
from sparring_tabular.runs.cards import CARD, Card, read_entries
from sparring_tabular.runs.export import trial_frames
from sparring_tabular.runs.later_attacks import EVALUATION_OPTIONS, for_evaluation
from sparring_tabular.runs.serving import library_serving, probes_of, trained_columns
from sparring_tabular.runs.splits import TableOpening, read_table, read_tests
from sparring_tabular.runs.threat import TableThreat
from sparring_tabular.settings import TableSettings
from sparring_tabular.tree_libraries import TREE_LIBRARIES
from sparring_tabular.trees.columns import NativeColumns
from sparring_tabular.trees.hardening import METHODS, Fit, Hardening
from sparring_tabular.trees.subject import foreign_subject

FOR_NETWORKS = ("method_options", "clean_weight", "awp", "rwp", "swa", "guard", "minutes", "move_one_hot", "compile")


class RunEnsemble(TrainedModel[Any]):
    """A run's trees, as their library's own estimator, with the rows that they are tested on."""

    def __init__(self, settings: TableSettings, card: Card, test: Examples) -> None:
        self.settings = settings
        self.card = card
        self.test = _whole(test)
        self.library = tree_library(settings.model)
        self.rules = RowRules(card.schema, card.threat, card.budget_eps)
        self.columns = NativeColumns(card.schema)
        self.trees = _unfitted(settings).served
        self._subjects: dict[float, Subject] = {}

    def learned(self) -> Any:
        return self.trees

    def use(self, learned: Any) -> None:
        if learned is not self.trees:
            self.trees = learned
            self._subjects.clear()

    def checksum(self) -> str:
        """An ensemble is known by what it predicts."""
        return checksum([self.classifier().scores(self.test)])

    def save(self, folder: Path) -> None:
        settings = self.settings
        path = folder / self.library.file_name
        self.library(self.trees).save(path)
        parameters = {name: getattr(settings, name) for name in ("method", "eps", "norm", "false_positive_rate")}
        own = {"library": settings.model, "crc32": checksum([path.read_bytes()]), "parameters": parameters}
        self.card.write(folder, own)

    def restore(self, folder: Path) -> None:
        self.use(_opened(folder).served)

    def classifier(self) -> FrameClassifier:
        model = ForeignModel(self.trees, self.columns.of(self.test.select(slice(1))))
        classifier = FrameClassifier(model, self.columns.of)
        classifier.decision = self.card.decision()
        return classifier

    def subject_at(self, eps: float) -> Subject:
        """Kept, as its verifier takes time to read the trees."""
        if eps not in self._subjects:
            self._subjects[eps] = foreign_subject(self.classifier(), self.rules, self.test, eps, self.settings.norm)
        return self._subjects[eps]


@dataclass(frozen=True)
class TreeTrainer(Trainer):
    """A few ordinary fits, with no epochs and no checkpoints."""

    ensemble: RunEnsemble

    def plan(self, job: Job, processes: Processes, note: Note) -> Plan:
        return Plan(precision="fp32", test_size=job.trial.settings.test_size)

    def train(self, job: Job, method: Method, folder: Path, processes: Processes) -> Trained:
        ensemble = self.ensemble
        settings = ensemble.settings
        batch = _whole(job.splits.train)
        labels = batch.labels.numpy()
        class_weight = job.splits.class_weight
        weights = np.ones(len(labels)) if batch.weights is None else batch.weights.numpy()
        fit = Fit(labels, weights=weights if class_weight is None else weights * class_weight.numpy()[labels])
        ensemble.use(fit.plainly(clone(ensemble.trees), ensemble.columns.of(batch)))
        if settings.method != "standard":
            attacked = ensemble.card.threat.attacked_among(ensemble.card.classes)
            threat = RowThreat(rules=ensemble.rules, attacked=attacked, eps=settings.eps, norm=settings.norm)
            hardening = Hardening(ensemble.classifier(), threat, batch, fit, np.random.default_rng(settings.seed))
            ensemble.use(hardening.run(settings.method).model)
        only = Snapshot(1, ensemble.learned())
        return Trained(best=only, last=only)


class TreeStore(ModelStore):
    def check(self, folder: Path) -> None:
        _opened(folder)

    def load(self, folder: Path, network: nn.Module | None) -> HardenedTrees:
        card = Card.read(folder)
        trees = _opened(folder).served
        parameters = read_entries(folder, "parameters")["parameters"]
        return HardenedTrees(trees, threat=card.threat, **parameters).as_run(
            card.schema, card.classes_as_written(), card.saved_decision(folder), card.budget_eps
        )

    def serving(self, folder: Path, network: nn.Module | None, draft: Draft) -> Serving:
        card = Card.read(folder)
        frames = trial_frames(card.schema)
        names = NativeColumns(card.schema).transform(frames[0]).columns
        probes = probes_of(frames, self.load(folder, None).predict_proba)
        file = folder / _opened(folder).file_name
        return library_serving(file, trained_columns(card.schema, names), card.saved_decision(folder), probes, draft)

    def predict(self, folder: Path, source: Path, layout: FileLayout, network: nn.Module | None) -> pd.DataFrame:
        card = Card.read(folder)
        frame = NativeColumns(card.schema).of(Batch(card.cells_of(source, layout), torch.empty(0)))
        return prediction_table(ForeignModel(_opened(folder), frame)(frame), card.saved_decision(folder))


def _start(opening: TableOpening) -> Job:
    _check(opening)
    settings = opening.settings
    data = read_table(opening, encoded=False)
    trial = _trial(settings, data.card, data.tests)
    most = trial.model.library.most_categories
    require(
        most is None or all(len(column.categories) <= most for column in data.card.schema.categorical),
        f"{settings.model} takes at most {most} categories in a column. Choose another --model.",
    )
    return Job(trial, data.training, TreeTrainer(trial.model))


def _reopen(opening: TableOpening, saved: Path) -> RunTrial:
    _check(opening)
    card = Card.read(saved)
    trial = _trial(opening.settings, card, read_tests(opening, card, encoded=False))
    trial.model.restore(saved)
    return trial


def _check(opening: TableOpening) -> None:
    settings = opening.settings
    require(opening.network is None, "Trees are named by --model. For an ensemble of your own, use HardenedTrees.")
    require(settings.method in METHODS, f"Trees train with --method {', '.join(METHODS)}; not {settings.method}.")
    for name in FOR_NETWORKS:
        require(
            not getattr(settings, name),
            f"{flag_of(name)} is for networks, and {settings.model} is a tree ensemble. Drop it.",
        )
    require(settings.attack in ("auto", "replay"), f"Trees have no gradients, so drop --attack {settings.attack}.")
    _unfitted(settings)  # A library that is not installed must not wait for the data.


def _unfitted(settings: TableSettings) -> TreeModel:
    boosting = Boosting(settings.trees, settings.depth, settings.shrinkage, settings.seed % 2**31)
    return tree_library(settings.model).new(boosting)


def _trial(settings: TableSettings, card: Card, tests: TestSplits) -> Trial[RunEnsemble]:
    ensemble = RunEnsemble(settings, card, tests.first)
    return Trial(
        settings=settings,
        tests=tests,
        model=ensemble,
        threat=TableThreat(ensemble.rules, tests, settings, ensemble.subject_at),
        decision=card.decision(settings.threshold),
    )


def _whole(examples: Examples) -> Batch:
    return examples.batch(torch.arange(len(examples)))


def _opened(folder: Path) -> TreeModel:
    own = read_entries(folder, "library", "crc32")
    if own["library"] not in TREE_LIBRARIES:
        raise damaged(folder / CARD, "it names no library of trees")
    library = tree_library(own["library"])
    path = folder / library.file_name
    require(path.is_file(), f"{path} is missing.")
    if checksum([path.read_bytes()]) != own["crc32"]:
        raise damaged(path, "its checksum does not match")
    return library.open(path)


TREE_TASK = TaskKind(
    start=_start,
    reopen=_reopen,
    store=TreeStore(),
    has_checkpoints=False,
    evaluation_options=EVALUATION_OPTIONS,
    for_evaluation=for_evaluation,
)
