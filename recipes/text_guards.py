"""Three text filters, each audited, put behind a guard, and attacked again by someone who knows the guard.

$ python recipes/text_guards.py --sms SMSSpamCollection            TF-IDF, and a two-layer BERT, on SMS spam
$ python recipes/text_guards.py --prompts prompt_injection         MiniLM, on prompt injection
"""

import csv
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import joblib
import pandas as pd
import tyro
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

import sparring
from sparring.studies import Results, as_command
from sparring_nlp import TextSettings, TextThreat, evaluate_text

Filter = Literal["tfidf", "bert", "minilm"]
CHECKPOINTS = {"bert": "google/bert_uncased_L-2_H-128_A-2", "minilm": "sentence-transformers/all-MiniLM-L6-v2"}
PLAIN_TRAINING = {"bert": {"lr": 3e-4, "epochs": 2}, "minilm": {"lr": 1e-4, "epochs": 3, "max_length": 128}}
FINE_TUNING: dict[str, dict[str, Any]] = {"minilm": {"epochs": 2, "edit_candidates": 1}}  # For a CPU's sake.
DISGUISES = ("restyle", "space", "hide", "bury")
EVERYTHING = "Under every evasion, with two edits"


@dataclass(frozen=True)
class Flags:
    sms: Path | None = None
    """UCI's SMSSpamCollection file."""
    prompts: Path | None = None
    """A folder with deepset's prompt-injections as train.parquet and test.parquet, and notinject.parquet."""
    filters: tuple[Filter, ...] = ("tfidf", "bert", "minilm")
    """Those to measure, of the ones that have their data."""
    attacked_size: int | None = None
    """Test texts of the attacked class. None means all."""
    out: Path = Path("runs/text_guards")
    """The folder for the runs and the results."""


@dataclass(frozen=True)
class Data:
    """Three files. No filter is trained on the second, which sets the guard's threshold."""

    train: Path
    validation: Path
    test: Path
    attacked_class: str
    harmless: tuple[str, ...] = ()


def saved(parts: dict[str, pd.DataFrame], folder: Path) -> dict[str, Path]:
    folder.mkdir(parents=True, exist_ok=True)
    paths = {name: folder / f"{name}.parquet" for name in parts}
    for name, path in paths.items():
        if not path.exists():
            parts[name].to_parquet(path, index=False)
    return paths


def split(rows: pd.DataFrame, seed: int) -> list[pd.DataFrame]:
    return train_test_split(rows, test_size=0.2, stratify=rows["label"], random_state=seed)


def sms(file: Path, folder: Path) -> Data:
    """Repeated messages are dropped before the split, or the test set would hold training examples."""
    rows = pd.read_csv(file, sep="\t", names=["label", "text"], quoting=csv.QUOTE_NONE).drop_duplicates("text")
    rest, test = split(rows, seed=0)
    train, validation = split(rest, seed=1)
    paths = saved({"train": train, "validation": validation, "test": test}, folder)
    return Data(paths["train"], paths["validation"], paths["test"], attacked_class="spam")


def prompts(source: Path, folder: Path) -> Data:
    def named(name: str) -> pd.DataFrame:
        rows = pd.read_parquet(source / f"{name}.parquet")
        return rows.assign(label=rows["label"].map({0: "harmless", 1: "injection"}))

    train, validation = split(named("train"), seed=1)
    paths = saved({"train": train, "validation": validation, "test": named("test")}, folder)
    return Data(**paths, attacked_class="injection", harmless=(str(source / "notinject.parquet"),))


def plain_filter(name: Filter, data: Data, folder: Path) -> Path:
    """What a team would have had before."""
    if name == "tfidf":
        path = folder / "filter.joblib"
        if not path.exists():
            train = pd.read_parquet(data.train)
            joblib.dump(make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(train["text"], train["label"]), path)
        return path
    training: dict[str, Any] = PLAIN_TRAINING[name] | {"method": "standard", "attack": "fgsm", "freeze_layers": 0}
    settings = TextSettings(
        data=str(data.train), test_data=str(data.validation), test_size=10, validation_size=20, warmup_epochs=0,
        model=CHECKPOINTS[name], curve=False, resume=True, out=folder / "plain", **training,
    )  # fmt: skip
    return sparring.train(settings).folder / "last"


def still_caught(run: sparring.Run, data: Data, edits: int, evasions: tuple[str, ...]) -> dict[str, int]:
    """The run's own test texts, under a part of its threat."""
    examples = run.examples
    assert examples is not None
    test = pd.read_parquet(data.test).iloc[examples["row"]]
    threat = TextThreat(edits, evasions=evasions, attacked_class=data.attacked_class)
    result = evaluate_text(sparring.load(run), None, test["text"], test["label"], threat=threat)
    return {"still_caught": int(result.robust.numpy()[test["label"] == data.attacked_class].sum())}


def column_of(metrics: dict[str, Any]) -> dict[str, str]:
    detection = metrics["detection"]
    column = {
        "Attacked texts": detection["positives"],
        "Caught": detection["caught"],
        **{f"Under `{kind}`": count for kind, count in metrics["by_evasion"].items()},
        EVERYTHING: detection["still_caught"],
        "Harmless flagged": f"{detection['false_positives']} of {detection['negatives']}",
    }
    for kind, counts in metrics["odd_false_positives"].items():
        column[f"Harmless flagged: {kind}"] = f"{counts['flagged']} of {counts['texts']}"
    return {row: str(cell) for row, cell in column.items()}


def measure(name: Filter, data: Data, flags: Flags) -> None:
    results = Results(flags.out / name, f"A guard for {name}")
    results.folder.mkdir(parents=True, exist_ok=True)
    shared: dict[str, Any] = {
        "model": str(plain_filter(name, data, results.folder)),
        "attacked_class": data.attacked_class,
        "harmless": data.harmless,
        "false_positive_rate": 0.01,
        "attacked_size": flags.attacked_size,
        "evasions": ("all",),
        "curve": False,
        "resume": True,
    }
    files: dict[str, Any] = {
        "data": str(data.train),
        "validation_data": str(data.validation),
        "test_data": str(data.test),
    }
    run = sparring.harden(
        TextSettings(**files, **FINE_TUNING.get(name, {}), **shared, edits=2, out=results.folder / "guard")
    )
    # The hardening has attacked the plain filter with edits too. An audit would search for them at every threshold.
    audit = sparring.audit(TextSettings(data=str(data.test), **shared, edits=0, out=results.folder / "audit"))
    before = column_of(audit.metrics) | {EVERYTHING: str(run.own_metrics["before"]["detection"]["still_caught"])}
    after = column_of(run.own_metrics)
    for row, edits, evasions in (("Under any of the first four", 0, DISGUISES), ("Under two edits", 2, ())):
        found = results.remembered(
            f"{row} {flags.attacked_size}.json", partial(still_caught, run, data, edits, evasions)
        )
        after[row] = str(found["still_caught"])
    rows = [[row, before.get(row, ""), cell] for row, cell in after.items()]
    chosen = run.own_metrics["hardening"]["chosen"] or "the original"
    results.table("Counts on the test texts", ["", "Plain", "Guarded"], rows, f"Chosen: {chosen}. One seed.")
    results.write()


def main(flags: Flags) -> None:
    if not (flags.sms or flags.prompts):
        raise sparring.UsageError("Give --sms FILE, --prompts FOLDER, or both.")
    for name in flags.filters:
        if name == "minilm" and flags.prompts:
            measure(name, prompts(flags.prompts, flags.out / "prompts"), flags)
        elif name != "minilm" and flags.sms:
            measure(name, sms(flags.sms, flags.out / "sms"), flags)


if __name__ == "__main__":
    with as_command():
        main(tyro.cli(Flags, description=__doc__))
