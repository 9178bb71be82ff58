"""A whole run: check, train, choose the best epoch, save, attack, report."""

from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from sparring.core import console
from sparring.core.defaults import is_stated
from sparring.core.errors import UsageError, first_line, require
from sparring.core.settings import Settings, flag_of
from sparring.methods.base import Method
from sparring.methods.names import name_of
from sparring.runs import locking
from sparring.runs.assessment import Assessment, at_stated_rate, cost_of
from sparring.runs.before_and_after import BeforeAndAfter
from sparring.runs.contest import Contest
from sparring.runs.parts.kinds import ModelTerms, RunOpening
from sparring.runs.parts.models import OwnModel
from sparring.runs.parts.trainers import Job, RunTrial, Snapshot, Trained
from sparring.runs.provenance import checksum_of_files, sizes_and_checksums, versions
from sparring.runs.publish import as_finished, publish
from sparring.runs.seen import SEEN, digests_of_splits, save_seen
from sparring.runs.task import kind_of, start_job
from sparring.runs.timing import seconds_per_epoch
from sparring.runs.verdict_book import VerdictBook
from sparring.runtime.processes import Processes
from sparring.runtime.seeds import seeded
from sparring.storage.decision import write_decision
from sparring.storage.evidence_files import check_replayable
from sparring.storage.folder import Run, stored
from sparring.storage.ownership import is_run
from sparring.storage.run_files import clear_run
from sparring.storage.writing import FORMAT_VERSION, whole_folder, write_json
from sparring.training.plan import parameters_of, planned_adversary, planned_method


def train(settings: Settings, *, method: Method | None = None, model: nn.Module | None = None) -> Run:
    """Do what `sparring train` does, and return the finished run.

    Args:
        settings: a task's settings, such as `VisionSettings(data="cifar10")`.
        method: a method of your own, in place of `settings.method`.
        model: for images, a network of your own from [0, 1] images to logits, in place of `settings.model`.
    """
    require(not settings.hardens, "These are a hardening's settings. Give them to sparring.harden.")
    for name in settings.harden_only:
        is_unset = getattr(settings, name) == getattr(type(settings), name)
        require(is_unset, f"{flag_of(name)} is for sparring harden. Drop it.")
    return carry_out(settings, method, model)


def carry_out(settings: Settings, method: Method | None, model: OwnModel, terms: ModelTerms | None = None) -> Run:
    """A run of training, or with `terms`, a hardening."""
    settings = settings if method is None else replace(settings, method=name_of(method))
    check_plan(settings, method)
    processes = Processes.launched(settings.device)
    run = Run(settings.folder)
    if settings.resume and not is_stated(settings.eps):
        has_begun = processes.from_main(lambda: is_run(run.folder) and not run.is_audit)
        pinned: dict[str, Any] = processes.from_main(lambda: run.config["pinned"]) if has_begun else {}
        settings = replace(settings, eps=pinned.get("eps", settings.eps))
    if settings.minutes:
        settings = settings.stretched(_epochs_in_time(settings, method, model, processes))
    with ExitStack() as stack:
        stack.enter_context(seeded(processes.device, settings.seed, "initial weights"))

        def take_folder() -> bool:
            """Lock the folder if it exists, and check it. Returns whether it was there."""
            if there := run.folder.is_dir() and (run.started or not any(run.folder.glob("[!.]*"))):
                stack.enter_context(locking.locked(run.folder))
            locking.check_folder(settings)
            return there

        held = processes.from_main(take_folder)
        finished = processes.from_main(lambda: settings.resume and run.finished and _is_whole(run))
        if finished and settings.is_name("data") and not settings.hardens:  # Built-in data cannot have changed.
            return as_finished(run, processes)

        begun = processes.from_main(lambda: run.config if settings.resume and run.started else None)
        opening = RunOpening.of(settings, begun, model, terms)
        job = start_job(opening)
        job.trial.tested(settings.test_size)  # A choice of examples that cannot be made must not wait for training.
        job.trial.model.to(processes.device)
        planned = planned_method(job.trial.settings, method)
        seen = digests_of_splits(job.splits)
        config = _config(job, opening, planned, processes, seen)
        if begun is not None:
            processes.from_main(lambda: locking.check_same_work(run, config))
        if finished:
            return as_finished(run, processes)

        def begin() -> None:
            if not held:
                run.folder.mkdir(parents=True, exist_ok=True)
                take_folder()
            if settings.overwrite:
                clear_run(run.folder)
            if not run.started:
                write_json(run.folder / "config.json", config)
            if not (run.folder / SEEN).exists():
                save_seen(run.folder, seen)

        processes.from_main(begin)
        _announce(job, config)
        try:
            _conclude(job, job.trainer.train(job, planned, run.folder, processes), run, processes)
        except KeyboardInterrupt:
            console.say(f"Stopped. The last checkpoint is saved; to continue:\n  {run.command} --resume")
            raise
    return run


def check_plan(settings: Settings, method: Method | None = None) -> None:
    """Mistakes in the method and in the adversary must not wait for the data."""
    planned_method(settings, method)
    planned_adversary(settings)
    require(
        settings.attack != "replay",
        "A new model needs a real attack, so drop --attack replay. With --replay alone, the evasions are tried first.",
    )
    for replayed in settings.replay:
        check_replayable(Path(replayed))


def _epochs_in_time(settings: Settings, method: Method | None, model: nn.Module | None, processes: Processes) -> int:
    """Measured when the run begins, and stored."""
    run = Run(settings.folder)
    if stored_epochs := processes.from_main(
        lambda: settings.resume and is_run(run.folder) and not run.is_audit and run.settings.epochs
    ):
        return stored_epochs
    processes.from_main(lambda: locking.check_folder(settings))
    seconds = seconds_per_epoch(settings, method, model, processes)
    epochs = processes.from_main(lambda: max(1, int(60 * settings.minutes / seconds)))
    console.say(
        f"An epoch takes about {seconds:.3g} s here, so --minutes {settings.minutes:g} gives {epochs:,} epoch(s)."
    )
    return epochs


def _is_whole(run: Run) -> bool:
    """Whether a finished run's figures and models can be read. If not, its checkpoint can give them again."""
    kind = kind_of(run.settings)
    try:
        _ = run.metrics
        for checkpoint in ("best", "last"):
            kind.store.check(run.model_folder(checkpoint))
    except UsageError as error:
        fault = first_line(error).partition(". ")[0]
        require(
            (run.folder / "checkpoint" / "state.safetensors").is_file() or not kind.has_checkpoints,
            f"{fault}, and there is no checkpoint to rebuild it from. Restore it, or train again with --overwrite.",
        )
        console.say(f"{fault}. Rebuilding it from the checkpoint.")
        return False
    return True


def _config(
    job: Job, opening: RunOpening[Any], method: Method, processes: Processes, trained_on: np.ndarray
) -> dict[str, Any]:
    trial = job.trial
    settings = trial.settings
    adversary = planned_adversary(settings)
    seen = np.isin(trial.tests.first.digests(), trained_on)
    if seen.any():
        opening.note(f"{seen.sum():,} of {len(seen):,} test examples also occur in the training data.")
    plan = job.trainer.plan(job, processes, opening.note)
    splits = {"training": job.splits.train, "validation": job.splits.validation} | trial.tests.named
    starts_from_files = "model" in settings.stored_paths and settings.model and not settings.is_name("model")
    terms = {"harden": asdict(ModelTerms(dict(opening.classes), opening.reference))} if settings.hardens else {}
    return {
        "format_version": FORMAT_VERSION,
        "task": settings.task_name,
        **terms,
        "settings": stored(opening.settings),
        "resolved": {
            "model": checksum_of_files(Path(settings.model)) if starts_from_files else "",
            "method": parameters_of(method),
            "eps": settings.eps,
            "step_size": adversary.step_size,
            "sigma": adversary.sigma,
            "warmup_epochs": settings.clean_epochs,
            "precision": plan.precision,
            "device": processes.device.type,
            "processes": processes.count,
            "threat": trial.statement().identity,
            "test_size": plan.test_size,
            "seen_share": float(seen.mean()),
        },
        "classes": list(trial.decision.classes),
        "data": sizes_and_checksums(splits),
        "pinned": dict(opening.pinned),
        "reading": opening.readings.to_dict(),
        "notes": opening.notes,
        "versions": versions(),
    }


def _announce(job: Job, config: dict[str, Any]) -> None:
    settings = job.trial.settings
    resolved = config["resolved"]
    threat = job.trial.statement()
    work = f"Training {settings.model} on {settings.data} with {settings.method}"
    if settings.hardens:
        work = f"Hardening {settings.model} on {settings.data}"
    for note in config["notes"]:
        console.say(f"Note: {note}")
    console.say(
        f"{work}: {len(job.splits.train):,} examples, and "
        f"{len(job.splits.validation):,} for validation; {resolved['precision']} on {resolved['processes']} × "
        f"{resolved['device']}.\nThreat model: {threat.summary}. {' '.join(threat.description)}"
    )


def _conclude(job: Job, trained: Trained, run: Run, processes: Processes) -> None:
    """Set the models' thresholds, save them, attack them, and write the figures."""
    trial = job.trial

    def with_threshold(snapshot: Snapshot) -> Snapshot:
        decided = at_stated_rate(snapshot.put_into(trial), job.splits.validation, processes)
        return replace(snapshot, decision=decided.decision)

    choice = (
        Contest(job.on_validation or trial, job.splits.validation, processes).choose(trained)
        if trial.settings.hardens
        else None
    )
    if choice is None:
        before = trained.before and with_threshold(trained.before)
        trained = replace(trained, best=with_threshold(trained.best), last=with_threshold(trained.last), before=before)
    else:
        trained = choice.trained
    processes.from_main(lambda: _save(trial, trained, run))
    test_eps = trial.settings.test_eps
    tested = trial if test_eps is None else trial.at_budget(test_eps)
    resolved = processes.from_main(lambda: run.config["resolved"])
    assessment = Assessment(
        processes=processes,
        cost=cost_of(tested, processes),
        test_size=resolved["test_size"],
        book=processes.from_main(lambda: VerdictBook.of(run.folder)),
        seen_share=resolved["seen_share"],
    )
    assessed = (
        assessment.of_run(tested, trained) if choice is None else BeforeAndAfter(assessment, tested, choice).assessed()
    )
    processes.from_main(lambda: assessment.book.save(run.folder))
    processes.from_main(lambda: publish(run, assessed, training=trained.exhibits))


def _save(trial: RunTrial, trained: Trained, run: Run) -> None:
    for name, snapshot in {"model": trained.best, "last": trained.last}.items():
        held = snapshot.put_into(trial)
        with whole_folder(run.folder / name) as folder:
            try:
                held.model.save(folder)
            except (OSError, UsageError):
                raise
            except Exception as error:  # On a full disk, each library's writer raises an exception of its own.
                raise OSError(f"{run.folder / name} could not be written: {first_line(error)}") from error
            write_decision(folder, held.decision)
