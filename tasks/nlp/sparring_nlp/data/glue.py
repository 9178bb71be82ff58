"""GLUE and AdvGLUE."""

from typing import NamedTuple

import pyarrow as pa
import torch

from sparring.files.sources import hub_split, local_copy
from sparring.storage.writing import read_json
from sparring_nlp.data.texts import Texts


class GlueTask(NamedTuple):
    """`tests` are its validation sets. GLUE's test labels are secret, so every paper tests on these."""

    columns: list[str]
    classes: list[str]
    tests: tuple[str, ...] = ("validation",)


_ENTAILMENT = ["entailment", "not_entailment"]
GLUE = {
    "cola": GlueTask(["sentence"], ["unacceptable", "acceptable"]),
    "sst2": GlueTask(["sentence"], ["negative", "positive"]),
    "mrpc": GlueTask(["sentence1", "sentence2"], ["not_equivalent", "equivalent"]),
    "rte": GlueTask(["sentence1", "sentence2"], _ENTAILMENT),
    "qnli": GlueTask(["question", "sentence"], _ENTAILMENT),
    "qqp": GlueTask(["question1", "question2"], ["not_duplicate", "duplicate"]),
    "mnli": GlueTask(
        ["premise", "hypothesis"],
        ["entailment", "neutral", "contradiction"],
        ("validation_matched", "validation_mismatched"),
    ),
}
ADVGLUE = {"sst2": ["sst2"], "qqp": ["qqp"], "qnli": ["qnli"], "rte": ["rte"], "mnli": ["mnli", "mnli-mm"]}


def glue_split(task: str, split: str) -> Texts:
    return _from_arrow(hub_split("nyu-mll/glue", task, split, f"glue/{task}"), task)


def advglue(task: str) -> dict[str, Texts]:
    """The development sets of AdvGLUE (Wang, Xu et al., 2021) that belong to a GLUE task."""
    return {name: _from_arrow(_advglue_table(name), task) for name in ADVGLUE.get(task, [])}


def _advglue_table(name: str) -> pa.Table:
    copy = local_copy("advglue", "dev.json")
    if copy is None:
        return hub_split("AI-Secure/adv_glue", "adv_" + name.replace("-mm", "_mismatched"), "validation", "advglue")
    return pa.Table.from_pylist(read_json(copy, name)[name])


def _from_arrow(table: pa.Table, task: str) -> Texts:
    return Texts([table[name].to_pylist() for name in GLUE[task].columns], torch.tensor(table["label"].to_pylist()))
