"""What an attacker can do to a text, in the user's own terms."""

import re
from collections.abc import Iterable, Sequence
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


@dataclass(frozen=True)
class TextThreat:
    """What an attacker can do to a text. Each word is edited at most once.

    A word is a run of letters. In Korean, and in scripts without spaces, each character counts as one.

    Args:
        edits: the most edits to one example.
        kinds: any of "typos", "disguises", "characters", "synonyms" and "padding". By default the first two, and
            "synonyms" if there is a list.
        synonyms: for each word or phrase, those that may replace it; or groups of them that may replace each other; or
            the path of a text file with a group on each line, where "word: one, other" goes one way only.
        attacked_class: the only class whose texts are attacked. Of a multi-label model, the label that is measured.
        attacked_text: of a pair, the only text that is attacked: 0 for the first, or 1 for the second.
    """

    edits: int = 1
    kinds: Sequence[str] = ()
    synonyms: GivenSynonyms | None = None
    attacked_class: object = None
    attacked_text: int | None = None

    latin_words: ClassVar[bool] = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "kinds", checked_kinds(self.edits, self.kinds, self.synonyms is not None))
        object.__setattr__(self, "synonyms", self.thesaurus)
        require(
            self.attacked_text in (None, 0, 1),
            f"attacked_text is 0 for the first text of a pair, or 1 for the second; not {self.attacked_text!r}.",
        )

    @property
    def thesaurus(self) -> Synonyms | None:
        """The synonyms, as they were read."""
        return None if self.synonyms is None else read_synonyms(self.synonyms, phrases=not self.latin_words)


class LatinThreat(TextThreat):
    """The weaker attacker that a stored run may have been made with, who treats every script as Latin.

    Any run of letters is one word, a typo adds only a to z, and a synonym replaces only one word.
    """

    latin_words = True


def checked_kinds(edits: object, kinds: str | Iterable[str], has_synonyms: bool) -> tuple[str, ...]:
    """The kinds in force, in a fixed order."""
    require(
        isinstance(edits, Integral) and 1 <= int(edits) <= MOST_EDITS,
        f"The number of edits must be a whole number from 1 to {MOST_EDITS}, such as --edits 1; not {edits!r}.",
    )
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
