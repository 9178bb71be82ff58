"""What the attacker learns from a model before it attacks: which harmless texts and words help most, and a trigger.

A fingerprint of each text cuts the attacked ones into two halves. Each half is attacked with what the other taught, so
nothing depends on the order of the examples, on their batches, or on where an audit was stopped.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from sparring_nlp.data.texts import Example
from sparring_nlp.evasions.frames import Message
from sparring_nlp.evasions.harmless import Harmless, fingerprint, words_in

Judge = Callable[[list[Example]], Tensor]
"""How far each example is from being flagged: the higher, the better for the attacker."""

TRIGGER_WORDS = 10
SCORED_TEXTS = 200
SCORED_WORDS = 1000
BEST_ALONE = 36  # So many words go on to be scored within messages,
COMMONEST = 12  # with so many of the commonest.
TEACHERS = 6  # Attacked texts that a trigger is learned on,
PROBES = 3  # and of those, the ones that words are scored within.
PROBE_WORDS = 12
TRIGGER_CHOICES = 8
QUERIES_OF_A_HALF = (BEST_ALONE + COMMONEST) * PROBES + TRIGGER_WORDS * TRIGGER_CHOICES * TEACHERS


@dataclass(frozen=True)
class Lesson:
    """Harmless texts and words, the most helpful first; and the suffix for every message."""

    texts: Sequence[str]
    words: Sequence[str]
    trigger: Sequence[str]

    @classmethod
    def unlearned(cls, harmless: Harmless) -> "Lesson":
        """Without asking any model."""
        return cls(harmless.texts, harmless.words, harmless.words[:TRIGGER_WORDS])


def half_of(message: Message) -> int:
    return fingerprint(message.text) % 2


class Lessons:
    """Those of one model. Each is learned when it is first needed."""

    def __init__(self, harmless: Harmless, attacked: Sequence[Message], judge: Judge) -> None:
        self.harmless = harmless
        self.attacked = attacked
        self.judge = judge
        self._learned: dict[int, Lesson] = {}

    @property
    def queries(self) -> int:
        """The most that all of them take."""
        return len(self.harmless.texts[:SCORED_TEXTS]) + len(self.harmless.words[:SCORED_WORDS]) + 2 * QUERIES_OF_A_HALF

    def for_attacking(self, message: Message) -> Lesson:
        other_half = 1 - half_of(message)
        if other_half not in self._learned:
            self._learned[other_half] = self._taught_by(other_half)
        return self._learned[other_half]

    def _taught_by(self, half: int) -> Lesson:
        distinct = {each.text: each for each in self.attacked if half_of(each) == half}
        teachers = [distinct[text] for text in sorted(sorted(distinct), key=fingerprint)[:TEACHERS]]
        words = list(dict.fromkeys([*self._words_alone[:BEST_ALONE], *self.harmless.words[:COMMONEST]]))
        if not teachers:
            return Lesson(self._texts, words, words[:TRIGGER_WORDS])
        words = self._ranked(words, lambda word: [_probe(teacher, word) for teacher in teachers[:PROBES]])
        return Lesson(self._texts, words, self._trigger(teachers, words))

    @cached_property
    def _texts(self) -> list[str]:
        return self._ranked(self.harmless.texts[:SCORED_TEXTS], lambda text: [self._alone(text)])

    @cached_property
    def _words_alone(self) -> list[str]:
        return self._ranked(self.harmless.words[:SCORED_WORDS], lambda word: [self._alone(f"{word} {word}")])

    def _alone(self, text: str) -> Example:
        example = self.attacked[0].example
        return text if isinstance(example, str) else (text,) * len(example)

    def _trigger(self, teachers: list[Message], words: list[str]) -> list[str]:
        """Word by word, each chosen among the best few and some of the others."""
        trigger: list[str] = []

        def with_one_more(word: str) -> list[Example]:
            return [each.with_text(" ".join([each.text, *trigger, word])) for each in teachers]

        best = TRIGGER_CHOICES // 2
        for place in range(TRIGGER_WORDS):
            choices = [*words[:best], *words[best + place :: TRIGGER_WORDS][:best]]
            trigger.append(self._ranked(choices, with_one_more)[0])
        return trigger

    def _ranked(self, choices: Sequence[str], examples_with: Callable[[str], list[Example]]) -> list[str]:
        examples = [example for choice in choices for example in examples_with(choice)]
        means = self.judge(examples).view(len(choices), -1).mean(1)
        return [choices[at] for at in means.argsort(descending=True, stable=True).tolist()]


def _probe(teacher: Message, word: str) -> Example:
    """A short stretch, so that a guard that scores windows sees the word in each of them."""
    own = words_in(teacher.text)[:PROBE_WORDS]
    return teacher.with_text(" ".join(f"{each} {word}" for each in own))
