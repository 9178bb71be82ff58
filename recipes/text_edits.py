"""Six ways to train a text classifier, attacked with more edits, and with other kinds, than any has seen.

$ python recipes/text_edits.py                            SST-2
$ python recipes/text_edits.py --sms SMSSpamCollection    SMS spam, where only spam is disguised
"""

import csv
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch
import tyro
from sklearn.model_selection import train_test_split

import sparring
from sparring.studies import Results, as_command
from sparring_nlp import TextSettings, TextThreat, evaluate_text, fold_lookalikes

EMBEDDINGS = {"eps": 0.04, "eps_unit": "relative", "warmup_epochs": 0, "freeze_layers": 0, "attack": "fgsm"}
TYPO = {"edits": 1, "edit_kinds": ("typos",)}
TRAINING: dict[str, dict[str, Any]] = {
    "Standard": TYPO | {"method": "standard"},
    "A3T on embeddings": EMBEDDINGS | {"method": "a3t"},
    "FreeLB": EMBEDDINGS | {"method": "freelb"},
    "Random typos": TYPO | {"method": "at", "edit_candidates": 1},
    "AT on typos": TYPO | {"method": "at"},
    "A3T on typos": TYPO | {"method": "a3t"},
}
ATTACKS = {"Two typos": (2, "typos"), "Two disguises": (2, "disguises"), "Two padding words": (2, "padding")}


@dataclass(frozen=True)
class Flags:
    sms: Path | None = None
    """UCI's SMSSpamCollection file. None trains on SST-2."""
    sst2_test: Path | None = None
    """SST-2's validation sentences as a Parquet file. None downloads them."""
    out: Path = Path("runs/text_edits")
    """The folder for the runs and the results."""
    model: str = "google/bert_uncased_L-2_H-128_A-2"
    """A Hugging Face model's name or folder."""
    train_size: int = 20_000
    """Rows of SST-2 to train on."""
    attacked: int = 100
    """The test texts that are attacked: SST-2's first sentences, or the first spam messages."""


def sst2(flags: Flags) -> tuple[dict[str, Any], pd.DataFrame]:
    test = pd.read_parquet(flags.sst2_test or "hf://datasets/nyu-mll/glue/sst2/validation-00000-of-00001.parquet")
    settings = {"data": "sst2", "train_size": flags.train_size, "epochs": 2}
    return settings, test.rename(columns={"sentence": "text"})[: flags.attacked]


def sms(flags: Flags, folder: Path) -> tuple[dict[str, Any], pd.DataFrame]:
    """Repeated messages are dropped before the split, or the test set would hold training examples."""
    rows = pd.read_csv(flags.sms, sep="\t", names=["label", "text"], quoting=csv.QUOTE_NONE).drop_duplicates("text")
    train, test = train_test_split(rows, test_size=0.2, stratify=rows["label"], random_state=0)
    folder.mkdir(parents=True, exist_ok=True)
    for name, part in ("train", train), ("test", test):
        if not (path := folder / f"{name}.parquet").exists():
            part.to_parquet(path, index=False)
    settings = {"data": folder / "train.parquet", "test_data": folder / "test.parquet", "epochs": 3}
    return settings, test[(test["label"] == "ham") | ((test["label"] == "spam").cumsum() <= flags.attacked)]


def behind_folding(model: Any, texts: list[str]) -> torch.Tensor:
    folded = [fold_lookalikes(text) for text in texts]
    distinct = sorted({*folded}, key=len)
    logits = dict[str, torch.Tensor]()
    for start in range(0, len(distinct), 64):
        some = distinct[start : start + 64]
        tokens = model.tokenizer(some, padding=True, truncation=True, return_tensors="pt")
        logits |= dict(zip(some, model(**tokens).logits.detach(), strict=True))
    return torch.stack([logits[text] for text in folded])


def attacked(
    run: sparring.Run, test: pd.DataFrame, is_spam: bool, folding: bool, edits: int, kind: str
) -> dict[str, Any]:
    model = sparring.load(run)
    result = evaluate_text(
        partial(behind_folding, model) if folding else model,
        None if folding else model.tokenizer,
        test["text"],
        (test["label"] == "spam").astype(int) if is_spam else test["label"],
        threat=TextThreat(edits, [kind], attacked_class=1 if is_spam else None),
        false_positive_rate=0.01 if is_spam else None,
    )
    if is_spam:
        return {"clean": result.clean_metrics["recall"], "attacked": result.robust_metrics["recall"]}
    return {"clean": result.clean_accuracy, "attacked": result.robust_accuracy}


def main(flags: Flags) -> None:
    is_spam = flags.sms is not None
    results = Results(flags.out / ("sms" if is_spam else "sst2"), "Training against real edits")
    shared, test = sms(flags, results.folder) if is_spam else sst2(flags)
    shared |= {"model": flags.model, "lr": 1e-4, "test_size": 20, "curve": False, "resume": True}
    rows = []
    for name, training in TRAINING.items():
        only_spam: dict[str, Any] = {"attacked_class": "spam"} if is_spam and "edits" in training else {}
        run = sparring.train(
            TextSettings(**shared, **training, **only_spam, out=results.folder / name.replace(" ", "-"))
        )
        for folding in (False, True)[: 1 + (name in ("Standard", "AT on typos"))]:
            title = name + ", behind folding" * folding
            found = [
                results.remembered(
                    f"attacked{flags.attacked}/{title}, {attack}.json",
                    partial(attacked, run, test, is_spam, folding, *threat),
                )
                for attack, threat in ATTACKS.items()
            ]
            shares = [found[0]["clean"], *(each["attacked"] for each in found)]
            rows.append([title, *(f"{100 * share:.0f}" for share in shares)])
    measure = "Spam caught, at 1% false positives" if is_spam else "Accuracy"
    caption = f"{measure}, in percent of {flags.attacked} texts; {flags.model}, one seed."
    results.table("Under the attack auto", ["Training", "Clean", *ATTACKS], rows, caption)
    results.write()


if __name__ == "__main__":
    with as_command():
        main(tyro.cli(Flags, description=__doc__))
