"""What a hardening's report and its last lines in the terminal say about before and after."""

from dataclasses import dataclass
from typing import Any

from sparring.evaluation.pairing import Pairing
from sparring.reports.headline import detection_of, money, percent, short_threshold

Metrics = dict[str, Any]


@dataclass(frozen=True)
class Table:
    columns: list[str]
    rows: list[list[str]]


def sentences(metrics: Metrics) -> list[str]:
    """The outcome first."""
    hardening = metrics["hardening"]
    if hardening["kept_original"]:
        return ["No candidate beat the original on the validation examples, so this run keeps the original."]
    paired = Pairing(**hardening["paired"])
    return [_outcome(metrics), _pairing(paired), _result(metrics), *_more_false_alarms(metrics)]


def _result(metrics: Metrics) -> str:
    counts = metrics["detection"]
    sentence = f"The result is the candidate “{metrics['hardening']['chosen']}”."
    if counts is None or counts["threshold"] == 0.5:
        return sentence
    return f"{sentence} Its threshold is {short_threshold(counts['threshold'])}, which an export applies."


def _outcome(metrics: Metrics) -> str:
    before = metrics["before"]
    after = detection_of(metrics)
    if after is None:
        return (
            f"Hardening takes robust accuracy from {percent(before['robust_accuracy'])} to "
            f"{percent(metrics['robust_accuracy'])}, and clean accuracy from {percent(before['clean_accuracy'])} to "
            f"{percent(metrics['clean_accuracy'])}."
        )
    positives = after["positives"]
    return (
        f"At {after['false_positives']:,} false positives, hardening takes recall under attack from "
        f"{percent(before['detection']['still_caught'] / positives)} to {percent(after['still_caught'] / positives)}, "
        f"and recall from {percent(before['detection']['caught'] / positives)} to "
        f"{percent(after['caught'] / positives)}."
    )


def _pairing(paired: Pairing) -> str:
    sentence = paired.sentence("the hardened model", "the original")
    return sentence + " Do not replace the original." * (paired.winner == "second")


def _more_false_alarms(metrics: Metrics) -> list[str]:
    own = metrics["hardening"]["original_false_positives"]
    after = detection_of(metrics)
    if after is None or own is None or own >= after["false_positives"]:
        return []
    return [
        f"At its own threshold, the original has {own:,} false positives, to the result's "
        f"{after['false_positives']:,}. --false-positive-rate sets the result's."
    ]


def side_by_side(metrics: Metrics) -> Table:
    models = [metrics["before"], metrics]
    rows = []
    if detection_of(metrics):
        counts = [model["detection"] for model in models]
        for title, key in (("Still caught under attack", "still_caught"), ("Proved", "proved"), ("Caught", "caught")):
            if any(each[key] is not None for each in counts):
                rows.append([title, *(_share(each[key], each["positives"]) for each in counts)])
        for title, key in (("Value still caught under attack", "value_still_caught"), ("Value caught", "value_caught")):
            if all(key in each for each in counts):
                rows.append([title, *(money(each[key]) for each in counts)])
        rows.append(["False positives", *(_share(each["false_positives"], each["negatives"]) for each in counts)])
        rows.append(["Threshold", *(short_threshold(each["threshold"]) for each in counts)])
    for title, key in (("Clean accuracy", "clean_accuracy"), ("Robust accuracy", "robust_accuracy")):
        rows.append([title, *(percent(model[key]) for model in models)])
    return Table(["", "Before", "After"], rows)


def candidates(metrics: Metrics) -> Table:
    hardening = metrics["hardening"]
    rows = [
        [
            each["name"] + " (chosen)" * (each["name"] == hardening["chosen"]),
            "" if each["false_positives"] is None else f"{each['false_positives']:,}",
            _share(each["right"], each["attacked"]),
            _share(each["robust"], each["attacked"]),
            _share(each["original_robust"], each["attacked"]),
        ]
        for each in hardening["candidates"]
    ]
    return Table(["Candidate", "False positives", "Right", "Right under attack", "The original, under attack"], rows)


def _share(count: int | None, total: int) -> str:
    return "" if count is None or total == 0 else f"{percent(count / total)} ({count:,})"
