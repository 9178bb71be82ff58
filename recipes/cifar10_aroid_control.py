"""Does AROID's learned policy beat the uniform one, where plain AT overfits?

$ python recipes/cifar10_aroid_control.py --study        3,000 images for 80 epochs, three seeds
$ python recipes/cifar10_aroid_control.py --preset cpu   that study at small scale
"""

from sparring.studies import Study, figures, recipe
from sparring_vision import VisionSettings

SETTINGS = {
    "data": "cifar10", "model": "small-cnn", "method": "at", "augment": "aroid", "train_size": 3500,
    "validation_size": 500, "epochs": 80, "steps": 5, "test_size": 2000, "curve": False, "seeds": (0, 1, 2),
}  # fmt: skip
CPU = {
    "train_size": 1200, "validation_size": 200, "epochs": 50, "batch_size": 32, "lr": 0.05, "steps": 3,
    "step_size": 4 / 255, "test_size": 1000, "device": "cpu", "seeds": (0,),
}  # fmt: skip


def study(study: Study) -> None:
    runs = study.train({name: {"augment": name} for name in ("aroid", "uniform", "flip-crop", "none")})
    paths = [
        (*checkpoint, figure) for checkpoint in ((), ("last",)) for figure in ("clean_accuracy", "robust_accuracy")
    ]
    study.table(
        "Learned against fixed augmentation",
        ["Augmentation", "Best: clean", "Best: robust", "Last: clean", "Last: robust"],
        [[name, *(figures(each, *path) for path in paths)] for name, each in runs.items()],
        study.scale,
    )


if __name__ == "__main__":
    recipe(VisionSettings, study, description=__doc__, paper=SETTINGS, presets={"cpu": CPU})
