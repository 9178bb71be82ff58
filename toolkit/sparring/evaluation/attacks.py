"""The attacks on networks. Each works on the examples of a `GradientState` that are still unbroken."""

from collections.abc import Callable
from dataclasses import replace
from functools import singledispatch

import torch
from torch import Tensor

from sparring.adversary.adapter import Adapter, TensorAdapter
from sparring.adversary.balls import Norm
from sparring.adversary.gradients import input_gradient
from sparring.adversary.pgd import FGSM, PGD
from sparring.adversary.search import Found, apgd, random_search
from sparring.evaluation.gradient_state import GradientState, Loss
from sparring.evaluation.networks import BallThreat, Network, TensorNetwork, TensorThreat
from sparring.evaluation.reference import autoattack
from sparring.evaluation.subject import Subject
from sparring.evaluation.warnings import NO_GRADIENTS
from sparring.methods.losses import margin, without_label

TARGETS = 9
NEAR = -0.25  # A short attack got three quarters of the way to the boundary, so a long one may get there.
HOPELESS = -0.6  # Three steps got less than 40% of the way.
AUDIT_SHARE = 0.05
AGREEMENT, SURPRISE = 0.1, 0.04  # Between two attacks, as shares of the way that the first had left to go.
ENUMERATED = 1_000_000  # Candidates for up to 2,048 examples, in a domain with whole numbers or categories.
BRINK, RESTARTS = -0.03, 8  # So close to the boundary that another local optimum may lie beyond it.


def _apgd(
    state: GradientState,
    rows: Tensor,
    steps: int,
    *,
    loss: Loss | None = None,
    targets: Tensor | None = None,
    random_start: bool = False,
    hopeless: float = -torch.inf,
) -> Tensor:
    """APGD on some rows, which may repeat with different targets, a batch's worth at a time. Returns its scores."""
    scores = torch.full(rows.shape, -torch.inf, device=rows.device)
    for part in torch.arange(len(rows), device=rows.device).split(len(state.batch)):
        part = part[state.unbroken[rows[part]]]
        if len(part):
            domain = state.domain.select(rows[part])
            found = apgd(
                state.probe(rows[part], loss, None if targets is None else targets[part]),
                domain,
                eps=state.eps,
                norm=state.norm,
                steps=steps,
                start=domain.ball(state.eps, state.norm).uniform() if random_start else None,
                hopeless=hopeless,
            )
            state.record(rows[part], found)
            scores[part] = found.score
    return scores


def auto(state: GradientState) -> None:
    """Short gradient attacks on everything, long ones where those came close, then a search without gradients."""
    by_gradients(state)
    _gradient_free(state)


def by_gradients(state: GradientState) -> None:
    _untargeted(state)
    _targeted(state)
    _brink(state)
    state.check_gradients()
    _enumerate(state)


def auto_until_agreed(state: GradientState) -> None:
    """`auto` for smooth models, as in word embeddings, where attacks from any start end at the same score.

    Two short attacks that agree have found that score; a long one checks that near the boundary. The examples on which
    they differ, or whose gradients are in doubt, get the whole of `auto`. So do all the others,
    at any sign that the model is not smooth.
    """
    _untargeted(state)
    rows, targets, scores = _short_targeted(state)
    near = (scores > NEAR) & state.unbroken[rows]
    again = near | _sample(scores, ~near & state.unbroken[rows], least=2)
    first, rows = scores[again], rows[again]
    gain = _apgd(state, rows, 10, targets=targets[again], random_start=True) - first
    closest = state.unbroken[rows] & (first > NEAR / 2)
    gain[closest] = gain[closest].maximum(
        _apgd(state, rows[closest], 100, targets=targets[again][closest], random_start=True) - first[closest]
    )
    state.check_gradients()
    smooth = not (gain.abs() > (-SURPRISE * first).clamp(min=0.01)).any()
    settled = state.sloped & ~state.misled & ~state.saturated & smooth
    settled[rows[gain.abs() > -AGREEMENT * first]] = False
    with state.leaving_alone(settled):
        if len(state.open_rows()):
            auto(state)


def _untargeted(state: GradientState) -> None:
    if state.clean.shape[1] > 2:  # With two classes, cross-entropy and the margin have the same gradient direction.
        _apgd(state, state.open_rows(), 10, loss=state.tempered_cross_entropy, hopeless=HOPELESS)


def _short_targeted(state: GradientState) -> tuple[Tensor, Tensor, Tensor]:
    """The open rows, the likeliest wrong classes of each, and a short attack's scores on those. All are [rank, row]."""
    rows, count = state.open_rows(), min(TARGETS, state.clean.shape[1] - 1)
    targets = without_label(state.clean[rows], state.labels[rows]).topk(count).indices.T
    rows = rows.expand_as(targets)
    scores = _apgd(state, rows.flatten(), 10, targets=targets.flatten(), hopeless=HOPELESS)
    return rows, targets, scores.view_as(targets)


def _sample(scores: Tensor, far: Tensor, least: int) -> Tensor:
    """Marks the best target of a few rows whose targets are all `far`."""
    sample, rows = torch.zeros_like(far), far.all(0).nonzero()[:, 0]
    rows = rows[torch.randperm(len(rows), device=rows.device)[: max(least, round(AUDIT_SHARE * len(rows)))]]
    sample[scores[:, rows].argmax(0), rows] = True
    return sample


def _targeted(state: GradientState) -> None:
    rows, targets, scores = _short_targeted(state)

    def attack(pairs: Tensor, steps: int) -> Tensor:
        return _apgd(state, rows[pairs], steps, targets=targets[pairs], random_start=True)

    near = scores > NEAR
    surprising = bool(((attack(near, 100) > 0) & (scores[near] < 0.7 * NEAR)).any())
    # Giving up on the others assumes that short attacks are a fair guide. Test that on a sample, at its best targets.
    rest = ~near & state.unbroken[rows]
    sample = _sample(scores, rest, least=4)
    if surprising or (attack(sample, 100) > 0).any():
        attack(rest, 50)


def _brink(state: GradientState) -> None:
    rows = state.open_rows()
    rows = rows[state.score[rows] > BRINK].repeat(RESTARTS)
    rivals = without_label(state.logits[rows], state.labels[rows]).argmax(1)
    _apgd(state, rows, 30, targets=rivals, random_start=True)


def _enumerate(state: GradientState) -> None:
    """Try every choice of the discrete parts of an input, nearest the boundary first, while the effort lasts."""
    rows, left, size = state.open_rows(), ENUMERATED * max(1, len(state.batch) // 2048), 1
    if state.domain.continuous:
        return
    rows = rows[state.score[rows].argsort(descending=True, stable=True)]
    while len(rows) and left > 0:
        some, rows = rows[:size], rows[size:]
        probe, best = state.probe(some), state.delta[some].requires_grad_()
        with torch.enable_grad():
            gradient = input_gradient(probe(best, torch.arange(len(some), device=some.device))[0], best)
        choices = state.domain.select(some).choices(state.eps, state.norm, best.detach(), gradient)
        if choices is None:  # There are too many: for so many rows at once, or for this row.
            if size == 1:
                left -= ENUMERATED // 8
            else:
                rows, size = torch.cat([some, rows]), max(1, size // 4)
            continue
        found = Found.nothing(state.domain.select(some))
        for owners, delta in choices.chunks():
            scores = margin(state.forward(state.batch.select(some[owners]), delta), state.labels[some[owners]])
            top = found.score.scatter_reduce(0, owners, scores, "amax")
            winners = (scores == top[owners]).nonzero()[:, 0]
            last = torch.full_like(some, -1).scatter_reduce(0, owners[winners], winners, "amax")
            found.offer((last >= 0).nonzero()[:, 0], delta[last[last >= 0]], scores[last[last >= 0]])
        state.record(some, found)
        state.exhausted[some] = choices.complete
        left -= choices.count
        size = max(1, min(4 * size, choices.room * len(some) // (2 * choices.count)))
        if not choices.complete:
            rows = rows[state.score[rows] > HOPELESS]


def _gradient_free(state: GradientState) -> None:
    """A short search everywhere. It goes on where it beats the gradients, which is the sign that they mislead."""
    rows, reached = state.open_rows(), state.score.clone()
    rows = rows[~state.exhausted[rows]]
    start, before = None, torch.full(rows.shape, -torch.inf, device=rows.device)
    for queries in range(100), range(100, 1000), range(1000, 5000):
        if len(rows) == 0:
            return
        domain = state.domain.select(rows)
        found = random_search(state.probe(rows), domain, eps=state.eps, norm=state.norm, queries=queries, start=start)
        score = state.record(rows, found)
        state.searched_out[rows] = score > 0
        ahead = (score > reached[rows] + 1e-3) | ~state.sloped[rows] | state.misled[rows]
        close = (reached[rows] > NEAR) & (not domain.continuous)
        gaining = (score > before + 1e-3) | ((score > 0).any() & domain.continuous)
        more = state.unbroken[rows] & gaining & (ahead | (close & (start is None)))
        rows, start, before = rows[more], found.delta[more], score[more]


def fixed_steps(state: GradientState, adversary: PGD | None = None) -> None:
    """PGD on the cross-entropy, as published tables have it: by default 20 steps of ε/4 from a uniform start."""
    adversary = adversary or PGD(state.eps, steps=20, step_size=state.eps / 4, start="uniform")
    adversary = adversary.scaled(state.eps / float(adversary.eps) if adversary.eps else 0.0)
    if len(rows := state.movable.nonzero()[:, 0] if state.goal else state.open_rows()):
        domain = state.domain.select(rows)
        found = apgd(
            state.probe(rows, state.cross_entropy),
            domain,
            eps=state.eps,
            norm=state.norm,
            steps=adversary.steps,
            step_size=float(adversary.stride),
            start=adversary.begin(domain.ball(state.eps, state.norm)),
            goal=state.goal,
        )
        state.record(rows, found)


def deepen(state: GradientState) -> None:
    """Push every example as far as it goes, broken or not.

    The other attacks stop at the boundary, which would flatter a measure of ranking such as average precision.
    """
    if len(rows := state.movable.nonzero()[:, 0]):
        domain = state.domain.select(rows)
        found = apgd(state.probe(rows), domain, eps=state.eps, norm=state.norm, steps=20, goal=torch.inf)
        state.record(rows, found)


def validation(state: GradientState) -> None:
    """On the margin: cross-entropy would favour the epochs that mask their gradients."""
    _apgd(state, state.open_rows(), 10, hopeless=HOPELESS)


def search_only(state: GradientState) -> None:
    """The whole search without gradients on every example, for a model that has none."""
    if len(rows := state.open_rows()):
        probe, domain = state.probe(rows), state.domain.select(rows)
        state.record(rows, random_search(probe, domain, eps=state.eps, norm=state.norm, queries=range(5000)))


ATTACKS: dict[str, Callable[..., object]] = {
    "auto": auto,
    "pgd": fixed_steps,
    "fgsm": lambda state: fixed_steps(state, FGSM(state.eps)),
    "autoattack": autoattack,
    "validation": validation,
    "deepen": deepen,
}


@singledispatch
def subject_of(adapter: Adapter, eps: float, norm: Norm) -> Subject:
    """A network under its adapter's domain. An adapter whose δ stands for concrete inputs registers its own."""
    threat = BallThreat(adapter=adapter, eps=eps, norm=norm)
    return Subject(classifier=Network(adapter), threat=threat, attacks=ATTACKS, begin=GradientState)


@subject_of.register
def _(adapter: TensorAdapter, eps: float, norm: Norm) -> Subject:
    threat = TensorThreat(adapter=adapter, eps=eps, norm=norm)
    return Subject(classifier=TensorNetwork(adapter), threat=threat, attacks=ATTACKS, begin=GradientState)


def without_gradients(subject: Subject) -> Subject:
    subject.classifier.offers = frozenset()
    return replace(subject, attacks={"auto": search_only}, caveats=[*subject.caveats, NO_GRADIENTS])
