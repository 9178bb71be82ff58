"""Run attacks over a data set, a batch at a time, and keep a few numbers per example."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from sparring.adversary.adapter import Adapter
from sparring.adversary.balls import Norm
from sparring.adversary.checks import check_labels
from sparring.adversary.gradients import autograd_on
from sparring.adversary.pgd import PGD
from sparring.core.batches import Batch
from sparring.core.console import progress
from sparring.core.errors import UsageError, require
from sparring.core.examples import Examples
from sparring.evaluation.attacks import Attack, attack_named, deepen
from sparring.evaluation.randomness import unsteady_rows
from sparring.evaluation.state import AttackState
from sparring.evaluation.verdicts import Verdicts
from sparring.runtime.models import eval_mode
from sparring.runtime.precision import full_precision
from sparring.runtime.processes import Processes
from sparring.runtime.seeds import seeded


class NonFiniteLogits(UsageError):
    pass


@dataclass(frozen=True, kw_only=True)
class Evaluator:
    """
    Args:
        attacks: run in turn, each on what the ones before left unbroken.
        ranking: with two classes, push every example as far as it goes, for average precision.
        curve: further budgets at which to attack.
        keep: is handed each batch with its worst perturbations and their logits.
    """

    attacks: Sequence[str | PGD | Attack]
    eps: float
    norm: Norm
    seed: int = 0
    ranking: bool = False
    curve: Sequence[float] = ()
    keep: Callable[[AttackState], None] | None = None

    def __post_init__(self) -> None:
        for attack in self.attacks:
            attack_named(attack)
            if isinstance(attack, PGD):
                same = float(attack.eps) == self.eps and attack.norm == self.norm
                require(same, f"The attack has eps={attack.eps} and norm={attack.norm!r}; give evaluate the same.")

    def batches(self, adapter: Adapter, batches: Iterable[Batch], advance: Callable[[int], None]) -> list[Verdicts]:
        parts = []
        with autograd_on(), eval_mode(adapter), torch.no_grad():
            for batch in batches:
                assert batch.index is not None
                device = batch.labels.device
                with seeded(device, self.seed, "attack", int(batch.index[0])), full_precision(device):
                    parts.append(self._batch(adapter, batch))
                advance(len(batch))
        return parts

    def examples(
        self, adapter: Adapter, examples: Examples, processes: Processes, batch_size: int, title: str | None = None
    ) -> Verdicts:
        """Processes take whole batches in turn, so each example counts once, and their number changes no figure."""
        order = torch.arange(len(examples)) if examples.lengths is None else examples.lengths.argsort(stable=True)
        own = order.split(batch_size)[processes.rank :: processes.count]

        def work() -> list[Verdicts] | UsageError:
            with progress(title or "", sum(map(len, own)), quiet=title is None) as advance:
                try:
                    return self.batches(adapter, (examples.batch(rows).to(processes.device) for rows in own), advance)
                except UsageError as error:  # The others are about to wait for this process.
                    return error

        shares = processes.gather(work())
        for share in shares:
            if isinstance(share, UsageError):
                raise share
        return Verdicts.joined([part for share in shares for part in share])  # type: ignore[union-attr]

    def _batch(self, adapter: Adapter, batch: Batch) -> Verdicts:
        assert batch.index is not None
        clean = adapter(batch)
        broken = (clean.isnan() | clean.isposinf()).any(1)
        if broken.any():
            raise NonFiniteLogits(f"The model's output for example {int(batch.index[broken][0])} is not finite.")
        clean = torch.where(clean.isneginf(), clean.nan_to_num(neginf=0).amin(1, keepdim=True) - 100, clean)
        check_labels(batch.labels, clean.shape[1])
        state = AttackState(adapter, batch, clean, self.eps, self.norm)
        attacked, names, unbroken = state.unbroken & state.movable, [], [state.unbroken.clone()]
        ranked = self.ranking and clean.shape[1] == 2
        if ranked and "auto" not in self.attacks:  # A figure named for a weak attack gets no help from another.
            state.goal = torch.inf
        for name, attack in map(attack_named, self.attacks):
            attack(state)
            names.append(name)
            unbroken.append(state.unbroken.clone())
        if ranked and "auto" in self.attacks:
            deepen(state)
            unbroken[-1] = state.unbroken
        if self.keep:
            self.keep(state)
        unsteady = torch.zeros_like(attacked)
        if names and names != ["validation"]:
            unsteady = unsteady_rows(adapter, batch, clean, thoroughly=bool((batch.index == 0).any()))
            if "auto" not in names:
                state.check_gradients()
        columns = {
            "index": batch.index,
            "labels": batch.labels,
            "clean": clean.argmax(1),
            "attacked": state.logits.argmax(1),
            "robust": state.unbroken,
            "lead": torch.stack([logits[:, 1] - logits[:, 0] for logits in (clean, state.logits)], dim=1),
            "unbroken": torch.stack(unbroken, dim=1)[:, 1:],
            "movable": state.movable,
            "flat": attacked & ~state.sloped & bool({"auto", "pgd", "fgsm"} & set(names)),
            "misled": state.misled,
            "saturated": state.saturated,
            "searched_out": state.searched_out & state.domain.continuous,
            "unsteady": unsteady,
            "curve": self._curve(state),
        }
        return Verdicts(
            **{key: value.cpu() for key, value in columns.items()}, attacks=tuple(names), classes=len(clean.T)
        )

    def _curve(self, main: AttackState) -> Tensor:
        """An example that stands at one budget stands at every smaller one, so only those in doubt are attacked."""
        correct, at = main.clean.argmax(1) == main.labels, {self.eps: main.unbroken}

        def survivors(doubtful: Tensor, eps: float) -> Tensor:
            rows, result = doubtful.nonzero()[:, 0], torch.zeros_like(doubtful)
            if len(rows):
                state = AttackState(main.adapter, main.batch.select(rows), main.clean[rows], eps, self.norm)
                attack_named(self.attacks[-1])[1](state)
                result[rows] = state.unbroken
            return result

        unbroken = main.unbroken
        for eps in sorted((eps for eps in self.curve if eps < self.eps), reverse=True):
            at[eps] = unbroken = unbroken | survivors(correct & ~unbroken, eps)
        unbroken = main.unbroken
        for eps in sorted(eps for eps in self.curve if eps > self.eps):
            at[eps] = unbroken = survivors(unbroken, eps)
        return torch.stack([correct, *(at[eps] for eps in self.curve)], dim=1)[:, 1:]
