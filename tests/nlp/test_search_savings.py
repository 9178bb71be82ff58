"""What makes the edit search quick must not change the model's answers."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import sparring
from sparring.core.batches import Batch, Strings
from sparring.evaluation.evaluator import Evaluator
from sparring_nlp import TextSettings, TextThreat
from sparring_nlp.data.texts import Texts, Written
from sparring_nlp.data.window import Window
from sparring_nlp.edits.threat import EditThreat
from sparring_nlp.models.classifiers import TransformerClassifier
from sparring_nlp.models.pipelines import scoring_classifier

TEXTS = ["good", "the film was very good", "a poor plot", "quite awful, the plot was"]
ASKED = Counter()


class MeanPooler(torch.nn.Module):
    def forward(self, hidden):
        return hidden.mean(1)


@pytest.mark.parametrize(
    ("architecture", "attention", "pools_all", "is_shortened"),
    [
        ("bert", "sdpa", False, True),
        ("bert", "eager", False, True),
        ("roberta", "sdpa", False, True),
        ("bert", "sdpa", True, False),
        ("gpt2", "sdpa", False, False),
    ],
)
def test_a_search_gets_the_models_own_logits(architecture, attention, pools_all, is_shortened, tiny_text_model):
    folder = tiny_text_model(architecture)
    model = AutoModelForSequenceClassification.from_pretrained(folder, attn_implementation=attention).eval()
    tokenizer = AutoTokenizer.from_pretrained(folder)
    if pools_all:
        model.bert.pooler = MeanPooler()
    names = list(model.state_dict())
    classifier = TransformerClassifier(model, Window(tokenizer, 64))
    with torch.no_grad():
        own = torch.cat([model(**tokenizer(text, return_tensors="pt")).logits for text in TEXTS])
        with classifier.searching():
            assert (list(model.state_dict()) != names) == is_shortened
            searched = classifier.scores(Batch({"text": Strings(TEXTS)}, torch.zeros(len(TEXTS))))
    torch.testing.assert_close(searched, own, rtol=1e-4, atol=1e-5)
    assert list(model.state_dict()) == names


def test_a_model_that_has_learned_is_asked_afresh():
    """As at each epoch's validation."""
    chances = {"plain": 0.9, "edited": 0.8}

    def model(texts):
        return np.array([chances["plain" if text == "prize" else "edited"] for text in texts])

    texts = Texts([["prize"]], torch.tensor([1]))
    subject = EditThreat(TextThreat(1), scoring_classifier(model, texts), texts).subject(1)
    evaluator = Evaluator(subject=subject, attacks=["validation"])

    def is_robust():
        return bool(evaluator.batches([Written(texts).batch(torch.arange(1))], lambda count: None)[0].robust)

    assert is_robust()
    chances.update(plain=0.7, edited=0.1)
    assert not is_robust()


def by_length(texts):
    ASKED.update(texts)
    return np.array([1 / (1 + np.exp(-10 - len(text) / 100)) for text in texts])


def test_other_budgets_do_not_ask_again(tmp_path):
    pd.DataFrame({"text": ["claim your prize today"], "label": [1]}).to_csv(tmp_path / "rows.csv", index=False)
    settings = TextSettings(model=f"{__name__}:by_length", data=tmp_path / "rows.csv", edits=2, out=tmp_path / "audit")
    assert [point["eps"] for point in sparring.audit(settings).metrics["curve"]] == [0, 1, 2, 3]
    assert len(ASKED) > 300
    assert sum(count > 1 for count in ASKED.values()) < 10
