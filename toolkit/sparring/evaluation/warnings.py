"""Reasons not to believe a figure."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from sparring.core.settings import format_amount
from sparring.evaluation.verdicts import Verdicts

ENOUGH_EXAMPLES = 100
ENOUGH_ALIKE = 20  # Fewer examples than this may get equal scores by chance.
CERTAIN = 50  # A lead in log-odds that stands for a probability of 0 or 1.
OFTEN_SEEN = 0.05
STRONG_ATTACKS = ("exact", "exhaustive", "autoattack", "auto")  # The strongest first.
REPLAY = "replay"


@dataclass(frozen=True)
class Caveat:
    """A warning about an evaluation. `code` is stable, for programs; `message` is for people."""

    code: str
    message: str


NO_GRADIENTS = Caveat(
    "no-gradients",
    "The model offers no gradients, so it met a search without them. That is weaker evidence than a gradient "
    "attack or a proof: an attacker who knows the model may do better.",
)


def is_collapsed(predictions: Tensor, labels: Tensor) -> bool:
    """The model says one class, and makes exceptions for at most 5% as many examples as belong to the others.

    The measure is relative, as a good fraud model also says "genuine" nearly every time.
    """
    favourite = predictions.mode().values
    return len(labels.unique()) > 1 and bool((predictions != favourite).sum() <= 0.05 * (labels != favourite).sum())


def caveats(verdicts: Verdicts, names: Sequence[str], eps: float) -> list[Caveat]:
    """The warnings that the verdicts themselves give rise to. `names` are those of the classes."""
    collapsed = is_collapsed(verdicts.clean, verdicts.labels)
    found = [
        _collapse(verdicts, names) if collapsed else None,
        _no_attack(verdicts, eps),
        _gradient_masking(verdicts, collapsed),
        None if collapsed else _no_scores(verdicts),
        _stochastic(verdicts),
        _few_examples(verdicts),
        _invalid_candidates(verdicts),
        _weak_attack(verdicts),
        _query_limit(verdicts),
    ]
    return [caveat for caveat in found if caveat]


def _collapse(verdicts: Verdicts, names: Sequence[str]) -> Caveat:
    favourite = int(verdicts.clean.mode().values)
    share = (verdicts.clean == favourite).float().mean().item()
    majority = verdicts.labels.bincount().max().item() / len(verdicts.labels)
    message = (
        f"The model gives class {names[favourite]!r} to {share:.1%} of the examples, so it is robust only in "
        f"ignoring its input. The majority rate is {majority:.1%}. Train with a smaller ε, a longer clean warm-up "
        "or a clean-loss weight; or, on few examples, for more steps, with smaller batches."
    )
    return Caveat("collapsed", message)


def _no_attack(verdicts: Verdicts, eps: float) -> Caveat | None:
    if verdicts.movable.any():
        return None
    if eps == 0:
        return Caveat("no-attack", "An eps of 0 switches the attacker off, so the robust figure is only the clean one.")
    message = (
        "The threat model lets nothing in these examples change, so the robust figure is only the clean one. "
        "Allow some change: a larger budget, or more that may move. A whole number needs a budget of 1 or more."
    )
    return Caveat("no-attack", message)


def _gradient_masking(verdicts: Verdicts, collapsed: bool) -> Caveat | None:
    sign = _sign_of_masking(verdicts, collapsed)
    advice = "Its gradients mislead attacks, so an attack built for this model may do better than this figure."
    return None if sign is None else Caveat("gradient-masking", f"{sign} {advice}")


def _no_scores(verdicts: Verdicts) -> Caveat | None:
    """The model is as sure of every input that it gives a class, clean or attacked, as of any other."""
    undecided = int((verdicts.robust & ~verdicts.proved).sum())
    classes = torch.stack([verdicts.clean, verdicts.attacked], dim=1)
    graded = any(len(verdicts.confidence[classes == label].unique()) > 1 for label in classes.unique())
    no_coincidence = len(classes) >= ENOUGH_ALIKE or verdicts.confidence.min() > CERTAIN
    if graded or not no_coincidence or not undecided:
        return None
    message = (
        "The model gives only its verdict, so the search had no scores to follow, and tried inputs blindly on the "
        f"{undecided:,} example(s) that it did not break. The same model with its scores would get a lower figure, "
        "or the same: give its probabilities or logits."
    )
    return Caveat("no-scores", message)


def _stochastic(verdicts: Verdicts) -> Caveat | None:
    if verdicts.random.any():
        message = (
            "The model answers differently each time, even in eval mode. So the attacks followed its mean over "
            "several draws, and each example counts by its share of right answers over fresh ones. An attacker who "
            "may send an input again until it gets through does better."
        )
    elif verdicts.unsteady.any():
        message = (
            "The model's answer to an input depends on the rest of its batch, even in eval mode. These attacks assume "
            "a fixed answer for each input, so another may do better. Remove the batch statistics."
        )
    else:
        return None
    return Caveat("stochastic", message)


def _few_examples(verdicts: Verdicts) -> Caveat | None:
    count = len(verdicts.labels)
    movable = int(verdicts.movable.sum())
    if count < ENOUGH_EXAMPLES:
        message = (
            f"With {count} example(s) the figures are rough: read the intervals, or use {ENOUGH_EXAMPLES} or more."
        )
    elif 0 < movable < ENOUGH_EXAMPLES:
        message = (
            f"The threat model reaches only {movable} of the {count:,} examples, so the figures under attack rest on "
            f"those, and are rough. Use {ENOUGH_EXAMPLES} or more of them."
        )
    else:
        return None
    return Caveat("few-examples", message)


def _invalid_candidates(verdicts: Verdicts) -> Caveat | None:
    refused = int(verdicts.refused.sum())
    message = (
        f"For {refused:,} example(s) an attack proposed inputs that the threat model does not allow. Those were "
        "not counted, so the figure may be too high. Keep the attack within the threat model."
    )
    return Caveat("invalid-candidates", message) if refused else None


def _weak_attack(verdicts: Verdicts) -> Caveat | None:
    attacks = {*verdicts.attacks}
    if attacks & {*STRONG_ATTACKS}:
        return None
    if attacks == {REPLAY}:
        message = (
            "Only stored evasions were tried, and nothing was searched for. So this figure says whether those still "
            "work, and not how robust the model is: an attacker who adapts to it may break many more."
        )
        return Caveat("replay-only", message)
    which = "FGSM and PGD often overstate" if attacks & {"pgd", "fgsm"} else "One attack may overstate"
    return Caveat("weak-attack", f"{which} robustness. Quote this beside a figure from the attack 'auto'.")


def _query_limit(verdicts: Verdicts) -> Caveat | None:
    cut_short = int((verdicts.starved & verdicts.robust & ~verdicts.proved).sum())
    message = (
        f"The limit on queries ended the search on {cut_short:,} example(s) that it had not broken. So the figure is "
        "for an attacker with that limit, and one with more queries may do better."
    )
    return Caveat("query-limit", message) if cut_short else None


def tiny_budget(eps: float, peak: float) -> list[Caveat]:
    """For pixels that run to `peak`, under a budget that was meant for pixels that run to 1."""
    message = (
        f"The inputs run to {peak:g}, so ε = {eps:.3g} is less than one grey level. ε is in the input's own units: "
        f"for {eps * 255:.3g} grey levels, write eps={eps * 255:.3g}."
    )
    return [Caveat("tiny-budget", message)] if 0 < eps < 1 and 100 <= peak <= 255 else []


def standardised_images(eps: float, norm: str, least: float, most: float) -> list[Caveat]:
    """For images that a loader has standardised, under a budget as papers write it for pixels from 0 to 1."""
    in_grey_levels = format_amount(eps).endswith("/255") or 0.03 <= eps <= 0.032
    message = (
        f"The images span {least:.3g} to {most:.3g}, so they look standardised, and ε = {eps:.3g} is in those units. "
        f"If it was meant for pixels from 0 to 1, the attack is about {most - least:.2g} times too weak. Move the "
        "normalisation into the model, and pass pixels with bounds=(0, 1)."
    )
    usual = in_grey_levels or (norm == "l2" and eps == 0.5)
    return [Caveat("tiny-budget", message)] if usual and least < -0.1 and most - least > 1.5 else []


def seen_in_training(share: float) -> list[Caveat]:
    message = (
        f"{share:.0%} of the test examples also occur in the training data. That flatters both figures, unless new "
        "data will repeat as often. Remove the duplicates, or test on data that training has not seen."
    )
    return [Caveat("seen-in-training", message)] if share >= OFTEN_SEEN else []


def _sign_of_masking(verdicts: Verdicts, collapsed: bool) -> str | None:
    """Shares are of the examples that were attacked, which may be those of one rare class."""
    attacked = int((~verdicts.proved & (verdicts.clean == verdicts.labels)).sum())
    unbroken = int((~verdicts.proved & verdicts.robust).sum())
    flat = int(verdicts.flat.sum())
    searched = int(verdicts.searched_out.sum())
    misled = int(verdicts.misled.sum())
    saturated = int(verdicts.saturated.sum())
    if searched >= max(2, 0.01 * attacked):
        return f"A search without gradients broke {searched} examples that withstood every gradient attack."
    if flat >= max(1, 0.1 * attacked) and not collapsed:
        return f"The model's input gradient is zero on {flat} of the {attacked} examples that were attacked."
    if misled >= max(min(2, attacked), 1, 0.1 * unbroken):
        return (
            f"On {misled} examples the model's input gradient is not finite, or finite differences contradict it, "
            "as when part of a model runs under no_grad, detaches or rounds."
        )
    if saturated >= max(2, 0.02 * attacked) and not collapsed:
        return f"On {saturated} examples the attack stalled near the boundary, where the model's output is saturated."
    if verdicts.attacks[:1] == ("pgd",):
        missed = int(verdicts.unbroken[:, 0].sum() - verdicts.robust_shares.sum())
        if missed >= max(10, 0.1 * int(verdicts.movable.sum())):
            return f"Cross-entropy PGD missed {missed} examples that stronger attacks broke."
    return None
