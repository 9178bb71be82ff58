"""Tokenised text, stored without padding. Each batch is padded to its own longest example."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sparring.core.examples import Examples, checksum, digests_of_bytes

CHUNK = 10_000


class Tokenised(Examples):
    """Texts as token ids.

    Args:
        columns: one sequence of texts, or the two of a pair.
        pad_id: the one that the model expects, if that is not the tokenizer's.
        numbering: the model's number for each class number in `labels`, if they differ.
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
    ) -> None:
        self.columns, self._given_labels = [list(column) for column in columns], labels
        self.labels = labels if numbering is None else numbering[labels]
        self.pad_id = (tokenizer.pad_token_id or 0) if pad_id is None else pad_id
        self.truncated = 0
        lengths: list[int] = []
        parts: dict[str, list[np.ndarray]] = {}
        for start in range(0, len(labels), CHUNK):
            chunk = [column[start : start + CHUNK] for column in self.columns]
            encoded = tokenizer(*chunk, truncation=True, max_length=max_length, return_attention_mask=False)
            if not all(encoded["input_ids"]):  # A tokenizer that adds no special tokens gives nothing for no text.
                encoded = {
                    name: [row or [self.pad_id * (name == "input_ids")] for row in rows]
                    for name, rows in encoded.items()
                }
            if full := [row for row, ids in enumerate(encoded["input_ids"]) if len(ids) == max_length]:
                longer = tokenizer(
                    *([part[row] for row in full] for part in chunk), truncation=True, max_length=max_length + 1
                )
                self.truncated += sum(len(ids) > max_length for ids in longer["input_ids"])
            lengths += map(len, encoded["input_ids"])
            for name, rows in encoded.items():
                parts.setdefault(name, []).append(np.fromiter(itertools.chain.from_iterable(rows), np.int32))
        self.tokens = {name: torch.from_numpy(np.concatenate(arrays)) for name, arrays in parts.items()}
        self.lengths = torch.tensor(lengths)
        self.starts = self.lengths.cumsum(0) - self.lengths

    def inputs(self, rows: Tensor) -> dict[str, Tensor]:
        offsets = torch.arange(int(self.lengths[rows].max()))
        real = offsets < self.lengths[rows, None]
        positions = (self.starts[rows, None] + offsets) * real
        padded = {
            name: torch.where(real, tokens[positions].long(), self.pad_id if name == "input_ids" else 0)
            for name, tokens in self.tokens.items()
        }
        return padded | {"attention_mask": real.long()}

    def digests(self) -> np.ndarray:
        return digests_of_bytes("\0".join(row).encode(errors="replace") for row in zip(*self.columns, strict=True))

    def fingerprint(self) -> str:
        """Of the data as given, not of its tokens, so that runs of different models are known to share a test set."""
        return checksum([*("\0".join(column).encode(errors="replace") for column in self.columns), self._given_labels])


def pad_id_of(model: Any) -> int | None:
    return getattr(model.config, "pad_token_id", None)


def longest_input(model: Any, tokenizer: Any) -> int:
    """In tokens. Models with relative positions state no limit, or a negative one."""
    positions = getattr(model.config, "max_position_embeddings", None) or -1
    return min(tokenizer.model_max_length, positions if positions > 0 else 10**9)
