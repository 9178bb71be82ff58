"""Styled characters and their plain forms, from Unicode's names, decompositions and confusables."""

import re
import string
import unicodedata
from functools import lru_cache

import regex

from sparring_nlp.edits.lookalikes import confusables

# Marks that belong to no one script: accents, strokes, underlines and enclosures.
_DECORATIONS = "\u0300-\u036f\u0483-\u0489\u1ab0-\u1aff\u1dc0-\u1dff\u20d0-\u20ff\ua66f-\ua67d\ufe20-\ufe2f"
DECORATION = re.compile(f"[{_DECORATIONS}]")
STRAY_MARKS = regex.compile(rf"(?<=[\p{{Latin}}!-~])\p{{M}}+|[{_DECORATIONS}]")
# No language puts more than 30 marks on a letter (Unicode's annex 15), and sorting a longer run takes quadratic time.
HEAP_OF_MARKS = regex.compile(r"(\p{M}{30})\p{M}+")
NOT_ASCII = re.compile(r"[^\x00-\x7f]")
EAST_ASIAN = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]")
EAST_ASIAN_PUNCTUATION = "！（），：；？"
NAMED_LETTER = re.compile(r"(?:LATIN|MODIFIER|REGIONAL INDICATOR)\b.*?\b([A-Z])(?: WITH .*| BAR| PRECEDED .*)?$")
STYLES = ("<font>", "<circle>", "<wide>", "<narrow>", "<super>", "<sub>", "<small>", "<noBreak>")
ARABIC_FORMS = ("<initial>", "<medial>", "<final>", "<isolated>")
DIGITS = ("ZERO", "ONE", "TWO", "THREE", "FOUR", "FIVE", "SIX", "SEVEN", "EIGHT", "NINE")
BLANKS = "\u2800"  # Braille's, which is no space to Unicode.
OUTLINED = dict(enumerate(string.ascii_uppercase + string.digits, 0x1CCD6))  # Newer than many Pythons' Unicode data.
# Shapes that people use for Latin letters, and that Unicode's confusables lack.
SHAPES = {
    "a": "дλδ∆", "b": "вβбьъß", "c": "¢ςς©", "d": "∂δð", "e": "εєэзξσ€", "f": "ғ", "h": "нђ", "i": "ї", "k": "кκ",
    "l": "£", "m": "м", "n": "ийηπп", "o": "σфθω", "p": "þ", "r": "яг®", "s": "§", "t": "тτ†", "u": "цμυ", "w": "шщω",
    "x": "жχ", "y": "чψ¥",
}  # fmt: skip
UPSIDE_DOWN = dict(zip("ɐqɔpǝɟƃᵷɥᴉıɾʞꞁɯudbɹʇnʌʍʎ˙¡¿", "abcdefgghiijklmnpqrtuvwy.!?", strict=True))
TURNED = re.compile("[ɐɔǝɟƃɥᴉɾʞɯɹʇʌʍʎ]")
LEAST_TURNED = 3
REMEMBERED = 1 << 14


def unstyled(text: str) -> str:
    """Without the styles and marks that no language writes. Accents and other alphabets depend on their word."""
    kept = EAST_ASIAN_PUNCTUATION if EAST_ASIAN.search(text) else ""
    text = _without_decoration(text)
    text = NOT_ASCII.sub(lambda match: match[0] if match[0] in kept else _plain_form(match[0]), text)
    return STRAY_MARKS.sub("", unicodedata.normalize("NFC", HEAP_OF_MARKS.sub(r"\1", text)))


def turned_back(text: str) -> str:
    """Text that is written upside down, from its end. Any other is returned as it is."""
    if len(TURNED.findall(text)) < LEAST_TURNED:
        return text
    return "".join(UPSIDE_DOWN.get(each, each) for each in reversed(text))


@lru_cache(REMEMBERED)
def latin_twins(character: str) -> str:
    """The letters from a to z that it can pass for, the likeliest first."""
    bare = unicodedata.normalize("NFKD", character)[0]
    near = [*confusables(character), *confusables(bare)]
    further = [twin for each in near if not each.isascii() for twin in (_named_letter(each), *confusables(each))]
    shapes = [letter for letter, signs in SHAPES.items() if bare.lower() in signs]
    other_case = confusables(bare.swapcase()) if len(bare.swapcase()) == 1 else []
    found = [bare, _named_letter(character), *near, *further, *shapes, *other_case]
    twins = "".join(each.lower() for each in found if each.isascii() and each.isalpha())
    # Unicode lists every upright stroke under l.
    twins = twins.replace("l", "il" if character.isupper() and not _named_letter(character) else "li")
    return "".join(dict.fromkeys(twins))


def _without_decoration(text: str) -> str:
    """Where most characters bear a mark, none is an accent. Unless they spell the text, as small letters can."""
    marks = DECORATION.findall(text)
    letters = [mark for mark in marks if _named_letter(mark)]
    if 2 * len(letters) > len(marks) and len(set(letters)) > 1:
        return DECORATION.sub(lambda mark: _named_letter(mark[0]), text)
    return DECORATION.sub("", text) if 3 * len(marks) > len(text) else text


@lru_cache(REMEMBERED)
def _plain_form(character: str) -> str:
    if character in BLANKS:
        return " "
    if ord(character) in OUTLINED:
        return OUTLINED[ord(character)]
    category = unicodedata.category(character)
    compatible = unicodedata.normalize("NFKC", character)
    if category in ("So", "No") and (inner := _named_letter(character) or _digit(character)):
        return inner
    is_style = unicodedata.decomposition(character).startswith((*STYLES, *ARABIC_FORMS))
    return compatible if is_style or (compatible.isascii() and compatible.isalnum()) else character


def _digit(character: str) -> str:
    """As in DINGBAT NEGATIVE CIRCLED DIGIT ONE. Empty if it is none."""
    name = unicodedata.name(character, "").rpartition("DIGIT ")[2]
    return str(DIGITS.index(name)) if name in DIGITS else ""


@lru_cache(REMEMBERED)
def _named_letter(character: str) -> str:
    """As in NEGATIVE SQUARED LATIN CAPITAL LETTER A, or LATIN LETTER SMALL CAPITAL A. Empty if it has none."""
    found = NAMED_LETTER.search(unicodedata.name(character, ""))
    return found[1].lower() if found else ""
