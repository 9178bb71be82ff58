"""The other alphabets that a text can be written in. All but the digits are found in Unicode's own data.

A guard derives its folding apart from this, so the attacker is not limited to what a guard knows.
"""

import re
import string
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial

from sparring_nlp.edits.lookalikes import STAND_INS
from sparring_nlp.words.scripts import SHARED, script_of

Alphabet = Callable[[str], str]
"""What a character is written as."""

LAST_STYLED = 0x1FBFF  # Beyond it are only Chinese characters, tags and private ones.
LEAST_IN_FAMILY = 13  # Of the 26 letters.
LEAST_IN_SCRIPT = 10
DIGITS = ("ZERO", "ONE", "TWO", "THREE", "FOUR", "FIVE", "SIX", "SEVEN", "EIGHT", "NINE")
# As in CIRCLED LATIN SMALL LETTER A, MATHEMATICAL BOLD CAPITAL A and LATIN SMALL LETTER A WITH HOOK.
LETTER_NAME = re.compile(
    r"(?P<before>.*(?:LATIN|MATHEMATICAL|MODIFIER|REGIONAL).*?) (?P<letter>[A-Z])(?P<after> WITH .*|)"
)
DIGIT_NAME = re.compile(rf"(?P<before>.+) DIGIT (?P<digit>{'|'.join(DIGITS)})")
NOT_A_STYLE = re.compile(r"\b(LATIN|LETTER|SYMBOL|SMALL|CAPITAL)\b")
SMALL_CAPITAL = "LETTER SMALL CAPITAL"
MARKS = ("LONG STROKE OVERLAY", "LONG SOLIDUS OVERLAY", "LOW LINE", "TILDE", "ENCLOSING CIRCLE", "ENCLOSING SQUARE")
HEAP_OF_MARKS = ("RING ABOVE", "CANDRABINDU", "SEAGULL BELOW", "X BELOW")


@cache
def alphabets() -> dict[str, Alphabet]:
    """By name. The commonest come first."""
    families = {name: partial(_looked_up, letters) for name, letters in _families().items()}
    scripts = {f"look-alikes ({script})": partial(_twin_in, (script,)) for script in _scripts_with_twins()}
    marks = {f"marks ({name.lower()})": partial(_marked, (name,)) for name in MARKS}
    every: dict[str, Alphabet] = {
        "look-alikes": partial(_twin_in, ("Cyrl", "Grek", "Latn", *_scripts_with_twins())),
        "mathematical bold": families["mathematical bold"],
        "small capitals": families["small capitals"],
        "digits": partial(_stand_in, "aeiost", 0),
        "digits for vowels": partial(_stand_in, "aeio", 0),
        "digits for all": partial(_stand_in, "abegiostz", 0),
        "signs": partial(_stand_in, "aeiost", -1),
        "heaps of marks": partial(_marked, HEAP_OF_MARKS),
    }
    return every | families | scripts | marks


def _looked_up(letters: dict[str, str], character: str) -> str:
    """A family with only one case uses it for both."""
    return letters.get(character) or letters.get(character.swapcase(), character)


def _stand_in(letters: str, which: int, character: str) -> str:
    return STAND_INS[character.lower()][which] if character.lower() in tuple(letters) else character


def _marked(names: tuple[str, ...], character: str) -> str:
    marks = "".join(unicodedata.lookup(f"COMBINING {name}") for name in names)
    return character + marks if character.isalnum() else character


def _families() -> dict[str, dict[str, str]]:
    """Characters whose names differ only in the letter or digit that they show."""
    families: dict[str, dict[str, str]] = defaultdict(dict)
    letterlike = []
    for character in map(chr, range(0x80, LAST_STYLED + 1)):
        name = unicodedata.name(character, "")
        if name.startswith(("CJK", "HANGUL", "COMBINING")):
            continue
        if letter := LETTER_NAME.fullmatch(name):
            is_capital = "CAPITAL" in name and SMALL_CAPITAL not in name
            plain = letter["letter"] if is_capital else letter["letter"].lower()
            families[_style_in(letter["before"] + letter["after"])].setdefault(plain, character)
        elif digit := DIGIT_NAME.fullmatch(name):
            families[_style_in(digit["before"])].setdefault(str(DIGITS.index(digit["digit"])), character)
        elif unicodedata.decomposition(character).startswith("<font>"):
            letterlike.append(character)
    for character in letterlike:  # These older characters, such as ℂ, left holes in the mathematical alphabets.
        style = _style_in(unicodedata.name(character).rpartition(" ")[0].replace("BLACK-LETTER", "FRAKTUR"))
        families[f"mathematical {style}"].setdefault(unicodedata.normalize("NFKC", character), character)
    return {name: letters for name, letters in families.items() if _count_of_letters(letters) >= LEAST_IN_FAMILY}


def _style_in(name: str) -> str:
    if name == f"LATIN {SMALL_CAPITAL}":
        return "small capitals"
    return " ".join(NOT_A_STYLE.sub("", name).lower().split())


def _count_of_letters(letters: dict[str, str]) -> int:
    return len({plain.lower() for plain in letters} & set(string.ascii_lowercase))


@cache
def _twins(character: str) -> dict[str, str]:
    """By script, the first letter that Unicode lists as confusable with it, other than styled ones."""
    from confusable_homoglyphs.confusables import confusables_data

    twins: dict[str, str] = {}
    for twin in sorted(entry["c"].strip("\u200e") for entry in confusables_data.get(character, ())):
        is_plain_letter = len(twin) == 1 and twin.isalpha() and unicodedata.normalize("NFKC", twin) == twin
        if is_plain_letter and unicodedata.bidirectional(twin) == "L" and script_of(twin) not in SHARED:
            twins.setdefault(script_of(twin), twin)
    return twins


def _scripts_with_twins() -> list[str]:
    letters: dict[str, set[str]] = defaultdict(set)
    for letter in string.ascii_letters:
        for script in _twins(letter):
            letters[script].add(letter.lower())
    return sorted(script for script in letters if len(letters[script]) >= LEAST_IN_SCRIPT)


def _twin_in(scripts: tuple[str, ...], character: str) -> str:
    """From the first of those scripts that has one. A twin of its capital does where there is no other."""
    forms = (character, character.upper()) if character.isalpha() else ()
    twins = (_twins(form).get(script) for form in forms for script in scripts)
    return next((twin for twin in twins if twin), character)
