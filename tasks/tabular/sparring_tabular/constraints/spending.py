"""A row's changes cost no more than the attacker may spend."""

import numpy as np

from sparring_tabular.constraints import tolerances
from sparring_tabular.constraints.cells import CellLimits
from sparring_tabular.constraints.programme import RowProgramme
from sparring_tabular.constraints.rows import Cells, Reach
from sparring_tabular.constraints.rule import Repair, Rule
from sparring_tabular.formulas import Span


class Spending(Rule):
    turn = 7
    repairs_at_once = True

    def __init__(self, limits: CellLimits) -> None:
        super().__init__(limits)
        assert limits.prices is not None
        self.prices = limits.prices

    @classmethod
    def stated(cls, limits: CellLimits) -> list[Rule]:
        return [] if limits.prices is None else [cls(limits)]

    def _most(self, reach: Reach) -> np.ndarray:
        """What each row may cost, with the rounding of a number that is large beside its move."""
        assert reach.spend is not None
        rounding = tolerances.DOUBLE * np.nan_to_num(np.abs(reach.numbers)) * ~self.limits.grid.has_steps
        return reach.spend * (1 + tolerances.BUDGET) + rounding @ self.prices.numbers

    def breaks(self, reach: Reach, cells: Cells) -> np.ndarray:
        return self.prices.paid(reach.cells, cells) > self._most(reach)

    def repair(self, repair: Repair) -> None:
        """Pay for the changes of the highest priority first. Numbers of one priority give way in proportion."""
        rows = np.flatnonzero(self.breaks(repair.reach, repair.cells))
        if len(rows) == 0:
            return
        reach = repair.reach[rows]
        wanted = repair.cells.of(rows)
        assert reach.spend is not None
        count = reach.numbers.shape[1]
        costs = self.prices.of_cells(reach.cells, wanted)
        priority = repair.precedence()[rows]
        priority[:, count:] = np.nextafter(priority[:, count:], np.inf)  # A category cannot be had in part.
        while True:
            shares = _paid_shares(costs, priority, reach.spend)
            unpaid = (shares[:, count:] < 1 - tolerances.BUDGET) & (costs[:, count:] > 0)
            short = np.flatnonzero(unpaid.any(1))
            if len(short) == 0:
                break
            blocks = np.where(unpaid, priority[:, count:], -np.inf)[short].argmax(1)
            wanted.codes[short, blocks] = reach.codes[short, blocks]
            costs[short, count + blocks] = 0
        repair.cells.put(rows, Cells(self._shortened(reach, wanted.numbers, shares[:, :count]), wanted.codes))

    def _shortened(self, reach: Reach, wanted: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """The furthest value that each number can take within its share of the way to the wanted one."""
        own = reach.numbers
        grid = self.limits.grid
        distances = shares * self.prices.distances(own, wanted)
        raised = grid.last_before(own, own + distances, sign=1)
        lowered = grid.last_before(own, own - distances, sign=-1)
        return np.where(shares < 1, np.where(wanted > own, raised, lowered), wanted)

    def add_to(self, programme: RowProgramme) -> None:
        """A cell costs at least the price of the nearest value in its span, and more where a rule moves it further."""
        most = float(self._most(programme.reach)[0])
        if np.isinf(most):
            return
        variables: list[int] = []
        weights: list[float] = []
        for at, choices in programme.choices.items():
            if at >= programme.count:
                variables += choices.variables[1:].tolist()
                weights += [self.prices.categories[at - programme.count]] * (len(choices.variables) - 1)
                continue
            own = programme.reach.numbers[0, at]
            if not self.prices.numbers[at] or np.isnan(own):
                continue
            costs = self.prices.of_spans(at, own, Span(choices.low, choices.high))
            if programme.has_move(at):
                variables.append(self._exact_cost(programme, at, costs))
                weights.append(1.0)
            else:
                variables += choices.variables.tolist()
                weights += costs.tolist()
        if variables:
            programme.solver.constraint(variables, weights, high=most * (1 - programme.margin))

    def _exact_cost(self, programme: RowProgramme, at: int, span_costs: np.ndarray) -> int:
        """A variable that is at least the price of a number's move."""
        choices = programme.choices[at]
        grid = self.limits.grid
        price = self.prices.numbers[at]
        move, unit = programme.move(at)
        largest = np.abs([choices.low[0], choices.high[-1]]).max()
        rounding = price * float(tolerances.last_digit(largest, grid.singles[at])) * grid.is_listed[at]
        (cost,) = programme.solver.variables(1, 0.0, price * (choices.width + unit))
        for sign in (-1, 1):
            programme.solver.constraint([cost, move], [1, sign * price * unit], low=-rounding)
        programme.solver.constraint([cost, *choices.variables], [1, *-span_costs], low=0)  # Tighter when relaxed.
        return int(cost)

    def identity(self) -> list[str]:
        threat = self.limits.threat
        return [f"{name} costs {price:.9g}" for name, price in threat.prices.items() if threat.can_move(name)]

    def words(self) -> list[str]:
        """None: the prices stand beside their columns, and what may be spent depends on ε."""
        return []


def _paid_shares(costs: np.ndarray, priority: np.ndarray, spend: np.ndarray) -> np.ndarray:
    """The share of each cost that is paid, in the order of priority. Costs of one priority get the same share."""
    order = np.argsort(-priority, axis=1, kind="stable")
    ranked = np.take_along_axis(priority, order, axis=1)
    ordered = np.take_along_axis(costs, order, axis=1)
    so_far = ordered.cumsum(1)
    steps_down = ranked[:, 1:] != ranked[:, :-1]
    opens_group = np.pad(steps_down, ((0, 0), (1, 0)), constant_values=True)
    closes_group = np.pad(steps_down, ((0, 0), (0, 1)), constant_values=True)
    before_group = np.maximum.accumulate(np.where(opens_group, so_far - ordered, 0), axis=1)
    after_group = np.minimum.accumulate(np.where(closes_group, so_far, np.inf)[:, ::-1], axis=1)[:, ::-1]
    left = (spend[:, None] - before_group).clip(0)
    shares = np.where(ordered > 0, left / np.maximum(np.maximum(after_group - before_group, left), 1e-300), 1.0)
    return np.take_along_axis(shares, np.argsort(order, axis=1), axis=1)
