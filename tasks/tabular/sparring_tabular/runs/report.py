"""A table's threat model in words, and what the attacker did with it."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from sparring.core.examples import Examples
from sparring.core.exhibits import Exhibit
from sparring.evaluation.classifier import Classifier
from sparring.evaluation.verdicts import Verdicts
from sparring.methods.losses import margin
from sparring_tabular.constraints.caveats import listed
from sparring_tabular.constraints.limits import Limits
from sparring_tabular.schema import Schema

SHOWN_ROWS, SHOWN_CELLS, SHOWN_COLUMNS, NAMED_BUDGETS = 8, 6, 30, 4
ROWS_AT_ONCE = 4096


def _amount(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:.6g}"


def _rules(limits: Limits) -> list[str]:
    """Those that are not about one column."""
    threat = limits.threat
    into = (
        "to any category, a new one or a blank"
        if threat.new_categories
        else "but only to a category seen in training, and never to or from a blank"
    )
    changes = f"Up to {threat.category_changes} categorical cell(s) may change, {into}."
    return [
        *([changes if threat.category_changes else "Categories do not change."] if limits.schema.categorical else []),
        *(f"Kept true: {relation}." for relation in threat.relations),
        *(f"{name} is recomputed as {formula}." for name, formula in threat.derived.items()),
        *(f"{' and '.join(group)} keep to combinations that have been seen." for group in threat.tied),
        *([] if threat.attacked_class is None else [f"The only class attacked: {threat.attacked_class}."]),
    ]


def describe(limits: Limits, eps: float) -> list[str]:
    """A few sentences, for a terminal."""
    threat, schema = limits.threat, limits.schema
    if threat.move_one_hot:
        fixed = [name for name in schema.used if not threat.can_move(name)]
        lines = ["The attacker moves every encoded value by ε, one-hot values too, so the results are not valid rows."]
        return lines + [f"Immutable: {listed(fixed)}."] * bool(fixed) + _rules(limits)[bool(schema.categorical) :]
    names = [column.name for column in schema.numeric]
    budgets = dict(zip(names, (eps * limits.units).tolist(), strict=True))
    moving = [name for name in names if threat.can_move(name) and name not in threat.budgets]
    spans = zip(names, limits.lows, limits.highs, strict=True)
    ranges = {name: f"{name} from {low:g} to {high:g}" for name, low, high in spans if threat.can_move(name)}
    seen = sorted((name for name in ranges if name not in threat.ranges), key=lambda name: name not in threat.budgets)
    lists = {
        "Budgets of their own": [f"{name} by {budgets[name]:.6g}" for name, amount in threat.budgets.items() if amount],
        "Immutable": [name for name in schema.used if not threat.can_move(name) and name not in threat.derived],
        "Whole numbers": [names[at] for at in np.flatnonzero(limits.integers & limits.moves)],
        "Held still by a budget below 1 step": limits.held_still(eps),
        "Stated ranges": [ranges[name] for name in ranges if name in threat.ranges],
        "Ranges taken from the training rows": [ranges[name] for name in seen],
        "May only rise": list(threat.increase_only),
        "May only fall": list(threat.decrease_only),
    }
    by_eps = f"The attacker moves {len(moving)} numeric column(s) by ε standard deviations, within their ranges."
    return (
        [by_eps] * bool(moving)
        + [f"{title}: {listed(items)}." for title, items in lists.items() if items]
        + _rules(limits)
    )


def threat_details(limits: Limits, eps: float, norm: str) -> dict[str, Any]:
    """The whole threat model in the table's own units: a summary, a row for each column, and the other rules."""
    threat, schema, held = limits.threat, limits.schema, limits.held_still(eps)
    if threat.move_one_hot:
        return {}
    rows, own, by_eps = [], list[str](), 0
    for at, column in enumerate(schema.numeric):
        name, budget, density = column.name, eps * limits.units[at], limits.density[at]
        if limits.moves[at] and name not in held and eps:
            budget = budget if np.isnan(density) else np.floor(budget * density * (1 + 1e-9)) / density
            change = ("+" if limits.rises_only[at] else "−" if limits.falls_only[at] else "±") + _amount(
                float(f"{budget:.4g}" if name not in threat.budgets and np.isnan(density) else budget)
            )
            within = f"{_amount(limits.lows[at])} to {_amount(limits.highs[at])}".replace("inf", "∞")
            steps = "any" if np.isnan(density) else "whole numbers" if density == 1 else f"steps of {1 / density:g}"
            values = ", ".join(map(_amount, threat.values[name])) if name in threat.values else steps
            rows.append([name, change, within + ("" if name in threat.ranges else " (as seen)"), values])
            own, by_eps = own + [f"{name} {change}"] * (name in threat.budgets), by_eps + (name not in threat.budgets)
    for at in np.flatnonzero(limits.changeable).tolist():
        rows.append([schema.categorical[at].name, "another category", f"{limits.sizes[at]:,} categories", ""])
    changing = {*(row[0] for row in rows), *threat.derived}
    fixed = [name for name in schema.columns if name not in changing and name not in held]
    parts = [
        *(own if len(own) <= NAMED_BUDGETS else [f"{len(own)} columns by budgets of their own"]),
        *[f"{by_eps} {'other ' * bool(own)}column{'s' * (by_eps > 1)} by {eps:.4g} standard deviations"] * bool(by_eps),
        *[f"{threat.category_changes} category change{'s' * (threat.category_changes > 1)}"]
        * bool(threat.category_changes),
    ]
    shared = ["The numbers share one budget (L2): a column moves that far only if no other moves."] * (norm == "l2")
    still = [f"Cannot change, as the budget is below one step: {', '.join(held)}."] * bool(held)
    return {
        "summary": (", ".join(parts) or "no change") + " (L2)" * (norm == "l2"),
        "table": {"columns": ["Column", "Can change by", "Within", "Values"], "rows": rows},
        "rules": [*shared, *_rules(limits), *still, *[f"Cannot change: {', '.join(fixed)}."] * bool(fixed)],
    }


def attacked_rows(classifier: Classifier, schema: Schema, examples: Examples, verdicts: Verdicts) -> list[Exhibit]:
    broken, count = (
        ((verdicts.clean == verdicts.labels) & (verdicts.attacked != verdicts.labels)).nonzero()[:, 0],
        len(schema.numeric),
    )
    broken = broken[~verdicts.robust[broken]]
    if len(broken) == 0:
        return []
    changed, effects, needed = (
        torch.cat(parts)
        for parts in zip(
            *(_undone(classifier, examples, verdicts, rows) for rows in broken.split(ROWS_AT_ONCE)), strict=True
        )
    )
    shares = (effects / effects.sum(1, keepdim=True).clamp(min=1e-12)).mean(0)
    top = [at for at in shares.argsort(descending=True, stable=True).tolist() if changed[:, at].any()][:SHOWN_COLUMNS]
    used = Exhibit(
        "The columns that the attacker used",
        f"Over all {len(broken):,} broken test row(s). A change is needed if undoing it alone restores the right "
        "answer. The last column is its share of the attack's effect on the score.",
        columns=["Column", "Changed in", "Needed in", "Share of the effect"],
        rows=[
            [schema.used[at], *(f"{int(each[:, at].sum()):,}" for each in (changed, needed)), f"{shares[at]:.0%}"]
            for at in top
        ],
        shares=shares[top].tolist(),
    )
    assert verdicts.worst is not None and classifier.classes is not None
    before, after, rows = examples.inputs(broken[:SHOWN_ROWS]), verdicts.worst, []

    def change(place: int, row: int, at: int) -> str:
        if at < count:
            return f"{schema.used[at]}: {before['numbers'][place, at]:.7g} → {after['numbers'][row, at]:.7g}"
        names = [*schema.categorical[at - count].categories, "(new)", "(blank)"]  # The codes -2 and -1.
        return (
            f"{schema.used[at]}: {names[before['codes'][place, at - count]]} → {names[after['codes'][row, at - count]]}"
        )

    for place, row in enumerate(broken[:SHOWN_ROWS].tolist()):
        cells = [at for at in effects[place].argsort(descending=True).tolist() if changed[place, at]]
        more = f"; and {len(cells) - SHOWN_CELLS} more" if len(cells) > SHOWN_CELLS else ""
        answers = [classifier.classes[int(each[row])] for each in (verdicts.labels, verdicts.attacked)]
        rows.append([*answers, "; ".join(change(place, row, at) for at in cells[:SHOWN_CELLS]) + more])
    caption = "Test rows that the attack broke, in their own units, with the most telling changes first."
    return [
        used,
        Exhibit("Before and after the attack", caption, columns=["Before", "After", "Changed cells"], rows=rows),
    ]


def _undone(
    classifier: Classifier, examples: Examples, verdicts: Verdicts, rows: torch.Tensor
) -> tuple[torch.Tensor, ...]:
    """For each cell: whether it changed, the margin lost if that alone is undone, and whether that mends the row.

    An attack may move every column that it can, so only undoing a change tells the columns apart.
    """
    assert verdicts.worst is not None
    device = getattr(getattr(classifier, "adapter", None), "device", torch.device("cpu"))
    before = examples.batch(rows).to(torch.device("cpu"))
    after = replace(before, inputs=before.inputs | {name: part[rows] for name, part in verdicts.worst.items()})
    count = before.inputs["numbers"].shape[1]
    moved = (after.inputs["numbers"] - before.inputs["numbers"]).abs() > 0
    changed = torch.cat([moved, after.inputs["codes"] != before.inputs["codes"]], dim=1)
    with classifier.running(device), torch.no_grad():
        full = margin(classifier.logits(after.to(device)).cpu(), after.labels)
        margins = full[:, None].repeat(1, changed.shape[1])
        for at in changed.any(0).nonzero()[:, 0].tolist():
            some = changed[:, at].nonzero()[:, 0]
            undone, (name, column) = after.select(some), ("numbers", at) if at < count else ("codes", at - count)
            undone.inputs[name][:, column] = before.inputs[name][some, column]
            margins[some, at] = margin(classifier.logits(undone.to(device)).cpu(), undone.labels)
    return changed, (full[:, None] - margins).clamp(min=0), margins < 0
