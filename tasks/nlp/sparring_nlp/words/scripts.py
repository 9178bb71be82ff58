"""What differs between writing systems: where a word ends, and which letters a typo can add."""

import string
import unicodedata
from functools import cache, lru_cache

import regex

# The contents of character classes. A letter includes its marks, which in many scripts are the vowels.
LETTERS = r"\p{L}\p{M}"
SYLLABLES = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Bopomofo}\p{Yi}\p{Hangul}ーｰ"
UNSPACED = SYLLABLES + r"\p{Line_Break=SA}\p{Tibetan}\p{Javanese}\p{Balinese}"  # SA is Thai, Lao, Khmer and Burmese.
UNSPACED_LETTER = regex.compile(f"[{UNSPACED}]")

PIECES = regex.compile(
    rf"(?V1s)(?P<word>[[{LETTERS}]--[{UNSPACED}]]+)|(?P<letter>(?=[{LETTERS}])\X)|(?P<other>.)",
)
"""Cuts a text into words, the single letters of scripts without spaces, and other characters. Korean has spaces, but
each of its characters is a whole syllable, and most words have only two or three: so it too goes by characters."""
PIECES_AS_IN_LATIN = regex.compile(rf"(?V1s)(?P<word>[{LETTERS}]+)|(?P<other>.)")
OTHER_LETTER = regex.compile(r"(?V1)[\p{L}--[\p{Latin}\p{Common}]]")  # Of any script but Latin.

LATIN = "Latn"
SHARED = ("Zyyy", "Zinh")  # Unicode's codes for characters of no one script, such as combining accents.
EVERYDAY_LETTERS = {  # Of scripts in which Unicode holds many more.
    "Cyrl": "абвгдеёжзийклмнопрстуфхцчшщъыьэюя",
    "Grek": "αβγδεζηθικλμνξοπρστυφχψω",
    "Arab": "ابتثجحخدذرزسشصضطظعغفقكلمنهويءةى",
    "Hebr": "אבגדהוזחטיכלמנסעפצקרשת",
    "Hani": "的一是不了在人有我他中大上子和你地出也年日本生下小多",
}
ALPHABET_WIDTH = 128  # Unicode keeps the letters of any other script within so many code points of each other.
KOREAN_PARTS = (range(0x1100, 0x1113), range(0x1161, 0x1176), range(0x11A8, 0x11C3))  # Consonant, vowel, ending.


@cache
def script_of(letter: str) -> str:
    """Its four-letter code in Unicode, such as "Cyrl"."""
    from fontTools.unicodedata import script

    return "Kana" if letter in "ーｰ" else script(letter)


@lru_cache(4096)
def alphabet_for(word: str) -> str:
    """The letters that a typo can add to a word: those of its own script, in lower case."""
    letters = "".join(map(alphabet_of, word.lower()))
    return "".join(dict.fromkeys(letters)) or string.ascii_lowercase


@cache
def alphabet_of(letter: str) -> str:
    """The alphabet that a letter in lower case belongs to."""
    code = script_of(letter)
    if code == LATIN:
        return string.ascii_lowercase
    if code in SHARED:
        return ""
    if code in EVERYDAY_LETTERS:
        return EVERYDAY_LETTERS[code] + letter
    if "가" <= letter <= "힣":
        return _one_key_apart(letter)
    nearby = map(chr, range(ord(letter) - ALPHABET_WIDTH, ord(letter) + ALPHABET_WIDTH))
    return "".join(each for each in nearby if script_of(each) == code and _is_small_letter(each))


def _is_small_letter(character: str) -> bool:
    return unicodedata.category(character) in ("Ll", "Lo", "Mn", "Mc")


def _one_key_apart(syllable: str) -> str:
    """The Korean syllables that differ from this one in one of its two or three parts."""
    parts = unicodedata.normalize("NFD", syllable)
    forms = [parts[:2]]
    for at, choices in enumerate(KOREAN_PARTS):
        forms += [parts[:at] + chr(choice) + parts[at + 1 :] for choice in choices]
    return unicodedata.normalize("NFC", "".join(forms))
