"""The words that a guard knows, which settle what a disguised or run-together word stands for."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Self

import regex

from sparring_nlp.words.scripts import UNSPACED_LETTER

WORD = regex.compile(r"[\p{L}\p{M}\p{N}]+")
LONG_NUMBER = re.compile(r"\d{4}")
LONGEST_WORD = 20
# Costs are in nats, like a known word's. They make two known words cheaper than one that is unknown.
UNKNOWN_WORD = 12.0
UNKNOWN_LETTER = 2.0
NUMBER = 8.0
CUT_NUMBER = 20.0


class Vocabulary:
    """Words in lower case, each with its cost: the negative logarithm of its frequency."""

    def __init__(self, costs: Mapping[str, float]) -> None:
        self.costs = dict(costs)

    @classmethod
    def of_texts(cls, texts: Iterable[str]) -> Self:
        """Without telephone numbers and other long ones, which would not recur, and may be private."""
        counts = Counter(word for text in texts for word in WORD.findall(text.lower()))
        total = counts.total()
        words = [word for word in counts if len(word) <= LONGEST_WORD and not LONG_NUMBER.search(word)]
        return cls({word: round(math.log(total / counts[word]), 2) for word in words})

    @classmethod
    def of_ranked(cls, words: Iterable[str]) -> Self:
        """From the commonest word to the rarest, by Zipf's law."""
        distinct = dict.fromkeys(word.lower() for word in words if WORD.fullmatch(word))
        return cls({word: round(math.log(rank + 50), 2) + 1 for rank, word in enumerate(distinct)})

    def __contains__(self, word: str) -> bool:
        return word in self.costs

    def __len__(self) -> int:
        return len(self.costs)

    def likeliest(self, words: Iterable[str]) -> str | None:
        """Of those that it knows."""
        return min((word for word in words if word in self.costs), key=self.costs.__getitem__, default=None)

    def known_share(self, text: str) -> float:
        """Of a text's letters, those in known words. The shortest words do not count, as any text has some."""
        words = WORD.findall(text.lower())
        return sum(len(word) for word in words if len(word) > 2 and word in self.costs) / max(1, sum(map(len, words)))

    def new_letters(self, text: str, other: str) -> int:
        """Those in the known words that the other text lacks. Any run of a script without spaces counts as known."""
        new = set(WORD.findall(text.lower())) - set(WORD.findall(other.lower()))
        return sum(len(word) for word in new if (len(word) > 3 and word in self.costs) or UNSPACED_LETTER.search(word))

    def corrected(self, word: str) -> str | None:
        """The likeliest word that is one typo away, between the first letter and the last."""
        shorter = _with_one_less(word)
        swapped = (word[:at] + word[at + 1] + word[at] + word[at + 2 :] for at in range(1, len(word) - 2))
        longer = self._by_shortened.get(word, ())
        replaced = (
            other
            for each in shorter
            for other in self._by_shortened.get(each, ())
            if sum(ours != theirs for ours, theirs in zip(word, other, strict=True)) == 1
        )
        return self.likeliest([*shorter, *swapped, *longer, *replaced])

    def segmented(self, letters: str) -> list[str]:
        """The likeliest words that these letters spell when run together, by Viterbi's algorithm."""
        least = [0.0]
        starts = [0]
        for end in range(1, len(letters) + 1):
            options = range(max(0, end - LONGEST_WORD), end)
            cost, start = min((least[start] + self._cost(letters[start:end]), start) for start in options)
            cuts_number = end < len(letters) and letters[end - 1 : end + 1].isdigit()
            least.append(cost + CUT_NUMBER * cuts_number)
            starts.append(start)
        words = []
        end = len(letters)
        while end:
            words.append(letters[starts[end] : end])
            end = starts[end]
        return words[::-1]

    def _cost(self, word: str) -> float:
        return self.costs.get(word) or (NUMBER if word.isdigit() else UNKNOWN_WORD + UNKNOWN_LETTER * len(word))

    @cached_property
    def _by_shortened(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for word in self.costs:
            if len(word) > 3 and word.isalpha():
                for shorter in _with_one_less(word):
                    found.setdefault(shorter, []).append(word)
        return found


def _with_one_less(word: str) -> list[str]:
    return [word[:at] + word[at + 1 :] for at in range(1, len(word) - 1)]
