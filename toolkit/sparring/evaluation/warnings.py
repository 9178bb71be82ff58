"""Reasons not to believe a figure."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from torch import Tensor

if TYPE_CHECKING:
    from sparring.evaluation.judge import Verdicts

ENOUGH_EXAMPLES = 100
OFTEN_SEEN = 0.05


@dataclass(frozen=True)
class Caveat:
    """A warning about an evaluation. `code` is stable, for programs; `message` is for people."""

    code: str
    message: str


def is_collapsed(predictions: Tensor, labels: Tensor) -> bool:
    """The model says one class, and makes exceptions for at most 5% as many examples as belong to the others.

    The measure is relative, as a good fraud model also says "genuine" nearly every time.
    """
    favourite = predictions.mode().values
    return len(labels.unique()) > 1 and bool((predictions != favourite).sum() <= 0.05 * (labels != favourite).sum())


def caveats(verdicts: "Verdicts", names: list[str], eps: float) -> list[Caveat]:
    found, count = [], len(verdicts.labels)
    correct = int((verdicts.clean == verdicts.labels).sum())
    if collapsed := is_collapsed(verdicts.clean, verdicts.labels):
        favourite, majority = int(verdicts.clean.mode().values), verdicts.labels.bincount().max().item() / count
        share = (verdicts.clean == favourite).float().mean().item()
        message = (
            f"The model gives class {names[favourite]!r} to {share:.1%} of the examples, so it is robust only in "
            f"ignoring its input. The majority rate is {majority:.1%}. Train with a smaller ε, a longer clean warm-up "
            "or a clean-loss weight."
        )
        found.append(Caveat("collapsed", message))
    if eps > 0 and not verdicts.movable.any():
        message = (
            "The threat model lets nothing in these examples change, so the robust figure is only the clean one. "
            "Allow some change: a whole number needs a budget of 1 or more, and a category needs category_changes."
        )
        found.append(Caveat("no-attack", message))
    if sign := _masking(verdicts, correct, collapsed):
        advice = "Its gradients mislead attacks, so an attack built for this model may do better than this figure."
        found.append(Caveat("gradient-masking", f"{sign} {advice}"))
    if verdicts.unsteady.any():
        message = (
            "The model answers differently each time, or in other company, even in eval mode. These attacks assume a "
            "fixed answer for each input, so another may do better. Remove the randomness or the batch statistics."
        )
        found.append(Caveat("stochastic", message))
    if count < ENOUGH_EXAMPLES:
        message = (
            f"With {count} example(s) the figures are rough: read the intervals, or use {ENOUGH_EXAMPLES} or more."
        )
        found.append(Caveat("few-examples", message))
    if not {"auto", "autoattack"} & set(verdicts.attacks):
        message = "FGSM and PGD often overstate robustness. Quote this beside a figure from the attack 'auto'."
        found.append(Caveat("weak-attack", message))
    return found


def tiny_budget(eps: float, peak: float) -> list[Caveat]:
    """For pixels that run to `peak`, under a budget that was meant for pixels that run to 1."""
    message = (
        f"The inputs run to {peak:g}, so ε = {eps:.3g} is less than one grey level. ε is in the input's own units: "
        f"for {eps * 255:.3g} grey levels, write eps={eps * 255:.3g}."
    )
    return [Caveat("tiny-budget", message)] if 0 < eps < 1 and 100 <= peak <= 255 else []


def seen_in_training(share: float) -> list[Caveat]:
    message = (
        f"{share:.0%} of the test examples also occur in the training data. That flatters both figures, unless new "
        "data will repeat as often. Remove the duplicates, or test on data that training has not seen."
    )
    return [Caveat("seen-in-training", message)] if share >= OFTEN_SEEN else []


def _masking(verdicts: "Verdicts", correct: int, collapsed: bool) -> str | None:
    flat, searched = int(verdicts.flat.sum()), int(verdicts.searched_out.sum())
    if searched >= max(2, 0.01 * correct):
        return f"A search without gradients broke {searched} examples that withstood every gradient attack."
    if flat >= max(1, 0.1 * correct) and not collapsed:
        return f"The model's input gradient is zero on {flat} of the {correct} examples that it gets right."
    if verdicts.attacks[:1] == ("pgd",):
        missed = int(verdicts.standing[:, 0].sum() - verdicts.robust.sum())
        if missed >= max(10, 0.1 * len(verdicts.labels)):
            return f"Cross-entropy PGD missed {missed} examples that stronger attacks broke."
    return None
