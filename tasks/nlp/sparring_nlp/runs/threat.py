"""What the runs and the audits of text tell the final figures, about embeddings or about real edits."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

import torch
from torch import Tensor

from sparring.adversary.adapter import Adapter
from sparring.core.decision import Decision
from sparring.core.errors import UsageError, require
from sparring.core.examples import Examples, checksum
from sparring.core.exhibits import Exhibit
from sparring.evaluation.attacks import subject_of
from sparring.evaluation.result import budget_words, wilson_interval
from sparring.evaluation.state import AttackState
from sparring.evaluation.subject import Subject
from sparring.files.names import find_column
from sparring.files.reading import Note
from sparring.runs.figures import Advice, ThreatStatement
from sparring.runs.parts.kinds import Opening
from sparring.runs.parts.models import HeldModel
from sparring.runs.parts.splits import TestSplits
from sparring.runs.parts.threats import AttackOutcome, Findings, TaskThreat
from sparring.runs.parts.trial import Trial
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
Model = TypeVar("Model", bound=HeldModel)


REAL_TEXT = Advice(
    title="This figure is not about real text.",
    text="Nobody can type a change to an embedding. For typos and disguises, run:",
    flags=["--edits", "2", "--edit-kinds", "typos", "disguises"],
)


class TextUnderTest(TaskThreat):
    """A text model and the threat to it. Its maker sets the attributes, and then calls `settle`.

    Attributes:
        model: a transformers classifier; or None for a `pipeline`, which scores strings itself.
        numbering: the model's number for each of the data's classes.
        scale: of the word embeddings.
        edits: the threat to real text, or None if embeddings are attacked.
    """

    classes: list[str]
    ranking = False
    unit = 1.0
    model: Any = None
    tokenizer: Any
    pipeline: TextClassifier
    adapter: Any = None
    columns: list[str]
    numbering: Tensor
    scale: float
    edits: EditThreat | None = None

    def __init__(self, opening: Opening[TextSettings]) -> None:
        self.settings = opening.settings
        self.note = opening.note

    def trial(self, model: Model, tests: dict[str, Examples], decision: Decision) -> Trial[Model]:
        attacked = self.edits.attacked if self.edits and self.ranking else None
        return Trial(
            settings=self.settings,
            tests=TestSplits(tests, _content_of),
            model=model,
            threat=self,
            decision=decision.about(attacked).at(self.settings.threshold),
            eps_unit=self.unit,
        )

    def settle(self, data_classes: Sequence[str]) -> None:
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
                self.ranking = True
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

    def examples(self, texts: Texts, name: str | None = None) -> Written:
        if self.model is None:
            return Written(texts.columns, texts.labels, self.numbering)
        pad_id, real = pad_id_of(self.model), self.edits is not None
        examples = Tokenised(self.tokenizer, texts.columns, texts.labels, self.max_length, pad_id, self.numbering, real)
        if examples.truncated and name:
            self.note(
                f"{examples.truncated:,} of {len(examples):,} {name} examples are truncated to {self.max_length} "
                "tokens; see --max-length."
            )
        return examples

    def subject(self, eps: float) -> Subject:
        return self.subject_for(self.adapter, eps)

    def subject_for(self, adapter: Adapter, eps: float) -> Subject:
        if self.edits is None:
            subject = subject_of(adapter, eps, self.settings.norm)
        elif self.model is None:
            subject = text_subject(self.pipeline, self.edits)
        else:
            subject = text_subject(TransformerClassifier(adapter.model, self.tokenizer, self.max_length), self.edits)
        return replace(subject, ranking=self.ranking)

    def statement(self, eps: float) -> ThreatStatement:
        if self.edits:
            return ThreatStatement(
                summary=self.edits.summary(),
                description=self.edits.describe(self.classes, self.columns),
                identity=self.edits.identity(self.classes),
                attacked_class=None if self.edits.attacked is None else self.classes[self.edits.attacked],
            )
        return ThreatStatement(
            summary=budget_words({"eps": eps, "norm": self.settings.norm}),
            description=[
                "The attacker may change the word embeddings of every token but padding; the result is not a sentence.",
                f"ε is in raw embedding values, and is {eps / self.scale:.3g} relative to this checkpoint's embedding "
                f"scale of {self.scale:.3g}.",
            ],
            identity={"embedding_scale": float(f"{self.scale:.2g}")},
            aside=f"{eps / self.scale:.2g} of the embedding scale",
            advice=REAL_TEXT,
        )

    def curve(self, eps: float) -> Sequence[float]:
        if self.edits is None:
            return super().curve(eps)
        count = int(self.edits.eps)
        return sorted({0, 1, count // 2, count, count + 1})

    @property
    def _device(self) -> torch.device:
        return torch.device("cpu") if self.model is None else device_of(self.model)

    def findings(self, subject: Subject, note: Note) -> Findings:
        figures: dict[str, Any] = {} if self.edits else {"relative_eps": subject.threat.eps / self.scale}
        try:
            sets = advglue(self.settings.data)
        except UsageError as error:
            note(f"There is no AdvGLUE figure. {error}")
            return Findings(figures)
        if not sets:
            return Findings(figures)
        scores = {name: self._accuracy(subject, self.examples(texts)) for name, texts in sets.items()}
        section = Exhibit(
            "Real adversarial text",
            "Accuracy on AdvGLUE's development set: sentences written to fool other models.",
            columns=["AdvGLUE task", "Examples", "Accuracy", "95% interval"],
            rows=[
                [name, str(each["examples"]), f"{each['accuracy']:.1%}", "{:.1%} to {:.1%}".format(*each["interval"])]
                for name, each in scores.items()
            ],
        )
        lines = [
            f"AdvGLUE {name}, which is real adversarial text: {each['accuracy']:.1%} of {each['examples']}"
            for name, each in scores.items()
        ]
        return Findings(figures | {"advglue": scores}, [section], lines)

    def _accuracy(self, subject: Subject, examples: Examples) -> dict[str, Any]:
        classifier = subject.classifier
        with classifier.running(self._device), torch.no_grad():
            batches = (examples.batch(rows).to(self._device) for rows in torch.arange(len(examples)).split(32))
            right = torch.cat([classifier.logits(batch).argmax(1) == batch.labels for batch in batches])
        accuracy = int(right.sum()) / len(right)
        return {"accuracy": accuracy, "examples": len(right), "interval": wilson_interval(accuracy, len(right))}

    def exhibits(self, outcome: AttackOutcome) -> list[Exhibit]:
        if outcome.verdicts.worst:
            return attacked_texts(outcome.subject, outcome.examples, outcome.verdicts, self._device)
        return self._broken_embeddings(outcome.sample(), outcome.whole)

    def _broken_embeddings(self, state: AttackState, test: Any) -> list[Exhibit]:
        def verdict(logits: Tensor) -> str:
            return f"{self.classes[int(logits.argmax())]} ({logits.softmax(0).max():.0%})"

        rows = []
        for row in (state.correct & ~state.unbroken).nonzero()[:SHOWN, 0].tolist():
            text = " ⟂ ".join(column[int(state.batch.index[row])] for column in test.columns)
            shown = text if len(text) <= 300 else text[:300] + "…"
            rows.append([shown, verdict(state.clean[row]), verdict(state.logits[row])])
        caption = (
            "Test examples that the attack broke. It changed their embeddings and not their words, and it stops "
            "as soon as the prediction is wrong."
        )
        columns = ["Text", "Clean", "Attacked"]
        return [Exhibit("Before and after the attack", caption, columns=columns, rows=rows)] if rows else []


def _content_of(test: Examples) -> str:
    """Of the texts and the classes' sizes. The numbers of the classes differ from model to model."""
    return checksum([test.digests().tobytes(), test.labels.unique(return_counts=True)[1].sort().values])
