"""A whole run: check, train, choose the best epoch, save, attack, report."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from sparring.core import console
from sparring.core.errors import UsageError, first_line, require, unknown
from sparring.core.examples import at_most
from sparring.core.exhibits import Exhibit
from sparring.core.settings import Settings
from sparring.evaluation.evaluator import Evaluator
from sparring.evaluation.reference import check_autoattack
from sparring.files.reading import Readings
from sparring.methods.base import Method
from sparring.methods.names import name_of
from sparring.reports.charts import radii_exhibit
from sparring.reports.pages import write_report
from sparring.runs import locking
from sparring.runs.assess import Assessment, budget_of, planned_test_size
from sparring.runs.checkpoints import Checkpoint, assess_run, has_learned
from sparring.runs.publish import publish
from sparring.runs.records import SEEN, VerdictBook, digests_of_splits, save_seen, versions
from sparring.runs.task import Task, open_task
from sparring.runs.timing import seconds_per_epoch
from sparring.runtime.precision import wants_bf16
from sparring.runtime.processes import Processes
from sparring.runtime.seeds import seeded
from sparring.storage.decision import save_decision
from sparring.storage.folder import Run, command_for, stored
from sparring.storage.ownership import clear_run, is_run
from sparring.storage.writing import FORMAT_VERSION, whole_folder, write_bytes, write_json
from sparring.training.checkpointer import Checkpointer
from sparring.training.loop import Loop
from sparring.training.plan import parameters_of, planned_adversary, planned_method
from sparring.training.selection import Selection, weights_of


def train(settings: Settings, *, method: Method | None = None, model: nn.Module | None = None) -> Run:
    """Do what `sparring train` does, and return the finished run.

    Args:
        settings: a task's settings, such as `VisionSettings(data="cifar10")`.
        method: a method of your own, in place of `settings.method`.
        model: for images, a network of your own from [0, 1] images to logits, in place of `settings.model`.
    """
    settings = settings if method is None else replace(settings, method=name_of(method))
    planned_method(settings, method), planned_adversary(settings)  # Their mistakes must not wait for the data.
    processes, run = Processes.launched(settings.device), Run(settings.folder)
    if settings.minutes and settings.task_kind().has_epochs:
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
        begun = processes.from_main(lambda: run.config if settings.resume and run.started else None)
        if not finished or not settings.is_name("data"):
            task = open_task(settings, Readings(begun), model=model)
            task.to(processes.device)
            planned = planned_method(task.settings, method)
            seen = digests_of_splits([task.train, task.validation])
            config = _config(task, settings, planned, processes, seen)
            if settings.resume:
                processes.from_main(lambda: locking.check_same_work(run, config) if run.started else None)
        if finished:
            processes.from_main(lambda: None if (run.folder / "report.html").exists() else write_report([run]))
            console.say(f"{run.folder} is finished: nothing to do.")
            return run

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

        _check_ahead(task, processes)
        processes.from_main(begin)
        _announce(task, config)
        try:
            _carry_out(task, planned, run, processes)
        except KeyboardInterrupt:
            again = replace(settings, resume=False, overwrite=False)
            console.say(f"Stopped. The last checkpoint is saved; to continue:\n  {command_for(again)} --resume")
            raise
    return run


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
    try:
        _ = run.metrics
        for checkpoint in ("best", "last"):
            run.settings.task_kind().check_saved(run.model_folder(checkpoint))
    except UsageError as error:
        fault = first_line(error).partition(". ")[0]
        require(
            (run.folder / "checkpoint" / "state.safetensors").is_file() or not run.settings.task_kind().has_epochs,
            f"{fault}, and there is no checkpoint to rebuild it from. Restore it, or train again with --overwrite.",
        )
        console.say(f"{fault}. Rebuilding it from the checkpoint.")
        return False
    return True


def _config(
    task: Task[Any], given: Settings, method: Method, processes: Processes, trained_on: np.ndarray
) -> dict[str, Any]:
    settings, adversary = task.settings, planned_adversary(task.settings)
    splits = {"training": task.train, "validation": task.validation} | task.tests
    seen = np.isin(next(iter(task.tests.values())).digests(), trained_on)
    if seen.any():
        task.notes.append(f"{seen.sum():,} of {len(seen):,} test examples also occur in the training data.")
    return {
        "format_version": FORMAT_VERSION,
        "task": settings.task_name,
        "settings": stored(given),
        "resolved": {
            "method": parameters_of(method),
            "eps": settings.eps,
            "step_size": adversary.step_size,
            "sigma": adversary.sigma,
            "warmup_epochs": settings.clean_epochs,
            "precision": "bf16"
            if task.has_epochs and wants_bf16(settings.precision, task.adapter, processes.device)
            else "fp32",
            "device": processes.device.type,
            "processes": processes.count,
            "threat": task.identity(),
            "test_size": planned_test_size(task, processes),
            "seen_share": float(seen.mean()),
        },
        "classes": task.classes,
        "data": {name: {"examples": len(split), "crc32": split.fingerprint()} for name, split in splits.items()},
        "pinned": {},
        "reading": task.readings.to_dict(),
        "notes": task.notes,
        "versions": versions(),
    }


def _check_ahead(task: Task[Any], processes: Processes) -> None:
    """Find now what would otherwise fail after the folder is taken, or after hours of training."""
    settings = task.settings
    Loop.check(settings, len(task.train), processes)
    subject, test = task.subject(), at_most(next(iter(task.tests.values())), settings.test_size, settings.data_seed)
    subject.threat.check(Evaluator(subject=subject, attacks=[settings.attack]).attacks, test)
    if settings.attack == "autoattack":
        check_autoattack(task.adapter, task.train.batch(torch.arange(1)), len(task.classes))
    if settings.trackers:
        from accelerate.tracking import LOGGER_TYPE_TO_CLASS, get_available_trackers

        installed = [str(tracker) for tracker in get_available_trackers()]
        for name in settings.trackers:
            if name not in LOGGER_TYPE_TO_CLASS:
                raise unknown("tracker", name, LOGGER_TYPE_TO_CLASS)
            if name not in installed:
                raise UsageError(f"The tracker {name} is not installed: pip install {name}")


def _announce(task: Task[Any], config: dict[str, Any]) -> None:
    settings, resolved = task.settings, config["resolved"]
    for note in task.notes:
        console.say(f"Note: {note}")
    console.say(
        f"Training {settings.model} on {settings.data} with {settings.method}: {len(task.train):,} examples, and "
        f"{len(task.validation):,} for validation; {resolved['precision']} on {resolved['processes']} × "
        f"{resolved['device']}.\nThreat model: {budget_of(task)}. " + " ".join(task.threat(settings.eps))
    )


def _carry_out(task: Task[Any], method: Method, run: Run, processes: Processes) -> None:
    if not task.has_epochs:
        task.fit()
        only = Checkpoint.of(task, 1, {}, processes)
        return conclude(task, run, processes, only, only, None, [])
    before = task.weights() if task.may_be_trained and has_learned(task, processes) else None
    checkpointer = Checkpointer(run.folder, processes)
    loop = Loop(
        task.adapter,
        task.train,
        task.settings,
        method=method,
        adversary=planned_adversary(task.settings),
        processes=processes,
        augmenter=task.augmenter(checkpointer),
        class_weight=task.class_weight,
        end_warmup=task.end_warmup,
    )
    selection = Selection(loop, task.validation, task.subject)

    def write_history() -> None:
        lines = "".join(json.dumps(line) + "\n" for line in selection.history)
        processes.from_main(lambda: write_bytes(run.folder / "history.jsonl", lines.encode()))

    epochs = checkpointer.epochs(loop, "state", "Training", extra=selection, restored=write_history)
    with _tracking(task.settings, processes) as track, closing(epochs):
        started = time.monotonic()
        for figures in epochs:
            line = selection.review(figures)
            line["seconds"], started = round(time.monotonic() - started, 2), time.monotonic()
            write_history()
            track(line)
            console.say(_epoch_line(line, task.settings.epochs))

    assert selection.best is not None
    pictures = [*loop.augmenter.exhibits(), *radii_exhibit(loop.radii().tolist(), task.settings.eps)]
    final = weights_of(loop.candidate())
    del loop, selection.loop
    best = Checkpoint.of(task, selection.best["epoch"], selection.best_weights, processes)
    last = Checkpoint.of(task, task.settings.epochs, final, processes)
    return conclude(
        task, run, processes, best, last, Checkpoint.of(task, 0, before, processes) if before else None, pictures
    )


def conclude(
    task: Task[Any],
    run: Run,
    processes: Processes,
    best: Checkpoint,
    last: Checkpoint,
    before: Checkpoint | None,
    pictures: list[Exhibit],
) -> None:
    """Save the models, attack them, and write the figures."""

    def save() -> None:
        for name, checkpoint in ("model", best), ("last", last):
            checkpoint.put_into(task)
            with whole_folder(run.folder / name) as folder:
                task.save(folder)
                save_decision(folder, task.threshold, task.positive)

    processes.from_main(save)
    if task.settings.test_eps is not None:
        task.set_budget(task.settings.test_eps)
    resolved, book = processes.from_main(lambda: (run.config["resolved"], VerdictBook.of(run.folder)))
    assessment = Assessment(task, processes, resolved["test_size"], book)
    metrics, exhibits = assess_run(task, assessment, best, last, resolved["seen_share"], before)
    processes.from_main(lambda: book.save(run.folder))
    processes.from_main(lambda: publish(run, metrics, attack=exhibits, training=pictures))


def _epoch_line(line: dict[str, Any], epochs: int) -> str:
    robust = "" if line["val_robust_accuracy"] is None else f", robust {line['val_robust_accuracy']:.1%}"
    robust += f", recall under attack {line['val_robust_recall']:.1%}" if "val_robust_recall" in line else ""
    remarks = {
        "warmup": "warm-up",
        "collapsed": "says one class",
        "skipped_examples": "skipped steps with a non-finite loss",
        "guard": "catastrophic overfitting: back to the best weights, with a stronger attack",
    }
    remark = "".join(f"  [{text}]" for key, text in remarks.items() if line.get(key))
    clean = "" if line["val_clean_accuracy"] is None else f"  validation: clean {line['val_clean_accuracy']:.1%}"
    return (
        f"Epoch {line['epoch']}/{epochs}  loss {line['train_loss']:.4f}{clean}{robust}  {line['seconds']:.1f} s{remark}"
    )


@contextmanager
def _tracking(settings: Settings, processes: Processes) -> Iterator[Callable[[dict[str, Any]], None]]:
    if not settings.trackers:
        yield lambda line: None
        return
    from accelerate import Accelerator
    from accelerate.state import AcceleratorState, PartialState

    in_use = bool(PartialState._shared_state)
    accelerator = Accelerator(
        cpu=processes.device.type == "cpu", log_with=list(settings.trackers), project_dir=Path(settings.folder, "logs")
    )
    try:
        accelerator.init_trackers("sparring", config={name: str(value) for name, value in stored(settings).items()})
    except Exception as error:  # Each tracker has its own exceptions.
        raise UsageError(f"A tracker could not start: {first_line(error)}.") from error
    try:
        yield lambda line: accelerator.log({k: v for k, v in line.items() if isinstance(v, float)}, step=line["epoch"])
    finally:
        for tracker in accelerator.trackers:
            tracker.finish()
        if not in_use:  # The state is global, and would pin the user's own Accelerator to this run's device.
            AcceleratorState._reset_state(reset_partial_state=True)
