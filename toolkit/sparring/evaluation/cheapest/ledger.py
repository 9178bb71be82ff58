"""What is known of the least attack on each example of a batch. Costs and budgets are in the unit of a `Budget`."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from sparring.adversary.least_norm import size_of
from sparring.core.batches import Batch
from sparring.evaluation.cheapest.budgets import REACH, eps_at, ladder
from sparring.evaluation.classifier import Inputs
from sparring.evaluation.evaluator import Evaluator
from sparring.evaluation.gradient_state import GradientState
from sparring.evaluation.state import AttackState
from sparring.methods.losses import margin

# An evasion that is shortened stays so far past the boundary, so that rounding in another batch cannot undo it:
SHARE_PAST = 1e-4  # of the spread of the clean logits,
LOGITS_PAST = 1e-5  # and this much more.


class Ledger:
    """Every evasion in it has passed the threat and the model. Its own tensors, and all row numbers, are on the CPU.

    Args:
        main: the batch's state at the stated budget. It is told of every evasion within that.

    Attributes:
        cost: of each example's cheapest evasion: 0 if the model is wrong anyway, and infinity if none is known.
        inputs, logits: of those evasions.
        withstood: the largest budget below `cost` at which the attacks failed, or -1.
        proved: the largest budget at which no evasion exists, or -1.
    """

    def __init__(self, evaluator: Evaluator, main: AttackState) -> None:
        self.evaluator = evaluator
        self.main = main
        self.budget = main.threat.budget
        self.limit = REACH * self.budget.amount
        self.cost = torch.where(main.correct.cpu(), torch.inf, 0.0).double()
        self.inputs: Inputs = {}
        self.logits = main.logits.clone()
        self.withstood = torch.full_like(self.cost, -1.0)
        self.proved = torch.full_like(self.cost, -1.0)
        self._unlessened = torch.zeros(len(self.cost), dtype=torch.bool)

        everyone = torch.arange(len(self.cost))
        self._widest = main.threat.at(eps_at(main.threat, self.limit))
        self.proved[(main.correct & ~self._widest.touches(main.batch)).cpu()] = self.limit
        self._take(main, everyone, self.budget.amount)
        self.failed(everyone, self.budget.amount)

    def open_at(self, amount: float) -> Tensor:
        """The rows for which an attack at that budget would be news."""
        return ((self.withstood.maximum(self.proved) < amount) & (amount < self.cost)).nonzero()[:, 0]

    def unproved_at(self, amount: float) -> Tensor:
        return ((self.proved < amount) & (amount < self.cost)).nonzero()[:, 0]

    @contextmanager
    def trying(self, rows: Tensor, amount: float) -> Iterator[AttackState]:
        """A state for these rows at that budget, after the quick proofs. Its evasions and proofs are then entered."""
        main = self.main
        chosen = rows.to(main.labels.device)
        state = self.evaluator.begin(main.batch.select(chosen), main.clean[chosen], eps_at(main.threat, amount))
        state.queries += main.queries[chosen]
        yield state
        main.queries[chosen] = state.queries
        main.starved[chosen] |= state.starved
        self._take(state, rows, amount)

    def failed(self, rows: Tensor, amount: float) -> None:
        """Enter that attacks at that budget are over. It holds for the rows that have no evasion within it."""
        self.withstood[rows[self.cost[rows] > amount]] = amount

    def settled(self, rows: Tensor) -> None:
        """Enter that no further attack would find these rows a cheaper evasion."""
        self.withstood[rows] = self.cost[rows].clamp(max=self.limit)
        self._unlessened[rows] = False

    def lessen(self) -> None:
        """Let the threat take back what the new evasions do not need."""
        main = self.main
        rows = self._unlessened.nonzero()[:, 0]
        if len(rows) == 0:
            return
        chosen = rows.to(main.labels.device)
        before = main.batch.select(chosen)
        after = main.candidates(chosen, _at(self.inputs, chosen))

        def judge(places: Tensor, inputs: Inputs) -> Tensor:
            some = chosen[places]
            lead = margin(self._logits_at(some, inputs), main.labels[some])
            return (lead - SHARE_PAST * main.spread[some] - LOGITS_PAST).cpu()

        inputs = self._widest.lessened(before, after, judge)
        if inputs is not None:
            inputs = {name: values.to(chosen.device) for name, values in inputs.items()}
            logits = self._logits_at(chosen, inputs)
            cost = self._cost(before, main.candidates(chosen, inputs), self.limit)
            fools = (main.scored(chosen, logits) > 0).cpu()
            is_cheaper = cost <= self.cost[rows] * (1 + 1e-9)
            self._keep(rows, inputs, logits, cost.minimum(self.cost[rows]), fools & is_cheaper)
        self._unlessened[rows] = False

    def _logits_at(self, rows: Tensor, inputs: Inputs) -> Tensor:
        """The clean ones, for a candidate that is not allowed."""
        main = self.main
        after = main.candidates(rows, inputs).to(rows.device)
        allowed = self._widest.allows(main.batch.select(rows), after).nonzero()[:, 0]
        logits = main.clean[rows]
        if len(allowed):
            logits[allowed] = main.asked_logits(rows[allowed], after.select(allowed))
        return logits

    def _take(self, state: AttackState, rows: Tensor, amount: float) -> None:
        proved = rows[state.proved.cpu()]
        self.proved[proved] = self.proved[proved].clamp(min=amount)
        broken = (state.correct & ~state.unbroken).nonzero()[:, 0]
        if len(broken) == 0:
            return
        inputs = {name: worst[broken] for name, worst in state.worst.items() if worst is not state.batch.inputs[name]}
        if inputs:
            cost = self._cost(state.batch.select(broken), state.candidates(broken, inputs), amount)
        elif isinstance(state, GradientState) and state.domain.continuous:  # δ stands for no concrete input.
            cost = size_of(state.delta, state.norm, state.domain.scale)[broken].cpu().double()
        else:
            cost = torch.full((len(broken),), amount, dtype=torch.float64)
        cost = cost.clamp(max=amount)  # A threat forgives some rounding.
        rows = rows[broken.cpu()]
        self._keep(rows, inputs, state.logits[broken], cost, cost < self.cost[rows])

    def _cost(self, before: Batch, after: Batch, most: float) -> Tensor:
        """Of candidates that the budget `most` allows."""
        threat = self.main.threat
        known = threat.cost(before, after)
        if known is not None:
            return known.cpu().double()
        allowed = torch.full((len(before),), most, dtype=torch.float64)
        refused = torch.full_like(allowed, -1.0)
        for amount in ladder(self.budget):
            places = ((refused < amount) & (amount < allowed)).nonzero()[:, 0]
            if len(places):
                chosen = places.to(before.labels.device)
                fits = threat.at(eps_at(threat, amount)).allows(before.select(chosen), after.select(chosen)).cpu()
                allowed[places[fits]] = amount
                refused[places[~fits]] = amount
        return allowed

    def _keep(self, rows: Tensor, inputs: Inputs, logits: Tensor, cost: Tensor, wanted: Tensor) -> None:
        """Enter the `wanted` ones of some evasions, and break the examples whose evasions the stated threat allows."""
        main = self.main
        is_within = self._are_within_budget(rows, inputs, cost)
        within = (wanted & is_within).nonzero()[:, 0]
        main.adopt(rows[within].to(main.labels.device), _at(inputs, within), logits[within])

        stated = self.budget.amount
        cost = torch.where(is_within, cost.clamp(max=stated), cost.clamp(min=math.nextafter(stated, math.inf)))
        stays_broken = is_within | main.unbroken.cpu()[rows]
        places = (wanted & stays_broken).nonzero()[:, 0]
        rows = rows[places]
        self.cost[rows] = cost[places]
        self.logits[rows] = logits[places]
        for name, values in _at(inputs, places).items():
            if name not in self.inputs:
                self.inputs[name] = main.batch.inputs[name].clone()
            self.inputs[name][rows] = values
        self.withstood[rows[self.withstood[rows] >= self.cost[rows]]] = -1.0
        self._unlessened[rows] = bool(inputs)

    def _are_within_budget(self, rows: Tensor, inputs: Inputs, cost: Tensor) -> Tensor:
        """The threat has the last word, as it has on the verdicts."""
        if not inputs:
            return cost <= self.budget.amount
        main = self.main
        chosen = rows.to(main.labels.device)
        return main.threat.allows(main.batch.select(chosen), main.candidates(chosen, inputs)).cpu()


def _at(inputs: Inputs, places: Tensor) -> Inputs:
    return {name: values[places] for name, values in inputs.items()}
