"""`sparring harden nlp`, and opening its result again."""

import math
from dataclasses import replace
from pathlib import Path

import torch

from sparring.core.defaults import is_stated
from sparring.core.errors import require
from sparring.core.examples import stratified_split
from sparring.runs.audit import saved_model
from sparring.runs.parts.kinds import AuditOpening, RunOpening, TaskKind
from sparring.runs.parts.splits import TrainingSplits, training_rows
from sparring.runs.parts.trainers import Job, RunTrial
from sparring_nlp.data.datasets import TextData, open_data, open_test
from sparring_nlp.data.texts import Texts
from sparring_nlp.edits.threat import EditThreat
from sparring_nlp.models.classifiers import TransformerClassifier
from sparring_nlp.runs.cores import Core, PipelineCore, TransformerCore, core_of
from sparring_nlp.runs.filters import matched_filter
from sparring_nlp.runs.guard_card import GuardedModel, is_guarded, open_guarded
from sparring_nlp.runs.guard_store import GuardStore
from sparring_nlp.runs.guard_trainers import GuardTrainer, PipelineTrainer, TransformerTrainer
from sparring_nlp.runs.train import TEXT_TASK
from sparring_nlp.runs.trial import TrialParts
from sparring_nlp.settings import TextSettings

VALIDATION_SHARE = 0.2  # Twice that of training: a threshold for 1% of false positives needs hundreds of texts.
BASE_WIDTH = 768  # That of the models which the default learning rate suits.
LEAST_STEPS = 150
MOST_EPOCHS = 10


def _start(opening: RunOpening[TextSettings]) -> Job:
    settings = opening.settings
    data = open_data(settings, opening.note, opening.readings)
    require(
        len(data.columns.text) == 1,
        "A guard reads one text, and this data has pairs. Name one column with --text; or to harden a transformer on "
        "pairs, use sparring train nlp --model MODEL --edits 2.",
    )
    given = _given_filter(opening, data)
    core = core_of(given.classifier, settings.model if opening.network is None else "")
    splits = _splits(opening, data)
    settings = _for_fine_tuning(settings, core, len(splits.train.labels))
    decision = given.classifier.decision
    if len(decision.classes) == 2:
        decision = decision.about(given.threat.attacked)
    held = GuardedModel(core, decision, data.columns, given.numbering.tolist())
    parts = _parts(replace(opening, settings=settings, notes=[]), held, data.tests)
    validating = _parts(replace(opening, settings=replace(settings, harmless=()), notes=[]), held, splits.tests)
    assert isinstance(validating.threat, EditThreat)
    trial = parts.trial(held)
    kind = _trainer_for(core)
    if settings.validation_data is None and kind is not PipelineTrainer:
        opening.note(
            "The threshold is set on a part of --data. If the model was trained on that, it will flag more new texts "
            "than the rate allows: give --validation-data."
        )
    trainer = kind(
        settings=settings,
        held=held,
        threat=validating.threat,
        decision=trial.decision,
        training=parts.examples(splits.train),
        validation=validating.first_test,
    )
    return Job(trial, TrainingSplits(trainer.training, trainer.validation), trainer, validating.trial(held))


def _given_filter(opening: RunOpening[TextSettings], data: TextData) -> TrialParts:
    settings = opening.settings
    saved = saved_model(settings.model, settings.task_name) if opening.network is None else None
    require(
        saved is None or not is_guarded(saved),
        f"{settings.model} has been hardened already. Give the model that it began with.",
    )
    as_audit = AuditOpening(settings, notes=opening.notes, classes=opening.classes, reference=None, saved=saved)
    return matched_filter(as_audit, data, given=opening.network)


def _splits(opening: RunOpening[TextSettings], data: TextData) -> TextData:
    """With the validation texts as its tests."""
    settings = opening.settings
    count = min(settings.train_size or len(data.train.labels), len(data.train.labels))
    if settings.validation_data is not None:
        kept = stratified_split(data.train.labels, count, settings.data_seed)[0]
        validation = open_test(settings, data.columns, opening.note, opening.readings, "validation_data")
    else:
        size = settings.validation_size or min(settings.validation_limit, max(1, round(VALIDATION_SHARE * count)))
        kept, held = training_rows(data.train.labels, replace(settings, validation_size=size))
        validation = data.train.only(held)
    return TextData(data.train.only(kept), {"validation": validation}, data.columns)


def _trainer_for(core: Core) -> type[GuardTrainer]:
    if isinstance(core, PipelineCore):
        return PipelineTrainer
    return TransformerTrainer if isinstance(core, TransformerCore) and not core.classifier.label else GuardTrainer


def _for_fine_tuning(settings: TextSettings, core: Core, count: int) -> TextSettings:
    """Unless they are stated, a narrow model gets a higher learning rate, and little data gets more epochs."""
    if not isinstance(core.classifier, TransformerClassifier):
        return settings
    if not is_stated(settings.lr):
        width = getattr(core.classifier.model.config, "hidden_size", BASE_WIDTH)
        settings = replace(settings, lr=min(1e-3, settings.lr * (BASE_WIDTH / width) ** 1.5))
    if not is_stated(settings.epochs):
        needed = math.ceil(LEAST_STEPS * settings.batch_size / count)
        settings = replace(settings, epochs=max(int(settings.epochs), min(MOST_EPOCHS, needed)))
    return settings


def _parts(opening: RunOpening[TextSettings], held: GuardedModel, tests: dict[str, Texts]) -> TrialParts:
    return TrialParts(
        settings=opening.settings,
        note=opening.note,
        classifier=held.classifier(),
        columns=held.columns,
        numbering=torch.tensor(held.numbering),
        tests=tests,
    )


def _reopen(opening: RunOpening[TextSettings], saved: Path) -> RunTrial:
    settings = opening.settings
    held = open_guarded(saved, opening.network)
    if settings.test_data is None:
        tests = open_data(settings, opening.note, opening.readings).tests
    else:
        tests = {"test": open_test(settings, held.columns, opening.note, opening.readings)}
    return _parts(opening, held, tests).trial(held)


TEXT_HARDENING = TaskKind(
    start=_start,
    reopen=_reopen,
    store=GuardStore(),
    has_checkpoints=False,
    evaluation_options=TEXT_TASK.evaluation_options,
    for_evaluation=TEXT_TASK.for_evaluation,
)
