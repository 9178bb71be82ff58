"""`--lock-down`, for metrics.json, the report and the terminal."""

import numpy as np
import torch

from sparring.core import console
from sparring.core.exhibits import Exhibit
from sparring.reports.headline import money, percent
from sparring.runs.parts.threats import AttackOutcome, Findings
from sparring_tabular.attacks.threat import RowThreat
from sparring_tabular.measuring.lock_down import MOST_TOGETHER, LockDown, Locked
from sparring_tabular.runs.report import SHOWN_COLUMNS, device_of


def lock_down_findings(outcome: AttackOutcome) -> Findings:
    """About the positive class; or with more than two classes, the attacked one, or else all."""
    subject = outcome.subject
    assert isinstance(subject.threat, RowThreat)
    decision = subject.classifier.decision
    label = decision.positive if len(decision.classes) == 2 else subject.threat.attacked
    labels = outcome.verdicts.labels
    rows = torch.arange(len(labels)) if label is None else (labels == label).nonzero()[:, 0]
    if len(rows) == 0:
        return Findings()
    search = LockDown(subject, outcome.examples, outcome.verdicts, rows, device_of(subject.classifier))
    with console.progress("Freezing columns", len(search.movable) + MOST_TOGETHER - 1) as advance:
        results = search.run(advance)
    amounts = None if outcome.examples.amounts is None else outcome.examples.amounts[rows].numpy()
    singles = sorted((each for each in results if len(each.columns) == 1), key=lambda each: -each.holds.sum())
    together = [each for each in results if len(each.columns) > 1]
    figures = {
        "lock_down": {each.columns[0]: int(each.holds.sum()) for each in singles},
        "lock_down_together": [{"columns": each.columns, "still_caught": int(each.holds.sum())} for each in together],
    }
    nothing = Locked([], search.held, search.proved)
    shown = [nothing, *singles[:SHOWN_COLUMNS], *together]
    section = _section(shown, amounts, is_exact=search.is_exact, is_recall=label is not None)
    return Findings(figures, [section], _lines(nothing, [*singles[:1], *together[-1:]]))


def _named(locked: Locked) -> str:
    *others, last = locked.columns or ["Nothing"]
    return f"{', '.join(others)} and {last}" if others else last


def _section(shown: list[Locked], amounts: np.ndarray | None, *, is_exact: bool, is_recall: bool) -> Exhibit:
    before = int(shown[0].holds.sum())
    columns = ["Frozen", "Still caught", "Recovered", "Recall under attack"]
    if not is_recall:
        columns = ["Frozen", "Still right", "Recovered", "Robust accuracy"]
    columns += ["Proved"] * is_exact + ["Value still caught"] * (amounts is not None)
    rows = []
    for each in shown:
        count = int(each.holds.sum())
        row = [_named(each), f"{count:,}", f"{count - before:,}", percent(each.holds.mean())]
        if is_exact:
            row.append(f"{each.proved.sum():,}")
        if amounts is not None:
            row.append(money(float(amounts[each.holds].sum())))
        rows.append(row)
    caption = (
        f"Of {len(shown[0].holds):,} test rows, those that hold if the attacker loses one column, as when it is "
        "verified; and then the best few together that were found. The model stays as it is, and the attacker adapts."
    )
    if not is_exact:
        caption += " Each figure is an upper bound: a stronger attack can only lower it."
    shares = [float(each.holds.mean()) for each in shown]
    return Exhibit("The columns to lock down", caption, columns=columns, rows=rows, shares=shares)


def _lines(nothing: Locked, best: list[Locked]) -> list[str]:
    before = int(nothing.holds.sum())
    lines = [
        f"With {_named(each)} locked down, {each.holds.sum():,} of {len(each.holds):,} withstand the "
        f"attack, where {before:,} do now."
        for each in best
        if each.holds.sum() > before
    ]
    return lines or ["Locking down a column, or a few, recovers no row."]
