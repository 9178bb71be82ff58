"""A model, its test data and the threat to it: all that the final figures of a run or an audit need."""

from dataclasses import dataclass, replace
from typing import Generic, Self, TypeVar

from sparring.core.decision import Decision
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

    def at_budget(self, eps: float) -> Self:
        """At another ε than the model was trained for, in the unit of the flag."""
        return replace(self, settings=replace(self.settings, eps=eps * self.eps_unit))

    def decided_by(self, decision: Decision) -> Self:
        return replace(self, decision=decision)
