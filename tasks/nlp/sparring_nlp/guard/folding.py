"""A text as a person, or a language model, would read it."""

import itertools
from functools import lru_cache

from sparring_nlp.guard.context import Context, context_of
from sparring_nlp.guard.hidden import as_displayed, carried, visible
from sparring_nlp.guard.letters import turned_back, unstyled
from sparring_nlp.guard.spacing import joined, with_spaces
from sparring_nlp.guard.vocabulary import Vocabulary
from sparring_nlp.guard.words import Speller

LEGIBLE_SHARE = 0.5  # An order with fewer known words than this share of the best one's is gibberish.
REMEMBERED = 1 << 15
LONGEST_REMEMBERED = 40
ONE_LETTER_WORDS = "aeinoruy"  # With those of chat, and of Romance languages.
ENDINGS = ".,:;!?)"


def in_plain_characters(text: str) -> str:
    """The part of folding that needs no vocabulary, and never guesses."""
    return text if text.isascii() and text.isprintable() else unstyled(visible(text))


class Folding:
    """Undoes disguises. Plainly written words, in any script, stay as they are.

    Args:
        lowercase: whether all capitals go. Otherwise only those do that stand irregularly within a word.
    """

    def __init__(self, vocabulary: Vocabulary, *, lowercase: bool = False, corrects_typos: bool = False) -> None:
        self.vocabulary = vocabulary
        self.lowercase = lowercase
        self.speller = Speller(vocabulary, corrects_typos)
        self._remembered = lru_cache(REMEMBERED)(self._token)

    def readings(self, text: str) -> list[str]:
        """The text that shows, in each order in which it makes sense; then any that invisible characters carry."""
        if text.isascii():
            return [self.folded(text)]
        orders = dict.fromkeys([text, as_displayed(text), turned_back(text)])
        found = self._legible([self.folded(each) for each in orders])
        found += [reading for message in carried(text) for reading in self.readings(message)]
        return list(dict.fromkeys(filter(None, found))) or [""]

    def folded(self, text: str) -> str:
        """What shows of it, with one space between words."""
        tokens = with_spaces(joined(in_plain_characters(text), self.vocabulary, self.speller.parted)).split()
        context = context_of(tokens)
        words = [
            self._remembered(token, context) if len(token) <= LONGEST_REMEMBERED else self._token(token, context)
            for token in self._rejoined(tokens)
        ]
        return " ".join(words)

    def _token(self, token: str, context: Context) -> str:
        word = self.speller.plain(token, context)
        has_odd_capitals = word.isascii() and word.rstrip(ENDINGS).isalpha() and not (word.istitle() or word.isupper())
        return word.lower() if self.lowercase or has_odd_capitals else word

    def _rejoined(self, tokens: list[str]) -> list[str]:
        """With the two halves of a known word together, unless each is a word itself."""
        known = self.vocabulary.costs
        lower = [token.lower() for token in tokens]
        pairs = enumerate(itertools.pairwise(lower))
        splits = [at for at, (first, second) in pairs if first + second.rstrip(ENDINGS) in known]
        last_joined = -2
        for at in splits:
            halves = (lower[at], lower[at + 1].rstrip(ENDINGS))
            if at > last_joined + 1 and all(map(str.isalpha, halves)) and not all(map(self._stands_alone, halves)):
                tokens[at] += tokens[at + 1]
                tokens[at + 1] = ""
                last_joined = at
        return list(filter(None, tokens))

    def _stands_alone(self, word: str) -> bool:
        if len(word) == 1:
            return word in ONE_LETTER_WORDS or not word.isascii()
        return word in self.vocabulary

    def _legible(self, orders: list[str]) -> list[str]:
        if len(orders) == 1:
            return orders
        shares = [self.vocabulary.known_share(each) for each in orders]
        return [each for each, share in zip(orders, shares, strict=True) if share >= LEGIBLE_SHARE * max(shares)]
