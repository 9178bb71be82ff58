"""The subject for a network of one tensor, under whichever built-in threat was asked for."""

from dataclasses import dataclass, replace

from sparring.adversary.adapter import TensorAdapter
from sparring.adversary.balls import Norm
from sparring.core.moves import Moves
from sparring.evaluation.attacks import subject_of, without_gradients
from sparring.evaluation.patches import patch_subject
from sparring.evaluation.poses import pose_subject
from sparring.evaluation.smoothed import smoothed_subject
from sparring.evaluation.subject import Subject
from sparring.evaluation.warnings import NO_GRADIENTS
from sparring.proofs.smoothing import Smoothing


@dataclass(frozen=True, kw_only=True)
class Attacker:
    """It makes `moves`; or else it stays within a ball in `norm`, and may face a smoothed classifier."""

    norm: Norm
    moves: Moves | None = None
    smoothing: Smoothing | None = None

    def subject(self, adapter: TensorAdapter, eps: float, *, has_gradients: bool = True) -> Subject:
        """`eps` is the radius of the ball. Moves have their own size."""
        if self.moves is not None:
            subject_for = pose_subject if self.moves.patch is None else patch_subject
            subject = subject_for(adapter, self.moves)
        elif self.smoothing is not None:
            subject = smoothed_subject(adapter, eps, self.norm, self.smoothing)
        else:
            subject = subject_of(adapter, eps, self.norm)
            return subject if has_gradients else without_gradients(subject)
        if has_gradients:
            return subject
        subject.classifier.offers = frozenset()
        misses_them = self.moves is None or self.moves.patch is not None
        return replace(subject, caveats=[*subject.caveats, NO_GRADIENTS]) if misses_them else subject
