"""A run's final figures: the attack on its test sets."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sparring.core import console
from sparring.core.examples import Examples, at_most, checksum, rows_at_most
from sparring.core.exhibits import Exhibit
from sparring.evaluation.cost import WHOLE_SET_SECONDS, Cost
from sparring.evaluation.evaluator import Evaluator
from sparring.evaluation.result import summarise
from sparring.evaluation.state import AttackState
from sparring.evaluation.warnings import seen_in_training
from sparring.runs.records import VerdictBook
from sparring.runs.task import Task
from sparring.runtime.processes import Processes

CURVE = (0.0, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0)  # Multiples of ε.


def planned_test_size(task: Task[Any]) -> int | None:
    """How many test examples to attack, or None for all. A run keeps this, so that later attacks meet the same ones."""
    whole = next(iter(task.tests.values()))
    size = task.settings.test_size or Cost.of(task.adapter, whole, task.settings).test_size(len(whole))
    if task.settings.test_size is None and size < len(whole):
        task.notes.append(
            f"Attacking all {len(whole):,} test examples would take hours here, so {size:,} are used; see --test-size."
        )
    return task.settings.test_size or (size if size < len(whole) else None)


def assess(
    task: Task[Any],
    weights: dict[str, dict[str, Tensor]],
    epoch_of: dict[str, int],
    processes: Processes,
    *,
    test_size: int | None,
    seen_share: float,
    book: VerdictBook,
) -> tuple[dict[str, Any], list[Exhibit]]:
    """The content of metrics.json for the best and the last weights, and pictures of the attack on the best.

    Args:
        seen_share: of the test examples, those that also occur in the training data.
        book: what earlier attacks found. It gains what these find.
    """
    settings, notes = task.settings, []

    def note(text: str) -> None:
        notes.append(text)
        console.say(f"Note: {text}")

    (main_name, whole), *others = task.tests.items()
    task.adapter.load_state_dict(weights["best"])
    cost = Cost.of(task.adapter, whole, settings)
    test, rows = at_most(whole, test_size, settings.data_seed), rows_at_most(whole, test_size, settings.data_seed)
    if cost.seconds * len(test) > WHOLE_SET_SECONDS:
        console.say(f"Attacking {len(test):,} examples may take hours here; --test-size takes fewer.")

    # Plain PGD goes first, so that its figure can be set beside published ones, and beside that of `auto`.
    attacks = ["pgd", "auto"] if settings.attack == "auto" else [settings.attack]
    evaluator = Evaluator(attacks=attacks, eps=settings.eps, norm=settings.norm, ranking=task.ranking)

    def measure(evaluator: Evaluator, source: Examples, rows: Tensor, title: str) -> dict[str, Any]:
        examples = source if len(rows) == len(source) else source.subset(rows)
        verdicts = evaluator.examples(task.adapter, examples, processes, cost.batch_size, title)
        model = checksum(task.adapter.state_dict().values())
        question = (
            model,
            float(evaluator.eps),
            evaluator.norm,
            json.dumps(task.identity(), sort_keys=True),
            source.fingerprint(),
        )
        verdicts = book.merged(verdicts, question, rows, len(source))
        for place in (place for place, eps in enumerate(evaluator.curve) if eps >= evaluator.eps):
            verdicts.curve[:, place] &= verdicts.robust
        result = summarise(verdicts, evaluator, names=task.classes, positive=task.positive)
        result.warnings.extend(task.caveats(examples, verdicts.robust))
        return result.to_dict()

    with_curve = settings.curve and settings.eps and settings.attack != "autoattack"
    curved = replace(evaluator, curve=[share * settings.eps for share in CURVE if with_curve])
    sample = rows[rows_at_most(test, cost.curve_size, settings.data_seed)]
    apart = bool(curved.curve) and len(sample) < len(rows)
    curve = measure(curved, whole, sample, "Attacking at other budgets")["curve"] if apart else None
    metrics = measure(evaluator if apart else curved, whole, rows, "Attacking the best model")
    metrics |= {"epoch": epoch_of["best"], "curve": curve or metrics["curve"]}
    metrics["test_set"] = {
        "name": main_name,
        "source": Path(settings.test_data or settings.data).name,
        "available": len(whole),
        "crc32": test.fingerprint(),
    }
    metrics["warnings"] += map(asdict, seen_in_training(seen_share))
    metrics["threat"] = {"description": task.threat(settings.eps), "identity": task.identity()}
    metrics["other_tests"] = {
        name: measure(evaluator, examples, rows_at_most(examples, test_size, settings.data_seed), f"Attacking {name}")
        for name, examples in others
    }
    metrics |= task.extra_figures(note)
    exhibits = _exhibits(task, whole, min(cost.batch_size, max(16, int(3 / cost.seconds))), evaluator, processes)

    last = {key: value for key, value in metrics.items() if key in ("clean_accuracy", "robust_accuracy", "attacks")}
    if epoch_of["last"] != epoch_of["best"]:
        task.adapter.load_state_dict(weights["last"])
        last = {
            key: value
            for key, value in measure(evaluator, whole, rows, "Attacking the last model").items()
            if key in last
        }
    return metrics | {"last": last | {"epoch": epoch_of["last"]}, "notes": notes}, exhibits


def _exhibits(task: Task[Any], test: Examples, count: int, evaluator: Evaluator, processes: Processes) -> list[Exhibit]:
    states: list[AttackState] = []
    if processes.is_main:
        rows = torch.randperm(len(test), generator=torch.Generator().manual_seed(0))[:count]
        attacks = ["auto"] if "autoattack" in evaluator.attacks else evaluator.attacks
        showing = replace(evaluator, attacks=attacks, ranking=False, keep=states.append)
        showing.batches(task.adapter, [test.batch(rows).to(processes.device)], lambda count: None)
    return task.exhibits(states[0]) if states else []
