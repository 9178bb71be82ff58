"""`sparring audit nlp`."""

from pathlib import Path

import torch

from sparring.core.decision import Decision
from sparring.core.errors import require
from sparring.core.examples import Examples
from sparring.files.classes import are_numbers, matched_classes
from sparring.files.models import open_typed_by_user
from sparring.runs.parts.kinds import AuditKind, AuditOpening
from sparring.runs.parts.models import HeldModel, HeldNetwork
from sparring.runs.parts.trial import Trial
from sparring.storage.decision import read_decision
from sparring_nlp.data.datasets import open_data
from sparring_nlp.data.tokens import Written
from sparring_nlp.edits.classifiers import scoring_classifier
from sparring_nlp.embeddings.adapter import embedding_scale
from sparring_nlp.models import checkpoints as models
from sparring_nlp.runs.threat import TextUnderTest
from sparring_nlp.settings import TextSettings

PICKLED = (".joblib", ".pkl", ".pickle", ".skops")


def _open(opening: AuditOpening[TextSettings]) -> Trial[HeldModel]:
    settings = opening.settings
    text = TextUnderTest(opening)
    data = open_data(settings, opening.note, whole=True)
    text.columns = data.columns
    path = Path(settings.model)
    decision = Decision()
    if path.is_file() or path.suffix.lower() in PICKLED:
        require(settings.edits, "A saved pipeline has no word embeddings, so attack real text: add --edits 1.")
        first = next(iter(data.tests.values()))
        sample = Written(first.columns, first.labels).inputs(torch.arange(min(32, len(first.labels))))["text"]
        text.pipeline = scoring_classifier(open_typed_by_user(path), sample)
        own = list(text.pipeline.classes or ())
    else:
        if opening.run:
            text.model, text.tokenizer = models.open_saved(opening.run.model_folder())
            decision = read_decision(opening.run.model_folder())
        else:
            text.model, text.tokenizer = models.open_trained(settings.model)
        own = models.classes_of(text.model)
        text.scale = embedding_scale(text.model)
    numbers = matched_classes(data.classes, own, opening.classes)
    text.classes = list(own)
    if are_numbers(own):
        for name, number in zip(data.classes, numbers, strict=True):
            text.classes[number] = name
    text.numbering = torch.tensor(numbers)
    text.settle(data.classes)
    tests: dict[str, Examples] = {name: text.examples(texts, name) for name, texts in data.tests.items()}
    if text.edits is None:
        text.adapter.inspect(next(iter(tests.values())))
    model = HeldModel() if text.model is None else HeldNetwork(text.model)
    return text.trial(model, tests, decision.named(text.classes))


TEXT_AUDIT = AuditKind(open=_open)
