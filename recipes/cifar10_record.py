"""The strongest recipe here for a ResNet-18 class network on CIFAR-10, with no extra data.

$ python recipes/cifar10_record.py --resume               18 minutes of training on a GPU, then AutoAttack
$ python recipes/cifar10_record.py --minutes 60 --resume  the same schedule, stretched to an hour
$ python recipes/cifar10_record.py --preset cpu           a rehearsal, beside plain adversarial training
"""

from pathlib import Path

from sparring.studies import Study, best_and_last, recipe, warnings_of
from sparring_vision import VisionSettings

RECORD = {
    "data": "cifar10", "out": Path("runs/cifar10-record"), "minutes": 18.0, "attack": "autoattack",
    "test_size": 10_000, "curve": False,
    # TRADES with AWP and a weight average, under the weak form of IDBH.
    "model": "preact-resnet18-silu", "method": "trades", "method_options": ("beta=8",), "awp": 0.005, "swa": 0.999,
    "swa_statistics": "averaged", "augment": "idbh-weak",
    # --minutes stretches the epochs, and keeps the ramp at this share of them. Early attacks are small and short.
    "epochs": 200, "eps_ramp_epochs": 70, "ramp_steps": True, "steps": 6, "sigma": 2 / 255,
    # Large batches and fused passes keep the GPU busy.
    "batch_size": 512, "lr": 0.5, "schedule": "cosine", "compile": True, "validate_every": 10,
}  # fmt: skip
CPU = {
    "out": Path("runs/cifar10-record-cpu"), "model": "small-cnn", "minutes": 2.0, "train_size": 3000,
    "batch_size": 64, "lr": 0.05, "compile": False, "attack": "auto", "test_size": 200, "validate_every": 2,
    "device": "cpu",
}  # fmt: skip
PLAIN = {
    "method": "at", "method_options": (), "awp": 0.0, "swa": 0.0, "augment": "flip-crop", "eps_ramp_epochs": 0,
    "ramp_steps": False, "steps": 10, "sigma": None,
}  # fmt: skip


def study(study: Study) -> None:
    runs = study.train({"record": {}, "plain AT": PLAIN})
    study.table(
        "The recipe against plain adversarial training, in the same time",
        ["", "Epochs", "Clean, best / last", "Robust, best / last", "Warnings"],
        [
            [
                name,
                each[0].settings.epochs,
                *(best_and_last(each, figure) for figure in ("clean_accuracy", "robust_accuracy")),
                warnings_of(each),
            ]
            for name, each in runs.items()
        ],
        f"{study.settings.model}; {study.settings.minutes:g} minutes each. Percent.",
    )


if __name__ == "__main__":
    recipe(VisionSettings, study, description=__doc__, paper=RECORD, presets={"cpu": CPU})
