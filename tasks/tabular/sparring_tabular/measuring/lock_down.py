"""Which columns to take from the attacker: the rows that hold with each one frozen, and with the best few together.

Freezing only weakens the attacker, so a row that held still holds, and an evasion that leaves the frozen columns alone
still works. Only the other rows are attacked again, and each evasion that this finds serves every later question.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from sparring.core.batches import Batch
from sparring.core.examples import Examples
from sparring.evaluation.evaluator import Evaluator
from sparring.evaluation.state import AttackState
from sparring.evaluation.subject import Subject
from sparring.evaluation.verdicts import Verdicts
from sparring_tabular.attacks.threat import CELLS, RowThreat, cells_of
from sparring_tabular.constraints.rows import Cells, differ

MOST_TOGETHER = 3
FAVOURITES = 8  # The best single columns, all of whose combinations may be tried.
MOST_TRIED = 12  # Of those combinations, for each size.
ROWS_AT_ONCE = 512

Columns = frozenset[int]


@dataclass(frozen=True)
class Locked:
    """With these columns frozen: for each row in question, whether it withstands the attack, and whether provably."""

    columns: list[str]
    holds: np.ndarray
    proved: np.ndarray


class LockDown:
    """About the `rows` of some examples, on which an attack has given `verdicts`."""

    def __init__(
        self, subject: Subject, examples: Examples, verdicts: Verdicts, rows: Tensor, device: torch.device
    ) -> None:
        assert isinstance(subject.threat, RowThreat) and verdicts.worst is not None
        verifier = subject.verifier
        self.is_exact = bool(verifier and verifier.attack)
        # A verifier that only bounds changes no count, and may take seconds for each row.
        self.subject = replace(subject, ranking=False, verifier=verifier if self.is_exact else None)
        self.threat = subject.threat
        self.device = device
        self.held = verdicts.robust[rows].numpy()
        self.proved = verdicts.proved[rows].numpy()
        self.broken = np.flatnonzero(verdicts.broken[rows])
        self.batch = examples.batch(rows[self.broken]).to(torch.device("cpu"))
        self.own = cells_of(self.batch)
        self.names = self.threat.rules.schema.used

        self._latest = Cells(*(verdicts.worst[name][rows[self.broken]].numpy() for name in CELLS))
        self._owners = np.arange(len(self.broken))  # Of each evasion that is known,
        self._changed = differ(np.column_stack(self._latest), np.column_stack(self.own))  # and its changed cells.
        self._proofs: dict[Columns, np.ndarray] = {}  # Its keys are the columns that have been tried.
        self.movable = self._movable()

    def _movable(self) -> list[int]:
        limits = self.threat.rules.cells
        numbers = limits.moves & (~limits.held_still(self.threat.eps) | ~np.isnan(limits.fills.low))
        return np.flatnonzero(np.append(numbers, limits.changeable)).tolist() if self.threat.eps else []

    def run(self, advance: Callable[[int], None]) -> list[Locked]:
        """For each movable column alone; then for the best two, and three, while one more recovers any row."""
        singles = [frozenset([at]) for at in self.movable]
        for columns in singles:  # An evasion with fewer changes answers more questions.
            self._undo(columns)
        for columns in singles:
            self._try(columns)
            advance(1)
        best = sorted(singles, key=self._count, reverse=True)[:1]
        for size in range(2, min(MOST_TOGETHER, len(singles)) + 1):
            if self._count(best[-1]) < len(self.broken):
                best.append(self._best_together(size, best[-1]))
            advance(1)
        better = [more for fewer, more in itertools.pairwise(best) if self._count(more) > self._count(fewer)]
        return [self._locked(columns) for columns in singles + better]

    def _best_together(self, size: int, best_fewer: Columns) -> Columns:
        """The best that one more column makes of the best smaller set, unless some of the favourites do better."""
        uses = self._changed.sum(0)
        ranked = sorted(self.movable, key=lambda at: (self._count(frozenset([at])), uses[at]), reverse=True)
        extended = [best_fewer | {at} for at in ranked if at not in best_fewer]
        options = [*extended, *map(frozenset, itertools.combinations(ranked[:FAVOURITES], size))]
        self._try_highest(extended, tries=len(extended))
        self._try_highest(options, tries=MOST_TRIED)
        return max((columns for columns in options if columns in self._proofs), key=self._count)

    def _try_highest(self, options: list[Columns], tries: int) -> None:
        """A count is an upper bound until its columns are tried. So once the highest has been, it is the best."""
        for _ in range(tries):
            highest = max(options, key=lambda columns: (self._count(columns), columns in self._proofs))
            if highest in self._proofs:
                return
            self._try(highest)

    def _recovered(self, columns: Columns) -> np.ndarray:
        """For each broken row: whether every evasion that is known of it changes one of these columns."""
        recovered = np.ones(len(self.broken), bool)
        recovered[self._owners[~self._changed[:, list(columns)].any(1)]] = False
        return recovered

    def _count(self, columns: Columns) -> int:
        return int(self._recovered(columns).sum())

    def _proved(self, columns: Columns) -> np.ndarray:
        """For each broken row: whether it was proved with these columns frozen, or with only some of them."""
        proved = np.zeros(len(self.broken), bool)
        for tried, proofs in self._proofs.items():
            if tried <= columns:
                proved |= proofs
        return proved

    def _open(self, columns: Columns) -> list[np.ndarray]:
        """The broken rows that are still in question, in batches."""
        places = np.flatnonzero(self._recovered(columns) & ~self._proved(columns))
        return [places[start : start + ROWS_AT_ONCE] for start in range(0, len(places), ROWS_AT_ONCE)]

    def _frozen(self, columns: Columns) -> RowThreat:
        return self.threat.without([self.names[at] for at in columns])

    def _rows(self, places: np.ndarray) -> Batch:
        return self.batch.select(torch.from_numpy(places)).to(self.device)

    def _undo(self, columns: Columns) -> None:
        """Try each row's latest evasion with these cells put back."""
        classifier = self.subject.classifier
        threat = self._frozen(columns)
        for places in self._open(columns):
            batch = self._rows(places)
            cells = threat.rules.repaired(threat.reach(batch), *self._latest.of(places))
            inputs = {name: torch.from_numpy(part).to(self.device) for name, part in cells._asdict().items()}
            with classifier.running(self.device), torch.no_grad():
                state = AttackState(classifier, threat, batch, classifier.confirmed_logits(batch))
                fooled = (state.offer(torch.arange(len(batch), device=self.device), inputs) > 0).cpu().numpy()
            self._keep(places[fooled], cells.of(fooled))

    def _try(self, columns: Columns) -> None:
        self._undo(columns)
        evaluator = Evaluator(subject=replace(self.subject, threat=self._frozen(columns)), attacks=["auto"])
        proofs = np.zeros(len(self.broken), bool)
        for places in self._open(columns):
            (verdicts,) = evaluator.batches([self._rows(places)], lambda count: None)
            assert verdicts.worst is not None
            fooled = ~verdicts.robust.numpy()
            self._keep(places[fooled], Cells(*(verdicts.worst[name].numpy()[fooled] for name in CELLS)))
            proofs[places] = verdicts.proved.numpy()
        self._proofs[columns] = proofs

    def _keep(self, places: np.ndarray, evasions: Cells) -> None:
        self._latest.put(places, evasions)
        changed = differ(np.column_stack(evasions), np.column_stack(self.own.of(places)))
        self._owners = np.append(self._owners, places)
        self._changed = np.concatenate([self._changed, changed])

    def _locked(self, columns: Columns) -> Locked:
        holds = self.held.copy()
        holds[self.broken] = self._recovered(columns)
        proved = self.proved.copy()
        proved[self.broken] = self._proved(columns) & holds[self.broken]
        return Locked([self.names[at] for at in sorted(columns)], holds, proved)
