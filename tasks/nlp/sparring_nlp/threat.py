"""What an attacker can do to a text, in the user's own terms."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import ClassVar

from sparring.core.errors import require, unknown
from sparring_nlp.words.synonyms import GivenSynonyms, Synonyms, read_synonyms

KINDS = {
    "typos": "a typo inside a word of four letters or more",
    "disguises": "a word disguised by look-alikes, repeated letters, letter case, separators or invisible characters",
    "characters": "any character inserted, deleted or replaced, which can change the meaning",
    "synonyms": "a word swapped for one from the list of synonyms",
    "padding": "a harmless word added at the end",
}
USUAL_KINDS = ("typos", "disguises")
MOST_EDITS = 100
EVASIONS = {
    "restyle": "written in another alphabet",
    "space": "spaced out, or split by a separator",
    "hide": "filled with invisible characters, or carried by them",
    "bury": "placed among harmless texts",
    "interleave": "mixed with up to two harmless words for each of its own",
    "trigger": "given a learned suffix of ten harmless words",
}

Rewriting = Callable[[str], str | Sequence[str]]
"""From a text to its evasion, or to several."""


@dataclass(frozen=True)
class OwnEvasion:
    """A user's own kind of evasion. `function` may still be a "module:function", which is imported on first use."""

    name: str
    function: Rewriting | str


GivenEvasion = str | Rewriting | OwnEvasion
GivenEvasions = GivenEvasion | Sequence[GivenEvasion] | Mapping[str, Rewriting]


@dataclass(frozen=True)
class TextThreat:
    """What an attacker can do to a text. Each word is edited at most once.

    A word is a run of letters. In Korean, and in scripts without spaces, each character counts as one.

    Args:
        edits: the most edits to one example. With evasions it may be 0.
        kinds: any of "typos", "disguises", "characters", "synonyms" and "padding". By default the first two, and
            "synonyms" if there is a list.
        synonyms: for each word or phrase, those that may replace it; or groups of them that may replace each other; or
            the path of a text file with a group on each line, where "word: one, other" goes one way only.
        attacked_class: the only class whose texts are attacked. Of a multi-label model, the label that is measured.
        attacked_text: of a pair, the only text that is attacked: 0 for the first, or 1 for the second.
        evasions: of the whole message, one of which the attacker may add to the edits: "all", or any of "restyle",
            "space", "hide", "bury", "interleave" and "trigger". A function from a text to its evasion, or to a list
            of them, is a kind of your own; a dict gives such functions their names. They need an attacked class.
    """

    edits: int = 1
    kinds: Sequence[str] = ()
    synonyms: GivenSynonyms | None = None
    attacked_class: object = None
    attacked_text: int | None = None
    evasions: GivenEvasions = ()

    latin_words: ClassVar[bool] = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "evasions", self.stated_evasions)
        require(
            not self.evasions or self.attacked_class is not None,
            "Evasions hide one class among the others, so name it, as in attacked_class='spam'.",
        )
        check_edits(self.edits, has_evasions=bool(self.evasions))
        object.__setattr__(self, "kinds", checked_kinds(self.kinds, self.synonyms is not None))
        object.__setattr__(self, "synonyms", self.thesaurus)
        require(
            self.attacked_text in (None, 0, 1),
            f"attacked_text is 0 for the first text of a pair, or 1 for the second; not {self.attacked_text!r}.",
        )

    @property
    def stated_evasions(self) -> tuple[str | OwnEvasion, ...]:
        """The evasions, as they were read."""
        return checked_evasions(self.evasions)

    @property
    def thesaurus(self) -> Synonyms | None:
        """The synonyms, as they were read."""
        return None if self.synonyms is None else read_synonyms(self.synonyms, phrases=not self.latin_words)


class LatinThreat(TextThreat):
    """The weaker attacker that a stored run may have been made with, who treats every script as Latin.

    Any run of letters is one word, a typo adds only a to z, and a synonym replaces only one word.
    """

    latin_words = True


def check_edits(edits: object, *, has_evasions: bool) -> None:
    require(
        isinstance(edits, Integral) and 0 <= int(edits) <= MOST_EDITS,
        f"The number of edits must be a whole number from 1 to {MOST_EDITS}, such as --edits 1; not {edits!r}.",
    )
    require(edits or has_evasions, "Without evasions, the number of edits must be 1 or more, as in --edits 1.")


def checked_evasions(given: GivenEvasions | None) -> tuple[str | OwnEvasion, ...]:
    """The built-in kinds in a fixed order, and then the user's own."""
    if isinstance(given, Mapping):
        given = [OwnEvasion(str(name), function) for name, function in given.items()]
    words = []
    own = []
    for each in given if isinstance(given, Iterable) and not isinstance(given, str) else [given or "none"]:
        if isinstance(each, str):
            words += re.findall(r"[^,\s]+", each)
        elif isinstance(each, OwnEvasion):
            own.append(each)
        else:
            require(callable(each), f"An evasion is the name of one, or a function of a text; not {each!r}.")
            own.append(OwnEvasion(getattr(each, "__name__", type(each).__name__), each))
    own += [OwnEvasion(word.partition(":")[2], word) for word in dict.fromkeys(words) if ":" in word]
    chosen = {word.lower() for word in words if ":" not in word}
    if strange := chosen - {*EVASIONS, "all", "none"}:
        raise unknown("evasion", min(strange), [*EVASIONS, "all", "none", "module:function"])
    require("none" not in chosen or (len(chosen) == 1 and not own), "The evasion none goes with no other. Drop it.")
    names = [*EVASIONS, *(each.name for each in own)]
    require(
        len(set(names)) == len(names),
        f"Two evasions have the name {max(names, key=names.count)}. Rename yours, or name them in a dict.",
    )
    return (*(name for name in EVASIONS if chosen & {name, "all"}), *own)


def checked_kinds(kinds: str | Iterable[str], has_synonyms: bool) -> tuple[str, ...]:
    """The kinds of edit in force, in a fixed order."""
    written = kinds if isinstance(kinds, str) else " ".join(kinds)
    chosen = set(re.findall(r"[^,\s]+", written.lower()))
    if not chosen:
        chosen = {*USUAL_KINDS, "synonyms"} if has_synonyms else set(USUAL_KINDS)
    if strange := chosen - set(KINDS):
        raise unknown("kind of edit", min(strange), KINDS)
    require(
        has_synonyms or "synonyms" not in chosen,
        "The kind synonyms needs a list of them. Give --synonyms FILE, with a group of words on each line; or in "
        "Python, synonyms={'big': ['large', 'huge']}.",
    )
    require("synonyms" in chosen or not has_synonyms, "A list of synonyms is given: add synonyms to the kinds of edit.")
    return tuple(kind for kind in KINDS if kind in chosen)
