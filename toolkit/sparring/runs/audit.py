"""An audit: the figures and the report of a model that is not trained here, and never changed."""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, TypeVar

import torch

from sparring.core import console
from sparring.core.errors import require
from sparring.core.settings import Settings
from sparring.runs.assess import Assessment, budget_of, planned_test_size
from sparring.runs.locking import LOCK, locked
from sparring.runs.publish import publish
from sparring.runs.records import VerdictBook, versions
from sparring.runs.tested import ModelUnderTest, opened
from sparring.runtime.processes import Processes
from sparring.runtime.seeds import seeded
from sparring.storage.folder import Run, stored
from sparring.storage.ownership import check_page, is_run
from sparring.storage.writing import FORMAT_VERSION, write_json

S = TypeVar("S", bound=Settings)


class Audit(ModelUnderTest[S]):
    """A modality's part in an audit. The constructor opens the model, and reads the data in its terms.

    Args:
        classes: the user's map from the data's class names to the model's.
        reference: for tables, the rows that give standard deviations, ranges and categories.
    """

    def __init__(self, settings: S, *, classes: Mapping[str, str], reference: str | None) -> None:
        ModelUnderTest.__init__(self, settings)

    def to(self, device: torch.device) -> None:
        """Move the model, if it can run there."""


def run_at(path: str, task: str) -> Run | None:
    """The run whose folder that is, if it is one."""
    if not is_run(Path(path)):
        return None
    run = Run(Path(path))
    require(run.config["task"] == task, f"{path} is a {run.config['task']} run: sparring audit {run.config['task']}")
    return run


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
    require(reference is None or hasattr(settings, "budgets"), "--reference is for tables. Drop it.")
    settings = replace(settings, out=settings.out or Path("runs", f"{Path(settings.data).stem}-audit"))
    own: dict[str, Any] = {"classes": {str(k): str(v) for k, v in (classes or {}).items()}}
    own["reference"] = reference and str(reference)
    processes, run = Processes.launched(settings.device), Run(settings.folder)
    processes.from_main(lambda: _check_folder(run, settings, own))
    with seeded(processes.device, settings.seed, "audit"):
        tested: Audit[Any] = opened(resolve_name(str(settings.audit_path)), settings, **own)
        tested.to(processes.device)
        assessment = Assessment(tested, processes, planned_test_size(tested, processes), VerdictBook(), settings.seed)
        if settings.false_positive_rate is not None:
            tested.threshold = tested.subject().classifier.threshold_at(
                settings.false_positive_rate, assessment.test, assessment.cost.batch_size, processes.device
            )
        for note in tested.notes:
            console.say(f"Note: {note}")
        console.say(
            f"Auditing {settings.model} on {len(assessment.rows):,} examples of {settings.data}.\nThreat model: "
            f"{budget_of(tested)}. {' '.join(tested.threat(tested.settings.eps))}"
        )
        metrics, exhibits = assessment.in_full("", "Attacking")
    config = {
        "format_version": FORMAT_VERSION,
        "task": settings.task_name,
        "audit": own,
        "settings": stored(settings),
        "resolved": {"device": processes.device.type},
        "classes": tested.classes,
        "data": {name: {"examples": len(test), "crc32": test.fingerprint()} for name, test in tested.tests.items()},
        "notes": tested.notes,
        "versions": versions(),
    }

    def write() -> None:
        run.folder.mkdir(parents=True, exist_ok=True)
        with locked(run.folder):
            _check_folder(run, settings, own)
            (run.folder / "metrics.json").unlink(missing_ok=True)
            write_json(run.folder / "config.json", config)
            publish(run, metrics, attack=exhibits, training=[])

    processes.from_main(write)
    return run


def _check_folder(run: Run, settings: Settings, own: dict[str, Any]) -> None:
    """The same audit may be repeated in place. Another one needs --overwrite, and a training run is never replaced."""
    blocker = next((path for path in (run.folder, *run.folder.parents) if path.is_file()), None)
    require(blocker is None, f"{blocker} is a file, so {run.folder} cannot be a folder. Choose another --out.")
    if not run.folder.exists() or all(path.name in (LOCK, "config.json.partial") for path in run.folder.iterdir()):
        return
    require(is_run(run.folder) and run.is_audit, f"{run.folder} holds other files than an audit's. Choose a new --out.")
    require(
        settings.overwrite or (run.config["audit"], stored(run.settings)) == (own, stored(settings)),
        f"{run.folder} holds another audit. Replace it with --overwrite, or choose another --out.",
    )
    check_page(run.folder / "report.html")
