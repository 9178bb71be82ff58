"""A3T and its rivals on CIFAR-10 (Tables 2 and 3).

$ accelerate launch recipes/cifar10_a3t.py             one run with the paper's settings
$ accelerate launch recipes/cifar10_a3t.py --study     every method, under FGSM, PGD-20 and AutoAttack
$ python recipes/cifar10_a3t.py --preset cpu           that study at small scale, with `auto` for AutoAttack
"""

from typing import Any

from sparring.studies import Study, best_and_last, recipe
from sparring_vision import VisionSettings

CPU = {
    "model": "small-cnn", "train_size": 10_000, "validation_size": 200, "test_size": 500, "epochs": 3, "steps": 3,
    "step_size": 4 / 255, "schedule": "one-cycle", "lr": 0.1, "augment": "none", "curve": False, "device": "cpu",
}  # fmt: skip
METHODS = (
    "standard", "at", "a3t", "a3t+", "cat", "mma", "trades", "mart", "bilateral", "dynamic",
    "iaat", "villa", "freelb", "n-fgsm",  # The paper's tables lack these four.
)  # fmt: skip
ROWS: dict[str, dict[str, Any]] = {method: {"method": method} for method in METHODS}
ROWS["mart with plain CE"] = {"method": "mart", "method_options": ("boosted=false",)}
QUOTED = [["Bilateral AT", "92.80", "29.35", "WRN-28-10"], ["Dynamic AT", "85.03", "48.70", "WRN-34-10"]]


def study(study: Study) -> None:
    strong = study.settings.attack if study.preset == "cpu" or "attack" in study.given else "autoattack"
    rows = {name: row | {"attack": strong} for name, row in ROWS.items()}
    if study.preset == "cpu":  # At the others' rate, MART's large first gradients leave the small CNN's units dead.
        rows |= {name: row | {"lr": 0.02} for name, row in rows.items() if row["method"] == "mart"}
    runs = study.train(rows, attacks=["fgsm", "pgd"])
    paths = {"clean": ("clean_accuracy",)} | {attack: ("attacks", attack) for attack in ("fgsm", "pgd", strong)}
    study.table(
        "Tables 2 and 3",
        ["Method", *(f"{name}, best / last" for name in paths)],
        [[name, *(best_and_last(each, *path) for path in paths.values())] for name, each in runs.items()],
        study.scale,
    )
    study.table("Quoted from the paper's Table 3", ["Method", "Clean", "AutoAttack", "Model"], QUOTED)


if __name__ == "__main__":
    paper = VisionSettings.presets["a3t-cifar10"] | {"test_size": 10_000}
    recipe(VisionSettings, study, description=__doc__, paper=paper, presets={"cpu": CPU})
