"""Checks of a user's tensors and budget, for the mistakes that would otherwise give a wrong figure in silence."""

import math
from collections.abc import Collection
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from sparring.adversary.adapter import Bounds
from sparring.adversary.balls import ORDERS
from sparring.core.errors import UsageError, require, unknown
from sparring.core.moves import Moves


def check_budget(
    eps: float,
    norm: str,
    bounds: Bounds | None,
    elements: int | None = None,
    *,
    norms: Collection[str] = ("linf", "l2"),
) -> None:
    """`norms` are those that the caller's threat has."""
    if norm not in norms:
        raise unknown("norm", norm, norms)
    single = isinstance(eps, Real) or getattr(eps, "shape", None) in ((), (1,))
    require(single and 0 <= eps < math.inf, f"eps must be a finite number, 0 or more, not {eps!r}.")
    if bounds is None:
        return
    lower = float(torch.as_tensor(bounds[0]).min())
    upper = float(torch.as_tensor(bounds[1]).max())
    span = (upper - lower) * (elements or math.inf) ** (1 / ORDERS[norm])
    hint = f" For {float(eps):g} grey levels, write {float(eps):g}/255." if upper - lower == 1 else ""
    require(
        eps < span,
        f"eps={float(eps):g} can turn any input in [{lower:g}, {upper:g}] into any other. It is in the input's own "
        f"units.{hint}",
    )


def check_moves(moves: Moves, bounds: Bounds | None) -> None:
    is_finite = bounds is not None and all(torch.as_tensor(bound).isfinite().all() for bound in bounds)
    require(
        moves.patch is None or is_finite,
        "A patch may hold anything within the bounds, so it needs them: for pixels from 0 to 1, give bounds=(0, 1).",
    )


def as_bounds(bounds: Any) -> Bounds | None:
    """A pair of numbers, or of tensors where the bounds differ by channel or by element."""
    if bounds is None:
        return None
    message = f"bounds must be (lower, upper), each a number or one per channel; or None. They are {bounds}."
    try:
        lower, upper = (torch.as_tensor(bound, dtype=torch.float64, device="cpu") for bound in bounds)
        ordered = (lower <= upper).all() and (lower < upper).any()
    except (TypeError, ValueError, RuntimeError):
        raise UsageError(message) from None
    require(ordered, message)
    if lower.numel() == upper.numel() == 1:
        return lower.item(), upper.item()
    return lower.float(), upper.float()


def per_channel(values: Tensor, x: Tensor, name: str) -> Tensor:
    """`values` on the device of `x`, and shaped to broadcast against it. A flat list goes by channel."""
    given = tuple(values.shape)
    if values.ndim == 1 and len(values) == x.shape[1]:
        values = values.view(-1, *[1] * (x.ndim - 2))
    pairs = zip(reversed(values.shape), reversed((1, *x.shape[1:])), strict=False)
    require(
        values.ndim <= x.ndim and all(size in (1, wanted) for size, wanted in pairs),
        f"{name} has shape {given}, which does not fit an example of shape {tuple(x.shape[1:])}.",
    )
    return values.to(x.device)


def bounds_for(bounds: Bounds | None, x: Tensor) -> Bounds | None:
    if bounds is None or not isinstance(bounds[0], Tensor):
        return bounds
    return per_channel(bounds[0], x, "bounds"), per_channel(torch.as_tensor(bounds[1]), x, "bounds")


def check_inputs(x: Tensor, bounds: Bounds | None, first: int = 0) -> None:
    """`first` is the position of x's first example in the whole set."""
    require(x.ndim >= 2 and len(x) > 0, f"x must be [examples, ...] with at least one, not shape {tuple(x.shape)}.")
    hint = "use x / 255" if x.dtype == torch.uint8 else "use x.float(), or for token ids, sparring_nlp"
    require(x.is_floating_point(), f"x is {x.dtype}, and an attack needs floating-point inputs: {hint}.")
    least, most = (float(value) for value in torch.aminmax(x.detach()))
    if not math.isfinite(least + most):
        row = next(row for row, example in enumerate(x) if not example.isfinite().all())
        raise UsageError(f"Example {first + row} holds a NaN or an infinite value. Mend it or leave it out.")
    bounds = bounds_for(bounds, x)
    if bounds is not None:
        lower, upper = (torch.as_tensor(bound, dtype=x.dtype, device=x.device) for bound in bounds)
        # Bounds per channel are computed, as (0 - mean) / std is, and may be rounded otherwise than the inputs.
        slack = 1e-6 * (upper - lower) if isinstance(bounds[0], Tensor) else 0
        require(
            ((lower - slack <= x) & (x <= upper + slack)).all(),
            f"The inputs span [{least:.6g}, {most:.6g}], outside bounds=({lower.min():g}, {upper.max():g}). Move "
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
    least = int(labels.min())
    most = int(labels.max())
    require(
        least >= 0 and most < classes,
        f"Labels span {least} to {most}, but the model's classes are 0 to {classes - 1}. Only classification is "
        "supported, with classes numbered from 0.",
    )
