"""An audit: the figures and the report of a model that is not trained here, and never changed."""

import json
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from sparring.core import console
from sparring.core.defaults import is_stated
from sparring.core.errors import require
from sparring.core.examples import Examples, checksum
from sparring.core.settings import Settings
from sparring.evaluation.evaluator import SAME_CHANCE, Evaluator
from sparring.evaluation.journal import OtherAnswers
from sparring.runs.assessment import AnyTrial, Assessment, at_stated_rate, cost_of, planned_test_size
from sparring.runs.audit_folder import AuditFolder
from sparring.runs.parts.kinds import AuditKind, AuditOpening
from sparring.runs.provenance import checksum_of_files, sizes_and_checksums, versions
from sparring.runs.publish import as_finished, publish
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
    """Do what `sparring audit` does: attack `settings.model` on `settings.data`, and write what it finds.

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
    stated = [name for name in ("eps", "norm") if is_stated(getattr(settings, name))]
    settings = kind.with_usual_threat(settings) if trained is None else kind.with_threat_of(settings, trained.settings)
    opening = AuditOpening(
        settings,
        classes={str(name): str(target) for name, target in (classes or {}).items()},
        reference=None if reference is None else str(reference),
        saved=saved,
    )
    arguments = {"classes": opening.classes, "reference": opening.reference}
    processes = Processes.launched(settings.device)
    folder = AuditFolder(settings, arguments)
    processes.from_main(folder.check)
    run = Run(settings.folder)
    with seeded(processes.device, settings.seed, "audit"):
        with opening.notes_on_errors():
            trial = kind.open(opening)
        trial.model.to(processes.device)
        size = planned_test_size(trial, processes, opening.note)
        test = trial.tested(size)
        trial = at_stated_rate(trial, test, processes)
        assessment = Assessment(
            processes=processes,
            cost=cost_of(trial, processes),
            test_size=size,
            book=VerdictBook(),
            seen_share=0.0 if trained is None else seen_share(test, trained, None, opening.note),
            seed=settings.seed,
            must_resume=settings.resume,
        )
        config = _config(opening, arguments, trial, stated, processes)
        if processes.from_main(lambda: folder.is_finished(config)):
            if not trial.model.checksum() and not _answers_as_before(run, trial, test, assessment):
                raise folder.changed("the model")
            return as_finished(run, processes)

        _announce(trial, opening, len(test))
        with folder.at_work(config, processes):
            try:
                assessed = assessment.in_full(trial, "Attacking")
            except OtherAnswers as error:
                raise folder.changed("the model") from error
            processes.from_main(lambda: publish(run, assessed, training=[], config=config, book=assessment.book))
    return run


def _config(
    opening: AuditOpening[Any], arguments: dict[str, Any], trial: AnyTrial, stated: list[str], processes: Processes
) -> dict[str, Any]:
    settings = opening.settings
    threat = trial.statement()
    attacker = json.dumps([threat.summary, threat.identity, threat.resolved], sort_keys=True)
    return {
        "format_version": FORMAT_VERSION,
        "task": settings.task_name,
        "audit": arguments,
        "settings": stored(settings),
        "resolved": {
            "model": checksum_of_files(opening.saved or Path(settings.model)) + trial.model.checksum(),
            "attacker": checksum([attacker.encode()]),
            "stated": stated,
            "device": processes.device.type,
        },
        "classes": list(trial.decision.classes),
        "data": sizes_and_checksums(trial.tests.named),
        "notes": opening.notes,
        "versions": versions(),
    }


def _announce(trial: AnyTrial, opening: AuditOpening[Any], count: int) -> None:
    threat = trial.statement()
    for note in opening.notes:
        console.say(f"Note: {note}")
    console.say(
        f"Auditing {opening.settings.model} on {count:,} examples of {opening.settings.data}.\n"
        f"Threat model: {threat.summary}. {' '.join(threat.description)}"
    )


def _answers_as_before(run: Run, trial: AnyTrial, test: Examples, assessment: Assessment) -> bool:
    """For a finished audit of a model whose code may change while its file does not. A random one cannot be judged."""
    examples = run.examples
    assert examples is not None
    subject = replace(trial.subject(), verifier=None, ranking=False)

    def scores(seed: int) -> np.ndarray:
        unattacked = Evaluator(subject=subject, attacks=[], seed=seed)
        return unattacked.examples(test, assessment.processes, assessment.cost.batch_size).chances[:, 0].numpy()

    now = scores(seed=0)
    return np.allclose(now, examples["score"], rtol=0, atol=SAME_CHANCE) or not np.allclose(now, scores(seed=1))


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
