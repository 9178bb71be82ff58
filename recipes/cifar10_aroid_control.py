"""Does AROID's learned policy beat fixed ones, where the network overfits?

$ python recipes/cifar10_aroid_control.py --study        fast-resnet on 8,000 images for 40 epochs, two seeds
$ python recipes/cifar10_aroid_control.py --preset cpu   that study with half the width and half the images
"""

import statistics

from sparring import Run
from sparring.studies import Outcomes, Study, figures, recipe
from sparring_vision import VisionSettings

SETTINGS = VisionSettings.presets["fast"] | {
    "data": "cifar10", "augment": "aroid", "train_size": 9000, "validation_size": 1000, "epochs": 40, "eps_ramp": 0.1,
    "crop_padding": 4, "validate_every": 4, "test_size": 1000, "curve": False, "seeds": (0, 1),
    "aroid_every": 10,  # With batches of 256, the policy learns from as many images as the paper's does.
}  # fmt: skip
CPU = {"model": "fast-resnet-32", "train_size": 4500, "validation_size": 500, "device": "cpu"}
ROWS: dict[str, dict[str, object]] = {
    **{name: {"augment": name} for name in ("flip-crop", "uniform", "idbh")},
    # The paper's policy gets 15,000 updates on CIFAR-10, and this one about 100. So it learns at the rate that the
    # paper gives to its own run of 40 epochs, on Imagenette.
    "aroid": {"aroid_lr": 0.1},
}


def training_minutes(run: Run) -> float:
    """With validation, and without AROID's affinity model."""
    return sum(line["seconds"] for line in run.history) / 60


def leads(own: Outcomes, rival: Outcomes) -> list[str]:
    """In clean accuracy, and in robustness."""
    return [
        own.lead(lambda images: own.point(images).clean - rival.point(images).clean),
        own.lead(lambda images: own.point(images).robust - rival.point(images).robust),
    ]


def study(study: Study) -> None:
    runs = study.train(ROWS)
    last = {name: [run.metrics["last"] for run in each] for name, each in runs.items()}
    points = {name: [(one["clean_accuracy"], one["robust_accuracy"]) for one in each] for name, each in last.items()}
    study.tradeoff("The last epoch", points)
    paths = [
        (*checkpoint, figure) for checkpoint in ((), ("last",)) for figure in ("clean_accuracy", "robust_accuracy")
    ]
    study.table(
        "Learned against fixed augmentation",
        ["Augmentation", "Best: clean", "Best: robust", "Last: clean", "Last: robust", "Minutes"],
        [
            [name, *(figures(each, *path) for path in paths), f"{statistics.mean(map(training_minutes, each)):.1f}"]
            for name, each in runs.items()
        ],
        study.scale,
    )
    rivals = Outcomes.of(runs)
    aroid = rivals.pop("aroid")
    study.table(
        "AROID's lead, at the best epoch",
        ["Over", "Clean", "Robust"],
        [[name, *leads(aroid, rival)] for name, rival in rivals.items()],
        "The 95% intervals are over the test images, and not over seeds.",
    )


if __name__ == "__main__":
    recipe(VisionSettings, study, description=__doc__, paper=SETTINGS, presets={"cpu": CPU})
