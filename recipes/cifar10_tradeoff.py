"""Is A3T a better trade-off than AT, or another point on AT's curve?

$ python recipes/cifar10_tradeoff.py --study        AT at several budgets and A3T, all attacked at 8/255
$ python recipes/cifar10_tradeoff.py --preset cpu   that study with two epochs
"""

import statistics
from typing import NamedTuple

import numpy as np

from sparring import Run
from sparring.studies import Study, figures, recipe
from sparring_vision import VisionSettings

SETTINGS = VisionSettings.presets["fast"] | {
    "data": "cifar10", "test_eps": 8 / 255, "test_size": 1000, "curve": False, "seeds": (0, 1),
}  # fmt: skip
CPU = {"epochs": 2, "device": "cpu"}
Rows = dict[str, dict[str, object]]
A3T = "a3t at 8"
CURVE: Rows = {f"at at {levels}": {"method": "at", "eps": levels / 255} for levels in (8, 5, 3)}
OTHERS: Rows = {"a3t+ at 8": {"method": "a3t+"}, "trades at 8": {"method": "trades", "steps": 2, "sigma": 4 / 255}}


class Point(NamedTuple):
    clean: float
    robust: float


def point_of(run: Run) -> Point:
    return Point(run.metrics["clean_accuracy"], run.metrics["robust_accuracy"])


def mean_point(runs: list[Run]) -> Point:
    points = [point_of(run) for run in runs]
    return Point(statistics.mean(each.clean for each in points), statistics.mean(each.robust for each in points))


def nearest_on(curve: list[Point], clean: float) -> Point:
    """The point of that clean accuracy on straight lines between the curve's points, or else its nearer end."""
    cleans, robusts = np.array(sorted(curve)).T
    within = float(np.clip(clean, cleans[0], cleans[-1]))
    return Point(within, float(np.interp(within, cleans, robusts)))


def study(study: Study) -> None:
    runs = study.train({A3T: {"method": "a3t"}, **CURVE})
    runs |= study.train(OTHERS, seeds=study.flags.seeds[:1])
    a3t = mean_point(runs[A3T])
    at = nearest_on([mean_point(runs[name]) for name in CURVE], a3t.clean)
    verdict = (
        f"A3T has {a3t.clean:.1%} clean and {a3t.robust:.1%} robust. The nearest point of AT's curve has "
        f"{at.clean:.1%} clean and {at.robust:.1%} robust."
    )
    points = {f"{name}/255": [point_of(run) for run in each] for name, each in runs.items()}
    study.tradeoff("The trade-off", points, verdict)
    table = [
        [f"{name}/255", figures(each, "clean_accuracy"), figures(each, "robust_accuracy")]
        for name, each in runs.items()
    ]
    study.table("Each training budget", ["Trained with", "Clean", "Robust at 8/255"], table, study.scale)


if __name__ == "__main__":
    recipe(VisionSettings, study, description=__doc__, paper=SETTINGS, presets={"cpu": CPU})
