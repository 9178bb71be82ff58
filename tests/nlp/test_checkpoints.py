"""Checkpoints as people have them: with trained heads, odd padding, odd tokenizers, or the wrong keys."""

import io
import json
import shutil

import pandas as pd
import pytest
import safetensors.torch
import torch
import transformers

import sparring
from sparring import UsageError
from sparring_nlp import TextSettings, evaluate_text
from sparring_nlp.models.checkpoints import open_pretrained

TEXTS = ["the film was very very good", "bad", "quite poor plot", "fine film", "awful awful the plot was bad"] * 2
STILL = {"method": "standard", "epochs": 1, "lr": 1e-9, "attack": "fgsm", "curve": False}


def opened(folder):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder).eval()
    return model, transformers.AutoTokenizer.from_pretrained(folder)


def alone(model, tokenizer, texts):
    return torch.cat([model(**tokenizer(text, return_tensors="pt")).logits for text in texts]).detach()


@pytest.mark.parametrize("spell", [str, str.lower])
def test_a_trained_head_keeps_its_classes(spell, tiny_text_model, reviews, tmp_path):
    model, tokenizer = opened(tiny_text_model(initializer_range=0.5, id2label={0: "Unhappy", 1: "Happy"}))
    rows = pd.read_csv(reviews)
    model.classifier.bias.data[1] -= alone(model, tokenizer, rows["text"]).diff().quantile(0.5)
    rows["label"] = [spell(model.config.id2label[int(k)]) for k in alone(model, tokenizer, rows["text"]).argmax(1)]
    rows.to_csv(tmp_path / "rows.csv", index=False)
    model.save_pretrained(tmp_path / "model"), tokenizer.save_pretrained(tmp_path / "model")
    run = sparring.train(
        TextSettings(data=tmp_path / "rows.csv", model=tmp_path / "model", out=tmp_path / "run", **STILL)
    )
    assert run.metrics["clean_accuracy"] == 1
    assert sparring.load(run).config.id2label == model.config.id2label
    rows.head(30).to_csv(tmp_path / "new.csv", index=False)
    for data in None, tmp_path / "new.csv":
        assert sparring.evaluate_run(run, attack="fgsm", test_data=data)["clean_accuracy"] == 1


@pytest.mark.parametrize(
    ("classes", "kept", "words"),
    [(["0", "1"], True, "no as 0, yes as 1"), (["ham", "spam"], False, "is new"), (list("abc"), False, "is new")],
)
def test_what_becomes_of_a_head_for_other_classes_is_said(classes, kept, words, tiny_text_model):
    folder, notes = tiny_text_model(id2label={0: "no", 1: "yes"}), []
    model = open_pretrained(str(folder), classes, notes.append)[0]
    assert words in notes[0]
    assert torch.equal(model.classifier.weight, opened(folder)[0].classifier.weight) == kept


@pytest.mark.parametrize("rename", [lambda key: f"_orig_mod.{key}", lambda key: key.replace("layer.1", "block.1")])
def test_a_checkpoint_without_its_encoder_is_refused(rename, tiny_text_model, tmp_path):
    path = shutil.copytree(tiny_text_model(), tmp_path / "model") / "model.safetensors"
    weights = {rename(key): weight.clone() for key, weight in safetensors.torch.load_file(path).items()}
    safetensors.torch.save_file(weights, path, {"format": "pt"})
    with pytest.raises(UsageError, match="random network"):
        open_pretrained(str(path.parent), ["a", "b"])


@pytest.mark.parametrize("case", ["other pad id", "no pad token", "xlnet", "DataParallel"])
def test_logits_do_not_depend_on_the_batch(case, tiny_text_model):
    model, tokenizer = opened(tiny_text_model("xlnet" if case == "xlnet" else "gpt2", initializer_range=0.5))
    if case == "other pad id":
        model.config.pad_token_id = 4
    elif case == "no pad token":
        model.config.pad_token_id = tokenizer.pad_token = None
    labels, before = alone(model, tokenizer, TEXTS).argmax(1).tolist(), model.config.to_dict()
    given = torch.nn.DataParallel(model) if case == "DataParallel" else model
    one, many = (evaluate_text(given, tokenizer, TEXTS, labels, eps=0.02, attack="fgsm", batch_size=n) for n in (1, 10))
    assert many.clean_accuracy == 1
    assert torch.equal(one.robust, many.robust)
    assert model.config.to_dict() == before
    assert {warning.code for warning in many.warnings} == {"few-examples", "weak-attack"}


def test_a_run_of_a_model_that_pools_its_last_position(tiny_text_model, reviews, tmp_path):
    settings = TextSettings(
        data=reviews, model=tiny_text_model("xlnet"), out=tmp_path, train_size=40, **STILL | {"method": "at"}
    )
    model = sparring.load(run := sparring.train(settings))
    expected = alone(model, model.tokenizer, pd.read_csv(reviews)["text"]).softmax(1)[:, 1]
    assert sparring.predict(run, reviews)["probability_like"].tolist() == pytest.approx(expected.tolist(), abs=1e-5)


def test_a_model_without_word_embeddings_is_refused():
    config = transformers.CanineConfig(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16)
    with pytest.raises(UsageError, match="no table of word embeddings"):
        evaluate_text(
            transformers.CanineForSequenceClassification(config),
            transformers.CanineTokenizer(),
            TEXTS,
            [0] * 10,
            eps=0.1,
        )


def test_inference_mode_changes_nothing(tiny_text_model):
    model, tokenizer = opened(tiny_text_model(initializer_range=0.5))
    labels = alone(model, tokenizer, TEXTS).argmax(1).tolist()
    outside = evaluate_text(model, tokenizer, TEXTS, labels, eps=0.02, attack="pgd")
    with torch.inference_mode():
        assert evaluate_text(model, tokenizer, TEXTS, labels, eps=0.02, attack="pgd").to_dict() == outside.to_dict()


@pytest.mark.parametrize(("max_length", "warns"), [(None, False), (1000, False), (64, True)])
def test_a_text_that_is_cut_before_the_models_own_limit_gets_a_warning(max_length, warns, tiny_text_model):
    model, tokenizer = opened(tiny_text_model(initializer_range=0.5))
    cut = evaluate_text(model, tokenizer, ["good " * 400], [0], eps=0.01, attack="fgsm", max_length=max_length)
    assert ("truncated" in [warning.code for warning in cut.warnings]) == warns


def test_deberta_as_published_with_only_a_sentencepiece_model(tiny_text_model, tmp_path):
    import sentencepiece

    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXTS), model_writer=(written := io.BytesIO()), vocab_size=28, hard_vocab_limit=False,
        pad_id=0, bos_id=1, eos_id=2, unk_id=3, pad_piece="[PAD]", bos_piece="[CLS]", eos_piece="[SEP]",
        unk_piece="[UNK]", minloglevel=2,
    )  # fmt: skip
    folder = shutil.copytree(tiny_text_model("deberta-v2"), tmp_path / "model", ignore=shutil.ignore_patterns("tok*"))
    (folder / "spm.model").write_bytes(written.getvalue())
    (folder / "tokenizer_config.json").write_text(json.dumps({"do_lower_case": False, "vocab_type": "spm"}))
    tokenizer = open_pretrained(str(folder), ["a", "b"])[1]
    assert tokenizer.decode(tokenizer("good film")["input_ids"], skip_special_tokens=True) == "good film"
