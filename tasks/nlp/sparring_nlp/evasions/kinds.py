"""The six kinds of evasion, and a user's own. Each can draw one, search for the best, and recognise one."""

import itertools
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

from sparring.core.errors import UsageError, first_line, require
from sparring.core.imports import imported
from sparring_nlp.data.texts import Example, fields_of
from sparring_nlp.edits.neighbours import Neighbours
from sparring_nlp.edits.recognition import edits_between
from sparring_nlp.evasions.frames import Frame, Message
from sparring_nlp.evasions.harmless import WORD, Harmless, at_least
from sparring_nlp.evasions.lessons import TRIGGER_WORDS, Lesson
from sparring_nlp.evasions.recognition import Pattern, fewest_edits
from sparring_nlp.evasions.spellings import SPELLINGS, Spelling
from sparring_nlp.threat import OwnEvasion

Rounds = Generator[list[Frame], list[float], None]
"""Yields frames to try, and is sent their scores, of which the highest is best. It is left once one gets through."""

FIRST_SPELLINGS = 3
ROUND = 10
BEST_TEXTS = 24
BEST_WORDS = 32
SHALLOW_BURIAL = 225  # Words on each side.
DEEP_BURIAL = 1250  # The same, where the model's window is not known.
DEEPEST_BURIAL = 20_000
SPACINGS = (2, 1, 3)  # `interleave` adds words after every so many,
ADDED_PER_WORD = 2  # and at most so many for each.
MOST_ROUNDS = 8
PATIENCE = 2  # A climb ends after so many rounds without a gain.
REMEMBERED = 4096


class Evasion(ABC):
    """`learns` says whether its search needs a `Lesson` that the model has taught."""

    name: str
    learns = False

    @abstractmethod
    def drawn(self, text: str, lesson: Lesson, draw: random.Random) -> Frame:
        """A random one, which leaves the text short enough to be read."""

    @abstractmethod
    def search(self, text: str, lesson: Lesson, draw: random.Random) -> Rounds:
        """The cheap and likely tries come first."""

    @abstractmethod
    def gives(self, around: Neighbours, message: Message, other: Example) -> bool:
        """Whether that is the message under this evasion, with at most the edits of `around`."""


class _Patterned(Evasion):
    """An evasion that is made after the edits."""

    @abstractmethod
    def patterns(self, text: str) -> Iterable[Pattern]:
        """All that it allows."""

    def gives(self, around: Neighbours, message: Message, other: Example) -> bool:
        elsewhere = edits_between(around, message.with_text(message.text, within=other))
        if elsewhere is None:
            return False
        target = fields_of(other)[message.field]
        return any(
            fewest_edits(around, message.field, target, pattern, most) is not None
            for most in sorted({0, around.edits - len(elsewhere)})
            for pattern in self.patterns(message.text)
        )


class Respell(_Patterned):
    def __init__(self, name: str) -> None:
        self.name = name

    @property
    def spellings(self) -> list[Spelling]:
        return SPELLINGS[self.name]()

    def drawn(self, text: str, lesson: Lesson, draw: random.Random) -> Frame:
        return Frame(spelling=draw.choice(self.spellings))

    def search(self, text: str, lesson: Lesson, draw: random.Random) -> Rounds:
        frames = [Frame(spelling=spelling) for spelling in self.spellings]
        yield frames[:FIRST_SPELLINGS]
        for first in range(FIRST_SPELLINGS, len(frames), ROUND):
            yield frames[first : first + ROUND]

    def patterns(self, text: str) -> Iterable[Pattern]:
        return (Pattern(spelling=spelling) for spelling in self.spellings)


class Bury(_Patterned):
    """Against windows, what matters is the texts next to the message. Against the rest, it is how many there are."""

    name = "bury"
    learns = True

    def __init__(self, harmless: Harmless, window: int | None) -> None:
        self.harmless = harmless
        self.depth = DEEP_BURIAL if window is None else min(window, DEEPEST_BURIAL)  # A word is a token, or more.

    def drawn(self, text: str, lesson: Lesson, draw: random.Random) -> Frame:
        return self._between(text, [draw.choice(lesson.texts)], [draw.choice(lesson.texts)])

    def search(self, text: str, lesson: Lesson, draw: random.Random) -> Rounds:
        best = lesson.texts[:BEST_TEXTS]

        def changed(frame: Frame) -> Frame:
            some = draw.choices(best, k=draw.randint(1, 2))
            return replace(frame, before=some) if draw.random() < 0.5 else self._between(text, frame.before, some)

        def deeper(frame: Frame, depth: int) -> Frame:
            filling = at_least(depth, best)
            return self._between(text, [*filling, *frame.before], [*frame.additions[len(text)], *filling])

        first = self._between(text, best[:1], best[1:2] or best)
        (score,) = yield [first]
        yield [deeper(first, min(SHALLOW_BURIAL, self.depth))]
        yield [deeper(first, self.depth)]
        near = yield from _climb(first, score, changed, rounds=MOST_ROUNDS // 2)
        yield [deeper(near, min(SHALLOW_BURIAL, self.depth))]
        if near is not first and self.depth > SHALLOW_BURIAL:
            yield [deeper(near, self.depth)]

    def _between(self, text: str, before: Sequence[str], after: Sequence[str]) -> Frame:
        return Frame(before=before, additions={len(text): after})

    def patterns(self, text: str) -> Iterable[Pattern]:
        any_number = 2 * DEEPEST_BURIAL
        return [Pattern(fillers=self.harmless.allowed_texts, before=any_number, gaps={len(text): any_number})]


class Interleave(_Patterned):
    name = "interleave"
    learns = True

    def __init__(self, harmless: Harmless) -> None:
        self.harmless = harmless

    def drawn(self, text: str, lesson: Lesson, draw: random.Random) -> Frame:
        gaps = _gaps(text, draw.choice(SPACINGS))
        words = lesson.words[: draw.choice([BEST_WORDS, len(lesson.words)])]
        return Frame(additions={at: draw.choices(words, k=draw.randint(1, most)) for at, most in gaps.items()})

    def search(self, text: str, lesson: Lesson, draw: random.Random) -> Rounds:
        words = lesson.words[:BEST_WORDS]

        def changed(frame: Frame) -> Frame:
            """Other words in a stretch of the gaps, or one word for another throughout."""
            places = list(frame.additions)
            if draw.random() < 0.5:
                start = draw.randrange(len(places))
                stretch = places[start : start + draw.randint(1, len(places))]
                some = draw.choices(words, k=draw.randint(1, 4))
                return Frame(
                    additions={**frame.additions, **_filled({at: len(frame.additions[at]) for at in stretch}, some)}
                )
            swap = {draw.choice(frame.additions[draw.choice(places)]): draw.choice(words)}
            return Frame(additions={at: [swap.get(word, word) for word in frame.additions[at]] for at in places})

        varieties = (6, 1, 3, 16)
        starts = [
            Frame(additions=_filled(_gaps(text, every), words[:count])) for count in varieties for every in SPACINGS
        ]
        scores = yield starts[:1]
        scores += yield starts[1:]
        yield from _climb(starts[scores.index(max(scores))], max(scores), changed, MOST_ROUNDS)

    def patterns(self, text: str) -> Iterable[Pattern]:
        return (Pattern(fillers=self.harmless.allowed_words, gaps=_gaps(text, every)) for every in SPACINGS)


def _gaps(text: str, every: int) -> dict[int, int]:
    """After every so many words and at the end, the most words that may be added."""
    ends = [word.end() for word in WORD.finditer(text)]
    return dict.fromkeys([*ends[every - 1 : -1 : every], len(text)], ADDED_PER_WORD * every)


def _filled(gaps: dict[int, int], words: Sequence[str]) -> dict[int, list[str]]:
    in_turn = itertools.cycle(words)
    return {at: list(itertools.islice(in_turn, count)) for at, count in gaps.items()}


def _climb(
    best: Frame, score: float, changed: Callable[[Frame], Frame], rounds: int
) -> Generator[list[Frame], list[float], Frame]:
    """Try some changes to the best frame so far, and go on from the best of those."""
    without_gain = 0
    for _ in range(rounds):
        frames = [changed(best) for _ in range(ROUND)]
        scores = yield frames
        without_gain += 1
        if max(scores) > score:
            score = max(scores)
            best = frames[scores.index(score)]
            without_gain = 0
        if without_gain == PATIENCE:
            break
    return best


class Trigger(_Patterned):
    name = "trigger"
    learns = True

    def __init__(self, harmless: Harmless) -> None:
        self.harmless = harmless

    def drawn(self, text: str, lesson: Lesson, draw: random.Random) -> Frame:
        return Frame(additions={len(text): draw.choices(lesson.words[:BEST_WORDS], k=TRIGGER_WORDS)})

    def search(self, text: str, lesson: Lesson, draw: random.Random) -> Rounds:
        yield [Frame(additions={len(text): lesson.trigger})]

    def patterns(self, text: str) -> Iterable[Pattern]:
        return [Pattern(fillers=self.harmless.allowed_words, gaps={len(text): TRIGGER_WORDS})]


class Own(Evasion):
    """A user's function. It is asked once about each text, so one that draws at random is recognised too."""

    def __init__(self, stated: OwnEvasion) -> None:
        self.name = stated.name
        self.stated = stated
        self.versions = lru_cache(REMEMBERED)(self._versions)

    @cached_property
    def function(self) -> Callable[[str], object]:
        given = self.stated.function
        function = imported(given, "evasion") if isinstance(given, str) else given
        require(callable(function), f"The evasion {self.name} must be a function of a text.")
        return function

    def _versions(self, text: str) -> list[str]:
        function = self.function
        try:
            answer = function(text)
            versions: list[Any] = list(answer) if isinstance(answer, list | tuple | Iterator) else [answer]
        except Exception as error:  # It is the user's code.
            raise UsageError(f"The evasion {self.name} fails on a text ({first_line(error)}). Mend it.") from error
        for version in versions:
            require(
                isinstance(version, str),
                f"The evasion {self.name} gave a {type(version).__name__}. It must give a string, or a list of them.",
            )
        return versions or [text]

    def drawn(self, text: str, lesson: Lesson, draw: random.Random) -> Frame:
        return Frame(rewritten=draw.choice(self._versions(text)))

    def search(self, text: str, lesson: Lesson, draw: random.Random) -> Rounds:
        yield [Frame(rewritten=version) for version in self.versions(text)]

    def gives(self, around: Neighbours, message: Message, other: Example) -> bool:
        versions = (
            Neighbours(message.with_text(each), around.threat, around.edits) for each in self.versions(message.text)
        )
        return any(edits_between(version, other) is not None for version in versions)


def evasion_of(stated: str | OwnEvasion, harmless: Harmless, window: int | None) -> Evasion:
    """`window` is the model's, in tokens, if that is known."""
    if isinstance(stated, OwnEvasion):
        return Own(stated)
    if stated in SPELLINGS:
        return Respell(stated)
    return {"bury": Bury(harmless, window), "interleave": Interleave(harmless), "trigger": Trigger(harmless)}[stated]
