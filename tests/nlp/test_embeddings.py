"""The attack on word embeddings, in tiny random models of the real classes."""

import pandas as pd
import pytest
import torch

from sparring import A3T, PGD, UsageError
from sparring.evaluation import attacks
from sparring.training.objective import Objective
from sparring_nlp import embedding_scale, evaluate_text
from sparring_nlp.data.texts import Texts
from sparring_nlp.data.tokens import Tokenised
from sparring_nlp.data.window import Window
from sparring_nlp.embeddings.adapter import EmbeddingAdapter
from sparring_nlp.models.anatomy import lower_layers, word_embeddings
from sparring_nlp.models.checkpoints import open_pretrained

TEXTS = ["the film was very very good", "bad", "quite poor plot"]
ALL = ["deberta", "deberta-v2", "bert", "roberta", "gpt2", "bart"]


def opened(folder):
    model, tokenizer, _ = open_pretrained(str(folder), ["no", "yes"])
    examples = Tokenised(Texts([TEXTS], torch.tensor([1, 0, 0])), Window(tokenizer, 128))
    return model, tokenizer, examples.batch(torch.arange(3))


@pytest.mark.parametrize("bf16", [False, True])
@pytest.mark.parametrize("architecture", ALL)
def test_no_change_gives_the_models_own_logits(architecture, bf16, tiny_text_model):
    model, tokenizer, batch = opened(tiny_text_model(architecture))
    expected, adapter = model(**tokenizer(TEXTS, padding=True, return_tensors="pt")).logits, EmbeddingAdapter(model)
    with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
        logits = adapter(batch, torch.zeros_like(adapter.domain(batch).origin))
        assert torch.is_autocast_enabled("cpu") == bf16
    torch.testing.assert_close(logits, expected, atol=0.03 if bf16 else 1e-6, rtol=0)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("architecture", ALL)
def test_padding_never_moves_and_the_table_learns(architecture, precision, tiny_text_model):
    model, _, batch = opened(tiny_text_model(architecture))
    deltas = []

    class Watched(A3T):
        def attack(self, step):
            deltas.append(super().attack(step))
            return deltas[0]

    Objective(EmbeddingAdapter(model.train()), precision=precision)(
        batch, Watched(), PGD(0.01, start="uniform")
    ).backward()
    real = batch.inputs["attention_mask"] > 0
    assert not real.all()
    assert not deltas[0][~real].any()
    assert deltas[0][real].abs().mean() > 0.008
    assert word_embeddings(model).weight.grad[batch.inputs["input_ids"][real]].abs().sum(1).min() > 0


def test_delta_is_added_to_the_word_embeddings(tiny_text_model):
    model, _, batch = opened(tiny_text_model("deberta-v2"))
    embedded = model.get_input_embeddings()(batch.inputs["input_ids"])
    delta = torch.randn_like(embedded)
    expected = model(inputs_embeds=embedded + delta, attention_mask=batch.inputs["attention_mask"]).logits
    torch.testing.assert_close(EmbeddingAdapter(model)(batch, delta), expected)
    assert embedding_scale(model) == pytest.approx(model.get_input_embeddings().weight.square().mean().sqrt().item())


def test_a_half_precision_checkpoint_trains_in_fp32(tiny_text_model):
    model, _, batch = opened(tiny_text_model("bert", torch.float16))
    Objective(EmbeddingAdapter(model), precision="bf16")(batch, A3T(), PGD(0.01)).backward()
    assert all(weight.dtype == torch.float32 and weight.grad.isfinite().all() for weight in model.parameters())


@pytest.mark.parametrize(("depth", "asked", "frozen"), [(12, None, 5), (6, None, 2), (2, None, 0), (6, 6, 6)])
def test_the_same_share_of_layers_is_frozen(depth, asked, frozen, tiny_text_model):
    model = opened(tiny_text_model("deberta", num_hidden_layers=depth))[0]
    expected = [model.deberta.embeddings, *model.deberta.encoder.layer[:frozen]]
    assert {*lower_layers(model, asked)[0]} == {weight for part in expected for weight in part.parameters()}
    assert lower_layers(model, 0) == ([], 0)


def test_tokens_match_the_tokenizers_and_truncation_is_counted(tiny_text_model):
    tokenizer = opened(tiny_text_model())[1]
    pairs = [TEXTS, ["fine", "the plot was quite", "bad bad bad"]]  # 10, 8 and 9 tokens.
    examples = Tokenised(Texts.unlabelled(pairs), Window(tokenizer, 9))
    expected = tokenizer(*pairs, padding=True, truncation=True, max_length=9, return_tensors="pt")
    torch.testing.assert_close(examples.inputs(torch.arange(3)), dict(expected))
    assert examples.truncated == 1


def test_evaluate_text(tiny_text_model):
    model, tokenizer, batch = opened(tiny_text_model("deberta", initializer_range=0.5))
    labels = [model.config.id2label[int(best)] for best in model(**batch.inputs).logits.argmax(1)]
    tiny, huge = (evaluate_text(model, tokenizer, TEXTS, labels, eps=eps) for eps in (1e-6, 1.0))
    assert (tiny.clean_accuracy, tiny.robust_accuracy, huge.robust_accuracy) == (1, 1, 0)
    with pytest.raises(UsageError, match="Unknown label"):
        evaluate_text(model, tokenizer, ["bad"], ["maybe"], eps=0.1)


def test_stopping_where_two_attacks_agree_loses_nothing(tiny_text_model, reviews, monkeypatch):
    """The second model rounds its embeddings, and so has no gradient: nothing may be skipped for it."""
    texts = list(pd.read_csv(reviews).text[:24])
    for rounding in (False, True):
        model, tokenizer, _ = opened(tiny_text_model(initializer_range=0.5))
        if rounding:
            model.bert.embeddings.register_forward_hook(lambda _, inputs, output: (4 * output).round() / 4)
        labels = model.eval()(**tokenizer(texts, padding=True, return_tensors="pt")).logits.argmax(1)
        eps = (0.3 if rounding else 0.05) * embedding_scale(model)
        quick = evaluate_text(model, tokenizer, texts, labels, eps=eps)
        with monkeypatch.context() as patch:
            patch.setattr(attacks, "auto_until_agreed", attacks.auto)
            whole = evaluate_text(model, tokenizer, texts, labels, eps=eps)
        assert whole.robust_accuracy < 1
        assert quick.robust.sum() <= whole.robust.sum() + rounding
        assert ("gradient-masking" in [each.code for each in quick.warnings]) == rounding
