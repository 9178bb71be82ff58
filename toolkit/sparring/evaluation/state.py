"""The state of the attack on one batch: each example's worst input so far, and whether it is broken or proved."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from sparring.core.batches import Batch
from sparring.evaluation.classifier import Classifier, Inputs
from sparring.evaluation.threat import Threat
from sparring.evaluation.verdicts import check_consistent
from sparring.methods.losses import margin


class AttackState:
    """Attacks hand their candidates to `offer`, and verifiers their proofs to `prove`.

    A score is the best wrong class's lead, as a share of the clean margin: -1 at the clean input, and above 0 once the
    example is broken. So no attack depends on the scale of the logits.
    """

    def __init__(self, classifier: Classifier, threat: Threat, batch: Batch, clean: Tensor) -> None:
        self.classifier, self.threat, self.batch, self.labels = classifier, threat, batch, batch.labels
        self.eps, self.clean, self.logits = threat.eps, clean, clean.clone()
        self.worst: Inputs = dict(batch.inputs)
        self.correct = clean.argmax(1) == self.labels
        self.unbroken = self.correct.clone()
        self.movable = threat.touches(batch)
        self.proved = self.correct & ~self.movable
        self.refused = torch.zeros_like(self.correct)  # An attack proposed what the threat does not allow.
        self.queries = torch.zeros_like(self.labels)  # Inputs that a search has had scored.
        self.spread = clean.std(1).clamp(min=1e-12)
        self.gap = torch.maximum(margin(clean, self.labels).abs(), 1e-6 * self.spread)
        self.score = margin(clean, self.labels) / self.gap
        self.goal = 0.0  # The score at which `pgd` and `fgsm` stop.

    def open_rows(self) -> Tensor:
        """The examples that are worth attacking."""
        return (self.unbroken & ~self.proved).nonzero()[:, 0]

    def candidates(self, rows: Tensor, inputs: Inputs) -> Batch:
        batch = self.batch.select(rows)
        return replace(batch, inputs=batch.inputs | inputs)

    def scored(self, rows: Tensor, logits: Tensor) -> Tensor:
        wrong = (logits.argmax(1) != self.labels[rows]) | logits.isnan().any(1)
        score = (margin(logits, self.labels[rows]) / self.gap[rows]).nan_to_num(1.0)
        return torch.where(wrong, score.clamp(min=1e-30), score.clamp(max=0))

    @torch.no_grad()
    def offer(self, rows: Tensor, inputs: Inputs) -> Tensor:
        """Check candidates, keep each that is its example's worst, and return their scores. `rows` may repeat.

        Nothing that an attack claims is taken on trust: the threat must allow a candidate, and the classifier scores
        it afresh. One that is not allowed scores -inf.
        """
        return self._offer(rows, inputs)[0]

    def _offer(self, rows: Tensor, inputs: Inputs) -> tuple[Tensor, Tensor]:
        after, logits = self.candidates(rows, inputs), self.clean[rows]
        allowed = self.threat.allows(self.batch.select(rows), after)
        self.refused[rows[~allowed]] = True
        if allowed.any():
            logits[allowed] = self.classifier.logits(after if allowed.all() else after.select(allowed.nonzero()[:, 0]))
        score = self.scored(rows, logits).masked_fill(~allowed, -torch.inf)
        winners = self._keep(rows, logits, score)
        for name, values in inputs.items():
            if self.worst[name] is self.batch.inputs[name]:
                self.worst[name] = self.worst[name].clone()
            self.worst[name][rows[winners]] = values[winners]
        return score, winners

    def _keep(self, rows: Tensor, logits: Tensor, score: Tensor) -> Tensor:
        """Returns the positions of the candidates that are their examples' new worst."""
        best = self.score.scatter_reduce(0, rows, score, "amax")
        position = torch.arange(len(rows), device=rows.device)
        claims = torch.where((score == best[rows]) & (score > self.score[rows]), position, -1)
        winners = torch.full_like(self.labels, -1).scatter_reduce(0, rows, claims, "amax")
        winners = winners[winners >= 0]
        self.score, self.logits[rows[winners]] = best, logits[winners]
        self.unbroken[rows[score > 0]] = False
        check_consistent(self.unbroken, self.proved)
        return winners

    def prove(self, rows: Tensor) -> None:
        """Record that no allowed input breaks these examples."""
        self.proved[rows] = True
        check_consistent(self.unbroken, self.proved)

    def doubts(self, attacks: list[str]) -> dict[str, Tensor]:
        """Signs that these attacks were misled, by the names of their columns in `Verdicts`."""
        return dict.fromkeys(("flat", "misled", "saturated", "searched_out"), torch.zeros_like(self.correct))


Step = Callable[[AttackState], object]
"""An attack as the evaluator runs it."""
