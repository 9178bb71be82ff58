"""A table's threat model in words, and what the attacker did with it."""

import torch

from sparring.core.exhibits import Exhibit
from sparring.evaluation.state import AttackState
from sparring.reports.charts import percent_axis
from sparring.reports.figures import ROBUST, figure, png_of
from sparring_tabular.adapter import RowAdapter
from sparring_tabular.schema import Schema

SHOWN_ROWS, SHOWN_CELLS, SHOWN_COLUMNS = 8, 6, 20


def listed(names: list[str]) -> str:
    return ", ".join(names[:12]) + (f" and {len(names) - 12} more" if len(names) > 12 else "")


def describe(adapter: RowAdapter, schema: Schema, eps: float) -> list[str]:
    threat, rules = adapter.threat, adapter.rules
    names = [column.name for column in schema.numeric]
    budgets = dict(zip(names, (eps * rules.units).tolist(), strict=True))
    whole = [name for name, integer in zip(names, rules.integers, strict=True) if integer and threat.can_move(name)]
    moving = [name for name in names if threat.can_move(name) and name not in threat.budgets]
    spans = zip(names, rules.lows.tolist(), rules.highs.tolist(), strict=True)
    ranges = {name: f"{name} from {low:g} to {high:g}" for name, low, high in spans if threat.can_move(name)}
    seen = sorted((name for name in ranges if name not in threat.ranges), key=lambda name: name not in threat.budgets)
    lists = {
        "Budgets of their own": [f"{name} by {budgets[name]:.6g}" for name, amount in threat.budgets.items() if amount],
        "Immutable": [name for name in schema.used if not threat.can_move(name)],
        "Whole numbers": [] if threat.move_one_hot else whole,
        "Of those, held still by a budget below 1": adapter.held_still(schema, eps),
        "Stated ranges": [ranges[name] for name in ranges if name in threat.ranges],
        "Ranges taken from the training rows": [] if threat.move_one_hot else [ranges[name] for name in seen],
        "May only rise": list(threat.increase_only),
        "May only fall": list(threat.decrease_only),
        "Kept true": list(threat.relations),
        "The only class attacked": [] if threat.attacked_class is None else [threat.attacked_class],
    }
    if threat.move_one_hot:
        lines = ["The attacker moves every encoded value by ε, one-hot values too, so the results are not valid rows."]
    else:
        by_eps = f"The attacker moves {len(moving)} numeric column(s) by ε standard deviations, within their ranges."
        lines = [by_eps] if moving else []
        if schema.categorical:
            into = (
                "to any category, a new one or a blank"
                if threat.new_categories
                else "but only to a category seen in training, and never to or from a blank"
            )
            lines.append(
                f"Up to {threat.category_changes} categorical cell(s) may change, {into}."
                if threat.category_changes
                else "Categories do not change."
            )
    return lines + [f"{title}: {listed(items)}." for title, items in lists.items() if items]


def attacked_rows(state: AttackState, adapter: RowAdapter, schema: Schema, classes: list[str]) -> list[Exhibit]:
    broken = ((state.clean.argmax(1) == state.labels) & ~state.unbroken).nonzero()[:, 0]
    if len(broken) == 0 or adapter.threat.move_one_hot:
        return []
    batch, delta = state.batch.select(broken), state.delta[broken]
    before, (numbers, codes) = batch.to(torch.device("cpu")).inputs, adapter.decoded(batch, delta, state.eps)
    changed = torch.cat([(numbers - before["numbers"]).abs() > 0, codes != before["codes"]], dim=1)

    # A sign attack moves every column it can, so what tells them apart is the margin lost when one change is undone.
    def margins(moved: torch.Tensor, coded: torch.Tensor) -> torch.Tensor:
        logits = adapter.model(adapter.rules.encode(moved, coded).to(delta.device))
        return (logits.gather(1, state.logits[broken].argmax(1)[:, None]) - logits.gather(1, batch.labels[:, None]))[
            :, 0
        ].cpu()

    effects, count = torch.zeros(changed.shape), len(schema.numeric)
    with torch.no_grad():
        full = margins(numbers, codes)
        for at in changed.any(0).nonzero()[:, 0].tolist():
            undone = numbers.clone(), codes.clone()
            part, column = (0, at) if at < count else (1, at - count)
            undone[part][:, column] = before[("numbers", "codes")[part]][:, column]
            effects[:, at] = (full - margins(*undone)).clamp(min=0)
    shares = (effects / effects.sum(1, keepdim=True).clamp(min=1e-12)).mean(0)
    top = shares.argsort(descending=True)[: min(SHOWN_COLUMNS, int(changed.any(0).sum()))].flip(0).tolist()
    with figure(9, 0.9 + 0.22 * len(top)) as drawn:
        axes = drawn.subplots()
        axes.barh(range(len(top)), shares[top].numpy(), color=ROBUST, tick_label=[schema.used[at][:40] for at in top])
        axes.set(xlabel="share of the attack's effect")
        percent_axis(axes.xaxis)
        caption = f"Over {len(broken)} broken test row(s): the margin lost when one column's change is undone."
        used = Exhibit("The columns that the attacker used", caption, png=png_of(drawn))

    def change(row: int, at: int) -> str:
        if at < count:
            return f"{schema.used[at]}: {before['numbers'][row, at]:.7g} → {numbers[row, at]:.7g}"
        names = [*schema.categorical[at - count].categories, "(new)", "(blank)"]  # The codes -2 and -1.
        return f"{schema.used[at]}: {names[before['codes'][row, at - count]]} → {names[codes[row, at - count]]}"

    rows = []
    for row in range(min(SHOWN_ROWS, len(broken))):
        cells = [at for at in effects[row].argsort(descending=True).tolist() if changed[row, at]]
        more = f"; and {len(cells) - SHOWN_CELLS} more" if len(cells) > SHOWN_CELLS else ""
        verdicts = [classes[int(batch.labels[row])], classes[int(state.logits[broken[row]].argmax())]]
        rows.append([*verdicts, "; ".join(change(row, at) for at in cells[:SHOWN_CELLS]) + more])
    caption = "Test rows that the attack broke, in their own units, with the most telling changes first."
    return [
        used,
        Exhibit("Before and after the attack", caption, columns=["Before", "After", "Changed cells"], rows=rows),
    ]
