"""An evaluation's way into its folder, and onto the terminal."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

from sparring.core import console
from sparring.core.exhibits import Exhibit
from sparring.evaluation.result import Figures, describe
from sparring.reports.headline import advised_command, detection_sentence
from sparring.reports.next_steps import next_step
from sparring.reports.pages import write_report
from sparring.runs.assessment import Assessed
from sparring.runs.evidence import Evidence, earlier_folder
from sparring.runs.figures import Brief, Record
from sparring.runs.merging import Merged, merge
from sparring.runs.verdict_book import VerdictBook
from sparring.runtime.processes import Processes
from sparring.storage.evidence_files import EXAMPLES, clear_unfinished, move_evidence, remove_evidence
from sparring.storage.folder import Run
from sparring.storage.run_files import VERDICTS
from sparring.storage.writing import FORMAT_VERSION, damaged, json_bytes, write_together

SHOWN_METRICS = ("matthews", "balanced_accuracy", "recall", "f1", "average_precision")


def publish(
    run: Run,
    assessed: Assessed,
    *,
    training: Sequence[Exhibit] | None = None,
    config: dict[str, Any] | None = None,
    book: VerdictBook | None = None,
) -> None:
    """Write the figures, the evidence, the pictures and the report. If that fails, the folder agrees with itself.

    Args:
        training: its pictures. None keeps those that the folder has.
        config: replaces the folder's, whose figures are then dropped.
        book: replaces the folder's.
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
    earlier = [each.to_dict() | {"evidence": earlier_folder(each.question)} for each in merged.earlier]
    files["metrics.json"] = version | merged.headline.to_dict() | {"earlier": earlier}
    evidence = _Swap.prepared(run, assessed.evidence, known, merged)
    outdated = ["report.html"] if config is None else ["report.html", "metrics.json", VERDICTS]
    write_together(
        {run.folder / name: json_bytes(content) for name, content in files.items()},
        outdated=[run.folder / name for name in outdated],
        make_room=evidence.put_away,
    )
    if book is not None:
        book.save(run.folder)
    evidence.put_in_place()
    if (advice := record.threat.advice) is not None:
        console.say(f"{advice.title} {advice.text} {advised_command(run)}")
    console.say(f"Each example: {run.folder / EXAMPLES}")
    console.say(f"Report: {write_report([run])}")
    step = next_step(run)
    console.say(f"Next: {step.text}\n  {step.command}")


def as_finished(run: Run, processes: Processes) -> Run:
    """For --resume, where all the figures are there."""
    processes.from_main(lambda: None if (run.folder / "report.html").exists() else write_report([run]))
    console.say(f"{run.folder} is finished: nothing to do.")
    return run


@dataclass(frozen=True, kw_only=True)
class _Swap:
    """The change of a folder's evidence. There is none while its figures change, so the two never disagree.

    Attributes:
        aside: where the present evidence goes. None drops it, with the figures that it belongs to.
        same_question: where that of the new figures' question then lies, if the run has any.
        incoming: the evidence of the figures that will stand at the top.
    """

    folder: Path
    aside: Path | None
    same_question: Path
    incoming: Path

    @classmethod
    def prepared(cls, run: Run, evidence: Evidence, known: Sequence[Record], merged: Merged) -> Self:
        folder = run.folder
        aside = folder / earlier_folder(known[-1].question) if known else None
        same_question = folder / earlier_folder(merged.headline.question)
        lies_in = folder if same_question == aside and (folder / EXAMPLES).is_file() else same_question
        if merged.is_new or not (lies_in / EXAMPLES).is_file():
            incoming = evidence.staged(folder)
        elif evidence.has_further_columns:
            incoming = evidence.staged(folder, verdicts_of=lies_in)
        else:
            incoming = same_question
        return cls(folder=folder, aside=aside, same_question=same_question, incoming=incoming)

    def put_away(self) -> None:
        if self.aside is None:
            remove_evidence(self.folder)
        elif (self.folder / EXAMPLES).is_file():
            move_evidence(self.folder, self.aside)

    def put_in_place(self) -> None:
        move_evidence(self.incoming, self.folder)
        remove_evidence(self.same_question)
        clear_unfinished(self.folder)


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
    for counts in figures.replay:
        console.say(f"Replayed {counts['tried']:,} of the {counts['evasions']:,} evasions in {counts['folder']}.")
    for line in assessed.lines:
        console.say(line)
