"""What the recipes for tables share: the A3T paper's study (Figure 6), and the reading of a file."""

import itertools
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sparring.storage.writing import read_json, write_json
from sparring.studies import Study, figures, spread

if TYPE_CHECKING:
    import pandas as pd

    from sparring.storage.folder import Run

__all__ = ["CPU", "PAPER", "grid_study", "read_columns"]

GRID = [
    {"sigma": sigma, "step_size": step, "eps": eps}
    for sigma, step, eps in itertools.product((0.05, 0.1), (0.05, 0.1, 0.2), (0.2, 0.4))
]
PAPER = {"epochs": 500, "steps": 5, "move_one_hot": True, "seeds": (0, 1, 2, 3, 4)}
CPU = {"epochs": 10, "test_size": 2000, "curve": False, "device": "cpu", "seeds": (0,)}


def read_columns(path: Path, columns: Sequence[str], numeric: Sequence[str] = ()) -> "pd.DataFrame":
    """Those columns of a file, read as a run reads its data. The `numeric` ones must hold numbers."""
    from sparring.files.cells import read_cells
    from sparring.files.layout import FileLayout
    from sparring.files.names import find_column
    from sparring.files.reading import Reading
    from sparring_tabular.data.number_formats import typed

    frame = read_cells(path, FileLayout(), print, reading=(reading := Reading()))
    frame = typed(frame, None, print, numeric=numeric, reading=reading)
    return frame[[find_column(name, frame.columns) for name in columns]].set_axis(columns, axis=1)


def under_twelve_attacks(run: "Run", device: str) -> float:
    """The mean accuracy under the grid's own five-step attacks, as the paper measures it. It is kept in the run."""
    from sparring.adversary import PGD
    from sparring.core.examples import at_most
    from sparring.evaluation.evaluator import Evaluator
    from sparring.runs.parts.kinds import RunOpening
    from sparring.runs.task import reopen_trial
    from sparring.runtime.processes import Processes

    path, processes = run.folder / "twelve-attacks.json", Processes.launched(device)
    if not processes.from_main(
        lambda: path.exists() and path.stat().st_mtime >= (run.folder / "model").stat().st_mtime
    ):
        settings = run.settings
        trial = reopen_trial(RunOpening.of(settings, run.config), run.model_folder())
        trial.model.to(processes.device)
        test = at_most(trial.tests.first, settings.test_size, settings.data_seed)
        subjects = [trial.threat.subject(point["eps"]) for point in GRID]
        evaluators = [
            Evaluator(
                subject=replace(subject, ranking=False),
                attacks=[PGD(point["eps"], steps=5, step_size=point["step_size"], sigma=point["sigma"])],
            )
            for subject, point in zip(subjects, GRID, strict=True)
        ]
        accuracies = [evaluator.examples(test, processes, 2048).robust_accuracy for evaluator in evaluators]
        processes.from_main(lambda: write_json(path, {"attacks": GRID, "accuracy": accuracies}))
    return statistics.mean(processes.from_main(lambda: read_json(path)["accuracy"]))


def grid_study(study: Study, realistic: Mapping[str, Any]) -> None:
    """Twelve training settings against twelve attacks; then the same methods under a realistic threat model."""
    from sparring.reports.charts import tradeoff_chart

    grid = {
        f"{method} sigma {point['sigma']} step {point['step_size']} eps {point['eps']}": {"method": method} | point
        for method in ("at", "a3t")
        for point in GRID
    }
    runs = study.train(
        {name: row | {"test_eps": 0.4} for name, row in ({"standard": {"method": "standard"}} | grid).items()}
    )
    attacked = {name: [under_twelve_attacks(run, study.settings.device) for run in each] for name, each in runs.items()}
    points: dict[str, list[tuple[float, float]]] = {}
    for name, each in runs.items():
        clean = statistics.mean(run.metrics["clean_accuracy"] for run in each)
        points.setdefault(name.split()[0], []).append((clean, statistics.mean(attacked[name])))
    caption = f"The paper's attacker, who also moves one-hot values. {study.scale}"
    study.picture("Figure 6", tradeoff_chart(points, "mean accuracy under the twelve attacks"), caption)
    study.table(
        "Each training setting",
        ["Setting", "Clean", "Mean of the twelve attacks", f"{study.settings.attack} at ε = 0.4"],
        [
            [name, figures(each, "clean_accuracy"), spread(attacked[name]), figures(each, "robust_accuracy")]
            for name, each in runs.items()
        ],
        caption,
    )
    valid = study.train(
        {f"realistic {m}": {"method": m, "move_one_hot": False, **realistic} for m in ("standard", "at", "a3t")}
    )
    paths = [("clean_accuracy",), ("robust_accuracy",), ("clean_metrics", "recall"), ("robust_metrics", "recall")]
    metrics = valid["realistic a3t"][0].metrics
    study.table(
        "Under a realistic threat model",
        ["Method", "Clean", "Robust", f"Recall of {metrics['positive_class']}", "That recall, attacked"],
        [[name.split()[1], *(figures(each, *path) for path in paths)] for name, each in valid.items()],
        " ".join(metrics["threat"]["description"]),
    )
