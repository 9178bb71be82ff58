"""A saved model's operating point. A model that takes the likeliest class has no such file."""

from pathlib import Path

from sparring.storage.writing import FORMAT_VERSION, read_json, write_json

DECISION = "decision.json"


def save_decision(folder: Path, threshold: float | None, positive: int) -> None:
    if threshold is not None:
        write_json(folder / DECISION, {"format_version": FORMAT_VERSION, "threshold": threshold, "positive": positive})


def load_decision(folder: Path) -> tuple[float | None, int]:
    """The threshold, and the class whose probability it applies to."""
    if not (folder / DECISION).exists():
        return None, 1
    saved = read_json(folder / DECISION, "threshold", "positive")
    return saved["threshold"], saved["positive"]
