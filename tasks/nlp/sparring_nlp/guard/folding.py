"""A text as a person, or a language model, would read it."""

import itertools
from functools import lru_cache

from sparring_nlp.guard.context import Context, context_of
from sparring_nlp.guard.guesses import guesses
from sparring_nlp.guard.hidden import as_displayed, carried, visible
from sparring_nlp.guard.letters import turned_back, unstyled
from sparring_nlp.guard.spacing import joined, with_spaces
from sparring_nlp.guard.vocabulary import Vocabulary
from sparring_nlp.guard.windows import windows_of
from sparring_nlp.guard.words import Speller

LEGIBLE_SHARE = 0.5  # An order with fewer known words than this share of the best one's is gibberish.
LEAST_NEW_IN_ORDER = 5  # Unless it has so many letters in words that the best one lacks.
LEAST_NEW_IN_GUESS = 8
STRETCH = 12  # Words.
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
        """The text that shows, in each way in which it makes sense; then any that invisible characters carry."""
        if text.isascii():
            return self._with_guesses(text)
        orders = dict.fromkeys([text, *as_displayed(text), turned_back(text)])
        found = self._legible([reading for order in orders for reading in self._with_guesses(order)])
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

    def _with_guesses(self, text: str) -> list[str]:
        """A guess counts if it brings words to light. With no vocabulary to tell, each does."""
        usual = self.folded(text)
        found = [usual]
        for guess in map(self.folded, guesses(text, usual, self.speller.parted if self.vocabulary else None)):
            is_telling = not self.vocabulary or self.vocabulary.new_letters(guess, usual) >= LEAST_NEW_IN_GUESS
            if is_telling and guess not in found:
                found.append(guess)
        return found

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
        """One stretch that makes sense is enough, or a long decoy in one order would hide a message in another."""
        if len(orders) == 1:
            return orders
        shares = [self.vocabulary.known_share(each) for each in orders]
        best = orders[shares.index(max(shares))]
        needed = LEGIBLE_SHARE * max(shares)

        def is_legible(order: str) -> bool:
            stretches = [order, *windows_of(order, STRETCH)]
            return any(self.vocabulary.known_share(stretch) >= needed for stretch in stretches)

        return [
            each for each in orders if is_legible(each) or self.vocabulary.new_letters(each, best) >= LEAST_NEW_IN_ORDER
        ]
