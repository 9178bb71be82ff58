"""A table's threat model in words and in its own units, and what tells it from another."""

from dataclasses import replace
from typing import Any

import numpy as np

from sparring_tabular.budget_forms import Budget, Distance
from sparring_tabular.constraints import tolerances
from sparring_tabular.constraints.cells import CellLimits
from sparring_tabular.constraints.row_rules import RowRules
from sparring_tabular.formulas import Span

MOST_LISTED = 12
NAMED_BUDGETS = 4


def listed(names: list[str]) -> str:
    more = f" and {len(names) - MOST_LISTED} more" if len(names) > MOST_LISTED else ""
    return ", ".join(names[:MOST_LISTED]) + more


def describe(rules: RowRules, eps: float) -> list[str]:
    """A few sentences, for a terminal."""
    threat = rules.threat
    limits = rules.cells
    fixed = [name for name in rules.schema.used if not threat.can_move(name) and name not in threat.derived]
    if threat.move_one_hot:
        opening = "The attacker moves every encoded value by ε, one-hot values too, so the results are not valid rows."
        return [opening, *_sentences({"Immutable": fixed}), *rules.words()]
    names = [column.name for column in rules.schema.numeric]
    moving = {names[at]: at for at in np.flatnonzero(limits.moves).tolist()}
    by_eps = [name for name in moving if _moves_by_eps(limits, name)]
    budgeted = [name for name in threat.budgets if name in moving]
    seen = [name for name in dict.fromkeys([*budgeted, *moving]) if threat.keeps_to_seen(name)]
    stated = [name for name in moving if name in threat.ranges and name not in seen]
    unstated = [name for name in dict.fromkeys([*budgeted, *moving]) if name not in (*threat.ranges, *seen)]

    def spans(chosen: list[str], ends: Span) -> list[str]:
        return [f"{name} from {ends.low[moving[name]]:g} to {ends.high[moving[name]]:g}" for name in chosen]

    lists = {
        "Budgets of their own": [f"{name} by {_stated_budget(limits, moving[name], eps)}" for name in budgeted],
        "Prices": [f"{name} {_price(limits, name)}" for name in threat.prices if threat.can_move(name)],
        "Immutable": fixed,
        "Whole numbers": [name for name, at in moving.items() if limits.grid.integers[at]],
        "Held still by a budget below 1 step": rules.held_still(eps),
        "Stated ranges": spans(stated, limits.ranges),
        f"Ranges taken from {limits.seen_in}": spans(seen, limits.ranges),
        f"Never negative, as in {limits.seen_in}": [name for name in unstated if limits.ranges.low[moving[name]] == 0],
        "A blank may be filled": spans([names[at] for at in _fillable(limits)], limits.stated_fills),
        "May only rise": list(threat.increase_only),
        "May only fall": list(threat.decrease_only),
    }
    lines = [*_spending(limits, eps), *_sentences(lists), *rules.words()]
    if by_eps:
        lines.insert(
            0, f"The attacker moves {len(by_eps)} numeric column(s) by ε standard deviations, within their ranges."
        )
    return lines


def threat_details(rules: RowRules, eps: float, norm: str) -> dict[str, Any]:
    """For a report: a summary, a row for each column that can change, and the other rules."""
    if rules.threat.move_one_hot:
        return {}
    limits = rules.cells
    schema = rules.schema
    held = rules.held_still(eps)
    moving = _moving(limits, eps)
    rows = [
        [schema.numeric[at].name, _change(limits, at, eps), _within(limits, at), _values(limits, at)] for at in moving
    ]
    for block in np.flatnonzero(limits.changeable).tolist():
        rows.append([schema.categorical[block].name, "another category", f"{limits.sizes[block]:,} categories", ""])
    changing = {*(row[0] for row in rows), *rules.threat.derived, *held}
    columns = ["Column", "Can change by", "Within", "Values"]
    if threat_has_prices := limits.prices is not None:
        columns.append("Price")
        rows = [[*row, _price(limits, row[0])] for row in rows]
    sentences = [*_spending(limits, eps), *rules.words()]
    shares_a_budget = norm == "l2" and (not threat_has_prices or bool(rules.threat.budgets))
    if shares_a_budget:
        numbers = "The numbers with budgets" if threat_has_prices else "The numbers"
        sentences.insert(0, f"{numbers} share one budget (L2): a column moves that far only if no other moves.")
    lists = {
        "A blank may be filled": [
            f"{schema.numeric[at].name} with {_span(limits.stated_fills, at)}" for at in _fillable(limits)
        ],
        "Cannot change, as the budget is below one step": held,
        "Cannot change": [name for name in schema.columns if name not in changing],
    }
    sentences += [f"{title}: {', '.join(items)}." for title, items in lists.items() if items]
    return {
        "summary": _summary(limits, moving, eps) + (" (L2)" if shares_a_budget else ""),
        "aside": _aside(limits, moving, eps),
        "table": {"columns": columns, "rows": rows},
        "rules": sentences,
    }


def stated_threat(rules: RowRules, eps: float) -> dict[str, Any]:
    """The keys of the threat model, with budgets as they are at `eps`, for joining evaluations of one model.

    Ranges and blanks appear only where the attacker goes beyond the ranges seen, or changes a blank.
    """
    threat = rules.threat
    limits = rules.cells
    scaling = limits.budgets.scaling(eps)
    budgets = {name: Budget.of(stated).times(scaling).written() for name, stated in threat.budgets.items()}
    beyond_seen = [column for column in rules.schema.numeric if not threat.keeps_to_seen(column.name)]
    ranges = {each.name: [end if np.isfinite(end) else None for end in threat.range_of(each)] for each in beyond_seen}
    keys = replace(threat, budgets=budgets, ranges=ranges, spend=_spend(limits, eps), fill_blanks=True).to_dict()
    blank_categories = not threat.new_categories and (limits.changeable & limits.leaves_blank).any()
    changes_blanks = _fillable(limits) or blank_categories or (threat.fill_blanks and threat.derived)
    return keys | {"fill_blanks": True} if changes_blanks else keys


def resolved_threat(rules: RowRules, eps: float, norm: str, has_blanks: np.ndarray) -> dict[str, Any]:
    """What the attacker can do, however it was stated. Two threats are the same if this is.

    Args:
        has_blanks: for each numeric column, whether any test row is blank there.
    """
    limits = rules.cells
    threat = rules.threat
    names = [column.name for column in rules.schema.numeric]
    if threat.move_one_hot:
        units = {names[at]: _rounded(limits.units[at]) for at in np.flatnonzero(limits.moves)}
        return {"eps": eps, "norm": norm, "units": units, **threat.to_dict()}
    numbers = {
        names[at]: {
            "budget": _resolved_budget(limits, at, eps, norm),
            "direction": int(limits.rises_only[at]) - int(limits.falls_only[at]),
            "range": [_rounded(ends[at]) for ends in limits.ranges],
            "values": _values(limits, at),
        }
        for at in _moving(limits, eps)
    }
    filled = [at for at in _fillable(limits) if has_blanks[at]]
    fills: dict[str, object] = {names[at]: [_rounded(ends[at]) for ends in limits.stated_fills] for at in filled}
    fills |= {names[at]: "derived" for at in limits.derived if threat.fill_blanks and has_blanks[at]}
    spending = {} if limits.prices is None else {"spend": _spend(limits, eps)}
    return spending | {
        "norm": norm,
        "numbers": numbers,
        "fills": fills if eps else {},
        "rules": sorted(part for rule in rules.stated for part in rule.identity()) if eps else [],
        "attacked_class": threat.attacked_class,
    }


def _sentences(lists: dict[str, list[str]]) -> list[str]:
    return [f"{title}: {listed(items)}." for title, items in lists.items() if items]


def _moving(limits: CellLimits, eps: float) -> list[int]:
    return np.flatnonzero(limits.moves & ~limits.held_still(eps)).tolist() if eps else []


def _fillable(limits: CellLimits) -> list[int]:
    return np.flatnonzero(~np.isnan(limits.fills.low)).tolist()


def _rounded(value: float) -> float | None:
    """The same rows in another order give a standard deviation that differs in its last digits."""
    return float(f"{value:.9g}") if np.isfinite(value) else None


def _amount(value: float) -> str:
    return (f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:.6g}").replace("inf", "∞")


def _span(ends: Span, at: int) -> str:
    return f"{_amount(ends.low[at])} to {_amount(ends.high[at])}"


def _moves_by_eps(limits: CellLimits, name: str) -> bool:
    """By standard deviations, that is."""
    return name not in limits.threat.budgets and limits.prices is None


def _spend(limits: CellLimits, eps: float) -> float | None:
    """None where money is no limit."""
    return None if limits.prices is None else _rounded(float(limits.prices.spend_at(eps)))


def _spending(limits: CellLimits, eps: float) -> list[str]:
    if limits.prices is None:
        return []
    spend = _spend(limits, eps)
    pays = "any price" if spend is None else f"at most {_amount(spend)}"
    free = " Filling a blank number is free." * bool(_fillable(limits))
    return [f"The attacker pays {pays} for a row, and changes only the columns that have a price.{free}"]


def _price(limits: CellLimits, name: str) -> str:
    price = limits.threat.prices[name]
    if not price:
        return "free"
    is_number = any(column.name == name for column in limits.schema.numeric)
    bought = "each unit" if is_number else "a change"
    return f"{_amount(price)} for {bought}"


def _budget(limits: CellLimits, at: int, eps: float) -> Budget:
    """A column's own, or else as far as ε or the money goes."""
    own = limits.threat.budget_of(limits.schema.numeric[at].name)
    if own is not None:
        return own.times(limits.budgets.scaling(eps))
    distance = Distance(float(limits.budgets.room(limits.seen.low, eps).up[at]))
    return Budget(distance, distance)


def _in_whole_steps(limits: CellLimits, at: int, budget: Budget) -> Budget:
    density = limits.grid.density[at]
    if np.isnan(density):
        return budget
    steps = [np.floor(way.units * density * (1 + tolerances.BUDGET)) for way in budget]
    return Budget(*(way._replace(units=float(count / density)) for way, count in zip(budget, steps, strict=True)))


def _resolved_budget(limits: CellLimits, at: int, eps: float, norm: str) -> object:
    budget = _budget(limits, at, eps)
    if norm == "linf":
        budget = _in_whole_steps(limits, at, budget)
    return _rounded(budget.up.units) if budget.is_plain else budget.written()


def _distance(distance: Distance) -> str:
    return f"{distance.percent:.6g}%" if distance.percent else _amount(distance.units)


def _stated_budget(limits: CellLimits, at: int, eps: float) -> str:
    budget = _budget(limits, at, eps)
    if budget.is_plain:
        return f"{budget.up.units:.6g}"
    return _distance(budget.up) if budget.down == budget.up else _both_ways(budget)


def _both_ways(budget: Budget) -> str:
    if budget.down == budget.up:
        return "±" + _distance(budget.up)
    ways = [sign + _distance(way) for sign, way in zip("−+", budget, strict=True) if way.number]
    return " to ".join(ways)


def _change(limits: CellLimits, at: int, eps: float) -> str:
    budget = _in_whole_steps(limits, at, _budget(limits, at, eps))
    if not (limits.grid.has_steps[at] or limits.schema.numeric[at].name in limits.threat.budgets):
        rounded = Distance(float(f"{budget.up.units:.4g}"))
        budget = Budget(rounded, rounded)
    if limits.rises_only[at]:
        return "+" + _distance(budget.up)
    if limits.falls_only[at]:
        return "−" + _distance(budget.down)
    return _both_ways(budget)


def _within(limits: CellLimits, at: int) -> str:
    as_seen = limits.threat.keeps_to_seen(limits.schema.numeric[at].name)
    return _span(limits.ranges, at) + (" (as seen)" if as_seen else "")


def _values(limits: CellLimits, at: int) -> str:
    grid = limits.grid
    if at in grid.values:
        return ", ".join(map(_amount, grid.values[at]))
    if not grid.has_steps[at]:
        return "any"
    return "whole numbers" if grid.density[at] == 1 else f"steps of {1 / grid.density[at]:g}"


def _summary(limits: CellLimits, moving: list[int], eps: float) -> str:
    threat = limits.threat
    names = [column.name for column in limits.schema.numeric]
    own = [f"{names[at]} {_change(limits, at, eps)}" for at in moving if names[at] in threat.budgets]
    parts = own.copy() if len(own) <= NAMED_BUDGETS else [f"{len(own)} columns by budgets of their own"]
    if limits.prices is not None:
        spend = _spend(limits, eps)
        priced = _counted(len(moving) + int(limits.changeable.sum()), "priced column")
        parts.insert(0, f"any spend on {priced}" if spend is None else f"a spend of {_amount(spend)} on {priced}")
    elif by_eps := len(moving) - len(own):
        parts.append(f"{_counted(by_eps, 'other column' if own else 'column')} by {eps:.4g} standard deviations")
    if threat.category_changes and limits.prices is None:
        parts.append(_counted(threat.category_changes, "category change"))
    if parts and threat.max_changes is not None:
        parts.append(f"at most {_counted(threat.max_changes, 'cell')} of a row")
    return ", ".join(parts) or "no change"


def _aside(limits: CellLimits, moving: list[int], eps: float) -> str:
    """What the summary leaves out, and the rows settle."""
    numeric = limits.schema.numeric
    by_eps = [at for at in moving if numeric[at].name not in limits.threat.budgets]
    parts = [
        f"{numeric[at].name} {_change(limits, at, eps)} within {_span(limits.ranges, at)}" for at in by_eps or moving
    ]
    blocks = np.flatnonzero(limits.changeable).tolist()
    parts += [f"{limits.sizes[block]:,} categories of {limits.schema.categorical[block].name}" for block in blocks]
    return ", ".join(parts[:NAMED_BUDGETS]) + (", ..." if len(parts) > NAMED_BUDGETS else "")


def _counted(count: int, thing: str) -> str:
    return f"{count} {thing}{'' if count == 1 else 's'}"
