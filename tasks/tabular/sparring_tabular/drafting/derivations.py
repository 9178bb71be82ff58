"""Columns that are computed from others: sums, products, ratios and a few functions.

A few rows suggest formulas. Each is then parsed as a threat file's would be, and tried on every row.
"""

import keyword
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from sparring_tabular.constraints.caveats import EVIDENCE
from sparring_tabular.drafting.columns import NumberColumn
from sparring_tabular.formulas import FUNCTIONS, parse_formula
from sparring_tabular.schema import Schema

SAMPLE = 3000
PROBES = 32  # Rows on which each formula of one or two columns is tried first.
MOST_SUGGESTED = 12  # Formulas of one form, for one column.
MOST_TERMS = 30
LEAST_COMPLETE = 0.9  # Of a column's cells, those whose sources are not blank.
NEGLIGIBLE = 1e-6  # In standard deviations.
FEWEST_ROUNDED = 10  # Distinct values. A column with fewer is too easily the rounding of something.
FINE_PLACES = 6  # Rounding to so many places is how the file was saved.
INDEPENDENT = 0.9  # The determinant of some columns' correlations, above which they look like a formula's sources.
OF_TWO: dict[str, Callable[..., np.ndarray]] = {
    "{} + {}": np.add,
    "{} - {}": np.subtract,
    "{} * {}": np.multiply,
    "{} / {}": np.divide,
    "100 * {} / {}": lambda part, whole: 100 * part / whole,
}
OF_ONE: dict[str, Callable[..., np.ndarray]] = {
    f"{name}({{}})": FUNCTIONS[name] for name in ("log", "log1p", "sqrt", "abs")
}
OF_ONE["{0} * {0}"] = np.square


class Fit(IntEnum):
    """How well a formula gives a column, in every row."""

    NEARLY = 0  # Within its last digit, as where halves are rounded another way.
    ROUNDED = 1  # Exactly, once it is rounded as the column is.
    EXACT = 2


class _Suggestion(NamedTuple):
    """Columns are positions among the numbers, and `form` has a pair of braces for each source."""

    target: int
    sources: tuple[int, ...]
    form: str


@dataclass(frozen=True)
class Derivation:
    target: int
    sources: tuple[int, ...]
    text: str
    fit: Fit


class DerivationSearch:
    """Among the first so many numeric `columns` of a schema, whose cells are `numbers`."""

    def __init__(
        self, schema: Schema, columns: Sequence[NumberColumn], numbers: np.ndarray, random: np.random.Generator
    ) -> None:
        self.schema = schema
        self.columns = columns
        self.numbers = numbers
        self.sample = numbers[random.permutation(len(numbers))[:SAMPLE], : len(columns)]
        self.usable = np.flatnonzero([len(each.distinct) > 1 and "`" not in each.name for each in columns])

    def found(self) -> list[Derivation]:
        """At most one for each column, and none that is computed from itself."""
        alike: dict[frozenset[int], list[Derivation]] = defaultdict(list)
        for suggestion in dict.fromkeys([*self._by_probing(), *self._by_regression()]):
            if (derivation := self._checked(suggestion)) is not None:
                alike[frozenset([derivation.target, *derivation.sources])].append(derivation)
        chosen: dict[int, Derivation] = {}
        for each in sorted(map(self._likeliest, alike.values()), key=lambda each: (-each.fit, len(each.sources))):
            if each.target not in chosen and each.target not in _ancestors(each, chosen):
                chosen[each.target] = each
        return [chosen[target] for target in sorted(chosen)]

    def _last_digit(self, target: int) -> float:
        """Of a column that may be the rounding of a formula, and otherwise 0."""
        column = self.columns[target]
        return 0.0 if column.places is None or len(column.distinct) < FEWEST_ROUNDED else 10.0**-column.places

    def _noise(self, involved: Sequence[int]) -> float:
        """The share of a value that arithmetic on these columns may lose."""
        return 1e-6 if any(self.columns[at].is_single for at in involved) else 1e-11

    def _by_probing(self) -> Iterator[_Suggestion]:
        for target in self.usable.tolist():
            cells = self.sample[:, target]
            rows = self.sample[~np.isnan(cells) & (cells != self.columns[target].usual)][:PROBES]
            if len(rows) < PROBES // 2:
                continue
            is_filled = ~np.isnan(rows[:, self.usable])
            others = self.usable[(self.usable != target) & (is_filled.mean(0) >= LEAST_COMPLETE**2)]
            pairs = np.array(np.meshgrid(others, others, indexing="ij")).reshape(2, -1)
            pairs = pairs[:, pairs[0] != pairs[1]]
            for forms, sources in (OF_ONE, others[None]), (OF_TWO, pairs):
                for form, function in forms.items():
                    left = sources
                    for row in rows:
                        with np.errstate(all="ignore"):
                            errors = np.abs(function(*row[left]) - row[target])
                        is_near = errors <= 0.51 * self._last_digit(target) + 1e-5 * abs(row[target])
                        left = left[:, is_near | np.isnan(row[left]).any(0)]
                        if left.size == 0:
                            break
                    yield from (_Suggestion(target, tuple(each), form) for each in left.T[:MOST_SUGGESTED].tolist())

    def _by_regression(self) -> Iterator[_Suggestion]:
        """Each column that those before it explain in full; and the same sum, solved for each of its other columns."""
        columns, rows = self._complete_part()
        if len(columns) < 2:
            return
        spreads = rows.std(0)
        triangle = np.linalg.qr((rows - rows.mean(0)) / spreads, mode="r") / np.sqrt(len(rows))
        basis: list[int] = []
        for place, target in enumerate(columns.tolist()):
            unexplained = abs(triangle[place, place])
            if basis and unexplained <= 0.5 * self._last_digit(target) / spreads[place] + NEGLIGIBLE:
                weights = np.linalg.lstsq(triangle[: place + 1, basis], triangle[: place + 1, place])[0]
                involved = [*np.array(basis)[np.abs(weights) > unexplained + NEGLIGIBLE].tolist(), place]
                if 1 < len(involved) <= MOST_TERMS + 1:
                    for solved_for in range(len(involved)):
                        yield from _sums(columns[involved].tolist(), rows[:, involved], solved_for)
            if unexplained > NEGLIGIBLE:
                basis.append(place)

    def _complete_part(self) -> tuple[np.ndarray, np.ndarray]:
        """As many columns as leave enough rows without a blank, and those rows' cells in them."""
        blank = np.isnan(self.sample)
        columns = self.usable[np.argsort(blank[:, self.usable].sum(0), kind="stable")]
        complete = np.logical_and.accumulate(~blank[:, columns], axis=1).sum(0)
        columns = np.sort(columns[complete >= EVIDENCE + np.arange(len(columns))])
        rows = self.sample[~blank[:, columns].any(1)]
        columns = columns[np.ptp(rows[:, columns], axis=0) > 0] if len(rows) else columns
        return columns, rows[:, columns]

    def _checked(self, suggestion: _Suggestion) -> Derivation | None:
        target, sources, form = suggestion
        column = self.columns[target]
        text = form.format(*(quoted(self.columns[at].name) for at in sources))
        rows = self.numbers[:, [target, *sources]]
        present = ~np.isnan(rows).any(1)
        # Each source must matter: with one that is nearly always 0 or 1, a sum or a product shows nothing.
        usual = [self.columns[at].usual for at in (target, *sources)]
        if ((rows[present] != usual).sum(0) < EVIDENCE).any():
            return None
        if present.sum() < LEAST_COMPLETE * column.counts.sum():
            return None
        cells = column.cells[present]
        size = np.abs(rows[present] if "+" in form or "-" in form else cells[:, None]).sum(1)
        noise = self._noise([target, *sources]) * size

        def holds(formula: str, leeway: float) -> bool:
            values = parse_formula(formula, self.schema)(self.numbers, np.empty((len(present), 0), int))
            return bool((np.abs(values[present] - cells) <= leeway + noise).all())

        digit = self._last_digit(target)
        if holds(text, digit / 2 if digit <= 10.0**-FINE_PLACES else 0.0):
            return Derivation(target, sources, text, Fit.EXACT)
        if not digit or not holds(text, digit / 2):
            return None
        scale = round(1 / digit)
        rounded = f"floor({text} + 0.5)" if scale == 1 else f"floor(({text}) * {scale} + 0.5) / {scale}"
        if holds(rounded, 0.0):
            return Derivation(target, sources, rounded, Fit.ROUNDED)
        return Derivation(target, sources, text, Fit.NEARLY)

    def _likeliest(self, same: list[Derivation]) -> Derivation:
        """Of one equation's forms: that whose sources vary on their own, or else that of its last column."""

        def has_independent_sources(each: Derivation) -> bool:
            cells = self.sample[:, list(each.sources)]
            cells = cells[~np.isnan(cells).any(1)]
            if len(each.sources) < 2 or len(cells) < EVIDENCE or not np.ptp(cells, axis=0).all():
                return False
            ranks = cells.argsort(0).argsort(0)
            return bool(np.linalg.det(np.corrcoef(ranks.T)) > INDEPENDENT)

        def can_be_fractional(each: Derivation) -> bool:
            """A count is seldom computed from amounts."""
            return self.columns[each.target].places != 0 or all(self.columns[at].places == 0 for at in each.sources)

        return max(
            same,
            key=lambda each: (
                each.fit is not Fit.NEARLY,
                can_be_fractional(each),
                has_independent_sources(each),
                each.fit,
                each.target,
                -len(each.text),
            ),
        )


def _sums(involved: list[int], cells: np.ndarray, solved_for: int) -> Iterator[_Suggestion]:
    """One of these columns as a weighted sum of the others, with its weights cut to a few digits, and to more."""
    sources = np.delete(cells, solved_for, axis=1)
    target = cells[:, solved_for]
    spreads = sources.std(0)
    fitted = np.linalg.lstsq((sources - sources.mean(0)) / spreads, target - target.mean())[0] / spreads
    others = tuple(at for at in involved if at != involved[solved_for])
    for digits in (3, 6):
        weights = np.array([_tidied(weight, digits) for weight in fitted])
        constant = float(f"{np.mean(target - sources @ weights):.{digits}g}")
        form = " ".join(map(_term, weights)).removeprefix("+ ")
        yield _Suggestion(involved[solved_for], others, form)
        yield _Suggestion(involved[solved_for], others, f"{form} {'-' if constant < 0 else '+'} {abs(constant):.12g}")


def _tidied(weight: float, digits: int) -> float:
    """To so many digits; or exactly a twelfth, say, if it is that to so many digits."""
    if 0 < abs(weight) < 1 and float(f"{1 / weight:.{digits}g}").is_integer():
        return 1 / round(1 / weight)
    return float(f"{weight:.{digits}g}")


def _term(weight: float) -> str:
    sign = "-" if weight < 0 else "+"
    size = abs(weight)
    if size == 1:
        return f"{sign} {{}}"
    is_short = float(f"{size:.6g}") == size
    return f"{sign} {size:.12g} * {{}}" if is_short else f"{sign} {{}} / {round(1 / size)}"


def _ancestors(derivation: Derivation, chosen: dict[int, Derivation]) -> set[int]:
    found: set[int] = set()
    waiting = list(derivation.sources)
    while waiting:
        if (at := waiting.pop()) not in found:
            found.add(at)
            waiting += chosen[at].sources if at in chosen else ()
    return found


def quoted(name: str) -> str:
    """A column's name, as a formula has it."""
    is_plain = re.fullmatch(r"(?!quoted_)[A-Za-z_][A-Za-z0-9_]*", name) and not keyword.iskeyword(name)
    return name if is_plain and name not in FUNCTIONS else f"`{name}`"
