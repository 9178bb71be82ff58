"""What can be done with a finished run: load its model, predict with it, and attack it again."""

from collections.abc import Callable, Sequence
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
from sparring.storage.decision import load_decision
from sparring.storage.folder import Run, shell_line
from sparring.storage.ownership import check_page

if TYPE_CHECKING:
    import pandas as pd

Checkpoint = Literal["best", "last"]


def load(run: str | PathLike[str], *, checkpoint: Checkpoint = "best", model: nn.Module | None = None) -> Any:
    """A run's model, on the CPU and in eval mode. Nothing in the folder is ever run as code.

    Images give a module from [0, 1] images to logits; tables, the fitted `AdversarialClassifier`; text, a transformers
    model with its tokenizer as `.tokenizer`. The estimator applies the run's threshold itself. The modules carry it as
    `threshold` (None if there is none), with the number of the class that it applies to as `positive`.

    Args:
        model: if the run trained a network of your own, an instance of it to take the weights.
    """
    opened = Run(Path(run))
    with seeded(torch.device("cpu"), "load"):
        loaded = opened.settings.task_kind().load(opened.model_folder(checkpoint), model)
    if isinstance(loaded, nn.Module):
        loaded.threshold, loaded.positive = load_decision(opened.model_folder(checkpoint))  # type: ignore[assignment]
    return loaded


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
    return opened.settings.task_kind().predict(folder, Path(source), _layout_of_new_file(layout, opened), model)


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
    threshold: float | None = None,
    certify: bool = False,
    edits: int | None = None,
    edit_kinds: Sequence[str] = (),
    synonyms: str | PathLike[str] | None = None,
    attacked_class: str | None = None,
    attacked_text: str | None = None,
) -> dict[str, Any]:
    """Attack a run's best and last models, update its metrics.json and report, and return the new metrics.

    Whatever is None stays as the run had it. `layout` is that of `test_data`. `edits` and the arguments after it
    attack a text model with real text, and `eps` attacks its embeddings.
    """
    from sparring.evaluation.reference import check_autoattack
    from sparring.runs.assess import Assessment, planned_test_size
    from sparring.runs.checkpoints import Checkpoint, assess_run
    from sparring.runs.locking import locked
    from sparring.runs.publish import publish
    from sparring.runs.records import VerdictBook
    from sparring.runs.task import open_task

    opened, processes = Run(Path(run)), Processes.launched(device)
    before, config = opened.metrics, opened.config
    opened.model_folder()
    asked = {"attack": attack, "norm": norm, "test_size": test_size, "test_data": test_data and str(test_data)}
    changes: dict[str, Any] = {name: value for name, value in asked.items() if value is not None}
    further = {
        "threshold": threshold, "certify": certify or None, "edits": edits, "edit_kinds": tuple(edit_kinds) or None,
        "synonyms": synonyms and str(synonyms), "attacked_class": attacked_class, "attacked_text": attacked_text,
    }  # fmt: skip
    for name, value in ((name, value) for name, value in further.items() if value is not None):
        applies = hasattr(opened.settings, name if name in ("threshold", "certify") else "edits")
        require(applies, f"{flag_of(name)} does not apply to a {config['task']} run. Drop it.")
        changes[name] = value
    flags = changes | ({} if eps is None else {"eps": format_amount(eps)})
    if test_data is not None and isinstance(opened.settings, FileLayout):
        changes |= vars(_layout_of_new_file(layout, opened))
        flags |= {name: changes[name] for name, usual in vars(FileLayout()).items() if changes[name] != usual}
    if eps is not None and hasattr(opened.settings, "edits"):
        require(edits is None, "--eps attacks embeddings, and --edits real text: choose one.")
        changes |= {"edits": None, "edit_kinds": (), "synonyms": None, "attacked_class": None, "attacked_text": None}
    if edit_kinds and "synonyms" not in " ".join(edit_kinds).lower():
        changes.setdefault("synonyms", None)
    settings = replace(opened.settings, **changes, false_positive_rate=None)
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
        if (budget := settings.test_eps if eps is None else eps) is not None and not settings.budget_name:
            task.set_budget(budget)
        for name, test in task.tests.items():
            require(
                test_data or config["data"].get(name, {}).get("crc32") == test.fingerprint(),
                f"The data has changed since {opened.folder} was trained, so its test split may hold training "
                "examples. Restore it, or name other data with --test-data.",
            )
        if attack == "autoattack":
            check_autoattack(task.adapter, test.batch(test.labels.new_zeros(1)), len(task.classes))

        def checkpoint(name: str, epoch: int) -> Checkpoint:
            stored, positive = load_decision(opened.model_folder(name))
            stored = stored if stored is None or positive == task.positive else 1 - stored
            return Checkpoint(epoch, stored if threshold is None else threshold, task.weights())

        best = last = checkpoint("best", before["epoch"])
        if before["last"]["epoch"] != best.epoch:
            task.restore(opened.model_folder("last"))
            last = checkpoint("last", before["last"]["epoch"])
        task.to(processes.device)
        size, seen = test_size or config["resolved"]["test_size"], config["resolved"]["seen_share"]
        if test_data is not None:
            size, trained_on = size or planned_test_size(task, processes), _trained_on(opened, model, task.notes.append)
            seen = float(np.isin(next(iter(task.tests.values())).digests(), trained_on).mean())
        notes = [note for note in task.notes if note not in config["notes"]]
        for note in notes:
            console.say(f"Note: {note}")
        book = processes.from_main(lambda: VerdictBook.of(opened.folder))
        metrics, exhibits = assess_run(task, Assessment(task, processes, size, book), best, last, seen)
        processes.from_main(lambda: book.save(opened.folder))
        values = {
            name: value if isinstance(value, tuple) else () if name == "certify" else (value,)
            for name, value in flags.items()
        }
        words = [str(word) for name, value in values.items() for word in (flag_of(name), *value)]
        metrics["command"] = shell_line(["sparring", "evaluate", str(opened.folder), *words])
        metrics["notes"] += notes
        processes.from_main(lambda: publish(opened, metrics, attack=exhibits))
        return processes.from_main(lambda: opened.metrics)


def _trained_on(run: Run, model: nn.Module | None, note: Callable[[str], None]) -> np.ndarray:
    """The digests of a run's training and validation examples: stored, or else from its data."""
    from sparring.runs.records import digests_of_splits, load_seen
    from sparring.runs.task import open_task

    if (stored := load_seen(run.folder)) is not None:
        return stored
    settings = run.settings.task_kind().without_downloads(run.settings, run.model_folder())
    try:
        require(model is not None or ":" not in run.settings.model, "A name in a run folder is never imported.")
        task = open_task(settings, Readings(run.config), model=model)
    except UsageError:
        note("The training data is out of reach, so the test examples were not checked for ones that it holds too.")
        return np.empty(0, np.int64)
    return digests_of_splits([task.train, task.validation])
