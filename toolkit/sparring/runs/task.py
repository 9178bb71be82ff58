"""`Task`, the short way to add a modality, and the parts that a run makes of one."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from torch import Tensor, nn

from sparring.adversary.adapter import Adapter
from sparring.core.decision import Decision
from sparring.core.examples import Examples
from sparring.core.exhibits import Exhibit
from sparring.core.settings import Settings
from sparring.evaluation.state import AttackState
from sparring.evaluation.subject import Subject
from sparring.files.layout import FileLayout
from sparring.runs.epochs import EpochTrainer
from sparring.runs.figures import ThreatStatement
from sparring.runs.onnx_models import Export
from sparring.runs.parts.kinds import RunOpening, TaskKind
from sparring.runs.parts.models import ModelStore, TrainedNetwork, not_exported, not_served
from sparring.runs.parts.serving import Draft, Serving
from sparring.runs.parts.splits import TestSplits, TrainingSplits
from sparring.runs.parts.threats import AttackOutcome, NetworkThreat
from sparring.runs.parts.trainers import Job, RunTrial
from sparring.runs.parts.trial import Trial
from sparring.storage.tensors import load_state, load_weights
from sparring.training.augmenter import Augmenter
from sparring.training.checkpointer import Checkpointer

if TYPE_CHECKING:
    import pandas as pd

S = TypeVar("S", bound=Settings)


class Task(ABC, Generic[S]):
    """A new modality, whose model is a network behind an `Adapter`.

    The constructor reads and checks all data, and sets the attributes below. It writes nothing.

    Args:
        saved: a model folder to open in place of a new model. Then only the test data is needed.
        model: the user's own network, if the task takes one.

    Attributes:
        tests: by name. The first gives the headline figures.
        positive: with two classes, the one that is flagged, and whose recall and precision are reported.
        ranking: with two classes, whether to report average precision, and the figures at other thresholds.
        notes: what the user should know about how their data was read.
    """

    classes: list[str]
    adapter: Adapter
    train: Examples
    validation: Examples
    tests: dict[str, Examples]
    class_weight: Tensor | None = None
    positive = 1
    ranking = False

    def __init__(self, settings: S, *, saved: Path | None = None, model: nn.Module | None = None) -> None:
        self.settings = settings
        self.notes: list[str] = []

    @abstractmethod
    def threat(self, eps: float) -> list[str]:
        """The threat model, in a few sentences."""

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write `model.safetensors`, and all else that prediction needs."""

    @classmethod
    @abstractmethod
    def load(cls, folder: Path, model: nn.Module | None) -> Any:
        """What `sparring.load` returns."""

    @classmethod
    @abstractmethod
    def predict(cls, folder: Path, source: Path, layout: FileLayout, model: nn.Module | None) -> "pd.DataFrame":
        """A row for each input in `source`, in order, with a `prediction` column."""

    def restore(self, folder: Path) -> None:
        """Put the weights of a saved model into the adapter."""
        load_weights(self.adapter.model, folder / "model.safetensors")

    @classmethod
    def check_saved(cls, folder: Path) -> None:
        """Raise a `UsageError` that names a damaged or missing file of a saved model."""
        load_state(folder / "model.safetensors")

    @classmethod
    def exported(cls, folder: Path, model: nn.Module | None) -> Export:
        """A saved model as ONNX."""
        raise not_exported(folder)

    @classmethod
    def serving(cls, folder: Path, model: nn.Module | None, draft: Draft) -> Serving:
        """A saved model as the files of a `serve.py`."""
        raise not_served()

    def identity(self) -> dict[str, Any]:
        """Whatever defines the threat model beyond ε and the norm, as JSON. Runs compare only if theirs agree."""
        return {}

    def exhibits(self, state: AttackState) -> list[Exhibit]:
        """Examples before and after the attack, from the state of a random batch of the first test set."""
        return []

    def augmenter(self, checkpointer: Checkpointer) -> Augmenter:
        return Augmenter()

    def end_warmup(self) -> None:
        """Called before every epoch that follows the clean warm-up."""


def kind_of(settings: Settings) -> TaskKind[Any]:
    """The parts that these settings name, or those of the `Task` that they name."""
    named = settings.task_kind()
    if isinstance(named, TaskKind):
        return named
    return TaskKind(start=partial(_start, named), reopen=partial(_reopen, named), store=_StoreOfTask(named))


def start_job(opening: RunOpening[Any]) -> Job:
    with opening.notes_on_errors():
        return kind_of(opening.settings).start(opening)


def reopen_trial(opening: RunOpening[Any], saved: Path) -> RunTrial:
    with opening.notes_on_errors():
        return kind_of(opening.settings).reopen(opening, saved)


def _start(task_class: type[Task[Any]], opening: RunOpening[Any]) -> Job:
    task = task_class(opening.settings, model=opening.network)
    threat = _ThreatOfTask(task.adapter, task.settings.norm, task)
    trainer = EpochTrainer(task.adapter, threat.subject_for, augmenter=task.augmenter, end_warmup=task.end_warmup)
    return Job(
        _trial_of(task, threat, opening), TrainingSplits(task.train, task.validation, task.class_weight), trainer
    )


def _reopen(task_class: type[Task[Any]], opening: RunOpening[Any], saved: Path) -> RunTrial:
    task = task_class(opening.settings, saved=saved, model=opening.network)
    return _trial_of(task, _ThreatOfTask(task.adapter, task.settings.norm, task), opening)


def _trial_of(task: Task[Any], threat: NetworkThreat, opening: RunOpening[Any]) -> RunTrial:
    opening.notes.extend(task.notes)
    return Trial(
        settings=task.settings,
        tests=TestSplits(task.tests),
        model=TrainedNetwork(task.adapter, task.save, task.restore),
        threat=threat,
        decision=Decision(task.classes, task.positive).at(task.settings.threshold),
    )


@dataclass(frozen=True)
class _ThreatOfTask(NetworkThreat):
    task: Task[Any]

    def subject_for(self, adapter: Adapter, eps: float) -> Subject:
        return replace(super().subject_for(adapter, eps), ranking=self.task.ranking)

    def statement(self, eps: float) -> ThreatStatement:
        task = self.task
        return ThreatStatement(summary=self.summary(eps), description=task.threat(eps), identity=task.identity())

    def exhibits(self, outcome: AttackOutcome) -> list[Exhibit]:
        return self.task.exhibits(outcome.sample())


@dataclass(frozen=True)
class _StoreOfTask(ModelStore):
    task_class: type[Task[Any]]

    def load(self, folder: Path, network: nn.Module | None) -> Any:
        return self.task_class.load(folder, network)

    def predict(self, folder: Path, source: Path, layout: FileLayout, network: nn.Module | None) -> "pd.DataFrame":
        return self.task_class.predict(folder, source, layout, network)

    def export(self, folder: Path, network: nn.Module | None) -> Export:
        return self.task_class.exported(folder, network)

    def serving(self, folder: Path, network: nn.Module | None, draft: Draft) -> Serving:
        return self.task_class.serving(folder, network, draft)

    def check(self, folder: Path) -> None:
        self.task_class.check_saved(folder)
