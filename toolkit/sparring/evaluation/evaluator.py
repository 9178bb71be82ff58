"""Run attacks and proofs over a data set, a batch at a time, and keep a verdict for each example."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sparring.adversary.checks import check_labels
from sparring.adversary.gradients import autograd_on
from sparring.adversary.pgd import FGSM, PGD
from sparring.core.batches import Batch
from sparring.core.console import progress
from sparring.core.errors import UsageError, require, unknown
from sparring.core.examples import Examples
from sparring.core.model_errors import ModelFailed
from sparring.evaluation.other_thresholds import attack_at_cutoffs, cutoffs_among
from sparring.evaluation.own_attack import Target, run_own
from sparring.evaluation.randomness import Answers, Steadiness, fresh_answers, over_draws, steadiness
from sparring.evaluation.state import AttackState, Step
from sparring.evaluation.subject import Subject
from sparring.evaluation.verdicts import Verdicts
from sparring.runtime.processes import Processes
from sparring.runtime.seeds import seeded

AnyAttack = str | PGD | Callable[[Target], Any]
"""A name, a `PGD` whose steps to follow, or an attack of the user's own."""
INTERNAL = ("validation", "deepen")
NEED_GRADIENTS = ("pgd", "fgsm", "autoattack")


class NonFiniteLogits(UsageError):
    pass


class NamedStep(NamedTuple):
    name: str
    run: Step


def listed(attack: AnyAttack | Sequence[AnyAttack]) -> list[AnyAttack]:
    """The `attack` argument of the public functions, which is one attack or several."""
    attacks: list[Any] = list(attack) if isinstance(attack, list | tuple) else [attack]
    require(attacks, "Name at least one attack, such as 'auto'.")
    for name in attacks:
        if name in INTERNAL:
            raise unknown("attack", name, ["auto"])
    return attacks


@dataclass(frozen=True, kw_only=True)
class Evaluator:
    """Decides whether each example is broken, proved or unknown.

    Args:
        attacks: run in turn, each on what the ones before left unbroken.
        curve: further budgets at which to attack.
        keep: is handed each batch's final state.
        cutoffs: the positive class's leads at the other operating points. `examples` finds them.
    """

    subject: Subject
    attacks: Sequence[AnyAttack]
    seed: int = 0
    curve: Sequence[float] = ()
    keep: Callable[[Any], None] | None = None
    cutoffs: Tensor | None = None

    def __post_init__(self) -> None:
        self._steps()  # A mistake must not wait for the first batch.

    def examples(self, examples: Examples, processes: Processes, batch_size: int, title: str | None = None) -> Verdicts:
        """Processes take whole batches in turn, so each example counts once, and their number changes no figure."""
        self.subject.threat.check(self.attacks, examples)
        order = torch.arange(len(examples)) if examples.lengths is None else examples.lengths.argsort(stable=True)
        own = order.split(batch_size)[processes.rank :: processes.count]

        def work() -> list[Verdicts] | UsageError:
            with progress(title or "", sum(map(len, own)), quiet=title is None) as advance, autograd_on():
                try:
                    evaluator = self._with_cutoffs(examples, batch_size, processes.device)
                    return evaluator.batches((examples.batch(rows).to(processes.device) for rows in own), advance)
                except UsageError as error:  # The others are about to wait for this process.
                    return error

        parts: list[Verdicts] = []
        for share in processes.gather(work()):
            if isinstance(share, UsageError):
                raise share
            parts += share
        return Verdicts.joined(parts)

    def batches(self, batches: Iterable[Batch], advance: Callable[[int], None]) -> list[Verdicts]:
        parts: list[Verdicts] = []
        is_random = False
        for batch in batches:
            assert batch.index is not None
            device = batch.labels.device
            with (
                self.subject.classifier.running(device),
                torch.no_grad(),
                seeded(device, self.seed, "attack", int(batch.index[0])),
            ):
                parts.append(self._batch(batch, first=not parts, known_random=is_random))
            is_random = bool(parts[-1].random.any())
            advance(len(batch))
        return parts

    def _steps(self) -> list[NamedStep]:
        steps = [self._step(attack) for attack in self.attacks]
        verifier = self.subject.verifier
        if verifier and verifier.attack:
            steps.append(NamedStep(verifier.attack, verifier.settle))
        return steps

    def _step(self, attack: AnyAttack) -> NamedStep:
        if isinstance(attack, PGD):
            name = "fgsm" if isinstance(attack, FGSM) else "pgd"
            self._require_known(name)
            threat = self.subject.threat
            same = float(attack.eps) == threat.eps and attack.norm == threat.norm
            require(same, f"The attack has eps={attack.eps} and norm={attack.norm!r}; give evaluate the same.")
            return NamedStep(name, partial(self.subject.attacks["pgd"], adversary=attack))
        if callable(attack):
            name = getattr(attack, "__name__", type(attack).__name__)
            lacking = {*getattr(attack, "needs", ())} - self.subject.classifier.offers
            require(not lacking, f"The attack {name} needs {', '.join(lacking)}, which this model does not offer.")
            return NamedStep(f"own:{name}", partial(run_own, attack))
        self._require_known(attack)
        return NamedStep(attack, self.subject.attacks[attack])

    def _require_known(self, name: str) -> None:
        if name in self.subject.attacks:
            return
        choices = [each for each in self.subject.attacks if each not in INTERNAL]
        require(
            name not in NEED_GRADIENTS,
            f"The attack {name!r} follows gradients, and there are none here. Choose from: {', '.join(choices)}.",
        )
        raise unknown("attack", name, choices)

    @property
    def _is_exact(self) -> bool:
        verifier = self.subject.verifier
        return bool(verifier and verifier.attack)

    def _with_cutoffs(self, examples: Examples, batch_size: int, device: torch.device) -> "Evaluator":
        """An exact verifier needs none: its subject's "deepen" settles the other operating points."""
        classifier = self.subject.classifier
        ranked = self.subject.ranking and len(classifier.decision.classes) == 2
        if not ranked or "auto" not in self.attacks or self._is_exact:
            return self
        with seeded(device, self.seed, "cutoffs"):
            return replace(self, cutoffs=cutoffs_among(classifier, examples, batch_size, device))

    def _batch(self, batch: Batch, *, first: bool, known_random: bool) -> Verdicts:
        classifier = self.subject.classifier
        clean = self._clean_logits(batch)
        steady = Steadiness(torch.full_like(batch.labels, known_random, dtype=torch.bool), known_random)
        if not known_random and list(self.attacks) not in ([], ["validation"]):
            # An exact verifier has already reproduced thousands of the model's answers.
            steady = steadiness(classifier, batch, clean, thoroughly=first and not self._is_exact)
        with over_draws(classifier) if steady.is_random else nullcontext():
            if steady.is_random:
                clean = self._clean_logits(batch)
            try:
                return self._verdicts(batch, clean, steady)
            except ModelFailed as error:
                raise ModelFailed(
                    f"{error} It did answer for the clean examples: if it is right to refuse what the attacker sent, "
                    "state that limit in the threat model (bounds, ranges or categories)."
                ) from error.__cause__

    def _clean_logits(self, batch: Batch) -> Tensor:
        assert batch.index is not None
        clean = self.subject.classifier.confirmed_logits(batch)
        broken = (clean.isnan() | clean.isposinf()).any(1)
        if broken.any():
            raise NonFiniteLogits(f"The model's output for example {int(batch.index[broken][0])} is not finite.")
        check_labels(batch.labels, clean.shape[1])
        far_behind = clean.nan_to_num(neginf=0).amin(1, keepdim=True) - 100
        return torch.where(clean.isneginf(), far_behind, clean)

    def _verdicts(self, batch: Batch, clean: Tensor, steady: Steadiness) -> Verdicts:
        assert batch.index is not None
        subject = self.subject
        state = self._begin(batch, clean, subject.threat.eps)
        tally = _Tally(state, self.seed)
        ranked = subject.ranking and clean.shape[1] == 2
        if ranked and "auto" not in self.attacks:  # A figure named for a weak attack gets no help from another.
            state.goal = torch.inf

        steps = self._steps()
        after_each = []
        for place, step in enumerate(steps, 1):
            step.run(state)
            if place == len(steps) and (ranked or steady.is_random):
                self._deepen(state)
            after_each.append(tally.update())
        if subject.verifier and not self._is_exact:
            subject.verifier.settle(state)
        if self.keep:
            self.keep(state)

        names = [step.name for step in steps]
        doubts = state.doubts(names)
        both = torch.stack([clean, state.logits], dim=1).cpu()
        best_two = both.topk(2).values
        return Verdicts(
            index=batch.index.cpu(),
            labels=batch.labels.cpu(),
            clean=tally.clean.usual,
            attacked=tally.attacked.usual,
            robust=tally.attacked.right > 0.5,
            proved=state.proved.cpu() & (not steady.is_random),
            refused=state.refused.cpu(),
            queries=state.queries.cpu(),
            lead=both[..., 1] - both[..., 0],
            confidence=best_two[..., 0] - best_two[..., 1],
            shares=torch.stack([tally.clean.right, tally.attacked.right], dim=1),
            unbroken=_columns(after_each, len(batch)),
            curve=_columns(self._curve(state, tally), len(batch)),
            movable=state.movable.cpu(),
            flat=doubts.flat.cpu(),
            misled=doubts.misled.cpu(),
            saturated=doubts.saturated.cpu(),
            searched_out=doubts.searched_out.cpu(),
            unsteady=steady.unsteady.cpu(),
            random=torch.full((len(batch),), steady.is_random),
            attacks=tuple(names),
            classes=clean.shape[1],
            worst={name: state.worst[name].to("cpu") for name in subject.kept_inputs} or None,
        )

    def _begin(self, batch: Batch, clean: Tensor, eps: float) -> AttackState:
        subject = self.subject
        state = subject.begin(subject.classifier, subject.threat.at(eps), batch, clean)
        if subject.classifier.is_random:  # On the boundary it is still right half of the time.
            state.goal = torch.inf
        if subject.verifier:
            subject.verifier.screen(state)
        return state

    def _deepen(self, state: AttackState) -> None:
        """Go on past the boundary: for the figures at other thresholds, or to lower a random model's share."""
        attacks = self.subject.attacks
        if "auto" not in self.attacks or "deepen" not in attacks:
            return
        attacks["deepen"](state)
        if self.cutoffs is not None and not state.classifier.is_random:
            attack_at_cutoffs(state, attacks["auto"], self.cutoffs, repeat=self.subject.stops_at_boundary)

    def _counts_at(self, eps: float, batch: Batch, clean: Tensor) -> Tensor:
        """How much each of these examples counts at another budget."""
        state = self._begin(batch, clean, eps)
        for step in self._steps():
            if step.name != "pgd" or "auto" not in self.attacks:
                step.run(state)
        if state.classifier.is_random:
            self._deepen(state)
        return _Tally(state, self.seed).update()

    def _curve(self, main: AttackState, tally: "_Tally") -> list[Tensor]:
        """An example that is unbroken at one budget is so at every smaller one, so only the others are attacked."""
        at = {main.eps: tally.attacked.right}

        def attacked_again(known: Tensor, doubtful: Tensor, eps: float) -> Tensor:
            counts = known.clone()
            rows = doubtful.nonzero()[:, 0]
            if len(rows):
                chosen = rows.to(main.labels.device)
                counts[rows] = self._counts_at(eps, main.batch.select(chosen), main.clean[chosen])
            return counts

        counts = tally.attacked.right
        for eps in sorted((eps for eps in self.curve if eps < main.eps), reverse=True):
            counts = at[eps] = attacked_again(counts, counts < tally.clean.right, eps)
        counts = tally.attacked.right
        for eps in sorted(eps for eps in self.curve if eps > main.eps):
            counts = at[eps] = attacked_again(counts, counts > 0, eps)
        return [at[eps] for eps in self.curve]


class _Tally:
    """A model's answers to one batch, clean and at the worst inputs so far. A random model's come from fresh draws."""

    def __init__(self, state: AttackState, seed: int) -> None:
        assert state.batch.index is not None
        self.state = state
        self.seed = seed + int(state.batch.index[0])
        if state.classifier.is_random:
            call = partial(state.classifier.logits_of_one_call, state.batch)
            self.clean = fresh_answers(call, state.labels, self.seed)
        else:
            self.clean = Answers(state.clean.argmax(1).cpu(), state.correct.cpu().double())
        self.attacked = self.clean

    def update(self) -> Tensor:
        """How much each example counts now."""
        state = self.state
        if not state.classifier.is_random:
            self.attacked = Answers(state.logits.argmax(1).cpu(), state.unbroken.cpu().double())
            return self.attacked.right
        fresh = fresh_answers(state.logits_at_worst, state.labels, self.seed)
        # The better of the two is chosen for the whole batch: for each example, luck would be taken for a break.
        if fresh.right.sum() <= self.attacked.right.sum():
            self.attacked = fresh
        return self.attacked.right


def _columns(columns: list[Tensor], rows: int) -> Tensor:
    return torch.stack(columns, dim=1) if columns else torch.empty(rows, 0, dtype=torch.float64)
