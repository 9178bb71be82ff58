"""Several runs side by side, with every reason why they may not be comparable."""

import os
import re
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from sparring.evaluation.detection import allowed_false_positives
from sparring.reports.headline import budget_of, detection_of, share_of
from sparring.storage.folder import Run


def names_of(runs: Sequence[Run]) -> list[str]:
    """The shortest paths that tell the runs apart."""
    paths = [run.folder.resolve() for run in runs]
    root = Path(os.path.commonpath([path.parent for path in paths]))
    return [path.relative_to(root).as_posix() for path in paths]


def mismatches(runs: Sequence[Run]) -> list[str]:
    named = list(zip(names_of(runs), (run.metrics for run in runs), strict=True))

    def differ(
        subject: str, key: Callable[[dict[str, Any]], object], label: Callable[[dict[str, Any]], str]
    ) -> list[str]:
        groups: dict[str, tuple[str, list[str]]] = {}
        for name, metrics in named:
            groups.setdefault(repr(key(metrics)), (label(metrics), []))[1].append(name)
        listed = "; ".join(f"{text} for {', '.join(members)}" for text, members in groups.values())
        return (
            [f"The {subject} differ, so these figures are not directly comparable: {listed}."]
            if len(groups) > 1
            else []
        )

    checksum = "content" if all(metrics["test_set"]["content"] for _, metrics in named) else "crc32"

    def threat(metrics: dict[str, Any]) -> str:
        if "relative_eps" in metrics:
            return f"{budget_of(metrics)} ({metrics['relative_eps']:.2g} of the embedding scale)"
        return budget_of(metrics) + (" with rules of its own" if metrics["threat"]["identity"] else "")

    def strongest(metrics: dict[str, Any]) -> str:
        known = ("exhaustive", "autoattack", "auto", "pgd", *metrics["attacks"])
        return next(name for name in known if name in metrics["attacks"])

    return [
        *differ(
            "threat models",
            lambda metrics: (metrics["eps"], metrics["norm"], metrics["threat"]["identity"]),
            threat,
        ),
        *differ(
            "test sets",
            lambda metrics: metrics["test_set"][checksum],
            lambda metrics: f"{metrics['examples']:,} examples (checksum {metrics['test_set']['crc32']})",
        ),
        *differ("attacks", strongest, strongest),
    ]


def seed_groups(runs: Sequence[Run]) -> dict[str, list[Run]]:
    """The runs that differ in their seed alone, under a name for each such group."""
    groups: dict[str, list[tuple[str, Run]]] = {}
    for name, run in zip(names_of(runs), runs, strict=True):
        metrics = run.metrics
        key = repr(
            [
                run.config["settings"] | {"seed": 0},
                budget_of(metrics),
                metrics["test_set"]["crc32"],
                list(metrics["attacks"]),
            ]
        )
        groups.setdefault(key, []).append((name, run))
    named: dict[str, list[Run]] = {}
    for members in groups.values():
        name = members[0][0]
        if len(members) > 1 and (stem := re.sub(r"[-_/]?(seed)?\d+$", "", name)) and stem not in named:
            name = stem
        named[name] = [run for _, run in members]
    return named


def spread(shares: Sequence[float], digits: int = 1) -> str:
    """Shares in percent: the mean, and the standard deviation where there are several."""
    deviation = f" ± {100 * statistics.stdev(shares):.{digits}f}" if len(shares) > 1 else ""
    return f"{100 * statistics.mean(shares):.{digits}f}{deviation}" if shares else ""


def equal_false_positives(runs: Sequence[Run]) -> int | None:
    """A number of false positives at which all can be compared: their shared rate's, or else near their own median."""
    figures = [run.metrics for run in runs]
    if not all(detection_of(each) and each["operating_points"] for each in figures):
        return None
    if len({(each["detection"]["positives"], each["detection"]["negatives"]) for each in figures}) > 1:
        return None
    rates = {run.config["settings"]["false_positive_rate"] for run in runs} - {None}
    target = statistics.median(each["detection"]["false_positives"] for each in figures)
    target = allowed_false_positives(rates.pop(), figures[0]["detection"]["negatives"]) if len(rates) == 1 else target
    return min(figures[0]["operating_points"]["false_positives"], key=lambda count: abs(count - target))


def at_false_positives(metrics: dict[str, Any], count: int) -> dict[str, dict[str, Any]]:
    points = metrics["operating_points"]
    place = points["false_positives"].index(count)
    return {key: share_of(points[key][place], metrics["detection"]["positives"]) for key in ("caught", "still_caught")}


def summary_table(runs: Sequence[Run]) -> tuple[list[str], list[list[str]]]:
    """A row for each group of seeds. Detectors are ranked by recall under attack, at equal false positives."""
    columns: dict[str, Callable[[dict[str, Any]], float | None]] = {
        "Clean %": lambda metrics: metrics["clean_accuracy"],
        "Robust %": lambda metrics: metrics["robust_accuracy"],
        "Proved %": lambda metrics: metrics["certified_accuracy"],
    }
    groups, equal = list(seed_groups(runs).items()), equal_false_positives(runs) if len(runs) > 1 else None

    def share(key: str, total: str = "positives") -> Callable[[dict[str, Any]], float | None]:
        def of(metrics: dict[str, Any]) -> float | None:
            counts = detection_of(metrics) or {}
            return None if counts[key] is None or not counts[total] else counts[key] / counts[total]

        return of

    def level(key: str) -> Callable[[dict[str, Any]], float]:
        return lambda metrics: at_false_positives(metrics, equal or 0)[key]["share"]

    if all(detection_of(run.metrics) for run in runs):
        columns = (
            {}
            if equal is None
            else {
                f"At {equal:,} false positives: recall under attack %": level("still_caught"),
                "and clean recall %": level("caught"),
            }
        )
        columns |= {
            f"{'Own threshold: r' if columns else 'R'}ecall under attack %": share("still_caught"),
            "Proved %": share("proved"),
            "Clean recall %": share("caught"),
            "False positives %": share("false_positives", "negatives"),
        }
        first = next(iter(columns.values()))
        groups.sort(key=lambda group: -statistics.mean(first(run.metrics) or 0 for run in group[1]))
    columns = {title: of for title, of in columns.items() if any(of(run.metrics) is not None for run in runs)}
    rows = []
    for name, members in groups:
        figures = [run.metrics for run in members]
        codes = sorted({warning["code"] for metrics in figures for warning in metrics["warnings"]})
        cells = [
            spread([value for value in map(of, figures) if value is not None], 1 + title.startswith("False"))
            for title, of in columns.items()
        ]
        rows.append([name, method_of(members[0]), budget_of(figures[0]), str(len(members)), *cells, ", ".join(codes)])
    return ["Run", "Method", "Attacked at", "Seeds", *columns, "Warnings"], rows


def method_of(run: Run) -> str:
    settings = run.config["settings"]
    return "audit" if run.is_audit else " ".join([settings["method"], *settings["method_options"]])
