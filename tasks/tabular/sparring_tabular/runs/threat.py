"""The threat to a table model, as its runs and audits report it."""

from collections.abc import Callable
from dataclasses import dataclass

from sparring.adversary.balls import Norm
from sparring.core.exhibits import Exhibit
from sparring.evaluation.result import budget_words
from sparring.evaluation.subject import Subject
from sparring.runs.figures import ThreatStatement
from sparring.runs.parts.threats import AttackOutcome, TaskThreat
from sparring_tabular.constraints.description import describe, stated_threat, threat_details
from sparring_tabular.constraints.row_rules import RowRules
from sparring_tabular.runs.report import attacked_rows

SAME_CATEGORY_CHANGES = "The number of category changes is the same at every budget above 0."


@dataclass(frozen=True)
class TableThreat(TaskThreat):
    """A threat model's rules, and the model that they are about.

    Attributes:
        budget_eps: the ε at which the threat model's own budgets hold.
        subject_at: the model as it is now, under the attacker with a budget.
    """

    rules: RowRules
    budget_eps: float
    norm: Norm
    subject_at: Callable[[float], Subject]

    def subject(self, eps: float) -> Subject:
        return self.subject_at(eps)

    def statement(self, eps: float) -> ThreatStatement:
        threat = self.rules.threat
        details = threat_details(self.rules, eps, self.norm)
        return ThreatStatement(
            **{"summary": budget_words({"eps": eps, "norm": self.norm})} | details,
            description=describe(self.rules, eps),
            identity=stated_threat(self.rules, eps),
            attacked_class=threat.attacked_class,
            curve_remark=SAME_CATEGORY_CHANGES if threat.category_changes else "",
        )

    def exhibits(self, outcome: AttackOutcome) -> list[Exhibit]:
        if not outcome.verdicts.worst:
            return []
        return attacked_rows(outcome.subject.classifier, self.rules.schema, outcome.examples, outcome.verdicts)
