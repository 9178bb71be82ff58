"""`sparring audit nlp`."""

import re
from pathlib import Path

import torch

from sparring.core.errors import require
from sparring.core.examples import at_most
from sparring.files.classes import are_numbers, check_guessed_order, matched_classes
from sparring.files.models import is_named_as_pickle, open_typed_by_user
from sparring.files.names import simplified
from sparring.runs.parts.kinds import AuditKind, AuditOpening
from sparring.runs.parts.models import HeldModel, HeldNetwork
from sparring.runs.parts.trial import Trial
from sparring.storage.decision import read_decision
from sparring_nlp.data.datasets import open_data
from sparring_nlp.data.files import Columns
from sparring_nlp.data.texts import Texts
from sparring_nlp.models.checkpoints import open_saved, open_trained
from sparring_nlp.models.classifiers import TextClassifier, TransformerClassifier, clean_answers
from sparring_nlp.models.pipelines import scoring_classifier
from sparring_nlp.runs.trial import TrialParts, stated_window
from sparring_nlp.settings import TextSettings

ORDER_SAMPLE = 200  # Examples on which a guessed order of classes is checked.


def _open(opening: AuditOpening[TextSettings]) -> Trial[HeldModel]:
    settings = opening.settings
    data = open_data(settings, opening.note, whole=True)
    classifier = _classifier(opening, next(iter(data.tests.values())))
    is_order_guessed = not opening.classes and re.fullmatch(r"(?i)label_0", classifier.decision.classes[0])
    parts = TrialParts(
        settings=settings,
        note=opening.note,
        classifier=classifier,
        columns=data.columns,
        numbering=torch.tensor(_match_classes(classifier, data.columns, opening)),
        tests=data.tests,
    )
    parts.threat.check(parts.first_test)
    trial = parts.trial(HeldNetwork(classifier.model) if isinstance(classifier, TransformerClassifier) else HeldModel())
    if is_order_guessed:
        sample = at_most(parts.first_test, ORDER_SAMPLE, settings.data_seed)
        answers = clean_answers(trial.subject().classifier, sample, classifier.device)
        check_guessed_order(sample.labels.numpy(), answers.numpy(), trial.decision.classes)
    return trial


def _classifier(opening: AuditOpening[TextSettings], texts: Texts) -> TextClassifier:
    settings = opening.settings
    path = Path(settings.model)
    attacked = _in_models_terms(settings.attacked_class, opening)
    if path.is_file() or is_named_as_pickle(path) or path.suffix.lower() == ".skops":
        require(settings.edits, "A saved pipeline has no word embeddings, so attack real text: add --edits 1.")
        return scoring_classifier(open_typed_by_user(path), texts, attacked)
    opened = open_saved(opening.run.model_folder()) if opening.run else open_trained(settings.model)
    classifier = TransformerClassifier(opened.model, stated_window(opened, settings.max_length, opening.note), attacked)
    if opening.run:
        classifier.decision = read_decision(opening.run.model_folder(), classifier.decision.classes)
    return classifier


def _in_models_terms(name: str | None, opening: AuditOpening[TextSettings]) -> str | None:
    """What --classes maps it to."""
    mapped = (target for given, target in opening.classes.items() if simplified(given) == simplified(name))
    return None if name is None else next(mapped, name)


def _match_classes(classifier: TextClassifier, columns: Columns, opening: AuditOpening[TextSettings]) -> list[int]:
    """The model's number for each of the data's classes. A model that only numbers its own takes the data's names."""
    if classifier.label is not None:
        return classifier.label.numbers(columns.classes, opening.classes, columns.label)
    names = list(classifier.decision.classes)
    numbers = matched_classes(columns.classes, names, opening.classes)
    if are_numbers(names):
        for name, number in zip(columns.classes, numbers, strict=True):
            names[number] = name
        classifier.decision = classifier.decision.named(names)
    return numbers


TEXT_AUDIT = AuditKind(open=_open)
