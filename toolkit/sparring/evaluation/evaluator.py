"""Run attacks and proofs over a data set, a batch at a time, and keep a verdict for each example."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from sparring.adversary.checks import check_labels
from sparring.adversary.gradients import autograd_on
from sparring.adversary.pgd import FGSM, PGD
from sparring.core.batches import Batch
from sparring.core.console import progress
from sparring.core.errors import UsageError, require, unknown
from sparring.core.examples import Examples
from sparring.evaluation.own_attack import Target, run_own
from sparring.evaluation.randomness import unsteady_rows
from sparring.evaluation.state import AttackState, Step
from sparring.evaluation.subject import Subject
from sparring.evaluation.verdicts import Verdicts
from sparring.runtime.processes import Processes
from sparring.runtime.seeds import seeded

AnyAttack = str | PGD | Callable[[Target], Any]
"""A name, a `PGD` whose steps to follow, or an attack of the user's own."""
INTERNAL = ("validation", "deepen")


class NonFiniteLogits(UsageError):
    pass


def listed(attack: AnyAttack | Sequence[AnyAttack]) -> list[AnyAttack]:
    """The `attack` argument of the public functions, which is one attack or several."""
    attacks: Any = list(attack) if isinstance(attack, list | tuple) else [attack]
    require(attacks, "Name at least one attack, such as 'auto'.")
    for name in (name for name in attacks if name in INTERNAL):
        raise unknown("attack", name, ["auto"])
    return attacks


@dataclass(frozen=True, kw_only=True)
class Evaluator:
    """Decides whether each example is broken, proved or unknown.

    Args:
        attacks: run in turn, each on what the ones before left unbroken.
        curve: further budgets at which to attack.
        keep: is handed each batch's final state.
    """

    subject: Subject
    attacks: Sequence[AnyAttack]
    seed: int = 0
    curve: Sequence[float] = ()
    keep: Callable[[Any], None] | None = None

    def __post_init__(self) -> None:
        self._steps()  # A mistake must not wait for the first batch.

    def _steps(self) -> list[tuple[str, Step]]:
        steps, verifier = [self._step(attack) for attack in self.attacks], self.subject.verifier
        return [*steps, (verifier.attack, verifier.settle)] if verifier and verifier.attack else steps

    def _step(self, attack: AnyAttack) -> tuple[str, Step]:
        known, threat = self.subject.attacks, self.subject.threat
        name = ("fgsm" if isinstance(attack, FGSM) else "pgd") if isinstance(attack, PGD) else attack
        if callable(name):
            own, lacking = getattr(name, "__name__", type(name).__name__), {*getattr(name, "needs", ())}
            lacking -= self.subject.classifier.offers
            require(not lacking, f"The attack {own} needs {', '.join(lacking)}, which this model does not offer.")
            return f"own:{own}", partial(run_own, name)
        choices = [each for each in known if each not in INTERNAL]
        require(
            name in known or name not in ("pgd", "fgsm", "autoattack"),
            f"The attack {name!r} follows gradients, and there are none here. Choose from: {', '.join(choices)}.",
        )
        if name not in known:
            raise unknown("attack", name, choices)
        if not isinstance(attack, PGD):
            return name, known[name]
        same = float(attack.eps) == threat.eps and attack.norm == threat.norm
        require(same, f"The attack has eps={attack.eps} and norm={attack.norm!r}; give evaluate the same.")
        return name, partial(known["pgd"], adversary=attack)  # type: ignore[call-arg]

    def batches(self, batches: Iterable[Batch], advance: Callable[[int], None]) -> list[Verdicts]:
        parts = []
        for batch in batches:
            assert batch.index is not None
            device = batch.labels.device
            with (
                self.subject.classifier.running(device),
                torch.no_grad(),
                seeded(device, self.seed, "attack", int(batch.index[0])),
            ):
                parts.append(self._batch(batch))
            advance(len(batch))
        return parts

    def examples(self, examples: Examples, processes: Processes, batch_size: int, title: str | None = None) -> Verdicts:
        """Processes take whole batches in turn, so each example counts once, and their number changes no figure."""
        self.subject.threat.check(self.attacks, examples)
        order = torch.arange(len(examples)) if examples.lengths is None else examples.lengths.argsort(stable=True)
        own = order.split(batch_size)[processes.rank :: processes.count]

        def work() -> list[Verdicts] | UsageError:
            with progress(title or "", sum(map(len, own)), quiet=title is None) as advance, autograd_on():
                try:
                    return self.batches((examples.batch(rows).to(processes.device) for rows in own), advance)
                except UsageError as error:  # The others are about to wait for this process.
                    return error

        shares = processes.gather(work())
        for share in shares:
            if isinstance(share, UsageError):
                raise share
        return Verdicts.joined([part for share in shares for part in share])  # type: ignore[union-attr]

    def _batch(self, batch: Batch) -> Verdicts:
        assert batch.index is not None
        subject, verifier = self.subject, self.subject.verifier
        clean = subject.classifier.logits(batch)
        broken = (clean.isnan() | clean.isposinf()).any(1)
        if broken.any():
            raise NonFiniteLogits(f"The model's output for example {int(batch.index[broken][0])} is not finite.")
        clean = torch.where(clean.isneginf(), clean.nan_to_num(neginf=0).amin(1, keepdim=True) - 100, clean)
        check_labels(batch.labels, clean.shape[1])
        state = self._begin(batch, clean, subject.threat.eps)
        names, unbroken = [], [state.unbroken.clone()]
        ranked = subject.ranking and clean.shape[1] == 2
        if ranked and "auto" not in self.attacks:  # A figure named for a weak attack gets no help from another.
            state.goal = torch.inf
        for name, attack in self._steps():
            attack(state)
            names.append(name)
            unbroken.append(state.unbroken.clone())
        if ranked and "auto" in self.attacks:
            subject.attacks["deepen"](state)
            unbroken[-1] = state.unbroken
        if verifier and not verifier.attack:
            verifier.settle(state)
        if self.keep:
            self.keep(state)
        unsteady = torch.zeros_like(state.correct)
        if names not in ([], ["validation"]):
            # An exact verifier has already reproduced thousands of the model's answers.
            thoroughly = bool((batch.index == 0).any()) and not (verifier and verifier.attack)
            unsteady = unsteady_rows(subject.classifier, batch, clean, thoroughly=thoroughly)
        columns = state.doubts(names) | {
            "index": batch.index,
            "labels": batch.labels,
            "clean": clean.argmax(1),
            "attacked": state.logits.argmax(1),
            "robust": state.unbroken,
            "proved": state.proved,
            "refused": state.refused,
            "queries": state.queries,
            "lead": torch.stack([logits[:, 1] - logits[:, 0] for logits in (clean, state.logits)], dim=1),
            "unbroken": torch.stack(unbroken, dim=1)[:, 1:],
            "movable": state.movable,
            "unsteady": unsteady,
            "curve": self._curve(state),
        }
        worst = {name: state.worst[name].to("cpu") for name in subject.kept_inputs}
        return Verdicts(
            **{key: value.cpu() for key, value in columns.items()},
            attacks=tuple(names),
            classes=len(clean.T),
            worst=worst or None,
        )

    def _begin(self, batch: Batch, clean: Tensor, eps: float) -> AttackState:
        subject = self.subject
        state = subject.begin(subject.classifier, subject.threat.at(eps), batch, clean)
        if subject.verifier:
            subject.verifier.screen(state)
        return state

    def _curve(self, main: AttackState) -> Tensor:
        """An example that is unbroken at one budget is so at every smaller one, so only the others are attacked."""
        at = {main.eps: main.unbroken}

        def survivors(doubtful: Tensor, eps: float) -> Tensor:
            rows, result = doubtful.nonzero()[:, 0], torch.zeros_like(doubtful)
            if len(rows):
                state = self._begin(main.batch.select(rows), main.clean[rows], eps)
                for name, attack in self._steps():
                    if name != "pgd" or "auto" not in self.attacks:
                        attack(state)
                result[rows] = state.unbroken
            return result

        unbroken = main.unbroken
        for eps in sorted((eps for eps in self.curve if eps < main.eps), reverse=True):
            at[eps] = unbroken = unbroken | survivors(main.correct & ~unbroken, eps)
        unbroken = main.unbroken
        for eps in sorted(eps for eps in self.curve if eps > main.eps):
            at[eps] = unbroken = survivors(unbroken, eps)
        return torch.stack([main.correct, *(at[eps] for eps in self.curve)], dim=1)[:, 1:]
