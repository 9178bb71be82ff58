"""How many of the spellings that people wrote, in NoisyHate and HateCheck, the kinds of edit can reach"""

import pandas as pd

from sparring.files.sources import local_copy
from sparring_nlp import TextThreat, fold_lookalikes
from sparring_nlp.edits.neighbours import Neighbours
from sparring_nlp.edits.recognition import edits_between
from timing import options

options(__doc__)
noisy = pd.read_csv(local_copy("noisyhate", "noisyhate.csv"))
cases = pd.read_csv(local_copy("hatecheck", "test_suite_cases.csv")).set_index("case_id")
sets = {"NoisyHate": list(zip(noisy.clean_version, noisy.perturbed_version, strict=True))}
for name, group in cases[cases.functionality.str.startswith("spell_")].groupby("functionality"):
    sets[f"HateCheck, {name}"] = list(zip(cases.test_case[group.ref_case_id.astype(int)], group.test_case, strict=True))


def reached(pairs, kinds):
    threat = TextThreat(5, kinds)
    return sum(edits_between(Neighbours(plain, threat, 5), written) is not None for plain, written in pairs)


print("| | Texts | `disguises` reach | With `typos` | Folding undoes |\n" + "| --- " * 5 + "|")
for name, pairs in sets.items():
    pairs = [(plain.strip(), written.strip()) for plain, written in pairs if plain.strip() != written.strip()]
    undone = sum(fold_lookalikes(plain) == fold_lookalikes(written) for plain, written in pairs)
    counts = reached(pairs, ["disguises"]), reached(pairs, ["disguises", "typos"]), undone
    print(f"| {name} | {len(pairs):,} |", " | ".join(f"{count / len(pairs):.0%}" for count in counts), "|")
