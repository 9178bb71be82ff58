"""One disguised word, and the plain word that it stands for."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass

import regex

from sparring_nlp.edits.lookalikes import STAND_INS, folded_word
from sparring_nlp.guard.context import LATIN, Context, has_plain_letters, is_native
from sparring_nlp.guard.letters import latin_twins
from sparring_nlp.guard.vocabulary import LONGEST_WORD, WORD, Vocabulary
from sparring_nlp.words.scripts import OTHER_LETTER, UNSPACED_LETTER

WITHIN_PUNCTUATION = regex.compile(r"(?s)(?P<before>[\"'(\[“‘«]*+)(?P<core>.*[^\"'.,:;!?)\]”’»…])?(?P<after>.*)")
AMOUNT = re.compile(r"\W?\d{2,}[a-z]{0,3}|\W?\d([a-z]|[ap]m|st|nd|rd|th)?")  # Such as 150p, $5, 4u, 8am and 1st.
LONG_NUMBER = re.compile(r"\W?\d{4,}")
SEPARATOR = re.compile(r"[-._*~·•|/]")
TWO_WORDS = re.compile(r"[A-Za-z]{3,}[-.][A-Za-z]{3,}")
RUN = re.compile(r"([^\W\d])\1+")
LETTERS_OF = {
    sign: "".join(letter for letter, signs in STAND_INS.items() if sign in signs)
    for sign in "".join(STAND_INS.values())
} | {"6": "gb", "I": "il"}
MOST_SPELLINGS = 64
MOST_SHORTENED = 4
MOST_RUNS = 3
SHORTEST_IN_OTHER_TEXT = 4  # A shorter word of another language may spell a known one by chance.
RUN_TOGETHER = 12  # An unknown word of so many letters may be several.
LONGEST_TOKEN = 3 * LONGEST_WORD


@dataclass(frozen=True)
class Speller:
    """It prefers the words that its vocabulary knows. With an empty one, the rules of `fold_lookalikes` decide.

    Attributes:
        corrects_typos: whether an unknown word gives way to a known one that is one typo from it.
    """

    vocabulary: Vocabulary
    corrects_typos: bool = False

    def plain(self, token: str, context: Context) -> str:
        """For what stands between two spaces."""
        if len(token) > LONGEST_TOKEN:
            return WORD.sub(lambda part: self._part(part[0], context), token.replace("_", " "))
        found = WITHIN_PUNCTUATION.fullmatch(token)
        core = found["core"]
        if (
            core
            and context.has_signs_for_letters
            and (meant := _with_signs_as_letters(core).lower()) in self.vocabulary
        ):
            return found["before"] + meant + found["after"]
        if not core or core.lower() in self.vocabulary:
            return token
        if not self.vocabulary:
            return found["before"] + self._guessed(core, context) + found["after"]
        if known := self._known_form(core, context):
            return found["before"] + known + found["after"]
        if found["before"] == "(" and (known := self._known_form("(" + core, context)):
            return known + found["after"]
        if context.has_signs_for_letters and not _is_mostly_digits(core):
            core = _with_signs_as_letters(core)
        core = WORD.sub(lambda part: self._part(part[0], context), core.replace("_", " "))
        return found["before"] + core + found["after"]

    def parted(self, letters: str) -> str:
        """Letters that were spelled out, as the words that they make."""
        if not self.vocabulary or letters.lower() in self.vocabulary or UNSPACED_LETTER.search(letters):
            return letters
        return " ".join(self.vocabulary.segmented((letters if is_native(letters) else _in_latin(letters)).lower()))

    def _part(self, word: str, context: Context) -> str:
        """For a run of letters and digits."""
        if word.lower() in self.vocabulary or (UNSPACED_LETTER.search(word) and not LATIN.search(word)):
            return word
        if len(word) > LONGEST_TOKEN:
            return self.parted(word) if self.vocabulary else word
        if not self.vocabulary:
            return self._guessed(word, context)
        if known := self._known_form(word, context):
            return known
        if _is_in_own_script(word, context):
            return _folded_if_disguised(word)
        latin = word if has_plain_letters(word) and not context.is_restyled else _in_latin(word)
        if self.corrects_typos and latin.isalpha() and (near := self.vocabulary.corrected(_in_latin(word).lower())):
            return near
        if len(latin) >= RUN_TOGETHER and latin.isalpha():
            words = self.vocabulary.segmented(latin.lower())
            if all(each in self.vocabulary for each in words) and len(latin) >= 3.3 * len(words):
                return " ".join(words)
        return latin

    def _known_form(self, word: str, context: Context) -> str | None:
        vocabulary = self.vocabulary
        if _is_in_own_script(word, context):
            if (own := folded_word(word, is_latin_text=False)) in vocabulary:
                return own
            if not context.is_latin and len(word) < SHORTEST_IN_OTHER_TEXT:
                return None
        if context.has_accents and len(word) < SHORTEST_IN_OTHER_TEXT and word.isalpha() and has_plain_letters(word):
            return None
        if _means_a_number(word, context) or self._is_plain_compound(word):
            return None
        spellings = list(itertools.islice(_spellings(word), MOST_SPELLINGS))
        shortened = (short for each in spellings[:MOST_SHORTENED] for short in _with_shorter_runs(each))
        known = vocabulary.likeliest(spellings) or vocabulary.likeliest(shortened)
        if known is None and self.corrects_typos and "*" in word:
            return vocabulary.corrected(word.lower())
        return known

    def _is_plain_compound(self, word: str) -> bool:
        """Short words with a sign between them, as in "me.i", spell a third by chance."""
        parts = SEPARATOR.split(word.lower())
        return len(parts) == 2 and len(word) <= 4 and all(part in self.vocabulary for part in parts)

    def _guessed(self, word: str, context: Context) -> str:
        """With no vocabulary to ask."""
        if _is_in_own_script(word, context):
            return _folded_if_disguised(word)
        if context.has_accents and has_plain_letters(word):
            return word
        latin = _in_latin(word)
        if _means_a_number(latin, context) or TWO_WORDS.fullmatch(latin):
            return latin
        if context.has_signs_for_letters and not LONG_NUMBER.search(latin):
            latin = _with_signs_as_letters(latin)
        return _folded_if_disguised(latin, is_latin_text=True)


def _means_a_number(word: str, context: Context) -> bool:
    if context.has_signs_for_letters:
        return bool(LONG_NUMBER.fullmatch(word))
    return bool(AMOUNT.fullmatch(word.lower())) or not any(each.isalpha() or each > "\u00ff" for each in word)


def _is_mostly_digits(word: str) -> bool:
    return sum(map(str.isalpha, word)) < 2 and any(map(str.isdigit, word))


def _with_signs_as_letters(word: str) -> str:
    return "".join(each if each.isalpha() else _letters_for(each)[:1] or each for each in word)


def _is_in_own_script(word: str, context: Context) -> bool:
    if word.isascii() or not OTHER_LETTER.search(word):
        return False
    if not context.is_latin:
        return True
    return is_native(word) and not (context.is_restyled and all(map(latin_twins, OTHER_LETTER.findall(word))))


def _folded_if_disguised(word: str, is_latin_text: bool = False) -> str:
    """A plain word keeps its capitals."""
    folded = folded_word(word, is_latin_text)
    return word if folded == word.lower() else folded


def _in_latin(word: str) -> str:
    return "".join(each if each.isascii() or not each.isalpha() else latin_twins(each)[:1] or each for each in word)


def _letters_for(sign: str) -> str:
    return LETTERS_OF.get(sign, "") if sign.isascii() else latin_twins(sign)


def _spellings(word: str) -> Iterator[str]:
    """Each way to read its odd characters as letters, and its signs as separators. Equal characters are read alike."""
    odd = [each for each in dict.fromkeys(word) if each == "I" or not (each.isascii() and each.isalpha())]
    choices = [_readings_of(each) for each in odd]
    # The likeliest readings of all come first, and then those that differ from them in one character.
    usual = [each[0] for each in choices]
    near = [[*usual[:at], other, *usual[at + 1 :]] for at, each in enumerate(choices) for other in each[1:]]
    for chosen in itertools.chain([usual], near, itertools.product(*choices)):
        yield word.translate(dict(zip(map(ord, odd), chosen, strict=True))).lower()


def _readings_of(character: str) -> list[str]:
    return [*_letters_for(character), "" if SEPARATOR.match(character) else character]


def _with_shorter_runs(word: str) -> Iterator[str]:
    runs = list(RUN.finditer(word))
    if not 0 < len(runs) <= MOST_RUNS:
        return
    for lengths in itertools.product((2, 1), repeat=len(runs)):
        shorter = word
        for run, length in reversed(list(zip(runs, lengths, strict=True))):
            shorter = shorter[: run.start()] + run[1] * length + shorter[run.end() :]
        yield shorter
