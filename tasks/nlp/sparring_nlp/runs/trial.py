"""What runs and audits of text share: from the flags, a model and its data to a `Trial`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

from torch import Tensor

from sparring.core.errors import UsageError
from sparring.core.examples import Examples, checksum
from sparring.files.names import find_column
from sparring.files.reading import Note
from sparring.runs.parts.models import HeldModel
from sparring.runs.parts.splits import TestSplits
from sparring.runs.parts.threats import TaskThreat
from sparring.runs.parts.trial import Trial
from sparring_nlp.data.files import Columns
from sparring_nlp.data.glue import ADVGLUE
from sparring_nlp.data.harmless import read_harmless
from sparring_nlp.data.originals import TextOriginals
from sparring_nlp.data.texts import Texts, Written
from sparring_nlp.data.tokens import Tokenised
from sparring_nlp.edits.threat import EditThreat
from sparring_nlp.embeddings.threat import EmbeddingThreat
from sparring_nlp.evasions.threat import MessageThreat
from sparring_nlp.models.classifiers import TextClassifier, TransformerClassifier
from sparring_nlp.models.threat import ClassifierThreat
from sparring_nlp.runs.advglue import WithAdvGlue
from sparring_nlp.settings import TextSettings
from sparring_nlp.threat import LatinThreat, TextThreat

Model = TypeVar("Model", bound=HeldModel)


@dataclass(frozen=True, kw_only=True)
class TrialParts:
    """A classifier with its data, under the threat that the flags state.

    Attributes:
        numbering: the model's number for each of the data's classes.
        scale: of the word embeddings before any training. None takes the model's, if it is needed.
        latin_words: whether the threat is a `LatinThreat`.
    """

    settings: TextSettings
    note: Note
    classifier: TextClassifier
    columns: Columns
    numbering: Tensor
    tests: dict[str, Texts]
    scale: float | None = None
    latin_words: bool = False

    @cached_property
    def threat(self) -> ClassifierThreat:
        settings = self.settings
        settings.check_threat()
        if settings.edits is None:
            if not isinstance(self.classifier, TransformerClassifier):
                raise UsageError(
                    "This model offers no word embeddings, so attack real text: give --edits 1, and no --eps."
                )
            return EmbeddingThreat(self.classifier, settings.norm, self.scale)
        stated = self._stated_edits(settings.edits)
        first = next(iter(self.tests.values())).numbered(self.numbering)
        if stated.attacked_class is None:
            return EditThreat(stated, self.classifier, first, self.columns.text)
        harmless = read_harmless(settings.harmless, settings, self.columns.text, self.note)
        return MessageThreat(
            stated, self.classifier, first, self.columns.text, measures_all=True, harmless_files=harmless
        )

    def _stated_edits(self, edits: int) -> TextThreat:
        settings = self.settings
        attacked = settings.attacked_class
        if attacked in self.columns.classes:
            number = int(self.numbering[self.columns.classes.index(attacked)])
            attacked = self.classifier.decision.classes[number]
        kind = LatinThreat if self.latin_words else TextThreat
        field = _position(settings.attacked_text, self.columns.text)
        return kind(edits, settings.edit_kinds, settings.synonyms, attacked, field, settings.evasions)

    def examples(self, texts: Texts, name: str | None = None) -> Written:
        """With a `name`, a note says how many are cut short."""
        examples = self.threat.examples(texts.numbered(self.numbering))
        if name and isinstance(examples, Tokenised) and examples.truncated:
            limit = "see --max-length" if examples.window.length == self.settings.max_length else "it reads no more"
            self.note(
                f"{examples.truncated:,} of {len(examples):,} {name} examples are truncated to "
                f"{examples.window.length} tokens for the model; {limit}."
            )
        return examples

    @cached_property
    def test_examples(self) -> dict[str, Written]:
        return {name: self.examples(texts, name) for name, texts in self.tests.items()}

    @property
    def first_test(self) -> Written:
        return next(iter(self.test_examples.values()))

    def trial(self, model: Model) -> Trial[Model]:
        settings = self.settings
        threat: TaskThreat = self.threat
        if settings.data in ADVGLUE:
            threat = WithAdvGlue(self.threat, self.classifier, settings.data, self.numbering)
        decision = self.classifier.decision
        if len(decision.classes) == 2:
            decision = decision.about(self.threat.attacked)
        unit = self.threat.scale if settings.eps_unit == "relative" else 1.0
        originals = TextOriginals(next(iter(self.tests.values())), self.columns)
        return Trial(
            settings=_in_raw_values(settings, unit),
            tests=TestSplits(dict(self.test_examples), _content_of, originals),
            model=model,
            threat=threat,
            decision=decision.at(settings.threshold),
            eps_unit=unit,
        )


def _position(column: str | None, columns: Sequence[str]) -> int | None:
    return None if column is None else columns.index(find_column(column, columns, "text column"))


def _in_raw_values(settings: TextSettings, unit: float) -> TextSettings:
    return replace(
        settings,
        eps=settings.eps * unit,
        step_size=settings.step_size and settings.step_size * unit,
        sigma=settings.sigma and settings.sigma * unit,
    )


def _content_of(test: Examples) -> str:
    """Of the texts and the classes' sizes. The numbers of the classes differ from model to model."""
    return checksum([test.digests().tobytes(), test.labels.unique(return_counts=True)[1].sort().values])
