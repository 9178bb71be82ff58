"""The state of the attack on one batch: each example's worst input so far, and whether it is broken or proved."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from sparring.core.batches import Batch
from sparring.evaluation.classifier import Classifier, Inputs
from sparring.evaluation.threat import Threat
from sparring.evaluation.verdicts import check_consistent
from sparring.methods.losses import margin


@dataclass(frozen=True)
class Doubts:
    """For each example, the signs that its attacks were misled. `Verdicts` describes them."""

    flat: Tensor
    misled: Tensor
    saturated: Tensor
    searched_out: Tensor


class Offered(NamedTuple):
    scores: Tensor
    winners: Tensor
    """The positions of the candidates that are their examples' new worst."""


@dataclass(frozen=True)
class QueryLimit:
    """The most queries for one example that a search may reach, and that the confirmation of candidates may."""

    searching: int
    confirming: float


class AttackState:
    """Searches get their scores from `ask`. Attacks hand their candidates to `offer`, and verifiers proofs to `prove`.

    A score is the best wrong class's lead, as a share of the clean margin: -1 at the clean input, and above 0 once the
    example is broken. So no attack depends on the scale of the logits.
    """

    SHARED: tuple[str, ...] = ("logits", "queries", "starved", "refused")
    """The tensors that a state from `at_boundaries` writes to together with this one."""

    def __init__(self, classifier: Classifier, threat: Threat, batch: Batch, clean: Tensor) -> None:
        self.classifier = classifier
        self.threat = threat
        self.eps = threat.eps
        self.batch = batch
        self.labels = batch.labels
        self.clean = clean
        self.spread = clean.std(1).clamp(min=1e-12)
        self.gap = self._gap(clean)

        self.worst: Inputs = dict(batch.inputs)
        self.logits = clean.clone()  # At the worst input.
        self.score = margin(clean, self.labels) / self.gap

        self.correct = clean.argmax(1) == self.labels
        self.unbroken = self.correct.clone()
        self.movable = threat.touches(batch)
        self.proved = self.correct & ~self.movable
        self.provable = threat.provable(batch)
        self.exhausted = torch.zeros_like(self.correct)  # Every allowed input was tried.
        self.refused = torch.zeros_like(self.correct)  # An attack proposed what the threat does not allow.
        self.queries = torch.zeros_like(self.labels)  # Inputs that the attacks have had scored.
        self.starved = torch.zeros_like(self.correct)  # They had more to ask than `limit` allows.
        self.limit: QueryLimit | None = None
        self.marks: dict[str, Tensor] = {}  # What an attack notes of each example, for its task's own figures.

        self.goal = 0.0  # The score at which an attack leaves an example alone.
        self.boundaries: Tensor | None = None  # Each example's own z₁ − z₀ to aim at, in place of 0.

    def _gap(self, clean: Tensor) -> Tensor:
        return torch.maximum(margin(clean, self.labels).abs(), 1e-6 * self.spread)

    def open_rows(self) -> Tensor:
        """The examples that are worth attacking."""
        return (self.unbroken & ~self.proved).nonzero()[:, 0]

    def rows_short_of_goal(self) -> Tensor:
        """The open rows; or where the goal lies past the boundary, all that can move."""
        return self.movable.nonzero()[:, 0] if self.goal else self.open_rows()

    def candidates(self, rows: Tensor, inputs: Inputs) -> Batch:
        batch = self.batch.select(rows)
        return replace(batch, inputs=batch.inputs | inputs)

    def scored(self, rows: Tensor, logits: Tensor) -> Tensor:
        logits = self.from_boundary(rows, logits)
        labels = self.labels[rows]
        wrong = (logits.argmax(1) != labels) | logits.isnan().any(1)
        score = (margin(logits, labels) / self.gap[rows]).nan_to_num(1.0)
        return torch.where(wrong, score.clamp(min=1e-30), score.clamp(max=0))

    def from_boundary(self, rows: Tensor, logits: Tensor) -> Tensor:
        """The classifier's logits, shifted so that they tie on each example's own boundary."""
        if self.boundaries is None:
            return logits
        return torch.stack([logits[:, 0], logits[:, 1] - self.boundaries[rows]], dim=1)

    def ask(self, rows: Tensor, candidates: Batch) -> Tensor:
        """The scores of a search's candidates, each counted as a query. `rows` may repeat.

        Past an example's limit the model is not asked, and a candidate scores as the clean input does.
        """
        return self.scored(rows, self.asked_logits(rows, candidates))

    def asked_logits(self, rows: Tensor, candidates: Batch) -> Tensor:
        """`ask`, for the logits."""
        granted = self.granted(rows)
        if granted.all():
            return self.classifier.logits(candidates)
        logits = self.clean[rows]
        if granted.any():
            logits[granted] = self.classifier.logits(candidates.select(granted.nonzero()[:, 0]))
        return logits

    def granted(self, rows: Tensor, *, confirming: bool = False) -> Tensor:
        """Count a query for each of `rows`, in order, as far as the limit allows. Marks those that it does."""
        granted = torch.ones_like(rows, dtype=torch.bool)
        if self.limit is not None:
            most = self.limit.confirming if confirming else self.limit.searching
            granted = self.queries[rows] + _earlier_repeats(rows) < most
            self.starved[rows[~granted]] = True
        self.queries.index_add_(0, rows, granted.long())
        return granted

    @contextmanager
    def uncounted(self) -> Iterator[None]:
        """Within this block, queries are no attack's: they are neither limited nor counted."""
        limit = self.limit
        queries = self.queries.clone()
        self.limit = None
        try:
            yield
        finally:
            self.limit = limit
            self.queries.copy_(queries)

    def queries_left(self) -> Tensor | None:
        """For each example's search, or None if there is no limit."""
        return None if self.limit is None else (self.limit.searching - self.queries).clamp(min=0)

    @torch.no_grad()
    def offer(self, rows: Tensor, inputs: Inputs) -> Tensor:
        """Check candidates, keep each that is its example's worst, and return their scores. `rows` may repeat.

        Nothing that an attack claims is taken on trust: the threat must allow a candidate, and the classifier scores
        it afresh. One that is not allowed, or is past the limit on queries, scores -inf.
        """
        return self._offer(rows, inputs).scores

    def _offer(self, rows: Tensor, inputs: Inputs) -> Offered:
        after = self.candidates(rows, inputs)
        allowed = self.threat.allows(self.batch.select(rows), after)
        self.refused[rows[~allowed]] = True
        allowed = allowed.masked_scatter(allowed, self.granted(rows[allowed], confirming=True))
        logits = self.clean[rows]
        if allowed.any():
            asked = after if allowed.all() else after.select(allowed.nonzero()[:, 0])
            logits[allowed] = self.classifier.confirmed_logits(asked)
        scores = self.scored(rows, logits).masked_fill(~allowed, -torch.inf)
        return Offered(scores, self._keep_inputs(rows, inputs, logits, scores))

    def adopt(self, rows: Tensor, inputs: Inputs, logits: Tensor) -> None:
        """`offer`, for allowed candidates whose logits another state of these examples has confirmed."""
        self._keep_inputs(rows, inputs, logits, self.scored(rows, logits))

    def _keep_inputs(self, rows: Tensor, inputs: Inputs, logits: Tensor, scores: Tensor) -> Tensor:
        winners = self._keep(rows, logits, scores)
        for name, values in inputs.items():
            if self.worst[name] is self.batch.inputs[name]:
                self.worst[name] = self.worst[name].clone()
            self.worst[name][rows[winners]] = values[winners]
        return winners

    def _keep(self, rows: Tensor, logits: Tensor, scores: Tensor) -> Tensor:
        """Returns the positions of the candidates that are their examples' new worst."""
        best = self.score.scatter_reduce(0, rows, scores, "amax")
        improves = (scores == best[rows]) & (scores > self.score[rows])
        claims = torch.where(improves, torch.arange(len(rows), device=rows.device), -1)
        winners = torch.full_like(self.labels, -1).scatter_reduce(0, rows, claims, "amax")
        winners = winners[winners >= 0]
        self.score = best
        self.logits[rows[winners]] = logits[winners]
        if self.boundaries is None:
            self.unbroken[rows[scores > 0]] = False
        check_consistent(self.unbroken, self.proved)
        return winners

    def prove(self, rows: Tensor) -> None:
        """Record that no allowed input breaks these examples. Nothing is proved about a random model."""
        if not self.classifier.is_random:
            self.proved[rows] = self.provable[rows]
            check_consistent(self.unbroken, self.proved)

    def logits_at_worst(self) -> Tensor:
        """One fresh call of the model, on each example's worst input."""
        return self.classifier.logits_of_one_call(replace(self.batch, inputs=self.worst))

    def at_boundaries(self, boundaries: Tensor, chosen: Tensor) -> Self:
        """A state in which the chosen examples of two classes are scored against a z₁ − z₀ of their own.

        They stay open once they cross it, so that an attack goes as far as it can. The worst inputs that it finds
        are this state's too: call `catch_up` afterwards.
        """
        other = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, Tensor) and name not in self.SHARED:
                setattr(other, name, value.clone())
        other.boundaries = boundaries
        other.goal = torch.inf
        everyone = torch.arange(len(self.labels), device=self.labels.device)
        other.gap = self._gap(other.from_boundary(everyone, self.clean))
        other.score = other.scored(everyone, self.logits)
        other.movable = chosen.clone()
        other.unbroken = chosen.clone()
        other.proved = torch.zeros_like(chosen)
        return other

    def showing(self, inputs: Inputs, logits: Tensor) -> Self:
        """A view of the finished state, with these as its worst inputs."""
        view = copy.copy(self)
        view.worst = inputs
        view.logits = logits
        return view

    def catch_up(self) -> None:
        """Judge the worst inputs again, after another state has changed them."""
        self.score = self.scored(torch.arange(len(self.labels), device=self.labels.device), self.logits)
        self.unbroken &= self.score <= 0
        check_consistent(self.unbroken, self.proved)

    def doubts(self, attacks: list[str]) -> Doubts:
        """Signs that these attacks were misled."""
        none = torch.zeros_like(self.correct)
        return Doubts(flat=none, misled=none, saturated=none, searched_out=none)


def _earlier_repeats(rows: Tensor) -> Tensor:
    """For each entry, how many equal ones come before it."""
    ordered, order = rows.sort(stable=True)
    repeats = torch.empty_like(rows)
    repeats[order] = torch.arange(len(rows), device=rows.device) - torch.searchsorted(ordered, ordered)
    return repeats


Step = Callable[[AttackState], object]
"""An attack as the evaluator runs it."""
