"""A threat that a user states as a function, beside an attack of their own."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from sparring.adversary.adapter import TensorAdapter
from sparring.core.batches import Batch
from sparring.core.errors import require
from sparring.evaluation.networks import TensorNetwork, within_bounds
from sparring.evaluation.subject import Subject
from sparring.evaluation.threat import Threat

Allows = Callable[[Tensor, Tensor], Tensor]
"""Given clean inputs and a candidate for each, says of each candidate whether the attacker can make it."""
NO_BUDGET = "A threat of your own has no budget to vary, so it has no cheapest evasions. Drop cheapest."


@dataclass(frozen=True, eq=False, kw_only=True)
class OwnThreat(Threat):
    """What the function allows, within the adapter's bounds."""

    adapter: TensorAdapter
    function: Allows

    def touches(self, batch: Batch) -> Tensor:
        return torch.ones_like(batch.labels, dtype=torch.bool)

    def allows(self, before: Batch, after: Batch) -> Tensor:
        x = before.inputs["x"]
        moved = after.inputs["x"]
        answer = torch.as_tensor(self.function(x.clone(), moved.clone()), device=x.device)
        require(
            answer.dtype == torch.bool and answer.shape == (len(x),),
            f"Your threat gave {answer.dtype} of shape {tuple(answer.shape)} for {len(x)} candidates. It must give "
            "True or False for each.",
        )
        return answer & within_bounds(x, moved, self.adapter.bounds)


def own_subject(adapter: TensorAdapter, function: Allows, eps: float) -> Subject:
    """`eps` is only handed on to the attack."""
    threat = OwnThreat(adapter=adapter, function=function, eps=eps, norm="own")
    return Subject(classifier=TensorNetwork(adapter), threat=threat, attacks={}, why_no_cheapest=NO_BUDGET)
