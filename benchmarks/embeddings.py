"""The attack `auto` on word embeddings. To compare two commits, run this file with each on PYTHONPATH"""

import argparse
import time

import pandas as pd
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from sparring.files.sources import local_copy
from sparring_nlp import embedding_scale, evaluate_text

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", help="A classifier of SST-2: its Hugging Face name, or its folder.")
parser.add_argument("--texts", type=int, default=100)
parser.add_argument("--relative-eps", type=float, default=0.04)
flags = parser.parse_args()
test = pd.read_parquet(local_copy("glue", "sst2", "validation-00000-of-00001.parquet"))[: flags.texts]
model, tokenizer = (kind.from_pretrained(flags.model) for kind in (AutoModelForSequenceClassification, AutoTokenizer))
start, eps = time.perf_counter(), flags.relative_eps * embedding_scale(model)
result = evaluate_text(model, tokenizer, list(test.sentence), list(test.label), eps=eps)
print(f"{int(result.robust.sum())} of {len(test)} are unbroken, after {time.perf_counter() - start:.1f} s.")
