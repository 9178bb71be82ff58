"""The learning rate and the budget as functions of the step, so that neither has a state to save or to step twice."""

from sparring.settings import Settings

ONE_CYCLE_PEAK = 0.3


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
    return settings.lr


def budget_share(step: int, steps_per_epoch: int, settings: Settings) -> float:
    """The share of ε in force at an adversarial step."""
    ramp = settings.eps_ramp_epochs * steps_per_epoch
    return min(1.0, (step + 1 - settings.clean_epochs * steps_per_epoch) / ramp) if ramp else 1.0
