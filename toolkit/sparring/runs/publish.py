"""How an evaluation is shown, and how it joins what metrics.json already knows."""

from dataclasses import asdict
from typing import Any

from sparring.core import console
from sparring.core.exhibits import Exhibit
from sparring.evaluation.result import describe
from sparring.evaluation.warnings import STRONG_ATTACKS
from sparring.reports.headline import detection_sentence, real_text_command
from sparring.reports.pages import write_report
from sparring.storage.folder import Run
from sparring.storage.writing import FORMAT_VERSION, write_json


def publish(
    run: Run, metrics: dict[str, Any], *, attack: list[Exhibit], training: list[Exhibit] | None = None
) -> dict[str, Any]:
    """Write the figures, the pictures and the report."""
    console.say((f"Best epoch ({metrics['epoch']}):\n" if run.history else "") + describe(metrics))
    if sentence := detection_sentence(metrics):
        console.say(sentence)
    if run.history and (last := metrics["last"])["epoch"] != metrics["epoch"]:
        console.say(
            f"Last epoch ({last['epoch']}): clean {last['clean_accuracy']:.1%}, robust {last['robust_accuracy']:.1%}"
        )
    if before := metrics.get("before"):
        console.say(f"Before hardening: clean {before['clean_accuracy']:.1%}, robust {before['robust_accuracy']:.1%}")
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

    metrics = metrics | {"own": "command" not in metrics or question_of(metrics) == question_of(run.own_metrics)}
    merged = merge(run.metrics, metrics) if run.has_figures else metrics | {"earlier": []}
    if merged["robust_accuracy"] < metrics["robust_accuracy"]:
        console.say(
            f"metrics.json keeps {merged['robust_accuracy']:.1%}, which an earlier attack on these examples found."
        )
    pictures = run.exhibits["training"] if training is None else [asdict(picture) for picture in training]
    version = {"format_version": FORMAT_VERSION}
    write_json(run.folder / "exhibits.json", version | {"training": pictures, "attack": [*map(asdict, attack)]})
    merged = version | merged
    write_json(run.folder / "metrics.json", merged)
    if command := real_text_command(run):
        console.say(f"The robust figure is about embeddings, and not about real text. For that: {command}")
    console.say(f"Report: {write_report([run])}")
    return merged


def question_of(metrics: dict[str, Any]) -> tuple[Any, ...]:
    """What a figure answers. Two figures may be compared or merged only if this is the same."""
    threshold = (metrics.get("detection") or {}).get("threshold", 0.5)
    return metrics["eps"], metrics["norm"], metrics["threat"]["identity"], metrics["test_set"]["crc32"], threshold


def merge(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """The new evaluation becomes the headline, but a weaker attack never raises a figure, and none is lost."""
    earlier = [
        *old.get("earlier", []),
        {key: value for key, value in old.items() if key not in ("earlier", "format_version")},
    ]
    for known in [each for each in earlier if question_of(each) == question_of(new)]:
        earlier.remove(known)
        merged = _tighter(known, new) | {"last": _tighter(known["last"], new["last"])}
        merged |= {key: each[key] for each in (known, new) for key in ("before", "own") if key in each}
        curves = (each["curve"] for each in (new, known) if _is_strong(each) == _is_strong(merged))
        merged["curve"] = next(filter(None, curves), [])
        if merged["curve"] is known["curve"] and merged["robust_accuracy"] < known["robust_accuracy"]:
            merged["curve"] = [_capped(each, merged) for each in list[Any](known["curve"])]
        merged["other_tests"] = {
            name: _tighter(known["other_tests"].get(name, other), other) for name, other in new["other_tests"].items()
        }
        # A doubt about the model outlives the attack that raised it; one about a weak attack does not.
        warnings = {warning["code"]: warning for warning in [*known["warnings"], *new["warnings"]]}
        if _is_strong(merged):
            warnings.pop("weak-attack", None)
        new = merged | {"warnings": list(warnings.values())}
    return new | {"earlier": earlier}


def _capped(point: dict[str, Any], figures: dict[str, Any]) -> dict[str, Any]:
    """A point of an earlier attack's curve, which knows nothing of what a later attack broke."""
    applies = point["eps"] >= figures["eps"] and point["examples"] == figures["examples"]
    return point | {"robust_accuracy": min(point["robust_accuracy"], figures["robust_accuracy"])} if applies else point


def _is_strong(figures: dict[str, Any]) -> bool:
    return bool({*STRONG_ATTACKS} & {*figures["attacks"]})


def _tighter(known: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    attacks = {name: min(figure, known["attacks"].get(name, 1)) for name, figure in new["attacks"].items()}
    lowest = min(
        known,
        new,
        key=lambda each: (each["robust_accuracy"], not _is_strong(each), -(each.get("certified_accuracy") or 0)),
    )
    return lowest | {"attacks": known["attacks"] | attacks}
