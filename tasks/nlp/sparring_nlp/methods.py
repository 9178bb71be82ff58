"""Which training methods can meet real text."""

from sparring.core.errors import require
from sparring.methods import A3T, AT, MART, TRADES, Method, Standard
from sparring.methods.names import METHODS, name_of

TRAIN_ON_EDITS = (Standard, AT, A3T, TRADES, MART)


def check_trains_on_edits(method: Method) -> None:
    """The others move an input by gradients, or adapt a radius. A method of the user's own may try."""
    built_in = next((kind for kind in type(method).__mro__ if kind in METHODS.values()), AT)
    require(
        built_in in TRAIN_ON_EDITS,
        f"The method {name_of(method)} works on embeddings, and cannot train on edits. Choose from: standard, at, a3t, "
        "trades, mart; or drop the edits.",
    )
