"""Is A3T a better trade-off than AT, or another point on AT's curve?

$ python recipes/cifar10_tradeoff.py --study        AT at several budgets and A3T, all attacked at 8/255
$ python recipes/cifar10_tradeoff.py --preset cpu   that study with half the width, for two epochs
"""

import numpy as np

from sparring.studies import Outcomes, Point, Study, figures, recipe
from sparring_vision import VisionSettings

SETTINGS = VisionSettings.presets["fast"] | {
    "data": "cifar10", "test_eps": 8 / 255, "test_size": 1000, "curve": False, "seeds": (0, 1),
}  # fmt: skip
CPU = {"model": "fast-resnet-32", "epochs": 2, "device": "cpu"}
Rows = dict[str, dict[str, object]]
A3T = "a3t at 8"
CURVE: Rows = {f"at at {levels}": {"method": "at", "eps": levels / 255} for levels in (8, 5, 3)}
OTHERS: Rows = {"a3t+ at 8": {"method": "a3t+"}, "trades at 8": {"method": "trades", "steps": 2, "sigma": 4 / 255}}


def nearest_on(curve: list[Point], clean: float) -> Point:
    """The point of that clean accuracy on straight lines between the curve's points, or else its nearer end."""
    cleans, robusts = np.array(sorted(curve)).T
    within = float(np.clip(clean, cleans[0], cleans[-1]))
    return Point(within, float(np.interp(within, cleans, robusts)))


def against_the_curve(own: Outcomes, curve: list[Outcomes]) -> list[str]:
    """A row of the verdict."""

    def rival(images: np.ndarray | slice) -> Point:
        return nearest_on([each.point(images) for each in curve], own.point(images).clean)

    def lead(images: np.ndarray) -> float:
        return own.point(images).robust - rival(images).robust

    points = own.point(), rival(slice(None))
    return [*(f"{100 * each.clean:.1f} / {100 * each.robust:.1f}" for each in points), own.lead(lead)]


def study(study: Study) -> None:
    runs = study.train({A3T: {"method": "a3t"}, **CURVE})
    runs |= study.train(OTHERS, seeds=study.flags.seeds[:1])
    points = {
        f"{name}/255": [Point(run.metrics["clean_accuracy"], run.metrics["robust_accuracy"]) for run in each]
        for name, each in runs.items()
    }
    study.tradeoff("The trade-off", points, "The line is AT's curve.", joined=[f"{name}/255" for name in CURVE])
    table = [
        [f"{name}/255", figures(each, "clean_accuracy"), figures(each, "robust_accuracy")]
        for name, each in runs.items()
    ]
    study.table("Each training budget", ["Trained with", "Clean", "Robust at 8/255"], table, study.scale)
    outcomes = Outcomes.of(runs)
    curve = [outcomes[name] for name in CURVE]
    study.table(
        "Against AT's curve",
        ["Trained with", "Clean / robust", "The nearest point of AT's curve", "Lead in robustness"],
        [[f"{name}/255", *against_the_curve(outcomes[name], curve)] for name in (A3T, *OTHERS)],
        "The 95% interval is over the test images, and not over seeds.",
    )


if __name__ == "__main__":
    recipe(VisionSettings, study, description=__doc__, paper=SETTINGS, presets={"cpu": CPU})
