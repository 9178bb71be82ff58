"""The state of the attack on one batch: each example's worst input so far, and which examples still stand."""

from collections.abc import Callable

import torch
from torch import Tensor

from sparring.adversary.adapter import Adapter
from sparring.adversary.balls import Norm
from sparring.adversary.gradient_check import check_gradients, on_a_plateau
from sparring.adversary.search import Found, Probe
from sparring.core.batches import Batch
from sparring.methods.losses import at_label, cross_entropy, margin

Loss = Callable[[Tensor, Tensor], Tensor]
"""Maps logits, and the batch rows that they belong to, to one loss each."""


class AttackState:
    """Scores are margins as a share of the clean margin, so no attack depends on the scale of the logits."""

    def __init__(self, adapter: Adapter, batch: Batch, clean: Tensor, eps: float, norm: Norm) -> None:
        self.adapter, self.batch, self.labels, self.eps, self.norm = adapter, batch, batch.labels, eps, norm
        self.domain = adapter.domain(batch)
        self.clean, self.logits = clean, clean.clone()
        self.delta = torch.zeros_like(self.domain.origin, dtype=torch.float32)
        self.unbroken = clean.argmax(1) == self.labels
        self.movable = self.domain.movable(eps) & bool(eps > 0)
        self.spread = clean.std(1).clamp(min=1e-12)
        self.gap = torch.maximum(margin(clean, self.labels).abs(), 1e-6 * self.spread)
        self.score = margin(clean, self.labels) / self.gap
        self.goal = 0.0  # The score at which `pgd` and `fgsm` stop.
        self.sloped = torch.zeros_like(self.unbroken)  # Some gradient was not zero.
        self.misled = torch.zeros_like(self.unbroken)  # The gradient failed its check.
        self.saturated = torch.zeros_like(self.unbroken)  # The gradient attacks ended on a plateau.
        self.exhausted = torch.zeros_like(self.unbroken)  # Every allowed input was tried.
        self.searched_out = torch.zeros_like(self.unbroken)  # Broken by the gradient-free search alone.

    def open_rows(self) -> Tensor:
        """The examples that are worth attacking."""
        return (self.unbroken & self.movable).nonzero()[:, 0]

    def cross_entropy(self, logits: Tensor, rows: Tensor) -> Tensor:
        return cross_entropy(logits, self.labels[rows])

    def tempered_cross_entropy(self, logits: Tensor, rows: Tensor) -> Tensor:
        """At a temperature that gives the clean logits a fixed spread, so that the softmax never saturates."""
        return cross_entropy(logits * (2 / self.spread[rows, None]), self.labels[rows])

    def probe(self, rows: Tensor, loss: Loss | None = None, targets: Tensor | None = None) -> Probe:
        """For an attack on `rows`. It climbs `loss`, or else the margin: to each row's target, or to any class."""
        batch, labels = self.batch.select(rows), self.labels[rows]
        # An attack goes a little past the boundary, so that rounding in another batch cannot undo its success.
        slack, gap = 1e-4 * self.spread[rows], self.gap[rows]
        if targets is not None:
            target_gap = torch.maximum(at_label(self.clean[rows], labels) - at_label(self.clean[rows], targets), gap)
        held: list[Batch] = [batch]

        def probe(delta: Tensor, active: Tensor) -> tuple[Tensor, Tensor]:
            if len(active) != len(held[0]):
                held[0] = batch.select(active)
            logits = self.adapter(held[0], delta)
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
        batch, domain = self.batch.select(rows), self.domain.select(rows)
        self.misled[rows] = check_gradients(
            lambda delta, some: self.adapter(batch.select(some), delta), domain, eps=self.eps, norm=self.norm
        ).wrong
        if domain.continuous and len(rows := rows[self.score[rows] > -0.5]):
            probe, everyone = self.probe(rows), torch.arange(len(rows), device=rows.device)
            self.saturated[rows] = on_a_plateau(
                lambda delta: probe(delta, everyone)[0],
                self.domain.select(rows),
                self.delta[rows],
                eps=self.eps,
                norm=self.norm,
            )

    @torch.no_grad()
    def record(self, rows: Tensor, found: Found) -> Tensor:
        """Check what an attack found, keep it where it is an example's worst, and return the checked scores.

        Each point is projected onto the threat model once more and classified afresh, so nothing that an attack
        claims is taken on trust. `rows` may repeat.
        """
        ball = self.domain.select(rows).ball(self.eps, self.norm)
        delta = ball.snap(ball.project(found.delta.nan_to_num(0.0)))
        logits = self.adapter.confirm(self.batch.select(rows), delta, self.eps)
        wrong = (logits.argmax(1) != self.labels[rows]) | logits.isnan().any(1)
        score = (margin(logits, self.labels[rows]) / self.gap[rows]).nan_to_num(1.0)
        score = torch.where(wrong, score.clamp(min=1e-30), score.clamp(max=0))
        best = self.score.scatter_reduce(0, rows, score, "amax")
        position = torch.arange(len(rows), device=rows.device)
        claims = torch.where((score == best[rows]) & (score > self.score[rows]), position, -1)
        winners = torch.full_like(self.labels, -1).scatter_reduce(0, rows, claims, "amax")
        winners = winners[winners >= 0]
        self.score, self.delta[rows[winners]], self.logits[rows[winners]] = best, delta[winners], logits[winners]
        self.unbroken[rows[wrong]] = False
        self.sloped[rows[found.sloped]] = True
        return score
