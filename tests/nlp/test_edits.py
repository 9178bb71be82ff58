"""Real text: the threat against an enumeration written apart from it, the attacks, and training."""

import random
import re
import string

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from transformers import AutoModelForSequenceClassification, AutoTokenizer, TrainingArguments

import sparring
from sparring import UsageError
from sparring_nlp import AdversarialTrainer, TextThreat, evaluate_text, fold_lookalikes
from sparring_nlp.edits.neighbours import Neighbours
from sparring_nlp.edits.recognition import edits_between


def every(around):
    return {around.applied(edits) for edits in around.every_set()}


def one_typo(text):
    letters = "абвгдеёжзийклмнопрстуфхцчшщъыьэюя" if re.search("[а-я]", text) else string.ascii_lowercase
    found = set()
    for word in re.finditer(r"[^\W\d_]{4,}", text):
        head, inner, tail = text[: word.start() + 1], word[0][1:-1], text[word.end() - 1 :]
        cuts = [(inner[:at], inner[at:]) for at in range(len(inner) + 1)]
        forms = [left + new + right[skip:] for left, right in cuts for new in ["", *letters] for skip in (0, 1)]
        forms += [left + right[1] + right[0] + right[2:] for left, right in cuts if len(right) > 1]
        found |= {head + form + tail for form in forms}
    return found - {text}


@pytest.mark.parametrize("text", ["a good, dull film", "книга хорошая", "x1word2 aaaa", "to be"])
def test_typos_are_exactly_those_defined(text):
    around = Neighbours(text, TextThreat(1, ["typos"]), 1)
    assert every(around) == one_typo(text)
    assert all(edits_between(around, other) for other in one_typo(text))
    twice = {other for once in sorted(one_typo(text))[::80] for other in sorted(one_typo(once))[::20]}
    assert not any(edits_between(around, other) for other in twice - one_typo(text))


@pytest.mark.parametrize("kind", ["typos", "disguises", "characters", "synonyms", "padding"])
def test_random_edits_are_allowed_and_stay_within_the_budget(kind):
    threat = TextThreat(2, [kind], {"cash": ["money"], "free": ["gratis"]} if kind == "synonyms" else None)
    draw, example = random.Random(0), ("Win FREE cash, now!", "नमस्ते दुनिया 你好")
    around = Neighbours(example, threat, 2)
    for _ in range(200):
        edits = around.random_edits(draw, 2)
        assert len(edits_between(around, around.applied(edits))) <= len(edits)
    assert edits_between(around, ("Lose all of it", example[1])) is None


def test_a_file_of_synonyms_as_people_save_it(tmp_path):
    (tmp_path / "words.txt").write_text("\ufeffBig; large\r\n\r\ncafe\u0301: bar  # one way\r\n", encoding="utf-8")
    around = Neighbours("LARGE café bar", TextThreat(1, ["synonyms"], tmp_path / "words.txt"), 1)
    assert every(around) == {"BIG café bar", "LARGE bar bar"}


@pytest.fixture(scope="module")
def pipeline(reviews):
    rows = pd.read_csv(reviews)
    counts = CountVectorizer(analyzer="char_wb", ngram_range=(4, 5))
    return make_pipeline(counts, LogisticRegression()).fit(rows.text, rows.label)


def test_exhaustive_proves_what_enumeration_does_and_auto_comes_close(pipeline, reviews):
    rows, threat = pd.read_csv(reviews)[:40], TextThreat(1, ["typos"])
    truth = [(pipeline.predict([text, *one_typo(text)]) == label).all() for text, label in rows.to_numpy()]
    assert 0 < sum(truth) < 40
    exact, found = (
        evaluate_text(pipeline, None, rows.text, rows.label, threat=threat, attack=a) for a in ("exhaustive", "auto")
    )
    assert exact.robust.tolist() == exact.certified.tolist() == truth
    assert found.certified is None
    assert (found.robust >= exact.robust).all()
    assert found.robust.sum() <= sum(truth) + 1
    assert (pipeline.predict(found.adversarial) == rows.label).tolist() == found.robust.tolist()
    assert all(after in one_typo(before) | {before} for before, after in zip(rows.text, found.adversarial, strict=True))


def blocklist(texts):
    return np.array([0.05 + 0.9 * bool(re.search("prize|выигрыш|大奖", text)) for text in texts])


def test_any_script_long_texts_and_nothing_to_edit():
    texts = ["a prize", "ваш выигрыш", "大奖", "see you at the station " * 40 + "prize", "", "123 !!!", "no"]
    result = evaluate_text(blocklist, None, texts, [1, 1, 1, 1, 0, 0, 0], threat=TextThreat(1, attacked_class=1))
    assert result.robust.tolist() == [False] * 4 + [True] * 3
    assert result.adversarial[4:] == texts[4:]
    assert (result.detection["caught"], result.detection["still_caught"]) == (4, 0)


def test_a_model_that_gives_way_only_to_two_edits():
    attack = lambda edits: evaluate_text(blocklist, None, ["prize after prize"], [1], threat=TextThreat(edits))  # noqa: E731
    assert (attack(1).robust_accuracy, attack(2).robust_accuracy) == (1, 0)


def test_only_the_attacked_text_of_a_pair_changes(tiny_text_model):
    folder = tiny_text_model(initializer_range=1.0)
    model, tokenizer = AutoModelForSequenceClassification.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    first, second = ["good film", "poor plot", "very fine"] * 2, ["very awful", "quite great film"] * 3

    def predicted(*texts):
        return model(**tokenizer(*texts, padding=True, return_tensors="pt")).logits.argmax(1)

    labels = predicted(first, second)
    result = evaluate_text(model, tokenizer, first, labels, pairs=second, threat=TextThreat(2, attacked_text=1))
    kept, changed = map(list, zip(*result.adversarial, strict=True))
    assert kept == first
    assert changed != second
    assert (predicted(kept, changed) == labels).equal(result.robust)


@pytest.mark.parametrize(
    ("flags", "fix"),
    [
        ("--edits 0", "1 or more"),
        ("--edits 1 --edit-kinds typo", "typos"),
        ("--edits 1 --edit-kinds synonyms", "--synonyms"),
        ("--edits 1 --method freelb", "freelb"),
        ("--edit-kinds typos", "--edits 1"),
        ("--edits 1 --eps-ramp 0.3", "--eps-ramp is about embeddings"),
    ],
)
def test_mistakes_name_their_fix(flags, fix, command, reviews):
    assert fix in command(f"train nlp --data {reviews} {flags}", status=2)


def test_too_many_texts_are_refused_with_their_count():
    with pytest.raises(UsageError, match=r"\d,\d{3},\d{3} versions"):
        evaluate_text(blocklist, None, ["another prize " * 20], [1], threat=TextThreat(2), attack="exhaustive")


def test_folding_undoes_disguises_and_leaves_other_scripts():
    assert fold_lookalikes("PR1ZE pr\u200bize рrizе p.r.i.z.e привет £500") == "prize prize prize prize привет £500"


@pytest.mark.parametrize("method", ["standard", "at", "a3t", "trades"])
def test_a_run_on_edits(method, command, reviews, tiny_text_model, tmp_path):
    flags = f"--data {reviews} --model {tiny_text_model()} --edits 1 --attacked-class like --no-curve"
    flags += " --epochs 10 --batch-size 16 --lr 0.005"
    command(f"train nlp {flags} --method {method} --out {tmp_path / 'run'} --test-size 20")
    metrics = sparring.Run(tmp_path / "run").metrics
    assert metrics["norm"] == "edits"
    assert metrics["positive_class"] == "like"
    assert metrics["clean_accuracy"] > 0.7
    command(f"evaluate {tmp_path / 'run'} --attack exhaustive")
    proved = sparring.Run(tmp_path / "run").metrics
    assert proved["certified_accuracy"] == proved["robust_accuracy"] <= metrics["robust_accuracy"]


def test_a_run_on_embeddings_gives_the_command_for_real_text(command, reviews, tiny_text_model, tmp_path):
    command(
        f"train nlp --data {reviews} --model {tiny_text_model()} --epochs 2 --test-size 10 --out {tmp_path / 'run'}"
    )
    assert "--edits 2" in (tmp_path / "run/report.html").read_text(encoding="utf-8")
    command(f"evaluate {tmp_path / 'run'} --edits 1")
    assert sparring.Run(tmp_path / "run").metrics["norm"] == "edits"


def test_the_report_marks_edits_and_keeps_users_text_as_text(pipeline, reviews, command, tmp_path):
    rows = pd.read_csv(reviews)[:40]
    rows.assign(text=rows.text + " <script>\u200b1").to_csv(tmp_path / "rows.csv", index=False)
    joblib.dump(pipeline, tmp_path / "filter.joblib")
    flags = f"audit nlp --model {tmp_path / 'filter.joblib'} --data {tmp_path / 'rows.csv'} --out {tmp_path / 'audit'}"
    assert "--edits" in command(flags, "--eps", 0.1, status=2)
    command(flags, "--edits", 1)
    page = (tmp_path / "audit/report.html").read_text(encoding="utf-8")
    assert "<mark>" in page
    assert "U+200B" in page
    assert "&lt;" in page
    assert "<script>" not in page


def test_the_trainer_trains_on_edited_text(tiny_text_model, reviews, tmp_path):
    folder, rows = tiny_text_model(), pd.read_csv(reviews)
    model, tokenizer = AutoModelForSequenceClassification.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    data = [dict(tokenizer(text), label=int(label == "like")) for text, label in rows.to_numpy()]
    seen = []
    model.get_input_embeddings().register_forward_pre_hook(lambda _, ids: seen.append(tokenizer.unk_token_id in ids[0]))
    arguments = TrainingArguments(tmp_path, num_train_epochs=3, learning_rate=0.01, report_to=[], save_strategy="no")
    trainer = AdversarialTrainer(
        model=model, args=arguments, train_dataset=data, processing_class=tokenizer, threat=TextThreat(1, ["typos"])
    )
    trainer.train()
    assert any(seen)
    assert not any(tokenizer.unk_token_id in row["input_ids"] for row in data)
    assert (trainer.predict(data).predictions.argmax(1) == (rows.label == "like")).mean() > 0.9
