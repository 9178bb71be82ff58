"""How an evaluation joins what a run already knows: a weaker attack never raises a figure, and none is lost."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from sparring.evaluation.detection import Detection
from sparring.evaluation.result import CurvePoint, Figures
from sparring.evaluation.warnings import REPLAY, STRONG_ATTACKS, Caveat
from sparring.runs.figures import Brief, Record

Measured = TypeVar("Measured", Figures, Brief)
ABOUT_A_REPLAY = ("replay-skipped", "nothing-replayed")


@dataclass(frozen=True)
class Merged:
    """`headline` answers the newest question, and `earlier` all the others.

    Attributes:
        is_new: whether the headline's figures are the new evaluation's, and not those of one before it.
    """

    headline: Record
    earlier: list[Record]
    is_new: bool


def merge(known: Sequence[Record], new: Record) -> Merged:
    headline = new
    is_new = True
    for record in known:
        if record.question == new.question:
            is_new = _new_is_tighter(record.figures, new.figures)
            headline = _joined(record, headline)
    return Merged(headline, [record for record in known if record.question != new.question], is_new)


def _joined(known: Record, new: Record) -> Record:
    """Two answers to one question."""
    figures = _tighter(known.figures, new.figures)
    figures = replace(figures, curve=_curve(known.figures, new.figures, figures))
    figures = replace(figures, warnings=_warnings(known.figures, new.figures, figures))
    figures = replace(figures, replay=new.figures.replay or known.figures.replay)
    if new.figures.cheapest:  # Its examples.csv replaces the folder's, on a tie too.
        figures = replace(figures, cheapest=new.figures.cheapest, curve=new.figures.curve or figures.curve)
    other_tests = {name: _tighter(known.other_tests.get(name, other), other) for name, other in new.other_tests.items()}
    behind_figures = new if _new_is_tighter(known.figures, new.figures) else known
    return replace(
        new,
        figures=figures,
        other_tests=other_tests,
        last=_tighter(known.last, new.last) if known.last and new.last else new.last,
        before=new.before or known.before,
        task_figures=known.task_figures | new.task_figures,
        notes=behind_figures.notes,
        command=behind_figures.command,
    )


def _new_is_tighter(known: Measured, new: Measured) -> bool:
    if new.robust_accuracy != known.robust_accuracy:
        return new.robust_accuracy < known.robust_accuracy
    if _is_strong(new) != _is_strong(known):
        return _is_strong(new)
    return new.certified_accuracy is not None  # Today's verifier has the last word on what is proved.


def _tighter(known: Measured, new: Measured) -> Measured:
    """The figures that leave fewer examples unbroken, with each attack's lowest."""
    attacks = {name: min(left, known.attacks.get(name, 1)) for name, left in new.attacks.items()}
    tighter = new if _new_is_tighter(known, new) else known
    return replace(tighter, attacks=known.attacks | attacks, detection=_with_values(tighter.detection, known, new))


def _with_values(counts: Detection | None, known: Measured, new: Measured) -> Detection | None:
    """With the newest figures in money that are about as many examples. Only one evaluation may have had amounts."""
    for other in (new.detection, known.detection):
        if counts and other and "value" in other and other["still_caught"] == counts["still_caught"]:
            return other | {"proved": counts["proved"]}
    return counts


def _is_strong(figures: Figures | Brief) -> bool:
    return any(name in STRONG_ATTACKS for name in figures.attacks)


def _was_limited(figures: Figures) -> bool:
    return any(warning.code == "query-limit" for warning in figures.warnings)


def _curve(known: Figures, new: Figures, joined: Figures) -> list[CurvePoint]:
    """The newest from an attack as strong as those behind the headline."""
    if new.curve and _is_strong(new) == _is_strong(joined):
        return new.curve
    if _is_strong(known) == _is_strong(joined):
        return [_capped(point, joined) for point in known.curve]
    return []


def _capped(point: CurvePoint, figures: Figures) -> CurvePoint:
    """A point of an earlier attack's curve, which knows nothing of what a later attack broke."""
    if point["eps"] < figures.eps or point["examples"] != figures.examples:
        return point
    capped = point.copy()
    capped["robust_accuracy"] = min(point["robust_accuracy"], figures.robust_accuracy)
    if "recall" in point and figures.detection:
        capped["recall"] = min(point["recall"], figures.detection["still_caught"] / figures.detection["positives"])
    return capped


def _warnings(known: Figures, new: Figures, joined: Figures) -> list[Caveat]:
    """A doubt about the model outlives the attack that raised it; one about a weak attack does not."""
    warnings = {warning.code: warning for warning in [*known.warnings, *new.warnings]}
    if _is_strong(joined):
        warnings.pop("weak-attack", None)
    if {*joined.attacks} != {REPLAY}:
        warnings.pop("replay-only", None)
    if new.replay:  # These are about the newest replay's counts.
        raised = {warning.code for warning in new.warnings}
        warnings = {code: each for code, each in warnings.items() if code in raised or code not in ABOUT_A_REPLAY}
    elif _is_strong(new):
        warnings.pop("nothing-replayed", None)
    if any(_is_strong(each) and not _was_limited(each) for each in (known, new)):
        warnings.pop("query-limit", None)
    return list(warnings.values())
