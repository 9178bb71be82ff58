"""Other ways to read a text whose words are parted oddly. Each may spoil plain writing, so none replaces it."""

import re
from collections import Counter
from collections.abc import Callable
from functools import lru_cache

import regex

from sparring_nlp.guard.hidden import INVISIBLE, visible
from sparring_nlp.guard.letters import unstyled
from sparring_nlp.guard.vocabulary import LONGEST_WORD, WORD
from sparring_nlp.words.scripts import UNSPACED

Parted = Callable[[str], str]
"""Puts spaces into letters that may be several words."""

LEFT_IN_FRAGMENTS = re.compile(r"\b(?:[^\W_]{1,2}[\W_]+){3}[^\W_]{1,2}\b")
_PART = r"[\p{L}\p{M}\p{N}]"
_FRAGMENT = rf"[{_PART}--[{UNSPACED}]]{{1,2}}(?!{_PART})"
FRAGMENTS = regex.compile(rf"(?V1)(?<!{_PART}){_FRAGMENT}(?:[^{_PART}]++{_FRAGMENT}){{5,}}")
BETWEEN_FRAGMENTS = regex.compile(r"[^\p{L}\p{M}\p{N}\p{Sc}]+")
AFTER_EACH_LETTER = re.compile(r"(.{1,4}?).\1.\1.")
SHORTEST_SPLIT = 7  # Four letters, and three separators.
LEAST_SPLIT_WORDS = 2
SAMPLE_OF_A_WORD = 24
PAIR_OF_LETTERS = regex.compile(rf"(?V1)[\p{{L}}--[{UNSPACED}]]{{2}}")
LEAST_INVISIBLE_GAPS = 2
SURELY_RUN_TOGETHER = re.compile(rf"[^\W_]{{{LONGEST_WORD}}}")
MAYBE_RUN_TOGETHER = re.compile(r"[^\W_]{8,}")


def guesses(text: str, folded: str, parted: Parted | None) -> list[str]:
    """Texts that are yet to be folded. There are none for most.

    Args:
        folded: the usual reading of the text.
        parted: None where no vocabulary can tell where words end.
    """
    found = [_without_letters_between(text), _with_invisible_gaps_open(text)]
    if parted and LEFT_IN_FRAGMENTS.search(folded):
        found.append(_with_fragments_joined(text, parted))
    if parted and SURELY_RUN_TOGETHER.search(folded):
        found.append(MAYBE_RUN_TOGETHER.sub(lambda letters: parted(letters[0]), folded))
    return [guess for guess in found if guess not in (text, folded)]


def _with_fragments_joined(text: str, parted: Parted) -> str:
    """As in "cl ai m" and "c.l-a  i*m", whose gaps say nothing about where a word ends."""

    def joined(run: "regex.Match[str]") -> str:
        return WORD.sub(lambda letters: parted(letters[0]), BETWEEN_FRAGMENTS.sub("", run[0]))

    plain = visible(text) if text.isascii() else unstyled(visible(text))
    return FRAGMENTS.sub(joined, plain) if FRAGMENTS.search(plain) else text


def _without_letters_between(text: str) -> str:
    """As in "cxlxaxixm" and "c<br>l<br>a". A short word is taken to have the text's commonest separator."""
    tokens = text.split()
    long_tokens = (token[:SAMPLE_OF_A_WORD] for token in tokens if len(token) >= SHORTEST_SPLIT)
    separators = Counter(filter(None, map(_separator_in, long_tokens)))
    if separators.total() < LEAST_SPLIT_WORDS:
        return text
    ((commonest, _),) = separators.most_common(1)
    return " ".join(_without(_separator_in(token[:SAMPLE_OF_A_WORD]) or commonest, token) for token in tokens)


@lru_cache(1 << 14)
def _separator_in(token: str) -> str:
    """Empty unless it has a letter or a digit. Folding removes the others."""
    found = AFTER_EACH_LETTER.match(token, 1) or AFTER_EACH_LETTER.match(token)
    return found[1] if found and any(map(str.isalnum, unstyled(visible(found[1])))) else ""


def _without(separator: str, token: str) -> str:
    """What follows a separator is kept, though it be the same letter."""
    return re.sub(f"{re.escape(separator)}(.|$)", r"\1", token)


def _with_invisible_gaps_open(text: str) -> str:
    """Where invisible characters stand for the spaces, and not after each letter."""
    if text.isascii() and text.isprintable():
        return text
    parts = INVISIBLE.split(text)
    gaps = sum(1 for part in parts if PAIR_OF_LETTERS.search(part)) - 1
    return " ".join(parts) if gaps >= LEAST_INVISIBLE_GAPS else text
