"""A model's answer in words, for the report's examples."""

from collections.abc import Sequence

from sparring.core.decision import Decision

MOST_DECIMALS = 8


def answer_in_words(decision: Decision, chosen: int, probabilities: Sequence[float]) -> str:
    """Such as "spam (97%)". Under a threshold it gives the positive class's probability: "ham (spam 0.2%)"."""
    shown = chosen if decision.threshold is None else decision.positive
    boundaries = [0.0, 1.0, decision.positive_threshold] if len(decision.classes) == 2 else [0.0, 1.0]
    whose = "" if shown == chosen else f"{decision.classes[shown]} "
    return f"{decision.classes[chosen]} ({whose}{_percent(probabilities[shown], boundaries)})"


def _percent(share: float, boundaries: Sequence[float]) -> str:
    """With enough digits to show on which side of each boundary it lies."""

    def sides(value: float) -> list[int]:
        return [(value > boundary) - (value < boundary) for boundary in boundaries]

    for decimals in range(MOST_DECIMALS + 1):
        if sides(round(share, decimals + 2)) == sides(share):
            return f"{share:.{decimals}%}"
    return f"{100 * share:.15g}%" if share > 0.001 else f"{100 * share:.3g}%"
