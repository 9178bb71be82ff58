"""How much of a text a model reads."""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from sparring_nlp.data.texts import Example, fields_of
from sparring_nlp.data.word_breaks import breaks_at_spaces, from_first_break, up_to_last_break

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

Tokens = dict[str, list[list[int]]]
"""By the name of a model's input, a list of ids for each example."""

UNSETTLED_TOKENS = 12  # At the end of part of a text, so many may change with what follows. Seldom more.
TOKENS_PER_EDIT = 8  # An edit that shortens a word seldom brings more than these into the window.
UNKNOWN_LETTER = "\U00010000"  # WordPiece turns a whole word into one token if it holds a letter such as this.
STEPS = 32  # A span is found to within one of so many parts of its length.


@dataclass(frozen=True)
class Window:
    """A tokenizer, and the number of tokens at which it cuts an example."""

    tokenizer: "PreTrainedTokenizerBase"
    length: int

    def tokens(self, columns: Sequence[Sequence[str]], pad_id: int) -> Tokens:
        """With no padding, and no attention mask."""
        given = self.tokenizer(*columns, truncation=True, max_length=self.length, return_attention_mask=False)
        tokens = dict(given)
        if all(tokens["input_ids"]):
            return tokens
        # A tokenizer that adds no special tokens gives nothing for no text.
        return {name: [row or [pad_id if name == "input_ids" else 0] for row in rows] for name, rows in tokens.items()}

    def pieces(self, texts: list[str]) -> list[list[int]]:
        """The ids of each text alone. For a word or two, the tokenizer's own wrapping takes most of the time."""
        backend = getattr(self.tokenizer, "backend_tokenizer", None)
        if backend is None:
            return self.tokenizer(texts, add_special_tokens=False)["input_ids"] if texts else []
        backend.no_padding()  # Each call of the tokenizer sets this afresh.
        return [encoding.ids for encoding in backend.encode_batch_fast(texts, add_special_tokens=False)]

    def count_longer(self, columns: Sequence[Sequence[str]]) -> int:
        """How many of these examples are cut."""
        tokens = self.tokenizer(*columns, truncation=True, max_length=self.length + 1)
        return sum(len(ids) > self.length for ids in tokens["input_ids"])

    def spans(self, example: Example, edits: int) -> list[range]:
        """For each text of an example, the characters that are read, or that so many edits could bring into view."""
        fields = fields_of(example)
        spare = UNSETTLED_TOKENS + TOKENS_PER_EDIT * edits
        needed = [self.length + spare] * len(fields)
        if len(fields) == 2 and min(map(len, fields)) > self.length // 2:
            first, second = self._counts(fields)
            needed[0 if first <= second else 1] = self.length // 2 + spare  # The shorter gets at most half.
        return [self._span(text, count) for text, count in zip(fields, needed, strict=True)]

    def is_filled_by(self, examples: Sequence[Example], field: int) -> bool:
        """Whether each is sure to have the same tokens, whatever were added to that text of it at its unread end."""
        if not self._breaks_at_spaces:
            return False
        columns = list(zip(*map(fields_of, examples), strict=True))
        settled = from_first_break if self._keeps_the_end else up_to_last_break
        counts = self._counts([settled(text) for text in columns[field]])
        others = self._counts(columns[1 - field]) if len(columns) == 2 else [0] * len(examples)
        return all(count > max(self.length, other) for count, other in zip(counts, others, strict=True))

    @cached_property
    def _breaks_at_spaces(self) -> bool:
        return breaks_at_spaces(self.tokenizer)

    @property
    def _keeps_the_end(self) -> bool:
        return self.tokenizer.truncation_side == "left"

    def _counts(self, texts: Sequence[str]) -> list[int]:
        tokens = self.tokenizer(list(texts), add_special_tokens=False, return_attention_mask=False, verbose=False)
        return [len(ids) for ids in tokens["input_ids"]]

    def _likely_counts(self, parts: Sequence[str]) -> list[int]:
        """The tokens that parts of texts keep, even if the word that is cut in two goes on badly."""
        return self._counts([UNKNOWN_LETTER + each if self._keeps_the_end else each + UNKNOWN_LETTER for each in parts])

    def _span(self, text: str, needed: int) -> range:
        """The least part of a text that gives so many tokens, or all of it."""

        def part(size: int) -> range:
            return range(len(text) - size, len(text)) if self._keeps_the_end else range(size)

        def tokens_in(size: int) -> int:
            span = part(size)
            return self._likely_counts([text[span.start : span.stop]])[0]

        size = needed
        while size < len(text) and tokens_in(size) < needed:
            size *= 4
        if size >= len(text) and (len(text) <= needed or tokens_in(len(text)) < needed):
            return range(len(text))
        size = min(size, len(text))
        sizes = [size * step // STEPS for step in range(1, STEPS + 1)]
        return part(sizes[bisect.bisect_left(sizes, needed, hi=STEPS - 1, key=tokens_in)])
