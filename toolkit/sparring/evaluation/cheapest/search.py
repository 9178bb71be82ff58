"""The search for each example's cheapest evasion, once a batch has been attacked at the stated budget."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from sparring.adversary.pgd import PGD
from sparring.core.errors import require
from sparring.evaluation.cheapest.budgets import REACH, curve_amounts, eps_at, ladder
from sparring.evaluation.cheapest.figures import CHEAPEST, PROVED_BELOW
from sparring.evaluation.cheapest.gradients import follow_gradients, has_slopes
from sparring.evaluation.cheapest.ledger import Ledger
from sparring.evaluation.cheapest.solving import solve
from sparring.evaluation.evaluator import AnyAttack, Evaluator
from sparring.evaluation.refinement import Refined
from sparring.evaluation.state import AttackState
from sparring.evaluation.subject import Subject
from sparring.evaluation.verdicts import check_consistent

ROUNDING = 1e-12  # Of a cost that is turned into ε.


def check_cheapest(subject: Subject) -> None:
    require(not subject.why_no_cheapest, subject.why_no_cheapest)
    require(
        subject.threat.budget.amount > 0,
        f"The cheapest evasions are sought up to {REACH} times the stated budget, which is 0. State a budget above 0.",
    )


def with_cheapest(evaluator: Evaluator, *, own_curve: bool = True) -> Evaluator:
    """It also finds each example's cheapest evasion. With `own_curve`, an evaluator that has no curve gets one."""
    subject = evaluator.subject
    threat = subject.threat
    check_cheapest(subject)
    require(not evaluator.only_replays, "The attack replay searches for nothing, so it finds no cheapest evasions.")
    curve = evaluator.curve
    if own_curve and not curve and evaluator.limit is None:  # An example whose queries ran out would pass for robust.
        curve = [eps_at(threat, amount) for amount in curve_amounts(threat.budget)]
    if subject.verifier is not None:
        subject = replace(subject, verifier=subject.verifier.up_to(REACH * threat.eps))
    searcher = replace(evaluator, subject=subject, attacks=_strong(evaluator), replay=None)
    return replace(evaluator, curve=curve, refine=_Search(searcher, curve, "exhaustive" in evaluator.attacks))


def _strong(evaluator: Evaluator) -> list[AnyAttack]:
    """Whatever the stated figure is named for, the least attack is sought with the thorough one, and the user's own."""
    own = [attack for attack in evaluator.attacks if callable(attack) and not isinstance(attack, PGD)]
    return [*(["auto"] if "auto" in evaluator.subject.attacks else []), *own]


@dataclass(frozen=True)
class _Search:
    """`evaluator` attacks at the other budgets. Where it `enumerates`, it does so up to the stated one."""

    evaluator: Evaluator
    curve: Sequence[float]
    enumerates: bool

    def __call__(self, state: AttackState) -> Refined:
        require(
            not state.classifier.is_random,
            "This model draws anew at each call, so no input is certain to evade it, and none is the cheapest. "
            "Measure it at several budgets instead.",
        )
        verifier = self.evaluator.verifier
        ledger = Ledger(self.evaluator, state)
        if has_slopes(state):
            follow_gradients(ledger)
        ledger.lessen()
        if verifier and verifier.attack:
            self._attack(ledger, ladder(ledger.budget, fine=False))
            solve(ledger, verifier)
        else:
            self._attack(ledger, ladder(ledger.budget))
        if verifier:
            _prove_quickly(ledger)
        check_consistent(ledger.cost > ledger.proved, ledger.proved >= 0)
        columns = {
            CHEAPEST: ledger.cost.masked_fill(ledger.cost.isinf(), torch.nan),
            PROVED_BELOW: _proved_below(ledger),
        }
        return Refined(inputs=ledger.inputs, logits=ledger.logits, columns=columns, curve=self._counts(ledger))

    def _attack(self, ledger: Ledger, amounts: list[float]) -> None:
        """Bisection over the threat's budget, which needs nothing of it but `at`."""
        verifier = self.evaluator.verifier
        searches = [step.run for step in self.evaluator.steps() if not verifier or step.name != verifier.attack]
        for amount in amounts:
            rows = ledger.open_at(amount)
            if len(rows) == 0:
                continue
            with ledger.trying(rows, amount) as state:
                for search in searches:
                    if len(state.open_rows()):
                        search(state)
                if self.enumerates and amount <= ledger.budget.amount:
                    self.evaluator.subject.attacks["exhaustive"](state)
            ledger.lessen()
            ledger.failed(rows, amount)

    def _counts(self, ledger: Ledger) -> dict[float, Tensor]:
        """Whether each example withstands each budget of the curve that the search has covered."""
        threat = ledger.main.threat
        needed = eps_at(threat, 1.0) * ledger.cost * (1 - ROUNDING)
        counts = {eps: (needed > eps).double() for eps in self.curve if 0 <= eps <= REACH * threat.eps}
        can_move_for_nothing = threat.at(0.0).touches(ledger.main.batch).any()
        return counts if can_move_for_nothing else counts | {0.0: ledger.main.correct.cpu().double()}


def _prove_quickly(ledger: Ledger) -> None:
    """The largest budget at which the verifier's quick proofs hold."""
    unproved = torch.full_like(ledger.cost, torch.inf)
    for amount in ladder(ledger.budget):
        rows = ledger.unproved_at(amount)
        rows = rows[amount < unproved[rows]]
        if len(rows):
            with ledger.trying(rows, amount) as state:
                unproved[rows[~state.proved.cpu()]] = amount


def _proved_below(ledger: Ledger) -> Tensor:
    """Where no evasion exists with so many whole units, none does with less than one more."""
    if ledger.budget.is_whole:
        return ledger.proved + 1
    return ledger.proved.clamp(min=0)
