"""A run's final figures: the attack on its test sets, and how the result joins what metrics.json already knows."""

from dataclasses import asdict, replace
from typing import Any

import torch
from torch import Tensor

from sparring import console
from sparring.evaluation.cost import Cost
from sparring.evaluation.judge import Judge
from sparring.evaluation.result import describe, summarise
from sparring.evaluation.siege import Siege
from sparring.examples import Examples, at_most
from sparring.reports.exhibits import Exhibit
from sparring.reports.pages import write_report
from sparring.runs.folder import Run
from sparring.runs.storage import read_json, write_json
from sparring.task import Task
from sparring.training.processes import Processes

CURVE = (0.0, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0)  # Multiples of ε.


def assess(
    task: Task[Any], weights: dict[str, dict[str, Tensor]], epoch_of: dict[str, int], processes: Processes
) -> tuple[dict[str, Any], list[Exhibit]]:
    """The content of metrics.json for the best and the last weights, and pictures of the attack on the best."""
    settings, notes = task.settings, []

    def note(text: str) -> None:
        notes.append(text)
        console.say(f"Note: {text}")

    (main_name, whole), *others = task.tests.items()
    task.adapter.load_state_dict(weights["best"])
    cost = Cost.of(task.adapter, whole, settings)
    size = settings.test_size or cost.test_size(len(whole))
    if settings.test_size is None and size < len(whole):
        note(
            f"Attacking all {len(whole):,} test examples would take hours here, so {size:,} are used; see --test-size."
        )
    test = at_most(whole, size, settings.data_seed)

    # Plain PGD goes first, so that its figure can be set beside published ones, and beside that of `auto`.
    attacks = ["pgd", "auto"] if settings.attack == "auto" else [settings.attack]
    judge = Judge(attacks=attacks, eps=settings.eps, norm=settings.norm, ranking=task.ranking)

    def measure(judge: Judge, examples: Examples, title: str) -> dict[str, Any]:
        verdicts = judge.examples(task.adapter, examples, processes, cost.batch_size, title)
        return summarise(verdicts, judge, names=task.classes, positive=task.positive).to_dict()

    with_curve = settings.curve and settings.eps and settings.attack != "autoattack"
    curved = replace(judge, curve=[share * settings.eps for share in CURVE if with_curve])
    sample = at_most(test, cost.curve_size, settings.data_seed)
    metrics = measure(curved if sample is test else judge, test, "Attacking the best model") | {
        "epoch": epoch_of["best"]
    }
    if curved.curve and sample is not test:
        metrics["curve"] = measure(curved, sample, "Attacking at other budgets")["curve"]
    metrics["test_set"] = {"name": main_name, "available": len(whole), "crc32": test.fingerprint()}
    metrics["threat"] = {"description": task.threat(settings.eps), "identity": task.identity()}
    metrics["positive_class"] = task.classes[task.positive] if len(task.classes) == 2 else None
    metrics["other_tests"] = {
        name: measure(
            judge,
            at_most(examples, settings.test_size or cost.test_size(len(examples)), settings.data_seed),
            f"Attacking {name}",
        )
        for name, examples in others
    }
    metrics |= task.extra_figures(note)
    exhibits = _exhibits(task, whole, min(cost.batch_size, max(16, int(3 / cost.seconds))), judge, processes)

    last = {key: value for key, value in metrics.items() if key in ("clean_accuracy", "robust_accuracy", "attacks")}
    if epoch_of["last"] != epoch_of["best"]:
        task.adapter.load_state_dict(weights["last"])
        last = {key: value for key, value in measure(judge, test, "Attacking the last model").items() if key in last}
    return metrics | {"last": last | {"epoch": epoch_of["last"]}, "notes": notes}, exhibits


def _exhibits(task: Task[Any], test: Examples, count: int, judge: Judge, processes: Processes) -> list[Exhibit]:
    sieges: list[Siege] = []
    if processes.is_main:
        rows = torch.randperm(len(test), generator=torch.Generator().manual_seed(0))[:count]
        attacks = ["auto"] if "autoattack" in judge.attacks else judge.attacks
        showing = replace(judge, attacks=attacks, ranking=False, keep=sieges.append)
        showing.batches(task.adapter, [test.batch(rows).to(processes.device)], lambda count: None)
    return task.exhibits(sieges[0]) if sieges else []


def publish(
    run: Run, metrics: dict[str, Any], *, attack: list[Exhibit], training: list[Exhibit] | None = None
) -> dict[str, Any]:
    """Write the figures, the pictures and the report."""
    console.say(f"Best epoch ({metrics['epoch']}):\n{describe(metrics)}")
    if (last := metrics["last"])["epoch"] != metrics["epoch"]:
        console.say(
            f"Last epoch ({last['epoch']}): clean {last['clean_accuracy']:.1%}, robust {last['robust_accuracy']:.1%}"
        )
    for name, other in metrics["other_tests"].items():
        console.say(f"{name}: clean {other['clean_accuracy']:.1%}, robust {other['robust_accuracy']:.1%}")
    shown = ("matthews", "balanced_accuracy", "recall", "f1", "average_precision")
    if metrics["positive_class"] is not None:
        clean, robust = metrics["clean_metrics"], metrics["robust_metrics"]
        pairs = [f"{name.replace('_', ' ')} {clean[name]:.3f} → {robust[name]:.3f}" for name in shown if name in clean]
        console.say(f"Clean → attacked, with {metrics['positive_class']!r} as the positive class: {', '.join(pairs)}")
    for name, figures in metrics.get("advglue", {}).items():
        console.say(
            f"AdvGLUE {name}, which is real adversarial text: {figures['accuracy']:.1%} of {figures['examples']}"
        )

    merged = merge(run.metrics, metrics) if run.finished else metrics | {"earlier": []}
    if merged["robust_accuracy"] < metrics["robust_accuracy"]:
        console.say(
            f"metrics.json keeps {merged['robust_accuracy']:.1%}, which an earlier attack on these examples found."
        )
    path = run.folder / "exhibits.json"
    pictures = (
        read_json(path) if training is None and path.exists() else {"training": [asdict(p) for p in training or []]}
    )
    write_json(path, pictures | {"attack": [asdict(exhibit) for exhibit in attack]})
    write_json(run.folder / "metrics.json", merged)
    console.say(f"Report: {write_report([run])}")
    return merged


def question_of(metrics: dict[str, Any]) -> tuple[Any, ...]:
    """What a figure answers. Two figures may be compared or merged only if this is the same."""
    return metrics["eps"], metrics["norm"], metrics["threat"]["identity"], metrics["test_set"]["crc32"]


def merge(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """The new evaluation becomes the headline, but a weaker attack never raises a figure, and none is lost."""
    earlier = [*old.get("earlier", []), {key: value for key, value in old.items() if key != "earlier"}]
    for known in [each for each in earlier if question_of(each) == question_of(new)]:
        earlier.remove(known)
        merged = _tighter(known, new) | {"last": _tighter(known["last"], new["last"])}
        merged["curve"] = merged["curve"] or known["curve"] or new["curve"]
        # A doubt about the model outlives the attack that raised it; one about a weak attack does not.
        warnings = {warning["code"]: warning for warning in [*known["warnings"], *new["warnings"]]}
        if {"auto", "autoattack"} & set(merged["attacks"]):
            warnings.pop("weak-attack", None)
        new = merged | {"warnings": list(warnings.values())}
    return new | {"earlier": earlier}


def _tighter(known: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    attacks = {name: min(figure, known["attacks"].get(name, 1)) for name, figure in new["attacks"].items()}
    return (new if new["robust_accuracy"] < known["robust_accuracy"] else known) | {
        "attacks": known["attacks"] | attacks
    }
