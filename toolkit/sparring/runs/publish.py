"""An evaluation's way into its folder, and onto the terminal."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from sparring.core import console
from sparring.core.exhibits import Exhibit
from sparring.evaluation.result import Figures, describe
from sparring.reports.headline import advised_command, detection_sentence
from sparring.reports.pages import write_report
from sparring.runs.assessment import Assessed
from sparring.runs.figures import Brief, Record
from sparring.runs.merging import merge
from sparring.storage.folder import Run
from sparring.storage.writing import FORMAT_VERSION, damaged, json_bytes, write_together

SHOWN_METRICS = ("matthews", "balanced_accuracy", "recall", "f1", "average_precision")


def publish(
    run: Run, assessed: Assessed, *, training: Sequence[Exhibit] | None = None, config: dict[str, Any] | None = None
) -> None:
    """Write the figures, the pictures and the report. If that fails, what is in the folder still agrees with itself.

    Args:
        training: its pictures. None keeps those that the folder has.
        config: replaces the folder's, whose figures are then dropped.
    """
    record = assessed.record
    known = _records_of(run) if config is None and run.has_figures else []
    if record.command is not None:
        record = replace(record, own=any(each.own and each.question == record.question for each in known))
    merged = merge(known, record)
    _show(assessed, with_epochs=bool(run.history))
    kept = merged.headline.figures.robust_accuracy
    if kept < record.figures.robust_accuracy:
        console.say(f"metrics.json keeps {kept:.1%}, which an earlier attack on these examples found.")

    version = {"format_version": FORMAT_VERSION}
    pictures = run.exhibits["training"] if training is None else [asdict(picture) for picture in training]
    files = {} if config is None else {"config.json": config}
    files["exhibits.json"] = version | {"training": pictures, "attack": [asdict(each) for each in assessed.exhibits]}
    files["metrics.json"] = (
        version | merged.headline.to_dict() | {"earlier": [each.to_dict() for each in merged.earlier]}
    )
    outdated = ["report.html"] if config is None else ["report.html", "metrics.json"]
    write_together(
        {run.folder / name: json_bytes(content) for name, content in files.items()},
        outdated=[run.folder / name for name in outdated],
    )
    if (advice := record.threat.advice) is not None:
        console.say(f"{advice.title} {advice.text} {advised_command(run)}")
    console.say(f"Report: {write_report([run])}")


def _records_of(run: Run) -> list[Record]:
    metrics = run.metrics
    try:
        return [Record.from_dict(each) for each in (*metrics["earlier"], metrics)]
    except (KeyError, TypeError) as error:
        raise damaged(run.folder / "metrics.json", f"it is not laid out as Sparring wrote it: {error}") from error


def _show(assessed: Assessed, *, with_epochs: bool) -> None:
    record = assessed.record
    metrics = record.to_dict()
    if with_epochs:
        console.say(f"Best epoch ({record.epoch}):")
    if sentence := detection_sentence(metrics):  # For a detector, accuracy mostly counts the other class.
        console.say(sentence)
    console.say(describe(metrics))
    others: dict[str, Brief | Figures] = {}
    if record.last and record.last.epoch != record.epoch:
        others[f"Last epoch ({record.last.epoch})"] = record.last
    if record.before:
        others["Before hardening"] = record.before
    for title, other in {**others, **record.other_tests}.items():
        console.say(f"{title}: clean {other.clean_accuracy:.1%}, robust {other.robust_accuracy:.1%}")
    figures = record.figures
    if figures.positive_class is not None:
        pairs = [
            f"{name.replace('_', ' ')} {figures.clean_metrics[name]:.3f} → {figures.robust_metrics[name]:.3f}"
            for name in SHOWN_METRICS
            if name in figures.clean_metrics
        ]
        console.say(f"Clean → attacked, with {figures.positive_class!r} as the positive class: {', '.join(pairs)}")
    for line in assessed.lines:
        console.say(line)
