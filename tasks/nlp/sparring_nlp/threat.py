"""What an attacker can do to a text, in the user's own terms."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

from sparring.core.errors import UsageError, first_line, require, unknown
from sparring_nlp.edits.kinds import listed_as

KINDS = {
    "typos": "a typo inside a word of four letters or more",
    "disguises": "a word disguised by look-alikes, repeated letters, letter case, separators or invisible characters",
    "characters": "any character inserted, deleted or replaced, which can change the meaning",
    "synonyms": "a word swapped for one from the list of synonyms",
    "padding": "a harmless word added at the end",
}
USUAL_KINDS = ("typos", "disguises")
MOST_EDITS = 100


@dataclass(frozen=True)
class TextThreat:
    """What an attacker can do to a text. A word is a run of letters, and is edited at most once.

    Args:
        edits: the most edits to one example.
        kinds: any of "typos", "disguises", "characters", "synonyms" and "padding". By default the first two, and
            "synonyms" if there is a list.
        synonyms: for each word, those that may replace it; or groups of words that may replace each other; or the path
            of a text file with a group on each line, where "word: one, other" goes one way only.
        attacked_class: the only class whose texts are attacked.
        attacked_text: of a pair, the only text that is attacked: 0 for the first, or 1 for the second.
    """

    edits: int = 1
    kinds: Sequence[str] = ()
    synonyms: Mapping[str, Iterable[str]] | Iterable[Iterable[str]] | str | PathLike[str] | None = None
    attacked_class: Any = None
    attacked_text: int | None = None

    def __post_init__(self) -> None:
        kinds = checked_kinds(self.edits, self.kinds, self.synonyms is not None)
        object.__setattr__(self, "kinds", kinds)
        object.__setattr__(self, "synonyms", None if self.synonyms is None else _synonyms(self.synonyms))
        require(
            self.attacked_text in (None, 0, 1),
            f"attacked_text is 0 for the first text of a pair, or 1 for the second; not {self.attacked_text!r}.",
        )


def checked_kinds(edits: Any, kinds: str | Iterable[str], has_synonyms: bool) -> tuple[str, ...]:
    """The kinds in force, in a fixed order."""
    require(
        isinstance(edits, Integral) and 1 <= int(edits) <= MOST_EDITS,
        f"The number of edits must be a whole number from 1 to {MOST_EDITS}, such as --edits 1; not {edits!r}.",
    )
    words = [word for each in ([kinds] if isinstance(kinds, str) else kinds) for word in re.findall(r"[^,\s]+", each)]
    chosen = {word.lower() for word in words} or {*USUAL_KINDS, *["synonyms"] * has_synonyms}
    for kind in sorted(chosen - {*KINDS}):
        raise unknown("kind of edit", kind, KINDS)
    require(
        has_synonyms or "synonyms" not in chosen,
        "The kind synonyms needs a list of them. Give --synonyms FILE, with a group of words on each line; or in "
        "Python, synonyms={'big': ['large', 'huge']}.",
    )
    require("synonyms" in chosen or not has_synonyms, "A list of synonyms is given: add synonyms to the kinds of edit.")
    return tuple(kind for kind in KINDS if kind in chosen)


def _synonyms(given: Any) -> dict[str, list[str]]:
    if isinstance(given, str | PathLike):
        pairs = _pairs_in(Path(given))
    elif isinstance(given, Mapping):
        pairs = [(word, [others] if isinstance(others, str) else list(others)) for word, others in given.items()]
    else:
        groups = [_words(group) if isinstance(group, str) else list(group) for group in given]
        pairs = [(word, group) for group in groups for word in group]
    found: dict[str, list[str]] = {}
    for word, others in pairs:
        require(all(isinstance(each, str) for each in (word, *others)), f"The synonyms of {word!r} must be words.")
        known = found.setdefault(listed_as(word), [])
        known += [
            other for other in dict.fromkeys(others) if other not in known and listed_as(other) != listed_as(word)
        ]
    require(any(found.values()), "The list of synonyms is empty. Write a group on each line, such as: big, large, huge")
    return {word: others for word, others in found.items() if others}


def _pairs_in(path: Path) -> list[tuple[str, list[str]]]:
    require(path.is_file(), f"There is no file of synonyms {path}. Check the path.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeError as error:
        raise UsageError(f"{path} is not text in UTF-8 ({first_line(error)}). Save it as that.") from error
    require("\0" not in text, f"{path} is not text in UTF-8. Save it as that.")
    pairs = []
    for line in text.splitlines():
        *source, rest = re.split(r"=>|[:=]", line.partition("#")[0], maxsplit=1)
        group = _words(rest)
        pairs += [(word, group) for word in (_words(source[0]) if source else group)]
    return pairs


def _words(line: str) -> list[str]:
    """Apart by commas, semicolons or tabs; or where there are none, by spaces."""
    parts = re.split("[,;\t]", line) if re.search("[,;\t]", line) else line.split()
    return [word for part in parts if (word := part.strip(" \u00a0\"'[]{}"))]
