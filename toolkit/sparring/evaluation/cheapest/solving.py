"""The exact least cost, from a verifier that either finds an evasion within a budget or proves that there is none."""

import time

import torch

from sparring.evaluation.cheapest.ledger import Ledger
from sparring.evaluation.subject import Verifier

GAPS = (1e-6, 1e-4, 1e-2)  # As shares of a cost, how far below it a proof is sought. Rounding may defeat the first.
NEAR = 1e-3  # Where a smooth score's row is asked first, as its evasion has been shortened already.
NEGLIGIBLE = 1e-9  # As a share of the stated budget.
MOST_ROUNDS = 64
SLOW_SECONDS = 2.0  # A row that stays undecided for so long has met a time limit, and would again.


def solve(ledger: Ledger, verifier: Verifier) -> None:
    """Ask just below each row's cheapest evasion, until that is proved impossible.

    A solver's evasion may use its whole budget. So every other question is asked halfway down, to keep them few.
    A smooth score has no steps to land on: each answer gains next to nothing, and such a row is only bisected.
    """
    ledger.withstood = ledger.proved.clone()
    timed_out: set[int] = set()

    def ask(row: int, amount: float) -> None:
        rows = torch.tensor([row])
        started = time.monotonic()
        with ledger.trying(rows, amount) as state:
            verifier.settle(state)
        ledger.failed(rows, amount)
        if len(state.open_rows()) and time.monotonic() - started > SLOW_SECONDS:
            timed_out.add(row)

    def just_below(gap: float) -> dict[int, float]:
        amounts = (ledger.cost * (1 - gap)).clamp(max=ledger.limit)
        is_open = (ledger.proved < amounts) & (amounts > NEGLIGIBLE * ledger.budget.amount)
        return {row: float(amounts[row]) for row in is_open.nonzero()[:, 0].tolist() if row not in timed_out}

    smooth: set[int] = set()
    for turn in range(MOST_ROUNDS):
        questions = {row: amount for row, amount in just_below(GAPS[0]).items() if ledger.withstood[row] < amount}
        if not questions:
            break
        for row, amount in questions.items():
            floor = max(0.0, float(ledger.withstood[row]))
            has_room = floor < amount * (1 - GAPS[0])
            if has_room and (row in smooth or (turn > 0 and turn % 2 == 0)):
                ask(row, (floor + amount) / 2)
                continue
            ask(row, amount)
            gained_little = amount * (1 - GAPS[0]) < ledger.cost[row] <= amount
            if gained_little and floor < amount * (1 - NEAR):
                smooth.add(row)
                ask(row, amount * (1 - NEAR))
        ledger.lessen()
    for gap in GAPS[1:]:
        for row, amount in just_below(gap).items():
            if amount < ledger.limit:
                ask(row, amount)
        ledger.lessen()
