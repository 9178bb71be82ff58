"""The learning rate and the budget as functions of the step, so that neither has a state to save or to step twice."""

import math
from dataclasses import replace

from sparring.adversary.pgd import PGD
from sparring.core.settings import Settings

ONE_CYCLE_PEAK = 0.3
RISE = 0.05


def drops_before(epoch: int, settings: Settings) -> int:
    """How many milestones have passed when this epoch, counted from 0, begins."""
    return sum(epoch >= max(1, round(share * settings.epochs)) for share in settings.milestones)


def learning_rate(step: int, steps_per_epoch: int, settings: Settings) -> float:
    total = settings.epochs * steps_per_epoch
    match settings.schedule:
        case "step":
            return settings.lr / 10 ** drops_before(step // steps_per_epoch, settings)
        case "one-cycle":
            share = (step + 0.5) / total
            return settings.lr * min(share / ONE_CYCLE_PEAK, (1 - share) / (1 - ONE_CYCLE_PEAK))
        case "linear":
            return settings.lr * (1 - step / total)
        case "warm-linear":
            share = (step + 0.5) / total
            return settings.lr * min(share / RISE, (1 - share) / (1 - RISE))
        case "cosine":
            share = (step + 0.5) / total
            fallen = max(0.0, share - RISE) / (1 - RISE)
            return settings.lr * min(share / RISE, (1 + math.cos(math.pi * fallen)) / 2)
        case "piecewise-linear":
            thirds = 3 * step / total
            return settings.lr * (min(1.0, 1.9 - 0.9 * thirds) if thirds < 2 else 0.28 - 0.09 * thirds)
    return settings.lr


def budget_share(step: int, steps_per_epoch: int, settings: Settings) -> float:
    """The share of ε in force at an adversarial step."""
    ramp = settings.ramp_epochs * steps_per_epoch
    return min(1.0, (step + 1 - settings.clean_epochs * steps_per_epoch) / ramp) if ramp else 1.0


def ramped(adversary: PGD, share: float, settings: Settings) -> PGD:
    """The attack at that share of its budget. With fewer steps, each is longer, but never longer than the budget."""
    scaled = adversary if share == 1 else adversary.scaled(share)
    steps = min(adversary.steps, max(2, math.ceil(share * adversary.steps))) if settings.ramp_steps else adversary.steps
    if steps == adversary.steps:
        return scaled
    return replace(
        scaled, steps=steps, step_size=min(float(scaled.eps), float(scaled.stride) * adversary.steps / steps)
    )
