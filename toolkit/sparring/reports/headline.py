"""The figure that a reader should decide on, and the sentence that gives it."""

from typing import Any

from sparring.evaluation.result import budget_words, wilson_interval
from sparring.storage.folder import Run, shell_line

RARE = 0.35  # With fewer positives than this, accuracy mostly counts the other class.


def budget_of(metrics: dict[str, Any]) -> str:
    """The threat model in a few words, with the budgets that stand in for ε."""
    own = "".join(f", {name} ±{amount:g}" for name, amount in metrics["threat"]["identity"].get("budgets", {}).items())
    return metrics["threat"].get("summary") or budget_words(metrics) + own


def attacked_class(metrics: dict[str, Any]) -> str | None:
    return metrics["threat"]["identity"].get("attacked_class")


def detection_of(metrics: dict[str, Any]) -> dict[str, Any] | None:
    """The counts of a model that is there to catch one class: an attacked or a rare one, or one with a threshold."""
    counts = metrics["detection"]
    if counts is None or counts["positives"] == 0:
        return None
    rare = counts["positives"] < RARE * metrics["examples"]
    return counts if rare or attacked_class(metrics) is not None or counts["threshold"] != 0.5 else None


def share_of(count: int, total: int) -> dict[str, Any]:
    return {"count": count, "total": total, "share": count / total, "interval": wilson_interval(count / total, total)}


def short_percent(share: float) -> str:
    """With enough digits for a rate of false alarms."""
    return f"{share:.1%}" if share >= 0.01 or share == 0 else f"{100 * share:.2g}%"


def detection_sentence(metrics: dict[str, Any]) -> str | None:
    if (counts := detection_of(metrics)) is None:
        return None
    name, disguised = metrics["positive_class"], counts["caught"] - counts["still_caught"]
    examples = (
        f"examples of class {name}"
        if name.lstrip("-").isdecimal() or name in ("True", "False")
        else f"“{name}” examples"
    )
    alarms = (
        f", at {short_percent(counts['false_positives'] / counts['negatives'])} false alarms"
        if counts["negatives"]
        else ""
    )
    settled = counts["proved"] == counts["still_caught"]
    some = (
        f"{disguised:,} of those can be disguised"
        if settled
        else f"at least {disguised:,} of those can be disguised"
        if disguised
        else "no disguise was found for those"
    )
    return f"Of {counts['positives']:,} {examples}, the model catches {counts['caught']:,}, and {some}{alarms}."


def headline(metrics: dict[str, Any]) -> str:
    count, proved = metrics["examples"], metrics["certified_accuracy"]
    right, robust = (round(count * metrics[key]) for key in ("clean_accuracy", "robust_accuracy"))
    if proved is None:
        left = f"at most {robust:,}"
    else:
        left = (
            f"exactly {robust:,}"
            if round(count * proved) == robust
            else f"between {round(count * proved):,} and {robust:,}"
        )
    plain = f"Of {count:,} test examples, the model gets {right:,} right, and {left} of those withstand the attacker."
    return detection_sentence(metrics) or plain


def gated_figure(metrics: dict[str, Any]) -> tuple[str, float]:
    """What --fail-under judges: recall under attack where one class is attacked, and otherwise robust accuracy."""
    if (name := attacked_class(metrics)) is None:
        return "Robust accuracy", metrics["robust_accuracy"]
    recall = next((each["robust_accuracy"] for each in metrics["per_class"] if each["name"] == name), 0.0)
    return f"Recall of {name!r} under attack", recall


def real_text_command(run: Run) -> str | None:
    """For figures about embeddings: the command that gives those about text."""
    if "embedding_scale" not in run.metrics["threat"]["identity"]:
        return None
    again = f"{run.command} --overwrite" if run.is_audit else shell_line(["sparring", "evaluate", str(run.folder)])
    return f"{again} --edits 2 --edit-kinds typos disguises"
