"""Several runs side by side, with every reason why they may not be comparable."""

import os
import re
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from sparring.evaluation.result import NORM_NAMES, short_amount
from sparring.storage.folder import Run


def names_of(runs: Sequence[Run]) -> list[str]:
    """The shortest paths that tell the runs apart."""
    paths = [run.folder.resolve() for run in runs]
    root = Path(os.path.commonpath([path.parent for path in paths]))
    return [path.relative_to(root).as_posix() for path in paths]


def budget_of(metrics: dict[str, Any]) -> str:
    """With the budgets that stand in for ε, since two runs at different ε may share those."""
    own = [f", {name} ±{amount:g}" for name, amount in metrics["threat"]["identity"].get("budgets", {}).items()]
    return (
        f"{NORM_NAMES[metrics['norm']]} ε = {short_amount(metrics['eps'])}{''.join(own[:3])}{', ...' * (len(own) > 3)}"
    )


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

    def threat(metrics: dict[str, Any]) -> str:
        if "relative_eps" in metrics:
            return f"{budget_of(metrics)} ({metrics['relative_eps']:.2g} of the embedding scale)"
        return budget_of(metrics) + (" with rules of its own" if metrics["threat"]["identity"] else "")

    def strongest(metrics: dict[str, Any]) -> str:
        return next(name for name in ("autoattack", "auto", "pgd", "fgsm") if name in metrics["attacks"])

    return [
        *differ(
            "threat models",
            lambda metrics: (metrics["eps"], metrics["norm"], metrics["threat"]["identity"]),
            threat,
        ),
        *differ(
            "test sets",
            lambda metrics: metrics["test_set"]["crc32"],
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
            [run.config["settings"] | {"seed": 0}, budget_of(metrics), metrics["test_set"], list(metrics["attacks"])]
        )
        groups.setdefault(key, []).append((name, run))
    named: dict[str, list[Run]] = {}
    for members in groups.values():
        name = members[0][0]
        if len(members) > 1 and (stem := re.sub(r"[-_/]?(seed)?\d+$", "", name)) and stem not in named:
            name = stem
        named[name] = [run for _, run in members]
    return named


def spread(shares: Sequence[float]) -> str:
    """In percent: the mean, and the standard deviation where there are several."""
    deviation = f" ± {100 * statistics.stdev(shares):.1f}" if len(shares) > 1 else ""
    return f"{100 * statistics.mean(shares):.1f}{deviation}"


def summary_table(runs: Sequence[Run]) -> tuple[list[str], list[list[str]]]:
    rows = []
    for name, members in seed_groups(runs).items():
        figures = [run.metrics for run in members]
        codes = sorted({warning["code"] for metrics in figures for warning in metrics["warnings"]})
        accuracies = [spread([metrics[key] for metrics in figures]) for key in ("clean_accuracy", "robust_accuracy")]
        method = members[0].config["settings"]["method"]
        rows.append([name, method, budget_of(figures[0]), str(len(members)), *accuracies, ", ".join(codes)])
    return ["Run", "Method", "Attacked at", "Seeds", "Clean %", "Robust %", "Warnings"], rows
