"""Further work on a batch once its attacks and proofs are done, such as finding each example's least evasion."""

from collections.abc import Callable
from dataclasses import dataclass, field

from torch import Tensor

from sparring.evaluation.classifier import Inputs
from sparring.evaluation.state import AttackState


@dataclass(frozen=True, kw_only=True)
class Refined:
    """Each part has a row for every example of the batch.

    Attributes:
        inputs: for the broken examples, the evasions to report in place of the worst inputs. Other rows are not read.
        logits: the classifier's, at those inputs.
        columns: further columns of the evidence, with NaN for an empty cell.
        curve: how much each example counts at some budgets of the curve, which then need no attack.
    """

    inputs: Inputs | None = None
    logits: Tensor | None = None
    columns: dict[str, Tensor] = field(default_factory=dict)
    curve: dict[float, Tensor] = field(default_factory=dict)


Refinement = Callable[[AttackState], Refined]
"""It may also offer candidates and proofs to the state, and the verdicts follow those."""


def reported(state: AttackState, refined: Refined, broken: Tensor) -> tuple[Inputs, Tensor]:
    """Each example's input in the evidence, and its logits. `broken` holds the numbers of the broken rows."""
    if refined.logits is None:
        return state.worst, state.logits
    inputs = dict(state.worst)
    for name, least in (refined.inputs or {}).items():
        inputs[name] = inputs[name].clone()
        inputs[name][broken] = least[broken]
    logits = state.logits.clone()
    logits[broken] = refined.logits[broken]
    return inputs, logits
