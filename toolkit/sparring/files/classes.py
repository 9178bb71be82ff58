"""The data's class names, matched with those of a model that was trained elsewhere."""

import re
import shlex
from collections.abc import Mapping, Sequence

import numpy as np

from sparring.core.errors import UsageError, require, unknown
from sparring.files.names import simplified

RIGHT = 0.4  # A model is right about classes whose recall is this share of the way from chance to 1.
SIGNIFICANCE = 0.01


def are_numbers(names: Sequence[str]) -> bool:
    """As a model with no names for its classes has them: 0, 1, ..., or LABEL_0, LABEL_1, ..."""
    return all(re.fullmatch(rf"(?i)(label_)?{number}", name) for number, name in enumerate(names))


def matched_classes(
    data: Sequence[str], model: Sequence[str], mapping: Mapping[str, str], aliases: Sequence[Sequence[str]] = ()
) -> list[int]:
    """The model's output for each of the data's classes.

    Args:
        mapping: the user's own, from a name in the data to one of the model's, or to the number of an output.
        aliases: for each output, further names that it goes by.
    """
    known = {simplified(name) for name in (*data, *model)}
    if strangers := [name for name in mapping if simplified(name) not in known]:
        raise unknown("class of the data in --classes", strangers[0], data)
    given = {simplified(name): target for name, target in mapping.items()}
    by_name = _outputs_by_name([[name] for name in model])
    by_alias = _outputs_by_name(_further_names(model, aliases))

    def output_of(name: str) -> int | None:
        wanted = given.get(simplified(name), name)
        found = by_name.get(simplified(wanted)) or by_alias.get(simplified(wanted), [])
        require(
            len(found) < 2,
            f"The class {wanted!r} could be any of the model's outputs {found}. Choose one: --classes {name}=NUMBER",
        )
        if found:
            return found[0]
        if simplified(name) not in given:
            return None
        if not (wanted.isdecimal() and int(wanted) < len(model)):
            raise unknown("class of the model in --classes", wanted, model)
        return int(wanted)

    outputs = [output_of(name) for name in data]
    if lacking := [name for name, output in zip(data, outputs, strict=True) if output is None]:
        example = " ".join(f"{name}=CLASS" for name in lacking[:3])
        raise UsageError(
            f"The data's class(es) {', '.join(map(repr, lacking[:10]))} are not among the model's: "
            f"{', '.join(model[:10])}{', ...' * (len(model) > 10)}. Map each to the model's name or number for it: "
            f"--classes {example}"
        )
    return [output for output in outputs if output is not None]


def _further_names(model: Sequence[str], aliases: Sequence[Sequence[str]]) -> list[list[str]]:
    """For each output. Numbered ones also go by the bare number, and two of them by false and true."""
    names = [list(each) for each in aliases] or [[] for _ in model]
    if are_numbers(model):
        for number, each in enumerate(names):
            each.append(str(number))
            if len(model) == 2:
                each.append("true" if number else "false")
    return names


def _outputs_by_name(names: Sequence[Sequence[str]]) -> dict[str, list[int]]:
    outputs: dict[str, list[int]] = {}
    for number, own in enumerate(names):
        for name in {*map(simplified, own)}:
            outputs.setdefault(name, []).append(number)
    return outputs


def check_guessed_order(labels: np.ndarray, predictions: np.ndarray, classes: Sequence[str]) -> None:
    """Stop if the model fails in the order of classes that was guessed, and is right in another.

    For a model that does not name its classes, where the user has given no --classes. The other order is chosen on
    half of each class and tested on the rest, since some order fits even random answers.

    Args:
        labels: the output that each example's class is taken to be.
        predictions: the output that the model chooses for each clean example.
        classes: a name for each output, which is the data's own where the data has that class.
    """
    from scipy.optimize import linear_sum_assignment
    from scipy.stats import binomtest

    labels = np.asarray(labels)
    predictions = np.asarray(predictions)
    present = np.unique(labels)
    halves = np.zeros((2, len(present), len(classes)))
    for row, label in enumerate(present):
        answers = predictions[labels == label]
        for half in (0, 1):
            halves[half, row] = np.bincount(answers[half::2], minlength=len(classes))

    def best_order(counts: np.ndarray) -> np.ndarray:
        recalls = counts / counts.sum(1, keepdims=True)
        recalls[np.arange(len(present)), present] += 1e-6  # A tie leaves a class where it is.
        return linear_sum_assignment(recalls, maximize=True)[1]

    choosing, testing = halves
    other = best_order(choosing)
    moved = np.flatnonzero((other != present) & testing.any(1))
    if len(moved) < 2:
        return
    right_now = testing[moved, present[moved]]
    right_then = testing[moved, other[moved]]
    sizes = testing[moved].sum(1)
    recall_now = np.mean(right_now / sizes)
    recall_then = np.mean(right_then / sizes)
    chance = 1 / len(classes)
    if recall_then < chance + RIGHT * (1 - chance) or recall_now > recall_then / 2:
        return
    gained = int(right_then.sum())
    if binomtest(gained, gained + int(right_now.sum()), alternative="greater").pvalue > SIGNIFICANCE:
        return

    whole = choosing + testing
    other = best_order(whole)
    guessed_share = np.mean(labels == predictions)
    other_share = whole[np.arange(len(present)), other].sum() / len(labels)
    pairs = [shlex.quote(f"{classes[label]}={output}") for label, output in zip(present, other, strict=True)]
    raise UsageError(
        f"The model does not name its classes. In the order that was guessed it gets {guessed_share:.0%} of the "
        f"examples right, and in another {other_share:.0%}. Give the output of each class with --classes, whichever "
        f"order is true. The other is: --classes {' '.join(pairs)}"
    )
