"""The final figures of a run or an audit: the attack on its test sets."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sparring.core import console
from sparring.core.examples import Examples, at_most, rows_at_most
from sparring.core.exhibits import Exhibit
from sparring.evaluation.cost import WHOLE_SET_SECONDS, Cost
from sparring.evaluation.evaluator import Evaluator
from sparring.evaluation.measuring import DataSet, measure
from sparring.evaluation.result import budget_words
from sparring.evaluation.state import AttackState
from sparring.evaluation.verdicts import Verdicts
from sparring.evaluation.warnings import seen_in_training
from sparring.runs.records import VerdictBook
from sparring.runs.tested import ModelUnderTest
from sparring.runtime.processes import Processes

BRIEF = ("clean_accuracy", "robust_accuracy", "certified_accuracy", "attacks", "detection")


def cost_of(tested: ModelUnderTest[Any], processes: Processes) -> Cost:
    return Cost.of(tested.subject().classifier, next(iter(tested.tests.values())), tested.settings, processes.device)


def budget_of(tested: ModelUnderTest[Any]) -> str:
    threat = tested.subject().threat
    return tested.threat_details().get("summary") or budget_words({"eps": threat.eps, "norm": threat.norm})


def planned_test_size(tested: ModelUnderTest[Any], processes: Processes) -> int | None:
    """How many test examples to attack, or None for all. A run keeps this, so that later attacks meet the same ones."""
    whole = next(iter(tested.tests.values()))
    size = tested.settings.test_size or cost_of(tested, processes).test_size(len(whole))
    if tested.settings.test_size is None and size < len(whole):
        tested.notes.append(
            f"Attacking all {len(whole):,} test examples would take hours here, so {size:,} are used; see --test-size."
        )
    return tested.settings.test_size or (size if size < len(whole) else None)


def _unranked(evaluator: Evaluator) -> Evaluator:
    """For figures at one threshold, which need no attack to go on past the boundary."""
    return replace(evaluator, subject=replace(evaluator.subject, ranking=False))


class Assessment:
    """Measures a model as it is at each call, always on the same test examples.

    Args:
        book: what earlier attacks found. It gains what these find.
    """

    def __init__(
        self, tested: ModelUnderTest[Any], processes: Processes, test_size: int | None, book: VerdictBook, seed: int = 0
    ) -> None:
        self.tested, self.processes, self.test_size, self.book, self.seed = tested, processes, test_size, book, seed
        self.cost = cost_of(tested, processes)
        self.name, self.whole = next(iter(tested.tests.items()))
        self.rows = rows_at_most(self.whole, test_size, tested.settings.data_seed)
        self.test = at_most(self.whole, test_size, tested.settings.data_seed)

    def evaluator(self) -> Evaluator:
        subject, attack = self.tested.subject(), self.tested.settings.attack
        # Plain PGD goes first, so that its figure can be set beside published ones, and beside that of `auto`.
        attacks = ["pgd", "auto"] if attack == "auto" and "pgd" in subject.attacks else [attack]
        return Evaluator(subject=subject, attacks=attacks, seed=self.seed)

    def brief(self, model: str, title: str) -> dict[str, Any]:
        """The headline figures alone. `model` is a checksum that tells this model from others."""
        figures = self._measure(model, _unranked(self.evaluator()), self.whole, self.rows, title)[0]
        return {key: figures[key] for key in BRIEF}

    def in_full(self, model: str, title: str, seen_share: float = 0.0) -> tuple[dict[str, Any], list[Exhibit]]:
        """The content of metrics.json, and pictures of the attack.

        Args:
            seen_share: of the test examples, those that also occur in the training data.
        """
        tested, settings, whole, rows = self.tested, self.tested.settings, self.whole, self.rows
        test, evaluator, notes = self.test, self.evaluator(), []

        def note(text: str) -> None:
            notes.append(text)
            console.say(f"Note: {text}")

        if self.cost.seconds * len(test) > WHOLE_SET_SECONDS:
            console.say(f"Attacking {len(test):,} examples may take hours here; --test-size takes fewer.")
        with_curve = settings.curve and settings.attack not in ("autoattack", "exhaustive")
        curved = replace(evaluator, curve=tested.budgets() if with_curve else ())
        sample = rows[self._curve_rows(test)]
        apart = bool(curved.curve) and len(sample) < len(rows)
        curve = (
            self._measure(model, _unranked(curved), whole, sample, "Attacking at other budgets")[0]["curve"]
            if apart
            else None
        )
        metrics, verdicts = self._measure(model, evaluator if apart else curved, whole, rows, title)
        metrics["curve"] = curve or metrics["curve"]
        metrics["test_set"] = {
            "name": self.name,
            "source": Path(settings.test_data or settings.data).name,
            "available": len(whole),
            "crc32": test.fingerprint(),
            "whole_crc32": whole.fingerprint(),
            "content": tested.content_of(test),
        }
        metrics["warnings"] += map(asdict, seen_in_training(seen_share))
        metrics["threat"] = {"description": tested.threat(settings.eps), "identity": tested.identity()}
        metrics["threat"] |= tested.threat_details()
        metrics["other_tests"] = {
            name: self._measure(
                model, evaluator, other, rows_at_most(other, self.test_size, settings.data_seed), f"Attacking {name}"
            )[0]
            for name, other in list(tested.tests.items())[1:]
        }
        metrics |= tested.extra_figures(note) | {"notes": notes}
        if not self.processes.is_main:
            return metrics, []
        return metrics, tested.exhibits_of_all(test, verdicts) if verdicts.worst else self._exhibits(evaluator)

    def _curve_rows(self, test: Examples) -> Tensor:
        """A sample for the curve. Where one class is attacked, the others cost nothing, and all of them stay."""
        attacked, seed = self.tested.identity().get("attacked_class"), self.tested.settings.data_seed
        share = 1.0 if attacked is None else (test.labels == self.tested.classes.index(attacked)).float().mean().item()
        return rows_at_most(test, int(self.cost.curve_size / max(share, 1e-9)), seed)

    def _measure(
        self, model: str, evaluator: Evaluator, source: Examples, rows: Tensor, title: str
    ) -> tuple[dict[str, Any], Verdicts]:
        examples, threat = source if len(rows) == len(source) else source.subset(rows), evaluator.subject.threat
        identity = json.dumps(self.tested.identity(), sort_keys=True)
        question = model, float(threat.eps), threat.norm, identity, source.fingerprint(), self.tested.threshold
        measured = measure(
            evaluator,
            DataSet(examples, self.processes, self.cost.batch_size),
            title=title,
            with_earlier=lambda found: self.book.merged(found, question, rows, len(source)),
        )
        return measured.figures.to_dict(), measured.verdicts

    def _exhibits(self, evaluator: Evaluator) -> list[Exhibit]:
        states: list[AttackState] = []
        count = min(self.cost.batch_size, max(16, int(3 / self.cost.seconds)))
        rows = torch.randperm(len(self.whole), generator=torch.Generator().manual_seed(0))[:count]
        attacks = ["auto"] if "autoattack" in evaluator.attacks else evaluator.attacks
        subject = replace(evaluator.subject, ranking=False, verifier=None)
        showing = replace(evaluator, subject=subject, attacks=attacks, keep=states.append)
        showing.batches([self.whole.batch(rows).to(self.processes.device)], lambda count: None)
        return self.tested.exhibits(states[0])
