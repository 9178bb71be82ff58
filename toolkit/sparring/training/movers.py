"""Training against a patch, or against rotations and shifts."""

from sparring.adversary.mover import Mover
from sparring.adversary.patches import PatchAdversary
from sparring.adversary.poses import PoseAdversary
from sparring.core.errors import require
from sparring.core.moves import Moves
from sparring.methods.base import Method
from sparring.methods.names import METHODS, name_of

SUITED = ("standard", "at", "a3t", "trades", "mart")
"""The built-in methods that leave the search to the adversary. The others take steps or radii within a ball."""


def mover_for(moves: Moves, steps: int) -> Mover:
    kind = PoseAdversary if moves.patch is None else PatchAdversary
    return kind(moves.eps, full=moves, steps=steps)


def check_suited(method: Method, moves: Moves) -> None:
    name = name_of(method)
    require(
        name in SUITED or name not in METHODS,
        f"The method {name} works within a norm's ball, so it cannot be combined with {moves.flags}. Choose from: "
        f"{', '.join(SUITED)}.",
    )
