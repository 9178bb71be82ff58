"""The pictures of AROID's Appendix D. A bar stacks the chances of a head's options, all but the identity."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from sparring.core.exhibits import Exhibit
from sparring.reports.figures import figure, png_of
from sparring_vision.augment.operations import KINDS
from sparring_vision.augment.space import option_kinds
from sparring_vision.pictures import show_image

TITLES = {"flip": "Flip", "crop": "Cropshift", "color": "Colour, shape", "erase": "Erasing"}
KEY = "The gap above a bar is the chance of no change. Cropshift and erasing run from weak (light) to strong (dark)."


def _bars(axes: Any, head: str, positions: Sequence[float], chances: Tensor, width: float) -> None:
    from matplotlib import colormaps

    if head == "color":
        chances = torch.zeros(len(chances), len(KINDS)).index_add_(1, option_kinds(chances.device), chances)
    below = torch.zeros(len(chances))
    for option, chance in enumerate(chances.T[1:], start=1):
        colour = (
            colormaps["tab20"](option - 1)
            if head == "color"
            else colormaps["Blues"](0.2 + 0.8 * option / len(chances.T))
        )
        label = KINDS[option] if head == "color" else None
        axes.bar(positions, chance.numpy(), width, below.numpy(), color=colour, label=label)
        below = below + chance
    axes.set(ylim=(0, 1), yticks=[0, 0.5, 1])


def over_epochs(chances: list[dict[str, Tensor]], warmup: int) -> Exhibit:
    epochs = list(range(warmup + 1, len(chances) + 1))
    epochs = epochs[:: -max(1, len(epochs) // 25)][::-1]
    with figure(9, 3.3) as drawn:
        for axes, head in zip(drawn.subplots(1, len(chances[0]), sharey=True), chances[0], strict=True):
            means = torch.stack([chances[epoch - 1][head].mean(0) for epoch in epochs])
            _bars(axes, head, epochs, means, 0.9 * (epochs[1] - epochs[0] if len(epochs) > 1 else 1))
            axes.set(title=TITLES[head], xlabel="epoch")
            axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
        drawn.legend(loc="outside lower center", ncols=7, fontsize=8)
        caption = f"The mean over the sample images below, after each epoch. {KEY}"
        return Exhibit("AROID's policy over the epochs", caption, png=png_of(drawn))


def by_image(chances: dict[str, Tensor], images: Tensor, draws: list[Tensor], names: list[str]) -> Exhibit:
    with figure(9, 8.6) as drawn:
        heights = [1] + [1.3 if head == "color" else 0.6 for head in chances] + [1] * len(draws)
        grid = drawn.subplots(len(heights), len(images), squeeze=False, height_ratios=heights)
        for column, (top, *below) in enumerate(grid.T):
            show_image(top, images[column])
            top.set_title(names[column][:16], fontsize=9)
            for axes, head in zip(below, chances, strict=False):
                _bars(axes, head, [0], chances[head][column : column + 1], 0.8)
                axes.set(xticks=[], xlim=(-0.5, 0.5))
                axes.tick_params(labelleft=column == 0)
            for axes, draw in zip(below[len(chances) :], draws, strict=True):
                show_image(axes, draw[column])
        for axes, name in zip(grid[:, 0], ["image", *map(TITLES.get, chances), *["a draw"] * len(draws)], strict=True):
            axes.set_ylabel(name, fontsize=8)
        drawn.legend(
            *grid[1 + list(chances).index("color"), 0].get_legend_handles_labels(),
            loc="outside lower center",
            ncols=7,
            fontsize=8,
        )
        caption = f"Training images, each with its own policy after the last epoch, and three draws from it. {KEY}"
        return Exhibit("AROID's policy for each image", caption, png=png_of(drawn))
