"""The report pages. Everything is escaped, so a user's text stays text."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import jinja2

from sparring.core.errors import require
from sparring.reports import charts, comparison
from sparring.storage.folder import Run, command_for
from sparring.storage.ownership import check_page
from sparring.storage.writing import read_json, write_text

MAX_CURVES = 12


def write_report(runs: Sequence[str | PathLike[str]], out: str | PathLike[str] | None = None) -> Path:
    """Write the report of one run, or a comparison of several, and return its path.

    Args:
        out: by default report.html in the run's folder, or comparison.html here.
    """
    opened = list({Path(run).resolve(): Run(Path(run)) for run in runs}.values())
    require(opened, "Name at least one run folder.")
    path = Path(out or (opened[0].folder / "report.html" if len(opened) == 1 else "comparison.html"))
    require(path.suffix.lower() in (".html", ".htm"), f"A report is a web page, so {path} should end in .html.")
    check_page(path)
    page = render("run.html", **_one(opened[0])) if len(opened) == 1 else render("comparison.html", **_several(opened))
    write_text(path, page)
    return path


def render(template: str, **values: Any) -> str:
    loader = jinja2.PackageLoader("sparring.reports")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {
        "percent": lambda share: f"{share:.1%}",
        "count": lambda number: f"{number:,}",
        "budget": comparison.budget_of,
    }
    return environment.get_template(template).render(values)


def _one(run: Run) -> dict[str, Any]:
    metrics, history, pictures = run.metrics, run.history, run.folder / "exhibits.json"
    path = run.folder.resolve()
    return {
        "name": f"{path.parent.name}/{path.name}" if path.name.startswith("seed") else path.name,
        "config": run.config,
        "data": Path(run.config["settings"]["data"]).name,
        "metrics": metrics,
        "exhibits": read_json(pictures) if pictures.exists() else {},
        "training_chart": history and charts.training_chart(history, metrics["epoch"]),
        "curve_chart": metrics["curve"] and charts.curve_chart({"": metrics["curve"]}, metrics["eps"]),
        "command": command_for(run.settings),
    }


def _several(runs: list[Run]) -> dict[str, Any]:
    groups = {name: [run.metrics for run in members] for name, members in comparison.seed_groups(runs).items()}
    points = {
        name: [(each["clean_accuracy"], each["robust_accuracy"]) for each in group] for name, group in groups.items()
    }
    curves = {name: group[0]["curve"] for name, group in groups.items() if group[0]["curve"]}
    budgets = {group[0]["eps"] for group in groups.values()}
    return {
        "runs": [
            {
                "name": name,
                "metrics": run.metrics,
                "settings": run.config["settings"],
                "command": command_for(run.settings),
            }
            for name, run in zip(comparison.names_of(runs), runs, strict=True)
        ],
        "mismatches": comparison.mismatches(runs),
        "summary": comparison.summary_table(runs) if len(groups) < len(runs) else None,
        "tradeoff_chart": charts.tradeoff_chart(points),
        "curve_chart": 0 < len(curves) <= MAX_CURVES
        and charts.curve_chart(curves, budgets.pop() if len(budgets) == 1 else None),
    }
