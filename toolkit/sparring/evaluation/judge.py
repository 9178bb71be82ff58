"""Run attacks over a data set, a batch at a time, and keep a few numbers per example."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields

import torch
from torch import Tensor

from sparring.adapter import Adapter, Batch, eval_mode
from sparring.adversary.balls import Norm
from sparring.adversary.gradients import autograd_on
from sparring.adversary.pgd import PGD
from sparring.checks import check_labels
from sparring.console import progress
from sparring.errors import UsageError, require
from sparring.evaluation.attacks import Attack, attack_named, deepen
from sparring.evaluation.randomness import unsteady_rows
from sparring.evaluation.siege import Siege
from sparring.examples import Examples
from sparring.training.hardware import full_precision
from sparring.training.processes import Processes
from sparring.training.seeds import seeded


class NonFiniteLogits(UsageError):
    pass


@dataclass
class Verdicts:
    """One row per example, on the CPU."""

    index: Tensor
    labels: Tensor
    clean: Tensor  # The predicted class.
    attacked: Tensor  # The predicted class at the worst input found.
    robust: Tensor
    lead: Tensor  # z₁ − z₀ when clean and when attacked, [examples, 2].
    standing: Tensor  # After each attack in turn, [examples, attacks].
    movable: Tensor  # The threat model allows some change.
    flat: Tensor  # Attacked by gradients, all of which were zero.
    misled: Tensor  # Withstood the gradient attacks, with a gradient that finite differences contradict.
    saturated: Tensor  # Withstood them, and they ended on a plateau.
    searched_out: Tensor  # Broken by the gradient-free search alone, in a continuous domain.
    unsteady: Tensor  # Another clean pass gave other logits.
    curve: Tensor  # Standing at each budget of the curve, [examples, budgets].
    attacks: tuple[str, ...] = ()
    classes: int = 0

    @property
    def clean_accuracy(self) -> float:
        return (self.clean == self.labels).sum().item() / len(self.labels)

    @property
    def robust_accuracy(self) -> float:
        return self.robust.sum().item() / len(self.labels)

    @classmethod
    def joined(cls, parts: Sequence["Verdicts"]) -> "Verdicts":
        order = torch.cat([part.index for part in parts]).argsort()
        names = [field.name for field in fields(cls) if field.type is Tensor]
        columns = {name: torch.cat([getattr(part, name) for part in parts])[order] for name in names}
        return cls(**columns, attacks=parts[0].attacks, classes=parts[0].classes)


@dataclass(frozen=True, kw_only=True)
class Judge:
    """
    Args:
        attacks: run in turn, each on what the ones before left standing.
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
    keep: Callable[[Siege], None] | None = None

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
        siege = Siege(adapter, batch, clean, self.eps, self.norm)
        attacked, names, standing = siege.standing & siege.movable, [], [siege.standing.clone()]
        ranked = self.ranking and clean.shape[1] == 2
        if ranked and "auto" not in self.attacks:  # A figure named for a weak attack gets no help from another.
            siege.goal = torch.inf
        for name, attack in map(attack_named, self.attacks):
            attack(siege)
            names.append(name)
            standing.append(siege.standing.clone())
        if ranked and "auto" in self.attacks:
            deepen(siege)
            standing[-1] = siege.standing
        if self.keep:
            self.keep(siege)
        unsteady = torch.zeros_like(attacked)
        if names and names != ["validation"]:
            unsteady = unsteady_rows(adapter, batch, clean, thoroughly=bool((batch.index == 0).any()))
            if "auto" not in names:
                siege.check_gradients()
        columns = {
            "index": batch.index,
            "labels": batch.labels,
            "clean": clean.argmax(1),
            "attacked": siege.logits.argmax(1),
            "robust": siege.standing,
            "lead": torch.stack([logits[:, 1] - logits[:, 0] for logits in (clean, siege.logits)], dim=1),
            "standing": torch.stack(standing, dim=1)[:, 1:],
            "movable": siege.movable,
            "flat": attacked & ~siege.sloped & bool({"auto", "pgd", "fgsm"} & set(names)),
            "misled": siege.misled,
            "saturated": siege.saturated,
            "searched_out": siege.searched_out & siege.domain.continuous,
            "unsteady": unsteady,
            "curve": self._curve(siege),
        }
        return Verdicts(
            **{key: value.cpu() for key, value in columns.items()}, attacks=tuple(names), classes=len(clean.T)
        )

    def _curve(self, main: Siege) -> Tensor:
        """An example that stands at one budget stands at every smaller one, so only those in doubt are attacked."""
        correct, at = main.clean.argmax(1) == main.labels, {self.eps: main.standing}

        def survivors(doubtful: Tensor, eps: float) -> Tensor:
            rows, result = doubtful.nonzero()[:, 0], torch.zeros_like(doubtful)
            if len(rows):
                siege = Siege(main.adapter, main.batch.select(rows), main.clean[rows], eps, self.norm)
                attack_named(self.attacks[-1])[1](siege)
                result[rows] = siege.standing
            return result

        standing = main.standing
        for eps in sorted((eps for eps in self.curve if eps < self.eps), reverse=True):
            at[eps] = standing = standing | survivors(correct & ~standing, eps)
        standing = main.standing
        for eps in sorted(eps for eps in self.curve if eps > self.eps):
            at[eps] = standing = survivors(standing, eps)
        return torch.stack([correct, *(at[eps] for eps in self.curve)], dim=1)[:, 1:]
