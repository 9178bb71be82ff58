"""A model, its test data and the threat to it: all that the final figures of a run or an audit need."""

from dataclasses import dataclass, replace
from typing import Generic, Self, TypeVar

import torch
from torch import Tensor

from sparring.core.decision import Decision
from sparring.core.errors import UsageError
from sparring.core.examples import Examples, rows_at_most
from sparring.core.settings import Settings
from sparring.evaluation.subject import Subject
from sparring.runs.figures import ThreatStatement
from sparring.runs.parts.models import HeldModel
from sparring.runs.parts.splits import TestSplits
from sparring.runs.parts.threats import TaskThreat

Model_co = TypeVar("Model_co", bound=HeldModel, covariant=True)


@dataclass(frozen=True, kw_only=True)
class Trial(Generic[Model_co]):
    """A model, its test data and the threat to it.

    Attributes:
        settings: with ε and the lengths that go with it in the attack's own unit.
        decision: with the classes' names, and the threshold that the settings state.
        eps_unit: the attack's own ε for a flag's value of 1.
    """

    settings: Settings
    tests: TestSplits
    model: Model_co
    threat: TaskThreat
    decision: Decision
    eps_unit: float = 1.0

    def __post_init__(self) -> None:
        if self.settings.false_positive_rate is not None:
            self.decision.require_two_classes()

    def subject(self) -> Subject:
        return self.threat.subject(self.settings.eps).decided_by(self.decision)

    def statement(self) -> ThreatStatement:
        return self.threat.statement(self.settings.eps)

    @property
    def attacked(self) -> int | None:
        """The number of the only class that is attacked, if there is one."""
        name = self.statement().attacked_class
        return None if name is None else self.decision.classes.index(name)

    def tested_rows(self, examples: Examples, size: int | None) -> Tensor:
        """The rows of a test set that are measured: those that the settings choose, or else `size` of them, or all."""
        settings = self.settings
        if settings.first is not None:
            return torch.arange(min(settings.first, len(examples)))
        if settings.attacked_size is None:
            return rows_at_most(examples, size, settings.data_seed)
        if self.attacked is None:
            raise UsageError(
                "--attacked-size counts the examples of the attacked class, and here every class is attacked. Name "
                "one with --attacked-class, or give --test-size."
            )
        is_attacked = examples.labels == self.attacked
        members = is_attacked.nonzero()[:, 0]
        order = torch.randperm(len(members), generator=torch.Generator().manual_seed(settings.data_seed))
        return torch.cat([members[order[: settings.attacked_size]], (~is_attacked).nonzero()[:, 0]]).sort().values

    def tested(self, size: int | None) -> Examples:
        """The examples in the `tested_rows` of the first test set."""
        whole = self.tests.first
        rows = self.tested_rows(whole, size)
        return whole if len(rows) == len(whole) else whole.subset(rows)

    def at_budget(self, eps: float) -> Self:
        """At another ε than the model was trained for, in the unit of the flag."""
        return replace(self, settings=replace(self.settings, eps=eps * self.eps_unit))

    def decided_by(self, decision: Decision) -> Self:
        return replace(self, decision=decision)
