"""Several runs side by side, with every reason why they may not be comparable."""

import json
import os
import re
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

from sparring.core.decision import allowed_false_positives
from sparring.reports.headline import Share, budget_of, detection_of
from sparring.reports.seeds import spread, warnings_of
from sparring.storage.folder import Run

Metrics = dict[str, Any]
"""A run's metrics.json."""


def names_of(runs: Sequence[Run]) -> list[str]:
    """The shortest paths that tell the runs apart."""
    paths = [run.folder.resolve() for run in runs]
    root = Path(os.path.commonpath([path.parent for path in paths]))
    endings = ["/".join(path.relative_to(root).parts[-2:]) for path in paths]
    if root == root.parent and len({*endings}) == len(paths):  # Or the whole of each path would show.
        return endings
    return [path.relative_to(root).as_posix() for path in paths]


def mismatches(runs: Sequence[Run]) -> list[str]:
    figures = {name: run.metrics for name, run in zip(names_of(runs), runs, strict=True)}
    all_resolved = all(metrics["threat"]["resolved"] for metrics in figures.values())
    threats = _differences(
        figures, "threat models", _resolved_threat if all_resolved else _stated_threat, _threat_words
    )
    return [
        *(sentence + _first_different_column(figures) for sentence in threats),
        *different_test_sets(runs),
        *_differences(figures, "attacks", _strongest_attack, _strongest_attack),
    ]


def different_test_sets(runs: Sequence[Run]) -> list[str]:
    """A sentence on which run was tested on what, unless all share their examples."""
    figures = {name: run.metrics for name, run in zip(names_of(runs), runs, strict=True)}
    if _read_other_parts_of_one_set(list(figures.values())):
        return []
    checksum = "content" if all(metrics["test_set"]["content"] for metrics in figures.values()) else "crc32"
    return _differences(figures, "test sets", lambda metrics: metrics["test_set"][checksum], _test_set_words)


def _read_other_parts_of_one_set(figures: Sequence[Metrics]) -> bool:
    """As when the next model of a table reads one more column. Whatever two of them both read must be the same."""
    contents = [metrics["test_set"]["content"] for metrics in figures]
    parts = [metrics["test_set"].get("parts", {}) for metrics in figures]
    for first, second in combinations(range(len(figures)), 2):
        shared = parts[first].keys() & parts[second].keys()
        if not shared or any(parts[first][name] != parts[second][name] for name in shared):
            return False
        if parts[first].keys() == parts[second].keys() and contents[first] != contents[second]:
            return False
    return True


def _differences(
    figures: dict[str, Metrics], subject: str, identity: Callable[[Metrics], object], words: Callable[[Metrics], str]
) -> list[str]:
    """A sentence on which run has which, unless all have one identity."""
    groups: dict[str, list[str]] = {}
    for name, metrics in figures.items():
        groups.setdefault(repr(identity(metrics)), []).append(name)
    if len(groups) < 2:
        return []
    listed = "; ".join(f"{words(figures[names[0]])} for {', '.join(names)}" for names in groups.values())
    return [f"The {subject} differ, so these figures are not directly comparable: {listed}."]


def _first_different_column(figures: dict[str, Metrics]) -> str:
    """A sentence on where the threats' tables part, if they do. Their summaries may read the same."""
    tables = {name: metrics["threat"]["table"] for name, metrics in figures.items()}
    if not all(tables.values()):
        return ""
    moves = {
        name: {column: ", ".join(filter(None, cells)) for column, *cells in table["rows"]}
        for name, table in tables.items()
    }
    for column in dict.fromkeys(column for each in moves.values() for column in each):
        first_with: dict[str, str] = {}
        for name, each in moves.items():
            first_with.setdefault(each.get(column, "no change"), name)
        if len(first_with) > 1:
            listed = "; ".join(f"{words} for {name}" for words, name in first_with.items())
            return f" The first column that differs is {column}: {listed}."
    return ""


def _resolved_threat(metrics: Metrics) -> object:
    return json.dumps(metrics["threat"]["resolved"], sort_keys=True)


def _stated_threat(metrics: Metrics) -> object:
    """With its table, if it has one, which shows what the data made of the statement."""
    return metrics["eps"], metrics["norm"], metrics["threat"]["identity"], metrics["threat"]["table"]


def _threat_words(metrics: Metrics) -> str:
    if aside := metrics["threat"]["aside"]:
        return f"{budget_of(metrics)} ({aside})"
    return budget_of(metrics) + (" with rules of its own" if metrics["threat"]["identity"] else "")


def _test_set_words(metrics: Metrics) -> str:
    return f"{metrics['examples']:,} examples (checksum {metrics['test_set']['crc32']})"


def _strongest_attack(metrics: Metrics) -> str:
    """Of those that a user can ask for. An exact answer comes with any of them."""
    in_order = ("exhaustive", "autoattack", "auto", "pgd", *metrics["attacks"])
    return next(name for name in in_order if name in metrics["attacks"])


def seed_groups(runs: Sequence[Run]) -> dict[str, list[Run]]:
    """The runs that differ in their seed alone, under a name for each such group."""
    groups: dict[str, dict[str, Run]] = {}
    for name, run in zip(names_of(runs), runs, strict=True):
        groups.setdefault(_all_but_seed(run), {})[name] = run
    named: dict[str, list[Run]] = {}
    for members in groups.values():
        name = next(iter(members))
        stem = re.sub(r"[-_/]?(seed)?\d+$", "", name)
        if len(members) > 1 and stem and stem not in named:
            name = stem
        named[name] = list(members.values())
    return named


def _all_but_seed(run: Run) -> str:
    """By content too, as one path may have held another model, other data or another threat for each."""
    config = run.config
    metrics = run.metrics
    made_from = [config["settings"] | {"seed": 0}, config["resolved"]["model"], config["data"], config["classes"]]
    return repr([made_from, metrics["threat"], metrics["test_set"]["crc32"], list(metrics["attacks"])])


def equal_false_positives(runs: Sequence[Run]) -> int | None:
    """A number of false positives at which all can be compared: their shared rate's, or else near their own median."""
    figures = [run.metrics for run in runs]
    if not all(detection_of(each) and each["operating_points"] for each in figures):
        return None
    if len({(each["detection"]["positives"], each["detection"]["negatives"]) for each in figures}) > 1:
        return None
    rates = {run.config["settings"]["false_positive_rate"] for run in runs} - {None}
    if len(rates) == 1:
        target: float = allowed_false_positives(rates.pop(), figures[0]["detection"]["negatives"])
    else:
        target = statistics.median(each["detection"]["false_positives"] for each in figures)
    return min(figures[0]["operating_points"]["false_positives"], key=lambda count: abs(count - target))


class Recalls(NamedTuple):
    caught: Share
    still_caught: Share


def at_false_positives(metrics: Metrics, count: int) -> Recalls:
    points = metrics["operating_points"]
    place = points["false_positives"].index(count)
    positives = metrics["detection"]["positives"]
    return Recalls(Share(points["caught"][place], positives), Share(points["still_caught"][place], positives))


@dataclass(frozen=True)
class _Column:
    title: str
    share_of: Callable[[Metrics], float | None]
    digits: int = 1

    def shares(self, runs: Sequence[Run]) -> list[float]:
        """Of those runs that have this figure."""
        found = (self.share_of(run.metrics) for run in runs)
        return [share for share in found if share is not None]


ACCURACY_COLUMNS = (
    _Column("Clean %", lambda metrics: metrics["clean_accuracy"]),
    _Column("Robust %", lambda metrics: metrics["robust_accuracy"]),
    _Column("Proved %", lambda metrics: metrics["certified_accuracy"]),
)


def _counted(key: str, total: str = "positives") -> Callable[[Metrics], float | None]:
    def share_of(metrics: Metrics) -> float | None:
        counts = metrics["detection"]
        if counts[key] is None or not counts[total]:
            return None
        return counts[key] / counts[total]

    return share_of


def _detector_columns(equal: int | None) -> list[_Column]:
    """The first is the one that ranks. `equal` is the number of false positives that all can be compared at."""
    rest = [
        _Column("Proved %", _counted("proved")),
        _Column("Clean recall %", _counted("caught")),
        _Column("False positives %", _counted("false_positives", "negatives"), digits=2),
    ]
    if equal is None:
        return [_Column("Recall under attack %", _counted("still_caught")), *rest]
    return [
        _Column(
            f"At {equal:,} false positives: recall under attack %",
            lambda metrics: at_false_positives(metrics, equal).still_caught.share,
        ),
        _Column("and clean recall %", lambda metrics: at_false_positives(metrics, equal).caught.share),
        _Column("Own threshold: recall under attack %", _counted("still_caught")),
        *rest,
    ]


def summary_table(runs: Sequence[Run]) -> tuple[list[str], list[list[str]]]:
    """A row for each group of seeds. Detectors are ranked by recall under attack, at equal false positives."""
    groups = seed_groups(runs)
    names = list(groups)
    columns: Sequence[_Column] = ACCURACY_COLUMNS
    if all(detection_of(run.metrics) for run in runs):
        columns = _detector_columns(equal_false_positives(runs) if len(runs) > 1 else None)
        ranking = columns[0]
        names.sort(key=lambda name: statistics.mean(ranking.shares(groups[name])), reverse=True)
    columns = [column for column in columns if column.shares(runs)]
    rows = []
    for name in names:
        members = groups[name]
        first = members[0]
        cells = [spread(column.shares(members), column.digits) for column in columns]
        rows.append([name, method_of(first), budget_of(first.metrics), str(len(members)), *cells, warnings_of(members)])
    return ["Run", "Method", "Attacked at", "Seeds", *(column.title for column in columns), "Warnings"], rows


def method_of(run: Run) -> str:
    settings = run.config["settings"]
    return "audit" if run.is_audit else " ".join([settings["method"], *settings["method_options"]])
