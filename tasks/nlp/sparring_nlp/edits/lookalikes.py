"""Characters that pass for letters, and `fold_lookalikes`, which turns them back."""

import re
import unicodedata
from collections import Counter
from functools import cache

import regex

from sparring_nlp.words.scripts import EVERYDAY_LETTERS, LETTERS, OTHER_LETTER, SYLLABLES, UNSPACED, script_of

STAND_INS = {
    "a": "4@", "b": "8", "c": "(", "e": "3", "g": "9", "i": "1!", "l": "1|", "o": "0", "s": "5$", "t": "7+", "z": "2",
}  # fmt: skip
SEPARATORS = " .-_*"
INVISIBLE = "\u200b\u200d\u00ad\u2060"  # Zero-width space and joiner, soft hyphen, word joiner.
MOST_TWINS = 6
ALPHABETS_END = "\u0530"  # Latin, Greek and Cyrillic come before this, and every font has them.
FULL_WIDTH = 0xFEE0
LETTER_OF = {sign: letter for letter, signs in reversed(STAND_INS.items()) for sign in signs if sign not in "(+"}
OTHER_LETTER_OF = {"Cyrl": {"0": "о", "3": "з", "4": "ч", "6": "б", "@": "а"}, "Grek": {"0": "ο", "1": "ι", "@": "α"}}
MOST_DIGITS = 3  # In a word with more, they are meant as digits.
EVERYDAY = EVERYDAY_LETTERS | {"Cyrl": EVERYDAY_LETTERS["Cyrl"] + "іј"}  # With Ukrainian's and Serbian's.

LATIN_LETTER = re.compile("[A-Za-z]")
RUN_OF_LETTERS = regex.compile(f"[{LETTERS}]+")
_SPACED = f"[[{LETTERS}]--[{UNSPACED}]]"
_ONE_LETTER = r"\p{L}\p{M}*+"
SPELLED_OUT = regex.compile(
    rf"(?V1)(?<!{_SPACED}){_ONE_LETTER}(?P<separator>[-._])(?:{_ONE_LETTER}(?P=separator))+{_ONE_LETTER}(?!{_SPACED})"
)
STAR_IN_WORD = regex.compile(rf"(?<=[{LETTERS}])\*(?=[{LETTERS}])")
SIGN_IN_WORD = regex.compile(r"(?<=\p{L})[\d@](?=\p{L})")
# Japanese mixes scripts whose characters look alike, and a repeated syllable is plain writing.
ALPHABETIC = regex.compile(rf"(?V1)[\p{{L}}--[\p{{Latin}}{SYLLABLES}]]")
LONG_RUN = regex.compile(rf"(?V1)([\p{{L}}--[\p{{Latin}}{SYLLABLES}]])\1{{2,}}")


def confusables(character: str) -> list[str]:
    """From Unicode's list of confusable characters."""
    from confusable_homoglyphs.confusables import confusables_data

    return [entry["c"] for entry in confusables_data.get(character, ()) if len(entry["c"]) == 1]


@cache
def lookalikes(letter: str) -> tuple[str, ...]:
    """Twins in other alphabets, the letter with an accent or at full width, and digits and signs of its shape."""
    twins = sorted(twin for twin in confusables(letter) if twin.isalpha())
    twins = [twin for twin in twins if twin < ALPHABETS_END or letter >= ALPHABETS_END][-MOST_TWINS:]
    accented = [form for mark in "\u0301\u0308" if len(form := unicodedata.normalize("NFC", letter + mark)) == 1]
    wide = [chr(ord(letter) + FULL_WIDTH)] if letter.isascii() else []
    return tuple(dict.fromkeys([*twins, *accented, *wide, *STAND_INS.get(letter.lower(), ""), "*"]))


@cache
def _latin(character: str) -> str:
    """The plain Latin letter that it passes for, or itself."""
    bare = unicodedata.normalize("NFKD", character)[0]
    twins = [twin for twin in (bare, *confusables(character)) if twin.isascii() and twin.isalpha()]
    twin = twins[0] if twins and character.isalpha() else character
    return "I" if twin == "l" and character.isupper() else twin


def fold_lookalikes(text: str) -> str:
    """A text in lower case without its disguises, to put in front of a model, in training and in use.

    It drops invisible characters, writes look-alikes as the letters of their word's own script, joins a word that is
    spelled out, and shortens a letter's run to two. In Latin letters it also joins any word that a dot, hyphen or
    underscore parts.
    """
    visible = "".join(each for each in unicodedata.normalize("NFKC", text) if unicodedata.category(each) != "Cf")
    is_latin_text = _is_mostly_latin(visible)
    return re.sub(r"\S+", lambda word: folded_word(word[0], is_latin_text), visible)


def _is_mostly_latin(text: str) -> bool:
    return text.isascii() or len(LATIN_LETTER.findall(text)) >= len(OTHER_LETTER.findall(text))


def folded_word(word: str, is_latin_text: bool) -> str:
    """Fitted pipelines hold this function, so what it gives for a plainly written word must never change."""
    if word.isascii():
        return _as_latin(word) if LATIN_LETTER.search(word) else word
    joined = _without_separators(word)
    script = _script_other_than_latin(joined, is_latin_text)
    if script is not None:
        return _with_short_runs(_in_script(joined, script).lower())
    return _as_latin(word) if LATIN_LETTER.search(word) else word.lower()


def _as_latin(word: str) -> str:
    word = re.sub(r"(?<=\w)[-._*](?=\w)", "", "".join(map(_latin, word)).lower())
    if not re.search(r"\d{3}", word):  # A price, a code or a telephone number means something as it is.
        stem = word.rstrip("!")
        word = "".join(LETTER_OF.get(each, each) for each in stem) + word[len(stem) :]
    return re.sub(r"([a-z])\1{2,}", r"\1\1", word)


def _without_separators(word: str) -> str:
    """One dot, hyphen or underscore is plain writing, as in кто-то; and so are three letters that each have a dot."""

    def joined(match: "regex.Match[str]") -> str:
        letters = match[0].split(match["separator"])
        is_abbreviation = len(letters) == 3 and match["separator"] == "." and word.startswith(".", match.end())
        return match[0] if is_abbreviation else "".join(letters)

    return STAR_IN_WORD.sub("", SPELLED_OUT.sub(joined, word))


def _script_other_than_latin(word: str, is_latin_text: bool) -> str | None:
    """That in which the word is written, if any Latin letters in it are only a disguise."""
    scripts = Counter(map(script_of, OTHER_LETTER.findall(word)))
    if not scripts:
        return None
    script = max(scripts, key=lambda each: (scripts[each], each == "Cyrl"))
    latin = LATIN_LETTER.findall(word)
    if not latin:
        return script
    has_latin_part = any(run.isascii() for run in RUN_OF_LETTERS.findall(word))  # As in SMS-сообщение.
    if has_latin_part or not all(_twin(letter, script) for letter in latin):
        return None
    passes_for_latin = all(_latin(letter).isascii() for letter in OTHER_LETTER.findall(word))
    is_mostly_latin = len(latin) >= scripts.total()
    return None if is_latin_text and (passes_for_latin or is_mostly_latin) else script


def _in_script(word: str, script: str) -> str:
    """A part of a word that has no letter of that script is left as it is."""

    def rewritten(run: "regex.Match[str]") -> str:
        if all(script_of(letter) != script for letter in run[0]):
            return run[0]
        return "".join(letter if script_of(letter) == script else _twin(letter, script) or letter for letter in run[0])

    word = RUN_OF_LETTERS.sub(rewritten, word)
    if len(re.findall(r"\d", word)) > MOST_DIGITS or re.search(r"\d\d", word):
        return word
    letter_of = OTHER_LETTER_OF.get(script, {})
    return SIGN_IN_WORD.sub(lambda sign: letter_of.get(sign[0], sign[0]), word)


@cache
def _twin(letter: str, script: str) -> str | None:
    """The everyday letter of that script, in either case, that a letter of another passes for."""
    for form in (letter, letter.upper()):
        near = confusables(form)
        for twin in (*near, *(further for each in near for further in confusables(each))):
            is_everyday = script not in EVERYDAY or twin.lower() in EVERYDAY[script]
            if script_of(twin) == script and is_everyday and ALPHABETIC.match(twin):
                return twin
    return None


def _with_short_runs(word: str) -> str:
    """Three of a letter can be plain: in a short word (СССР), in Russian's еее, and in scripts without capitals."""

    def shortened(run: "regex.Match[str]") -> str:
        letter = run[1]
        may_be_plain = len(RUN_OF_LETTERS.findall(word)[0]) <= 4 or letter == "е" or not letter.islower()
        return run[0] if len(run[0]) == 3 and may_be_plain else letter * 2

    return LONG_RUN.sub(shortened, word)
