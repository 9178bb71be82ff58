"""The fast preset, wider and longer, for CIFAR-10 on a GPU with no extra data.

$ python recipes/cifar10_record.py --resume               18 minutes of training on a GPU, then AutoAttack
$ python recipes/cifar10_record.py --minutes 60 --resume  the same schedule, stretched to an hour
$ python recipes/cifar10_record.py --preset cpu           a few minutes on a CPU, beside the plain fast preset
"""

from pathlib import Path

from sparring.studies import Study, best_and_last, recipe
from sparring_vision import VisionSettings

FAST = VisionSettings.presets["fast"]
RECORD = FAST | {
    "data": "cifar10", "out": Path("runs/cifar10-record"), "minutes": 18.0, "attack": "autoattack",
    "test_size": 10_000, "curve": False, "model": "fast-resnet-192",
    # A long run overfits, both to its images and to a one-step attack.
    "augment": "idbh-weak", "awp": 0.005, "swa": 0.999, "swa_statistics": "averaged", "noise": 2.0,
    # Muon's steps are shares of a weight's norm, so many more of them must each be shorter.
    "lr": 0.02,
    # Large batches and fused passes keep the GPU busy.
    "batch_size": 512, "compile": True, "validate_every": 10,
}  # fmt: skip
CPU = {
    "out": Path("runs/cifar10-record-cpu"), "model": "fast-resnet-32", "minutes": 2.0, "train_size": 3000,
    "batch_size": 128, "lr": FAST["lr"], "compile": False, "attack": "auto", "test_size": 200, "validate_every": 2,
    "device": "cpu",
}  # fmt: skip
PLAIN = {"augment": "flip-crop", "awp": 0.0, "swa": 0.0, "noise": FAST["noise"]}


def study(study: Study) -> None:
    runs = study.train({"record": {}, "fast preset": PLAIN})
    tested = runs["record"][0].metrics["examples"]
    study.table(
        "The recipe against the plain fast preset, in the same time",
        ["", "Epochs", "Clean, best / last", "Robust, best / last"],
        [
            [
                name,
                each[0].settings.epochs,
                *(best_and_last(each, figure) for figure in ("clean_accuracy", "robust_accuracy")),
            ]
            for name, each in runs.items()
        ],
        f"{study.settings.model}; {study.settings.minutes:g} minutes each; {tested:,} test images. Percent.",
    )


if __name__ == "__main__":
    recipe(VisionSettings, study, description=__doc__, paper=RECORD, presets={"cpu": CPU})
