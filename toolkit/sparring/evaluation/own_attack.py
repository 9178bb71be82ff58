"""Attacks that users write. They work on the inputs as the model's owner has them, and are trusted with nothing."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from sparring.core.errors import require
from sparring.evaluation.state import AttackState


class Target:
    """The examples of one batch that are still unbroken, as an attack of your own sees them.

    Attributes:
        inputs: a tensor, a DataFrame, or a list of strings (or of pairs of them). Candidates have the same form, with
            one for each input.
        labels: class numbers, [examples].
        eps: the budget, which `norm` measures.
    """

    def __init__(self, state: AttackState) -> None:
        self._state = state
        self._rows = state.rows_short_of_goal() if state.classifier.is_random else state.open_rows()
        self._batch = state.batch.select(self._rows)
        self.inputs = state.classifier.raw(self._batch)
        self.labels = self._batch.labels.clone()
        self.eps = state.eps
        self.norm = state.threat.norm

    def logits(self, candidates: Any) -> Tensor:
        """[examples, classes]; the largest is the decision. A network's are differentiable in a tensor."""
        inputs = self._state.classifier.read(candidates, self._batch)
        if isinstance(candidates, Tensor):
            inputs = dict.fromkeys(inputs, candidates)
        return self._state.asked_logits(self._rows, self._state.candidates(self._rows, inputs))

    def allowed(self, candidates: Any) -> Tensor:
        """Whether the threat model allows each."""
        inputs = self._state.classifier.read(candidates, self._batch)
        return self._state.threat.allows(self._batch, self._state.candidates(self._rows, inputs))


class Attack(ABC):
    """An attack of your own. A plain function of a `Target` does as well, if it needs no more than the logits.

    Attributes:
        needs: what the model must offer besides its logits: {"gradients"}, or nothing.
    """

    needs: frozenset[str] = frozenset()

    @abstractmethod
    def __call__(self, target: Target) -> Any:
        """Return candidates, or yield several sets of them. Each is checked, and each example keeps its worst."""


def run_own(attack: Callable[[Target], Any], state: AttackState) -> None:
    if len(state.open_rows()) == 0:
        return
    target = Target(state)
    with torch.enable_grad():
        found = attack(target)
        require(found is not None, "Your attack returned nothing. Return the changed inputs, or yield them.")
        for candidates in found if isinstance(found, Iterator) else [found]:
            state.offer(target._rows, state.classifier.read(candidates, target._batch))
