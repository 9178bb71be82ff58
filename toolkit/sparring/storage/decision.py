"""A saved model's operating point. A model that takes the likeliest class has no such file."""

from collections.abc import Sequence
from pathlib import Path

from sparring.core.decision import Decision, Threshold
from sparring.storage.writing import FORMAT_VERSION, read_json, write_json

DECISION = "decision.json"


def write_decision(folder: Path, decision: Decision) -> None:
    """For a model that Sparring trained, whose threshold is one that a class's probability must exceed."""
    threshold = decision.threshold
    if threshold is not None:
        stored = {"format_version": FORMAT_VERSION, "threshold": threshold.value, "positive": threshold.on}
        write_json(folder / DECISION, stored)


def read_decision(folder: Path, classes: Sequence[str] = ()) -> Decision:
    """Its positive class is the one that the threshold is on, or else the second."""
    if not (folder / DECISION).exists():
        return Decision(classes)
    stored = read_json(folder / DECISION, "threshold", "positive")
    return Decision(classes, stored["positive"], Threshold(stored["threshold"], on=stored["positive"]))
