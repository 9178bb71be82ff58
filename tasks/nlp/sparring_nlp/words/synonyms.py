"""A list of synonyms: reading it, and finding its entries in a text. An entry may be a phrase, in any script."""

import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from sparring.core.errors import UsageError, first_line, require
from sparring_nlp.words.scripts import PIECES

GivenSynonyms = Mapping[str, Iterable[str]] | Iterable[Iterable[str]] | str | PathLike[str]

PLAIN_SIGNS = str.maketrans("’‘‐‑", "''--")
BETWEEN_ENTRIES = "[,;\t，、；]"
ONE_WAY = r"=>|[=：]|(?<!\d):|:(?!\d)"  # Not the colon in 10:30.
LARGE_GROUP = 200


class Swap(NamedTuple):
    """Each of `sources` may give way to any of `targets`. In a group, the two are one list."""

    sources: Sequence[str]
    targets: Sequence[str]


@lru_cache(1 << 16)
def listed_as(entry: str) -> str:
    """An entry's key, whatever its case, its spacing, its style of apostrophe, and the encoding of its accents."""
    return " ".join(unicodedata.normalize("NFC", entry.casefold()).translate(PLAIN_SIGNS).split())


class Synonyms(Mapping[str, list[str]]):
    """From an entry's key to what may replace it. A group is held once, and not once for each of its words."""

    def __init__(self, swaps: Iterable[Swap]) -> None:
        self._groups: dict[str, list[dict[str, str]]] = {}  # Each group maps its entries to their keys.
        for sources, targets in swaps:
            for entry in (*sources, *targets):
                require(isinstance(entry, str), f"Synonyms must be words, and {entry!r} is not one.")
            group = {target: listed_as(target) for target in targets}
            keys = set(group.values())
            for key in dict.fromkeys(map(listed_as, sources)):
                has_others = len(keys) > (key in keys)
                if key and has_others:
                    self._groups.setdefault(key, []).append(group)
        require(self._groups, "The list of synonyms is empty. Write a group on each line, such as: big, large, huge")

    def __getitem__(self, key: str) -> list[str]:
        return _others(key, self._groups[key])

    def __contains__(self, key: object) -> bool:
        return key in self._groups

    def __iter__(self) -> Iterator[str]:
        return iter(self._groups)

    def __len__(self) -> int:
        return len(self._groups)

    def __repr__(self) -> str:
        return f"<synonyms of {len(self):,} entries>"

    @cached_property
    def _beginnings(self) -> set[str]:
        """Of the keys, up to the end of each of their pieces."""
        return {key[: piece.end()].rstrip() for key in self for piece in PIECES.finditer(key)}

    @cached_property
    def has_phrases(self) -> bool:
        """Whether any entry is more than one run of letters."""
        return any(PIECES.fullmatch(key) is None or not key[0].isalpha() for key in self)

    def ends_of_entries(self, text: str, start: int) -> Iterator[int]:
        """Where each entry ends that begins at this piece of the text. None cuts a word or a number in two."""
        if text[start].isspace() or _inside_number(text, start):
            return
        for piece in PIECES.finditer(text, start):
            if piece[0].isspace():
                continue
            key = listed_as(text[start : piece.end()])
            if key not in self._beginnings:
                return
            if key in self and not _inside_number(text, piece.end()):
                yield piece.end()

    def canonical(self) -> bytes:
        """For a checksum: each entry's synonyms, however they were grouped. A large group is written only once."""
        large = {id(group): group for key in sorted(self) for group in self._groups[key] if len(group) > LARGE_GROUP}
        numbers = {identity: number for number, identity in enumerate(large)}
        written = {}
        for key, groups in self._groups.items():
            small = [group for group in groups if id(group) not in large]
            written[key] = [*_others(key, small), *(numbers[id(group)] for group in groups if id(group) in large)]
        parts = [written, *map(sorted, large.values())]
        return "".join(json.dumps(part, sort_keys=True) for part in parts).encode()


def _others(key: str, groups: list[dict[str, str]]) -> list[str]:
    return list(dict.fromkeys(entry for group in groups for entry, its_key in group.items() if its_key != key))


def _inside_number(text: str, at: int) -> bool:
    return 0 < at < len(text) and text[at - 1 : at + 1].isdecimal()


def read_synonyms(given: GivenSynonyms, *, phrases: bool = True) -> Synonyms:
    """From any of the forms that `TextThreat` takes. Without `phrases`, spaces part the entries of a one-way line."""
    if isinstance(given, Synonyms):
        return given
    if isinstance(given, str | PathLike):
        return Synonyms(_swap_on(line, phrases) for line in _lines_of(Path(given)))
    if isinstance(given, Mapping):
        return Synonyms(Swap([word], [each] if isinstance(each, str) else list(each)) for word, each in given.items())
    groups = (_entries(group) if isinstance(group, str) else list(group) for group in given)
    return Synonyms(Swap(group, group) for group in groups)


def _lines_of(path: Path) -> list[str]:
    require(path.is_file(), f"There is no file of synonyms {path}. Check the path.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeError as error:
        raise UsageError(f"{path} is not text in UTF-8 ({first_line(error)}). Save it as that.") from error
    require("\0" not in text, f"{path} is not text in UTF-8. Save it as that.")
    return [line.partition("#")[0] for line in text.splitlines()]


def _swap_on(line: str, phrases: bool) -> Swap:
    sides = re.split(ONE_WAY, line, maxsplit=1)
    if len(sides) == 1:
        group = _entries(line)
        return Swap(group, group)
    return Swap(_entries(sides[0], keep_spaces=phrases), _entries(sides[1], keep_spaces=phrases))


def _entries(line: str, keep_spaces: bool = False) -> list[str]:
    """Apart by commas, semicolons or tabs; or where there are none, by spaces."""
    parts = re.split(BETWEEN_ENTRIES, line) if keep_spaces or re.search(BETWEEN_ENTRIES, line) else line.split()
    return [entry for part in parts if (entry := part.strip(" \u00a0\u3000\"'[]{}"))]
