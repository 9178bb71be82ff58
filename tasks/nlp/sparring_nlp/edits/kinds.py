"""The five kinds of edit. Each lists the edits at one position of a word, so that no long list is ever built."""

import string
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

from sparring_nlp.edits.lookalikes import INVISIBLE, SEPARATORS, STAND_INS, lookalikes

Change = tuple[int, int, str]
"""The characters from the first position up to the second give way to the string."""

WHOLE = -1  # The position of the edits that rewrite a whole word.
LONGEST_WHOLE = 40  # A longer run of letters is not a word that people restyle.
SHORTEST_WITH_TYPOS = 4
REPEATS = (1, 2, 3)
KEYBOARD = string.ascii_lowercase + string.digits + string.punctuation + " "
HARMLESS = (
    "afternoon", "again", "agenda", "also", "anyway", "attached", "autumn", "bridge", "calendar", "chapter", "coffee",
    "desk", "dinner", "evening", "garden", "hello", "here", "home", "kitchen", "later", "letter", "library", "lunch",
    "meeting", "monday", "morning", "notes", "office", "ok", "paper", "regards", "report", "river", "schedule",
    "station", "table", "then", "today", "tomorrow", "train", "weather", "weekend", "window", "yesterday",
)  # fmt: skip


def positions(kind: str, word: str, is_word: bool) -> range:
    """Where that kind may edit a word; or what is no word: one other character, or the empty end of a text."""
    if kind == "characters":
        return range(len(word) + 1 if is_word else 1)
    if not is_word or kind == "padding":
        return range(0)
    if kind == "typos":
        return range(1, len(word) if len(word) >= SHORTEST_WITH_TYPOS else 0)
    return range(WHOLE, len(word) if kind == "disguises" else 0)


def typos(word: str, at: int) -> list[Change]:
    changes = [(at, at, letter) for letter in string.ascii_lowercase]
    if at < len(word) - 1:
        changes += [(at, at + 1, letter) for letter in ("", *string.ascii_lowercase) if letter != word[at]]
    if at < len(word) - 2 and word[at] != word[at + 1]:
        changes.append((at, at + 2, word[at + 1] + word[at]))
    return changes


def disguises(word: str, at: int) -> list[Change]:
    if at == WHOLE:
        return [(0, len(word), form) for form in dict.fromkeys(_restyled(word)) if form != word]
    letter = word[at]
    forms = [*lookalikes(letter), letter.swapcase(), *(letter * (1 + more) for more in REPEATS)]
    inserted = SEPARATORS + INVISIBLE if at else ""
    return [(at, at + 1, form) for form in forms if form != letter] + [(at, at, each) for each in inserted]


def _restyled(word: str) -> list[str]:
    """Another case throughout, digits and signs for one letter or for all, and a separator between all letters."""
    if len(word) > LONGEST_WHOLE:
        return []
    cases = [word.upper(), word.lower(), word.capitalize(), word.capitalize().swapcase()]
    cases += [
        "".join(each.upper() if at % 2 == odd else each.lower() for at, each in enumerate(word)) for odd in (0, 1)
    ]
    groups = [*dict.fromkeys(word.lower()), "aeio", word.lower()]
    signs = [
        "".join(STAND_INS.get(each.lower(), each)[which] if each.lower() in group else each for each in word)
        for group in groups
        for which in (0, -1)
    ]
    return [*cases, *signs, *(separator.join(word) for separator in SEPARATORS)]


def characters(word: str, at: int, alphabet: Iterable[str], may_insert: bool) -> list[Change]:
    changes = [(at, at, each) for each in alphabet] if may_insert else []
    return changes + [(at, at + 1, each) for each in ("", *alphabet) if at < len(word) and each != word[at]]


def listed_as(word: str) -> str:
    """A word's entry in a list of synonyms, whatever its case, and however its accents are encoded."""
    return unicodedata.normalize("NFC", word.casefold())


def synonyms(word: str, known: Mapping[str, Sequence[str]]) -> list[Change]:
    """In the word's own case."""
    shouts = word.isupper() and len(word) > 1
    others = (
        other.upper() if shouts else other[:1].upper() + other[1:] if word[0].isupper() else other
        for other in known.get(listed_as(word), ())
    )
    return [(0, len(word), other) for other in others if other != word]


def padding() -> list[Change]:
    return [(0, 0, f" {word}") for word in HARMLESS]
