"""The harmless texts, and their words, that an attacker may add to a message."""

import itertools
import zlib
from collections import Counter
from collections.abc import Iterable
from functools import cached_property

import regex

from sparring_nlp.edits.kinds import HARMLESS
from sparring_nlp.words.scripts import UNSPACED

# What stands between spaces; or in a script without them, two characters.
WORD = regex.compile(rf"(?V1)(?:(?=[{UNSPACED}])\X){{1,2}}|[^\s{UNSPACED}]+")
LONGEST_WORD = 24
EVERYDAY_TEXTS = tuple(" ".join(HARMLESS[first::4]) for first in range(4))


def words_in(text: str) -> list[str]:
    return WORD.findall(text)


def fingerprint(text: str) -> int:
    """A number that depends on the text alone, so not on its place in the data."""
    return zlib.crc32(text.encode(errors="replace"))


class Fillers:
    """What may be added, each after a space."""

    def __init__(self, fillers: Iterable[str]) -> None:
        self.known = {f" {filler}" for filler in fillers}
        self.lengths = sorted(set(map(len, self.known)))

    def ends(self, text: str, start: int, most: int) -> set[int]:
        """Where a run of up to so many of them can end, which begins there."""
        reached = {start}
        newest = {start}
        for _ in range(most):
            starts = [at for at in newest if text.startswith(" ", at)]
            newest = {at + size for at in starts for size in self.lengths if self._is_at(text, at, size)} - reached
            if not newest:
                break
            reached |= newest
        return reached

    def _is_at(self, text: str, at: int, size: int) -> bool:
        return at + size <= len(text) and text[at : at + size] in self.known


class Harmless:
    """Some harmless texts. A few everyday words are always allowed, and stand in where there is no text."""

    def __init__(self, texts: Iterable[str] = ()) -> None:
        distinct = {text.strip() for text in texts} - {""}
        self.texts = sorted(sorted(distinct or EVERYDAY_TEXTS), key=fingerprint)

    @cached_property
    def words(self) -> list[str]:
        """Those that most texts have come first."""
        counts = Counter(word for text in self.texts for word in dict.fromkeys(words_in(text)))
        return [word for word, _ in counts.most_common() if len(word) <= LONGEST_WORD] or list(HARMLESS)

    @cached_property
    def allowed_texts(self) -> Fillers:
        return Fillers([*self.texts, *EVERYDAY_TEXTS])

    @cached_property
    def allowed_words(self) -> Fillers:
        return Fillers([*self.words, *HARMLESS])


def at_least(count: int, texts: Iterable[str]) -> list[str]:
    """Whole texts in turn, and then again, until they have so many words."""
    taken = []
    for text in itertools.cycle(texts):
        if count <= 0:
            break
        taken.append(text)
        count -= len(words_in(text))
    return taken
