"""What an evasion does to a message, in a form that edits can be made within."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sparring_nlp.data.texts import Example, fields_of
from sparring_nlp.edits.neighbours import Edit, Neighbours
from sparring_nlp.evasions.spellings import PLAIN, Spelling

ADDITION, EDIT, LAST_ADDITION = range(3)  # Their order, at one place in a text.


class _Splice(NamedTuple):
    start: int
    order: int
    end: int
    new: str


@dataclass(frozen=True)
class Message:
    """An example, and the one of its texts that evasions change."""

    example: Example
    field: int

    @classmethod
    def of(cls, example: Example, attacked_text: int | None) -> "Message":
        """Of a pair, the attacked text, or else the longer."""
        lengths = [len(text) for text in fields_of(example)]
        return cls(example, lengths.index(max(lengths)) if attacked_text is None else attacked_text)

    @property
    def text(self) -> str:
        return fields_of(self.example)[self.field]

    def with_text(self, text: str, within: Example | None = None) -> Example:
        """The example, or another of its shape, with that text in this one's place."""
        if isinstance(self.example, str):
            return text
        fields = fields_of(within or self.example)
        return (*fields[: self.field], text, *fields[self.field + 1 :])


@dataclass(frozen=True, kw_only=True)
class Frame:
    """One evasion of one text.

    Attributes:
        before: the harmless texts that come first.
        additions: the harmless words or texts that follow so many of the text's characters.
        rewritten: what a function of the user's own made of the text.
    """

    spelling: Spelling = PLAIN
    before: Sequence[str] = ()
    additions: Mapping[int, Sequence[str]] = field(default_factory=dict)
    rewritten: str | None = None

    def written(self, text: str) -> str:
        return self._spliced(text, []) if self.rewritten is None else self.rewritten

    def edited(self, around: Neighbours, field: int, edits: Iterable[Edit]) -> str:
        """That text of an example, with those of the edits that fall in it."""
        splices = []
        for number, change in sorted(edits):
            site = around.sites[number]
            if site.field == field:
                splices.append(_Splice(site.start, EDIT, site.end, change.made_to(site.text)))
        return self._spliced(around.fields[field], splices)

    def _spliced(self, text: str, edits: list[_Splice]) -> str:
        additions = [
            _Splice(at, order_of_addition(at, text), at, "".join(f" {each}" for each in added))
            for at, added in self.additions.items()
        ]
        parts = [f"{each} " for each in self.before]
        done = 0
        for splice in sorted([*additions, *edits], key=lambda splice: (splice.start, splice.order)):
            if splice.start >= done:  # An edit of a whole phrase leaves no room within it.
                parts += [text[done : splice.start], splice.new]
                done = splice.end
        return self.spelling.written("".join(parts) + text[done:])


def order_of_addition(at: int, text: str) -> int:
    return LAST_ADDITION if at == len(text) else ADDITION


class Framed(Neighbours):
    """The edits of an example, each seen through an evasion. Those of a user's own evasion are made to its result."""

    def __init__(self, plain: Neighbours, message: Message, frame: Frame) -> None:
        if frame.rewritten is None:
            super().__init__(plain.example, plain.threat, plain.edits, plain.spans)
        else:
            super().__init__(message.with_text(frame.rewritten), plain.threat, plain.edits)
        self.message = message
        self.frame = frame

    def applied(self, edits: Iterable[Edit]) -> Example:
        edits = list(edits)
        text = self.frame.edited(self, self.message.field, edits)
        return text if isinstance(self.example, str) else self.message.with_text(text, super().applied(edits))

    def as_read(self, edits: Iterable[Edit]) -> Example:
        return self.applied(edits)
