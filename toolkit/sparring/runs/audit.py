"""An audit: the figures and the report of a model that is not trained here, and never changed."""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from sparring.core import console
from sparring.core.defaults import is_stated
from sparring.core.errors import require
from sparring.core.settings import Settings
from sparring.runs.assessment import Assessment, at_stated_rate, cost_of, planned_test_size
from sparring.runs.locking import check_audit_folder, locked
from sparring.runs.parts.kinds import AuditKind, AuditOpening
from sparring.runs.parts.splits import tested
from sparring.runs.provenance import checksum_of_files, sizes_and_checksums, versions
from sparring.runs.publish import publish
from sparring.runs.seen import seen_share
from sparring.runs.verdict_book import VerdictBook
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
        settings: a task's settings. Those that are about training are not used. A model that is a run keeps its own
            threat, as far as these state none.
        classes: the model's name or number for each of the data's classes whose name differs.
        reference: for tables, a file or data set that gives standard deviations, ranges and categories.
    """
    require(settings.audit_path, f"The task {settings.task_name} has no audit.")
    require(
        reference is None or settings.takes_reference, f"The task {settings.task_name} takes no reference. Drop it."
    )
    kind: AuditKind[Any] = resolve_name(str(settings.audit_path))
    settings = replace(settings, out=settings.out or Path("runs", f"{Path(settings.data).stem}-audit"))
    saved = saved_model(settings.model, settings.task_name)
    trained = None if saved is None else Run(saved.parent)
    stated = []
    if trained is not None:
        stated = [name for name in ("eps", "norm") if is_stated(getattr(settings, name))]
        settings = kind.with_threat_of(settings, trained.settings)
    opening = AuditOpening(
        settings,
        classes={str(name): str(target) for name, target in (classes or {}).items()},
        reference=None if reference is None else str(reference),
        saved=saved,
    )
    arguments = {"classes": opening.classes, "reference": opening.reference}
    processes = Processes.launched(settings.device)
    processes.from_main(lambda: check_audit_folder(settings, arguments))
    with seeded(processes.device, settings.seed, "audit"):
        with opening.notes_on_errors():
            trial = kind.open(opening)
        trial.model.to(processes.device)
        size = planned_test_size(trial, processes, opening.note)
        test = tested(trial.tests.first, size, settings)
        trial = at_stated_rate(trial, test, processes)
        seen = 0.0 if trained is None else seen_share(test, trained, None, opening.note)
        content = checksum_of_files(saved or Path(settings.model)) + trial.model.checksum()
        threat = trial.statement()
        for note in opening.notes:
            console.say(f"Note: {note}")
        console.say(
            f"Auditing {settings.model} on {len(test):,} examples of {settings.data}.\n"
            f"Threat model: {threat.summary}. {' '.join(threat.description)}"
        )
        assessment = Assessment(
            processes=processes,
            cost=cost_of(trial, processes),
            test_size=size,
            book=VerdictBook(),
            seen_share=seen,
            seed=settings.seed,
        )
        assessed = assessment.in_full(trial, "Attacking")
    config = {
        "format_version": FORMAT_VERSION,
        "task": settings.task_name,
        "audit": arguments,
        "settings": stored(settings),
        "resolved": {"model": content, "stated": stated, "device": processes.device.type},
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


def saved_model(name: str, task: str) -> Path | None:
    """The folder of the model, if `name` is the path of a run, or of its `model` or `last`."""
    path = Path(name)
    if is_run(path):
        run = Run(path)
        checkpoint = "best"
    elif path.name in ("model", "last") and is_run(path.parent):
        run = Run(path.parent)
        checkpoint = "best" if path.name == "model" else "last"
    else:
        return None
    require(run.config["task"] == task, f"{name} is a {run.config['task']} run: sparring audit {run.config['task']}")
    return run.model_folder(checkpoint)
