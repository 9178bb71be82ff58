"""What the runs and the audits of text tell the final figures, about embeddings or about real edits."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from sparring.core.errors import UsageError, require
from sparring.core.examples import Examples, checksum
from sparring.core.exhibits import Exhibit
from sparring.evaluation.attacks import subject_of
from sparring.evaluation.result import wilson_interval
from sparring.evaluation.subject import Subject
from sparring.evaluation.verdicts import Verdicts
from sparring.files.names import find_column
from sparring.runs.tested import ModelUnderTest
from sparring.runtime.models import device_of
from sparring_nlp.data.datasets import Texts, advglue
from sparring_nlp.data.tokens import Tokenised, Written, longest_input, pad_id_of
from sparring_nlp.edits.attacks import text_subject
from sparring_nlp.edits.classifiers import TextClassifier, TransformerClassifier
from sparring_nlp.edits.report import attacked_texts
from sparring_nlp.edits.threat import EditThreat
from sparring_nlp.embeddings.adapter import EmbeddingAdapter
from sparring_nlp.settings import TextSettings
from sparring_nlp.threat import TextThreat

SHOWN = 8


class TextUnderTest(ModelUnderTest[TextSettings]):
    """Attributes:
    model: a transformers classifier; or None for a `pipeline`, which scores strings itself.
    numbering: the model's number for each of the data's classes.
    scale: of the word embeddings.
    edits: the threat to real text, or None if embeddings are attacked.
    """

    model: Any = None
    tokenizer: Any
    pipeline: TextClassifier
    adapter: Any
    columns: list[str]
    numbering: Tensor
    scale: float
    edits: EditThreat | None = None

    def _settle_threat(self, data_classes: Sequence[str]) -> None:
        """Once the model, the columns and the classes are known."""
        settings = self.settings
        if settings.edits:
            column, wanted = settings.attacked_text, settings.attacked_class
            if wanted in data_classes:
                wanted = self.classes[self.numbering[data_classes.index(wanted)]]
            field = None if column is None else self.columns.index(find_column(column, self.columns, "text column"))
            threat = TextThreat(settings.edits, settings.edit_kinds, settings.synonyms, wanted, field)
            self.edits = EditThreat.of(threat, self.classes)
            if self.edits.attacked is not None and len(self.classes) == 2:
                self.positive, self.ranking = self.edits.attacked, True
        if self.model is None:
            return
        longest = longest_input(self.model, self.tokenizer)
        require(
            settings.max_length <= longest or settings.max_length == TextSettings.max_length,
            f"{settings.model} takes at most {longest} tokens, so lower --max-length {settings.max_length}.",
        )
        self.max_length = min(settings.max_length or longest, longest)
        self.unit = self.scale if settings.eps_unit == "relative" else 1.0
        sizes = {name: getattr(settings, name) for name in ("eps", "step_size", "sigma")}
        self.settings = replace(settings, **{name: size * self.unit for name, size in sizes.items() if size})
        self.adapter = EmbeddingAdapter(self.model)

    def _examples(self, texts: Texts, name: str | None = None) -> Written:
        if self.model is None:
            return Written(texts.columns, texts.labels, self.numbering)
        pad_id, real = pad_id_of(self.model), self.edits is not None
        examples = Tokenised(self.tokenizer, texts.columns, texts.labels, self.max_length, pad_id, self.numbering, real)
        if examples.truncated and name:
            self.notes.append(
                f"{examples.truncated:,} of {len(examples):,} {name} examples are truncated to {self.max_length} "
                "tokens; see --max-length."
            )
        return examples

    def subject(self, adapter: Any = None) -> Subject:
        if self.edits is None:
            subject = subject_of(adapter or self.adapter, self.settings.eps, self.settings.norm)
        elif self.model is None:
            subject = text_subject(self.pipeline, self.edits)
        else:
            classifier = TransformerClassifier((adapter or self.adapter).model, self.tokenizer, self.max_length)
            subject = text_subject(classifier, self.edits)
        return replace(subject, ranking=self.ranking).deciding(self.classes, self.positive, self.threshold)

    def identity(self) -> dict[str, Any]:
        return self.edits.identity(self.classes) if self.edits else {"embedding_scale": float(f"{self.scale:.2g}")}

    def threat(self, eps: float) -> list[str]:
        if self.edits:
            return self.edits.describe(self.classes, self.columns)
        return [
            "The attacker may change the word embeddings of every token but padding; the result is not a sentence.",
            f"ε is in raw embedding values, and is {eps / self.scale:.3g} relative to this checkpoint's embedding "
            f"scale of {self.scale:.3g}.",
        ]

    def threat_details(self) -> dict[str, Any]:
        return {"summary": self.edits.summary()} if self.edits else {}

    def budgets(self) -> Sequence[float]:
        if self.edits is None:
            return super().budgets()
        count = int(self.edits.eps)
        return sorted({0, 1, count // 2, count, count + 1})

    def content_of(self, test: Examples) -> str:
        """Of the texts and the classes' sizes. The numbers of the classes differ from model to model."""
        return checksum([test.digests().tobytes(), test.labels.unique(return_counts=True)[1].sort().values])

    @property
    def _device(self) -> torch.device:
        return torch.device("cpu") if self.model is None else device_of(self.model)

    def extra_figures(self, note: Callable[[str], None]) -> dict[str, Any]:
        figures: dict[str, Any] = {} if self.edits else {"relative_eps": self.settings.eps / self.scale}
        try:
            sets = advglue(self.settings.data)
        except UsageError as error:
            note(f"There is no AdvGLUE figure. {error}")
            return figures
        classifier = self.subject().classifier
        for name, texts in sets.items():
            examples = self._examples(texts)
            with classifier.running(self._device), torch.no_grad():
                batches = (examples.batch(rows).to(self._device) for rows in torch.arange(len(examples)).split(32))
                right = torch.cat([classifier.logits(batch).argmax(1) == batch.labels for batch in batches])
            accuracy = int(right.sum()) / len(right)
            entry = {"accuracy": accuracy, "examples": len(right), "interval": wilson_interval(accuracy, len(right))}
            figures.setdefault("advglue", {})[name] = entry
        return figures

    def exhibits_of_all(self, examples: Examples, verdicts: Verdicts) -> list[Exhibit]:
        return attacked_texts(self.subject(), examples, verdicts, self._device)

    def exhibits(self, siege: Any) -> list[Exhibit]:
        def verdict(logits: Tensor) -> str:
            return f"{self.classes[int(logits.argmax())]} ({logits.softmax(0).max():.0%})"

        test: Any = next(iter(self.tests.values()))
        rows = []
        for row in (siege.correct & ~siege.unbroken).nonzero()[:SHOWN, 0].tolist():
            text = " ⟂ ".join(column[int(siege.batch.index[row])] for column in test.columns)
            shown = text if len(text) <= 300 else text[:300] + "…"
            rows.append([shown, verdict(siege.clean[row]), verdict(siege.logits[row])])
        caption = (
            "Test examples that the attack broke. It changed their embeddings and not their words, and it stops "
            "as soon as the prediction is wrong."
        )
        columns = ["Text", "Clean", "Attacked"]
        return [Exhibit("Before and after the attack", caption, columns=columns, rows=rows)] if rows else []
