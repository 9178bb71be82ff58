"""An audit of the two-layer BERT on SMS spam, with its curve, its other thresholds and every evasion measured"""

import csv
import tempfile
import time
from pathlib import Path

import pandas as pd
from sklearn.model_selection import train_test_split

import sparring
from sparring.files.sources import local_copy
from sparring_nlp import TextSettings
from timing import options

flags = options(__doc__, spam=40, train_size=3000)
folder = Path(tempfile.mkdtemp())
rows = pd.read_csv(
    local_copy("sms_spam", "SMSSpamCollection"), sep="\t", names=["label", "text"], quoting=csv.QUOTE_NONE
)
rows = rows.drop_duplicates("text")
train, test = train_test_split(rows, test_size=0.2, stratify=rows.label, random_state=0)
train.to_parquet(folder / "train.parquet", index=False)
test[(test.label == "ham") | ((test.label == "spam").cumsum() <= flags.spam)].to_parquet(folder / "test.parquet")

training = TextSettings(
    data=folder / "train.parquet", model="google/bert_uncased_L-2_H-128_A-2", method="standard", lr=3e-4, epochs=2,
    freeze_layers=0, train_size=flags.train_size, attack="fgsm", test_size=20, curve=False, out=folder / "run",
)  # fmt: skip
model = sparring.load(sparring.train(training))
model.save_pretrained(folder / "filter")
model.tokenizer.save_pretrained(folder / "filter")

lines = []
for name, threat in {"`--edits 2`": {"edits": 2}, "The default: every evasion too": {}}.items():
    settings = TextSettings(
        data=folder / "test.parquet", model=str(folder / "filter"), attacked_class="spam",
        false_positive_rate=0.01, out=folder / f"audit-{len(lines)}", **threat,
    )  # fmt: skip
    start = time.process_time()
    counts = sparring.audit(settings).metrics["detection"]
    each = (time.process_time() - start) / counts["positives"]
    lines.append(f"| {name} | {counts['caught']} | {counts['still_caught']} | {each:.2f} |")

print(f"| Of {flags.spam} spam messages | Caught | Still caught | Core-seconds a message |")
print("| --- " * 4 + "|", *lines, sep="\n")
