"""A smoothed classifier as the subject: its votes give the clean figure, confirm each evasion, and prove."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sparring.adversary.adapter import TensorAdapter
from sparring.adversary.balls import Norm, where_example
from sparring.adversary.gradients import input_gradient
from sparring.core.batches import Batch
from sparring.core.errors import require
from sparring.core.examples import digests_of
from sparring.evaluation.attacks import subject_of
from sparring.evaluation.cost import FORWARD_PASSES
from sparring.evaluation.networks import TensorNetwork, TensorThreat
from sparring.evaluation.randomness import steadiness
from sparring.evaluation.state import AttackState
from sparring.evaluation.subject import Subject, Verifier
from sparring.evaluation.warnings import Caveat
from sparring.methods.losses import at_label, margin, without_label
from sparring.proofs.smoothing import ABSTAINS, CHOOSING_DRAWS, Smoothing, Vote

STEPS = 20
DRAWS_PER_STEP = 16
BLIND_DRAWS_PER_STEP = 256  # Without gradients.
LEAST_ROWS = 4
CLEAR_MAJORITY = 0.6
VALIDATION_DRAWS = 4
REMEMBERED = 20_000  # Votes. The clean figure, the proof and each budget of the curve ask for the same ones.
NO_CHEAPEST = (
    "cheapest cannot be combined with smooth, where each try takes a whole vote. The evidence has each example's "
    "proved `radius` instead."
)


class SmoothedNetwork(TensorNetwork):
    """Its logits are the logarithms of the shares of the votes. An abstention loses to the likeliest wrong class."""

    def __init__(self, adapter: TensorAdapter, smoothing: Smoothing) -> None:
        super().__init__(adapter)
        self.smoothing = smoothing
        self._votes: dict[int, Vote] = {}
        self._voted_by = self.decision

    def votes(self, batch: Batch) -> list[Vote]:
        if len(self._votes) > REMEMBERED or self._voted_by != self.decision:
            self._votes.clear()
            self._voted_by = self.decision
        x = batch.inputs["x"]
        digests = digests_of({"x": x.detach()}).tolist()
        for row, digest in enumerate(digests):
            if digest not in self._votes:
                self._votes[digest] = self.smoothing.vote(self.of_network, x[row : row + 1])
        return [self._votes[digest] for digest in digests]

    def of_network(self, x: Tensor) -> Tensor:
        """The logits of the network that votes, whose own threshold decides each vote."""
        return self.decided(super().scores(Batch({"x": x}, x.new_empty(len(x)))))

    def scores(self, batch: Batch) -> Tensor:
        return self.smoothing.log_shares(self.votes(batch)).to(batch.labels.device)

    def logits_of_one_call(self, batch: Batch) -> Tensor:
        logits = self.scores(batch)
        labels = batch.labels.clamp(0, logits.shape[1] - 1)  # The evaluator names a label that is out of range.
        abstains = torch.tensor([vote.answer == ABSTAINS for vote in self.votes(batch)], device=labels.device)
        rival = without_label(logits, labels).argmax(1, keepdim=True)
        ahead = torch.maximum(at_label(logits, labels)[:, None] + 1e-3, logits.gather(1, rival))
        return where_example(abstains, logits.scatter(1, rival, ahead), logits)

    def logits(self, batch: Batch) -> Tensor:
        """What guides a user's attack: the mean probabilities of a few fresh draws, which have a gradient."""
        x = batch.inputs["x"]
        drawn = [self.of_network(self.smoothing.noisy(x)) for _ in range(DRAWS_PER_STEP)]
        return torch.stack(drawn).log_softmax(2).logsumexp(0) - math.log(DRAWS_PER_STEP)

    def probabilities(self, batch: Batch) -> np.ndarray:
        """For setting a threshold: the network's, in the draw whose positive class a clear majority stays below."""
        rows = []
        for x in batch.inputs["x"]:
            noisy = Batch({"x": self.smoothing.noisy(x.expand(CHOOSING_DRAWS, *x.shape))}, x.new_empty(CHOOSING_DRAWS))
            chances = super().scores(noisy).double().softmax(1)
            rows.append(chances[chances[:, self.decision.positive].argsort()[int(CLEAR_MAJORITY * CHOOSING_DRAWS)]])
        return torch.stack(rows).cpu().numpy()

    def chances(self, logits: Tensor, labels: Tensor) -> Tensor:
        return at_label(logits, labels).detach().cpu().double().exp()


class SmoothedState(AttackState):
    classifier: SmoothedNetwork
    threat: TensorThreat

    def _keep(self, rows: Tensor, logits: Tensor, scores: Tensor) -> Tensor:
        """Near the edge of a proved radius the majority is slim, and a count of the votes may miss it."""
        return super()._keep(rows, logits, scores.masked_fill(self.proved[rows], -torch.inf))


class SmoothingVerifier(Verifier):
    """An example is proved where its L2 radius holds the whole ball."""

    def screen(self, state: AttackState) -> None:
        assert isinstance(state, SmoothedState)
        require(state.limit is None, "smooth counts 1,100 votes or more for each image, so queries cannot be limited.")
        network = TensorNetwork(state.threat.adapter)
        require(
            not steadiness(network, state.batch, network.scores(state.batch), thoroughly=False).unsteady.any(),
            "smooth needs a network that gives each input one answer, whatever else is in its batch. This one draws "
            "random numbers, or uses batch statistics, even in eval mode.",
        )
        needed = l2_reach(state.eps, state.threat.norm, state.batch.inputs["x"][0].numel())
        state.prove((_radii(state) > needed * (1 + 1e-4)).nonzero()[:, 0])  # Past what `allows` takes for rounding.

    def columns(self, state: AttackState) -> dict[str, Tensor]:
        assert isinstance(state, SmoothedState)
        return {"radius": _radii(state)}


def _radii(state: SmoothedState) -> Tensor:
    """0 where the answer is wrong."""
    radii = [vote.radius for vote in state.classifier.votes(state.batch)]
    return torch.tensor(radii, device=state.labels.device) * state.correct


def l2_reach(eps: float, norm: str, elements: int) -> float:
    """The least L2 radius that holds the ball of that norm."""
    return eps * math.sqrt(elements) if norm == "linf" else eps


def over_noise(state: SmoothedState) -> None:
    """PGD on the share of wrong votes, with fresh noise at each step (Salman et al., 2019). A vote judges the end."""
    adapter = state.threat.adapter
    for rows in state.open_rows().split(max(LEAST_ROWS, len(state.batch) // DRAWS_PER_STEP)):
        if len(rows) == 0:
            return
        batch = state.batch.select(rows)
        ball = adapter.domain(batch).ball(state.eps, state.threat.norm)
        delta = ball.zeros()
        for step in range(STEPS):
            slope = _slope(state, rows, ball.origin + delta)
            delta = ball.project(ball.ascend(delta, slope, state.eps * 2 / (step + 3)))
        state.offer(rows, state.threat.applied(batch, delta))


def _slope(state: SmoothedState, rows: Tensor, x: Tensor) -> Tensor:
    """The direction in which more of the votes on `x` go wrong."""
    point = x.detach().requires_grad_("gradients" in state.classifier.offers)
    with torch.enable_grad():
        leads = _leads(state, rows, point + _noise(state, x))
        # A vote is a step in the lead. This softens it by the leads' own spread, so it has a slope at any scale.
        softened = functional.logsigmoid(2 * leads / leads.detach().std(0).clamp(min=1e-12))
        slope = input_gradient(softened.logsumexp(0), point).nan_to_num(0, 0, 0)
    flat = (slope == 0).reshape(len(x), -1).all(1).nonzero()[:, 0]
    for _ in range(BLIND_DRAWS_PER_STEP // DRAWS_PER_STEP if len(flat) else 0):
        noise = _noise(state, x[flat])  # Stein's lemma: the gradient of a mean over noise is that of lead × noise.
        leads = _leads(state, rows[flat], x[flat] + noise).nan_to_num(0, 0, 0)
        slope[flat] += torch.einsum("dn,dn...->n...", leads, noise)
    return slope


def _noise(state: SmoothedState, x: Tensor) -> Tensor:
    """[draws, *x.shape], in opposite pairs, which lowers the variance."""
    half = state.classifier.smoothing.sigma * torch.randn(DRAWS_PER_STEP // 2, *x.shape, device=x.device)
    return torch.cat([half, -half])


def _leads(state: SmoothedState, rows: Tensor, noisy: Tensor) -> Tensor:
    """Of the best wrong class in each draw, [draws, rows]."""
    state.queries[rows] += len(noisy)
    logits = state.classifier.of_network(noisy.flatten(0, 1))
    return margin(logits, state.labels[rows].repeat(len(noisy))).view(len(noisy), -1)


def smoothing_words(smoothing: Smoothing) -> str:
    return (
        f"The figures are those of the smoothed classifier, which counts {smoothing.draws:,} votes of the network "
        f"under Gaussian noise of σ = {smoothing.sigma:g}. An abstention counts as wrong. Each example's proof holds "
        f"at 99.9% confidence, and so many votes prove an L2 radius of at most {smoothing.radius(smoothing.draws):.3g}."
    )


def smoothed_subject(adapter: TensorAdapter, eps: float, norm: Norm, smoothing: Smoothing) -> Subject:
    return Subject(
        classifier=SmoothedNetwork(adapter, smoothing),
        threat=TensorThreat(adapter=adapter, eps=eps, norm=norm),
        attacks={"auto": over_noise},
        begin=SmoothedState,
        verifier=SmoothingVerifier(),
        why_no_cheapest=NO_CHEAPEST,
        caveats=[Caveat("smoothed", smoothing_words(smoothing))],
        effort=(2 * smoothing.draws + 3 * STEPS * DRAWS_PER_STEP) / FORWARD_PASSES["auto"],
    )


class _FewDraws(TensorAdapter):
    """The mean probabilities of another adapter over a few draws of noise."""

    def __init__(self, adapter: TensorAdapter, smoothing: Smoothing) -> None:
        super().__init__(adapter, adapter.bounds)
        self.smoothing = smoothing

    def forward(self, batch: Batch, delta: Tensor | None = None) -> Tensor:
        x = batch.inputs["x"]
        noisy = [replace(batch, inputs={"x": self.smoothing.noisy(x)}) for _ in range(VALIDATION_DRAWS)]
        return torch.stack([self.model(each, delta) for each in noisy]).log_softmax(2).logsumexp(0)


def roughly_smoothed(adapter: TensorAdapter, eps: float, norm: Norm, smoothing: Smoothing) -> Subject:
    """A stand-in that is cheap enough for choosing an epoch. No reported figure comes from it."""
    return subject_of(_FewDraws(adapter, smoothing), eps, norm)
