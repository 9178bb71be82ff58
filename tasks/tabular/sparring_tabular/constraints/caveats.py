"""Warnings that a table's attacker is not the one that its user is likely to have in mind."""

import math
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from sparring.core.examples import Examples
from sparring.evaluation.warnings import Caveat
from sparring_tabular.constraints.limits import Limits
from sparring_tabular.schema import IDENTIFIER, Numeric

FEW_COLUMNS = 1 / 3
ROWS_AT_ONCE = 2048
MAX_COMPARED, EVIDENCE = 200, 30  # Columns that are compared in pairs, and the rows that must bear a pattern out.


def listed(names: list[str]) -> str:
    return ", ".join(names[:12]) + (f" and {len(names) - 12} more" if len(names) > 12 else "")


def threat_caveats(
    limits: Limits, attacked: int | None, eps: float, examples: Examples, robust: Tensor
) -> list[Caveat]:
    """`robust` says which of the examples withstood the attack: only those can be overstated."""
    if eps == 0:
        return []
    sample = examples.inputs(torch.arange(0, len(examples), 1 + len(examples) // (2 * ROWS_AT_ONCE)))
    cells = sample["numbers"].cpu().numpy(), sample["codes"].cpu().numpy()
    found = [*_untied_columns(limits, eps, *cells), *_wrong_formulas(limits, *cells)]
    rows = (robust if attacked is None else robust & (examples.labels == attacked)).nonzero()[:, 0]
    if len(rows) == 0:
        return found
    numbers = torch.cat([examples.inputs(some)["numbers"].cpu() for some in rows.split(ROWS_AT_ONCE)])
    return [*_little_attack(limits, eps, numbers), *_capped_budgets(limits, eps, numbers), *found]


def _untied_columns(limits: Limits, eps: float, numbers: np.ndarray, codes: np.ndarray) -> list[Caveat]:
    """About a column that can change, and that in these rows settles the value of another."""
    names, count, held = limits.schema.used[:MAX_COMPARED], numbers.shape[1], limits.held_still(eps)
    ranks = (
        pd.DataFrame(np.column_stack([numbers, codes])[:, :MAX_COMPARED])
        .rank(method="dense", na_option="top")
        .to_numpy(int)
    )
    ruled = [{*columns.tolist()} for columns, _ in limits.ties]
    ruled += [{at} | formula.expanded(limits.derived).columns() for at, formula in limits.derived.items()]
    ruled += [set().union(*(each.excess.columns() for each in clause)) for clause in limits.clauses]
    usual, pairs = np.array([np.bincount(column).argmax() for column in ranks.T]), dict[frozenset[Any], str]()
    for at in np.flatnonzero(np.append(limits.moves, limits.changeable)[:MAX_COMPARED]):
        ordered = ranks[np.argsort(ranks[:, at], kind="stable")]
        change, repeats = np.diff(ordered, axis=0), np.diff(ordered[:, at]) == 0
        # Either its values repeat, and the other column always follows; or the two are in the very same order.
        follows = (ordered[1:][repeats] != usual).sum(0) >= EVIDENCE
        in_order = ((change >= 0).all(0) | (change <= 0).all(0)) & ((change != 0).sum(0) >= EVIDENCE)
        for other in np.flatnonzero(~change[repeats].any(0) & (follows | (in_order & (at < count)))):
            if other != at and names[at] not in held and not any({at, other} <= group for group in ruled):
                pairs.setdefault(frozenset((at, other)), f"{names[at]} determines {names[other]}")
    message = (
        f"In these rows {listed(list(pairs.values()))}, and no rule ties them, so the attacker can make rows that "
        "cannot exist. Add them under tied or derived."
    )
    return [Caveat("untied-columns", message)] if pairs else []


def _wrong_formulas(limits: Limits, numbers: np.ndarray, codes: np.ndarray) -> list[Caveat]:
    wrong = [
        limits.schema.numeric[at].name
        for at, formula in limits.derived.items()
        if (np.abs(formula(numbers, codes) - numbers[:, at]) > 0.05 * limits.units[at]).mean() > 0.1
    ]
    message = f"The formula of {listed(wrong)} does not give the values in the table. Check it under derived."
    return [Caveat("wrong-formula", message)] if wrong else []


def _little_attack(limits: Limits, eps: float, numbers: Tensor) -> list[Caveat]:
    """About columns that stay still though the user did not freeze them."""
    threat, schema, held = limits.threat, limits.schema, limits.held_still(eps)
    allowed = [name for name in schema.used if threat.can_move(name)]
    moving = {
        column.name: _is_identifier(column, cells)
        for column, cells in zip(schema.numeric, numbers.T, strict=True)
        if column.name in allowed and column.name not in held and not cells.isnan().all()
    }
    moving |= {
        column.name: False for column in schema.categorical if column.name in allowed and threat.category_changes
    }
    identifiers = all(moving.values())
    if not moving or not (held or identifiers or len(moving) <= FEW_COLUMNS * len(allowed)):
        return []  # With nothing at all to move, the warning is `no-attack`.
    parts = [f"The attacker can change only {len(moving)} of the {len(schema.used)} columns: {listed(list(moving))}."]
    if identifiers:
        parts.append("These look like identifiers, which tell a model nothing.")
    if held:
        parts.append(
            f"Held still as whole numbers with a budget below 1: {listed(held)}. Give each a budget of 1 or more; "
            "or if it is a real number, store it with decimals; or name it as immutable."
        )
    if not threat.category_changes and any(column.name in allowed for column in schema.categorical):
        parts.append("Categories change only with category_changes.")
    return [Caveat("little-attack", " ".join(parts))]


def _is_identifier(column: Numeric, cells: Tensor) -> bool:
    """Named as one; or whole, hardly ever repeated, and spread evenly as a counter is."""
    if len(cells) < 20 or len(cells.unique()) < 0.9 * len(cells):
        return False
    even = abs(column.std * math.sqrt(12) - (column.high - column.low)) < 0.05 * (column.high - column.low)
    return bool(IDENTIFIER.search(column.name)) or (even and bool((cells % 1 == 0).all()))


def _capped_budgets(limits: Limits, eps: float, numbers: Tensor) -> list[Caveat]:
    """About budgets that the user stated, and that a range which they did not state cuts short."""
    threat, schema, capped = limits.threat, limits.schema, []
    for column, cells, unit in zip(schema.numeric, numbers.T, limits.units.tolist(), strict=True):
        if threat.budgets.get(column.name) and column.name not in threat.ranges:
            whole = column.integer or column.name in threat.integers
            budget = math.floor(eps * unit * (1 + 1e-9)) if whole else eps * unit
            below = (cells - budget < column.low) & (column.name not in threat.increase_only)
            above = (cells + budget > column.high) & (column.name not in threat.decrease_only)
            if budget and (count := int((below | above).sum())):
                capped.append(f"{column.name} (from {column.low:g} to {column.high:g}, in {count:,} rows)")
    message = (
        f"Of the {len(numbers):,} rows that withstood the attack, some could not move by their whole budget, because "
        f"a column with no stated range keeps to that of the training rows: {listed(capped)}. State the true limits "
        "under ranges."
    )
    return [Caveat("range-caps-budget", message)] if capped else []
