"""The attacks on networks. Each works on the examples of a `GradientState` that are still unbroken."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import singledispatch

import torch
from torch import Tensor

from sparring.adversary.adapter import Adapter, TensorAdapter
from sparring.adversary.balls import Norm
from sparring.adversary.domain import Choices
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
# Between two attacks, as shares of the way that the first had left to go:
AGREEMENT = 0.1  # within this, they agree on an example;
SURPRISE = 0.04  # beyond this on any example, the model is not smooth.
ENUMERATED = 1_000_000  # Candidates for up to 2,048 examples, in a domain with whole numbers or categories.
BRINK = -0.03  # So close to the boundary that another local optimum may lie beyond it.
RESTARTS = 8
QUERIES = (range(100), range(100, 1000), range(1000, 5000))  # The stages of the search without gradients.


@dataclass(frozen=True)
class Aimed:
    """Short attacks on the open rows, at the likeliest wrong classes of each. All three are [rank, row]."""

    rows: Tensor
    targets: Tensor
    scores: Tensor

    def again(self, state: GradientState, marked: Tensor, steps: int) -> Tensor:
        """The scores of the marked attacks, when they are made once more from a random start."""
        return _apgd(state, self.rows[marked], steps, targets=self.targets[marked], random_start=True)

    def sample(self, far: Tensor, least: int) -> Tensor:
        """Marks the best target of a few rows whose targets are all `far`."""
        rows = far.all(0).nonzero()[:, 0]
        count = max(least, round(AUDIT_SHARE * len(rows)))
        rows = rows[torch.randperm(len(rows), device=rows.device)[:count]]
        marked = torch.zeros_like(far)
        marked[self.scores[:, rows].argmax(0), rows] = True
        return marked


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
                goal=state.goal,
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
    they differ, or whose gradients are in doubt, get the whole of `auto`. So do all the others, at any sign that the
    model is not smooth.
    """
    _untargeted(state)
    short = _short_targeted(state)
    unbroken = state.unbroken[short.rows]
    near = (short.scores > NEAR) & unbroken
    chosen = near | short.sample(~near & unbroken, least=2)
    first = Aimed(short.rows[chosen], short.targets[chosen], short.scores[chosen])

    gain = short.again(state, chosen, 10) - first.scores
    closest = state.unbroken[first.rows] & (first.scores > NEAR / 2)
    gain[closest] = gain[closest].maximum(first.again(state, closest, 100) - first.scores[closest])
    state.check_gradients()

    way_left = -first.scores
    smooth = not (gain.abs() > (SURPRISE * way_left).clamp(min=0.01)).any()
    settled = state.sloped & ~state.misled & ~state.saturated & smooth
    settled[first.rows[gain.abs() > AGREEMENT * way_left]] = False
    with state.leaving_alone(settled):
        if len(state.open_rows()):
            auto(state)


def _untargeted(state: GradientState) -> None:
    if state.clean.shape[1] > 2:  # With two classes, cross-entropy and the margin have the same gradient direction.
        _apgd(state, state.open_rows(), 10, loss=state.tempered_cross_entropy, hopeless=HOPELESS)


def _short_targeted(state: GradientState) -> Aimed:
    rows = state.open_rows()
    count = min(TARGETS, state.clean.shape[1] - 1)
    targets = without_label(state.clean[rows], state.labels[rows]).topk(count).indices.T
    rows = rows.expand_as(targets)
    scores = _apgd(state, rows.flatten(), 10, targets=targets.flatten(), hopeless=HOPELESS)
    return Aimed(rows, targets, scores.view_as(targets))


def _targeted(state: GradientState) -> None:
    short = _short_targeted(state)
    near = short.scores > NEAR
    broken = short.again(state, near, 100) > 0
    barely_near = short.scores[near] < 0.7 * NEAR
    surprising = bool((broken & barely_near).any())
    # Giving up on the others assumes that short attacks are a fair guide. Test that on a sample, at its best targets.
    rest = ~near & state.unbroken[short.rows]
    sample = short.sample(rest, least=4)
    if surprising or (short.again(state, sample, 100) > 0).any():
        short.again(state, rest, 50)


def _brink(state: GradientState) -> None:
    rows = state.open_rows()
    rows = rows[state.score[rows] > BRINK].repeat(RESTARTS)
    rivals = without_label(state.logits[rows], state.labels[rows]).argmax(1)
    _apgd(state, rows, 30, targets=rivals, random_start=True)


def _enumerate(state: GradientState) -> None:
    """Try every choice of the discrete parts of an input, nearest the boundary first, while the effort lasts."""
    if state.domain.continuous:
        return
    rows = state.open_rows()
    rows = rows[state.score[rows].argsort(descending=True, stable=True)]
    effort_left = ENUMERATED * max(1, len(state.batch) // 2048)
    at_once = 1
    while len(rows) and effort_left > 0:
        some = rows[:at_once]
        choices = _choices(state, some)
        if choices is None and at_once > 1:  # There are too many for so many rows at once.
            at_once = max(1, at_once // 4)
            continue
        rows = rows[at_once:]
        if choices is None:  # There are too many for this row.
            effort_left -= ENUMERATED // 8
            continue
        state.record(some, _worst_choices(state, some, choices))
        state.exhausted[some] = choices.complete
        effort_left -= choices.count
        rows_that_fit = choices.room * len(some) // (2 * choices.count)
        at_once = max(1, min(4 * at_once, rows_that_fit))
        if not choices.complete:
            rows = rows[state.score[rows] > HOPELESS]


def _choices(state: GradientState, rows: Tensor) -> Choices | None:
    best = state.delta[rows].requires_grad_()
    with torch.enable_grad():
        losses = state.probe(rows)(best, torch.arange(len(rows), device=rows.device)).loss
        gradient = input_gradient(losses, best)
    return state.domain.select(rows).choices(state.eps, state.norm, best.detach(), gradient)


def _worst_choices(state: GradientState, rows: Tensor, choices: Choices) -> Found:
    found = Found.nothing(state.domain.select(rows))
    for owners, delta in choices.chunks():
        batch = state.batch.select(rows[owners])
        scores = margin(state.forward(batch, delta), batch.labels)
        top = found.score.scatter_reduce(0, owners, scores, "amax")
        winners = (scores == top[owners]).nonzero()[:, 0]
        winner_of = torch.full_like(rows, -1).scatter_reduce(0, owners[winners], winners, "amax")
        improved = (winner_of >= 0).nonzero()[:, 0]
        found.offer(improved, delta[winner_of[improved]], scores[winner_of[improved]])
    return found


def _gradient_free(state: GradientState) -> None:
    """A short search everywhere. It goes on where it beats the gradients, which is the sign that they mislead."""
    rows = state.open_rows()
    rows = rows[~state.exhausted[rows]]
    if state.classifier.is_random:  # The search would beat a true gradient by luck.
        rows = rows[~state.sloped[rows]]
    by_gradient = state.score.clone()
    start = None
    before = torch.full(rows.shape, -torch.inf, device=rows.device)
    for queries in QUERIES:
        if len(rows) == 0:
            return
        domain = state.domain.select(rows)
        found = random_search(
            state.probe(rows), domain, eps=state.eps, norm=state.norm, queries=queries, start=start, goal=state.goal
        )
        score = state.record(rows, found)
        state.searched_out[rows] = score > 0

        gradients_mislead = (score > by_gradient[rows] + 1e-3) | ~state.sloped[rows] | state.misled[rows]
        second_chance = (by_gradient[rows] > NEAR) & (not domain.continuous and start is None)
        gaining = (score > before + 1e-3) | ((score > 0).any() & domain.continuous)
        more = state.unbroken[rows] & gaining & (gradients_mislead | second_chance)
        rows = rows[more]
        start = found.delta[more]
        before = score[more]


def fixed_steps(state: GradientState, adversary: PGD | None = None) -> None:
    """PGD on the cross-entropy, as published tables have it: by default 20 steps of ε/4 from a uniform start."""
    adversary = adversary or PGD(state.eps, steps=20, step_size=state.eps / 4, start="uniform")
    adversary = adversary.scaled(state.eps / float(adversary.eps) if adversary.eps else 0.0)
    rows = state.rows_short_of_goal()
    if len(rows):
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

    The other attacks stop at the boundary. That would flatter a measure of ranking such as average precision, and a
    random model, which is right there half of the time.
    """
    rows = state.movable.nonzero()[:, 0]
    if len(rows) == 0:
        return
    is_random = state.classifier.is_random
    found = apgd(
        state.probe(rows),
        state.domain.select(rows),
        eps=state.eps,
        norm=state.norm,
        steps=50 if is_random else 20,
        start=state.delta[rows] if is_random else None,
        goal=torch.inf,
    )
    state.record(rows, found)


def validation(state: GradientState) -> None:
    """On the margin: cross-entropy would favour the epochs that mask their gradients."""
    _apgd(state, state.open_rows(), 10, hopeless=HOPELESS)


def search_only(state: GradientState) -> None:
    """The whole search without gradients on every example, for a model that has none."""
    rows = state.rows_short_of_goal()
    left = state.queries_left()
    if len(rows):
        most = QUERIES[-1].stop
        if left is not None:  # The query past the limit is refused, which records that the search was cut short.
            most = min(most, int(left[rows].max()) + 1)
        found = random_search(
            state.probe(rows),
            state.domain.select(rows),
            eps=state.eps,
            norm=state.norm,
            queries=range(most),
            goal=state.goal,
        )
        state.record(rows, found)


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
