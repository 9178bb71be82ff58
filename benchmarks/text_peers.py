"""Real text beside TextAttack's DeepWordBug and Pruthi, on the published DistilBERT classifier of SST-2"""

import importlib.util
import sys
import time
from pathlib import Path
from unittest.mock import MagicMock

import editdistance
import pandas as pd
import torch
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from sparring.files.sources import local_copy
from sparring_nlp import TextThreat, evaluate_text
from sparring_nlp.edits.search import TextSearch
from timing import options

NAME = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
UNUSED = (
    "bert_score", "flair", "gensim", "jieba", "language_tool_python", "lemminflect", "more_itertools", "num2words",
    "OpenHowNet", "langdetect", "Levenshtein", "pinyin", "requests", "terminaltables", "word2number",
)  # fmt: skip


class StandIns:
    """Empty modules for what TextAttack imports, and these two attacks never call."""

    def find_spec(self, name, path, target=None):
        return importlib.util.spec_from_loader(name, self, is_package=True) if name.split(".")[0] in UNUSED else None

    def create_module(self, spec):
        return MagicMock(__path__=[], __spec__=spec)

    def exec_module(self, module):
        pass


def textattack_offline():
    (marker := Path.home() / ".cache/textattack/post_install_check_3").parent.mkdir(parents=True, exist_ok=True)
    marker.touch()  # Or it downloads word lists when it is imported.
    sys.meta_path.append(StandIns())
    import nltk

    nltk.corpus.stopwords = MagicMock(words=lambda language: sorted(ENGLISH_STOP_WORDS))
    import textattack

    return textattack


flags = options(__doc__, texts=40)
test = pd.read_parquet(local_copy("glue", "sst2", "validation-00000-of-00001.parquet"))[: flags.texts]
model, tokenizer = AutoModelForSequenceClassification.from_pretrained(NAME), AutoTokenizer.from_pretrained(NAME)
textattack, passes = textattack_offline(), []
model.register_forward_hook(lambda _, inputs, output: passes.append(len(output.logits)))


class Wrapper(textattack.models.wrappers.ModelWrapper):
    """It pads to the longest text, where the stock wrapper pads to 512 tokens."""

    model = model

    @torch.no_grad()
    def __call__(self, texts):
        return model(**tokenizer(texts, padding=True, return_tensors="pt")).logits


def peer(recipe, distance):
    attack, broken = recipe.build(Wrapper()), 0
    for text, label in zip(test.sentence, test.label, strict=True):
        result = attack.attack(text, int(label))
        if isinstance(result, textattack.attack_results.SuccessfulAttackResult):
            broken += editdistance.eval(text, result.perturbed_text()) <= distance
    return broken


def noting_breaks(search, sets, tried=TextSearch._try):
    unbroken = search.best.score <= 0
    results = yield from tried(search, sets)
    if unbroken and search.best.score > 0:
        breaks.append(time.perf_counter())
    return results


def ours(edits, kind):
    result = evaluate_text(model, tokenizer, test.sentence, test.label, threat=TextThreat(edits, [kind]))
    return round((result.clean_accuracy - result.robust_accuracy) * len(test))


recipes, breaks, TextSearch._try = textattack.attack_recipes, [], noting_breaks
print("| | Broken | Queries a text | Seconds | To reach the row above |\n| --- | --- | --- | --- | --- |")
broken = 0
for name, work in {
    "Pruthi: one typo": lambda: peer(recipes.Pruthi2019, 2),  # A swap counts as two.
    "Sparring: one of `typos`": lambda: ours(1, "typos"),
    "DeepWordBug, within an edit distance of 2": lambda: peer(recipes.DeepWordBugGao2018, 2),
    "Sparring: two of `characters`": lambda: ours(2, "characters"),
}.items():
    passes.clear(), breaks.clear()
    start, above, broken = time.perf_counter(), broken, work()
    level = f"{breaks[above - 1] - start:.0f}" if 0 < above <= len(breaks) else ""
    print(
        f"| {name} | {broken} | {sum(passes) / len(test):.0f} | {time.perf_counter() - start:.0f} | {level} |",
        flush=True,
    )
