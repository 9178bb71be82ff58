"""Characters that pass for letters, and `fold_lookalikes`, which turns them back."""

import re
import unicodedata
from functools import cache

STAND_INS = {
    "a": "4@", "b": "8", "c": "(", "e": "3", "g": "9", "i": "1!", "l": "1|", "o": "0", "s": "5$", "t": "7+", "z": "2",
}  # fmt: skip
SEPARATORS = " .-_*"
INVISIBLE = "\u200b\u200d\u00ad\u2060"  # Zero-width space and joiner, soft hyphen, word joiner.
MOST_TWINS = 6
ALPHABETS_END = "\u0530"  # Latin, Greek and Cyrillic come before this, and every font has them.
FULL_WIDTH = 0xFEE0
LETTER_OF = {sign: letter for letter, signs in reversed(STAND_INS.items()) for sign in signs if sign not in "(+"}


def _confusables(character: str) -> list[str]:
    """From Unicode's list of confusable characters."""
    from confusable_homoglyphs.confusables import confusables_data

    return [entry["c"] for entry in confusables_data.get(character, ()) if len(entry["c"]) == 1]


@cache
def lookalikes(letter: str) -> tuple[str, ...]:
    """Twins in other alphabets, the letter with an accent or at full width, and digits and signs of its shape."""
    twins = sorted(twin for twin in _confusables(letter) if twin.isalpha())
    twins = [twin for twin in twins if twin < ALPHABETS_END or letter >= ALPHABETS_END][-MOST_TWINS:]
    accented = [form for mark in "\u0301\u0308" if len(form := unicodedata.normalize("NFC", letter + mark)) == 1]
    wide = [chr(ord(letter) + FULL_WIDTH)] if letter.isascii() else []
    return tuple(dict.fromkeys([*twins, *accented, *wide, *STAND_INS.get(letter.lower(), ""), "*"]))


@cache
def _latin(character: str) -> str:
    """The plain Latin letter that it passes for, or itself."""
    bare = unicodedata.normalize("NFKD", character)[0]
    twins = [twin for twin in (bare, *_confusables(character)) if twin.isascii() and twin.isalpha()]
    twin = twins[0] if twins and character.isalpha() else character
    return "I" if twin == "l" and character.isupper() else twin


def fold_lookalikes(text: str) -> str:
    """A text in lower case without its disguises, to put in front of a model, in training and in use.

    It drops invisible characters. In a word with Latin letters, it writes look-alikes as those letters, joins what a
    dot, hyphen, underscore or star parts, and shortens a letter's run to two. Other scripts keep their letters.
    """
    visible = "".join(each for each in unicodedata.normalize("NFKC", text) if unicodedata.category(each) != "Cf")
    return re.sub(r"\S+", lambda word: _folded_word(word[0]), visible)


def _folded_word(word: str) -> str:
    if not re.search("[A-Za-z]", word):
        return word.lower()
    word = re.sub(r"(?<=\w)[-._*](?=\w)", "", "".join(map(_latin, word)).lower())
    if not re.search(r"\d{3}", word):  # A price, a code or a telephone number means something as it is.
        stem = word.rstrip("!")
        word = "".join(LETTER_OF.get(each, each) for each in stem) + word[len(stem) :]
    return re.sub(r"([a-z])\1{2,}", r"\1\1", word)
