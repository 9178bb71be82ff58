"""Where a text can be cut so that nothing on one side changes the tokens on the other.

Trying texts cannot show that: under BPE, one more digit at the start of a long number can change its last token. So a
tokenizer is accepted by the steps that it is made of.
"""

import json
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

BREAK = re.compile(r"(?<=\S) (?=\S)")
BY_CHARACTER = {"BertNormalizer", "Lowercase", "StripAccents", "NFC", "NFD", "NFKC", "NFKD"}
DROPPING_SPACES = {"BertPreTokenizer", "Whitespace", "WhitespaceSplit"}


def breaks_at_spaces(tokenizer: "PreTrainedTokenizerBase") -> bool:
    """Whether the tokens on each side of a `BREAK` are sure to be found apart, as BERT's and GPT-2's are."""
    backend = getattr(tokenizer, "backend_tokenizer", None)
    if backend is None or not type(tokenizer).__module__.startswith("transformers."):
        return False
    try:
        described = json.loads(backend.to_str())
    except Exception:  # It has a step that is written in Python. The library raises no narrower class.
        return False

    for token in described["added_tokens"]:
        is_normalised = token["normalized"] and backend.normalizer is not None
        spelling = backend.normalizer.normalize_str(token["content"]) if is_normalised else token["content"]
        if token["rstrip"] or re.search(r"\S\s|\s\S", spelling):  # It can take in the space at a break.
            return False

    normalisers = set(_names_of(described["normalizer"]))
    splitter = described["pre_tokenizer"] or {"type": None}
    if splitter["type"] == "ByteLevel":  # It keeps spaces, so no step may make or join them.
        return splitter["use_regex"] and normalisers <= {"NFC"}
    return splitter["type"] in DROPPING_SPACES and normalisers <= BY_CHARACTER


def _names_of(normaliser: dict[str, Any] | None) -> Iterator[str]:
    if normaliser is None:
        return
    if normaliser["type"] != "Sequence":
        yield normaliser["type"]
        return
    for step in normaliser["normalizers"]:
        yield from _names_of(step)


def up_to_last_break(text: str) -> str:
    found = BREAK.search(text[::-1])
    return text[: len(text) - found.end()] if found else ""


def from_first_break(text: str) -> str:
    found = BREAK.search(text)
    return text[found.start() :] if found else ""
