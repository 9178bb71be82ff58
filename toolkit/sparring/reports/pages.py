"""The report pages. Everything is escaped, so a user's text stays text."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import jinja2

from sparring.core.errors import require
from sparring.evaluation.result import amount_words, needs_sentence
from sparring.reports import charts, comparison, hardening, headline, tables
from sparring.reports.figures import svg_of
from sparring.reports.next_steps import next_step
from sparring.reports.paired_runs import PairedRuns, Unpaired, paired_runs
from sparring.reports.paths import PathHider, words_of
from sparring.storage.folder import Run
from sparring.storage.ownership import check_page, is_run, sealed
from sparring.storage.writing import write_text

MAX_CURVES = 12
WIDTHS = (9, 4.2)  # Inches. A chart is drawn twice, so that its text is legible on a phone too.


def runs_in(folders: Sequence[str | PathLike[str]]) -> list[Run]:
    """Each folder's run or audit; or for a sweep's or a study's folder, the finished ones inside."""
    found = []
    for folder in map(Path, folders):
        inside = []
        if not Run(folder).started:
            figures = sorted([*folder.glob("*/metrics.json"), *folder.glob("*/*/metrics.json")])
            inside = [path.parent for path in figures if is_run(path.parent)]
        found += inside or [folder]
    return list({path.resolve(): Run(path) for path in found}.values())


def write_report(runs: Sequence[str | PathLike[str]], out: str | PathLike[str] | None = None) -> Path:
    """Write the report of one run or audit, or a comparison of several, and return its path.

    Args:
        runs: their folders, or that of a sweep.
        out: a page, or the comparison's table as .md, .csv or .tex. By default report.html in the one folder that is
            named, or comparison.html here.
    """
    opened = runs_in(runs)
    require(opened, "Name at least one run folder.")
    if out:
        path = Path(out)
    elif len(opened) == 1:
        path = opened[0].folder / "report.html"
    elif len(runs) == 1:
        path = Path(runs[0], "report.html")
    else:
        path = Path("comparison.html")
    if path.suffix.lower() in tables.FORMATS:
        tables.write_table(path, *comparison.summary_table(opened), comparison.mismatches(opened))
        return path
    require(
        path.suffix.lower() in (".html", ".htm"), f"{path} should end in .html, or for a table in .md, .csv or .tex."
    )
    check_page(path)
    hidden = [word for run in opened for word in (*words_of(run), *next_step(run).paths)]
    if len(opened) == 1:
        page = render("run.html", _one(opened[0]), hidden)
    else:
        page = render("comparison.html", _several(opened), hidden)
    write_text(path, page)
    return path


def render(template: str, values: Mapping[str, Any], hidden: Iterable[object] = ()) -> str:
    """The page's text. Any of `hidden` that is an absolute path is shortened, wherever it occurs."""
    hide = PathHider(hidden)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("sparring.reports"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        # A macro's output is not a plain str, and its parts have been through here already.
        finalize=lambda value: hide(value) if type(value) is str else value,
    )
    environment.filters |= {
        "percent": headline.percent,
        "money": headline.money,
        "rate": headline.short_percent,
        "attack_meanings": headline.attack_meanings,
        "threshold": headline.short_threshold,
        "count": lambda number: f"{number:,}",
        "budget": headline.budget_of,
        "detection": headline.detection_of,
        "headline": headline.headline,
        "of": headline.Share,
        "needs": needs_sentence,
        "amount": amount_words,
        "hardening_sentences": hardening.sentences,
        "side_by_side": hardening.side_by_side,
        "candidates": hardening.candidates,
    }
    return sealed(environment.get_template(template).render(values))


def _in_two_widths(chart: Callable[..., str], *arguments: Any) -> list[str]:
    return [chart(*arguments, width=width) for width in WIDTHS]


def _charts(figures: dict[str, dict[str, Any]]) -> dict[str, Any]:
    curves = {name: each for name, each in figures.items() if each["curve"]}
    detectors = all(map(headline.detection_of, figures.values()))
    recall = detectors and all("recall" in each["curve"][0] for each in curves.values())
    points = {name: each for name, each in figures.items() if detectors and each["operating_points"]}
    return {
        "curve_chart": 0 < len(curves) <= MAX_CURVES and _in_two_widths(charts.curve_chart, curves, recall),
        "curve_of": "Recall under attack" if recall else "Accuracy",
        "operating_chart": 0 < len(points) <= MAX_CURVES and _in_two_widths(charts.operating_chart, points),
    }


def _short(name: str) -> str:
    """A file or folder by its last part; a Hub name as it is."""
    return Path(name).name if Path(name).is_absolute() or Path(name).exists() else name


def _one(run: Run) -> dict[str, Any]:
    metrics = run.metrics
    history = run.history
    own = run.own_metrics
    path = run.folder.resolve()
    settings = run.config["settings"]
    return _charts({"": metrics}) | {
        "name": f"{path.parent.name}/{path.name}" if path.name.startswith("seed") else path.name,
        "config": run.config,
        "model": _short(settings["model"]),
        "data": _short(settings["data"]),
        "method": comparison.method_of(run),
        "metrics": metrics,
        "own": None if own == metrics else own,
        "exhibits": run.exhibits,
        "training_chart": history and _in_two_widths(charts.training_chart, history, metrics["epoch"]),
        "command": run.command,
        "advised_command": headline.advised_command(run),
        "next_step": next_step(run),
    }


@dataclass(frozen=True)
class _ComparedRun:
    name: str
    metrics: dict[str, Any]
    method: str
    command: str
    is_own: bool
    """False if its figures are those of a later evaluation."""
    level: comparison.Recalls | None
    """At the number of false positives that all are compared at."""

    def recall_under_attack(self) -> float:
        if self.level is not None:
            return self.level.still_caught.share
        counts = self.metrics["detection"]
        return counts["still_caught"] / counts["positives"]


def _several(runs: list[Run]) -> dict[str, Any]:
    groups = {name: [run.metrics for run in members] for name, members in comparison.seed_groups(runs).items()}
    points = {
        name: [(each["clean_accuracy"], each["robust_accuracy"]) for each in group] for name, group in groups.items()
    }
    equal = comparison.equal_false_positives(runs)
    detectors = all(headline.detection_of(run.metrics) for run in runs)
    rows = [
        _ComparedRun(
            name=name,
            metrics=run.metrics,
            method=comparison.method_of(run),
            command=run.command,
            is_own=run.own_metrics == run.metrics,
            level=None if equal is None else comparison.at_false_positives(run.metrics, equal),
        )
        for name, run in zip(comparison.names_of(runs), runs, strict=True)
    ]
    if detectors:
        rows.sort(key=_ComparedRun.recall_under_attack, reverse=True)
    paired: PairedRuns | None = None
    unpaired = ""
    try:
        paired = paired_runs(runs)
    except Unpaired as reason:
        unpaired = str(reason)
    winner = None if paired is None else paired.winner
    return _charts({name: group[0] for name, group in groups.items()}) | {
        "paired": paired,
        "unpaired": unpaired,
        "next_step": winner and next_step(runs[comparison.names_of(runs).index(winner)]),
        "runs": rows,
        "data": " and ".join(dict.fromkeys(run.metrics["test_set"]["source"] for run in runs)),
        "detectors": detectors,
        "equal": equal,
        "mismatches": comparison.mismatches(runs),
        "summary": comparison.summary_table(runs) if len(groups) < len(runs) else None,
        "tradeoff_chart": not detectors and _in_two_widths(partial(charts.tradeoff_chart, encode=svg_of), points),
    }
