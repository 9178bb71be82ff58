"""`sparring audit nlp`."""

from collections.abc import Mapping
from pathlib import Path

import torch

from sparring.core.errors import require
from sparring.files.classes import are_numbers, matched_classes
from sparring.files.models import open_typed_by_user
from sparring.runs.audit import Audit, run_at
from sparring.storage.decision import load_decision
from sparring_nlp.data.datasets import open_data
from sparring_nlp.data.tokens import Written
from sparring_nlp.edits.classifiers import scoring_classifier
from sparring_nlp.embeddings.adapter import embedding_scale
from sparring_nlp.models import checkpoints as models
from sparring_nlp.runs.threat import TextUnderTest
from sparring_nlp.settings import TextSettings

PICKLED = (".joblib", ".pkl", ".pickle", ".skops")


class TextAudit(TextUnderTest, Audit[TextSettings]):
    def __init__(self, settings: TextSettings, *, classes: Mapping[str, str], reference: str | None) -> None:
        Audit.__init__(self, settings, classes=classes, reference=reference)
        data, path = open_data(settings, self.notes.append, whole=True), Path(settings.model)
        self.columns, first, stored = data.columns, next(iter(data.tests.values())), None
        if path.is_file() or path.suffix.lower() in PICKLED:
            require(settings.edits, "A saved pipeline has no word embeddings, so attack real text: add --edits 1.")
            sample = Written(first.columns, first.labels).inputs(torch.arange(min(32, len(first.labels))))["text"]
            self.pipeline = scoring_classifier(open_typed_by_user(path), sample)
            own = list(self.pipeline.classes or ())
        else:
            if run := run_at(settings.model, "nlp"):
                self.model, self.tokenizer = models.open_saved(run.model_folder())
                stored, self.positive = load_decision(run.model_folder())
            else:
                self.model, self.tokenizer = models.open_trained(settings.model)
            own, self.scale = models.classes_of(self.model), embedding_scale(self.model)
        numbers, self.classes = matched_classes(data.classes, own, classes), list(own)
        for name, number in zip(data.classes, numbers, strict=True) if are_numbers(own) else ():
            self.classes[number] = name
        self.numbering, flagged = torch.tensor(numbers), self.positive
        self._settle_threat(data.classes)
        if settings.threshold is None and stored is not None:
            self.threshold = stored if flagged == self.positive else 1 - stored
        self.tests = {name: self._examples(texts, name) for name, texts in data.tests.items()}
        if self.edits is None:
            self.adapter.inspect(next(iter(self.tests.values())))

    def to(self, device: torch.device) -> None:
        if self.model is not None:
            self.model.to(device)
