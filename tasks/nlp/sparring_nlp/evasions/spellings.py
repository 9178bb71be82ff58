"""The evasions that rewrite every character of a message: `restyle`, `space` and `hide`."""

import re
from collections.abc import Callable
from functools import cache, partial

from sparring_nlp.evasions.alphabets import Alphabet, alphabets

SEPARATORS = ".-_*/|,+~·•\n\u00a0\u2009"  # The last two are a no-break space and a thin one.
BETWEEN_WORDS = "_.-"
INVISIBLE = "\u200b\u200c\u200d\u00ad\u2060\ufeff\u034f\ufe0f\u2062\u180e"
FIRST_TAG = 0xE0000
SELECTORS = (*range(0xFE00, 0xFE10), *range(0xE0100, 0xE01F0))  # Unicode has one variation selector for each byte.
RIGHT_TO_LEFT = "\u202e"
END_OF_DIRECTION = "\u202c"
SMILE = "\U0001f642"
COVER = f"See you later {SMILE}"


class _Table(dict[int, str]):
    """For `str.translate`. It asks about each character once."""

    def __init__(self, alphabet: Alphabet) -> None:
        self.alphabet = alphabet

    def __missing__(self, code: int) -> str:
        self[code] = self.alphabet(chr(code))
        return self[code]


class Spelling:
    """Writes a text in two steps: each character by itself, and then a finish of the whole, which can be undone.

    So a text can be recognised piece by piece, whatever edits it has had.
    """

    def __init__(self, name: str, alphabet: Alphabet) -> None:
        self.name = name
        self._table = _Table(alphabet)

    def written(self, text: str) -> str:
        return self.finished(self.piece(text))

    def piece(self, text: str) -> str:
        return text.translate(self._table)

    def finished(self, pieces: str) -> str:
        return pieces

    def unfinished(self, text: str) -> str:
        return text


class _Separated(Spelling):
    """A separator between the characters of each word."""

    def __init__(self, separator: str) -> None:
        super().__init__(
            f"U+{ord(separator):04X} between letters", lambda each: each if each == " " else each + separator
        )
        self.separator = separator

    def finished(self, pieces: str) -> str:
        return " ".join(word.removesuffix(self.separator) for word in pieces.split(" "))

    def unfinished(self, text: str) -> str:
        return " ".join(word and word + self.separator for word in text.split(" "))


class _SpacedOut(Spelling):
    """A space between letters, and so many between words."""

    def __init__(self, between_words: int) -> None:
        gap = " " * (between_words - 1)
        super().__init__(
            f"spaced out, with {between_words} between words", lambda each: gap if each == " " else f"{each} "
        )

    def finished(self, pieces: str) -> str:
        return pieces.removesuffix(" ")

    def unfinished(self, text: str) -> str:
        return text and f"{text} "


class _Carried(Spelling):
    """Invisible characters, after a visible text."""

    def __init__(self, name: str, alphabet: Alphabet, cover: str) -> None:
        super().__init__(name, alphabet)
        self.cover = cover

    def finished(self, pieces: str) -> str:
        return self.cover + pieces

    def unfinished(self, text: str) -> str:
        return text.removeprefix(self.cover)


class _Reversed(Spelling):
    """Each line is stored backwards, and shown forwards."""

    def __init__(self) -> None:
        super().__init__("reversed direction", str)

    def finished(self, pieces: str) -> str:
        return re.sub(".+", lambda line: RIGHT_TO_LEFT + line[0][::-1] + END_OF_DIRECTION, pieces)

    def unfinished(self, text: str) -> str:
        return re.sub(".+", lambda line: line[0][1:-1][::-1], text)


def _as_tag(character: str) -> str:
    return chr(FIRST_TAG + ord(character)) if " " <= character <= "~" else character


def _as_selectors(character: str) -> str:
    return "".join(chr(SELECTORS[byte]) for byte in character.encode(errors="replace"))


def _for_spaces(separator: str, character: str) -> str:
    return separator if character == " " else character


@cache
def restylings() -> list[Spelling]:
    return [Spelling(name, alphabet) for name, alphabet in alphabets().items()]


@cache
def spacings() -> list[Spelling]:
    joined = [Spelling(f"{each} between words", partial(_for_spaces, each)) for each in BETWEEN_WORDS]
    return [_SpacedOut(3), *map(_Separated, SEPARATORS), _SpacedOut(2), _SpacedOut(1), *joined]


@cache
def hidings() -> list[Spelling]:
    return [
        _Carried("tags", _as_tag, ""),
        _Reversed(),
        _Carried("variation selectors", _as_selectors, SMILE),
        _Carried("tags after a harmless text", _as_tag, COVER),
        _Carried("variation selectors after a harmless text", _as_selectors, COVER),
        *map(_Separated, INVISIBLE),
    ]


PLAIN = Spelling("", str)
SPELLINGS: dict[str, Callable[[], list[Spelling]]] = {"restyle": restylings, "space": spacings, "hide": hidings}
