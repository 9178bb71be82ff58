"""Multi-label models, in which each label has a sigmoid of its own. A softmax over their logits is another model."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from sparring.core.errors import require, unknown
from sparring.files.classes import matched_classes
from sparring.files.names import simplified

MULTI_LABEL = "multi_label_classification"
BETWEEN_LABELS = r"[,;|\[\]'\"]"  # As in toxic|insult, or in a list that pandas wrote.
YES = ("1", "true", "yes")


def is_multi_label(config: object) -> bool:
    """Whether a transformers config says so."""
    return getattr(config, "problem_type", None) == MULTI_LABEL


def refuse_multi_label(config: object, name: str, advice: str) -> None:
    """For work that needs one class for each example, as training does. `advice` says what to do instead."""
    require(not is_multi_label(config), _described(name, advice))


def _described(name: str, advice: str) -> str:
    return f"{name} is a multi-label model: each label has its own sigmoid, so it gives no single class. {advice}"


@dataclass(frozen=True)
class OneLabel:
    """One label of a multi-label model, as a classifier of two classes: 1 if its sigmoid flags an example, else 0.

    Attributes:
        labels: all of the model's.
        output: the number of the one that decides.
    """

    labels: Sequence[str]
    output: int

    @classmethod
    def named(cls, wanted: object, labels: Sequence[str], name: str, advice: str) -> Self:
        """By the label's name or number. With none wanted, the model `name` is refused with that advice."""
        require(wanted is not None, _described(name, f"{advice} Its labels are: {', '.join(labels[:40])}."))
        output = _output_of(str(wanted), labels)
        if output is None:
            raise unknown("attacked class", wanted, labels)
        return cls(labels, output)

    @property
    def classes(self) -> list[str]:
        label = self.labels[self.output]
        return [f"not {label}", label]

    def logits(self, all_logits: Tensor) -> Tensor:
        """[examples, 2], whose softmax is the label's sigmoid."""
        own = all_logits[:, self.output]
        return torch.stack([torch.zeros_like(own), own], dim=1)

    def numbers(self, data_classes: Sequence[str], mapping: Mapping[str, str], column: str = "") -> list[int]:
        """1 for each of the data's classes that is this label or lists it, and 0 for any other, known or not.

        Args:
            mapping: the user's own, from a name in the data to one of the model's.
            column: the name of the data's column of labels. If it is this label's, its cells say yes or no.
        """
        mapped = {simplified(name) for name in mapping}
        renamed = [name for name in data_classes if simplified(name) in mapped]
        outputs = dict(zip(renamed, matched_classes(renamed, self.labels, mapping), strict=True))
        label = self.labels[self.output]
        is_own_column = simplified(column) == simplified(label)

        def has_label(name: str) -> bool:
            if name in outputs:
                return outputs[name] == self.output
            if is_own_column and simplified(name) in YES:
                return True
            listed = [name] if _output_named(name, self.labels) is not None else re.split(BETWEEN_LABELS, name)
            return any(_output_named(each, self.labels) == self.output for each in listed)

        numbers = [int(has_label(name)) for name in data_classes]
        require(
            any(numbers),
            f"No example has the label {label!r}: the data's classes are {', '.join(data_classes[:10])}. Say which "
            f"of them it is, with --classes CLASS={label}",
        )
        return numbers


def _output_named(name: str, labels: Sequence[str]) -> int | None:
    """An exact name comes before one that differs in case or spacing."""
    if name in labels:
        return list(labels).index(name)
    return next((output for output, label in enumerate(labels) if simplified(label) == simplified(name)), None)


def _output_of(wanted: str, labels: Sequence[str]) -> int | None:
    output = _output_named(wanted, labels)
    if output is None and wanted.isdecimal() and int(wanted) < len(labels):
        return int(wanted)
    return output
