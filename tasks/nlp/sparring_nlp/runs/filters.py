"""The filter that an audit or a hardening is given, with its classes matched to the data's."""

from dataclasses import replace

import torch

from sparring.core.examples import at_most
from sparring.files.classes import are_numbers, check_guessed_order, matched_classes
from sparring.files.names import simplified
from sparring.runs.parts.kinds import AuditOpening
from sparring.runs.parts.models import HeldModel
from sparring.storage.decision import read_decision
from sparring_nlp.data.datasets import TextData
from sparring_nlp.data.files import Columns
from sparring_nlp.data.texts import Texts
from sparring_nlp.guard.classifier import classifier_of
from sparring_nlp.models.checkpoints import open_saved
from sparring_nlp.models.classifiers import TextClassifier, TransformerClassifier, clean_answers
from sparring_nlp.models.opening import open_filter, stated_window
from sparring_nlp.models.pipelines import UsersModel
from sparring_nlp.runs.guard_card import is_guarded, open_guarded
from sparring_nlp.runs.trial import TrialParts
from sparring_nlp.settings import TextSettings

ORDER_SAMPLE = 200  # Examples on which a guessed order of classes is checked.


def matched_filter(
    opening: AuditOpening[TextSettings], data: TextData, *, given: UsersModel = None, latin_words: bool = False
) -> TrialParts:
    """`given` is the model itself, in place of the one that the settings name."""
    settings = opening.settings
    classifier = _classifier(opening, next(iter(data.tests.values())), given)
    is_order_guessed = not opening.classes and classifier.decision.classes[0].lower() == "label_0"
    if guessed := _guessed_classes(classifier, data.columns, opening):
        opening.note(
            f"The model names no classes, so its score is taken for {settings.attacked_class!r}; see --classes."
        )
        opening = replace(opening, classes=guessed)
        is_order_guessed = True
    parts = TrialParts(
        settings=settings,
        note=opening.note,
        classifier=classifier,
        columns=data.columns,
        numbering=torch.tensor(_match_classes(classifier, data.columns, opening)),
        tests=data.tests,
        latin_words=latin_words,
    )
    parts.threat.check(parts.first_test)
    if is_order_guessed:
        trial = parts.trial(HeldModel())
        sample = at_most(parts.first_test, ORDER_SAMPLE, settings.data_seed)
        answers = clean_answers(trial.subject().classifier, sample, classifier.device)
        check_guessed_order(sample.labels.numpy(), answers.numpy(), trial.decision.classes)
    return parts


def _classifier(opening: AuditOpening[TextSettings], texts: Texts, given: UsersModel) -> TextClassifier:
    settings = opening.settings
    attacked = _in_models_terms(settings.attacked_class, opening)
    if given is not None:
        return classifier_of(given, None, attacked, texts)
    if opening.saved is None:
        return open_filter(settings.model, texts, attacked, settings.max_length, opening.note)
    if is_guarded(opening.saved):
        return open_guarded(opening.saved, None).classifier()
    opened = open_saved(opening.saved)
    classifier = TransformerClassifier(opened.model, stated_window(opened, settings.max_length, opening.note), attacked)
    classifier.decision = read_decision(opening.saved, classifier.decision.classes)
    return classifier


def _in_models_terms(name: str | None, opening: AuditOpening[TextSettings]) -> str | None:
    """What --classes maps it to."""
    mapped = (target for given, target in opening.classes.items() if simplified(given) == simplified(name))
    return None if name is None else next(mapped, name)


def _guessed_classes(
    classifier: TextClassifier, columns: Columns, opening: AuditOpening[TextSettings]
) -> dict[str, str]:
    """A filter's one score, or the second of two, is as a rule that of the class which it is there to catch."""
    attacked = opening.settings.attacked_class
    is_unnamed = list(classifier.decision.classes) == ["0", "1"] and not opening.classes
    is_named_in_data = not any(simplified(name) in ("0", "1", "true", "false") for name in columns.classes)
    if is_unnamed and is_named_in_data and attacked in columns.classes and len(columns.classes) <= 2:
        return {name: "1" if name == attacked else "0" for name in columns.classes}
    return {}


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
