"""The threat of a patch, and its attack: a tournament of squares.

A gradient towards each rival class proposes a content for every square, which is the best one if the model is linear.
Each is tried once. Ever fewer of the best then get ever longer searches of their content, and last their neighbours.
An image that came close gets a second tournament, which begins with a short search in every square.
Without gradients, plain colours are proposed, and the content is found by random search.
"""

import itertools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from sparring.adversary.adapter import TensorAdapter
from sparring.adversary.gradients import input_gradient
from sparring.adversary.patches import HALF, Squares, gains
from sparring.adversary.search import Found, Probe, Probed, apgd, random_search
from sparring.core.batches import Batch
from sparring.core.moves import Moves
from sparring.evaluation.classifier import Classifier
from sparring.evaluation.gradient_state import GradientState
from sparring.evaluation.moving import MoveThreat, at_once
from sparring.evaluation.networks import TensorNetwork, TensorThreat, within_bounds
from sparring.evaluation.state import AttackState, Doubts
from sparring.evaluation.subject import Subject
from sparring.methods.losses import without_label


class Round(NamedTuple):
    squares: int
    """For each image."""
    steps: int


RIVALS = 9
OPENING = Round(4, 10)
SWEPT = 400  # Proposals that are tried once.
ROUNDS = (Round(64, 3), Round(16, 10), Round(4, 30))
NEIGHBOURS = 8  # Steps, in each square around the best.
LAST_STEPS = 100
CLOSE = -0.3  # The score from which an image gets the second tournament,
STEPS_EVERYWHERE = 3  # with so many steps in every square.
QUERIES_PER_STEP = 8
CELLS = 32  # Along an axis. In a larger image, only the most promising square of each cell is proposed.
CHECKED_SHARE = 0.03  # Of the span of the bounds: the ball in which gradients are checked.
EFFORT = 8.0


@dataclass(frozen=True, eq=False, kw_only=True)
class PatchThreat(MoveThreat):
    """Any content within the bounds, in one square."""

    def allows(self, before: Batch, after: Batch) -> Tensor:
        x = before.inputs["x"]
        moved = after.inputs["x"]
        changed = (moved != x).any(1)
        side = self.moves.patch or 0
        fits = (_extent(changed.any(1)) <= side) & (_extent(changed.any(2)) <= side)
        may_change = self.touches(before) | ~changed.flatten(1).any(1)
        return fits & may_change & within_bounds(x, moved, self.adapter.bounds)


def _extent(marked: Tensor) -> Tensor:
    """From the first mark of each row to its last; below 1 where there is none."""
    positions = torch.arange(marked.shape[1], device=marked.device)
    first = torch.where(marked, positions, len(positions)).amin(1)
    last = torch.where(marked, positions, -1).amax(1)
    return last - first + 1


class PatchState(AttackState):
    """`guide` holds the same batch in a small ball. It gives the losses to climb, and checks their gradients."""

    threat: PatchThreat

    def __init__(self, classifier: Classifier, threat: PatchThreat, batch: Batch, clean: Tensor) -> None:
        super().__init__(classifier, threat, batch, clean)
        assert threat.adapter.bounds is not None
        lower, upper = threat.adapter.bounds
        radius = CHECKED_SHARE * float(torch.as_tensor(upper - lower).max())
        self.guide = GradientState(
            classifier, TensorThreat(adapter=threat.adapter, eps=radius, norm="linf"), batch, clean
        )
        self.least_score = -torch.inf  # An image whose score is lower is left alone.
        self.guide.queries = self.queries
        self.guide.starved = self.starved
        self.side = min(threat.moves.patch or 0, *self.guide.delta.shape[2:])

    def rows_short_of_goal(self) -> Tensor:
        rows = super().rows_short_of_goal()
        return rows[~self.starved[rows] & (self.score[rows] >= self.least_score)]

    def squares(self, rows: Tensor, places: Tensor) -> Squares:
        return Squares(self.guide.domain, self.side, rows, places)

    def doubts(self, attacks: list[str]) -> Doubts:
        return self.guide.doubts(attacks) if "auto" in attacks else super().doubts(attacks)


@dataclass(frozen=True)
class _Entries:
    """Squares in the tournament. Each tensor begins with [rank, image], and the best come first once they are `cut`."""

    rows: Tensor
    places: Tensor
    targets: Tensor
    """The class that each aims at."""
    contents: Tensor
    scores: Tensor

    def cut(self, count: int, state: PatchState) -> "_Entries":
        """The best of each image that is still open."""
        images = torch.isin(self.rows[0], state.rows_short_of_goal()).nonzero()[:, 0]
        ranks = self.scores[:, images].topk(min(count, len(self.scores)), dim=0).indices
        return _Entries(**{name: part[ranks, images] for name, part in vars(self).items()})

    def joined(self, other: "_Entries") -> "_Entries":
        return _Entries(**{name: torch.cat([part, getattr(other, name)]) for name, part in vars(self).items()})


@dataclass(frozen=True)
class _Proposals:
    """Contents for every square of some images, and the order in which to try them.

    Attributes:
        rises: for each of a few guides, where each image of the batch goes to its upper bound, [guide, image, ...].
        rivals: the class that each guide aims at, [guide, image].
        guides: with `places`, the proposals by rank, [rank, image].
    """

    rises: Tensor
    rivals: Tensor
    guides: Tensor
    places: Tensor

    def entries(self, state: PatchState, ranks: Tensor, rows: Tensor) -> _Entries:
        """`ranks` is [count, rows]."""
        rows = rows.expand_as(ranks)
        guides = self.guides[ranks, rows]
        places = self.places[ranks, rows]
        squares = state.squares(rows.flatten(), places.flatten())
        contents = squares.extreme(squares.of_each(self.rises, guides.flatten())).unflatten(0, ranks.shape)
        unscored = torch.full(ranks.shape, -torch.inf, device=ranks.device)
        return _Entries(rows, places, self.rivals[guides, rows], contents, unscored)


def _ranked(promise: Tensor, rises: Tensor, rivals: Tensor, *, everywhere: bool = False) -> _Proposals:
    """`promise` is [guide, image, tops, lefts]. `everywhere` takes the best guide of each cell, however poor."""
    cell = [math.ceil(size / CELLS) for size in promise.shape[2:]]
    best, places = functional.max_pool2d(promise.transpose(0, 1), cell, ceil_mode=True, return_indices=True)
    count = min(SWEPT, best[0].numel())
    if everywhere:
        count = best[0, 0].numel()
        best = torch.full_like(best, -torch.inf).scatter(1, best.argmax(1, keepdim=True), best.amax(1, keepdim=True))
    order = best.flatten(1).topk(count).indices
    return _Proposals(rises, rivals, (order // best[0, 0].numel()).T, places.flatten(1).gather(1, order).T)


def _by_gradients(state: PatchState, most_rivals: int, *, everywhere: bool = False) -> _Proposals:
    guide = state.guide
    rows = state.rows_short_of_goal()
    everyone = torch.arange(len(rows), device=rows.device)
    rivals = without_label(state.clean, state.labels).topk(min(most_rivals, state.clean.shape[1] - 1)).indices.T
    rises = []
    promises = []
    for targets in rivals:
        delta = torch.zeros_like(guide.delta[rows]).requires_grad_()
        gradient = torch.zeros_like(guide.delta)
        with torch.enable_grad():
            gradient[rows] = input_gradient(guide.probe(rows, targets=targets[rows])(delta, everyone).loss, delta)
        guide.sloped |= (gradient.abs() > 0).flatten(1).any(1)
        rises.append(gradient > 0)
        promises.append(gains(guide.domain, gradient, state.side))
    guide.tried[rows] = True
    return _ranked(torch.stack(promises), torch.stack(rises), rivals, everywhere=everywhere)


def _by_colours(state: PatchState) -> _Proposals:
    """Plain colours at the corners of the bounds, in a random order that tries each place before any twice."""
    count, channels, height, width = state.guide.delta.shape
    device = state.labels.device
    corners = itertools.islice(itertools.product((False, True), repeat=channels), 8)
    colours = torch.tensor(list(corners), device=device)
    rises = colours[:, None, :, None, None].expand(-1, count, -1, height, width)
    draws = torch.rand(len(colours), count, height - state.side + 1, width - state.side + 1, device=device)
    promise = draws.argsort(0) + torch.rand_like(draws)
    return _ranked(promise, rises, without_label(state.clean, state.labels).argmax(1).expand(len(colours), -1))


@dataclass(frozen=True)
class _Tournament:
    state: PatchState
    follows_gradients: bool
    sweeping_steps: int = 0

    def run(self, proposals: _Proposals) -> None:
        state = self.state
        opening = self.searched(self.first(proposals, OPENING.squares), OPENING.steps)
        if len(state.rows_short_of_goal()) == 0:
            return
        entries = self._swept(proposals)
        for each in ROUNDS:
            entries = self.searched(entries.cut(each.squares, state), each.steps)
        best = entries.cut(1, state).joined(opening.cut(1, state)).cut(1, state)
        around = self.searched(self._around(best), NEIGHBOURS)
        self.searched(best.joined(around).cut(2, state), LAST_STEPS)

    def first(self, proposals: _Proposals, count: int) -> _Entries:
        rows = self.state.rows_short_of_goal()
        ranks = torch.arange(min(count, len(proposals.places)), device=rows.device)
        return proposals.entries(self.state, ranks[:, None].expand(-1, len(rows)), rows)

    def _swept(self, proposals: _Proposals) -> _Entries:
        """Tries every proposal. Only the best are held at a time, as large patches would fill the memory."""
        kept = ROUNDS[0].squares
        best = None
        for ranks in torch.arange(len(proposals.places), device=proposals.places.device).split(kept):
            rows = self.state.rows_short_of_goal()
            tried = self.searched(
                proposals.entries(self.state, ranks[:, None].expand(-1, len(rows)), rows), self.sweeping_steps
            )
            tried = tried.cut(kept, self.state)
            best = tried if best is None else best.cut(kept, self.state).joined(tried)
        assert best is not None
        return best

    def _around(self, best: _Entries) -> _Entries:
        """The same content, in the eight squares next to each."""
        side = self.state.side
        tops, lefts = (size - side + 1 for size in self.state.guide.delta.shape[2:])
        stride = max(1, side // 8)
        steps = [step for step in itertools.product((-stride, 0, stride), repeat=2) if any(step)]
        down, across = torch.tensor(steps, device=best.rows.device).T[..., None]
        top = (best.places // lefts + down).clamp(0, tops - 1)
        left = (best.places % lefts + across).clamp(0, lefts - 1)
        copies = _Entries(**{name: part.repeat_interleave(len(steps), 0) for name, part in vars(best).items()})
        return replace(copies, places=top * lefts + left)

    def searched(self, entries: _Entries, steps: int) -> _Entries:
        """With the best content that so many steps find in each square, a batch's worth at a time."""
        state = self.state
        rows = entries.rows.flatten()
        contents = entries.contents.flatten(0, 1).clone()
        scores = entries.scores.flatten().clone()
        for part in torch.arange(len(rows), device=rows.device).split(at_once(state.batch)):
            part = part[torch.isin(rows[part], state.rows_short_of_goal())]
            if len(part) == 0:
                continue
            squares = state.squares(rows[part], entries.places.flatten()[part])
            targets = entries.targets.flatten()[part] if self.follows_gradients else None
            found = self._search(squares, state.guide.probe(rows[part], targets=targets), contents[part], steps)
            contents[part] = found.delta
            scores[part] = found.score
            self._offer(rows[part], squares, found)
        return replace(entries, contents=contents.view_as(entries.contents), scores=scores.view_as(entries.scores))

    def _search(self, squares: Squares, of_image: Probe, start: Tensor, steps: int) -> Found:
        def probe(content: Tensor, active: Tensor) -> Probed:
            return of_image(squares.delta(content, active), active)

        goal = self.state.goal
        if self.follows_gradients:
            return apgd(probe, squares.content, eps=HALF, norm="linf", steps=steps, start=start, goal=goal)
        queries = range(steps, steps + QUERIES_PER_STEP * steps)  # A longer search begins with smaller changes.
        return random_search(probe, squares.content, eps=HALF, norm="linf", queries=queries, start=start, goal=goal)

    def _offer(self, rows: Tensor, squares: Squares, found: Found) -> None:
        state = self.state
        to_beat = state.score[rows] if state.limit is None else 0  # A limit leaves one query to confirm with.
        better = (found.score > to_beat).nonzero()[:, 0]
        if len(better):
            images = state.batch.inputs["x"][rows[better]]
            patched = state.threat.adapter.perturbed(images, squares.delta(found.delta[better], better))
            state.offer(rows[better], {"x": patched})


def auto(state: PatchState) -> None:
    """By gradients; and without them too, for the images whose gradients are missing or fail their check."""
    if len(state.rows_short_of_goal()) == 0:
        return
    guide = state.guide
    guide.limit = state.limit
    if "gradients" in state.classifier.offers:
        _Tournament(state, follows_gradients=True).run(_by_gradients(state, RIVALS))
        state.least_score = CLOSE
        if len(state.rows_short_of_goal()):
            second = _Tournament(state, follows_gradients=True, sweeping_steps=STEPS_EVERYWHERE)
            second.run(_by_gradients(state, RIVALS, everywhere=True))
        state.least_score = -torch.inf
        guide.unbroken = state.unbroken.clone()
        guide.check_gradients()
    is_in_doubt = (guide.misled | ~guide.sloped)[state.rows_short_of_goal()]
    if is_in_doubt.any():
        _Tournament(state, follows_gradients=False).run(_by_colours(state))


def validation(state: PatchState) -> None:
    if len(state.rows_short_of_goal()):
        tournament = _Tournament(state, follows_gradients=True)
        tournament.searched(tournament.first(_by_gradients(state, 3), 3), 3)


def patch_subject(adapter: TensorAdapter, moves: Moves) -> Subject:
    return Subject(
        classifier=TensorNetwork(adapter),
        threat=PatchThreat.of(adapter, moves),
        attacks={"auto": auto, "validation": validation},
        begin=PatchState,
        effort=EFFORT,
    )
