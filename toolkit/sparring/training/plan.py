"""From settings to the method and the adversary that they describe."""

from dataclasses import fields, replace

from sparring.adversary.noisy_step import NoisyStep
from sparring.adversary.pgd import PGD
from sparring.core.errors import require
from sparring.core.settings import Settings
from sparring.methods.base import Method
from sparring.methods.names import make_method
from sparring.training.movers import check_suited, mover_for


def planned_method(settings: Settings, own: Method | None = None) -> Method:
    for option in settings.method_options:
        require("=" in option, f"--method-options takes NAME=VALUE, such as beta=3, not {option!r}.")
    options = dict(option.split("=", 1) for option in settings.method_options)
    method = own or make_method(settings.method, options)
    settings.check_method(method)
    if settings.moves is not None:
        check_suited(method, settings.moves)
    if settings.clean_weight is not None:
        method = replace(method, clean_weight=settings.clean_weight)
    elif not (own or method.has_clean_term or method.clean_weight or {"clean_weight", "clean-weight"} & set(options)):
        method = replace(method, clean_weight=settings.default_clean_weight)
    require(
        settings.eps > 0 or not method.uses_radii,
        f"{settings.method} adapts radii that are multiples of ε, so it needs --eps above 0.",
    )
    require(
        settings.eps_ramp_epochs <= settings.epochs - settings.clean_epochs,
        f"--eps-ramp-epochs {settings.eps_ramp_epochs} is longer than the adversarial epochs, so training would never "
        "reach --eps. Shorten it.",
    )
    require(
        settings.ramp_epochs or not settings.ramp_steps or settings.minutes,
        "--ramp-steps follows --eps-ramp or --eps-ramp-epochs: give one of those too.",
    )
    return method.for_run(settings.epochs - settings.clean_epochs)


def planned_adversary(settings: Settings) -> PGD:
    if settings.moves is not None:
        return mover_for(settings.moves, settings.steps)
    is_noisy_step = settings.noise > 0 and settings.steps == 1
    reach = 1.0 if is_noisy_step else settings.attack_reach
    step_size = reach * settings.eps / settings.steps if settings.step_size is None else settings.step_size
    require(
        0 < step_size <= 10 * settings.eps or settings.eps == 0,
        f"--step-size {step_size:g} does not suit --eps {settings.eps:g}. They share a unit, as in 2/255 and 8/255.",
    )
    if is_noisy_step:
        return NoisyStep(settings.eps, step_size=step_size, norm=settings.norm, noise=settings.noise)
    sigma = settings.sigma_share * settings.eps if settings.sigma is None else settings.sigma
    return PGD(settings.eps, steps=settings.steps, step_size=step_size, sigma=sigma, norm=settings.norm)


def parameters_of(method: Method) -> dict[str, object]:
    """A method's parameters, as JSON can hold them."""
    values = {option.name: getattr(method, option.name) for option in fields(method)}
    return {
        name: value if isinstance(value, int | float | str | None) else repr(value) for name, value in values.items()
    }
