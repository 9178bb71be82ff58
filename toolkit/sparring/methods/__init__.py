"""Training methods. Each is a small frozen dataclass with two steps, `attack` and `loss`; see `Method`."""

from sparring.methods.adaptive import CAT, IAAT, MMA, A3TPlus
from sparring.methods.base import Method
from sparring.methods.basic import A3T, AT, NFGSM, Bilateral, Standard
from sparring.methods.free import VILLA, FreeLB
from sparring.methods.provable import IBP
from sparring.methods.regularised import MART, TRADES
from sparring.methods.step import TrainingStep
from sparring.methods.stepwise import LASAT, DynamicAT

__all__ = [
    "A3T",
    "AT",
    "CAT",
    "IAAT",
    "IBP",
    "LASAT",
    "MART",
    "MMA",
    "NFGSM",
    "TRADES",
    "VILLA",
    "A3TPlus",
    "Bilateral",
    "DynamicAT",
    "FreeLB",
    "Method",
    "Standard",
    "TrainingStep",
]  # fmt: skip
