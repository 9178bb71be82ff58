"""`sparring audit nlp`."""

import re
from dataclasses import replace

import torch

from sparring.core.defaults import is_stated
from sparring.core.errors import require
from sparring.core.examples import at_most
from sparring.files.classes import are_numbers, check_guessed_order, matched_classes
from sparring.files.names import simplified
from sparring.runs.parts.kinds import AuditKind, AuditOpening, with_budget_of
from sparring.runs.parts.models import HeldModel, HeldNetwork
from sparring.runs.parts.trial import Trial
from sparring.storage.decision import read_decision
from sparring.storage.folder import Run
from sparring_nlp.data.datasets import open_data
from sparring_nlp.data.files import Columns
from sparring_nlp.data.texts import Texts
from sparring_nlp.models.checkpoints import open_saved
from sparring_nlp.models.classifiers import TextClassifier, TransformerClassifier, clean_answers
from sparring_nlp.models.opening import open_filter, stated_window
from sparring_nlp.runs.train import NO_EDITS, refuse_stored_functions
from sparring_nlp.runs.trial import TrialParts
from sparring_nlp.settings import TextSettings

RUNS_THREAT = [name for name in NO_EDITS if name != "harmless"]
ORDER_SAMPLE = 200  # Examples on which a guessed order of classes is checked.


def _open(opening: AuditOpening[TextSettings]) -> Trial[HeldModel]:
    settings = opening.settings
    settings.check_threat()
    data = open_data(settings, opening.note, whole=True)
    classifier = _classifier(opening, next(iter(data.tests.values())))
    is_order_guessed = not opening.classes and re.fullmatch(r"(?i)label_0", classifier.decision.classes[0])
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
        latin_words=_keeps_to_latin(opening),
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
    attacked = _in_models_terms(settings.attacked_class, opening)
    if opening.saved is None:
        return open_filter(settings.model, texts, attacked, settings.max_length, opening.note)
    opened = open_saved(opening.saved)
    classifier = TransformerClassifier(opened.model, stated_window(opened, settings.max_length, opening.note), attacked)
    classifier.decision = read_decision(opening.saved, classifier.decision.classes)
    return classifier


def _keeps_to_latin(opening: AuditOpening[TextSettings]) -> bool:
    """Whether these are a run's own edits, and that run has pinned them to one script."""
    if opening.saved is None:
        return False
    run = Run(opening.saved.parent)
    is_own = all(getattr(opening.settings, name) == getattr(run.settings, name) for name in RUNS_THREAT)
    return is_own and run.config["pinned"].get("latin_words", False)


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


def _with_usual_threat(settings: TextSettings) -> TextSettings:
    is_both = is_stated(settings.eps) and settings.edits == 0
    require(not is_both, "--eps attacks embeddings, and --evasions real text: choose one.")
    return settings.with_usual_threat()


def _with_threat_of(settings: TextSettings, trained: TextSettings) -> TextSettings:
    """A stated --edits or --evasions is a threat of the user's own, and a stated --eps asks about embeddings."""
    if settings.real_text:
        return settings
    if is_stated(settings.eps):
        return with_budget_of(settings, trained)
    if trained.real_text:
        if not settings.evasions:
            refuse_stored_functions(trained)
        return replace(settings, **{name: getattr(settings, name) or getattr(trained, name) for name in RUNS_THREAT})
    if any(getattr(settings, name) for name in NO_EDITS):
        return settings.with_usual_threat()
    inherits_eps = not is_stated(settings.norm) or settings.norm == trained.norm
    return replace(with_budget_of(settings, trained), eps_unit=(trained if inherits_eps else settings).eps_unit)


TEXT_AUDIT = AuditKind(open=_open, with_threat_of=_with_threat_of, with_usual_threat=_with_usual_threat)
