"""The threats to an image that are no ball: a patch, or a rotation and a shift. Nothing here imports torch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

from sparring.core.errors import require

HALF_TURN = 180


def _whole(amount: float) -> int:
    return math.floor(amount + 1e-9)


@dataclass(frozen=True, kw_only=True)
class Moves:
    """Either a patch, or any rotation and shift together.

    Attributes:
        patch: the side of a square, in pixels.
        rotate: degrees, either way.
        shift: pixels, along each axis.
    """

    patch: int | None = None
    rotate: float | None = None
    shift: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            is_amount = isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) < math.inf
            require(value is None or is_amount, f"{name} must be a finite number, 0 or more, not {value!r}.")
        require(
            self.patch is None or (self.rotate is None and self.shift is None),
            "A patch cannot be combined with rotate or shift. Measure them one after the other.",
        )
        require((self.patch or 0) % 1 == 0, f"patch is a square's side in whole pixels, such as 3; not {self.patch}.")
        require((self.rotate or 0) <= HALF_TURN, f"rotate is in degrees either way, so at most 180; not {self.rotate}.")
        if self.patch is not None:
            object.__setattr__(self, "patch", int(self.patch))

    @classmethod
    def given(cls, patch: int | None, rotate: float | None, shift: float | None) -> "Moves | None":
        """None if the user has asked for none of them."""
        if patch is None and rotate is None and shift is None:
            return None
        return cls(patch=patch, rotate=rotate, shift=shift)

    @property
    def norm(self) -> str:
        """What the figures give as their `norm`."""
        if self.patch is not None:
            return "patch"
        return "rotation" if self.rotate or self.shift is None else "shift"

    @property
    def eps(self) -> float:
        """What they give as their `eps`: the side, or else the degrees, or else the shift."""
        return float(self.patch or self.rotate or self.shift or 0)

    @property
    def name(self) -> str:
        """Such as "rotate30-shift3"."""
        return "-".join(f"{name}{value:g}" for name, value in vars(self).items() if value is not None)

    @property
    def flags(self) -> str:
        """For a message, such as "rotate and shift"."""
        return " and ".join(name for name, value in vars(self).items() if value is not None)

    @property
    def words(self) -> str:
        if self.patch is not None:
            return f"a patch of {self.patch:g} × {self.patch:g} pixels"
        turns = f"rotations up to {self.rotate or 0:g}°"
        shifts = f"shifts up to {self.shift or 0:g} pixel{'' if self.shift == 1 else 's'}"
        if self.norm == "shift":
            return shifts
        return f"{turns} and {shifts}" if self.shift else turns

    def at(self, eps: float) -> "Moves":
        """With another `eps`, in whole degrees and pixels. A shift keeps its proportion to the rotation."""
        if eps == self.eps:
            return self
        if self.patch is not None:
            return Moves(patch=_whole(eps))
        if self.norm == "shift":
            return Moves(shift=_whole(eps))
        return Moves(rotate=min(_whole(eps), HALF_TURN), shift=self.shift and _whole(self.shift * eps / self.eps))

    def check_fits(self, shape: Sequence[int]) -> None:
        """`shape` is that of one input."""
        require(
            len(shape) == 3,
            f"For {self.flags} the inputs must be images, [examples, channels, height, width]. These have the shape "
            f"{tuple(shape)} each.",
        )
        channels, height, width = shape
        require(
            not (width in (1, 3, 4) and channels > 4),
            f"For {self.flags} the channels must come first, and these images have the shape {tuple(shape)}. Pass "
            "x.permute(0, 3, 1, 2), and permute back inside the model.",
        )
        for name, pixels in ("patch", self.patch), ("shift", self.shift):
            require(
                (pixels or 0) < min(height, width),
                f"{name} {pixels or 0:g} is too large for images of {width} × {height} pixels. It is in pixels, and "
                "must be less than their side.",
            )
