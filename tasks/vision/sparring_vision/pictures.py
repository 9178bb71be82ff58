"""Images before and after the attack."""

from typing import Any

from torch import Tensor

from sparring.core.exhibits import Exhibit
from sparring.evaluation.state import AttackState
from sparring.reports.figures import ROBUST, figure, svg_of

SHOWN = 8


def show_image(axes: Any, image: Tensor) -> None:
    pixels = image.detach().cpu().clamp(0, 1).permute(1, 2, 0)
    axes.imshow(pixels.expand(-1, -1, 3).numpy(), interpolation="nearest")
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_visible(False)


def attacked_images(state: AttackState, classes: list[str]) -> list[Exhibit]:
    rows = (state.correct & ~state.unbroken).nonzero()[:SHOWN, 0].tolist()
    if not rows:
        return []
    with figure(9, 3.9) as drawn:
        grid = drawn.subplots(3, SHOWN)
        for axes in grid[:, len(rows) :].flat:
            axes.set_axis_off()
        for (top, middle, bottom), row in zip(grid.T, rows, strict=False):
            image = state.batch.inputs["x"][row]
            delta = state.worst["x"][row] - state.batch.inputs["x"][row]
            show_image(top, image)
            show_image(middle, 0.5 + delta / (2 * delta.abs().max().clamp(min=1e-9)))
            show_image(bottom, image + delta)
            top.set_title(classes[int(state.labels[row])][:16], fontsize=9)
            bottom.set_xlabel(classes[int(state.logits[row].argmax())][:16], color=ROBUST)
        for axes, name in zip(grid[:, 0], ("clean", "change", "attacked"), strict=True):
            axes.set_ylabel(name)
        caption = "Broken test images, with the true class above and the prediction below. The change is magnified."
        return [Exhibit("Before and after the attack", caption, svg=svg_of(drawn))]
