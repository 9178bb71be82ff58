"""What the attacker did to a table's rows, for the report."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sparring.core.examples import Examples
from sparring.core.exhibits import Exhibit
from sparring.evaluation.classifier import Classifier
from sparring.evaluation.networks import Network
from sparring.evaluation.verdicts import Verdicts
from sparring.methods.losses import margin
from sparring_tabular.attacks.threat import cells_of
from sparring_tabular.constraints.rows import differ
from sparring_tabular.schema import MISSING, UNSEEN, Schema

SHOWN_ROWS = 8
SHOWN_CELLS = 6
SHOWN_COLUMNS = 30
ROWS_AT_ONCE = 4096


class _Changes(NamedTuple):
    """For each cell of the broken rows, [rows, columns]."""

    changed: Tensor
    effect: Tensor  # The margin that the attack loses if that change alone is undone.
    needed: Tensor  # Whether undoing it mends the row.


def attacked_rows(classifier: Classifier, schema: Schema, examples: Examples, verdicts: Verdicts) -> list[Exhibit]:
    flipped = (verdicts.clean == verdicts.labels) & (verdicts.attacked != verdicts.labels)
    broken = (flipped & ~verdicts.robust).nonzero()[:, 0]
    if len(broken) == 0:
        return []
    parts = [_undone(classifier, examples, verdicts, rows) for rows in broken.split(ROWS_AT_ONCE)]
    changes = _Changes(*map(torch.cat, zip(*parts, strict=True)))
    assert verdicts.worst is not None
    shown = broken[:SHOWN_ROWS]
    original = examples.inputs(shown)
    before = np.column_stack([original[name].cpu() for name in ("numbers", "codes")])
    after = np.column_stack([verdicts.worst[name][shown] for name in ("numbers", "codes")])
    rows = []
    for place, row in enumerate(shown.tolist()):
        columns = [at for at in changes.effect[place].argsort(descending=True).tolist() if changes.changed[place, at]]
        cells = [
            f"{schema.used[at]}: {_cell(schema, at, before[place, at])} → {_cell(schema, at, after[place, at])}"
            for at in columns[:SHOWN_CELLS]
        ]
        if len(columns) > SHOWN_CELLS:
            cells.append(f"and {len(columns) - SHOWN_CELLS} more")
        answers = [classifier.decision.classes[int(each[row])] for each in (verdicts.labels, verdicts.attacked)]
        rows.append([*answers, "; ".join(cells)])
    caption = "Test rows that the attack broke, in their own units, with the most telling changes first."
    return [
        _columns_used(schema, changes),
        Exhibit("Before and after the attack", caption, columns=["Before", "After", "Changed cells"], rows=rows),
    ]


def device_of(classifier: Classifier) -> torch.device:
    return classifier.adapter.device if isinstance(classifier, Network) else torch.device("cpu")


def _cell(schema: Schema, at: int, value: float) -> str:
    if at < len(schema.numeric):
        return "(blank)" if np.isnan(value) else f"{value:.7g}"
    if value < 0:
        return {MISSING: "(blank)", UNSEEN: "(new)"}[int(value)]
    return schema.categorical[at - len(schema.numeric)].categories[int(value)]


def _columns_used(schema: Schema, changes: _Changes) -> Exhibit:
    shares = (changes.effect / changes.effect.sum(1, keepdim=True).clamp(min=1e-12)).mean(0)
    changed = changes.changed.sum(0).tolist()
    needed = changes.needed.sum(0).tolist()
    top = [at for at in shares.argsort(descending=True, stable=True).tolist() if changed[at]][:SHOWN_COLUMNS]
    return Exhibit(
        "The columns that the attacker used",
        f"Over all {len(changes.changed):,} broken test row(s). A change is needed if undoing it alone restores the "
        "right answer. The last column is its share of the attack's effect on the score.",
        columns=["Column", "Changed in", "Needed in", "Share of the effect"],
        rows=[[schema.used[at], f"{changed[at]:,}", f"{needed[at]:,}", f"{shares[at]:.0%}"] for at in top],
        shares=shares[top].tolist(),
    )


def _undone(classifier: Classifier, examples: Examples, verdicts: Verdicts, rows: Tensor) -> _Changes:
    """An attack may move every column that it can, so only undoing a change tells the columns apart."""
    assert verdicts.worst is not None
    device = device_of(classifier)
    before = examples.batch(rows).to(torch.device("cpu"))
    after = replace(before, inputs=before.inputs | {name: part[rows] for name, part in verdicts.worst.items()})
    count = before.inputs["numbers"].shape[1]
    changed = torch.from_numpy(differ(np.column_stack(cells_of(before)), np.column_stack(cells_of(after))))
    with classifier.running(device), torch.no_grad():
        full = margin(classifier.logits(after.to(device)).cpu(), after.labels)
        margins = full[:, None].repeat(1, changed.shape[1])
        for at in changed.any(0).nonzero()[:, 0].tolist():
            some = changed[:, at].nonzero()[:, 0]
            undone = after.select(some)
            name = "numbers" if at < count else "codes"
            column = at if at < count else at - count
            undone.inputs[name][:, column] = before.inputs[name][some, column]
            margins[some, at] = margin(classifier.logits(undone.to(device)).cpu(), undone.labels)
    return _Changes(changed, effect=(full[:, None] - margins).clamp(min=0), needed=margins < 0)
