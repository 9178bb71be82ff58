"""A saved model's operating point. A model that takes the likeliest class has no such file."""

from collections.abc import Sequence
from pathlib import Path

from sparring.core.decision import Decision, Threshold
from sparring.storage.writing import FORMAT_VERSION, read_json, write_json

DECISION = "decision.json"


def write_decision(folder: Path, decision: Decision) -> None:
    """A class's probability must exceed the threshold; or reach it, where a model that was hardened decided so."""
    threshold = decision.threshold
    if threshold is not None:
        stored = {"format_version": FORMAT_VERSION, "threshold": threshold.value, "positive": threshold.on}
        write_json(folder / DECISION, stored | ({"inclusive": True} if threshold.inclusive else {}))


def read_decision(folder: Path, classes: Sequence[str] = ()) -> Decision:
    """Its positive class is the one that the threshold is on, or else the second."""
    if not (folder / DECISION).exists():
        return Decision(classes)
    stored = read_json(folder / DECISION, "threshold", "positive")
    threshold = Threshold(stored["threshold"], on=stored["positive"], inclusive=stored.get("inclusive", False))
    return Decision(classes, stored["positive"], threshold)
