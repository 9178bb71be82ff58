"""The charts that every modality shares."""

from collections.abc import Sequence
from typing import Any

from sparring.core.exhibits import Exhibit
from sparring.evaluation.result import short_amount
from sparring.reports.figures import CLEAN, MUTED, ROBUST, figure, png_of


def percent_axis(axis: Any) -> None:
    from matplotlib.ticker import PercentFormatter

    axis.set_major_formatter(PercentFormatter(1))
    axis.grid(True)


def training_chart(history: list[dict[str, Any]], best: int) -> str:
    with figure(9, 2.9) as drawn:
        loss, accuracy = drawn.subplots(1, 2)
        marker = "o" if len(history) <= 30 else None
        for axes, key, name, colour in (
            (loss, "train_loss", None, MUTED),
            (accuracy, "val_clean_accuracy", "clean", CLEAN),
            (accuracy, "val_robust_accuracy", "robust (short attack)", ROBUST),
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
        return png_of(drawn)


def curve_chart(curves: dict[str, list[dict[str, float]]], eps: float | None) -> str:
    with figure(9, 3.1) as drawn:
        axes = drawn.subplots()
        for name, curve in curves.items():
            points = [(point["eps"], point["robust_accuracy"]) for point in curve]
            style = {"color": ROBUST} if len(curves) == 1 else {"label": name}
            axes.plot(*zip(*points, strict=True), marker="o", markersize=4, clip_on=False, **style)
        if eps is not None:
            budgets = [point["eps"] for point in next(iter(curves.values()))]
            axes.set_xticks(budgets, [short_amount(budget) for budget in budgets])
            axes.axvline(eps, color=MUTED, linestyle=":")
        axes.set(xlabel="the attacker's budget ε", ylabel="accuracy", ylim=(0, 1))
        percent_axis(axes.yaxis)
        if len(curves) > 1:
            drawn.legend(loc="outside right upper")
        return png_of(drawn)


def tradeoff_chart(groups: dict[str, list[tuple[float, float]]], ylabel: str = "robust accuracy") -> str:
    """Clean against robust accuracy, with a colour for each group of points."""
    with figure(9, 4) as drawn:
        axes = drawn.subplots()
        for number, (name, points) in enumerate(groups.items()):
            axes.scatter(*zip(*points, strict=True), label=name, s=55, marker="osD^v"[number // 10 % 5], alpha=0.85)
        axes.set(xlabel="clean accuracy", ylabel=ylabel, title="Up and to the right is better")
        axes.margins(0.12)
        for low, high, limit in (*axes.get_xlim(), axes.set_xlim), (*axes.get_ylim(), axes.set_ylim):
            if (lacking := 0.05 - (high - low)) > 0:  # Or a difference that is noise would fill the chart.
                top = min(high + lacking / 2, max(high, 1.0))
                limit(top - 0.05, top)
        percent_axis(axes.xaxis)
        percent_axis(axes.yaxis)
        drawn.legend(loc="outside right upper")
        return png_of(drawn)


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
