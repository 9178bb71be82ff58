"""Tokenised text, stored without padding. Each batch is padded to its own longest example."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sparring.core.batches import Strings
from sparring.core.examples import Examples, checksum, digests_of_bytes

CHUNK = 10_000


def encoded(tokenizer: Any, columns: Sequence[list[str]], max_length: int, pad_id: int) -> dict[str, list[list[int]]]:
    """With no padding, and no attention mask."""
    tokens = dict(tokenizer(*columns, truncation=True, max_length=max_length, return_attention_mask=False))
    if all(tokens["input_ids"]):
        return tokens
    # A tokenizer that adds no special tokens gives nothing for no text.
    return {name: [row or [pad_id * (name == "input_ids")] for row in rows] for name, rows in tokens.items()}


class Written(Examples):
    """Texts as strings, which a batch holds under "text".

    Args:
        columns: one sequence of texts, or the two of a pair.
        numbering: the model's number for each class number in `labels`, if they differ.
    """

    def __init__(self, columns: Sequence[Sequence[str]], labels: Tensor, numbering: Tensor | None = None) -> None:
        self.columns, self._given_labels = [list(column) for column in columns], labels
        self.labels = labels if numbering is None else numbering[labels]

    def inputs(self, rows: Tensor) -> dict[str, Any]:
        first, *second = self.columns
        return {"text": Strings((first[row], second[0][row]) if second else first[row] for row in rows.tolist())}

    def digests(self) -> np.ndarray:
        return digests_of_bytes("\0".join(row).encode(errors="replace") for row in zip(*self.columns, strict=True))

    def fingerprint(self) -> str:
        """Of the data as given, not of its tokens, so that runs of different models are known to share a test set."""
        return checksum([*("\0".join(column).encode(errors="replace") for column in self.columns), self._given_labels])


class Tokenised(Written):
    """Texts as token ids.

    Args:
        pad_id: the one that the model expects, if that is not the tokenizer's.
        with_text: batches also hold the strings.
    """

    lengths: Tensor

    def __init__(
        self,
        tokenizer: Any,
        columns: Sequence[Sequence[str]],
        labels: Tensor,
        max_length: int,
        pad_id: int | None = None,
        numbering: Tensor | None = None,
        with_text: bool = False,
    ) -> None:
        super().__init__(columns, labels, numbering)
        self.with_text = with_text
        self.pad_id = (tokenizer.pad_token_id or 0) if pad_id is None else pad_id
        self.truncated = 0
        lengths: list[int] = []
        parts: dict[str, list[np.ndarray]] = {}
        for start in range(0, len(labels), CHUNK):
            chunk = [column[start : start + CHUNK] for column in self.columns]
            tokens = encoded(tokenizer, chunk, max_length, self.pad_id)
            if full := [row for row, ids in enumerate(tokens["input_ids"]) if len(ids) == max_length]:
                longer = tokenizer(
                    *([part[row] for row in full] for part in chunk), truncation=True, max_length=max_length + 1
                )
                self.truncated += sum(len(ids) > max_length for ids in longer["input_ids"])
            lengths += map(len, tokens["input_ids"])
            for name, rows in tokens.items():
                parts.setdefault(name, []).append(np.fromiter(itertools.chain.from_iterable(rows), np.int32))
        self.tokens = {name: torch.from_numpy(np.concatenate(arrays)) for name, arrays in parts.items()}
        self.lengths = torch.tensor(lengths)
        self.starts = self.lengths.cumsum(0) - self.lengths

    def inputs(self, rows: Tensor) -> dict[str, Any]:
        offsets = torch.arange(int(self.lengths[rows].max()))
        real = offsets < self.lengths[rows, None]
        positions = (self.starts[rows, None] + offsets) * real
        padded = {
            name: torch.where(real, tokens[positions].long(), self.pad_id if name == "input_ids" else 0)
            for name, tokens in self.tokens.items()
        }
        return padded | {"attention_mask": real.long()} | (super().inputs(rows) if self.with_text else {})


def pad_id_of(model: Any) -> int | None:
    return getattr(model.config, "pad_token_id", None)


def longest_input(model: Any, tokenizer: Any) -> int:
    """In tokens. Models with relative positions state no limit, or a negative one."""
    positions = getattr(model.config, "max_position_embeddings", None) or -1
    return min(tokenizer.model_max_length, positions if positions > 0 else 10**9)


def texts_of(tokenizer: Any, tokens: dict[str, Tensor]) -> list[Any]:
    """What a batch's rows decode to: strings, or pairs of them. Special tokens part the two of a pair."""
    special = {*tokenizer.all_special_ids} - {tokenizer.unk_token_id}
    real = tokens.get("attention_mask", torch.ones_like(tokens["input_ids"])).bool()
    rows = []
    for ids, mask in zip(tokens["input_ids"].cpu(), real.cpu(), strict=True):
        runs = itertools.groupby(ids[mask].tolist(), special.__contains__)
        rows.append([tokenizer.decode(list(run)) for is_special, run in runs if not is_special] or [""])
    if max(map(len, rows)) == 1:
        return [row[0] for row in rows]
    return [(row[0], " ".join(row[1:])) for row in rows]
