"""The figure that a reader should decide on, and the sentence that gives it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from sparring.evaluation.result import wilson_interval
from sparring.storage.folder import Run, shell_line

RARE = 0.35  # With fewer positives than this, accuracy mostly counts the other class.
ATTACK_MEANINGS = {
    "fgsm": "is one step along the gradient, which papers quote",
    "pgd": "is the plain gradient attack that papers quote",
    "auto": "is Sparring's thorough search",
    "autoattack": "is the thorough reference attack of Croce and Hein",
    "replay": "tries the evasions that other audits or runs found",
    "exact": "leaves nothing untried where it finishes",
    "exhaustive": "leaves nothing untried where it finishes",
}


def budget_of(metrics: dict[str, Any]) -> str:
    """The threat model in a few words."""
    return metrics["threat"]["summary"]


def attacked_class(metrics: dict[str, Any]) -> str | None:
    return metrics["threat"]["attacked_class"]


def detection_of(metrics: dict[str, Any]) -> dict[str, Any] | None:
    """The counts of a model that is there to catch one class: attacked or rare, or with a threshold or values."""
    counts = metrics["detection"]
    if counts is None or counts["positives"] == 0:
        return None
    rare = counts["positives"] < RARE * metrics["examples"]
    is_stated = attacked_class(metrics) is not None or counts["threshold"] != 0.5 or "value" in counts
    return counts if rare or is_stated else None


@dataclass(frozen=True)
class Share:
    """So many examples of a total."""

    count: int
    total: int

    @property
    def share(self) -> float:
        return self.count / self.total

    @property
    def interval(self) -> tuple[float, float]:
        return wilson_interval(self.share, self.total)


def short_percent(share: float) -> str:
    """With enough digits for a rate of false alarms."""
    return percent(share) if share >= 0.01 or share == 0 else f"{100 * share:.2g}%"


def percent(share: float) -> str:
    """To one decimal, or to more where that would show some as none, or nearly all as all."""
    distance = min(share, 1 - share)
    if 1e-12 < distance < 0.0005:
        return f"{share:.{-2 - math.floor(math.log10(distance))}%}"
    return f"{share:.1%}"


def money(amount: float) -> str:
    return f"{amount:,.2f}".removesuffix(".00")


def short_threshold(value: float) -> str:
    """With four digits of its distance from 0 or from 1, so that 0.99999 is not shown as 1."""
    if 0.9 < value < 1:
        return f"{value:.{3 - math.floor(math.log10(1 - value))}f}".rstrip("0")
    return f"{value:.4g}"


def attack_meanings(attacks: Iterable[str]) -> str:
    """A sentence on what these attacks are."""
    meanings = [f"{name} {ATTACK_MEANINGS[name]}" for name in attacks if name in ATTACK_MEANINGS]
    return f"Here {'; '.join(meanings)}." if meanings else ""


def detection_sentence(metrics: dict[str, Any]) -> str | None:
    if (counts := detection_of(metrics)) is None:
        return None
    name = metrics["positive_class"]
    is_code = name.lstrip("-").isdecimal() or name in ("True", "False")
    examples = f"examples of class {name}" if is_code else f"“{name}” examples"
    disguised = counts["caught"] - counts["still_caught"]
    if _only_replayed(metrics):
        some = f"stored evasions, which are all that was tried, disguise {disguised:,} of those"
    elif counts["proved"] == counts["still_caught"]:
        some = f"{disguised:,} of those can be disguised"
    elif disguised:
        some = f"at least {disguised:,} of those can be disguised"
    else:
        some = "no disguise was found for those"
    alarms = ""
    if counts["negatives"]:
        alarms = f", at {short_percent(counts['false_positives'] / counts['negatives'])} false alarms"
    caught = f"{counts['caught']:,}, and {some}" if counts["caught"] else "none, even without an attack"
    sentence = f"Of {counts['positives']:,} {examples}, the model catches {caught}{alarms}."
    return f"{sentence} {_money_sentence(counts)}" if "value" in counts else sentence


def _only_replayed(metrics: dict[str, Any]) -> bool:
    return list(metrics["attacks"]) == ["replay"]


def _money_sentence(counts: dict[str, Any]) -> str:
    at_least = "" if counts["proved"] == counts["still_caught"] else "at least "
    return (
        f"Of their value of {money(counts['value'])}, {money(counts['value'] - counts['value_caught'])} gets through "
        f"as it is, and {at_least}{money(counts['value'] - counts['value_still_caught'])} under attack."
    )


def headline(metrics: dict[str, Any]) -> str:
    """With the task's own `remark`, on what no reader should miss."""
    sentence = detection_sentence(metrics) or _accuracy_sentence(metrics)
    return f"{sentence} {metrics.get('remark', '')}".strip()


def _accuracy_sentence(metrics: dict[str, Any]) -> str:
    count = metrics["examples"]
    right = round(count * metrics["clean_accuracy"])
    robust = round(count * metrics["robust_accuracy"])
    if _only_replayed(metrics):
        tried = f"stored evasions, which are all that was tried, break {right - robust:,} of those"
        return f"Of {count:,} test examples, the model gets {right:,} right, and {tried}."
    if metrics["certified_accuracy"] is None:
        left = f"at most {robust:,}"
    else:
        proved = round(count * metrics["certified_accuracy"])
        left = f"exactly {robust:,}" if proved == robust else f"between {proved:,} and {robust:,}"
    return f"Of {count:,} test examples, the model gets {right:,} right, and {left} of those withstand the attacker."


def advised_command(run: Run) -> str | None:
    """The command that follows the threat's advice, if it gives any."""
    advice = run.metrics["threat"]["advice"]
    if advice is None:
        return None
    again = f"{run.command} --overwrite" if run.is_audit else shell_line(["sparring", "evaluate", str(run.folder)])
    return f"{again} {shell_line(advice['flags'])}"
