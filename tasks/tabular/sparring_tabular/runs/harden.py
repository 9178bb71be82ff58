"""`sparring harden tabular`: the user's model is refitted against the attacker, and stays the kind that it is."""

import ast
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from sklearn.preprocessing import TargetEncoder

from sparring.core.decision import Decision
from sparring.core.defaults import is_stated
from sparring.core.errors import UsageError, require
from sparring.core.examples import checksum
from sparring.core.settings import flag_of
from sparring.evaluation.subject import Subject
from sparring.files.reading import Note
from sparring.runs.parts.kinds import TaskKind
from sparring.runs.parts.models import OwnModel, TrainedModel
from sparring.runs.parts.splits import TrainingSplits
from sparring.runs.parts.trainers import Job, RunTrial
from sparring_tabular.data.datasets import Label
from sparring_tabular.hardened_model import HardenedModel
from sparring_tabular.models.base import TableModel
from sparring_tabular.models.foreign import ForeignModel
from sparring_tabular.models.libraries import model_of
from sparring_tabular.models.loading import open_model
from sparring_tabular.models.parts import parts_of
from sparring_tabular.refitting.casing import Casing
from sparring_tabular.refitting.learners import Stated, learner_for
from sparring_tabular.runs.audited_rows import AuditedRows
from sparring_tabular.runs.audited_table import AuditedTable
from sparring_tabular.runs.candidates import CandidateTrainer, Refitting
from sparring_tabular.runs.cards import Card
from sparring_tabular.runs.hardened_files import SavedFiles, Source
from sparring_tabular.runs.hardened_store import HardenedStore
from sparring_tabular.runs.hardening_rows import hardening_rows, reopened_test_rows
from sparring_tabular.runs.later_attacks import EVALUATION_OPTIONS, for_evaluation
from sparring_tabular.runs.splits import TableOpening
from sparring_tabular.runs.threat_flags import threat_of
from sparring_tabular.runs.trees import FOR_NETWORKS
from sparring_tabular.serving.columns import Column, Columns
from sparring_tabular.settings import TableSettings

METHODS = ("at", "a3t")


class BroughtModel(TrainedModel[Any]):
    """The user's model, or one of its kind, as the library's own object.

    Args:
        test: the rows that it is tested on.
        own: the user's model or its path, if a saved one needs that to open.
    """

    def __init__(self, original: Any, test: AuditedTable, card: Card, source: Source, own: OwnModel = None) -> None:
        self.test = test
        self.card = card
        self.source = source
        self.own = own
        self.original = original
        self.served = original
        self._subjects: dict[tuple[AuditedTable, float], Subject] = {}

    def learned(self) -> Any:
        return self.served

    def use(self, learned: Any) -> None:
        if learned is not self.served:
            self.served = learned
            self._subjects.clear()

    def checksum(self) -> str:
        """It is known by what it predicts."""
        frame = self.test.table.frame
        return checksum([ForeignModel(self.served, frame).knowing(frame)(frame).tobytes()])

    def save(self, folder: Path) -> None:
        saved = SavedFiles.write(self.served, self.source, folder, is_original=self.served is self.original)
        self.card.write(folder, {"saved": asdict(saved), "columns": self._columns().to_dict()})

    def restore(self, folder: Path) -> None:
        self.use(SavedFiles.read(folder).open(folder, self.own))

    def subject(self, rows: AuditedTable, eps: float) -> Subject:
        """Kept, as its verifier takes time to read the model."""
        if (rows, eps) not in self._subjects:
            self._subjects[rows, eps] = rows.subject(eps, self.served)
        return self._subjects[rows, eps]

    def trial(self, rows: AuditedTable, decision: Decision) -> RunTrial:
        return rows.trial(self, partial(self.subject, rows), decision)

    def _columns(self) -> Columns:
        table = self.test.table
        foreign = table.foreign
        given = table.frame if foreign.as_array else foreign.given(table.frame)
        columns = zip(foreign.columns, given.items(), strict=True)
        return Columns([Column.like(name, cells) for name, (_, cells) in columns], foreign.as_array)


def _start(opening: TableOpening) -> Job:
    settings = opening.settings
    _check(settings)
    note = _once(opening.note)
    threat = threat_of(settings)
    brought = open_model(settings.model) if opening.network is None else model_of(opening.network)
    model = _library_model(brought)
    casing = Casing(model.served)
    learner = learner_for(casing.last, _stated(settings))
    source = Source.of(model.served, Path(settings.model) if opening.network is None else None)
    model.remarks(note)
    for remark in [*learner.remarks, *_remarks(casing, source, settings)]:
        note(remark)

    rows = hardening_rows(model, settings, opening.reference, note)
    mapping = opening.classes
    fitting = AuditedTable(brought, rows.fitting, settings, mapping, note)
    classes = fitting.table.classes
    test = AuditedTable(brought, rows.test, settings, mapping, note, classes)
    budget_eps = settings.test_eps or settings.eps
    test.table.under(fitting.named(threat), budget_eps, settings.categorical)
    rules = test.table.rules

    def like_test(part: AuditedRows) -> AuditedTable:
        audited = fitting if part is rows.fitting else AuditedTable(brought, part, settings, mapping, note, classes)
        audited.table.under_fitted(rules.schema, rules.threat, budget_eps)
        return audited

    train = like_test(rows.train)
    validation = like_test(rows.validation)
    absent = [name for at, name in enumerate(classes) if at not in train.labels]
    require(not absent, f"The training rows lack the model's class(es) {', '.join(absent)}. Hardening needs all.")
    decision = _decision(test)
    label = Label(str(rows.test.labels.name), len(rules.schema.columns))
    card = Card(
        classes=classes,
        positive=decision.positive,
        schema=rules.schema,
        label=label,
        threat=rules.threat,
        budget_eps=budget_eps,
    )
    held = BroughtModel(model.served, test, card, source)
    seen = None if settings.validation_data else Refitting(casing, learner, like_test(rows.fitting))
    return Job(
        held.trial(test, decision),
        TrainingSplits(train.examples(trains=True), validation.examples()),
        CandidateTrainer(Refitting(casing, learner, train), seen),
        on_validation=held.trial(validation, decision),
    )


def _reopen(opening: TableOpening, saved: Path) -> RunTrial:
    settings = opening.settings
    card = Card.read(saved)
    files = SavedFiles.read(saved)
    model = model_of(files.open(saved, opening.network))
    rows = reopened_test_rows(model, settings, opening.note)
    test = AuditedTable(model, rows, settings, opening.classes, opening.note, card.classes)
    test.table.under_fitted(card.schema, card.threat, card.budget_eps)
    held = BroughtModel(model.served, test, card, files.source, opening.network)
    return held.trial(test, card.decision(settings.threshold))


def _check(settings: TableSettings) -> None:
    require(settings.method in METHODS, f"A table model is hardened with --method at or a3t; not {settings.method}.")
    for name in FOR_NETWORKS:
        require(not getattr(settings, name), f"{flag_of(name)} is for the networks of sparring train. Drop it.")


def _library_model(brought: TableModel) -> TableModel:
    if isinstance(brought.served, HardenedModel):
        return model_of(brought.served.estimator_)
    require(
        brought.schema is None,
        "This model was trained by Sparring, which can train it against the attacker from the start: sparring train "
        "tabular --method at. sparring harden takes a model that was trained elsewhere.",
    )
    return brought


def _decision(test: AuditedTable) -> Decision:
    """The original's own, unless the flags state another."""
    settings = test.settings
    decision = test.subject(settings.eps).classifier.decision
    require(
        not decision.by_predict,
        "This model's predict follows no threshold on its probabilities, so a refitted one cannot decide as it does. "
        "Give --threshold or --false-positive-rate.",
    )
    return decision


def _stated(settings: TableSettings) -> Stated:
    by_name = {}
    for word in settings.hyperparameters:
        name, equals, text = word.partition("=")
        if not equals:
            raise UsageError(f"--hyperparameters takes NAME=VALUE, such as subsample=0.8; not {word!r}.")
        try:
            by_name[name.strip()] = ast.literal_eval(text.strip())
        except (ValueError, SyntaxError):
            by_name[name.strip()] = text.strip()
    flags = {name: getattr(settings, name) for name in ("trees", "depth", "shrinkage")}
    return Stated(by_name, **{name: value for name, value in flags.items() if is_stated(value)})


def _remarks(casing: Casing, source: Source, settings: TableSettings) -> list[str]:
    remarks = []
    if source.form == "cores":
        remarks.append(
            "The model has code of its own, which no run holds. Give --model again to predict, evaluate and export."
        )
    if casing.samplers:
        remarks.append("The pipeline's sampler is not run again. Weights give each class the share that it would have.")
    if settings.validation_data is None and any(isinstance(part, TargetEncoder) for part in parts_of(casing.steps)):
        remarks.append(
            "The pipeline's TargetEncoder has seen the labels of the rows that are held out, so a threshold that is "
            "found on them may flag too many. Give rows that it has not seen as --validation-data."
        )
    return remarks


def _once(note: Note) -> Callable[[str], None]:
    """Several files give the same notes."""
    said = set()

    def say(text: str) -> None:
        if text not in said:
            said.add(text)
            note(text)

    return say


HARDENING_TASK = TaskKind(
    start=_start,
    reopen=_reopen,
    store=HardenedStore(),
    has_checkpoints=False,
    evaluation_options=EVALUATION_OPTIONS,
    for_evaluation=for_evaluation,
)
