"""AROID on CIFAR-10 (Tables 1 to 5), with the uniform control.

$ accelerate launch recipes/cifar10_aroid.py              one run with the paper's settings
$ accelerate launch recipes/cifar10_aroid.py --study      all five tables
$ python recipes/cifar10_aroid.py --preset cpu            that study at small scale
--preset aroid-svhn and --preset aroid-imagenette give the paper's other two settings, and with --study, its Table 1.
"""

import statistics
from typing import TYPE_CHECKING, Any

from sparring.studies import Study, best_and_last, recipe
from sparring_vision import VisionSettings

if TYPE_CHECKING:
    from sparring import Run

CPU = {
    "model": "small-cnn", "train_size": 1200, "validation_size": 200, "test_size": 200, "epochs": 6, "steps": 2,
    "schedule": "one-cycle", "lr": 0.05, "batch_size": 64, "curve": False, "device": "cpu", "seeds": (0,),
}  # fmt: skip
RIVALS = ("auto", "cutout", "cutmix", "autoaugment", "trivialaugment", "idbh", "uniform")
QUOTED = [
    ["AT-RWP", "86.86", "54.61"],
    ["SEAT", "86.44", "55.67"],
    ["LAS-AT", "86.23", "53.58"],
    ["LAS-AWP", "87.74", "55.52"],
]


def study(study: Study) -> None:
    def table(title: str, runs: "dict[str, list[Run]]", scale: str = "") -> None:
        rows = [
            [
                name,
                best_and_last(each, "clean_accuracy"),
                best_and_last(each, "robust_accuracy"),
                f"{statistics.mean(sum(line['seconds'] for line in run.history) for run in each):.0f}",
            ]
            for name, each in runs.items()
        ]
        study.table(title, ["", "Clean, best / last", "Robust, best / last", "Training, s"], rows, scale or study.scale)

    def train(rows: dict[str, dict[str, Any]]) -> "dict[str, list[Run]]":
        return study.train({name: {"attack": "auto" if small else "autoattack"} | row for name, row in rows.items()})

    small = study.preset == "cpu"
    first = train({"baseline" if name == "auto" else name: {"augment": name} for name in (*RIVALS, "aroid")})
    table("Table 1: augmentations", first)
    if study.settings.data != "cifar10":
        return

    shared = {"aroid_affinity_model": study.folder_of(first["aroid"])}
    awp = {"awp": 0.005}
    swa = {"swa": 0.99 if small else 0.999}
    with_awp = shared | awp | {"aroid_affinity_weight": (0.7, 0.5, 0.4)}
    baseline = {"augment": "auto"}
    mart = baseline | {"method": "mart"} | ({"lr": 0.02} if small else {})  # A higher rate can collapse the small CNN.
    seat = VisionSettings.presets["seat"] | (
        {"epochs": study.settings.epochs, "lr": study.settings.lr} if small else {}
    )
    second = train({
        "baseline SWA": baseline | swa, "baseline AWP": baseline | awp, "baseline MART": mart,
        "baseline MART AWP": mart | awp,
        "AT-RWP": baseline | {"rwp": 0.01}, "SEAT": baseline | seat,
        "LAS-AT": baseline | {"method": "las-at"}, "LAS-AWP": baseline | awp | {"method": "las-at"},
        "aroid SWA": shared | swa, "aroid AWP": with_awp, "aroid AWP SWA": with_awp | swa,
    })  # fmt: skip
    table("Table 2: with AWP and SWA", {name: first[name] for name in ("baseline", "aroid")} | second)
    study.table("Quoted from the paper's Table 2", ["", "Clean", "AutoAttack"], QUOTED)
    replay = train({"aroid-t": {"aroid_policies": study.folder_of(first["aroid"])}})
    table("Table 3: replayed policies", {"aroid": first["aroid"]} | replay)

    # The ablations use a smaller model and a constant λ.
    base: dict[str, Any] = {"aroid_affinity_weight": (0.3,)} | (shared if small else {"model": "preact-resnet18"})
    whole = train({"K 5 T 8": base})
    base |= {} if small else {"aroid_affinity_model": study.folder_of(whole["K 5 T 8"])}
    scale = study.scale if small else study.scale.replace(study.settings.model, "preact-resnet18")
    off = {
        "Vulnerability": {"aroid_vulnerability_weight": 0.0},
        "Affinity": {"aroid_affinity_weight": (0.0,)},
        "Diversity": {"aroid_diversity_weight": 0.0},
    }
    table("Table 4: objectives", whole | train({f"without {name}": base | row for name, row in off.items()}), scale)  # type: ignore[operator]
    cheaper = {f"K 20 T {count}": base | {"aroid_every": 20, "aroid_trajectories": count} for count in (8, 4)}
    table("Table 5: K and T", whole | train(cheaper), scale)


if __name__ == "__main__":
    paper = VisionSettings.presets["aroid-cifar10"] | {"seeds": (0, 1, 2), "test_size": 10_000}
    recipe(VisionSettings, study, description=__doc__, paper=paper, presets={"cpu": CPU})
