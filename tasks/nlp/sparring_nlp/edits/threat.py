"""The threat of real edits to a classifier: its examples, its subject, and its part of a report."""

import copy
from collections.abc import Sequence
from functools import partial

from sparring.adversary.adapter import Adapter
from sparring.core.examples import checksum
from sparring.core.exhibits import Exhibit
from sparring.evaluation.subject import Subject
from sparring.runs.figures import ThreatStatement
from sparring.runs.parts.threats import AttackOutcome
from sparring_nlp.data.texts import Texts, Written
from sparring_nlp.edits.adapter import EditAdapter
from sparring_nlp.edits.allowed import AllowedEdits, attacked_number
from sparring_nlp.edits.attacks import ATTACKS
from sparring_nlp.edits.exhibits import attacked_texts
from sparring_nlp.edits.state import Memory, TextState
from sparring_nlp.models.classifiers import TextClassifier, TransformerClassifier
from sparring_nlp.models.threat import ClassifierThreat
from sparring_nlp.threat import KINDS, TextThreat
from sparring_nlp.words.scripts import OTHER_LETTER

EVERY_SCRIPT = (
    "A typo adds letters of the word's own script. In Korean, and in scripts without spaces, each character counts as "
    "a word."
)
ONLY_LATIN = "Any run of letters is one word, a typo adds only a to z, and a synonym replaces only one word."


class EditThreat(ClassifierThreat):
    """A `TextThreat` to one classifier. Its budget is the number of edits, whatever ε is asked for.

    Args:
        tests: the texts that are attacked.
        columns: the names of the columns of text.
    """

    frozen_layers = 0

    def __init__(
        self, stated: TextThreat, classifier: TextClassifier, tests: Texts, columns: Sequence[str] = ("1", "2")
    ) -> None:
        self.stated = stated
        self.classifier = classifier
        self.columns = columns
        self.classes = classifier.decision.classes
        self.attacked = 1 if classifier.label else attacked_number(stated.attacked_class, self.classes)
        self.allowed = AllowedEdits.of(stated, self.attacked, classifier.window)
        self._has_other_scripts = any(
            not text.isascii() and OTHER_LETTER.search(text) for column in tests.columns for text in column
        )

    def examples(self, texts: Texts) -> Written:
        return self.classifier.examples(texts)

    def check(self, examples: Written) -> None:
        self.classifier.check(examples)

    def training_adapter(self, candidates: int) -> EditAdapter:
        assert isinstance(self.classifier, TransformerClassifier)
        return EditAdapter(self.classifier.model, self.allowed, candidates)

    def subject(self, eps: float) -> Subject:
        return self._subject(copy.copy(self.classifier))  # Each subject has a decision of its own.

    def subject_for(self, adapter: Adapter, eps: float) -> Subject:
        assert self.classifier.window is not None
        return self._subject(TransformerClassifier(adapter.model, self.classifier.window))

    def _subject(self, classifier: TextClassifier) -> Subject:
        return Subject(
            classifier=classifier,
            threat=self.allowed,
            attacks=ATTACKS,
            stops_at_boundary=True,
            begin=partial(TextState, memory=Memory(classifier)),
            ranking=self.attacked is not None and len(self.classes) == 2,
            kept_inputs=("text",),
        )

    def statement(self, eps: float) -> ThreatStatement:
        stated = self.stated
        attacked = None if self.attacked is None else self.classes[self.attacked]
        whose = "each text" if attacked is None else f"each “{attacked}” text"
        where = "" if stated.attacked_text is None else f", in the column {self.columns[stated.attacked_text]}"
        count = f"{stated.edits} edit" if stated.edits == 1 else f"{stated.edits} edits"
        description = [
            f"The attacker may make {count} to {whose}{where}, and at most one to a word.",
            f"An edit is {'; or '.join(KINDS[kind] for kind in stated.kinds)}.",
        ]
        has_phrases = stated.thesaurus is not None and stated.thesaurus.has_phrases
        if stated.latin_words and (self._has_other_scripts or has_phrases):
            description.append(ONLY_LATIN)
        elif self._has_other_scripts:
            description.append(EVERY_SCRIPT)
        is_beyond_latin = not stated.latin_words and (self._has_other_scripts or has_phrases)
        identity = {
            "edit_kinds": list(stated.kinds),
            "synonyms": None if stated.thesaurus is None else checksum([stated.thesaurus.canonical()]),
            "attacked_class": attacked,
            "attacked_text": stated.attacked_text,
            "words": "phrases and every script" if is_beyond_latin else None,
        }
        return ThreatStatement(
            summary=f"{count} ({', '.join(stated.kinds)})",
            description=description,
            identity={name: part for name, part in identity.items() if part is not None},
            attacked_class=attacked,
        )

    def curve(self, eps: float) -> Sequence[float]:
        count = self.stated.edits
        return sorted({0, 1, count // 2, count, count + 1})

    def exhibits(self, outcome: AttackOutcome) -> list[Exhibit]:
        classifier = outcome.subject.classifier
        assert isinstance(classifier, TextClassifier)
        return attacked_texts(classifier, self.allowed, outcome.examples, outcome.verdicts)
