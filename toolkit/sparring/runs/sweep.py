"""Many runs that end in one comparison. Finished runs are skipped, and an unfinished one is resumed."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from sparring import console
from sparring.evaluation.result import short_amount
from sparring.reports.comparison import summary_table
from sparring.reports.pages import write_report
from sparring.runs.folder import Run
from sparring.runs.train import train
from sparring.settings import Settings
from sparring.training.plan import planned_adversary, planned_method
from sparring.training.processes import Processes


def sweep(
    settings: Settings, *, methods: Sequence[str] = (), eps_values: Sequence[float] = (), seeds: Sequence[int] = ()
) -> list[Run]:
    """Train every combination, each in its own folder under `settings.out`, and write `report.html` there.

    An empty sequence keeps the value in `settings`. Each run is attacked at the ε it was trained for.
    """
    folder = Path("runs", f"{Path(settings.data).stem}-sweep") if settings.out is None else Path(settings.out)
    grid = []
    for eps, method, seed in itertools.product(
        dict.fromkeys(eps_values or [settings.eps]),
        dict.fromkeys(methods or [settings.method]),
        dict.fromkeys(seeds or [settings.seed]),
    ):
        name = f"{method.replace(':', '.')}-eps{short_amount(eps).replace('/', 'of')}-seed{seed}"
        grid.append(
            replace(settings, method=method, eps=eps, seed=seed, out=folder / name, resume=not settings.overwrite)
        )
    for each in grid:  # A mistake in the last run must not wait for the first to finish.
        planned_method(each), planned_adversary(each)
    runs = []
    for number, each in enumerate(grid, start=1):
        console.say(f"\nRun {number} of {len(grid)}: {each.folder}")
        runs.append(train(each))

    def conclude() -> None:
        console.show_table(*summary_table(runs))
        console.say(f"Report: {write_report(runs, folder / 'report.html')}")

    Processes.launched(settings.device).from_main(conclude)
    return runs
