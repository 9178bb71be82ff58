"""The threat to a table model, as its runs and audits report it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from sparring.core.errors import require
from sparring.core.exhibits import Exhibit
from sparring.evaluation.result import budget_words
from sparring.evaluation.subject import Subject
from sparring.files.reading import Note
from sparring.runs.figures import ThreatStatement
from sparring.runs.parts.splits import TestSplits
from sparring.runs.parts.threats import AttackOutcome, Findings, TaskThreat
from sparring_tabular.constraints.description import describe, resolved_threat, stated_threat, threat_details
from sparring_tabular.constraints.row_rules import RowRules
from sparring_tabular.runs.lock_down import lock_down_findings
from sparring_tabular.runs.report import ROWS_AT_ONCE, attacked_rows
from sparring_tabular.settings import TableSettings
from sparring_tabular.threat import ThreatModel

SAME_CATEGORY_CHANGES = "The number of category changes is the same at every budget above 0."


def _curve_remark(threat: ThreatModel) -> str:
    if threat.prices:
        return "The budget is what the attacker may spend. Every other limit is the same at each budget above 0."
    if threat.max_changes is not None:
        return "The number of changed cells is the same at every budget above 0."
    return SAME_CATEGORY_CHANGES if threat.category_changes else ""


@dataclass(frozen=True)
class TableThreat(TaskThreat):
    """A threat model's rules, and the model that they are about.

    Attributes:
        tests: the rows that it is about.
        subject_at: the model as it is now, under the attacker with a budget.
    """

    rules: RowRules
    tests: TestSplits
    settings: TableSettings
    subject_at: Callable[[float], Subject]

    def __post_init__(self) -> None:
        makes_rows = not self.rules.threat.move_one_hot
        require(makes_rows or not self.settings.lock_down, "--lock-down needs valid rows, and move_one_hot makes none.")

    def subject(self, eps: float) -> Subject:
        return self.subject_at(eps)

    def statement(self, eps: float) -> ThreatStatement:
        threat = self.rules.threat
        norm = self.settings.norm
        details: dict[str, Any] = {"summary": budget_words({"eps": eps, "norm": norm})}
        details |= threat_details(self.rules, eps, norm)
        return ThreatStatement(
            **details,
            description=describe(self.rules, eps),
            identity=stated_threat(self.rules, eps),
            resolved=resolved_threat(self.rules, eps, norm, self._has_blanks),
            attacked_class=threat.attacked_class,
            curve_remark=_curve_remark(threat),
        )

    @cached_property
    def _has_blanks(self) -> np.ndarray:
        """For each numeric column, in any test row."""
        parts = [
            test.inputs(rows)["numbers"].isnan().any(0).cpu()
            for test in self.tests.named.values()
            for rows in torch.arange(len(test)).split(ROWS_AT_ONCE)
        ]
        return torch.stack(parts).any(0).numpy()

    def findings(self, outcome: AttackOutcome, note: Note) -> Findings:
        return lock_down_findings(outcome) if self.settings.lock_down else Findings()

    def exhibits(self, outcome: AttackOutcome) -> list[Exhibit]:
        if not outcome.verdicts.worst:
            return []
        return attacked_rows(outcome.subject.classifier, self.rules.schema, outcome.examples, outcome.verdicts)
