"""Warnings that a table's attacker is not the one that its user is likely to have in mind."""

import math

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from sparring.core.examples import Examples
from sparring.evaluation.warnings import Caveat
from sparring_tabular.constraints.description import listed
from sparring_tabular.constraints.row_rules import RowRules
from sparring_tabular.constraints.rows import Cells
from sparring_tabular.schema import IDENTIFIER, Numeric
from sparring_tabular.threat import DEFAULT_EPS

FEW_COLUMNS = 1 / 3
ROWS_AT_ONCE = 2048
MAX_COMPARED = 200  # Columns that are compared in pairs.
EVIDENCE = 30  # Rows that must bear a pattern out.
WRONG_BY = 0.05  # Of its unit of ε: a derived cell that is further from its formula contradicts it.
WRONG_SHARE = 0.1


def threat_caveats(
    rules: RowRules, attacked: int | None, eps: float, examples: Examples, robust: Tensor
) -> list[Caveat]:
    """`robust` says which of the examples withstood the attack: only those can be overstated."""
    if eps == 0:
        return []
    sample = examples.inputs(torch.arange(0, len(examples), 1 + len(examples) // (2 * ROWS_AT_ONCE)))
    cells = Cells(sample["numbers"].cpu().numpy(), sample["codes"].cpu().numpy())
    found = [*_unused_eps(rules, eps), *_unpriced(rules)]
    found += [*_untied_columns(rules, eps, cells), *_wrong_formulas(rules, cells)]
    rows = (robust if attacked is None else robust & (examples.labels == attacked)).nonzero()[:, 0]
    if len(rows) == 0:
        return found
    numbers = torch.cat([examples.inputs(some)["numbers"].cpu() for some in rows.split(ROWS_AT_ONCE)])
    return [*_little_attack(rules, eps, numbers.numpy()), *_open_fills(rules, numbers.numpy()), *found]


def _open_fills(rules: RowRules, numbers: np.ndarray) -> list[Caveat]:
    """About rows that withstood the attack with a blank which the threat model lets take any value at all."""
    blanks = np.isnan(numbers) & rules.cells.fills_cut_short
    names = [rules.schema.numeric[at].name for at in np.flatnonzero(blanks.any(0))]
    message = (
        f"{blanks.any(1).sum():,} unbroken row(s) are blank in a column whose range has an open end: {listed(names)}. "
        "No proof or search covers all of an endless range, so those rows are not proved. "
        'Give the range two finite ends, or "seen"; or set fill_blanks = false.'
    )
    return [Caveat("open-fill", message)] if names else []


def _unused_eps(rules: RowRules, eps: float) -> list[Caveat]:
    """At any other ε than that of the budgets, they are scaled, and so it does matter."""
    if eps == DEFAULT_EPS or eps != rules.cells.budget_eps or not rules.cells.all_budgets_stated:
        return []
    message = (
        f"An eps of {eps:g} changes nothing here: every number that moves has a budget of its own or a price, which "
        "holds as stated. For a stronger or a weaker attacker, change the budgets or the spend."
    )
    return [Caveat("unused-eps", message)]


def _unpriced(rules: RowRules) -> list[Caveat]:
    """About columns that the threat model lets move, and then gives no price."""
    threat = rules.threat
    named = {*threat.mutable, *(name for name, budget in threat.budgets.items() if budget)}
    unpriced = sorted(named - {*threat.prices, *threat.immutable})
    message = (
        f"With prices, only priced columns move, so these stay as they are: {listed(unpriced)}. Give each a price, "
        "which may be 0."
    )
    return [Caveat("unpriced-columns", message)] if threat.prices and unpriced else []


def _untied_columns(rules: RowRules, eps: float, cells: Cells) -> list[Caveat]:
    """About a column that can change, and that in these rows settles the value of another."""
    limits = rules.cells
    names = rules.schema.used
    ranks = pd.DataFrame(np.column_stack(cells)[:, :MAX_COMPARED]).rank(method="dense", na_option="top").to_numpy(int)
    usual = np.array([np.bincount(column).argmax() for column in ranks.T])
    joined = [group for rule in rules.stated for group in rule.joined()]
    changes = np.append(limits.moves & ~limits.held_still(eps), limits.changeable)
    pairs: dict[frozenset[int], str] = {}
    for at in np.flatnonzero(changes[:MAX_COMPARED]).tolist():
        for other in settled_by(at, ranks, usual, is_number=at < len(limits.moves)):
            pair = frozenset((at, other))
            if other != at and not any(pair <= group for group in joined):
                pairs.setdefault(pair, f"{names[at]} determines {names[other]}")
    message = (
        f"In these rows {listed(list(pairs.values()))}, and no rule ties them, so the attacker can make rows that "
        "cannot exist. Add them under tied or derived."
    )
    return [Caveat("untied-columns", message)] if pairs else []


def settled_by(at: int, ranks: np.ndarray, usual: np.ndarray, *, is_number: bool) -> list[int]:
    """Either this column's values repeat, and another always follows; or the two are in the very same order."""
    ordered = ranks[np.argsort(ranks[:, at], kind="stable")]
    change = np.diff(ordered, axis=0)
    repeats = change[:, at] == 0
    never_differs = ~change[repeats].any(0)
    follows = (ordered[1:][repeats] != usual).sum(0) >= EVIDENCE
    one_way = (change >= 0).all(0) | (change <= 0).all(0)
    in_order = one_way & ((change != 0).sum(0) >= EVIDENCE) & is_number
    return np.flatnonzero(never_differs & (follows | in_order)).tolist()


def _wrong_formulas(rules: RowRules, cells: Cells) -> list[Caveat]:
    wrong = [
        rules.schema.numeric[at].name
        for at, formula in rules.derived.formulas.items()
        if (np.abs(formula(*cells) - cells.numbers[:, at]) > WRONG_BY * rules.cells.units[at]).mean() > WRONG_SHARE
    ]
    message = f"The formula of {listed(wrong)} does not give the values in the table. Check it under derived."
    return [Caveat("wrong-formula", message)] if wrong else []


def _little_attack(rules: RowRules, eps: float, numbers: np.ndarray) -> list[Caveat]:
    """About columns that stay still though the user did not freeze them."""
    threat = rules.threat
    schema = rules.schema
    limits = rules.cells
    held = rules.held_still(eps)
    allowed = [name for name in schema.used if threat.can_move(name)]
    has_values = ~np.isnan(numbers).all(0) | ~np.isnan(limits.fills.low)
    positions = np.flatnonzero(limits.moves & ~limits.held_still(eps) & has_values).tolist()
    categories = [schema.categorical[block].name for block in np.flatnonzero(limits.changeable)]
    moving = [schema.numeric[at].name for at in positions] + categories
    identifiers = not categories and all(_is_identifier(schema.numeric[at], numbers[:, at]) for at in positions)
    if not moving or not (held or identifiers or len(moving) <= FEW_COLUMNS * len(allowed)):
        return []  # With nothing at all to move, the warning is `no-attack`.
    parts = [f"The attacker can change only {len(moving)} of the {len(schema.used)} columns: {listed(moving)}."]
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


def _is_identifier(column: Numeric, cells: np.ndarray) -> bool:
    """Named as one; or whole, hardly ever repeated, and spread evenly as a counter is."""
    if len(cells) < 20 or len(np.unique(cells)) < 0.9 * len(cells):
        return False
    width = column.high - column.low
    even = abs(column.std * math.sqrt(12) - width) < 0.05 * width
    return bool(IDENTIFIER.search(column.name)) or (even and bool((cells % 1 == 0).all()))
