"""What a modality's settings name in `task_path` and `audit_path`, and what those are given."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any, Generic, TypeVar

from sparring.core.defaults import is_stated
from sparring.core.errors import UsageError
from sparring.core.settings import Settings
from sparring.files.reading import Readings
from sparring.runs.parts.models import HeldModel, ModelStore, OwnModel
from sparring.runs.parts.trainers import Job, RunTrial
from sparring.runs.parts.trial import Trial

S = TypeVar("S", bound=Settings)


@dataclass(frozen=True)
class Opening(Generic[S]):
    """What a task needs to read and check its data, and to make or open its model. That writes nothing."""

    settings: S
    notes: list[str] = field(default_factory=list, kw_only=True)
    """What the user should know about how their data was read."""

    def note(self, text: str) -> None:
        self.notes.append(text)

    @contextmanager
    def notes_on_errors(self) -> Iterator[None]:
        """An error carries the notes so far, since a wrong sheet or header is often its cause."""
        try:
            yield
        except UsageError as error:
            for note in self.notes:
                error.add_note(f"Note: {note}")
            raise


@dataclass(frozen=True)
class ModelTerms:
    """What an audit and a hardening are told about the user's model, beside their settings.

    Attributes:
        classes: the user's map from the data's class names to the model's.
        reference: the rows that the threat takes its scales from, for a task whose settings take them.
    """

    classes: Mapping[str, str] = field(default_factory=dict)
    reference: str | None = None

    @classmethod
    def of(cls, classes: Mapping[str, str] | None, reference: str | PathLike[str] | None) -> "ModelTerms":
        """As a run stores them, so that it opens from any folder."""
        if reference is not None and Path(reference).exists():
            reference = Path(reference).resolve()
        named = {str(name): str(target) for name, target in (classes or {}).items()}
        return cls(named, None if reference is None else str(reference))


@dataclass(frozen=True, kw_only=True)
class RunOpening(Opening[S]):
    """For a run.

    Attributes:
        network: the user's own model, if they gave one.
        readings: the decisions about the data. A run that has begun keeps its own.
        pinned: what a run that has begun keeps, though a new one with its settings would do otherwise.
        classes, reference: a hardening's `ModelTerms`.
    """

    network: OwnModel = None
    readings: Readings = field(default_factory=Readings)
    pinned: Mapping[str, Any] = field(default_factory=dict)
    classes: Mapping[str, str] = field(default_factory=dict)
    reference: str | None = None

    @classmethod
    def of(
        cls, settings: S, config: dict[str, Any] | None, network: OwnModel = None, terms: ModelTerms | None = None
    ) -> "RunOpening[S]":
        """`config` is that of the run, if it has begun. It has the `terms`, unless others are given."""
        terms = terms or ModelTerms(**(config or {}).get("harden", {}))
        return cls(
            settings,
            network=network,
            readings=Readings(config),
            pinned=config["pinned"] if config else {},
            classes=terms.classes,
            reference=terms.reference,
        )


@dataclass(frozen=True, kw_only=True)
class AuditOpening(Opening[S]):
    """For an audit.

    Attributes:
        classes: the user's map from the data's class names to the model's.
        reference: the rows that the threat takes its scales from, for a task whose settings take them.
        saved: the model's folder, if `settings.model` names a run, or its `model` or `last`.
    """

    classes: Mapping[str, str]
    reference: str | None
    saved: Path | None


def _with_changes(settings: S, changes: dict[str, Any], eps: float | None) -> S:
    return replace(settings, **changes)


@dataclass(frozen=True, kw_only=True)
class TaskKind(Generic[S]):
    """A kind of run.

    Attributes:
        start: reads all the data, and makes a new model.
        reopen: opens the saved model in that folder, with the test data. With `test_data`, it needs no other.
        has_checkpoints: False if a run that was stopped, or has lost its model, trains again from the start.
        evaluation_options: the settings, beside those of every task, that `evaluate_run` may change.
        for_evaluation: a run's settings with those changes, given the ε that was asked for, if any.
    """

    start: Callable[[RunOpening[S]], Job]
    reopen: Callable[[RunOpening[S], Path], RunTrial]
    store: ModelStore
    has_checkpoints: bool = True
    evaluation_options: tuple[str, ...] = ()
    for_evaluation: Callable[[S, dict[str, Any], float | None], S] = _with_changes


def with_budget_of(settings: S, trained: S) -> S:
    """The norm and the ε of a run's final attack, unless the settings state theirs. An ε belongs to its norm."""
    norm = settings.norm if is_stated(settings.norm) else trained.norm
    if is_stated(settings.eps) or norm != trained.norm:
        return replace(settings, norm=norm)
    return replace(settings, norm=norm, eps=trained.eps if trained.test_eps is None else trained.test_eps)


@dataclass(frozen=True, kw_only=True)
class AuditKind(Generic[S]):
    """A kind of audit.

    Attributes:
        open: opens the model, and reads the data in its terms.
        with_threat_of: an audit's settings, with as much of a run's threat as they leave open.
        with_usual_threat: the same for a model that is no run, where the task has another default than training's.
    """

    open: Callable[[AuditOpening[S]], Trial[HeldModel]]
    with_threat_of: Callable[[S, S], S] = with_budget_of
    with_usual_threat: Callable[[S], S] = lambda settings: settings
