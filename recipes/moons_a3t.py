"""A3T on two moons in 100 dimensions (Section 4.1, Figures 3 and 4).

$ python recipes/moons_a3t.py                 the paper's 50 runs of each method, in a few minutes
$ python recipes/moons_a3t.py --preset cpu    five runs
"""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import torch
import tyro
from sklearn.datasets import make_moons
from torch import Tensor, nn

from sparring import PGD, AdversarialLoss, Domain, UsageError
from sparring.studies import Results, as_command, spread, stratified_split

METHODS = ("standard", "at", "a3t")
ATTACK = PGD(0.4, steps=5, step_size=0.1, sigma=0.05)
POINTS, LABELS = (torch.from_numpy(part) for part in make_moons(1016, noise=0.1, random_state=0))
LIFT = torch.randn(2, 100, generator=torch.Generator().manual_seed(0))
GRID = torch.cartesian_prod(torch.linspace(-1.5, 2.5, 80), torch.linspace(-1.2, 1.7, 60))


@dataclass(frozen=True)
class Flags:
    out: Path = Path("runs/moons_a3t")
    """The folder for the runs and the results."""
    runs: int = 50
    """Runs of each method, each on its own 16 training points per class."""
    epochs: int = 400
    """Full-batch epochs, of which the first quarter are clean."""
    preset: Literal["cpu"] | None = None
    """cpu makes five runs."""
    study: bool = True
    """This recipe always runs its whole study."""


def attack(model: nn.Module, x: Tensor, aim: Tensor) -> Tensor:
    return ATTACK(lambda delta: nn.functional.cross_entropy(model(x + delta), aim, reduction="none"), Domain(x))


def one_run(method: str, seed: int, epochs: int) -> dict[str, Any]:
    torch.manual_seed(seed)
    rows, rest = stratified_split(LABELS, 32, seed)
    x = POINTS[rows].float() @ LIFT
    y = LABELS[rows]
    model = nn.Sequential(nn.Linear(100, 100), nn.ReLU(), nn.Linear(100, 2))
    clean, adversarial = (AdversarialLoss(model, method=name, attack=ATTACK) for name in ("standard", method))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    kept = {}
    for epoch in range(epochs):
        if epoch == epochs // 4:
            delta = attack(model, x, y if method == "at" else model(x).argmax(1))
            kept = {"before": model(GRID @ LIFT).softmax(1)[:, 1], "attacked": (x + delta) @ LIFT.pinverse()}
        optimizer.zero_grad()
        (clean if epoch < epochs // 4 else adversarial)(x, y).backward()
        optimizer.step()
    accuracy = (model(POINTS[rest].float() @ LIFT).argmax(1) == LABELS[rest]).float().mean().item()
    return kept | {"after": model(GRID @ LIFT).softmax(1)[:, 1], "rows": rows, "accuracy": accuracy}


def draw(figure: Any, runs: dict[str, list[dict[str, Any]]], with_attack: bool) -> None:
    def dots(axes: Any, points: Tensor, labels: Tensor, **style: Any) -> None:
        axes.scatter(*points.T, c=[f"C{label}" for label in labels.tolist()], **style)

    for axes, method in zip(figure.subplots(1, 2, sharey=True), METHODS[1:], strict=True):
        dots(axes, POINTS, LABELS, s=4, alpha=0.2, linewidths=0)
        for stage, colour in ("before", "grey"), ("after", "black"):
            chance = torch.stack([run[stage] for run in runs[method]]).mean(0)
            axes.contour(*GRID.T.reshape(2, 80, 60), chance.view(80, 60), [0.5], colors=colour)
        if with_attack:
            rows = runs[method][0]["rows"]
            attacked = runs[method][0]["attacked"]
            dots(axes, POINTS[rows], LABELS[rows], s=25)
            dots(axes, attacked, LABELS[rows], s=25, marker="x")
            axes.plot(*torch.stack([POINTS[rows], attacked]).permute(2, 0, 1), color="grey", linewidth=0.5)
        axes.set(title=f"{method.upper()}: {spread([run['accuracy'] for run in runs[method]])}% on the test points")


def main(flags: Flags) -> None:
    if flags.runs < 1 or flags.epochs < 1:
        raise UsageError("--runs and --epochs must be 1 or more.")
    results = Results(flags.out, "A3T on two moons")
    runs = {
        method: [
            results.remembered(
                f"{method}-epochs{flags.epochs}/seed{seed}.safetensors", partial(one_run, method, seed, flags.epochs)
            )
            for seed in range(5 if flags.preset else flags.runs)
        ]
        for method in METHODS
    }
    key = "The grey line is the boundary after the clean epochs, and the black line the final one."
    with results.chart("Figure 3", f"One run. Crosses are the first adversarial points. {key}") as figure:
        draw(figure, {method: each[:1] for method, each in runs.items()}, True)
    with results.chart("Figure 4", f"The mean of {len(runs['at'])} runs. {key}") as figure:
        draw(figure, runs, False)
    rows = [[method, spread([run["accuracy"] for run in each])] for method, each in runs.items()]
    results.table("Test accuracy", ["Method", "Clean %"], rows, f"Mean ± standard deviation of {len(runs['at'])} runs.")
    results.write()


if __name__ == "__main__":
    with as_command():
        main(tyro.cli(Flags, description=__doc__))
