"""What can be done with a finished run: load its model, predict with it, and attack it again."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import fields, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch
from torch import nn

from sparring.adversary.balls import Norm
from sparring.core import console
from sparring.core.errors import UsageError, require
from sparring.core.settings import AttackName, flag_of, format_amount
from sparring.files.layout import FileLayout
from sparring.files.reading import Reading, Readings
from sparring.runtime.processes import Processes
from sparring.runtime.seeds import seeded
from sparring.storage.folder import Run, shell_line
from sparring.storage.ownership import check_page

if TYPE_CHECKING:
    import pandas as pd

Checkpoint = Literal["best", "last"]


def load(run: str | PathLike[str], *, checkpoint: Checkpoint = "best", model: nn.Module | None = None) -> Any:
    """A run's model, on the CPU and in eval mode. Nothing in the folder is ever run as code.

    Images give a module from [0, 1] images to logits; tables, the fitted `AdversarialClassifier`; text, a transformers
    model with its tokenizer as `.tokenizer`.

    Args:
        model: if the run trained a network of your own, an instance of it to take the weights.
    """
    opened = Run(Path(run))
    with seeded(torch.device("cpu"), "load"):
        return opened.settings.task_class().load(opened.model_folder(checkpoint), model)


def predict(
    run: str | PathLike[str],
    source: str | PathLike[str],
    *,
    checkpoint: Checkpoint = "best",
    layout: FileLayout | None = None,
    model: nn.Module | None = None,
) -> "pd.DataFrame":
    """A `prediction` and the class probabilities for each row of a file, or each image of a folder, in order."""
    opened = Run(Path(run))
    folder = opened.model_folder(checkpoint)
    require(Path(source).exists(), f"There is no file or folder {source}. Check the path.")
    return opened.settings.task_class().predict(folder, Path(source), _layout_of_new_file(layout, opened), model)


def _layout_of_new_file(layout: FileLayout | None, run: Run) -> FileLayout:
    """Of the training file's flags only the decimal mark carries over, as it says what the numbers mean."""
    given = FileLayout(**{option.name: getattr(layout or FileLayout(), option.name) for option in fields(FileLayout)})
    return replace(given, decimal=given.decimal or getattr(run.settings, "decimal", None))


def evaluate_run(
    run: str | PathLike[str],
    *,
    attack: AttackName = "auto",
    eps: float | None = None,
    norm: Norm | None = None,
    test_size: int | None = None,
    test_data: str | PathLike[str] | None = None,
    layout: FileLayout | None = None,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    model: nn.Module | None = None,
) -> dict[str, Any]:
    """Attack a run's best and last models, update its metrics.json and report, and return the new metrics.

    Whatever is None stays as the run had it. `layout` is that of `test_data`.
    """
    from sparring.evaluation.reference import check_autoattack
    from sparring.runs.assess import assess, planned_test_size
    from sparring.runs.claim import locked
    from sparring.runs.publish import publish
    from sparring.runs.records import VerdictBook
    from sparring.runs.task import open_task
    from sparring.training.selection import weights_of

    opened, processes = Run(Path(run)), Processes.launched(device)
    before, config = opened.metrics, opened.config
    asked = {"attack": attack, "norm": norm, "test_size": test_size, "test_data": test_data and str(test_data)}
    changes: dict[str, Any] = {name: value for name, value in asked.items() if value is not None}
    flags = changes | ({} if eps is None else {"eps": format_amount(eps)})
    if test_data is not None and isinstance(opened.settings, FileLayout):
        changes |= vars(_layout_of_new_file(layout, opened))
        flags |= {name: changes[name] for name, usual in vars(FileLayout()).items() if changes[name] != usual}
    settings = replace(opened.settings, **changes)
    require(
        test_data is None or Path(test_data).resolve() not in (Path(settings.data), Path(settings.data, "train")),
        f"{test_data} is what {opened.folder} was trained on, and would flatter it. Name other data, or drop the flag.",
    )
    with ExitStack() as stack:
        processes.from_main(lambda: stack.enter_context(locked(opened.folder)))
        check_page(opened.folder / "report.html")
        stack.enter_context(seeded(processes.device, "evaluate"))
        readings = Readings(config)
        if test_data is not None:
            readings.files["test_data"], readings.lenient = Reading(), False
        task = open_task(settings, readings, saved=opened.model_folder("best"), model=model)
        if (budget := settings.test_eps if eps is None else eps) is not None:
            task.set_budget(budget)
        for name, test in task.tests.items():
            require(
                test_data or config["data"].get(name, {}).get("crc32") == test.fingerprint(),
                f"The data has changed since {opened.folder} was trained, so its test split may hold training "
                "examples. Restore it, or name other data with --test-data.",
            )
        if attack == "autoattack":
            check_autoattack(task.adapter, test.batch(test.labels.new_zeros(1)), len(task.classes))
        weights = {"best": weights_of(task.adapter)}
        epoch_of = {"best": before["epoch"], "last": before["last"]["epoch"]}
        if epoch_of["last"] != epoch_of["best"]:
            task.restore(opened.model_folder("last"))
            weights["last"] = weights_of(task.adapter)
        task.adapter.to(processes.device)
        size, seen = test_size or config["resolved"]["test_size"], config["resolved"]["seen_share"]
        if test_data is not None:
            size, trained_on = size or planned_test_size(task), _trained_on(opened, model, task.notes.append)
            seen = float(np.isin(next(iter(task.tests.values())).digests(), trained_on).mean())
        notes = [note for note in task.notes if note not in config["notes"]]
        for note in notes:
            console.say(f"Note: {note}")
        book = processes.from_main(lambda: VerdictBook.of(opened.folder))
        metrics, exhibits = assess(task, weights, epoch_of, processes, test_size=size, seen_share=seen, book=book)
        processes.from_main(lambda: book.save(opened.folder))
        words = [str(word) for name, value in flags.items() for word in (flag_of(name), value)]
        metrics["command"] = shell_line(["sparring", "evaluate", str(opened.folder), *words])
        metrics["notes"] += notes
        return processes.from_main(lambda: publish(opened, metrics, attack=exhibits))


def _trained_on(run: Run, model: nn.Module | None, note: Callable[[str], None]) -> np.ndarray:
    """The digests of a run's training and validation examples: stored, or else from its data."""
    from sparring.runs.records import digests_of_splits, load_seen
    from sparring.runs.task import open_task

    if (stored := load_seen(run.folder)) is not None:
        return stored
    settings = run.settings.task_class().without_downloads(run.settings, run.model_folder())
    try:
        require(model is not None or ":" not in run.settings.model, "A name in a run folder is never imported.")
        task = open_task(settings, Readings(run.config), model=model)
    except UsageError:
        note("The training data is out of reach, so the test examples were not checked for ones that it holds too.")
        return np.empty(0, np.int64)
    return digests_of_splits([task.train, task.validation])
