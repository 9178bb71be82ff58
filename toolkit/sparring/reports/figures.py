"""Matplotlib figures in the reports' style."""

import base64
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CLEAN = "#2a6fbb"
ROBUST = "#d1580f"
MUTED = "#6b7280"
STYLE: dict[Any, Any] = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9ca3af",
    "axes.axisbelow": True,
    "axes.titlesize": 10,
    "font.size": 9,
    "grid.color": "#e5e7eb",
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "sparring",
    "text.parse_math": False,  # A class named "$5 to $10" is text.
}


@contextmanager
def figure(width: float, height: float) -> Iterator[Any]:
    """A matplotlib figure in the reports' style, which touches neither pyplot nor the user's settings."""
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield Figure(figsize=(width, height), layout="constrained")


def png_of(drawn: "Figure") -> str:
    buffer = io.BytesIO()
    drawn.savefig(buffer, format="png", dpi=160, metadata={"Software": None})
    return base64.b64encode(buffer.getvalue()).decode()


def svg_of(drawn: "Figure") -> str:
    """Its text stays text, so the browser finds a font for it."""
    buffer = io.BytesIO()
    drawn.savefig(buffer, format="svg", dpi=160, metadata={"Creator": None, "Date": None})
    return base64.b64encode(buffer.getvalue()).decode()
