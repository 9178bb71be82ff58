"""What a whole text says about each of its words: its script, and whether it is disguised throughout."""

import re
from functools import lru_cache
from itertools import filterfalse
from typing import NamedTuple

import regex

from sparring_nlp.edits.lookalikes import EVERYDAY
from sparring_nlp.guard.letters import latin_twins
from sparring_nlp.words.scripts import OTHER_LETTER, UNSPACED_LETTER, script_of

LATIN = regex.compile(r"\p{Latin}")
# Letters that no language in Latin script is commonly written with.
ODD_LETTER = regex.compile(r"(?V1)[\p{L}--[A-Za-zªºÀ-žơƠưƯȘ-țəƏḀ-ỿ]]")
ACCENTED = re.compile("[À-žơƠưƯḀ-ỿ]")
SIGN_BY_LETTER = re.compile(r"[A-Za-z][\d@$+]|[\d@$!+][A-Za-z]")
GREEK_ACCENTED = "άέήίόύώς"
DISGUISED_SHARE = 0.4  # Of a text's words. Ordinary messages with prices and codes have fewer such words.
ACCENTED_SHARE = 0.2  # Of its words, in a language that is written with accents.


class Context(NamedTuple):
    """By default, that of plain English.

    Attributes:
        is_latin: most of its words are in Latin letters, or pass for that.
        is_restyled: many of its words are in look-alikes, so an unknown one probably is too.
        has_signs_for_letters: many have digits or signs among their letters.
        has_accents: it is in a language that writes many.
    """

    is_latin: bool = True
    is_restyled: bool = False
    has_signs_for_letters: bool = False
    has_accents: bool = False


def context_of(tokens: list[str]) -> Context:
    many = max(1, DISGUISED_SHARE * len(tokens))
    has_signs = len(list(filter(SIGN_BY_LETTER.search, filterfalse(str.isalpha, tokens)))) > many
    foreign = list(filterfalse(str.isascii, tokens))
    if not foreign:
        return Context(has_signs_for_letters=has_signs)
    native = sum(map(is_native, foreign))
    is_latin = not native or 2 * native < sum(1 for token in tokens if any(map(str.isalpha, token)))
    odd = sum(not has_plain_letters(token) for token in foreign) - native
    is_all_accents = 2 * len(ACCENTED.findall("".join(foreign))) > sum(map(len, tokens))
    is_restyled = odd > many or is_all_accents
    accented = sum(1 for token in foreign if ACCENTED.search(token))
    return Context(
        is_latin=is_latin,
        is_restyled=is_restyled,
        has_signs_for_letters=has_signs and is_latin,
        has_accents=accented > max(1, ACCENTED_SHARE * len(tokens)) and not is_restyled,
    )


def has_plain_letters(word: str) -> bool:
    """Latin ones, with at most the accents of everyday writing."""
    return not ODD_LETTER.search(word)


def is_native(word: str) -> bool:
    """Whether it is plain writing in a script other than Latin, and no mere row of look-alikes."""
    return _is_native(word[:40])


@lru_cache(1 << 14)
def _is_native(word: str) -> bool:
    letters = OTHER_LETTER.findall(word)
    if not letters:
        return False
    if not all(map(latin_twins, letters)):
        return len(letters) > len(LATIN.findall(word)) or bool(UNSPACED_LETTER.search(word))
    everyday = EVERYDAY.get(script_of(letters[0]), "") + GREEK_ACCENTED
    return not LATIN.search(word) and all(letter.lower() in everyday for letter in letters)
