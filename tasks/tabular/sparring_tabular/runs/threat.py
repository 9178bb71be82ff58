"""What the runs and the audits of tables tell the final figures."""

from dataclasses import replace
from typing import Any

import torch

from sparring.core.examples import Examples, checksum
from sparring.core.exhibits import Exhibit
from sparring.evaluation.verdicts import Verdicts
from sparring.runs.tested import ModelUnderTest
from sparring_tabular.constraints.description import describe, threat_details
from sparring_tabular.constraints.row_rules import RowRules
from sparring_tabular.runs.report import attacked_rows
from sparring_tabular.settings import TableSettings


class TableUnderTest(ModelUnderTest[TableSettings]):
    ranking = True
    rules: RowRules
    budget_eps: float
    """The ε at which the threat model's own budgets hold."""

    def identity(self) -> dict[str, Any]:
        """With the budgets as they are at the present ε."""
        threat, share = self.rules.threat, self.settings.eps / self.budget_eps if self.budget_eps else 0.0
        budgets = {name: float(f"{amount * share:.12g}") for name, amount in threat.budgets.items()}
        return replace(threat, budgets=budgets).to_dict()

    def threat(self, eps: float) -> list[str]:
        return describe(self.rules, eps)

    def threat_details(self) -> dict[str, Any]:
        return threat_details(self.rules, self.settings.eps, self.settings.norm)

    def content_of(self, test: Examples) -> str:
        """Of the numbers and the classes' sizes. The codes of categories and classes differ from model to model."""
        order = sorted(range(len(self.rules.cells.units)), key=lambda at: self.rules.schema.numeric[at].name)
        parts = [
            test.inputs(rows)["numbers"].cpu()[:, order].nan_to_num(-1e300)
            for rows in torch.arange(len(test)).split(8192)
        ]
        return (
            checksum([*parts, test.labels.unique(return_counts=True)[1].sort().values]) if order else test.fingerprint()
        )

    def exhibits_of_all(self, examples: Examples, verdicts: Verdicts) -> list[Exhibit]:
        return attacked_rows(self.subject().classifier, self.rules.schema, examples, verdicts)
