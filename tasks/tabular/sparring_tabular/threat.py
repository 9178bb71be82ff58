"""What an attacker can do to a row, in the table's own terms."""

import math
import re
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd

from sparring.core.errors import UsageError, first_line, require, unknown
from sparring.files.labels import label_names
from sparring.files.names import find_column, folded, simplified
from sparring_tabular.budget_forms import Budget, StatedBudget
from sparring_tabular.formulas import derived_columns, parse_relation
from sparring_tabular.patterns import Patterns
from sparring_tabular.schema import Numeric, Schema

COLUMN_LISTS = ("immutable", "mutable", "integers", "increase_only", "decrease_only")
TABLES = ("budgets", "ranges", "derived", "values", "decimals", "prices")
OF_VALUES = ("ranges", "integers", "decimals", "values")
"""These keys describe the data and not the attacker, and so may name columns that a model does not read.

So may `derived` and `tied`. Leaving such a column out of a rule can only make the attacker stronger.
"""
SWITCHES = ("move_one_hot", "new_categories", "fill_blanks")
SEEN: Literal["seen"] = "seen"
MOST_DECIMALS = 9
DEFAULT_EPS = 0.2
BUDGET_FORMS = 'The budget of {!r} must be a number, 0 or more; a share such as "10%"; or [down, up], such as [-2, 10]'

ColumnName = str | int
"""A column's name, or its position."""
Range = Sequence[float | None] | Literal["seen"]


class Ends(NamedTuple):
    low: float
    high: float


def enforced_by(rule: str) -> dict[str, str]:
    """The metadata of a key that a `Rule` keeps, which is given as "module:Class"."""
    return {"rule": rule}


@dataclass(frozen=True, kw_only=True)
class ThreatModel:
    """What an attacker can do to a row.

    By default every numeric column moves by ε standard deviations, within the range seen in training; integer
    columns stay whole, and categories and blank cells stay as they are. A pattern such as "V*" may stand for columns,
    except under `relations`, `derived` and `tied`.

    Args:
        immutable: columns that cannot change.
        mutable: if given, the only columns that can.
        budgets: how far a column can move, in its own units, and beyond the range seen too; but one that was never
            negative stays so. "10%" is relative to the cell, and [-2, 10] differs each way. Evaluating at another ε
            scales these in proportion, unless there are prices.
        prices: the cost of moving a number by one unit, or of changing a category. Only these columns then move, and
            they need no budget. A number that money does not limit needs a budget, or a finite range.
        spend: the most that the attacker pays for a row. Evaluating at another ε scales it in proportion.
        max_changes: the most cells of a row that change. Derived cells do not count.
        ranges: a column's valid (low, high), where None is no limit; or "seen", for that of the training or reference
            rows. A cell already outside may stay, or move towards it.
        integers: further columns that move by whole steps.
        increase_only: columns that can only rise.
        decrease_only: columns that can only fall.
        category_changes: how many categorical cells of a row can change, each to any category that is known.
        new_categories: such a change may also type a category that training never saw, blank a cell, or fill one.
        fill_blanks: a blank in a column that `mutable`, `budgets` or `prices` names can be filled, with any value in
            its range; and where the training or reference rows have blank categories, blank is one more category.
        relations: such as "paid <= billed", "a + b == c" or "cards > 0 => limit > 0". Backticks quote a column's
            name. A row that already breaks one may not break it by more.
        derived: a formula for each column that is computed from others, such as {"load": "loan / income"}.
        tied: groups of columns that only take combinations seen in the training or reference rows.
        values: the only values of a numeric column, such as {"term": [36, 60]}.
        decimals: the decimal places in which a column moves: {"amount": 2} is cents.
        attacked_class: the only class whose rows are attacked.
        move_one_hot: the A3T paper's attacker, who moves every encoded value with no regard for validity.
    """

    immutable: Sequence[Any] = ()
    mutable: Sequence[Any] = ()
    budgets: Mapping[Any, StatedBudget] = field(default_factory=dict)
    ranges: Mapping[Any, Range] = field(default_factory=dict)
    integers: Sequence[Any] = ()
    increase_only: Sequence[Any] = ()
    decrease_only: Sequence[Any] = ()
    category_changes: int = field(
        default=0, metadata=enforced_by("sparring_tabular.constraints.category_changes:CategoryChanges")
    )
    relations: Sequence[str] = field(
        default=(), metadata=enforced_by("sparring_tabular.constraints.relations:Relation")
    )
    attacked_class: Any = None
    move_one_hot: bool = False
    new_categories: bool = field(default=False, repr=False)
    derived: Mapping[Any, str] = field(
        default_factory=dict, repr=False, metadata=enforced_by("sparring_tabular.constraints.derived:DerivedColumns")
    )
    tied: Sequence[Sequence[Any]] = field(
        default=(), repr=False, metadata=enforced_by("sparring_tabular.constraints.ties:Tie")
    )
    values: Mapping[Any, Sequence[float]] = field(default_factory=dict, repr=False)
    decimals: Mapping[Any, int] = field(default_factory=dict, repr=False)
    fill_blanks: bool = field(default=True, repr=False)
    # These two rules come last, as they count the moves that the others ask of a programme.
    max_changes: int | None = field(
        default=None, repr=False, metadata=enforced_by("sparring_tabular.constraints.max_changes:MaxChanges")
    )
    prices: Mapping[Any, float] = field(
        default_factory=dict, repr=False, metadata=enforced_by("sparring_tabular.constraints.spending:Spending")
    )
    spend: float | None = field(default=None, repr=False)

    def __repr__(self) -> str:
        """The later keys show only when set. Pickled estimators know their attacker by this text."""
        stated = self.to_dict()
        shown = [each.name for each in fields(self) if each.repr or each.name in stated]
        return f"ThreatModel({', '.join(f'{name}={getattr(self, name)!r}' for name in shown)})"

    def __setstate__(self, state: dict[str, Any]) -> None:
        """One that was pickled before `fill_blanks` held blanks still, and kept its budgets to the ranges seen."""
        if "fill_blanks" not in state:
            budgeted = [name for name, amount in state["budgets"].items() if amount]
            state = state | {"fill_blanks": False, "ranges": dict.fromkeys(budgeted, SEEN) | dict(state["ranges"])}
        vars(self).update(vars(type(self)()) | state)

    def __post_init__(self) -> None:
        for name in (*COLUMN_LISTS, "relations"):
            value = getattr(self, name)
            object.__setattr__(self, name, [value] if isinstance(value, str | int) else list(value))
        object.__setattr__(self, "tied", _groups(self.tied))
        for name in TABLES:
            require(isinstance(getattr(self, name), Mapping), f"{name} must give a value for each of some columns.")
        self._check_entries("budgets", _is_budget, BUDGET_FORMS)
        self._check_entries("prices", _is_amount, "The price of {!r} must be a number, 0 or more")
        require(self.spend is None or _is_amount(self.spend), f"spend must be a number, 0 or more, not {self.spend!r}.")
        most = self.max_changes
        require(most is None or _is_count(most), f"max_changes must be a whole number, 0 or more, not {most!r}.")
        self._check_entries("ranges", _is_range, 'The range of {!r} must be [low, high] or "seen"')
        self._check_entries("derived", _is_text, "Under derived, {!r} must be a formula in quotes")
        self._check_entries("decimals", _is_places, f"Under decimals, {{!r}} must be from 0 to {MOST_DECIMALS}")
        self._check_entries("values", _are_numbers, "Under values, {!r} must be a list of numbers")
        for column, ends in self.ranges.items():
            if not isinstance(ends, str):
                low, high = _ends(ends)
                require(low <= high, f"The range of {column!r} is empty: {low:g} is above {high:g}.")
        for name in SWITCHES:
            require(getattr(self, name) in (True, False), f"{name} is true or false, not {getattr(self, name)!r}.")
        changes = self.category_changes
        require(
            isinstance(changes, Integral) and changes >= 0, f"category_changes must be a whole number, not {changes!r}."
        )

    def _check_entries(self, table: str, is_valid: Callable[[object], bool], must: str) -> None:
        for column, value in getattr(self, table).items():
            if not is_valid(value):
                _refuse_a_key(column, table)
                raise UsageError(f"{must.format(column)}, not {value!r}.")

    @classmethod
    def key_names(cls) -> list[str]:
        return [each.name for each in fields(cls)]

    @classmethod
    def kinds_of_rule(cls) -> list[str]:
        """The classes that keep its keys, each as "module:Class"."""
        return [each.metadata["rule"] for each in fields(cls) if "rule" in each.metadata]

    @classmethod
    def read(cls, path: str | PathLike[str]) -> Self:
        """From a TOML file whose keys are this class's arguments."""
        require(Path(path).is_file(), f"There is no threat model file {path}. Check the path.")
        try:
            values = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
        except (tomllib.TOMLDecodeError, UnicodeError) as error:
            raise UsageError(f"{path} is not valid TOML in UTF-8: {first_line(error)}.") from error
        require(values, f"{path} has no rules. Write some, or leave it out for the default threat model.")
        for key in values:
            if key.replace("-", "_") not in cls.key_names():
                raise unknown(f"key in {path}", key, cls.key_names())
        return cls(**{key.replace("-", "_"): value for key, value in values.items()})

    def plus(self, **more: Any) -> Self:
        """With further rules. Lists and tables are extended, and None adds nothing."""
        stated = {name: value for name, value in more.items() if value is not None}
        given = type(self)(**stated)
        changes = {name: getattr(given, name) for name in stated}
        for name, value in changes.items():
            if isinstance(value, list):
                changes[name] = [*getattr(self, name), *value]
            elif isinstance(value, Mapping):
                changes[name] = {**getattr(self, name), **value}
        return replace(self, **changes)

    def to_dict(self) -> dict[str, Any]:
        """The keys that differ from the default."""
        plain = type(self)()
        return {key: getattr(self, key) for key in self.key_names() if getattr(self, key) != getattr(plain, key)}

    @staticmethod
    def pair_in(relation: str, columns: Sequence[str] | None = None) -> tuple[str, str] | None:
        """(smaller, larger), if the relation only compares two of these columns. Their names then need no quotes."""
        parts = [part.strip() for part in re.split(r"(<=|>=)", str(relation))]
        if len(parts) != 3:
            return None
        left, operator, right = parts
        if columns is not None and not {simplified(left), simplified(right)} <= {*map(simplified, columns)}:
            return None
        return (left, right) if operator == "<=" else (right, left)

    def pairs(self, columns: Sequence[str] | None = None) -> list[tuple[str, str]]:
        """Each relation that only compares two columns, as (smaller, larger)."""
        return [pair for relation in self.relations if (pair := self.pair_in(relation, columns))]

    def attacked_among(self, classes: Sequence[str]) -> int | None:
        """The number of the attacked class, if there is one."""
        return None if self.attacked_class is None else list(classes).index(self.attacked_class)

    def can_move(self, name: str) -> bool:
        """Whether the attacker changes this column directly. A derived one only follows its sources."""
        return self._is_unfrozen(name) and (not self.prices or name in self.prices)

    def _is_unfrozen(self, name: str) -> bool:
        allowed = name not in self.immutable and (not self.mutable or name in self.mutable)
        return allowed and self.budgets.get(name) != 0 and name not in self.derived

    def budget_of(self, name: str) -> Budget | None:
        """A column's own, unless that is 0."""
        stated = self.budgets.get(name)
        return Budget.of(stated) if stated else None

    def keeps_to_seen(self, name: str) -> bool:
        """Whether a column's range is that of the training or reference rows."""
        if name in self.ranges:
            return isinstance(self.ranges[name], str)
        return not self.budgets.get(name) and name not in self.prices

    def range_of(self, column: Numeric) -> Ends:
        """The ends that it may not pass. A budget or price holds in full, but makes nothing negative that never was."""
        if self.keeps_to_seen(column.name):
            return Ends(column.low, column.high)
        if column.name not in self.ranges:
            return Ends(0.0 if column.low >= 0 else -math.inf, math.inf)
        return _ends(self.ranges[column.name])

    def resolved(self, schema: Schema, classes: Sequence[str], eps: float) -> Self:
        """With names as the table has them. An unknown name or a contradiction is an error that names it."""

        def column(name: ColumnName, key: str) -> str:
            return _column_named(name, key, schema)

        def relation(text: str) -> str:
            if pair := self.pair_in(text, schema.columns):
                return " <= ".join(column(name, "relations") for name in pair)
            parse_relation(text, schema)
            return text.strip()

        require(
            self.spend is None or self.prices,
            "spend needs prices, which say what each change costs, such as prices = {amount = 0.5, device = 20}.",
        )
        named = self._by_column(schema)
        lists: dict[str, Any] = {key: sorted(named[key]) for key in COLUMN_LISTS}
        derived = {column(name, "derived"): text.strip() for name, text in self.derived.items()}
        groups = [[column(name, "tied") for name in group] for group in self.tied]
        tied = [[name for name in group if name in schema.used] for group in groups]
        priced_categories = sum(each.name in named["prices"] for each in schema.categorical)
        threat = replace(
            self,
            **lists,
            budgets={name: Budget.of(stated).written() for name, stated in named["budgets"].items()},
            prices={name: float(price) for name, price in named["prices"].items()},
            spend=None if self.spend is None else float(self.spend),
            max_changes=None if self.max_changes is None else int(self.max_changes),
            ranges={name: _as_stored(ends) for name, ends in named["ranges"].items()},
            category_changes=int(self.category_changes) or priced_categories,
            relations=[relation(str(text)) for text in self.relations],
            derived={name: text for name, text in derived.items() if name in schema.used},
            tied=[group for group in tied if len(group) > 1],
            values={name: sorted(map(float, each)) for name, each in named["values"].items()},
            decimals={name: int(places) for name, places in named["decimals"].items()},
            attacked_class=None if self.attacked_class is None else _class_named(self.attacked_class, classes),
        )
        threat._check_derived(schema)
        threat._check_numbers(schema)
        threat._check_categories(schema)
        threat._check_priced_numbers(schema)
        require(
            eps > 0 or not (any(threat.budgets.values()) or threat.category_changes or threat.prices),
            "eps=0 switches the attacker off, budgets, prices and category changes too. To hold the other columns "
            "still, list those that can change as mutable.",
        )
        return threat

    def _by_column(self, schema: Schema) -> dict[str, dict[str, Any]]:
        """For each key that takes patterns: its columns by the table's own names, each with its entry, if it has one.

        A pattern passes over the columns that it would contradict, as their own names say more.
        """
        patterns = Patterns(schema.columns)
        keys = [key for key in (*COLUMN_LISTS, *TABLES) if key != "derived"]
        stated: dict[str, Mapping[Any, Any]] = {
            key: getattr(self, key) if key in TABLES else dict.fromkeys(getattr(self, key)) for key in keys
        }
        named = {
            key: {
                _column_named(name, key, schema): each
                for name, each in entries.items()
                if not patterns.is_pattern(name)
            }
            for key, entries in stated.items()
        }

        def expand(key: str, eligible: set[str]) -> None:
            entries = {pattern: stated[key][pattern] for pattern in patterns.among(stated[key])}
            named[key] = patterns.expanded(entries, key, eligible) | named[key]

        derived = {_column_named(name, "derived", schema) for name in self.derived}
        numeric = {column.name for column in schema.numeric}
        zero = {name for name, budget in named["budgets"].items() if Budget.of(budget).is_zero}
        moved = {*named["mutable"], *named["prices"], *named["increase_only"], *named["decrease_only"]}
        moved |= {*named["budgets"]} - zero
        expand("immutable", {*schema.columns} - derived - moved)

        unfrozen = {*schema.used} - derived - zero - {*named["immutable"]}
        expand("mutable", unfrozen if self.category_changes or self.prices or self.move_one_hot else unfrozen & numeric)
        if named["mutable"]:
            unfrozen &= {*named["mutable"]}
        expand("budgets", unfrozen & numeric)
        unfrozen -= {name for name, budget in named["budgets"].items() if Budget.of(budget).is_zero}
        expand("prices", unfrozen)
        expand("increase_only", (unfrozen & numeric) - {*named["decrease_only"]})
        expand("decrease_only", (unfrozen & numeric) - {*named["increase_only"]})
        expand("ranges", numeric)
        for key in ("integers", "values", "decimals"):
            expand(key, numeric - derived)
        for key in OF_VALUES:
            named[key] = {name: entry for name, entry in named[key].items() if name in numeric}
        return named

    def _check_derived(self, schema: Schema) -> None:
        derived_columns(self.derived, schema)
        ruled = {*self.immutable, *self.mutable, *self.budgets, *self.prices, *self.values, *self.decimals}
        ruled = ruled.union(*self.tied)
        if both := ruled & {*self.derived}:
            raise UsageError(f"{min(both)!r} is derived, so it follows its sources. Give it no other rule but a range.")

    def _check_numbers(self, schema: Schema) -> None:
        moving = {
            "is mutable": self.mutable,
            "has a budget": [name for name, amount in self.budgets.items() if amount],
            "has a price": self.prices,
            "may only rise": self.increase_only,
            "may only fall": self.decrease_only,
        }
        for role, names in moving.items():
            for name in names:
                if not self._is_unfrozen(name):
                    raise UsageError(f"The threat model contradicts itself: {name!r} {role}, but is immutable.")
        if both := {*self.increase_only} & {*self.decrease_only}:
            raise UsageError(f"The threat model contradicts itself: {min(both)!r} may only rise, and may only fall.")
        seen = {column.name: column for column in schema.numeric}
        for column in (seen[name] for name in self.ranges):
            stated = self.range_of(column)
            require(
                stated.low <= column.high and column.low <= stated.high,
                f"The range of {column.name!r} holds no training row: they span {column.low:g} to {column.high:g}.",
            )
        for small, large in self.pairs(list(seen)):
            require(small != large, f"The relation {small} <= {large} names one column twice.")
            require(
                seen[small].low <= seen[large].high,
                f"No training row has {small} <= {large}. Is it the wrong way round?",
            )

    def _check_priced_numbers(self, schema: Schema) -> None:
        """Each needs a limit from the user. With one of our choosing, a proof would be about a weaker attacker."""
        for column in schema.numeric:
            if column.name not in self.prices or self.budgets.get(column.name):
                continue
            is_free = self.prices[column.name] == 0
            runs_out_of_money = not is_free and self.spend is not None
            reason = "it is free" if is_free else "there is no spend"
            require(
                runs_out_of_money or all(map(math.isfinite, self.range_of(column))),
                f"Money does not limit how far {column.name!r} moves, as {reason}. So it needs a budget, a range with "
                'two finite ends, or the range "seen".',
            )

    def _check_categories(self, schema: Schema) -> None:
        names = [column.name for column in schema.categorical]
        require(
            not self.category_changes or any(map(self._is_unfrozen, names)),
            "The threat model contradicts itself: category_changes is set, but no categorical column can change.",
        )
        require(
            self.category_changes or not self.new_categories,
            "The threat model contradicts itself: new_categories is set, but category_changes is 0.",
        )
        if (named := {*self.mutable} & {*names}) and not (self.category_changes or self.prices or self.move_one_hot):
            raise UsageError(
                f"The threat model contradicts itself: {min(named)!r} is mutable and categorical, but category_changes "
                "is 0."
            )
        if self.move_one_hot:
            clash = sorted(
                {*self.to_dict()} - {"move_one_hot", "immutable", "mutable", "attacked_class", "fill_blanks"}
            )
            require(not clash, f"move_one_hot ignores what makes a row valid, so it contradicts {', '.join(clash)}.")


def own_name(name: ColumnName, key: str, columns: Sequence[str]) -> str:
    """The table's own name for a column that stands under that key."""
    is_position = isinstance(name, Integral) and str(name) not in columns
    if is_position and 0 <= int(name) < len(columns):
        name = columns[int(name)]
    if key in TABLES and simplified(str(name)) not in map(simplified, columns):
        _refuse_a_key(name, key)
    return find_column(str(name), columns, f"column in {key}")


def _column_named(name: ColumnName, key: str, schema: Schema) -> str:
    """Its `own_name`, if it is of a kind that the key takes."""
    found = own_name(name, key, schema.columns)
    if key == "prices":
        require(found in schema.used, f"{key} names {found!r}, which is not a column that the model uses.")
    elif key not in ("immutable", "mutable", "tied"):
        is_numeric = any(column.name == found for column in schema.numeric)
        is_harmless = key in (*OF_VALUES, "derived") and found not in schema.used
        require(
            is_numeric or is_harmless,
            f"{key} names {found!r}, which is not a numeric column that the model uses, or is blank in every row.",
        )
    return found


def _class_named(wanted: object, classes: Sequence[str]) -> str:
    name = label_names(pd.Series([wanted])).iloc[0]
    matches = [each for each in classes if each == name] or [each for each in classes if folded(each) == folded(name)]
    if not matches:
        raise unknown("attacked_class", wanted, classes)
    return matches[0]


def _refuse_a_key(name: ColumnName, table: str) -> None:
    """For an entry that cannot be a column's. TOML puts every later line of a file into the table above it."""
    require(
        str(name).replace("-", "_") not in ThreatModel.key_names(),
        f"{name} is a rule, but stands among the columns of {table}. In a TOML file, move it above [{table}].",
    )


def _groups(tied: Sequence[Any]) -> list[list[ColumnName]]:
    """A plain list of columns is one group."""
    groups = [tied] if tied and isinstance(next(iter(tied)), str | int) else tied
    require(
        all(isinstance(group, tuple | list) and len(group) > 1 for group in groups),
        f'tied takes groups of two columns or more, such as [["city", "zip"]]; not {tied!r}.',
    )
    return [list(group) for group in groups]


def _is_budget(stated: object) -> bool:
    return Budget.parse(stated) is not None


def _is_amount(amount: object) -> bool:
    return isinstance(amount, Real) and not isinstance(amount, bool) and 0 <= float(amount) < math.inf


def _is_count(count: object) -> bool:
    return isinstance(count, Integral) and _is_amount(count)


def _is_range(ends: object) -> bool:
    if isinstance(ends, str):
        return ends == SEEN
    return isinstance(ends, tuple | list) and len(ends) == 2 and all(isinstance(end, Real | None) for end in ends)


def _is_text(text: object) -> bool:
    return isinstance(text, str)


def _is_places(places: object) -> bool:
    return isinstance(places, Integral) and 0 <= int(places) <= MOST_DECIMALS


def _are_numbers(values: object) -> bool:
    if not isinstance(values, tuple | list | range | np.ndarray):
        return False
    return len(values) > 0 and all(isinstance(value, Real) and math.isfinite(value) for value in values)


def _ends(stated: Sequence[Any]) -> Ends:
    low, high = stated
    lowest = -math.inf if low is None else float(low)
    highest = math.inf if high is None else float(high)
    return Ends(lowest, highest)


def _as_stored(stated: Range) -> Range:
    """JSON has no infinity."""
    if isinstance(stated, str):
        return SEEN
    return [end if math.isfinite(end) else None for end in _ends(stated)]


def as_threat(threat: ThreatModel | str | PathLike[str] | None) -> ThreatModel:
    """From the path of a TOML file too. None is the default threat model."""
    if threat is None:
        return ThreatModel()
    return threat if isinstance(threat, ThreatModel) else ThreatModel.read(threat)
