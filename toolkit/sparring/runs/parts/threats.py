"""A task's threat: the attacker at any budget, its description, and what the report shows of its work."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from sparring.adversary.adapter import Adapter
from sparring.adversary.balls import Norm
from sparring.core.examples import Examples
from sparring.core.exhibits import Exhibit
from sparring.evaluation.attacks import subject_of
from sparring.evaluation.result import budget_words
from sparring.evaluation.state import AttackState
from sparring.evaluation.subject import Subject
from sparring.evaluation.verdicts import Verdicts
from sparring.files.reading import Note
from sparring.runs.figures import ThreatStatement

CURVE = (0.0, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0)  # Multiples of ε.


@dataclass(frozen=True)
class AttackOutcome:
    """What the final attack did to the first test set.

    Attributes:
        examples: those of the `whole` set that were attacked.
        verdicts: with every example's worst input, if the subject keeps those.
        sample: attacks a random batch of the whole set afresh, and gives its state.
    """

    subject: Subject
    whole: Examples
    examples: Examples
    verdicts: Verdicts
    sample: Callable[[], AttackState]


@dataclass(frozen=True)
class Findings:
    """What a task measures besides the figures that all have.

    Attributes:
        figures: further entries for metrics.json. A `remark` among them is added to the headline.
        sections: for the report.
        lines: for the terminal.
    """

    figures: dict[str, Any] = field(default_factory=dict)
    sections: Sequence[Exhibit] = ()
    lines: Sequence[str] = ()


class TaskThreat(ABC):
    """The threat to one model."""

    @abstractmethod
    def subject(self, eps: float) -> Subject:
        """The model as it is now, under the attacker with that budget. The caller sets its decision."""

    @abstractmethod
    def statement(self, eps: float) -> ThreatStatement:
        """It must not need a trained model."""

    def curve(self, eps: float) -> Sequence[float]:
        """The budgets of the report's curve."""
        return [share * eps for share in CURVE] if eps else []

    def exhibits(self, outcome: AttackOutcome) -> list[Exhibit]:
        """Examples before and after the attack."""
        return []

    def findings(self, outcome: AttackOutcome, note: Note) -> Findings:
        return Findings()


@dataclass(frozen=True)
class NetworkThreat(TaskThreat):
    """A ball in an adapter's domain."""

    adapter: Adapter
    norm: Norm

    def subject(self, eps: float) -> Subject:
        return self.subject_for(self.adapter, eps)

    def subject_for(self, adapter: Adapter, eps: float) -> Subject:
        """`adapter` is its own, or a copy such as a weight average."""
        return subject_of(adapter, eps, self.norm)

    def summary(self, eps: float) -> str:
        return budget_words({"eps": eps, "norm": self.norm})
