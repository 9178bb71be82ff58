"""`sparring train nlp`, and opening a finished run again."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from sparring.core.errors import require
from sparring.files.names import folded
from sparring.runs.epochs import EpochTrainer
from sparring.runs.parts.kinds import RunOpening, TaskKind
from sparring.runs.parts.models import TrainedNetwork
from sparring.runs.parts.splits import TrainingSplits, training_rows
from sparring.runs.parts.trainers import Job, RunTrial
from sparring_nlp.data.datasets import open_data, open_test
from sparring_nlp.data.files import Columns
from sparring_nlp.data.texts import Texts
from sparring_nlp.data.tokens import Tokenised
from sparring_nlp.models.adapter import TokenAdapter
from sparring_nlp.models.anatomy import embedding_scale, lower_layers, window_of
from sparring_nlp.models.checkpoints import OpenedModel, are_same_classes, open_pretrained, open_saved
from sparring_nlp.models.classifiers import TransformerClassifier
from sparring_nlp.models.opening import stated_window
from sparring_nlp.runs.store import Card, TextStore, save_model
from sparring_nlp.runs.trial import TrialParts
from sparring_nlp.settings import TextSettings

NO_EDITS: dict[str, Any] = {
    "edits": None,
    "edit_kinds": (),
    "synonyms": None,
    "attacked_class": None,
    "attacked_text": None,
    "evasions": (),
    "harmless": (),
}


def _start(opening: RunOpening[TextSettings]) -> Job:
    _refuse_own_network(opening)
    settings = opening.settings
    data = open_data(settings, opening.note, opening.readings)
    opened = _checkpoint(opening, data.columns)
    window = stated_window(opened, opening.pinned.get("max_length", settings.max_length), opening.note)
    card = Card(data.columns, window.length, embedding_scale(opened.model))
    parts = _parts(opening, opened, card, data.tests)
    adapter = parts.threat.training_adapter(settings.edit_candidates)
    trial = parts.trial(_network(adapter, opened, card))

    kept, held = training_rows(data.train.labels, settings)
    train = parts.examples(data.train.only(kept), "training")
    assert isinstance(train, Tokenised)
    adapter.inspect(train)
    splits = TrainingSplits(train, parts.examples(data.train.only(held)))

    asked = parts.threat.frozen_layers if settings.freeze_layers is None else settings.freeze_layers
    frozen, count = lower_layers(opened.model, asked)
    if frozen:
        opening.note(f"After the warm-up, the embeddings and {count} layer(s) are frozen; see --freeze-layers.")

    def freeze() -> None:
        for weight in frozen:
            weight.requires_grad_(False)

    trainer = EpochTrainer(adapter, parts.threat.subject_for, end_warmup=freeze, may_be_trained=opened.has_trained_head)
    return Job(trial, splits, trainer)


def _reopen(opening: RunOpening[TextSettings], saved: Path) -> RunTrial:
    _refuse_own_network(opening)
    settings = opening.settings
    opened = open_saved(saved)
    card = Card.read(saved)
    if settings.test_data is None:
        tests = open_data(settings, opening.note, opening.readings).tests
    else:
        tests = {"test": open_test(settings, card.columns, opening.note, opening.readings)}
    parts = _parts(opening, opened, card, tests)
    parts.threat.check(parts.first_test)
    return parts.trial(_network(parts.threat.training_adapter(settings.edit_candidates), opened, card))


def _refuse_own_network(opening: RunOpening[TextSettings]) -> None:
    require(
        opening.network is None,
        "Text models are named by --model: save yours with save_pretrained, and give its folder.",
    )


def _checkpoint(opening: RunOpening[TextSettings], columns: Columns) -> OpenedModel:
    """A run that has begun keeps its order and spelling of the classes."""
    begun = list(opening.readings.classes)
    if are_same_classes(begun, columns.classes):
        return open_pretrained(opening.settings.model, begun, as_given=True)
    return open_pretrained(opening.settings.model, columns.classes, opening.note)


def _parts(opening: RunOpening[TextSettings], opened: OpenedModel, card: Card, tests: dict[str, Texts]) -> TrialParts:
    classifier = TransformerClassifier(opened.model, window_of(opened.model, opened.tokenizer, card.max_length))
    names = [folded(name) for name in classifier.decision.classes]
    numbers = [names.index(folded(name)) for name in card.columns.classes]
    classifier.decision = classifier.decision.about(numbers[1])
    return TrialParts(
        settings=opening.settings,
        note=opening.note,
        classifier=classifier,
        columns=card.columns,
        numbering=torch.tensor(numbers),
        tests=tests,
        scale=card.embedding_scale,
        latin_words=opening.pinned.get("latin_words", False),
    )


def _network(adapter: TokenAdapter, opened: OpenedModel, card: Card) -> TrainedNetwork:
    def restore(folder: Path) -> None:
        opened.model.load_state_dict(open_saved(folder).model.state_dict())

    return TrainedNetwork(adapter, partial(save_model, opened, card), restore)


def refuse_stored_functions(trained: TextSettings) -> None:
    """A name in a run folder is never imported."""
    require(
        not any(":" in word for word in trained.evasions),
        f"The run has an evasion of your own, whose code is run only if you name it again: --evasions "
        f"{' '.join(trained.evasions)}",
    )


def _for_evaluation(settings: TextSettings, changes: dict[str, Any], eps: float | None) -> TextSettings:
    """An ε asks about embeddings, and kinds of edit without synonyms drop the run's list."""
    if eps is not None:
        for name in ("edits", "evasions"):
            require(name not in changes, f"--eps attacks embeddings, and --{name} real text: choose one.")
        return replace(settings, **changes | NO_EDITS)
    if "evasions" not in changes:
        refuse_stored_functions(settings)
    if "edit_kinds" in changes and "synonyms" not in " ".join(changes["edit_kinds"]).lower():
        changes = {"synonyms": None} | changes
    return replace(settings, **changes)


TEXT_TASK = TaskKind(
    start=_start,
    reopen=_reopen,
    store=TextStore(),
    evaluation_options=tuple(NO_EDITS),
    for_evaluation=_for_evaluation,
)
