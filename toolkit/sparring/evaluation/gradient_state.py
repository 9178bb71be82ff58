"""The attack's state for a network: it also holds each example's δ, and what is known of its gradients."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from sparring.adversary.calling import own_failures
from sparring.adversary.gradient_check import check_gradients, on_a_plateau
from sparring.adversary.search import Found, Probe, Probed, averaged
from sparring.core.batches import Batch
from sparring.evaluation.classifier import GUIDING_DRAWS, Classifier
from sparring.evaluation.networks import BallThreat
from sparring.evaluation.state import AttackState, Doubts
from sparring.methods.losses import at_label, cross_entropy, margin

RARE = 0.05  # Where no more than this share of the gradients fail their check,
RECHECKS = 3  # each has to fail again at one of so many other points.

Loss = Callable[[Tensor, Tensor], Tensor]
"""Maps logits, and the batch rows that they belong to, to one loss each."""


class GradientState(AttackState):
    threat: BallThreat

    SHARED = (*AttackState.SHARED, "delta")

    def __init__(self, classifier: Classifier, threat: BallThreat, batch: Batch, clean: Tensor) -> None:
        super().__init__(classifier, threat, batch, clean)
        self.adapter = threat.adapter
        self.norm = threat.norm
        self.domain = threat.adapter.domain(batch)
        self.delta = torch.zeros_like(self.domain.origin, dtype=torch.float32)
        self.tried = torch.zeros_like(self.unbroken)  # Some attack has worked on it.
        self.sloped = torch.zeros_like(self.unbroken)  # Some gradient was not zero.
        self.misled = torch.zeros_like(self.unbroken)  # The gradient failed its check.
        self.saturated = torch.zeros_like(self.unbroken)  # The gradient attacks ended on a plateau.
        self.searched_out = torch.zeros_like(self.unbroken)  # Broken by the gradient-free search alone.
        self._resting = torch.zeros_like(self.unbroken)

    def open_rows(self) -> Tensor:
        return (self.unbroken & ~self.proved & ~self._resting).nonzero()[:, 0]

    @contextmanager
    def leaving_alone(self, marked: Tensor) -> Iterator[None]:
        """Within this block, the marked examples are not among the open rows."""
        before = self._resting
        self._resting = before | marked
        try:
            yield
        finally:
            self._resting = before

    def forward(self, batch: Batch, delta: Tensor) -> Tensor:
        with own_failures():
            scores = self.adapter(batch, delta)
        return self.classifier.decided(scores)

    def cross_entropy(self, logits: Tensor, rows: Tensor) -> Tensor:
        return cross_entropy(logits, self.labels[rows])

    def tempered_cross_entropy(self, logits: Tensor, rows: Tensor) -> Tensor:
        """At a temperature that gives the clean logits a fixed spread, so that the softmax never saturates."""
        return cross_entropy(logits * (2 / self.spread[rows, None]), self.labels[rows])

    def probe(self, rows: Tensor, loss: Loss | None = None, targets: Tensor | None = None) -> Probe:
        """For an attack on `rows`. It raises `loss`, or else the margin: to each row's target, or to any class."""
        whole = self.batch.select(rows)
        batch = whole
        gap = self.gap[rows]
        # An attack goes a little past the boundary, so that rounding in another batch cannot undo its success.
        slack = 1e-4 * self.spread[rows]
        if targets is not None:
            clean = self.from_boundary(rows, self.clean[rows])
            target_gap = torch.maximum(at_label(clean, whole.labels) - at_label(clean, targets), gap)

        def probe(delta: Tensor, active: Tensor) -> Probed:
            nonlocal batch
            if len(active) != len(batch):
                batch = whole.select(active)
            if self.limit is None:
                self.queries.index_add_(0, rows[active], torch.ones_like(active))
            elif not self.granted(rows[active]).all():
                unasked = torch.full(active.shape, -torch.inf, device=active.device)
                return Probed(unasked, unasked)
            logits = self.from_boundary(rows[active], self.forward(batch, delta))
            lead = margin(logits, batch.labels)
            score = (lead.detach() - slack[active]) / gap[active]
            if targets is None:
                return Probed(lead / gap[active] if loss is None else loss(logits, rows[active]), score)
            aimed = (at_label(logits, targets[active]) - at_label(logits, batch.labels)) / target_gap[active]
            return Probed(aimed, torch.where(lead > 0, score, aimed.detach().clamp(max=0)))

        return averaged(probe, GUIDING_DRAWS) if self.classifier.is_random else probe

    def check_gradients(self) -> None:
        """Find the unbroken examples on which gradients cannot be trusted."""
        rows = self.open_rows()
        if len(rows) == 0 or self.classifier.is_random:  # A random model's finite differences are noise.
            return
        wrong = self._contradicted(rows)
        self.misled[rows] = wrong
        # A kink near the point that was tried contradicts a true gradient too. So a rare contradiction has to recur.
        few = rows[wrong]
        if 0 < len(few) <= RARE * len(rows):
            self.misled[few] = self._contradicted(few.repeat(RECHECKS)).view(RECHECKS, -1).any(0)
        past_halfway = rows[self.score[rows] > -0.5]
        if self.domain.continuous and len(past_halfway):
            self.saturated[past_halfway] = self._on_a_plateau(past_halfway)

    def _contradicted(self, rows: Tensor) -> Tensor:
        batch = self.batch.select(rows)

        def logits_at(delta: Tensor, some: Tensor) -> Tensor:
            return self.forward(batch.select(some), delta)

        return check_gradients(logits_at, self.domain.select(rows), eps=self.eps, norm=self.norm).wrong

    def _on_a_plateau(self, rows: Tensor) -> Tensor:
        probe = self.probe(rows)
        everyone = torch.arange(len(rows), device=rows.device)

        def lead_at(delta: Tensor) -> Tensor:
            return probe(delta, everyone).loss

        return on_a_plateau(lead_at, self.domain.select(rows), self.delta[rows], eps=self.eps, norm=self.norm)

    @torch.no_grad()
    def record(self, rows: Tensor, found: Found) -> Tensor:
        """`offer`, for the δ that an attack found. Each is projected onto the threat model once more."""
        ball = self.domain.select(rows).ball(self.eps, self.norm)
        delta = ball.snap(ball.project(found.delta.nan_to_num(0.0)))
        batch = self.batch.select(rows)
        inputs = self.threat.applied(batch, delta)
        if inputs is not None:
            scores, winners = self._offer(rows, inputs)
        else:
            logits = self.classifier.confirmed(lambda: self._logits_at(batch, delta))
            scores = self.scored(rows, logits)
            winners = self._keep(rows, logits, scores)
        self.delta[rows[winners]] = delta[winners]
        self.tried[rows] = True
        self.sloped[rows[found.sloped]] = True
        return scores

    def _logits_at(self, batch: Batch, delta: Tensor) -> Tensor:
        return self.classifier.decided(self.adapter.confirm(batch, delta, self.eps))

    def logits_at_worst(self) -> Tensor:
        changed_inputs = any(self.worst[name] is not clean for name, clean in self.batch.inputs.items())
        return super().logits_at_worst() if changed_inputs else self._logits_at(self.batch, self.delta)

    def doubts(self, attacks: list[str]) -> Doubts:
        if "gradients" not in self.classifier.offers or attacks in ([], ["validation"]):
            return super().doubts(attacks)
        if "auto" not in attacks:
            self.check_gradients()
        followed_gradients = bool({"auto", "pgd", "fgsm"} & {*attacks})
        attacked = self.tried & self.correct & ~self.proved
        return Doubts(
            flat=attacked & ~self.sloped & followed_gradients,
            misled=self.misled,
            saturated=self.saturated,
            searched_out=self.searched_out & self.domain.continuous,
        )
