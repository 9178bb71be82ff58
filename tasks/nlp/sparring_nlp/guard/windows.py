"""Overlapping windows of a text, each of which the model reads in full."""

from collections.abc import Callable

import regex

from sparring_nlp.words.scripts import UNSPACED, UNSPACED_LETTER

Fits = Callable[[str], bool]
"""Whether a model reads all of that text."""

LONGEST_UNIT = 24
# Where spaces are lacking, these count as words: two characters of a script without spaces, a run of letters with the
# signs after it, or a few signs.
UNIT = regex.compile(
    rf"(?V1)(?:[{UNSPACED}]{{1,2}}|[\w--[{UNSPACED}]]{{1,{LONGEST_UNIT}}}|[^\w\s]{{1,4}})[^\w\s]{{0,2}}|\S"
)


def windows_of(text: str, size: int) -> list[str]:
    """Of `size` words, each half over the last. The words of `text` are one space apart."""
    units = _units(text)
    if len(units) <= size:
        return [text]
    last = len(units) - size
    return ["".join(units[start : start + size]).strip() for start in [*range(0, last, max(1, size // 2)), last]]


def fitting(text: str, fits: Fits) -> list[str]:
    """The text; or if it is too long for the model, overlapping parts that are not."""
    if len(text) <= 1 or fits(text):
        return [text]
    size = len(text) // 2
    while True:
        step = max(1, size // 2)
        parts = [text[start : start + size] for start in [*range(0, len(text) - size, step), len(text) - size]]
        if size == 1 or all(map(fits, parts)):
            return parts
        size //= 2


def word_count(text: str) -> int:
    return len(_units(text))


def _units(text: str) -> list[str]:
    """Each with the space before it, if it has one."""
    tokens = text.split(" ")
    if max(map(len, tokens)) <= LONGEST_UNIT and (text.isascii() or not UNSPACED_LETTER.search(text)):
        return [" " + token for token in tokens]
    units = []
    for token in tokens:
        if len(token) <= LONGEST_UNIT and (token.isascii() or not UNSPACED_LETTER.search(token)):
            units.append(" " + token)
        else:
            first, *others = UNIT.findall(token)
            units += [" " + first, *others]
    return units
