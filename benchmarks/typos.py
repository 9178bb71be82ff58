"""Training against one typo on SST-2, and the attack `auto` against every typo"""

import tempfile
from pathlib import Path

import pandas as pd
import torch

import sparring
from sparring.files.sources import local_copy
from sparring_nlp import TextSettings, TextThreat, evaluate_text
from timing import options

flags = options(__doc__, first=0, texts=100, train_size=20_000, out="")
out, threat = Path(flags.out or tempfile.mkdtemp()), TextThreat(1, ["typos"])
sentences = pd.read_parquet(local_copy("glue", "sst2", "validation-00000-of-00001.parquet"))
test, lines = sentences[flags.first : flags.first + flags.texts], []

for method in ("standard", "at"):
    settings = TextSettings(
        data="sst2", model="google/bert_uncased_L-2_H-128_A-2", train_size=flags.train_size, epochs=2, lr=1e-4,
        method=method, edits=1, edit_kinds=("typos",), test_size=20, curve=False, out=out / method,
        resume=True,
    )  # fmt: skip
    run = sparring.train(settings)
    model, asked = sparring.load(run), []
    with torch.no_grad():
        predicted = model(**model.tokenizer(list(sentences.sentence), padding=True, return_tensors="pt")).logits.argmax(
            1
        )
    every = evaluate_text(model, model.tokenizer, test.sentence, test.label, threat=threat, attack="exhaustive")
    model.register_forward_hook(lambda _, inputs, output, asked=asked: asked.append(len(output.logits)))
    found = evaluate_text(model, model.tokenizer, test.sentence, test.label, threat=threat)
    right = round(every.clean_accuracy * len(test))
    lines.append(
        f"| {method} | {(predicted.numpy() == sentences.label).mean():.1%} | {int(every.certified.sum())} | "
        f"{right - int(found.robust.sum())} of {right - int(every.robust.sum())} | {sum(asked) / right:.0f} | "
        f"{sum(line['seconds'] for line in run.history):.0f} |"
    )

print("| Method | Clean, all 872 | Survive every typo | Breaks that `auto` finds | Its queries a text | Training, s |")
print("| --- " * 6 + "|", *lines, sep="\n")
