"""Tokenised text, stored without padding. Each batch is padded to its own longest example."""

import itertools
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from sparring_nlp.data.texts import Example, Texts, Written
from sparring_nlp.data.window import Window

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

CHUNK = 10_000


class Tokenised(Written):
    """Texts as token ids.

    Args:
        pad_id: the one that the model expects, if that is not the tokenizer's.
        with_text: batches also hold the strings.

    Attributes:
        truncated: how many examples are longer than the window.
    """

    lengths: Tensor

    def __init__(self, texts: Texts, window: Window, pad_id: int | None = None, with_text: bool = False) -> None:
        super().__init__(texts)
        self.window = window
        self.with_text = with_text
        self.pad_id = (window.tokenizer.pad_token_id or 0) if pad_id is None else pad_id
        self.truncated = 0
        lengths: list[int] = []
        parts: dict[str, list[np.ndarray]] = {}
        for start in range(0, len(texts.labels), CHUNK):
            chunk = [list(column[start : start + CHUNK]) for column in texts.columns]
            tokens = window.tokens(chunk, self.pad_id)
            if full := [row for row, ids in enumerate(tokens["input_ids"]) if len(ids) == window.length]:
                self.truncated += window.count_longer([[column[row] for row in full] for column in chunk])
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


def decoded(tokenizer: "PreTrainedTokenizerBase", tokens: dict[str, Tensor]) -> list[Example]:
    """What a batch's rows decode to: strings, or pairs of them. Special tokens part the two of a pair."""
    special = set(tokenizer.all_special_ids) - {tokenizer.unk_token_id}
    real = tokens.get("attention_mask", torch.ones_like(tokens["input_ids"])).bool()
    rows = []
    for ids, mask in zip(tokens["input_ids"].cpu(), real.cpu(), strict=True):
        runs = itertools.groupby(ids[mask].tolist(), special.__contains__)
        rows.append([tokenizer.decode(list(run)) for is_special, run in runs if not is_special] or [""])
    if max(map(len, rows)) == 1:
        return [row[0] for row in rows]
    return [(row[0], " ".join(row[1:])) for row in rows]
