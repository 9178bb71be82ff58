"""The attack's state for a network: it also holds each example's δ, and what is known of its gradients."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from sparring.adversary.gradient_check import check_gradients, on_a_plateau
from sparring.adversary.search import Found, Probe
from sparring.core.batches import Batch
from sparring.evaluation.classifier import Classifier
from sparring.evaluation.networks import BallThreat
from sparring.evaluation.state import AttackState
from sparring.methods.losses import at_label, cross_entropy, margin

RARE, RECHECKS = 0.05, 3

Loss = Callable[[Tensor, Tensor], Tensor]
"""Maps logits, and the batch rows that they belong to, to one loss each."""


class GradientState(AttackState):
    threat: BallThreat

    def __init__(self, classifier: Classifier, threat: BallThreat, batch: Batch, clean: Tensor) -> None:
        super().__init__(classifier, threat, batch, clean)
        self.adapter, self.norm, self.domain = threat.adapter, threat.norm, threat.adapter.domain(batch)
        self.delta = torch.zeros_like(self.domain.origin, dtype=torch.float32)
        self.tried = torch.zeros_like(self.unbroken)  # Some attack has worked on it.
        self.sloped = torch.zeros_like(self.unbroken)  # Some gradient was not zero.
        self.misled = torch.zeros_like(self.unbroken)  # The gradient failed its check.
        self.saturated = torch.zeros_like(self.unbroken)  # The gradient attacks ended on a plateau.
        self.exhausted = torch.zeros_like(self.unbroken)  # Every allowed input was tried.
        self.searched_out = torch.zeros_like(self.unbroken)  # Broken by the gradient-free search alone.
        self._resting = torch.zeros_like(self.unbroken)

    def open_rows(self) -> Tensor:
        return (self.unbroken & ~self.proved & ~self._resting).nonzero()[:, 0]

    @contextmanager
    def leaving_alone(self, marked: Tensor) -> Iterator[None]:
        """Within this block, the marked examples are not among the open rows."""
        before, self._resting = self._resting, self._resting | marked
        try:
            yield
        finally:
            self._resting = before

    def forward(self, batch: Batch, delta: Tensor) -> Tensor:
        return self.classifier.decided(self.adapter(batch, delta))

    def cross_entropy(self, logits: Tensor, rows: Tensor) -> Tensor:
        return cross_entropy(logits, self.labels[rows])

    def tempered_cross_entropy(self, logits: Tensor, rows: Tensor) -> Tensor:
        """At a temperature that gives the clean logits a fixed spread, so that the softmax never saturates."""
        return cross_entropy(logits * (2 / self.spread[rows, None]), self.labels[rows])

    def probe(self, rows: Tensor, loss: Loss | None = None, targets: Tensor | None = None) -> Probe:
        """For an attack on `rows`. It raises `loss`, or else the margin: to each row's target, or to any class."""
        batch, labels = self.batch.select(rows), self.labels[rows]
        # An attack goes a little past the boundary, so that rounding in another batch cannot undo its success.
        slack, gap = 1e-4 * self.spread[rows], self.gap[rows]
        if targets is not None:
            target_gap = torch.maximum(at_label(self.clean[rows], labels) - at_label(self.clean[rows], targets), gap)
        held: list[Batch] = [batch]

        def probe(delta: Tensor, active: Tensor) -> tuple[Tensor, Tensor]:
            if len(active) != len(held[0]):
                held[0] = batch.select(active)
            logits = self.forward(held[0], delta)
            lead = margin(logits, held[0].labels)
            score = (lead.detach() - slack[active]) / gap[active]
            if targets is None:
                return (lead / gap[active] if loss is None else loss(logits, rows[active])), score
            aimed = (at_label(logits, targets[active]) - at_label(logits, held[0].labels)) / target_gap[active]
            return aimed, torch.where(lead > 0, score, aimed.detach().clamp(max=0))

        return probe

    def check_gradients(self) -> None:
        """Find the unbroken examples on which gradients cannot be trusted."""
        if len(rows := self.open_rows()) == 0:
            return
        self.misled[rows] = wrong = self._contradicted(rows)
        # A kink near the point that was tried contradicts a true gradient too. So a rare contradiction has to recur.
        if 0 < len(few := rows[wrong]) <= RARE * len(rows):
            self.misled[few] = self._contradicted(few.repeat(RECHECKS)).view(RECHECKS, -1).any(0)
        if self.domain.continuous and len(rows := rows[self.score[rows] > -0.5]):
            probe, everyone = self.probe(rows), torch.arange(len(rows), device=rows.device)
            self.saturated[rows] = on_a_plateau(
                lambda delta: probe(delta, everyone)[0],
                self.domain.select(rows),
                self.delta[rows],
                eps=self.eps,
                norm=self.norm,
            )

    def _contradicted(self, rows: Tensor) -> Tensor:
        batch, domain = self.batch.select(rows), self.domain.select(rows)
        return check_gradients(
            lambda delta, some: self.forward(batch.select(some), delta), domain, eps=self.eps, norm=self.norm
        ).wrong

    @torch.no_grad()
    def record(self, rows: Tensor, found: Found) -> Tensor:
        """`offer`, for the δ that an attack found. Each is projected onto the threat model once more."""
        ball, batch = self.domain.select(rows).ball(self.eps, self.norm), self.batch.select(rows)
        delta = ball.snap(ball.project(found.delta.nan_to_num(0.0)))
        if (inputs := self.threat.applied(batch, delta)) is not None:
            score, winners = self._offer(rows, inputs)
        else:
            logits = self.classifier.decided(self.adapter.confirm(batch, delta, self.eps))
            winners = self._keep(rows, logits, score := self.scored(rows, logits))
        self.delta[rows[winners]] = delta[winners]
        self.tried[rows], self.sloped[rows[found.sloped]] = True, True
        return score

    def doubts(self, attacks: list[str]) -> dict[str, Tensor]:
        if "gradients" not in self.classifier.offers or attacks in ([], ["validation"]):
            return super().doubts(attacks)
        if "auto" not in attacks:
            self.check_gradients()
        by_gradients = self.tried & self.correct & ~self.proved & bool({"auto", "pgd", "fgsm"} & {*attacks})
        return {
            "flat": by_gradients & ~self.sloped,
            "misled": self.misled,
            "saturated": self.saturated,
            "searched_out": self.searched_out & self.domain.continuous,
        }
