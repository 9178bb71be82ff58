"""A row's options in each column, and the threat model's rules as linear constraints on them.

What cannot be written exactly is left out or loosened, so that a proof stays a proof.
"""

from dataclasses import dataclass

import numpy as np

from sparring_tabular.constraints.limits import Limits, Reach, tied_cells
from sparring_tabular.constraints.repair import reachable_combinations
from sparring_tabular.formulas import Clause, Formula
from sparring_tabular.trees.solver import LinearProgramme

INSIDE = 1e-5  # Of a sum's range: more than the solver's tolerance.
WIDEST = 1e6  # A derived column's range, in its own unit of ε, beyond which the solver's sums lose their meaning.


@dataclass(frozen=True)
class Options:
    """Spans of a number, or codes of a category with its own first; and the variable that chooses each."""

    low: np.ndarray
    high: np.ndarray
    variables: np.ndarray


def number_options(
    limits: Limits, at: int, origin: float, low: float, high: float, cuts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The least and greatest allowed value between each two cuts. A cut is the last value of the span below it."""
    if at in limits.values:
        values = limits.values[at].astype(np.float32 if limits.singles[at] else float)
        values = np.unique(np.append(values[(values >= low) & (values <= high)], origin))
        return values, values
    cuts = np.unique(cuts[(cuts >= low) & (cuts < high)])
    if at not in limits.derived and not np.isnan(limits.density[at]):
        near = limits.stepped(
            np.array(origin), np.floor((cuts - origin) * limits.density[at])[:, None] + np.arange(-2, 4), at
        )
        below = np.where(near <= cuts[:, None], near, -np.inf).max(1)
        above = np.where(near > cuts[:, None], near, np.inf).min(1)
        # Where float32 cannot tell steps apart, every value that it has is one.
        below, above = (
            np.where(np.isinf(below), cuts, below),
            np.where(np.isinf(above), np.nextafter(cuts, np.inf), above),
        )
    else:
        rounded = cuts.astype(np.float32 if limits.singles[at] else float)
        below = np.where(rounded > cuts, np.nextafter(rounded, rounded.dtype.type(-np.inf)), rounded)
        above = np.nextafter(below, below.dtype.type(np.inf))
    lows, highs = np.append(low, above.astype(float)), np.append(below.astype(float), high)
    return lows[lows <= highs], highs[lows <= highs]


@dataclass(frozen=True)
class _Change:
    """How much a formula changes: the sum of `weights` times `variables`, plus `constant`, give or take `blur`."""

    variables: np.ndarray
    weights: np.ndarray
    constant: float
    blur: float
    most: float  # A bound on its size.
    step: float  # It is a multiple of this, if above 0.


class RuleWriter:
    """Adds the relations, derived columns and ties of one row to its programme."""

    def __init__(
        self, programme: LinearProgramme, limits: Limits, reach: Reach, options: dict[int, Options], inside: bool
    ) -> None:
        self.programme, self.limits, self.reach, self.options = programme, limits, reach, options
        self.origin, self.room = reach.numbers[0], INSIDE * inside
        self.moves: dict[int, tuple[int, float]] = {}  # A number's move is its variable times its unit.
        for clause in limits.clauses:
            self._clause(clause)
        for at in (at for at in limits.derived if at in options):
            if change := self._change(Formula("column", (at,))):
                self._within(options[at], self.origin[at], change)
        for tie in range(len(limits.ties)):
            self._tie(tie)

    def value_of(self, column: int, solution: np.ndarray, own: float) -> float:
        if column not in self.moves:
            return own
        variable, unit = self.moves[column]
        return own + solution[variable] * unit

    def _stepped(self, at: int) -> bool:
        return not np.isnan(self.limits.density[at])

    def _move(self, at: int) -> tuple[int, float]:
        if at not in self.moves:
            options, stepped = self.options[at], self._stepped(at)
            unit = 1 / self.limits.density[at] if stepped else options.high[-1] - options.low[0]
            low, high = ((ends - self.origin[at]) / unit for ends in (options.low, options.high))
            low, high = (low.round(), high.round()) if stepped else (low, high)
            (variable,) = self.programme.variables(1, low[0], high[-1], whole=stepped)
            self.programme.constraint([variable, *options.variables], [1, *-low], low=0)
            self.programme.constraint([variable, *options.variables], [1, *-high], high=0)
            self.moves[at] = variable, unit
        return self.moves[at]

    def _change(self, formula: Formula) -> _Change | None:
        """None if it is not linear."""
        limits, reach = self.limits, self.reach
        moving = {at: each for at, each in limits.derived.items() if at in self.options}
        if (form := formula.expanded(moving).linear()) is None:
            return None
        variables, weights, constant, most, steps = [], [], 0.0, 0.0, []
        for key, factor in form[0].items():
            if isinstance(key, tuple) and (options := self.options.get(len(self.origin) + key[0])):
                variables += [*options.variables[options.low == key[1]]]
                weights += [factor] * int((options.low == key[1]).sum())
                constant, most = constant - factor * (options.low[0] == key[1]), most + abs(factor)
                steps.append(abs(factor))
            elif not isinstance(key, tuple) and key in self.options:
                variable, unit = self._move(key)
                variables.append(variable)
                weights.append(factor * unit)
                most += abs(factor) * (self.options[key].high[-1] - self.options[key].low[0])
                steps.append(abs(factor) * unit * self._stepped(key))
        # A derived cell that its formula does not give exactly jumps to that value once a source moves.
        numbers, blur = reach.numbers, 0.0
        if (direct := formula.linear()) is None:
            return None
        for at in formula.columns() & {*moving}:
            off = moving[at].expanded(moving)(numbers, reach.codes)[0] - numbers[0, at]
            rounding = (
                2e-7 * (abs(numbers[0, at]) + most) * (limits.singles[at] or bool(moving[at].columns() & {*moving}))
            )
            if moving[at].columns() & {*moving} and abs(off) > rounding:
                return None
            blur += abs(direct[0].get(at, 0.0)) * (abs(off) + rounding)
        blur += sum(
            abs(direct[0].get(at, 0.0)) * 1.2e-7 * abs(numbers[0, at])
            for at in formula.columns()
            if limits.singles[at] and at in self.options and self._stepped(at)
        )
        step = min(steps, default=0.0)
        whole = step > 0 and np.allclose(np.array(steps) / step, np.round(np.array(steps) / step), 0, 1e-9)
        return _Change(np.array(variables, int), np.array(weights), constant, blur, max(most, 1e-30), step * whole)

    def _clause(self, clause: Clause) -> None:
        """At least one comparison holds. Each has a switch, and when that is off its limit is out of reach."""
        parts = []
        for comparison, allowance in zip(clause, self.limits.allowances(clause, self.reach), strict=True):
            present, change = (
                comparison.excess(self.reach.numbers, self.reach.codes)[0],
                self._change(comparison.excess),
            )
            if change is None or np.isnan(present):
                return
            room = allowance[0] - present + change.blur
            if change.step and not (comparison.strict and allowance[0] < 0 and not change.blur):
                room = np.floor(room / change.step + 1e-7) * change.step
            elif change.step:  # Whole steps stop one short of a limit that they may not touch.
                touching, nearest = -present / change.step, np.round(-present / change.step)
                exact = abs(touching - nearest) < 1e-13 * (1 + abs(touching))
                room = (nearest - 1 if exact else np.floor(touching + 1e-7)) * change.step
            elif (
                not comparison.equality
                and (comparison.strict or len(clause) == 1)
                and not (room >= 0 and self.room * change.most > room)
            ):
                room -= self.room * change.most
            if room >= change.most:
                return
            if len(change.variables) and room >= -2 * change.most:
                parts.append((change, room))
            elif len(change.variables) == 0 and not present > allowance[0]:
                return
        switches = self.programme.variables(len(parts), whole=True)
        self.programme.constraint(switches, 1, low=bool(parts))
        for switch, (change, room) in zip(switches, parts, strict=True):
            unit, beyond = change.step or change.most, change.most - room
            weights = np.append(change.weights, beyond) / unit
            self.programme.constraint([*change.variables, switch], weights, high=(change.most - change.constant) / unit)

    def _within(self, options: Options, origin: float, change: _Change) -> None:
        """A derived number lies in its chosen option."""
        variables, unit = [*change.variables, *options.variables], change.most + change.blur
        if options.high[-1] - options.low[0] > WIDEST * unit:
            return
        room = np.minimum(self.room * unit, (options.high - options.low) / 2)
        self.programme.constraint(
            variables, np.append(change.weights, origin - options.low - room) / unit, low=-change.blur / unit
        )
        self.programme.constraint(
            variables, np.append(change.weights, origin - options.high + room) / unit, high=change.blur / unit
        )

    def _tie(self, tie: int) -> None:
        """One combination is chosen: the row's own, or one that has been seen."""
        (columns, seen), reach = self.limits.ties[tie], self.reach
        own = tied_cells(columns, reach.numbers, reach.codes)
        combinations = np.unique(np.vstack([own, seen[reachable_combinations(self.limits, tie, reach)[0]]]), axis=0)
        chosen = self.programme.variables(len(combinations), whole=True)
        self.programme.constraint(chosen, 1, 1, 1)
        for column, cells in (
            (int(at), cells) for at, cells in zip(columns, combinations.T, strict=True) if at in self.options
        ):
            options = self.options[column]
            if column < len(self.origin):
                variable, unit = self._move(column)
                moves = (cells - self.origin[column]) / unit
                self.programme.constraint(
                    [variable, *chosen],
                    [
                        -1,
                        *(
                            np.where(np.abs(moves - moves.round()) < 1e-2, moves.round(), moves)
                            if self._stepped(column)
                            else moves
                        ),
                    ],
                    0,
                    0,
                )
            for low, high, variable in zip(options.low, options.high, options.variables, strict=True):
                fitting = chosen[(cells >= low) & (cells <= high)]
                self.programme.constraint([variable, *fitting], [-1, *np.ones(len(fitting))], 0, 0)
