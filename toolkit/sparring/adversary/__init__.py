"""The adversary maximises a per-example loss of δ over a `Domain`. It never sees a model, a label or a modality.

delta = PGD(eps=0.1)(lambda delta: ((x + delta) ** 2).sum(1), Domain(x, lower=0.0, upper=1.0))
"""

from sparring.adversary.domain import Domain
from sparring.adversary.pgd import FGSM, PGD

__all__ = ["FGSM", "PGD", "Domain"]
