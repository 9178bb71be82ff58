"""The examples that `evaluate` is given, as batches of inputs and class numbers."""

from collections.abc import Iterable, Mapping, Sequence, Sized
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from sparring.adversary.adapter import Bounds
from sparring.adversary.checks import check_inputs, class_numbers
from sparring.core.errors import UsageError, first_line, require, unknown
from sparring.evaluation.warnings import Caveat


class Given(NamedTuple):
    inputs: Tensor
    labels: Tensor
    extras: Sequence[Any] = ()
    """The batch's further items, such as indices."""


def given_batches(
    x: Any, y: Any, batch_size: int, bounds: Bounds | None, classes: Sequence[str] | None
) -> tuple[Iterable[Given], int | None]:
    """The batches, and the number of examples if that is known. `classes` are the model's names, if it has any."""
    if isinstance(x, Tensor | np.ndarray):
        require(y is not None, "Robust accuracy is measured on true labels: pass y.")
        inputs = _tensor(x)
        check_inputs(inputs, bounds)
        labels = class_numbers(_labels(y, classes), len(inputs))
        return map(Given, inputs.split(batch_size), labels.split(batch_size)), len(inputs)
    require(y is None and isinstance(x, Iterable | Dataset), "Pass tensors as x and y, or a DataLoader and no y.")
    loader = DataLoader(x, batch_size) if isinstance(x, Dataset) else x
    dataset = getattr(loader, "dataset", None)
    return (_given(item, classes) for item in loader), len(dataset) if isinstance(dataset, Sized) else None


def _given(item: Any, classes: Sequence[str] | None) -> Given:
    if isinstance(item, Mapping):
        labels = [item[key] for key in ("labels", "label", "y") if key in item]
        item = [value for value in item.values() if not any(value is label for label in labels)] + labels
        item = item if len(labels) == 1 and len(item) == 2 else ()
    if not isinstance(item, tuple | list) or len(item) < 2:
        raise UsageError("Each batch must be (x, y), or a dict of one input and its `labels`.")
    return Given(_tensor(item[0]), _labels(item[1], classes), item[2:])


def _tensor(inputs: Any) -> Tensor:
    try:
        return torch.as_tensor(np.ascontiguousarray(inputs) if isinstance(inputs, np.ndarray) else inputs)
    except (TypeError, ValueError, RuntimeError) as error:
        raise UsageError(
            f"The inputs must be one tensor of numbers ({first_line(error)}). For a model with several inputs, join "
            "them in one tensor, and wrap the model in a module that splits it."
        ) from error


def _labels(y: Any, classes: Sequence[str] | None) -> Tensor:
    if isinstance(y, Tensor):
        return y
    values = np.array(np.asarray(y).tolist())
    if values.dtype.kind in "biuf":
        return torch.from_numpy(values)
    require(
        classes is not None and values.dtype.kind == "U",
        f"The labels hold {values.flat[0]!r}. Give class numbers, in the order of the model's outputs.",
    )
    numbers = {name: number for number, name in enumerate(classes or ())}
    strangers = {*values.tolist()} - {*numbers}
    if strangers:
        raise unknown("label", min(strangers), numbers)
    return torch.tensor([numbers[name] for name in values.tolist()])


def whole_extras(given: Given) -> dict[int, Tensor]:
    """The further items that hold one number per example, by their place in the batch, counted from 1."""
    found = {
        place: torch.as_tensor(extra)
        for place, extra in enumerate(given.extras, 3)
        if isinstance(extra, Tensor | np.ndarray)
    }
    return {place: extra.reshape(-1).cpu() for place, extra in found.items() if extra.numel() == len(given.inputs)}


def misplaced_labels(extras: list[dict[int, Tensor]], labels: Tensor, predicted: Tensor, classes: int) -> list[Caveat]:
    """A warning if a later item of the batches could be the labels, and agrees with the model more than they do."""
    for place in (place for place in extras[0] if all(place in each for each in extras)):
        values = torch.cat([each[place] for each in extras])
        could_be_labels = torch.isin(values, torch.arange(classes)).all()
        agreement = (values == predicted).float().mean()
        if could_be_labels and agreement > (labels == predicted).float().mean():
            message = (
                f"The second item of each batch is taken for the labels, but item {place} looks more like them: the "
                f"model agrees with it on {agreement:.0%} of the examples. Give batches of (x, y)."
            )
            return [Caveat("unclear-labels", message)]
    return []
