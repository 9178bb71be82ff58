"""The budgets at which the search attacks, in the unit of a `Budget`."""

from sparring.evaluation.threat import Budget, Threat

REACH = 4  # Times the stated budget.
OCTAVES = 20  # Below that.
FINE = (1.5, 1.25, 1.75, 1.125, 1.375, 1.625, 1.875)  # Within an octave, in the order of a bisection.
CURVE = (0.0, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0, 4.0)  # Times the stated budget.


def ladder(budget: Budget, *, fine: bool = True) -> list[float]:
    """Budgets in such an order that they bisect what is open for any example, which skips those that it is past.

    So examples share their budgets, and are attacked together.
    """
    limit = REACH * budget.amount
    amounts = [limit]
    for octave in range(1, OCTAVES + 1):
        base = limit / 2**octave
        amounts += [base, *(base * share for share in FINE if fine)]
    if budget.is_whole:
        amounts = [float(int(amount)) for amount in (*amounts, *range(int(limit), -1, -1))]
    return list(dict.fromkeys(amounts))


def eps_at(threat: Threat, amount: float) -> float:
    """The ε at which the threat's budget is that amount."""
    stated = threat.budget.amount
    return amount if stated == threat.eps else threat.eps * (amount / stated)


def curve_amounts(budget: Budget) -> list[float]:
    amounts = [share * budget.amount for share in CURVE]
    return sorted({float(int(amount)) for amount in (*amounts, 1)}) if budget.is_whole else amounts
