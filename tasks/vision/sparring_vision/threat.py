"""The threat to an image model, as its runs and audits report it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from sparring.adversary.adapter import Adapter, TensorAdapter
from sparring.adversary.balls import BALLS
from sparring.adversary.checks import check_budget
from sparring.core.defaults import DefaultAmount, DefaultName, is_stated
from sparring.core.errors import require
from sparring.core.examples import Examples
from sparring.core.exhibits import Exhibit
from sparring.evaluation.attacker import Attacker
from sparring.evaluation.certificates import certified, read_network
from sparring.evaluation.result import budget_words
from sparring.evaluation.smoothed import roughly_smoothed
from sparring.evaluation.subject import Subject
from sparring.proofs.smoothing import Smoothing
from sparring.runs.figures import ThreatStatement
from sparring.runs.parts.kinds import with_budget_of
from sparring.runs.parts.threats import AttackOutcome, TaskThreat
from sparring_vision.pictures import attacked_images
from sparring_vision.settings import VisionSettings

EVERY_PIXEL = "The attacker may change every pixel, within the range 0 to 1, and ε is in those pixel values."
PATCH = "The attacker may put any content, within the range 0 to 1, into one such square, anywhere in the image."
POSE = "The attacker turns the image about its centre, or shifts it, as far as stated. What comes into view is black."
NOISE = "The noise is added to those pixels, and is not clipped."
NO_MOVES = {"patch": None, "rotate": None, "shift": None}
NO_BUDGET: dict[str, Any] = {"eps": DefaultAmount(0), "norm": DefaultName("linf"), "test_eps": None}


@dataclass(frozen=True, kw_only=True)
class PixelThreat(TaskThreat):
    """What the settings allow an attacker to do to each image.

    Attributes:
        test: the images that will be attacked.
    """

    adapter: TensorAdapter
    settings: VisionSettings
    classes: Sequence[str]
    test: Examples
    has_gradients: bool = True

    @property
    def attacker(self) -> Attacker:
        settings = self.settings
        return Attacker(norm=settings.norm, moves=settings.moves, smoothing=smoothing_of(settings))

    def subject(self, eps: float) -> Subject:
        return self._subject(self.adapter, eps)

    def for_validation(self, adapter: Adapter, eps: float) -> Subject:
        """`adapter` is its own, or a copy such as a weight average."""
        assert isinstance(adapter, TensorAdapter)
        smoothing = self.attacker.smoothing
        if smoothing is None:
            return self._subject(adapter, eps)
        return roughly_smoothed(adapter, eps, self.settings.norm, smoothing)

    def _subject(self, adapter: TensorAdapter, eps: float) -> Subject:
        subject = self.attacker.subject(adapter, eps, has_gradients=self.has_gradients)
        settings = self.settings
        is_provable = settings.moves is None and not settings.smooth and settings.norm != "l1"
        if not (is_provable and (settings.certify or settings.method == "ibp")):
            return subject
        read_network(adapter, self.test.batch(torch.arange(1)).to(adapter.device))
        return certified(subject)

    def statement(self, eps: float) -> ThreatStatement:
        attacker = self.attacker
        moves = attacker.moves
        if moves is not None:
            return ThreatStatement(
                summary=moves.words,
                description=[POSE if moves.patch is None else PATCH],
                identity={name: float(size) for name, size in vars(moves).items() if size},
            )
        summary = budget_words({"eps": eps, "norm": attacker.norm})
        smoothing = attacker.smoothing
        if smoothing is None:
            return ThreatStatement(summary=summary, description=[EVERY_PIXEL])
        return ThreatStatement(
            summary=f"{summary}, smoothed at σ = {smoothing.sigma:g}",
            description=[EVERY_PIXEL, NOISE],
            identity={"smooth": float(smoothing.sigma), "smooth_draws": smoothing.draws},
            resolved={"eps": eps, "norm": attacker.norm},  # Smoothing is a defence, so runs compare without it.
        )

    def curve(self, eps: float) -> Sequence[float]:
        budgets = super().curve(eps)
        moves = self.settings.moves
        if moves is not None:
            return sorted({moves.at(budget).eps for budget in budgets})
        return [0.0, eps / 2, eps, 2 * eps] if self.settings.smooth and eps else budgets

    def exhibits(self, outcome: AttackOutcome) -> list[Exhibit]:
        return attacked_images(outcome.sample(), list(self.classes))


def smoothing_of(settings: VisionSettings) -> Smoothing | None:
    return Smoothing(settings.smooth, settings.smooth_draws) if settings.smooth else None


def check_threat_fits(settings: VisionSettings, shape: Sequence[int]) -> None:
    """`shape` is that of the images that are attacked."""
    require(
        not settings.smooth or (settings.threshold is None and settings.false_positive_rate is None),
        "A smoothed classifier decides by majority, so --smooth takes no --threshold or --false-positive-rate.",
    )
    if settings.moves is None:
        check_budget(settings.eps, settings.norm, (0, 1), torch.Size(shape).numel(), norms=BALLS)
    else:
        settings.moves.check_fits(shape)


def for_evaluation(settings: VisionSettings, changes: dict[str, Any], eps: float | None) -> VisionSettings:
    """A run's settings, with those changes. Its budget says nothing about another kind of threat, or another norm."""
    asks_for_moves = bool(NO_MOVES.keys() & changes)
    _check_network_is_meant(asks_for_moves, changes.get("smooth"), settings)
    begins_smoothing = bool(changes.get("smooth")) and not settings.smooth
    asks_for_ball = eps is not None or "norm" in changes or begins_smoothing
    norm = changes.get("norm", "l2" if begins_smoothing else settings.norm)
    if asks_for_moves or (settings.moves is not None and asks_for_ball) or norm != settings.norm:
        anew = NO_MOVES | NO_BUDGET | {"step_size": None, "sigma": None, "certify": False}
        changes = anew | changes | ({} if eps is None else {"eps": eps})
    if changes.get("smooth"):
        changes = {"certify": False, "threshold": None} | changes
    finished = replace(settings, augment="none", aroid_affinity_model=None, aroid_policies=None)  # AROID needs a ball.
    return replace(finished, **changes)


def with_threat_of(settings: VisionSettings, trained: VisionSettings) -> VisionSettings:
    """An audit's settings, with as much of a run's threat and smoothing as they leave open."""
    _check_network_is_meant(settings.moves is not None, settings.smooth, trained)
    if settings.smooth is None and trained.smooth:
        settings = replace(
            settings, smooth=trained.smooth, smooth_draws=max(settings.smooth_draws, trained.smooth_draws)
        )
    if trained.hardens and settings.image_size is None and not settings.is_name("data"):
        settings = replace(settings, image_size=trained.image_size)
    settings = replace(settings, attacked_class=settings.attacked_class or trained.attacked_class)
    if settings.moves is not None or (settings.smooth and not trained.smooth and trained.norm != "l2"):
        return settings
    if trained.moves is None:
        return with_budget_of(settings, trained)
    asks_for_ball = is_stated(settings.eps) or is_stated(settings.norm) or settings.certify
    return settings if asks_for_ball else replace(settings, **vars(trained.moves))


def _check_network_is_meant(asks_for_moves: bool, smooth: float | None, trained: VisionSettings) -> None:
    require(
        not (asks_for_moves and trained.smooth and smooth is None),
        "This run's classifier is smoothed, which cannot be combined with --patch, --rotate or --shift. To attack its "
        "network alone, add --smooth 0.",
    )
