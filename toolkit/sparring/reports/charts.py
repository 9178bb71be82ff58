"""The charts that every modality shares."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sparring.core.exhibits import Exhibit
from sparring.evaluation.result import NORM_NAMES, UNITS, short_amount
from sparring.reports.figures import CLEAN, MUTED, ROBUST, figure, png_of, svg_of

NARROW = 6  # Inches. A chart up to this wide is laid out for a phone.
LEAST_SPAN = 0.05  # Of an axis of accuracy, or a difference that is noise would fill the chart.


def percent_axis(axis: Any) -> None:
    from matplotlib.ticker import PercentFormatter

    axis.set_major_formatter(PercentFormatter(1))
    axis.grid(True)


def training_chart(history: list[dict[str, Any]], best: int, width: float = 9) -> str:
    side_by_side = width > NARROW
    with figure(width, 2.9 if side_by_side else 5) as drawn:
        loss, accuracy = drawn.subplots(1, 2) if side_by_side else drawn.subplots(2, 1)
        marker = "o" if len(history) <= 30 else None
        for axes, key, name, colour in (
            (loss, "train_loss", None, MUTED),
            (accuracy, "val_clean_accuracy", "clean", CLEAN),
            (accuracy, "val_robust_accuracy", "robust (short attack)", ROBUST),
            (accuracy, "val_robust_recall", "recall under attack", MUTED),
        ):
            if points := [(line["epoch"], line[key]) for line in history if line.get(key) is not None]:
                axes.plot(*zip(*points, strict=True), color=colour, label=name, marker=marker, markersize=3)
        for axes, title in (loss, "Training loss"), (accuracy, "Validation accuracy"):
            axes.set(title=title, xlabel="epoch")
            axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
            if warmup := sum(line["warmup"] for line in history):
                axes.axvspan(0.5, warmup + 0.5, color="#f3f4f6", label="clean warm-up")
        accuracy.axvline(best, color=MUTED, linestyle=":", label="best epoch")
        percent_axis(accuracy.yaxis)
        accuracy.legend()
        return svg_of(drawn)


def curve_chart(figures: dict[str, dict[str, Any]], recall: bool, width: float = 9) -> str:
    """Each model's curve against the budget. Where a threat has several budgets, the axis scales them together."""
    first = next(iter(figures.values()))
    budgets = {each["eps"] for each in figures.values()}
    relative = len(budgets) == 1 and first["eps"] > 0 and "table" in first["threat"]
    with figure(width, 3.1) as drawn:
        axes = drawn.subplots()
        for name, each in figures.items():
            points = [(point["eps"], point["recall" if recall else "robust_accuracy"]) for point in each["curve"]]
            style = {"color": ROBUST} if len(figures) == 1 else {"label": _label(name)}
            axes.plot(*zip(*points, strict=True), marker="o", markersize=4, clip_on=False, **style)
        if len(budgets) == 1:
            ticks = [point["eps"] for point in first["curve"]]
            axes.set_xticks(ticks, [_tick_name(tick, first["eps"], relative) for tick in ticks])
            axes.axvline(first["eps"], color=MUTED, linestyle=":")
        if relative:
            unit = "as a multiple of the threat model's"
        else:
            unit = "ε" if first["norm"] in NORM_NAMES else f"in {UNITS.get(first['norm'], first['norm'])}"
        axes.set(
            xlabel=f"the attacker's budget, {unit}", ylabel="recall under attack" if recall else "accuracy", ylim=(0, 1)
        )
        percent_axis(axes.yaxis)
        if len(figures) > 1:
            drawn.legend(loc="outside lower center", ncols=2)
        return svg_of(drawn)


def _tick_name(tick: float, eps: float, relative: bool) -> str:
    if relative:
        return f"{tick / eps:g}×"
    in_pixels = "/" in short_amount(eps)
    return short_amount(tick) if in_pixels else f"{tick:.3g}"


def operating_chart(figures: dict[str, dict[str, Any]], width: float = 9) -> str:
    """Recall against the false-positive rate, as the threshold moves. A dot marks each model's own threshold."""
    with figure(width, 3.4) as drawn:
        axes = drawn.subplots()
        alone = len(figures) == 1
        for name, each in figures.items():
            counts = each["detection"]
            points = each["operating_points"]
            rates = [count / counts["negatives"] for count in points["false_positives"]]
            clean = [count / counts["positives"] for count in points["caught"]]
            attacked = [count / counts["positives"] for count in points["still_caught"]]
            (line,) = axes.plot(
                rates, attacked, label="under attack" if alone else _label(name), color=ROBUST if alone else None
            )
            axes.plot(
                rates,
                clean,
                color=CLEAN if alone else line.get_color(),
                linestyle="--",
                linewidth=1,
                label="clean" if alone else None,
            )
            own = counts["false_positives"] / counts["negatives"], counts["still_caught"] / counts["positives"]
            axes.plot(*own, "o", color=line.get_color(), clip_on=False)
        axes.set_xscale("symlog", linthresh=max(1e-4, 10 ** math.ceil(-math.log10(counts["negatives"]))), linscale=0.5)
        axes.xaxis.set_major_formatter(lambda rate, _: f"{100 * rate:g}%")
        axes.set(xlabel="false-positive rate", ylabel="recall", xlim=(0, 1), ylim=(0, 1))
        percent_axis(axes.yaxis)
        drawn.legend(loc="outside lower center", ncols=2)
        return svg_of(drawn)


def _label(name: str) -> str:
    return f" {name}"  # Matplotlib leaves out a label that starts with an underscore.


def tradeoff_chart(
    groups: dict[str, list[tuple[float, float]]],
    ylabel: str = "robust accuracy",
    *,
    joined: Sequence[str] = (),
    width: float = 9,
    encode: Callable[[Any], str] = png_of,
) -> str:
    """Clean against robust accuracy, with a colour for each group of points. It is a PNG, in base64.

    A line goes through the means of the groups that `joined` names, in that order.
    """
    with figure(width, 4) as drawn:
        axes = drawn.subplots()
        if joined:
            cleans, robusts = np.array([np.mean(groups[name], axis=0) for name in joined]).T
            axes.plot(cleans, robusts, color=MUTED, linewidth=1, zorder=0)
        for number, (name, points) in enumerate(groups.items()):
            axes.scatter(
                *zip(*points, strict=True), label=_label(name), s=55, marker="osD^v"[number // 10 % 5], alpha=0.85
            )
        axes.set(xlabel="clean accuracy", ylabel=ylabel, title="Up and to the right is better")
        axes.margins(0.12)
        axes.set_xlim(_widened(*axes.get_xlim()))
        axes.set_ylim(_widened(*axes.get_ylim()))
        percent_axis(axes.xaxis)
        percent_axis(axes.yaxis)
        drawn.legend(loc="outside lower center", ncols=3 if width > NARROW else 2)
        return encode(drawn)


def _widened(low: float, high: float) -> tuple[float, float]:
    lacking = LEAST_SPAN - (high - low)
    if lacking <= 0:
        return low, high
    top = min(high + lacking / 2, max(high, 1.0))
    return top - LEAST_SPAN, top


def radii_exhibit(radii: Sequence[float], eps: float) -> list[Exhibit]:
    if not radii:
        return []
    with figure(9, 2.4) as drawn:
        axes = drawn.subplots()
        axes.hist(radii, bins=40, range=(0, max(eps, *radii)), color=CLEAN)
        axes.axvline(eps, color=ROBUST, linestyle=":", label=f"ε = {short_amount(eps)}")
        axes.set(xlabel="radius", ylabel="training examples")
        axes.legend()
        caption = "This method trains each example at a radius of its own. These are the radii after the last epoch."
        return [Exhibit("Per-example radii", caption, png=png_of(drawn))]
