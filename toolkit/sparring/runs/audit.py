"""An audit: the figures and the report of a model that is not trained here, and never changed."""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from sparring.core import console
from sparring.core.errors import require
from sparring.core.examples import at_most
from sparring.core.settings import Settings
from sparring.runs.assessment import Assessment, at_stated_rate, cost_of, planned_test_size
from sparring.runs.locking import check_audit_folder, locked
from sparring.runs.parts.kinds import AuditKind, AuditOpening
from sparring.runs.provenance import sizes_and_checksums, versions
from sparring.runs.publish import publish
from sparring.runs.records import VerdictBook
from sparring.runtime.processes import Processes
from sparring.runtime.seeds import seeded
from sparring.storage.folder import Run, stored
from sparring.storage.ownership import is_run
from sparring.storage.writing import FORMAT_VERSION


def audit(
    settings: Settings, *, classes: Mapping[str, str] | None = None, reference: str | PathLike[str] | None = None
) -> Run:
    """Do what `sparring audit` does: attack `settings.model` on `settings.data`, and write metrics.json and a report.

    Args:
        settings: a task's settings. Those that are about training are not used.
        classes: the model's name or number for each of the data's classes whose name differs.
        reference: for tables, a file or data set that gives standard deviations, ranges and categories.
    """
    require(settings.audit_path, f"The task {settings.task_name} has no audit.")
    require(
        reference is None or settings.takes_reference, f"The task {settings.task_name} takes no reference. Drop it."
    )
    kind: AuditKind[Any] = resolve_name(str(settings.audit_path))
    settings = replace(settings, out=settings.out or Path("runs", f"{Path(settings.data).stem}-audit"))
    opening = AuditOpening(
        settings,
        classes={str(name): str(target) for name, target in (classes or {}).items()},
        reference=None if reference is None else str(reference),
        run=run_at(settings.model, settings.task_name),
    )
    arguments = {"classes": opening.classes, "reference": opening.reference}
    processes = Processes.launched(settings.device)
    processes.from_main(lambda: check_audit_folder(settings, arguments))
    with seeded(processes.device, settings.seed, "audit"):
        with opening.notes_on_errors():
            trial = kind.open(opening)
        trial.model.to(processes.device)
        size = planned_test_size(trial, processes, opening.note)
        test = at_most(trial.tests.first, size, settings.data_seed)
        trial = at_stated_rate(trial, test, processes)
        threat = trial.statement()
        for note in opening.notes:
            console.say(f"Note: {note}")
        console.say(
            f"Auditing {settings.model} on {len(test):,} examples of {settings.data}.\n"
            f"Threat model: {threat.summary}. {' '.join(threat.description)}"
        )
        assessment = Assessment(
            processes=processes, cost=cost_of(trial, processes), test_size=size, book=VerdictBook(), seed=settings.seed
        )
        assessed = assessment.in_full(trial, "Attacking")
    config = {
        "format_version": FORMAT_VERSION,
        "task": settings.task_name,
        "audit": arguments,
        "settings": stored(settings),
        "resolved": {"device": processes.device.type},
        "classes": list(trial.decision.classes),
        "data": sizes_and_checksums(trial.tests.named),
        "notes": opening.notes,
        "versions": versions(),
    }
    run = Run(settings.folder)

    def write() -> None:
        run.folder.mkdir(parents=True, exist_ok=True)
        with locked(run.folder):
            check_audit_folder(settings, arguments)
            publish(run, assessed, training=[], config=config)

    processes.from_main(write)
    return run


def run_at(path: str, task: str) -> Run | None:
    """The run whose folder that is, if it is one."""
    if not is_run(Path(path)):
        return None
    run = Run(Path(path))
    require(run.config["task"] == task, f"{path} is a {run.config['task']} run: sparring audit {run.config['task']}")
    return run
