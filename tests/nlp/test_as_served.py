"""An audit's clean answers are those of the user's own code, text by text.

Each test labels its texts with the user's own answers, so a clean accuracy of 1 means that every answer agrees.
"""

import random
import re
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, LinearSVC
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import sparring
from sparring import UsageError
from sparring.core.decision import Decision
from sparring.evaluation.multi_label import OneLabel
from sparring_nlp import AdversarialTrainer, TextSettings, TextThreat, evaluate_text
from sparring_nlp.models.answers import answer_in_words
from sparring_nlp.models.checkpoints import open_pretrained

WORDS = ["prize", "cash", "lunch", "train", "NA", "007", "привет", "中奖", "1,000", '"hi"']
VOCABULARY = ["<s>", "<pad>", "</s>", "<unk>", " ", *WORDS]
CHEAP = {"edits": 1, "edit_kinds": ("padding",), "curve": False}
SIZES = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}


def made_up_texts(draw, count, longest=5):
    """With spaces around some, and with cells that look like numbers or blanks."""
    spaces = ["", "", " ", "  "]
    words = (draw.choices(WORDS, k=draw.randint(1, longest)) for _ in range(count))
    return [draw.choice(spaces) + " ".join(each) + draw.choice(spaces) for each in words]


def saved_rows(folder, suffix, texts, labels):
    path = folder / f"rows.{suffix}"
    rows = pd.DataFrame({"text": texts, "label": labels})
    if suffix == "csv":
        rows.to_csv(path, index=False)
    elif suffix == "jsonl":
        rows.to_json(path, orient="records", lines=True)
    else:
        rows.to_parquet(path)
    return path


def audited(model, rows, **settings):
    return sparring.audit(TextSettings(model=model, data=rows, out=rows.parent / "audit", **settings)).metrics


DECIDERS = {
    "logistic": lambda: LogisticRegression(),
    "bayes": lambda: MultinomialNB(),
    "margins": lambda: LinearSVC(),
    "svc": lambda: SVC(),
    "votes that tie": lambda: RandomForestClassifier(2, random_state=0),
    "neighbours": lambda: KNeighborsClassifier(2),
    "fixed": lambda: FixedThresholdClassifier(LogisticRegression(), threshold=0.7),
    "fixed on the first": lambda: FixedThresholdClassifier(LogisticRegression(), threshold=0.3, pos_label="ham"),
    "fixed at a tie": lambda: FixedThresholdClassifier(KNeighborsClassifier(4), threshold=0.75),
    "fixed margin": lambda: FixedThresholdClassifier(LinearSVC(), threshold=0.4, response_method="decision_function"),
    "tuned": lambda: TunedThresholdClassifierCV(LogisticRegression(), scoring="balanced_accuracy", cv=2, thresholds=9),
}


@pytest.mark.parametrize("decider", DECIDERS)
def test_a_pipelines_answers_are_those_of_its_predict(decider, tmp_path):
    draw = random.Random(decider)
    texts = made_up_texts(draw, 60)
    labels = ["spam" if text.startswith(" ") or draw.random() < 0.3 else "ham" for text in texts]
    features = draw.choice([TfidfVectorizer, CountVectorizer])(analyzer="char", ngram_range=(1, 2))
    model = make_pipeline(features, DECIDERS[decider]()).fit(texts, labels)
    joblib.dump(model, tmp_path / "model.joblib")
    texts = made_up_texts(draw, 24)
    rows = saved_rows(tmp_path, draw.choice(["csv", "jsonl", "parquet"]), texts, model.predict(texts))
    attacked = draw.choice([None, "ham", "spam"])
    assert audited(tmp_path / "model.joblib", rows, attacked_class=attacked, **CHEAP)["clean_accuracy"] == 1


def test_what_breaks_a_text_is_what_predict_says():
    texts = ["prize cash", "cash prize prize", "lunch train", "train lunch lunch"] * 3
    labels = ["spam", "spam", "ham", "ham"] * 3
    inner = make_pipeline(TfidfVectorizer(), LinearSVC())
    model = FixedThresholdClassifier(inner, threshold=0.7, response_method="decision_function").fit(texts, labels)
    threat = TextThreat(1, ["typos"], attacked_class="spam")
    result = evaluate_text(model, None, texts[:1], labels[:1], threat=threat, attack="exhaustive")
    assert result.robust_accuracy == 0
    assert 0 < model.decision_function(result.adversarial)[0] < 0.7


def word_tokenizer(ending, **special):
    """It has a token for a space, so it notices one."""
    words = Tokenizer(models.WordLevel({word: at for at, word in enumerate(VOCABULARY)}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.Split(" ", "isolated")
    if ending:
        words.post_processor = processors.TemplateProcessing(single="$A </s>", special_tokens=[("</s>", 2)])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, unk_token="<unk>", eos_token="</s>", **special)


def transformer(architecture, **changes):
    """A random model that takes 12 tokens, and does not say so in its tokenizer."""
    shared = {"vocab_size": len(VOCABULARY), "initializer_range": 1.0, "bos_token_id": 0, "eos_token_id": 2}
    sizes = {
        "gpt2": {"n_embd": 8, "n_layer": 1, "n_head": 1, "n_positions": 12},
        "bert": SIZES | {"max_position_embeddings": 12},
        "roberta": SIZES | {"max_position_embeddings": 14},
    }
    config = transformers.AutoConfig.for_model(architecture, **shared | sizes[architecture] | changes)
    return transformers.AutoModelForSequenceClassification.from_config(config).eval()


def plain_logits(model, tokenizer, texts):
    calls = (tokenizer(text, truncation=True, max_length=12, return_tensors="pt") for text in texts)
    return torch.cat([model(**tokens).logits for tokens in calls]).detach()


def saved(folder, model, tokenizer):
    model.save_pretrained(folder / "model")
    tokenizer.save_pretrained(folder / "model")
    return folder / "model"


TRANSFORMERS = {
    "no pad token, and EOS last": ("gpt2", None, True, {}),
    "no pad token": ("gpt2", None, False, {}),
    "a pad token that the model does not know": ("gpt2", None, True, {"pad_token": "</s>"}),
    "EOS as the model's pad token": ("gpt2", 2, True, {"pad_token": "<pad>"}),
    "positions from 2": ("roberta", 1, True, {"pad_token": "<pad>"}),
    "cut and padded on the left": ("bert", 1, False, {"truncation_side": "left", "padding_side": "left"}),
}


def split_evenly(case):
    """A model of that case, its tokenizer, and texts on which it gives both answers."""
    architecture, pad_id, ending, special = TRANSFORMERS[case]
    tokenizer = word_tokenizer(ending, **special)
    texts = made_up_texts(random.Random(case), 16, longest=9)
    while True:
        model = transformer(architecture, pad_token_id=pad_id)
        if 4 <= plain_logits(model, tokenizer, texts).argmax(1).sum() <= 12:
            return model, tokenizer, texts


@pytest.mark.parametrize(
    ("case", "attacked"),
    [(case, "text") for case in TRANSFORMERS] + [(case, "embeddings") for case in list(TRANSFORMERS)[::5]],
)
def test_a_transformers_answers_are_those_of_the_plain_call(case, attacked, tmp_path):
    threat = CHEAP if attacked == "text" else {"attack": "fgsm", "curve": False}
    model, tokenizer, texts = split_evenly(case)
    rows = saved_rows(tmp_path, "csv", texts, plain_logits(model, tokenizer, texts).argmax(1).tolist())
    assert audited(saved(tmp_path, model, tokenizer), rows, **threat)["clean_accuracy"] == 1


@pytest.mark.parametrize("case", [case for case in TRANSFORMERS if TRANSFORMERS[case][0] == "gpt2"])
def test_training_starts_from_a_decoders_own_answers_and_can_pad(case, tmp_path):
    model, tokenizer, texts = split_evenly(case)
    opened = open_pretrained(str(saved(tmp_path, model, tokenizer)), ["0", "1"])
    batch = opened.tokenizer(texts, padding=True, truncation=True, max_length=12, return_tensors="pt")
    torch.testing.assert_close(opened.model(**batch).logits, plain_logits(model, tokenizer, texts), atol=1e-4, rtol=0)


def test_a_model_whose_answers_depend_on_the_batch_is_refused():
    model = transformer("bert", pad_token_id=1)
    model.classifier.register_forward_hook(lambda _, inputs, logits: logits + len(logits) * torch.tensor([0.0, 1.0]))
    with pytest.raises(UsageError, match=r"differ by .* from those of model\(\*\*tokenizer\(text\)\)"):
        evaluate_text(model, word_tokenizer(False), ["prize", "cash", "lunch"], [0, 0, 1], threat=TextThreat(1))


@pytest.fixture
def multi_label(tmp_path):
    names = dict(enumerate(["threat", "toxic", "insult"]))
    model = transformer("bert", pad_token_id=1, id2label=names, problem_type="multi_label_classification")
    tokenizer = word_tokenizer(False, pad_token="<pad>")
    texts = made_up_texts(random.Random(0), 24)
    model.classifier.bias.data[1] -= plain_logits(model, tokenizer, texts)[:, 1].quantile(0.5)
    model.classifier.bias.data[0] += 50  # Through a softmax, nothing would be toxic.
    flagged = (plain_logits(model, tokenizer, texts)[:, 1].sigmoid() > 0.5).tolist()
    labels = ["toxic" if each else ("insult", "clean")[row % 2] for row, each in enumerate(flagged)]
    return saved(tmp_path, model, tokenizer), saved_rows(tmp_path, "csv", texts, labels)


def test_one_label_of_a_multi_label_model_decides_by_its_sigmoid(multi_label):
    metrics = audited(*multi_label, attacked_class="toxic", **CHEAP)
    counts = metrics["detection"]
    assert (counts["positives"], counts["caught"]) == (12, 12)
    assert (counts["negatives"], counts["false_positives"]) == (12, 0)


@pytest.mark.parametrize(
    ("classes", "mapping", "column", "expected"),
    [
        (["clean", "Toxic", "insult", "not toxic"], {}, "label", [0, 1, 0, 0]),
        (["insult|toxic", "['threat', 'toxic']", "threat, insult"], {}, "label", [1, 1, 0]),
        (["0", "1"], {}, "toxic", [0, 1]),
        (["fine", "rude"], {"rude": "toxic"}, "label", [0, 1]),
    ],
)
def test_the_ways_in_which_a_file_gives_one_of_several_labels(classes, mapping, column, expected):
    assert OneLabel(["threat", "toxic", "insult"], 1).numbers(classes, mapping, column) == expected


@pytest.mark.parametrize("settings", [CHEAP, {}], ids=["edits", "embeddings"])
def test_a_multi_label_model_without_an_attacked_class_is_refused(multi_label, settings):
    with pytest.raises(UsageError, match=r"multi-label.*--attacked-class.*threat, toxic, insult"):
        audited(*multi_label, **settings)


def test_a_multi_label_model_is_not_trained(multi_label, tmp_path):
    folder, rows = multi_label
    with pytest.raises(UsageError, match="multi-label"):
        sparring.train(TextSettings(model=folder, data=rows, attacked_class="toxic", out=tmp_path / "run", **CHEAP))
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    with pytest.raises(UsageError, match="multi-label"):
        AdversarialTrainer(model, transformers.TrainingArguments(tmp_path / "trainer", use_cpu=True))


@pytest.mark.parametrize(
    "last",
    [OneVsRestClassifier(LogisticRegression()), OneVsRestClassifier(LinearSVC()), KNeighborsClassifier(3)],
    ids=["probabilities", "margins", "a list of probabilities"],
)
def test_one_label_of_a_multi_label_pipeline(last):
    texts = made_up_texts(random.Random(0), 40)
    flags = np.array([[word in text for word in ("prize", "cash", "lunch")] for text in texts], int)
    model = make_pipeline(CountVectorizer(), last).fit(texts, flags)
    threat = TextThreat(1, ["padding"], attacked_class=1)
    result = evaluate_text(model, None, texts, model.predict(texts), threat=threat)
    assert result.clean_accuracy == 1
    assert result.detection["positives"] == model.predict(texts)[:, 1].sum()
    with pytest.raises(UsageError, match="multi-label"):
        evaluate_text(model, None, texts, flags[:, 0], threat=TextThreat(1))


def test_a_run_keeps_its_window_and_is_served_as_the_guide_shows(tmp_path):
    model = transformer("bert", pad_token_id=1, max_position_embeddings=300, id2label={0: "ham", 1: "spam"})
    tokenizer = word_tokenizer(False, pad_token="<pad>", model_max_length=256)
    texts = made_up_texts(random.Random(0), 40)
    rows = saved_rows(tmp_path, "csv", texts, ["ham", "spam"] * 20)
    settings = {"model": saved(tmp_path, model, tokenizer), "data": rows, "epochs": 1, "method": "at"}
    run = sparring.train(
        TextSettings(**settings, **CHEAP, attacked_class="ham", false_positive_rate=0.5, out=tmp_path / "run")
    )
    assert sparring.load(run).tokenizer.model_max_length == 256

    texts.append("prize cash " * 400)
    predicted = sparring.predict(run, saved_rows(tmp_path, "csv", texts, "ham"))["prediction"].tolist()
    guide = (Path(__file__).parents[2] / "docs/guides/serving.md").read_text(encoding="utf-8")
    shown = {}
    exec(next(code for code in re.findall(r"```python\n(.*?)```", guide, re.S) if "def classify" in code), shown)
    assert set(predicted) == {"ham", "spam"}
    assert shown["classify"](texts, run.folder / "model") == predicted


@pytest.mark.parametrize(
    ("threshold", "chosen", "chance", "words"),
    [
        (0.003, 1, 0.004, "spam (0.4%)"),
        (0.003, 0, 0.001, "ham (spam 0.1%)"),
        (0.9, 0, 0.8996, "ham (spam 89.96%)"),
        (None, 1, 0.9996, "spam (99.96%)"),
        (None, 1, 0.501, "spam (50.1%)"),
        (None, 0, 0.27, "ham (73%)"),
    ],
)
def test_a_report_shows_on_which_side_of_the_threshold_a_score_is(threshold, chosen, chance, words):
    assert answer_in_words(Decision(["ham", "spam"]).at(threshold), chosen, [1 - chance, chance]) == words
