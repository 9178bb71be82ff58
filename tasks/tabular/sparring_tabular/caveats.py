"""Warnings that a table's attacker was weaker than its user is likely to think."""

import math

import torch
from torch import Tensor

from sparring.core.examples import Examples
from sparring.evaluation.warnings import Caveat
from sparring_tabular.adapter import RowAdapter
from sparring_tabular.schema import IDENTIFIER, Numeric, Schema
from sparring_tabular.showing import listed

FEW_COLUMNS = 1 / 3
ROWS_AT_ONCE = 2048


def threat_caveats(adapter: RowAdapter, schema: Schema, eps: float, examples: Examples, robust: Tensor) -> list[Caveat]:
    """`robust` says which of the examples withstood the attack: only those can be overstated."""
    attacked = robust if adapter.attacked is None else robust & (examples.labels == adapter.attacked)
    if eps == 0 or adapter.threat.move_one_hot or not attacked.any():
        return []
    numbers = torch.cat(
        [examples.inputs(rows)["numbers"].cpu() for rows in attacked.nonzero()[:, 0].split(ROWS_AT_ONCE)]
    )
    return [*_little_attack(adapter, schema, eps, numbers), *_capped_budgets(adapter, schema, eps, numbers)]


def _little_attack(adapter: RowAdapter, schema: Schema, eps: float, numbers: Tensor) -> list[Caveat]:
    """About columns that stay still though the user did not freeze them."""
    threat, held = adapter.threat, adapter.held_still(schema, eps)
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


def _capped_budgets(adapter: RowAdapter, schema: Schema, eps: float, numbers: Tensor) -> list[Caveat]:
    """About budgets that the user stated, and that a range which they did not state cuts short."""
    threat, capped = adapter.threat, []
    for column, cells, unit in zip(schema.numeric, numbers.T, adapter.rules.units.tolist(), strict=True):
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
