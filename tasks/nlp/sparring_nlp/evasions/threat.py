"""The threat of real text to a filter: edits, and evasions of the messages that it is there to catch."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch

from sparring.core.examples import Examples
from sparring.core.exhibits import Exhibit
from sparring.evaluation.subject import Subject
from sparring.evaluation.verdicts import Verdicts
from sparring.evaluation.warnings import REPLAY
from sparring.files.reading import Note
from sparring.runs.figures import ThreatStatement
from sparring.runs.parts.threats import AttackOutcome, Findings
from sparring_nlp.data.texts import Example, Texts, Written
from sparring_nlp.edits.adapter import EditAdapter
from sparring_nlp.edits.threat import EditThreat
from sparring_nlp.evasions.allowed import AllowedMessages
from sparring_nlp.evasions.attacks import Evader
from sparring_nlp.evasions.effects import Effects
from sparring_nlp.evasions.exhibits import evaded_texts
from sparring_nlp.evasions.frames import Message
from sparring_nlp.evasions.harmless import Harmless
from sparring_nlp.evasions.kinds import Own, evasion_of
from sparring_nlp.evasions.noise import NoiseAdapter
from sparring_nlp.evasions.odd_texts import Flagged, false_positives, odd_versions
from sparring_nlp.models.classifiers import TextClassifier, TransformerClassifier
from sparring_nlp.threat import EVASIONS, TextThreat


class MessageThreat(EditThreat):
    """A `TextThreat` with an attacked class. Its evasions take their harmless texts from the others in `tests`.

    Args:
        measures_all: also measure the kinds of evasion that the threat does not state.
        harmless_files: by name, further harmless examples whose false positives are counted.
    """

    attacked: int
    allowed: AllowedMessages

    def __init__(
        self,
        stated: TextThreat,
        classifier: TextClassifier,
        tests: Texts,
        columns: Sequence[str] = ("1", "2"),
        *,
        measures_all: bool = False,
        harmless_files: Mapping[str, Sequence[Example]] | None = None,
    ) -> None:
        super().__init__(stated, classifier, tests, columns)
        examples = Written(tests)
        self.harmless_files = harmless_files or {}
        self.messages = self._messages(examples, attacked=True)
        harmless = [message.text for message in self._messages(examples, attacked=False)]
        from_files = (
            Message.of(each, stated.attacked_text).text for each in itertools.chain(*self.harmless_files.values())
        )
        self.harmless = Harmless(harmless or from_files)
        window = None if classifier.window is None else classifier.window.length
        counted = [evasion_of(each, self.harmless, window) for each in stated.stated_evasions]
        others = [name for name in EVASIONS if measures_all and name not in stated.stated_evasions]
        self.unstated = [evasion_of(name, self.harmless, window) for name in others]
        self.allowed = replace(AllowedMessages.of(stated, self.attacked, classifier.window), evasions=counted)

    def _messages(self, examples: Examples, attacked: bool) -> list[Message]:
        rows = ((examples.labels == self.attacked) == attacked).nonzero()[:, 0]
        chosen = (example for some in rows.split(256) if len(some) for example in examples.batch(some).inputs["text"])
        return [Message.of(example, self.stated.attacked_text) for example in chosen]

    def check(self, examples: Written) -> None:
        super().check(examples)
        for evasion in self.allowed.evasions:
            if isinstance(evasion, Own) and self.messages:
                evasion.versions(self.messages[0].text)

    def training_adapter(self, candidates: int) -> EditAdapter:
        if not self.allowed.evasions:
            return super().training_adapter(candidates)
        assert isinstance(self.classifier, TransformerClassifier)
        return NoiseAdapter(self.classifier.model, self.allowed, candidates)

    def _subject(self, classifier: TextClassifier) -> Subject:
        evader = Evader(classifier, self.allowed, self.unstated, self.harmless, self.messages)
        return replace(super()._subject(classifier), attacks=evader.attacks)

    def statement(self, eps: float) -> ThreatStatement:
        of_edits = super().statement(eps)
        names = [evasion.name for evasion in self.allowed.evasions]
        if not names:
            return of_edits
        own = [name for name in names if name not in EVASIONS]
        summary = ", ".join(["every evasion", *own]) if {*EVASIONS} <= {*names} else f"evasions ({', '.join(names)})"
        ways = "; or ".join(EVASIONS.get(name, f"rewritten by {name}") for name in names)
        which = "The longer text of a pair" if len(self.columns) == 2 and self._is_either_text else "The whole message"
        identity = of_edits.identity | {"evasions": names}
        if self.stated.edits:
            description = [*of_edits.description, f"{which} may also be {ways}."]
            return replace(
                of_edits, summary=f"{of_edits.summary} and {summary}", description=description, identity=identity
            )
        description = [f"The attacker rewrites each “{of_edits.attacked_class}” text. {which} may be {ways}."]
        return replace(of_edits, summary=summary, description=description, identity=identity)

    @property
    def _is_either_text(self) -> bool:
        return self.stated.attacked_text is None and any(
            not isinstance(each.example, str) for each in self.messages[:1]
        )

    def exhibits(self, outcome: AttackOutcome) -> list[Exhibit]:
        classifier = outcome.subject.classifier
        assert isinstance(classifier, TextClassifier)
        return [*evaded_texts(classifier, self.allowed, outcome.examples, outcome.verdicts), *super().exhibits(outcome)]

    def findings(self, outcome: AttackOutcome, note: Note) -> Findings:
        if outcome.verdicts.attacks == (REPLAY,):
            return Findings()
        return self.effects(outcome.subject, outcome.examples, outcome.verdicts).findings()

    def effects(self, subject: Subject, examples: Examples, verdicts: Verdicts) -> Effects:
        classifier = subject.classifier
        assert isinstance(classifier, TextClassifier)
        is_attacked = verdicts.labels == self.attacked
        is_flagged = torch.eq(verdicts.clean, self.attacked)
        caught = is_attacked & is_flagged
        measured = [kind.name for kind in (*self.allowed.evasions, *self.unstated) if kind.name in verdicts.marks]
        odd = odd_versions(self._messages(examples, attacked=False)) | dict(self.harmless_files)
        return Effects(
            attacked=self.classes[self.attacked],
            positives=int(is_attacked.sum()),
            caught=int(caught.sum()),
            by_evasion={
                name: int((caught & ~verdicts.marks[name].bool()).sum()) for name in measured if is_attacked.any()
            },
            counted=[evasion.name for evasion in self.allowed.evasions],
            plain=Flagged(texts=int((~is_attacked).sum()), flagged=int((is_flagged & ~is_attacked).sum())),
            odd_false_positives=false_positives(classifier, self.attacked, odd),
        )
