"""Is A3T a better trade-off than AT, or another point on AT's curve?

$ python recipes/cifar10_tradeoff.py --study        AT at several budgets and A3T, all attacked at 8/255
$ python recipes/cifar10_tradeoff.py --preset cpu   that study at small scale
"""

import statistics

import numpy as np

from sparring.studies import Study, figures, recipe
from sparring_vision import VisionSettings

SETTINGS = {
    "data": "cifar10", "model": "small-cnn", "epochs": 8, "test_eps": 8 / 255, "test_size": 2000, "curve": False,
    "seeds": (0, 1, 2),
}  # fmt: skip
CPU = {"train_size": 10_000, "epochs": 3, "steps": 3, "test_size": 500, "device": "cpu", "seeds": (0,)}


def study(study: Study) -> None:
    rows = {"a3t at 8": {"method": "a3t"}} | {f"at at {k}": {"method": "at", "eps": k / 255} for k in (8, 6, 4, 2)}
    runs = study.train(rows)
    points = {
        f"{name}/255": [(run.metrics["clean_accuracy"], run.metrics["robust_accuracy"]) for run in each]
        for name, each in runs.items()
    }
    (clean, robust), *curve = ([statistics.mean(axis) for axis in zip(*each, strict=True)] for each in points.values())
    cleans, robusts = np.array(sorted(curve)).T
    nearest = np.clip(clean, cleans[0], cleans[-1])
    verdict = (
        f"A3T has {clean:.1%} clean and {robust:.1%} robust. The nearest point of AT's curve has {nearest:.1%} clean "
        f"and {np.interp(nearest, cleans, robusts):.1%} robust."
    )
    study.tradeoff("The trade-off", points, verdict)
    table = [
        [f"{name}/255", figures(each, "clean_accuracy"), figures(each, "robust_accuracy")]
        for name, each in runs.items()
    ]
    study.table("Each training budget", ["Trained with", "Clean", "Robust at 8/255"], table, study.scale)


if __name__ == "__main__":
    recipe(VisionSettings, study, description=__doc__, paper=SETTINGS, presets={"cpu": CPU})
