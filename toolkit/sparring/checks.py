"""Checks of a user's tensors and budget, for the mistakes that would otherwise give a wrong figure in silence."""

import math

import torch
from torch import Tensor

from sparring.errors import UsageError, require, unknown


def check_budget(eps: float, norm: str, bounds: tuple[float, float] | None, elements: int | None = None) -> None:
    if norm not in ("linf", "l2"):
        raise unknown("norm", norm, ("linf", "l2"))
    require(not isinstance(eps, str) and 0 <= eps < math.inf, f"eps must be a finite number, 0 or more, not {eps!r}.")
    if bounds is None:
        return
    require(len(bounds) == 2 and bounds[0] < bounds[1], f"bounds must be (lower, upper) or None, not {bounds}.")
    span = (bounds[1] - bounds[0]) * (1 if norm == "linf" else math.sqrt(elements or math.inf))
    hint = f" For {eps:g} grey levels, write {eps:g}/255." if bounds[1] - bounds[0] == 1 else ""
    require(
        eps < span,
        f"eps={eps:g} can turn any input in [{bounds[0]:g}, {bounds[1]:g}] into any other. It is in the input's own "
        f"units.{hint}",
    )


def check_inputs(x: Tensor, bounds: tuple[float, float] | None, first: int = 0) -> None:
    """`first` is the position of x's first example in the whole set."""
    require(x.ndim >= 2 and len(x) > 0, f"x must be [examples, ...] with at least one, not shape {tuple(x.shape)}.")
    hint = "use x / 255" if x.dtype == torch.uint8 else "use x.float(), or for token ids, sparring_nlp"
    require(x.is_floating_point(), f"x is {x.dtype}, and an attack needs floating-point inputs: {hint}.")
    least, most = (float(value) for value in torch.aminmax(x.detach()))
    if not math.isfinite(least + most):
        row = next(row for row, example in enumerate(x) if not example.isfinite().all())
        raise UsageError(f"Example {first + row} holds a NaN or an infinite value. Mend it or leave it out.")
    if bounds is not None:
        lower, upper = torch.tensor(bounds, dtype=x.dtype).tolist()
        require(
            lower <= least and most <= upper,
            f"The inputs span [{least:.6g}, {most:.6g}], outside bounds=({bounds[0]:g}, {bounds[1]:g}). Move "
            "normalisation into the model, or give the true bounds.",
        )


def class_numbers(y: Tensor, examples: int) -> Tensor:
    """`y` as int64, [examples]."""
    y = y[:, 0] if y.ndim == 2 and y.shape[1] == 1 else y
    require(y.shape == (examples,), f"y has shape {tuple(y.shape)}; give one class number for each of {examples}.")
    require(
        not y.is_floating_point() or bool((y == y.round()).all()),
        "y holds fractions, as in regression. Only classification is supported: give class numbers.",
    )
    return y.long()


def check_labels(labels: Tensor, classes: int) -> None:
    least, most = int(labels.min()), int(labels.max())
    require(
        least >= 0 and most < classes,
        f"Labels span {least} to {most}, but the model's classes are 0 to {classes - 1}. Only classification is "
        "supported, with classes numbered from 0.",
    )
