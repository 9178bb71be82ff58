"""Text that is spelled out, with a separator between its characters."""

from collections import Counter
from collections.abc import Callable

import regex

from sparring_nlp.guard.vocabulary import WORD, Vocabulary

_PART = r"[\p{L}\p{M}\p{N}]"
_GAP = r"[^\p{L}\p{M}\p{N}]"
LONE_CHARACTERS = regex.compile(rf"(?<!{_PART}){_PART}(?:{_GAP}++{_PART}(?!{_PART})){{2,}}")
GAP = regex.compile(f"{_GAP}+")
# Korean has many words of one syllable, so it is treated as numbers are.
LETTER = regex.compile(r"(?V1)[\p{L}--\p{Hangul}]")
END_OF_SENTENCE = regex.compile(r"(?<=[.,!?])(?=\p{L})")
LONG_TOKEN = regex.compile(r"(?<!\S)\S{16,}")
BEFORE_WORD = regex.compile(r"(?<=\S)[-._*~·•|+](?=\p{L})")
SURELY_FOR_SPACES = 4
SURELY_SPELLED = 3  # Separators. With two, as in "u r a", the letters must make a known word.
SURELY_A_SPELLED_NUMBER = 6


def joined(text: str, vocabulary: Vocabulary, parted: Callable[[str], str]) -> str:
    """With each run of lone characters closed up.

    Args:
        parted: puts spaces into letters that may be several words.
    """

    def closed_up(run: "regex.Match[str]") -> str:
        gaps = Counter(GAP.findall(run[0]))
        separator = max(gaps, key=lambda gap: (gaps[gap], -len(gap)))
        whole = GAP.sub(lambda gap: _without(separator, gap[0]), run[0])
        needed = SURELY_SPELLED if LETTER.search(whole) else SURELY_A_SPELLED_NUMBER
        is_word = whole.isalpha() and (whole.lower() in vocabulary if vocabulary else not separator.isspace())
        if gaps[separator] < needed and not is_word:
            return run[0]
        keeps_words_apart = sum(map(str.isspace, whole)) * 12 > len(whole)
        if keeps_words_apart:
            return whole
        return WORD.sub(lambda letters: parted(letters[0]), END_OF_SENTENCE.sub(" ", whole))

    return LONE_CHARACTERS.sub(closed_up, text)


def with_spaces(text: str) -> str:
    """In place of a sign that stands for them, as in claim_your_free_prize_now. An address keeps its signs."""

    def spaced(token: "regex.Match[str]") -> str:
        for sign, count in Counter(BEFORE_WORD.findall(token[0])).most_common(1):
            is_address = "://" in token[0][:10] and count < 2 * SURELY_FOR_SPACES
            if count >= SURELY_FOR_SPACES and not is_address:
                return token[0].replace(sign, " ")
        return token[0]

    return LONG_TOKEN.sub(spaced, text)


def _without(separator: str, gap: str) -> str:
    """What is left of the signs between two letters. They may have been spelled out too."""
    if gap == separator:
        return ""
    signs = gap[len(separator) :: len(separator) + 1]
    if separator.join(["", *signs, ""]) == gap:
        return signs
    if separator.isspace():
        return gap.replace(separator * 2, "\n").replace(separator, "") or " "
    return gap.replace(separator, "") or " "
