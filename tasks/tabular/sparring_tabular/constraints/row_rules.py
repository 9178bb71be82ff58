"""All the rules of a threat model, for the rows of one table."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pkgutil import resolve_name

import numpy as np

from sparring_tabular.constraints.category_changes import CategoryChanges
from sparring_tabular.constraints.cells import CellLimits
from sparring_tabular.constraints.programme import ColumnChoices, RowProgramme, Solver
from sparring_tabular.constraints.rows import Cells, Reach
from sparring_tabular.constraints.rule import Repair, Rule
from sparring_tabular.constraints.shared_budget import SharedBudget
from sparring_tabular.formulas import Span
from sparring_tabular.schema import Schema
from sparring_tabular.threat import ThreatModel

ATTEMPTS = 4


class RowRules:
    """Checks rows, repairs them, writes them into a programme, and says what the rules are.

    Args:
        threat: already resolved against the schema.
        eps: the ε at which the threat model's own budgets hold.
        single: numeric columns whose values must fit float32.
        seen_in: the rows that gave the schema its ranges, as a report should name them.

    Attributes:
        cells: what each cell may do on its own.
        stated: the rules of the threat model's keys, in their order.
        joins_columns: some rule makes what a number may do depend on other cells.
        is_rationed: the cells compete for money, or for a number of changes.
    """

    def __init__(
        self,
        schema: Schema,
        threat: ThreatModel,
        eps: float,
        single: Collection[str] = (),
        seen_in: str = "the training rows",
    ) -> None:
        self.schema = schema
        self.threat = threat
        self._single = single
        self.cells = CellLimits(schema, threat, eps, single, seen_in)
        self.derived = self.cells.derived
        self.stated: list[Rule] = [
            rule for kind in threat.kinds_of_rule() for rule in resolve_name(kind).stated(self.cells)
        ]
        self.joins_columns = not all(isinstance(rule, CategoryChanges) for rule in self.stated)
        self.is_rationed = bool(threat.prices) or threat.max_changes is not None
        self._shared_budget = SharedBudget(self.cells)
        self._in_turn = sorted([*self.stated, self._shared_budget], key=lambda rule: rule.turn)

    def without(self, names: Collection[str]) -> "RowRules":
        """The same rules, for an attacker who cannot change these columns."""
        threat = replace(self.threat, immutable=sorted({*self.threat.immutable, *names}))
        return RowRules(self.schema, threat, self.cells.budget_eps, self._single, self.cells.seen_in)

    def reach(self, numbers: np.ndarray, codes: np.ndarray, attacked: np.ndarray, eps: float, norm: str) -> Reach:
        """What the cells of these rows may do on their own. `attacked` marks the rows that may change at all."""
        return self.cells.reach(Cells(numbers, codes), attacked, eps, norm)

    def extent(self, reach: Reach) -> Span:
        """The least and the greatest value of every number, the derived ones too."""
        return self.derived.extent(reach)

    def held_still(self, eps: float) -> list[str]:
        """The columns that may move, and cannot, as their budget is below one step."""
        return [self.schema.numeric[at].name for at in np.flatnonzero(self.cells.held_still(eps))]

    def allows(self, reach: Reach, numbers: np.ndarray, codes: np.ndarray) -> np.ndarray:
        cells = Cells(numbers, codes)
        allowed = self.cells.allows(reach, cells)
        for rule in self._in_turn:
            allowed &= ~rule.breaks(reach, cells)
        return allowed

    def repaired(
        self, reach: Reach, numbers: np.ndarray, codes: np.ndarray, priority: np.ndarray | None = None
    ) -> Cells:
        """Allowed rows: the proposed ones, changed as little as need be; or where that fails, the rows as they were.

        Args:
            priority: for each cell, [rows, columns]. Those of a lower one give way first; by default, the unchanged.
        """
        cells = Cells(self.cells.snapped(reach, numbers), np.where(reach.free, codes, reach.codes))
        if priority is None:
            priority = reach.changed(cells).astype(float)
        for rule in self._in_turn:
            if rule.repairs_at_once:
                rule.repair(Repair(reach, cells, priority))
        rows = np.flatnonzero(~self.allows(reach, *cells))
        for attempt in range(0 if all(rule.repairs_at_once for rule in self._in_turn) else ATTEMPTS):
            if len(rows) == 0:
                break
            repair = Repair(reach[rows], cells.of(rows), priority[rows], attempt, before=cells.of(rows))
            for rule in self._in_turn:
                rule.repair(repair)
            cells.put(rows, repair.cells)
            rows = rows[~self.allows(repair.reach, *repair.cells)]
        cells.put(rows, reach.cells.of(rows))
        return cells

    def furthest(self, reach: Reach, moves: np.ndarray, longest: float) -> np.ndarray:
        """Under L2: the numbers after the largest multiple of these moves, up to `longest`, that fits the budget."""
        return self._shared_budget.furthest(reach, moves, longest)

    def number_spans(self, reach: Reach, at: int, low: float, high: float, cuts: np.ndarray) -> Span:
        """The choices of one row's number, for a programme: see `CellLimits.spans`."""
        return self.cells.spans(reach, at, low, high, cuts)

    def written_into(
        self,
        solver: Solver,
        reach: Reach,
        choices: Mapping[int, ColumnChoices],
        *,
        inside: bool = False,
        reads: Collection[int] = (),
    ) -> RowProgramme:
        """Add every rule's constraints on one row's choices. The caller `reads` some numbers' own values."""
        programme = RowProgramme(solver, self.cells, reach, choices, inside)
        for at in reads:
            programme.move(at)
        for rule in self.stated:
            rule.add_to(programme)
        return programme

    def words(self) -> list[str]:
        """Sentences for the rules that are not about one column."""
        sentences = [sentence for rule in self.stated for sentence in rule.words()]
        if self.threat.attacked_class is not None:
            sentences.append(f"The only class attacked: {self.threat.attacked_class}.")
        return sentences
