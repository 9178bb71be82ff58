"""The evaluation attacks by name. Each takes a `Siege` and works on the examples that still stand."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from sparring.adversary.gradients import slope
from sparring.adversary.pgd import FGSM, PGD
from sparring.adversary.search import Found, climb, random_search
from sparring.errors import unknown
from sparring.evaluation.reference import autoattack
from sparring.evaluation.siege import Loss, Siege
from sparring.methods.losses import margin, without_label

TARGETS = 9
NEAR = -0.25  # A short attack got three quarters of the way to the boundary, so a long one may get there.
HOPELESS = -0.6  # Three steps got less than 40% of the way.
AUDIT_SHARE = 0.05
ENUMERATED = 1_000_000  # Candidates per batch, in a domain with whole numbers or categories.
BRINK, RESTARTS = -0.03, 8  # So close to the boundary that another local optimum may lie beyond it.


def _climb(
    siege: Siege,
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
    for part in torch.arange(len(rows), device=rows.device).split(len(siege.batch)):
        part = part[siege.standing[rows[part]]]
        if len(part):
            domain = siege.domain.select(rows[part])
            found = climb(
                siege.probe(rows[part], loss, None if targets is None else targets[part]),
                domain,
                eps=siege.eps,
                norm=siege.norm,
                steps=steps,
                start=domain.ball(siege.eps, siege.norm).uniform() if random_start else None,
                hopeless=hopeless,
            )
            siege.record(rows[part], found)
            scores[part] = found.score
    return scores


def auto(siege: Siege) -> None:
    """Short gradient attacks on everything, long ones where those came close, then a search without gradients."""
    if siege.clean.shape[1] > 2:  # With two classes, cross-entropy and the margin have the same gradient direction.
        _climb(siege, siege.open_rows(), 10, loss=siege.tempered_cross_entropy, hopeless=HOPELESS)
    _targeted(siege)
    _brink(siege)
    siege.check_gradients()
    _enumerate(siege)
    _gradient_free(siege)


def _targeted(siege: Siege) -> None:
    rows = siege.open_rows()
    count = min(TARGETS, siege.clean.shape[1] - 1)
    targets = without_label(siege.clean[rows], siege.labels[rows]).topk(count).indices.T  # [rank, row]
    rows = rows.expand_as(targets)

    def attack(pairs: Tensor, steps: int) -> Tensor:
        return _climb(siege, rows[pairs], steps, targets=targets[pairs], random_start=True)

    scores = _climb(siege, rows.flatten(), 10, targets=targets.flatten(), hopeless=HOPELESS).view_as(targets)
    near = scores > NEAR
    surprising = bool(((attack(near, 100) > 0) & (scores[near] < 0.7 * NEAR)).any())
    # Giving up on the others assumes that short attacks are a fair guide. Test that on a sample, at its best targets.
    rest = ~near & siege.standing[rows]
    sample = torch.zeros_like(rest)
    far = rest.all(0).nonzero()[:, 0]
    far = far[torch.randperm(len(far), device=far.device)[: max(4, round(AUDIT_SHARE * len(far)))]]
    sample[scores[:, far].argmax(0), far] = True
    if surprising or (attack(sample, 100) > 0).any():
        attack(rest, 50)


def _brink(siege: Siege) -> None:
    rows = siege.open_rows()
    rows = rows[siege.score[rows] > BRINK].repeat(RESTARTS)
    rivals = without_label(siege.logits[rows], siege.labels[rows]).argmax(1)
    _climb(siege, rows, 30, targets=rivals, random_start=True)


def _enumerate(siege: Siege) -> None:
    """Try every choice of the discrete parts of an input, nearest the boundary first, while the effort lasts."""
    rows, left, size = siege.open_rows(), ENUMERATED, 1
    if siege.domain.continuous:
        return
    rows = rows[siege.score[rows].argsort(descending=True, stable=True)]
    while len(rows) and left > 0:
        some, rows = rows[:size], rows[size:]
        probe, best = siege.probe(some), siege.delta[some].requires_grad_()
        with torch.enable_grad():
            gradient = slope(probe(best, torch.arange(len(some), device=some.device))[0], best)
        choices = siege.domain.select(some).choices(siege.eps, siege.norm, best.detach(), gradient)
        if choices is None:  # There are too many: for so many rows at once, or for this row.
            if size == 1:
                left -= ENUMERATED // 8
            else:
                rows, size = torch.cat([some, rows]), max(1, size // 4)
            continue
        found = Found.nothing(siege.domain.select(some))
        for owners, delta in choices.chunks():
            scores = margin(siege.adapter(siege.batch.select(some[owners]), delta), siege.labels[some[owners]])
            top = found.score.scatter_reduce(0, owners, scores, "amax")
            winners = (scores == top[owners]).nonzero()[:, 0]
            last = torch.full_like(some, -1).scatter_reduce(0, owners[winners], winners, "amax")
            found.offer((last >= 0).nonzero()[:, 0], delta[last[last >= 0]], scores[last[last >= 0]])
        siege.record(some, found)
        siege.exhausted[some] = choices.complete
        left -= choices.count
        size = max(1, min(4 * size, choices.room * len(some) // (2 * choices.count)))
        if not choices.complete:
            rows = rows[siege.score[rows] > HOPELESS]


def _gradient_free(siege: Siege) -> None:
    """A short search everywhere. It goes on where it beats the gradients, which is the sign that they mislead."""
    rows, by_gradients = siege.open_rows(), siege.score.clone()
    rows = rows[~siege.exhausted[rows]]
    start, before = None, torch.full(rows.shape, -torch.inf, device=rows.device)
    for queries in range(100), range(100, 1000), range(1000, 5000):
        if len(rows) == 0:
            return
        domain = siege.domain.select(rows)
        found = random_search(siege.probe(rows), domain, eps=siege.eps, norm=siege.norm, queries=queries, start=start)
        score = siege.record(rows, found)
        siege.searched_out[rows] = score > 0
        ahead = (score > by_gradients[rows] + 1e-3) | ~siege.sloped[rows] | siege.misled[rows]
        close = (by_gradients[rows] > NEAR) & (not domain.continuous)
        gaining = (score > before + 1e-3) | ((score > 0).any() & domain.continuous)
        more = siege.standing[rows] & gaining & (ahead | (close & (start is None)))
        rows, start, before = rows[more], found.delta[more], score[more]


def fixed_steps(siege: Siege, adversary: PGD | None = None) -> None:
    """PGD on the cross-entropy, as published tables have it: by default 20 steps of ε/4 from a uniform start."""
    adversary = adversary or PGD(siege.eps, steps=20, step_size=siege.eps / 4, start="uniform")
    adversary = adversary.scaled(siege.eps / float(adversary.eps) if adversary.eps else 0.0)
    if len(rows := siege.movable.nonzero()[:, 0] if siege.goal else siege.open_rows()):
        domain = siege.domain.select(rows)
        found = climb(
            siege.probe(rows, siege.cross_entropy),
            domain,
            eps=siege.eps,
            norm=siege.norm,
            steps=adversary.steps,
            step_size=float(adversary.stride),
            start=adversary.begin(domain.ball(siege.eps, siege.norm)),
            goal=siege.goal,
        )
        siege.record(rows, found)


def deepen(siege: Siege) -> None:
    """Push every example as far as it goes, fallen or not.

    The other attacks stop at the boundary, which would flatter a measure of ranking such as average precision.
    """
    if len(rows := siege.movable.nonzero()[:, 0]):
        domain = siege.domain.select(rows)
        found = climb(siege.probe(rows), domain, eps=siege.eps, norm=siege.norm, steps=20, goal=torch.inf)
        siege.record(rows, found)


def validation(siege: Siege) -> None:
    """On the margin: cross-entropy would favour the epochs that mask their gradients."""
    _climb(siege, siege.open_rows(), 10, hopeless=HOPELESS)


Attack = Callable[[Siege], object]
ATTACKS: dict[str, Attack] = {
    "auto": auto,
    "pgd": fixed_steps,
    "fgsm": lambda siege: fixed_steps(siege, FGSM(siege.eps)),
    "autoattack": autoattack,
}


def attack_named(attack: str | PGD | Attack) -> tuple[str, Attack]:
    if isinstance(attack, PGD):
        return "fgsm" if isinstance(attack, FGSM) else "pgd", partial(fixed_steps, adversary=attack)
    if attack is validation:
        return "validation", validation
    if not isinstance(attack, str) or attack not in ATTACKS:
        raise unknown("attack", attack, ATTACKS)
    return attack, ATTACKS[attack]
