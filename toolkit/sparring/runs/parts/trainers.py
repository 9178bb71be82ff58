"""A task's trainer, and the models that it leaves."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sparring.core.decision import Decision
from sparring.core.exhibits import Exhibit
from sparring.files.reading import Note
from sparring.methods.base import Method
from sparring.runs.parts.models import TrainedModel
from sparring.runs.parts.splits import TrainingSplits
from sparring.runs.parts.trial import Trial
from sparring.runtime.processes import Processes

RunTrial = Trial[TrainedModel[Any]]


@dataclass(frozen=True)
class Snapshot:
    """The model after an epoch. `decision` is None until its threshold is set."""

    epoch: int
    learned: Any = field(repr=False)
    decision: Decision | None = None

    def put_into(self, trial: RunTrial) -> RunTrial:
        trial.model.use(self.learned)
        return trial.decided_by(self.decision or trial.decision)


@dataclass(frozen=True)
class Candidate:
    """A model that a hardening may choose. `name` says what was done to it, in a few words."""

    name: str
    snapshot: Snapshot


@dataclass(frozen=True)
class StandIn:
    """Clones of a model that has probably seen the validation examples, and would look too good on them.

    Attributes:
        unseen: fitted without those examples.
        seen: fits one with them, which shows whether a clone is as robust as the original.
    """

    unseen: Snapshot
    seen: Callable[[], Snapshot] | None = None


@dataclass(frozen=True)
class Trained:
    """What training leaves.

    Attributes:
        before: the model that the run started from, if that had learned anything. A hardening always has it.
        exhibits: pictures of the training, for the report.
        candidates: those that a hardening chooses among. None given means `best` alone.
        stand_in: for `before`, in that choice.
    """

    best: Snapshot
    last: Snapshot
    before: Snapshot | None = None
    exhibits: Sequence[Exhibit] = ()
    candidates: Sequence[Candidate] = ()
    stand_in: StandIn | None = None


@dataclass(frozen=True)
class Plan:
    """What a run settles before it begins, and stores.

    Attributes:
        test_size: how many test examples to attack, or None for all.
    """

    precision: str
    test_size: int | None


class Trainer(ABC):
    """Fits a run's model."""

    @abstractmethod
    def plan(self, job: "Job", processes: Processes, note: Note) -> Plan:
        """Also refuses now what would otherwise fail after the folder is taken, or after hours of training."""

    @abstractmethod
    def train(self, job: "Job", method: Method, folder: Path, processes: Processes) -> Trained:
        """Goes on from a checkpoint in the run's `folder`, if there is one."""


@dataclass(frozen=True)
class Job:
    """A run that is ready to train.

    Attributes:
        on_validation: for a hardening whose `trial` can attack only its own test examples: one with the same model,
            that can attack the validation split.
    """

    trial: RunTrial
    splits: TrainingSplits
    trainer: Trainer
    on_validation: RunTrial | None = None
