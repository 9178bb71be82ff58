"""Many runs that end in one comparison. Finished runs are skipped, and an unfinished one is resumed."""

import itertools
import multiprocessing
import re
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any

from sparring.core import console
from sparring.core.errors import require
from sparring.core.settings import AttackName, Settings
from sparring.evaluation.result import short_amount
from sparring.methods.names import method_class
from sparring.reports.comparison import summary_table
from sparring.reports.pages import write_report
from sparring.reports.paired_runs import comparison_in_words
from sparring.runs.reevaluation import evaluate_run
from sparring.runs.train import check_plan, train
from sparring.runtime.processes import Processes
from sparring.storage.folder import Run
from sparring.storage.ownership import check_page


def sweep(
    settings: Settings,
    *,
    methods: Sequence[str] = (),
    eps_values: Sequence[float] = (),
    seeds: Sequence[int] = (),
    workers: int = 1,
) -> list[Run]:
    """Train every combination, each in its own folder under `settings.out`, and write `report.html` there.

    A method may carry options of its own, as "trades:beta=3". `settings.method_options` go to each that has them.
    An empty sequence keeps the value in `settings`. Each run is attacked at the ε it was trained for, unless
    `settings.test_eps` names one for all. `workers` runs that many at once, each in a process of its own.
    """
    folder = Path("runs", f"{Path(settings.data).stem}-sweep") if settings.out is None else Path(settings.out)
    check_page(folder / "report.html")
    require(
        not (eps_values and settings.budget_name),
        f"--eps-values sweeps ε, and the budget here is {settings.budget_name}, not ε: drop one.",
    )
    grid, plans = [], _with_options(methods or [settings.method], settings.method_options)
    for eps, method, seed in itertools.product(
        dict.fromkeys(eps_values or [settings.eps]),
        dict.fromkeys(methods or [settings.method]),
        dict.fromkeys(seeds or [settings.seed]),
    ):
        budget = settings.budget_name or f"eps{short_amount(eps)}"
        name = f"{method.replace(':', '.')}-{budget}-seed{seed}".replace("/", "of")
        changes: dict[str, Any] = {"eps": eps, "seed": seed, "out": folder / name, "resume": not settings.overwrite}
        grid.append(replace(settings, method=plans[method][0], method_options=plans[method][1], **changes))
    runs = train_all(grid, workers=workers)

    def conclude() -> None:
        console.show_table(*summary_table(runs))
        for line in comparison_in_words(runs):
            console.say(line)
        console.say(f"Report: {write_report(runs, folder / 'report.html')}")

    Processes.launched(settings.device).from_main(conclude)
    return runs


def _with_options(methods: Sequence[str], shared: Sequence[str]) -> dict[str, tuple[str, tuple[str, ...]]]:
    """Each method's name and options: its own, as in trades:beta=3, and those of `shared` that it has."""
    plans, unused = {}, dict.fromkeys(shared)
    for method in methods:
        name, own = method.rsplit(":", 1) if "=" in method.partition(":")[2] else (method, "")
        known, options = {option.name for option in fields(method_class(name))}, []
        for option in shared:
            key, _, value = option.partition("=")
            *scope, key = re.split("[.:]", key)
            if key.replace("-", "_") in known and scope in ([], re.split("[.:]", name)) and value:
                options.append(f"{key}={value}")
                unused.pop(option, None)
        plans[method] = name, (*options, *filter(None, own.split(",")))
    require(
        not unused,
        f"None of these methods has the option {next(iter(unused), '')!r}. docs/methods.md lists each one's.",
    )
    return plans


def train_all(grid: Sequence[Settings], *, workers: int = 1, attacks: Sequence[AttackName] = ()) -> list[Run]:
    """Train each, and evaluate it under further `attacks` that it has not yet met."""
    for each in grid:  # A mistake in the last run must not wait for the first to finish.
        check_plan(each)
    require(workers >= 1, f"--workers must be 1 or more, not {workers}.")
    work = partial(_train_and_attack, attacks=attacks)
    if workers == 1:
        return list(map(work, grid))
    require(Processes.launched(grid[0].device).count == 1, "--workers runs whole runs side by side: drop the launcher.")
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        return list(pool.map(work, grid))


def _train_and_attack(settings: Settings, attacks: Sequence[AttackName]) -> Run:
    console.say(f"\n{settings.folder}")
    run = train(settings)
    for attack in attacks:
        if attack not in run.metrics["attacks"]:
            evaluate_run(run, attack=attack, device=settings.device)
    return run
