"""Which threats, proofs and attacks go together, in Python and on the command line alike."""

from collections.abc import Iterable

from sparring.core.errors import require
from sparring.core.moves import Moves

WITHIN_BALLS = ("pgd", "fgsm", "autoattack", "exhaustive")
"""The attacks that only a plain network in a plain ball can meet."""


def check_combination(
    *, moves: Moves | None, norm: str, has_eps: bool, is_smoothed: bool, certify: bool, attacks: Iterable[str]
) -> None:
    """`has_eps` says whether the user has stated one."""
    if moves is not None:
        flags = moves.flags
        require(not has_eps, f"eps cannot be combined with {flags}, whose own size is the budget. Drop one.")
        require(not is_smoothed, f"smooth proves an L2 radius, and cannot be combined with {flags}. Drop one.")
        require(norm == "linf", f"The norm {norm} cannot be combined with {flags}, which needs none. Drop one.")
        require(not certify, f"certify proves nothing about {flags}: its proofs are for L∞ and L2. Drop one.")
    require(not (certify and is_smoothed), "smooth gives its own proofs, so it takes no certify. Drop that.")
    require(not (certify and norm == "l1"), "certify proves nothing in the norm l1: its proofs are for L∞ and L2.")
    special = "smooth" if is_smoothed else None
    if moves is not None:
        special = moves.flags
    for attack in attacks:
        require(
            special is None or attack not in WITHIN_BALLS,
            f"The attack {attack!r} cannot be combined with {special}. Use the attack 'auto'.",
        )
