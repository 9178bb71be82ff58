"""An exported transformer and its tokenizer, with neither torch nor transformers."""

import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

from sparring.core.errors import require
from sparring_nlp.guard.readers import within_tokens

Example = str | tuple[str, ...]
TOKENS_AT_ONCE = 2048
FIELDS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}


class OnnxTransformer:
    """It cuts a text where the measured model did. Each pass takes texts of one length, so nothing is padded.

    Args:
        side: the end at which a text is cut.
        pad_id: stands for a text without tokens.
    """

    def __init__(self, folder: Path, class_count: int, max_length: int, side: str, pad_id: int) -> None:
        self.session = onnxruntime.InferenceSession(folder / "model.onnx", providers=["CPUExecutionProvider"])
        self.class_count = class_count
        self.pad_id = pad_id
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(max_length, direction=side)
        whole = Tokenizer.from_file(str(folder / "tokenizer.json"))
        whole.no_padding()
        whole.no_truncation()
        self.fits = within_tokens(lambda text: len(whole.encode(text)), max_length)

    def probabilities_of_pairs(self, pairs: Iterable[Example]) -> np.ndarray:
        given = list(pairs.to_numpy() if hasattr(pairs, "to_numpy") else pairs)
        are_pairs = all(not isinstance(each, str) and len(each) == 2 for each in given)
        require(are_pairs, "This model takes pairs of texts. Give a list of them.")
        return self.probabilities([tuple(each) for each in given])

    def probabilities(self, examples: Sequence[Example]) -> np.ndarray:
        encoded = self.tokenizer.encode_batch(list(examples))
        for each in encoded:
            each.pad(1, pad_id=self.pad_id)
        chances = np.empty((len(encoded), self.class_count))
        order = sorted(range(len(encoded)), key=lambda row: len(encoded[row]))
        for length, alike in itertools.groupby(order, lambda row: len(encoded[row])):
            while rows := list(itertools.islice(alike, max(1, TOKENS_AT_ONCE // length))):
                feeds = {
                    each.name: np.array([getattr(encoded[row], FIELDS[each.name]) for row in rows], np.int64)
                    for each in self.session.get_inputs()
                }
                if "attention_mask" in feeds:
                    feeds["attention_mask"][:] = 1
                chances[rows] = self.session.run(None, feeds)[0]
        # In float32 a probability near 1 is coarse, but the others are not.
        return chances / chances.sum(1, keepdims=True)
