"""Attacking a finished run again."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import torch
from torch import nn

from sparring.adversary.balls import Norm
from sparring.core import console
from sparring.core.errors import require
from sparring.core.settings import TEST_CHOICES, AttackName, Folders, as_folders, flag_of, format_amount
from sparring.evaluation.reference import check_autoattack
from sparring.files.layout import FileLayout
from sparring.runs.assessment import Assessment, cost_of, planned_test_size
from sparring.runs.finished import layout_of_new_file
from sparring.runs.locking import locked
from sparring.runs.parts.kinds import RunOpening
from sparring.runs.parts.models import TrainedNetwork
from sparring.runs.parts.trainers import RunTrial, Snapshot, Trained
from sparring.runs.publish import publish
from sparring.runs.seen import seen_share
from sparring.runs.task import kind_of, reopen_trial
from sparring.runs.verdict_book import VerdictBook
from sparring.runtime.processes import Processes
from sparring.runtime.seeds import seeded
from sparring.storage.decision import read_decision
from sparring.storage.evidence_files import check_evidence
from sparring.storage.folder import Run, shell_line
from sparring.storage.ownership import check_page

SHARED_OPTIONS = (
    "attack",
    "norm",
    "test_size",
    "first",
    "test_data",
    "threshold",
    "attacked_size",
    "replay",
    "max_queries",
    "cheapest",
)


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
    first: int | None = None,
    attacked_size: int | None = None,
    replay: Folders = (),
    max_queries: int | None = None,
    cheapest: bool = False,
    patch: int | None = None,
    rotate: float | None = None,
    shift: float | None = None,
    smooth: float | None = None,
    smooth_draws: int | None = None,
    evasions: str | Sequence[str] = (),
    harmless: Sequence[str | PathLike[str]] = (),
    value_column: str | None = None,
    lock_down: bool = False,
) -> dict[str, Any]:
    """Attack a run's best and last models, update its metrics.json and report, and return the new metrics.

    Whatever is None stays as the run had it. `layout` is that of `test_data`. `edits`, the four arguments after
    it, `evasions` and `harmless` are about real text, and `eps` attacks a text model's embeddings. `patch` and the
    four arguments after it are for images, and `value_column` and `lock_down` for tables.
    """
    asked = {
        "attack": attack,
        "norm": norm,
        "test_size": test_size,
        "test_data": test_data and str(test_data),
        "threshold": threshold,
        "certify": certify or None,
        "edits": edits,
        "edit_kinds": tuple(edit_kinds) or None,
        "synonyms": synonyms and str(synonyms),
        "attacked_class": attacked_class,
        "attacked_text": attacked_text,
        "evasions": (evasions,) if isinstance(evasions, str) else tuple(evasions) or None,
        "harmless": as_folders(harmless) or None,
        "first": first,
        "attacked_size": attacked_size,
        "replay": as_folders(replay) or None,
        "max_queries": max_queries,
        "cheapest": cheapest or None,
        "patch": patch,
        "rotate": rotate,
        "shift": shift,
        "smooth": smooth,
        "smooth_draws": smooth_draws,
        "value_column": value_column,
        "lock_down": lock_down or None,
    }
    changes = {name: value for name, value in asked.items() if value is not None}
    return _evaluate(Run(Path(run)), changes, eps, layout, model, Processes.launched(device))


def _evaluate(
    run: Run,
    changes: dict[str, Any],
    eps: float | None,
    layout: FileLayout | None,
    network: nn.Module | None,
    processes: Processes,
) -> dict[str, Any]:
    known = run.metrics
    config = run.config
    saved = run.model_folder()
    is_new_data = "test_data" in changes
    flags = changes if eps is None else changes | {"eps": format_amount(eps)}
    _check_options(run, changes)
    if is_new_data and isinstance(run.settings, FileLayout):
        file_flags = vars(layout_of_new_file(layout, run))
        changes = changes | file_flags
        flags = flags | {
            name: file_flags[name] for name, usual in vars(FileLayout()).items() if file_flags[name] != usual
        }
    if changes.keys() & {*TEST_CHOICES}:  # Any of them takes the place of the run's own choice.
        changes = dict.fromkeys(TEST_CHOICES) | changes
    # These are part of one attack, and not of the question.
    changes = {"replay": (), "max_queries": None, "cheapest": False} | changes
    settings = kind_of(run.settings).for_evaluation(run.settings, changes | {"false_positive_rate": None}, eps)
    with ExitStack() as stack:
        processes.from_main(lambda: stack.enter_context(locked(run.folder)))
        check_page(run.folder / "report.html")
        processes.from_main(lambda: check_evidence(run.folder))
        stack.enter_context(seeded(processes.device, "evaluate"))
        opening = RunOpening.of(settings, config, network)
        if is_new_data:
            opening.readings.files.pop("test_data", None)
            opening.readings.lenient = False
        trial = reopen_trial(opening, saved)
        budget = settings.test_eps if eps is None else eps
        if budget is not None and not settings.budget_name:
            trial = trial.at_budget(budget)
        if not is_new_data:
            _check_same_data(run, trial)
        _check_attack(trial)
        trained = _saved_models(run, trial, known, changes.get("threshold"))
        trial.model.to(processes.device)

        size = changes.get("test_size") or config["resolved"]["test_size"]
        if settings.first is not None:
            size = planned_test_size(trial, processes, opening.note)
        seen = config["resolved"]["seen_share"]
        if is_new_data:
            size = size or planned_test_size(trial, processes, opening.note)
            seen = seen_share(trial.tests.first, run, network, opening.note)
        notes = [note for note in opening.notes if note not in config["notes"]]
        for note in notes:
            console.say(f"Note: {note}")
        assessment = Assessment(
            processes=processes,
            cost=cost_of(trial, processes),
            test_size=size,
            book=processes.from_main(lambda: VerdictBook.of(run.folder)),
            seen_share=seen,
        )
        assessed = assessment.of_run(trial, trained)
        record = replace(assessed.record, command=_command(run, flags), notes=[*assessed.record.notes, *notes])
        processes.from_main(lambda: assessment.book.save(run.folder))
        processes.from_main(lambda: publish(run, replace(assessed, record=record)))
        return processes.from_main(lambda: run.metrics)


def _check_options(run: Run, changes: dict[str, Any]) -> None:
    settings = run.settings
    for name in changes:
        applies = name in (*SHARED_OPTIONS, *kind_of(settings).evaluation_options)
        require(applies, f"{flag_of(name)} does not apply to a {settings.task_name} run. Drop it.")
    if (test_data := changes.get("test_data")) is not None:
        require(
            Path(test_data).resolve() not in (Path(settings.data), Path(settings.data, "train")),
            f"{test_data} is what {run.folder} was trained on, and would flatter it. "
            "Name other data, or drop the flag.",
        )


def _check_same_data(run: Run, trial: RunTrial) -> None:
    checksums = {name: split["crc32"] for name, split in run.config["data"].items()}
    require(
        all(checksums.get(name) == test.fingerprint() for name, test in trial.tests.named.items()),
        f"The data has changed since {run.folder} was trained, so its test split may hold training "
        "examples. Restore it, or name other data with --test-data.",
    )


def _check_attack(trial: RunTrial) -> None:
    if trial.settings.attack == "autoattack" and isinstance(trial.model, TrainedNetwork):
        check_autoattack(trial.model.adapter, trial.tests.first.batch(torch.arange(1)), len(trial.decision.classes))


def _saved_models(run: Run, trial: RunTrial, known: dict[str, Any], threshold: float | None) -> Trained:
    """The best model, which `trial` holds, and the last; each with its own threshold, unless another is given."""

    def snapshot(checkpoint: str, epoch: int) -> Snapshot:
        stored = read_decision(run.model_folder(checkpoint), trial.decision.classes)
        return Snapshot(epoch, trial.model.learned(), stored.about(trial.decision.positive).at(threshold))

    best = snapshot("best", known["epoch"])
    if known["last"]["epoch"] == best.epoch:
        return Trained(best, best)
    trial.model.restore(run.model_folder("last"))
    return Trained(best, snapshot("last", known["last"]["epoch"]))


def _command(run: Run, flags: dict[str, Any]) -> str:
    words = ["sparring", "evaluate", str(run.folder)]
    for name, value in flags.items():
        if isinstance(value, bool) and not hasattr(FileLayout, name):  # A file's flags take True or False.
            words.append(flag_of(name))
        else:
            words += [flag_of(name), *map(str, value if isinstance(value, tuple) else [value])]
    return shell_line(words)
