"""Validation after each epoch, the choice of the best one, and the guard against catastrophic overfitting."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torch import Tensor, nn

from sparring.adversary.adapter import Adapter
from sparring.core.examples import Examples
from sparring.evaluation.attacks import subject_of
from sparring.evaluation.certificates import NetworkVerifier
from sparring.evaluation.cost import Cost
from sparring.evaluation.evaluator import Evaluator, NonFiniteLogits
from sparring.evaluation.subject import Subject
from sparring.evaluation.warnings import is_collapsed
from sparring.methods.basic import AT, NFGSM, Bilateral, Standard
from sparring.methods.free import FreeLB
from sparring.methods.provable import IBP
from sparring.methods.stepwise import LASAT
from sparring.training.loop import Diverged, Loop

GUARD_FLOOR = 0.1  # Below this robust accuracy, a fall by half is noise.


class Selection:
    """The best epoch is the most robust on the validation split, or the most accurate for standard training.

    With a false-positive rate, it is the one with the highest recall under attack at that rate. IBP is judged on
    what is proved. A warm-up epoch is never best, nor is a collapsed one if any other exists. The later of equals wins.

    Args:
        subject: gives a model's classifier and threat, if those are more than its adapter says.
    """

    def __init__(self, loop: Loop, examples: Examples, subject: Callable[[Adapter], Subject] | None = None) -> None:
        self.loop = loop
        self.examples = examples
        settings = loop.settings
        self.subject = subject or (lambda adapter: subject_of(adapter, settings.eps, settings.norm))
        self.batch_size = Cost.of(self.subject(loop.adapter).classifier, examples, settings, loop.device).batch_size
        self.history: list[dict[str, Any]] = []
        self.best: dict[str, Any] | None = None
        self.best_weights: dict[str, Tensor] = {}

    def review(self, figures: dict[str, Any]) -> dict[str, Any]:
        """Validate the epoch that has just ended, and return its line of history."""
        loop = self.loop
        settings = self.loop.settings
        if not settings.validates(figures["epoch"]):
            self.history.append(figures | {"val_clean_accuracy": None, "val_robust_accuracy": None, "collapsed": False})
            return self.history[-1]
        candidate = loop.candidate()
        rate = settings.false_positive_rate
        subject = replace(self.subject(candidate), ranking=False, kept_inputs=())
        provable = isinstance(loop.method, IBP) and not figures["warmup"]
        subject = replace(subject, verifier=NetworkVerifier(quick=True) if provable else None)
        classifier = subject.classifier
        attacked = rate is not None or not isinstance(loop.method, Standard)
        if rate is not None:
            classifier.decision = classifier.decision_at(rate, self.examples, self.batch_size, loop.device)
        evaluator = Evaluator(subject=subject, attacks=["validation"] if attacked and not figures["warmup"] else [])
        try:
            verdicts = evaluator.examples(self.examples, loop.processes, self.batch_size)
        except NonFiniteLogits:
            raise Diverged(figures["epoch"]) from None
        line = figures | {
            "val_clean_accuracy": verdicts.clean_accuracy,
            "val_robust_accuracy": verdicts.robust_accuracy if verdicts.attacks else None,
            "collapsed": is_collapsed(verdicts.clean, verdicts.labels),
        }
        if provable:
            line["val_certified_accuracy"] = int(verdicts.proved.sum()) / len(verdicts.proved)
        positives = verdicts.labels == classifier.decision.positive
        if rate is not None and verdicts.attacks and positives.any():
            line["val_robust_recall"] = int(verdicts.robust[positives].sum()) / int(positives.sum())
            if provable:
                line["val_certified_recall"] = int(verdicts.proved[positives].sum()) / int(positives.sum())
        if not line["warmup"] and (self.best is None or _merit(line) >= _merit(self.best)):
            self.best = line
            self.best_weights = weights_of(candidate)
        elif settings.guard and self._has_overfitted(line):
            line["guard"] = True
            self._strengthen()
            loop.adapter.load_state_dict(self.best_weights)
            loop.updater.reset()
            if loop.average:
                loop.average.model.load_state_dict(self.best_weights)
        self.history.append(line)
        return line

    def _has_overfitted(self, line: dict[str, Any]) -> bool:
        """Robustness fell by half while clean accuracy held: the model has learned to defeat a weak attack."""
        if isinstance(self.loop.method, Standard):  # It has no attack to defeat, or to strengthen.
            return False
        if self.best is None or self.best["val_robust_accuracy"] < GUARD_FLOOR:
            return False
        fell = line["val_robust_accuracy"] < self.best["val_robust_accuracy"] / 2
        return fell and line["val_clean_accuracy"] >= 0.8 * self.best["val_clean_accuracy"]

    def _strengthen(self) -> None:
        loop = self.loop
        has_own_steps = isinstance(loop.method, NFGSM | FreeLB | Bilateral | LASAT)
        if has_own_steps:
            loop.method = AT(clean_weight=loop.method.clean_weight)
        loop.adversary = loop.adversary.strengthened()

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history, "best": self.best, "best_weights": self.best_weights}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.history = state["history"]
        self.best = state["best"]
        self.best_weights = state["best_weights"]
        for line in self.history:
            if line.get("guard"):
                self._strengthen()


def _merit(line: dict[str, Any]) -> tuple[bool, float, float, float]:
    recall = line.get("val_certified_recall", line.get("val_robust_recall", 0.0))
    robust = line.get("val_certified_accuracy", line["val_robust_accuracy"] or 0.0)
    return not line["collapsed"], recall, robust, line["val_clean_accuracy"]


def weights_of(model: nn.Module) -> dict[str, Tensor]:
    return {name: tensor.detach().to("cpu", copy=True) for name, tensor in model.state_dict().items()}
