"""Run attacks and proofs over a data set, a batch at a time, and keep a verdict for each example."""

import math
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
from sparring.core.console import progress_in_batches
from sparring.core.errors import UsageError, require, unknown
from sparring.core.examples import Examples
from sparring.core.model_errors import ModelFailed
from sparring.core.settings import check_attack
from sparring.evaluation.journal import Journal, OtherAnswers
from sparring.evaluation.other_thresholds import attack_at_cutoffs, cutoffs_among
from sparring.evaluation.own_attack import Target, run_own
from sparring.evaluation.pacing import Pace, Portion, portions
from sparring.evaluation.randomness import Answers, Steadiness, fresh_answers, over_draws, steadiness
from sparring.evaluation.refinement import Refined, Refinement, reported
from sparring.evaluation.replay import Replay
from sparring.evaluation.state import AttackState, QueryLimit, Step
from sparring.evaluation.subject import Subject, Verifier
from sparring.evaluation.verdicts import Verdicts
from sparring.evaluation.warnings import REPLAY
from sparring.runtime.memory import release_freed_memory
from sparring.runtime.processes import Processes
from sparring.runtime.seeds import seeded

AnyAttack = str | PGD | Callable[[Target], Any]
"""A name, a `PGD` whose steps to follow, or an attack of the user's own."""
INTERNAL = ("validation", "deepen")
NEED_GRADIENTS = ("pgd", "fgsm", "autoattack")
SOLVERS_QUERIES = 8  # Of an example's limit, those that a search leaves for an exact verifier's candidates.
SAME_CHANCE = 1e-4  # A probability may differ by so much on another device.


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
        replay: stored evasions of these examples, which are tried before the attacks.
        recall: offers what an earlier evaluation found, after the attacks, so that none of those gets the credit.
        refine: further work on each batch, last of all.
        max_queries: for each example, if the model has no gradients.
        evasion_inputs: the names of the inputs that each batch's verdicts hold for its broken examples.
    """

    subject: Subject
    attacks: Sequence[AnyAttack]
    seed: int = 0
    curve: Sequence[float] = ()
    keep: Callable[[Any], None] | None = None
    cutoffs: Tensor | None = None
    replay: Replay | None = None
    recall: Step | None = None
    refine: Refinement | None = None
    max_queries: int | None = None
    evasion_inputs: Sequence[str] = ()

    def __post_init__(self) -> None:
        require(self.max_queries is None or self.max_queries >= 1, "The limit on queries must be 1 or more.")
        self.steps()  # A mistake must not wait for the first batch.

    @property
    def only_replays(self) -> bool:
        """Then nothing else runs: no search, no proof, and no attack at other thresholds."""
        return list(self.attacks) == [REPLAY]

    @property
    def verifier(self) -> Verifier | None:
        return None if self.only_replays else self.subject.verifier

    @property
    def ranks(self) -> bool:
        return self.subject.ranking and not self.only_replays

    @property
    def limit(self) -> QueryLimit | None:
        """A search leaves room to confirm what it found. A solver's few candidates are always confirmed."""
        if self.max_queries is None or "gradients" in self.subject.classifier.offers:
            return None
        if self._is_exact:
            return QueryLimit(searching=self.max_queries - SOLVERS_QUERIES, confirming=math.inf)
        return QueryLimit(searching=self.max_queries - 1, confirming=self.max_queries)

    def examples(
        self,
        examples: Examples,
        processes: Processes,
        batch_size: int,
        title: str | None = None,
        pace: Pace | None = None,
        journal: Journal | None = None,
    ) -> Verdicts:
        """Processes take whole batches in turn, so each example counts once, and their number changes no figure."""
        self.subject.threat.check(self.attacks, examples)
        device = processes.device
        plan = portions(examples, batch_size, pace)
        with autograd_on():
            done = {} if journal is None else processes.from_main(lambda: self._kept(journal, plan, examples, device))
        waiting = [number for number in range(len(plan)) if number not in done]
        evaluator: Evaluator | None = None

        def work(number: int) -> Verdicts | UsageError:
            nonlocal evaluator
            try:
                is_first = evaluator is None
                evaluator = evaluator or self._with_cutoffs(examples, batch_size, device)
                is_random = any(part.random.any() for part in done.values())
                batch = examples.batch(plan[number].rows).to(device)
                return evaluator._batch(batch, first=is_first, known_random=is_random)
            except UsageError as error:  # The others are about to wait for this process.
                return error

        def take(numbers: list[int], shares: list[Verdicts | UsageError | None]) -> None:
            for number, share in zip(numbers, shares, strict=False):
                if isinstance(share, Verdicts):
                    if journal is not None:
                        processes.from_main(partial(journal.save, number, share))
                    done[number] = replace(share, evasions=None)
            if errors := [share for share in shares if isinstance(share, UsageError)]:
                raise errors[0]

        total = sum(each.attacked for each in plan)
        already = sum(plan[number].attacked for number in done)
        with progress_in_batches(title, total, already, at_once=pace is not None) as advance, autograd_on():
            for start in range(0, len(waiting), processes.count):
                numbers = waiting[start : start + processes.count]
                take(
                    numbers, processes.gather(work(numbers[processes.rank]) if processes.rank < len(numbers) else None)
                )
                advance(sum(plan[number].attacked for number in numbers))
                if journal is not None:
                    release_freed_memory()
        return Verdicts.joined(list(done.values()))

    def batches(self, batches: Iterable[Batch], advance: Callable[[int], None]) -> list[Verdicts]:
        parts: list[Verdicts] = []
        is_random = False
        for batch in batches:
            parts.append(self._batch(batch, first=not parts, known_random=is_random))
            is_random = bool(parts[-1].random.any())
            advance(len(batch))
        return parts

    def _kept(
        self, journal: Journal, plan: list[Portion], examples: Examples, device: torch.device
    ) -> dict[int, Verdicts]:
        """The journal's batches. A model's code can change where no checksum sees it, so the model is asked again."""
        kept = {}
        for number, portion in enumerate(plan):
            part = journal.load(number)
            if part is None or not torch.equal(part.index, portion.rows):
                continue
            if not self._answers_as_before(part, examples.batch(portion.rows).to(device)):
                raise OtherAnswers("The model's answers have changed")
            kept[number] = replace(part, evasions=None)
        return kept

    def _answers_as_before(self, part: Verdicts, batch: Batch) -> bool:
        if part.unsteady.any() or part.random.any():
            return True
        classifier = self.subject.classifier
        device = batch.labels.device
        versions = [batch]
        if part.worst:
            versions.append(replace(batch, inputs=batch.inputs | part.worst).to(device))
        with classifier.running(device), torch.no_grad():
            now = torch.stack([classifier.chances(classifier.logits(each), each.labels) for each in versions], dim=1)
        return torch.allclose(now, part.chances[:, : len(versions)], rtol=0, atol=SAME_CHANCE, equal_nan=True)

    def steps(self) -> list[NamedStep]:
        """The attacks, in the order in which they run."""
        for attack in self.attacks:
            check_attack(attack, replays=self.replay is not None, is_limited=self.max_queries is not None)
        steps = [] if self.replay is None else [NamedStep(REPLAY, self.replay)]
        steps += [self._step(attack) for attack in self.attacks if attack != REPLAY]
        verifier = self.verifier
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
        verifier = self.verifier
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
        assert batch.index is not None
        device = batch.labels.device
        with (
            self.subject.classifier.running(device),
            torch.no_grad(),
            seeded(device, self.seed, "attack", int(batch.index[0])),
        ):
            return self._judged(batch, first=first, known_random=known_random)

    def _judged(self, batch: Batch, *, first: bool, known_random: bool) -> Verdicts:
        classifier = self.subject.classifier
        clean = self._clean_logits(batch)
        steady = Steadiness(torch.full_like(batch.labels, known_random, dtype=torch.bool), known_random)
        if not known_random and list(self.attacks) not in ([], ["validation"]):
            # An exact verifier has already reproduced thousands of the model's answers, and a replay is to be quick.
            steady = steadiness(
                classifier, batch, clean, thoroughly=first and not (self._is_exact or self.only_replays)
            )
        with over_draws(classifier) if steady.is_random else nullcontext():
            if steady.is_random:
                clean = self._clean_logits(batch)
            try:
                return self._verdicts(batch, clean, steady)
            except ModelFailed as error:
                raise ModelFailed(self._why_it_failed(error, batch)) from error.__cause__

    def _why_it_failed(self, error: ModelFailed, batch: Batch) -> str:
        """For a model that has answered for the clean batch, and raised during the attack."""
        try:
            self.subject.classifier.logits_of_one_call(batch)
        except ModelFailed:
            return (
                f"{error.facts} It now fails on clean examples that it answered before, so the attacker's inputs are "
                "not the cause. Has a quota run out, or a service stopped?"
            )
        return (
            f"{error} It did answer for the clean examples: if it is right to refuse what the attacker sent, "
            "state that limit in the threat model (bounds, ranges or categories)."
        )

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
        state = self.begin(batch, clean, subject.threat.eps)
        tally = _Tally(state, self.seed)
        ranked = self.ranks and clean.shape[1] == 2
        if ranked and "auto" not in self.attacks:  # A figure named for a weak attack gets no help from another.
            state.goal = torch.inf

        steps = self.steps()
        after_each = []
        for place, step in enumerate(steps, 1):
            step.run(state)
            if place == len(steps) and (ranked or steady.is_random):
                self._deepen(state)
            after_each.append(tally.update())
        if self.verifier and not self._is_exact:
            self.verifier.settle(state)
        names = [step.name for step in steps]
        doubts = state.doubts([name for name in names if name != REPLAY])
        if self.recall:
            self.recall(state)
        refined = self.refine(state) if self.refine else Refined()
        if self.recall or self.refine:
            tally.update()

        robust = tally.attacked.right > 0.5
        broken = ((tally.clean.usual == batch.labels.cpu()) & ~robust).nonzero()[:, 0].to(clean.device)
        inputs, logits = reported(state, refined, broken)
        if self.keep:
            self.keep(state.showing(inputs, logits))
        proof_columns = self.verifier.columns(state) if self.verifier else {}
        both = torch.stack([clean, state.logits], dim=1).cpu()
        best_two = both.topk(2).values
        return Verdicts(
            index=batch.index.cpu(),
            labels=batch.labels.cpu(),
            clean=tally.clean.usual,
            attacked=tally.attacked.usual if steady.is_random else logits.argmax(1).cpu(),
            robust=robust,
            proved=state.proved.cpu() & (not steady.is_random),
            refused=state.refused.cpu(),
            queries=state.queries.cpu(),
            starved=state.starved.cpu(),
            chances=torch.stack([subject.classifier.chances(each, batch.labels) for each in (clean, logits)], dim=1),
            lead=both[..., 1] - both[..., 0],
            confidence=best_two[..., 0] - best_two[..., 1],
            shares=torch.stack([tally.clean.right, tally.attacked.right], dim=1),
            unbroken=_columns(after_each, len(batch)),
            curve=_columns(self._curve(state, tally, refined.curve), len(batch)),
            movable=state.movable.cpu(),
            flat=doubts.flat.cpu(),
            misled=doubts.misled.cpu(),
            saturated=doubts.saturated.cpu(),
            searched_out=doubts.searched_out.cpu(),
            unsteady=steady.unsteady.cpu(),
            random=torch.full((len(batch),), steady.is_random),
            attacks=tuple(names),
            classes=clean.shape[1],
            worst={name: inputs[name].to("cpu") for name in subject.kept_inputs} or None,
            columns={name: column.cpu() for name, column in (proof_columns | refined.columns).items()},
            marks={name: mark.cpu() for name, mark in state.marks.items()},
            evasions={name: inputs[name][broken].to("cpu") for name in self.evasion_inputs} or None,
        )

    def begin(self, batch: Batch, clean: Tensor, eps: float) -> AttackState:
        """A new state at that budget, after the quick proofs. It counts its own queries."""
        subject = self.subject
        state = subject.begin(subject.classifier, subject.threat.at(eps), batch, clean)
        if subject.classifier.is_random:  # On the boundary it is still right half of the time.
            state.goal = torch.inf
        state.limit = self.limit
        if self.verifier:
            self.verifier.screen(state)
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
        state = self.begin(batch, clean, eps)
        for step in self.steps():
            if step.name != "pgd" or "auto" not in self.attacks:
                step.run(state)
        if state.classifier.is_random:
            self._deepen(state)
        return _Tally(state, self.seed).update()

    def _curve(self, main: AttackState, tally: "_Tally", settled: dict[float, Tensor]) -> list[Tensor]:
        """An example that is unbroken at one budget is so at every smaller one, so only the others are attacked."""
        at = {main.eps: tally.attacked.right}

        def attacked_again(known: Tensor, doubtful: Tensor, eps: float) -> Tensor:
            if eps in settled:
                return settled[eps]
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
