"""The guard itself, apart from any model: which pieces of a text are scored, and how their scores become one.

`TextGuard`, a hardened run and its exported `serve.py` all run this module.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np

from sparring.core.decision import LEAST_PROBABILITY
from sparring.core.errors import UsageError, require
from sparring_nlp.guard.folding import Folding
from sparring_nlp.guard.keywords import Keywords
from sparring_nlp.guard.vocabulary import Vocabulary
from sparring_nlp.guard.windows import Fits, fitting, windows_of

USUAL_WINDOW = 24
MAX_CHARACTERS = 100_000
CHARACTERS_AT_ONCE = 500_000  # Of texts, so that memory does not grow with their number.
PIECES_AT_ONCE = 4096
DISCOUNTED_WORDS = 2400  # The discount grows no further, so a deeper burial than an audit's gains nothing.


@dataclass(frozen=True)
class Reader:
    """A model, as a guard uses it.

    Attributes:
        probabilities: gives [texts, classes].
        fits: None for a model that reads any text to its end.
    """

    probabilities: Callable[[list[str]], np.ndarray]
    class_count: int
    fits: Fits | None = None


@dataclass(frozen=True)
class Pooled:
    """For each text, its probabilities before the discount, and the number of pieces in its longest reading."""

    chances: np.ndarray
    counts: np.ndarray


@dataclass(frozen=True, kw_only=True)
class Screen:
    """A text gets the probabilities of the piece that speaks most for the flagged class.

    Attributes:
        flagged: that class's number. With None, a text is cut only where the model could not read it whole, and gets
            the mean of its pieces.
        window: in words.
        reads_whole: whether a text that is longer than a window is also scored whole, if the model can read it.
        discount: among many harmless windows, one will look bad by chance. The largest of n normal scores grows as
            √(log n), so the flagged class's log-odds are lowered by that times this.
        words: the costs of a `Vocabulary`.
        keywords: the weights of `Keywords`, if the model is to see only the strongest in each window.
        keyword_share: so much of a piece's keywords' weight is added to the flagged class's log-odds. A network gives
            all sure cases one score, and no discount could then tell a buried text from a harmless window that it
            mistakes.
    """

    flagged: int | None
    window: int = USUAL_WINDOW
    reads_whole: bool = True
    discount: float = 0.0
    max_characters: int = MAX_CHARACTERS
    lowercase: bool = False
    corrects_typos: bool = False
    words: dict[str, float] = field(default_factory=dict, repr=False)
    keywords: dict[str, float] | None = field(default=None, repr=False)
    keyword_share: float = 0.0

    def __post_init__(self) -> None:
        require(self.window >= 2, f"A window counts words, and must be 2 or more, not {self.window}.")
        require(self.max_characters >= 1, f"max_characters must be 1 or more, not {self.max_characters}.")

    def to_dict(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def __getstate__(self) -> dict[str, Any]:
        return self.to_dict()

    @cached_property
    def folding(self) -> Folding:
        return Folding(Vocabulary(self.words), lowercase=self.lowercase, corrects_typos=self.corrects_typos)

    @cached_property
    def _keywords(self) -> Keywords | None:
        return None if self.keywords is None else Keywords(self.keywords)

    def pieces(self, text: str, fits: Fits | None = None) -> list[str]:
        """What the model is given of a text that is within the limit."""
        return [piece for reading in self.folding.readings(text) for piece in self._pieces_of(reading, fits)]

    def _pieces_of(self, reading: str, fits: Fits | None) -> list[str]:
        pieces = [reading] if self.flagged is None else windows_of(reading, self.window)
        if self.reads_whole and len(pieces) > 1 and (fits is None or fits(reading)):
            pieces.append(reading)
        if self._keywords is not None:
            pieces = [self._keywords.strongest(piece) for piece in pieces]
        return pieces if fits is None else [part for piece in pieces for part in fitting(piece, fits)]

    def probabilities(self, texts: Iterable[str], reader: Reader) -> np.ndarray:
        """[texts, classes]. A text past the limit is not read, and is certainly of the flagged class."""
        return self.discounted(self.pooled(texts, reader))

    def pooled(self, texts: Iterable[str], reader: Reader) -> Pooled:
        chances: list[np.ndarray] = []
        counts: list[int] = []
        for some in _in_portions(checked_texts(texts)):
            for readings in self._chances_of_pieces(some, reader):
                chances.append(self._one_for_all(np.concatenate([np.empty((0, reader.class_count)), *readings])))
                counts.append(max(map(len, readings), default=1))
        return Pooled(np.array(chances).reshape(len(counts), reader.class_count), np.array(counts))

    def discounted(self, pooled: Pooled) -> np.ndarray:
        if not self.discount:
            return pooled.chances
        chances = pooled.chances.copy()
        counts = np.minimum(pooled.counts, max(1, DISCOUNTED_WORDS // (self.window // 2)))
        chances[:, self.flagged] *= np.exp(-self.discount * np.sqrt(np.log(counts)))
        return chances / chances.sum(1, keepdims=True)

    def _chances_of_pieces(self, texts: Sequence[str], reader: Reader) -> Iterator[list[np.ndarray]]:
        """For each reading of each text, [pieces, classes]. A piece that several share is scored once."""
        numbers: dict[str, int] = {}
        numbers_of_texts = []
        for text in texts:
            readings = self.folding.readings(text) if len(text) <= self.max_characters else []
            cut = (self._pieces_of(reading, reader.fits) for reading in readings)
            numbers_of_texts.append([[numbers.setdefault(piece, len(numbers)) for piece in pieces] for pieces in cut])
        distinct = list(numbers)
        starts = range(0, len(distinct), PIECES_AT_ONCE)
        scored = [reader.probabilities(distinct[start : start + PIECES_AT_ONCE]) for start in starts]
        chances = np.concatenate([np.empty((0, reader.class_count)), *scored])
        if self.keyword_share and self._keywords is not None:
            weights = np.array([self._keywords.weight_of(piece) for piece in distinct])
            chances[:, self.flagged] *= np.exp(self.keyword_share * weights)
            chances /= chances.sum(1, keepdims=True)
        return ([chances[own] for own in readings] for readings in numbers_of_texts)

    def _one_for_all(self, pieces: np.ndarray) -> np.ndarray:
        if self.flagged is None:
            require(
                len(pieces),
                f"A text has more than {self.max_characters:,} characters, the most that this guard reads. Split it.",
            )
            return pieces.mean(0)
        if not len(pieces):
            return np.eye(pieces.shape[1])[self.flagged]
        rivals = np.delete(pieces, self.flagged, 1).max(1)  # Among three classes, the highest score may still lose.
        own = pieces[:, self.flagged]
        return pieces[(own / np.maximum(rivals, LEAST_PROBABILITY)).argmax()]


def checked_texts(texts: Iterable[str]) -> list[str]:
    require(not isinstance(texts, str | bytes), "The texts are one string. Give a list of them.")
    require(getattr(texts, "ndim", 1) == 1, "The texts are a table. Give its column of text.")
    given = list(texts)
    for row, text in enumerate(given):
        if not isinstance(text, str):
            raise UsageError(f"Text {row} is {text!r:.80}, and not a string. Write a missing one as ''.")
    return given


def _in_portions(texts: list[str]) -> Iterator[list[str]]:
    start = 0
    size = 0
    for end, text in enumerate(texts, 1):
        size += len(text) + 1
        if size >= CHARACTERS_AT_ONCE or end == len(texts):
            yield texts[start:end]
            start = end
            size = 0
