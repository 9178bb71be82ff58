"""The threat of rotations and shifts, and its attack: every pose of a grid. It needs no gradients."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from sparring.adversary.adapter import TensorAdapter
from sparring.adversary.domain import Domain
from sparring.adversary.poses import grid, lattice, posed, posed_pixels
from sparring.core.batches import Batch
from sparring.core.moves import Moves
from sparring.evaluation.cost import FORWARD_PASSES
from sparring.evaluation.moving import MoveThreat, at_once
from sparring.evaluation.networks import TensorNetwork
from sparring.evaluation.state import AttackState
from sparring.evaluation.subject import Subject
from sparring.evaluation.warnings import Caveat

VALIDATION_POSES = 24
TELLING_PIXELS = 16
POSES_AT_ONCE = 4096
ROUNDING = 2e-4  # Of an image's largest value: what float32 coordinates can add up to in a large image.


@dataclass(frozen=True, eq=False, kw_only=True)
class PoseThreat(MoveThreat):
    """The image in any pose of the `lattice`."""

    def allows(self, before: Batch, after: Batch) -> Tensor:
        domain = self.adapter.domain(before)
        candidates = after.inputs["x"]
        allowed = (candidates == domain.origin).flatten(1).all(1)
        poses = lattice(self.moves).to(candidates.device)
        for row in (self.touches(before) & ~allowed).nonzero():
            allowed[row] = _is_posed(domain.select(row), candidates[row], poses)
        return allowed


def _is_posed(domain: Domain, candidate: Tensor, poses: Tensor) -> bool:
    """For one image. A few of the pixels that changed most rule out nearly all poses."""
    image = domain.origin
    tolerance = max(ROUNDING, 2 * torch.finfo(image.dtype).eps) * float(image.abs().max().clamp(min=1e-30))
    change = (candidate - image).abs().amax(1).flatten()
    telling = change.topk(min(TELLING_PIXELS, len(change))).indices
    expected = candidate.flatten(2)[:, :, None, telling]
    for some in poses.split(POSES_AT_ONCE):
        gaps = (posed_pixels(image, some[None], telling, domain.lower) - expected).abs().amax((0, 1, 3))
        for pose in some[gaps <= tolerance]:
            if (posed(domain, pose[None, None])[:, 0] - candidate).abs().max() <= tolerance:
                return True
    return False


def every_pose(state: AttackState, most: int | None = None) -> None:
    """An example is left alone once a pose breaks it. `most` takes only so many poses, evenly from the grid."""
    threat = state.threat
    assert isinstance(threat, PoseThreat)
    attacked = state.rows_short_of_goal()
    if len(attacked) == 0:
        return
    poses = grid(threat.moves).to(attacked.device)
    if most is not None:
        poses = poses[torch.linspace(0, len(poses) - 1, most).long().unique()]
    domain = threat.adapter.domain(state.batch)
    worst_score = torch.full_like(state.score, -torch.inf)
    worst_pose = poses.new_zeros(len(worst_score), 3)

    rows = attacked
    while len(rows) and len(poses):
        count = min(len(poses), max(1, at_once(state.batch) // len(rows)))
        images = posed(domain.select(rows), poses[None, :count]).flatten(0, 1)
        owners = rows.repeat_interleave(count)
        scores = state.ask(owners, state.candidates(owners, {"x": images}))
        best = scores.view(-1, count).max(1)
        is_worse = best.values > worst_score[rows]
        worst_score[rows[is_worse]] = best.values[is_worse]
        worst_pose[rows[is_worse]] = poses[best.indices[is_worse]]
        rows = rows[worst_score[rows] <= state.goal + 1e-3]  # A little past it, against rounding in another batch.
        rows = rows[~state.starved[rows]]
        poses = poses[count:]
    state.offer(attacked, {"x": posed(domain.select(attacked), worst_pose[attacked, None])[:, 0]})


def grid_words(moves: Moves) -> str:
    return (
        f"The attack tries a grid of {len(grid(moves)):,} poses, for {moves.words}. That proves nothing about the "
        "poses between them, which may break more images."
    )


def pose_subject(adapter: TensorAdapter, moves: Moves) -> Subject:
    return Subject(
        classifier=TensorNetwork(adapter),
        threat=PoseThreat.of(adapter, moves),
        attacks={"auto": every_pose, "validation": partial(every_pose, most=VALIDATION_POSES)},
        caveats=[Caveat("grid", grid_words(moves))],
        effort=len(grid(moves)) / FORWARD_PASSES["auto"],
    )
