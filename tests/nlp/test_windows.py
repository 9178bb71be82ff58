"""Long texts: every word that a model reads is attacked, and no other."""

import random

import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers

from sparring_nlp import TextThreat, evaluate_text
from sparring_nlp.data.window import Window
from sparring_nlp.edits import search

WINDOW = 16


class CountingTokenizer(transformers.BertTokenizer):
    characters = 0

    def __call__(self, *texts, **options):
        self.characters += sum(len(text) for column in texts for text in column)
        return super().__call__(*texts, **options)


class Blocklist(transformers.BertForSequenceClassification):
    """Flags a text while it reads the token `prize`."""

    def forward(self, input_ids, **inputs):
        flagged = (input_ids == 5).any(1).float() + 0 * self.bert.embeddings(input_ids).sum()
        return transformers.modeling_outputs.SequenceClassifierOutput(logits=torch.stack([1 - flagged, flagged], 1))


def blocklist(side="right", kind=transformers.BertTokenizer):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "prize", "word", "to", "a", "##a", "gift"]
    vocabulary = {word: number for number, word in enumerate(words)}
    tokenizer = kind(vocab=vocabulary, model_max_length=WINDOW, truncation_side=side)
    sizes = {"hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 4}
    return Blocklist(transformers.BertConfig(vocab_size=len(words), **sizes)), tokenizer


@pytest.mark.parametrize("place", [0, 333, 799])
def test_every_word_of_a_long_text_is_tried(place, monkeypatch):
    monkeypatch.setattr(search, "MOST_SITES", 40)
    text = " ".join("prize" if at == place else "word" for at in range(800))

    def model(texts):
        return np.array([0.9 if "prize" in each.split() else 0.1 for each in texts])

    assert evaluate_text(model, None, [text], [1], threat=TextThreat(1, ["typos"])).robust_accuracy == 0


@pytest.mark.parametrize("attack", ["auto", "exhaustive"])
@pytest.mark.parametrize("side", ["right", "left"])
def test_words_beyond_the_window_are_not_tokenised_for_each_try(attack, side):
    model, tokenizer = blocklist(side, CountingTokenizer)
    read = ["prize", "prize", *["to"] * 60]
    text = " ".join([*read, *["word"] * 10_000] if side == "right" else [*["word"] * 10_000, *read[::-1]])
    result = evaluate_text(model, tokenizer, [text], [1], threat=TextThreat(1, ["typos"]), attack=attack)
    assert result.robust_accuracy == 1
    assert tokenizer.characters < 20 * len(text)


@pytest.mark.parametrize("side", ["right", "left"])
def test_an_edit_within_the_window_comes_back_in_the_whole_text(side):
    model, tokenizer = blocklist(side)
    words = ["to", "prize", *["word"] * 200]
    text = " ".join(words if side == "right" else words[::-1])
    result = evaluate_text(model, tokenizer, [text], [1], threat=TextThreat(1, ["typos"]))
    assert result.robust_accuracy == 0
    assert result.adversarial[0].split().count("word") == 200


@pytest.mark.parametrize("side", ["right", "left"])
def test_a_text_longer_than_the_window_is_proved(side):
    model, tokenizer = blocklist(side)
    text = "prize prize " + "word " * 6000 if side == "right" else "word " * 6000 + "prize prize"
    result = evaluate_text(model, tokenizer, [text], [1], threat=TextThreat(1, ["typos"]), attack="exhaustive")
    assert result.certified_accuracy == 1


def test_an_edit_that_brings_far_words_into_the_window_is_no_proof():
    """The first edit turns 90 tokens into one, and the second is then read."""
    model, tokenizer = blocklist()
    threat = TextThreat(2, ["synonyms"], {"a" * 90: ["to"], "gift": ["prize"]})
    result = evaluate_text(model, tokenizer, ["a" * 90 + " to to gift"], [0], threat=threat, attack="exhaustive")
    assert result.adversarial == ["to to to prize"]
    assert result.certified_accuracy == 0


def test_both_texts_of_a_long_pair_are_attacked_where_they_are_read():
    model, tokenizer = blocklist()
    first = "to prize " + "to " * 100
    second = "to to prize " + "to " * 150
    result = evaluate_text(model, tokenizer, [first], [1], pairs=[second], threat=TextThreat(2, ["typos"]))
    assert result.robust_accuracy == 0


@pytest.mark.parametrize("splitter", [pre_tokenizers.WhitespaceSplit(), None])
def test_an_edit_far_from_the_window_that_changes_its_tokens_is_found(splitter):
    """Digits pair up from the left, so one more at the start leaves the last one alone, and that token is flagged."""
    backend = Tokenizer(models.BPE({"?": 0, "x": 1, "77": 2, "7": 5}, [("7", "7")], unk_token="?"))
    backend.pre_tokenizer = splitter
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, model_max_length=WINDOW, truncation_side="left"
    )
    threat = TextThreat(1, ["synonyms"], {"x": ["x7"]})
    result = evaluate_text(blocklist()[0], tokenizer, ["x" + "7" * 200], [0], threat=threat, attack="exhaustive")
    assert result.certified_accuracy == 0
    assert result.adversarial == ["x" + "7" * 201]


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize(
    ("normaliser", "splitter", "is_understood"),
    [
        (normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer(), True),
        (None, pre_tokenizers.ByteLevel(), True),
        (None, pre_tokenizers.ByteLevel(use_regex=False), False),
        (normalizers.Replace(" ", ""), pre_tokenizers.Whitespace(), False),
    ],
)
def test_nothing_added_to_a_text_that_fills_the_window_changes_its_tokens(normaliser, splitter, is_understood, side):
    draw = random.Random(0)

    def text():
        return "".join(draw.choices("aaaa777   \n.'s\u0301\u200b中", k=draw.randrange(1, 20)))

    backend = Tokenizer(models.BPE())
    backend.normalizer = normaliser
    backend.pre_tokenizer = splitter
    backend.train_from_iterator([text() for _ in range(300)], trainers.BpeTrainer(vocab_size=150, show_progress=False))
    window = Window(transformers.PreTrainedTokenizerFast(tokenizer_object=backend, truncation_side=side), 3)
    parts = [part for part in (text() for _ in range(400)) if window.is_filled_by([part], 0)]
    assert bool(parts) == is_understood
    for part in parts:
        whole = part + text() if side == "right" else text() + part
        assert window.tokens([[whole]], 0) == window.tokens([[part]], 0)
