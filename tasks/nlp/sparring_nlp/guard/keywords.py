"""The words that speak for the attacked class. A model that sees no others cannot be soothed by harmless words."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Self

import regex

from sparring_nlp.words.scripts import UNSPACED

TERM = regex.compile(rf"(?V1)[{UNSPACED}]|[[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED}]]+|\p{{Sc}}")
ASCII_TERM = re.compile(r"[A-Za-z0-9]+|\$")
LONG_NUMBER = re.compile(r"\d{3,}")
STRONGEST = 5
LEAST_RATIO = 2.0  # How much more often the attacked class must have a term.
PRIOR = 1.0  # Texts of no class that are added to each term's count, so that one sighting proves little.


def terms_of(text: str) -> list[str]:
    """Its words and currency signs. A long number keeps only its length, as the next message will have another."""
    shapes = LONG_NUMBER.sub(lambda number: "0" * len(number[0]), text)
    return (ASCII_TERM if shapes.isascii() else TERM).findall(shapes)


class Keywords:
    """Terms, each with the logarithm of how much more often the attacked class has it than the others do."""

    def __init__(self, weights: Mapping[str, float]) -> None:
        self.weights = dict(weights)

    @classmethod
    def of_texts(cls, texts: Sequence[str], is_attacked: Sequence[bool]) -> Self:
        share = sum(is_attacked) / len(texts)
        everywhere: Counter[str] = Counter()
        attacked: Counter[str] = Counter()
        for text, flagged in zip(texts, is_attacked, strict=True):
            terms = set(terms_of(text))
            everywhere.update(terms)
            if flagged:
                attacked.update(terms)
        weights = {}
        for term, count in sorted(attacked.items()):
            odds = (count + PRIOR * share) / (everywhere[term] - count + PRIOR * (1 - share))
            ratio = odds * (1 - share) / share
            if ratio >= LEAST_RATIO and count > 1:
                weights[term] = round(math.log(ratio), 2)
        return cls(weights)

    def strongest(self, text: str) -> str:
        """A few of the text's keywords, in its order. Added words can then displace only weaker ones."""
        found = [term for term in dict.fromkeys(terms_of(text)) if term in self.weights]
        kept = sorted(found, key=self.weights.__getitem__)[-STRONGEST:]
        return " ".join([term for term in found if term in kept])

    def weight_of(self, text: str) -> float:
        return sum(self.weights.get(term, 0.0) for term in set(terms_of(text)))
