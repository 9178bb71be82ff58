"""What an attacker can do to a row, in the table's own terms."""

import math
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sparring.core.errors import UsageError, first_line, require, unknown
from sparring.files.labels import label_names
from sparring.files.names import find_column, folded, simplified
from sparring_tabular.formulas import derived_columns, parse_relation
from sparring_tabular.schema import Schema

COLUMN_LISTS = ("immutable", "mutable", "integers", "increase_only", "decrease_only")
TABLES = ("budgets", "ranges", "derived", "values", "decimals")


@dataclass(frozen=True, kw_only=True)
class ThreatModel:
    """What an attacker can do to a row.

    By default every numeric column moves by ε standard deviations, within the range seen in training; integer
    columns stay whole, and categories and missing cells stay as they are.

    Args:
        immutable: columns that cannot change.
        mutable: if given, the only columns that can.
        budgets: how far a column can move, in its own units. Evaluating at another ε scales these in proportion.
        ranges: a column's valid (low, high); None is no limit. A cell already outside may stay, or move towards it.
        integers: further columns that move by whole steps.
        increase_only: columns that can only rise.
        decrease_only: columns that can only fall.
        category_changes: how many categorical cells of a row can change, each to any category seen in training.
        new_categories: such a change may also type a category that training never saw, blank a cell, or fill one.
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
    budgets: Mapping[Any, float] = field(default_factory=dict)
    ranges: Mapping[Any, Sequence[float | None]] = field(default_factory=dict)
    integers: Sequence[Any] = ()
    increase_only: Sequence[Any] = ()
    decrease_only: Sequence[Any] = ()
    category_changes: int = 0
    relations: Sequence[str] = ()
    attacked_class: Any = None
    move_one_hot: bool = False
    new_categories: bool = field(default=False, repr=False)
    derived: Mapping[Any, str] = field(default_factory=dict, repr=False)
    tied: Sequence[Sequence[Any]] = field(default=(), repr=False)
    values: Mapping[Any, Sequence[float]] = field(default_factory=dict, repr=False)
    decimals: Mapping[Any, int] = field(default_factory=dict, repr=False)

    def __repr__(self) -> str:
        """The last five rules show only when set. Pickled estimators know their attacker by this text."""
        shown = [each.name for each in fields(self) if each.repr or getattr(self, each.name)]
        return f"ThreatModel({', '.join(f'{name}={getattr(self, name)!r}' for name in shown)})"

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(ThreatModel()) | state)

    def __post_init__(self) -> None:
        for name in (*COLUMN_LISTS, "relations"):
            value = getattr(self, name)
            object.__setattr__(self, name, [value] if isinstance(value, str | int) else list(value))
        for name in TABLES:
            require(isinstance(getattr(self, name), Mapping), f"{name} must give a value for each of some columns.")
        for column, amount in self.budgets.items():
            if not (isinstance(amount, Real) and 0 <= amount < math.inf):
                _refuse_a_rule(column, "budgets")
                raise UsageError(f"The budget of {column!r} must be a number, 0 or more, not {amount!r}.")
        for column, ends in self.ranges.items():
            pair = isinstance(ends, tuple | list) and len(ends) == 2
            if not (pair and all(isinstance(end, Real | None) for end in ends)):
                _refuse_a_rule(column, "ranges")
                raise UsageError(f"The range of {column!r} must be [low, high], not {ends!r}.")
            low, high = ends_of(ends)
            require(low <= high, f"The range of {column!r} is empty: {low:g} is above {high:g}.")
        self._check_further_rules()
        for name in ("move_one_hot", "new_categories"):
            require(getattr(self, name) in (True, False), f"{name} is true or false, not {getattr(self, name)!r}.")
        changes = self.category_changes
        require(
            isinstance(changes, Integral) and changes >= 0, f"category_changes must be a whole number, not {changes!r}."
        )

    def _check_further_rules(self) -> None:
        groups = [self.tied] if self.tied and isinstance(next(iter(self.tied)), str | int) else self.tied
        require(
            all(isinstance(group, tuple | list) and len(group) > 1 for group in groups),
            f'tied takes groups of two columns or more, such as [["city", "zip"]]; not {self.tied!r}.',
        )
        object.__setattr__(self, "tied", [list(group) for group in groups])
        for table, valid, form in (
            ("derived", lambda text: isinstance(text, str), "a formula in quotes"),
            ("decimals", lambda places: isinstance(places, Integral) and 0 <= int(places) <= 9, "from 0 to 9"),
            ("values", _are_numbers, "a list of numbers"),
        ):
            for column, value in getattr(self, table).items():
                if not valid(value):
                    _refuse_a_rule(column, table)
                    raise UsageError(f"Under {table}, {column!r} must be {form}, not {value!r}.")

    @classmethod
    def read(cls, path: str | PathLike[str]) -> "ThreatModel":
        """From a TOML file whose keys are this class's arguments."""
        require(Path(path).is_file(), f"There is no threat model file {path}. Check the path.")
        try:
            values = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
        except (tomllib.TOMLDecodeError, UnicodeError) as error:
            raise UsageError(f"{path} is not valid TOML in UTF-8: {first_line(error)}.") from error
        require(values, f"{path} has no rules. Write some, or leave it out for the default threat model.")
        known = [option.name for option in fields(cls)]
        for key in values:
            if key.replace("-", "_") not in known:
                raise unknown(f"key in {path}", key, known)
        return cls(**{key.replace("-", "_"): value for key, value in values.items()})

    def plus(self, **more: Any) -> "ThreatModel":
        """With further rules. Lists and tables are extended, and None adds nothing."""
        given = ThreatModel(**{name: value for name, value in more.items() if value is not None})
        changes = {name: getattr(given, name) for name, value in more.items() if value is not None}
        for name, value in changes.items():
            if isinstance(value, list):
                changes[name] = [*getattr(self, name), *value]
            elif isinstance(value, Mapping):
                changes[name] = {**getattr(self, name), **value}
        return replace(self, **changes)

    def to_dict(self) -> dict[str, Any]:
        """The rules that differ from the default."""
        plain = ThreatModel()
        return {f.name: getattr(self, f.name) for f in fields(self) if getattr(self, f.name) != getattr(plain, f.name)}

    @staticmethod
    def pair_in(relation: str, columns: Sequence[str] | None = None) -> tuple[str, str] | None:
        """(smaller, larger), if the relation only compares two of these columns. Their names then need no quotes."""
        parts = [part.strip() for part in re.split(r"(<=|>=)", str(relation))]
        if len(parts) != 3 or not (columns is None or {*map(simplified, parts[::2])} <= {*map(simplified, columns)}):
            return None
        return (parts[0], parts[2]) if parts[1] == "<=" else (parts[2], parts[0])

    def pairs(self, columns: Sequence[str] | None = None) -> list[tuple[str, str]]:
        """Each relation that only compares two columns, as (smaller, larger)."""
        return [pair for relation in self.relations if (pair := self.pair_in(relation, columns))]

    def resolved(self, schema: Schema, classes: Sequence[str], eps: float) -> "ThreatModel":
        """With names as the table has them. An unknown name or a contradiction is an error that names it."""
        numeric = {column.name: column for column in schema.numeric}

        def column(name: Any, role: str) -> str:
            if isinstance(name, Integral) and str(name) not in schema.columns and 0 <= int(name) < len(schema.columns):
                name = schema.columns[int(name)]
            if role in TABLES and simplified(str(name)) not in map(simplified, schema.columns):
                _refuse_a_rule(name, role)
            found = find_column(str(name), schema.columns, f"column in {role}")
            require(
                role in ("immutable", "mutable") or found in (schema.used if role == "tied" else numeric),
                f"{role} names {found!r}, which is not a {'numeric ' * (role != 'tied')}column that the model uses.",
            )
            return found

        def relation_of(text: str) -> str:
            if pair := self.pair_in(text, schema.columns):
                return " <= ".join(column(name, "relations") for name in pair)
            parse_relation(text, schema)
            return text.strip()

        lists = {role: sorted({column(name, role) for name in getattr(self, role)}) for role in COLUMN_LISTS}
        threat = ThreatModel(
            **lists,
            budgets={column(name, "budgets"): float(amount) for name, amount in self.budgets.items()},
            ranges={
                column(name, "ranges"): [end if math.isfinite(end) else None for end in ends_of(ends)]
                for name, ends in self.ranges.items()
            },
            category_changes=int(self.category_changes),
            relations=[relation_of(str(relation)) for relation in self.relations],
            derived={column(name, "derived"): text.strip() for name, text in self.derived.items()},
            tied=[[column(name, "tied") for name in group] for group in self.tied],
            values={column(name, "values"): sorted(map(float, each)) for name, each in self.values.items()},
            decimals={column(name, "decimals"): int(places) for name, places in self.decimals.items()},
            attacked_class=None if self.attacked_class is None else _class_named(self.attacked_class, classes),
            move_one_hot=self.move_one_hot,
            new_categories=self.new_categories,
        )
        threat._check(schema, eps)
        return threat

    def attacked_among(self, classes: Sequence[str]) -> int | None:
        """The number of the attacked class, if there is one."""
        return None if self.attacked_class is None else list(classes).index(self.attacked_class)

    def can_move(self, name: str) -> bool:
        """Whether the attacker changes this column directly. A derived one only follows its sources."""
        allowed = name not in self.immutable and (not self.mutable or name in self.mutable)
        return allowed and self.budgets.get(name) != 0 and name not in self.derived

    def _check(self, schema: Schema, eps: float) -> None:
        derived_columns(self.derived, schema)
        own_rules = [*self.immutable, *self.mutable, *self.budgets, *self.values, *self.decimals]
        for name in sorted({*self.derived} & {*own_rules, *(name for group in self.tied for name in group)}):
            raise UsageError(f"{name!r} is derived, so it follows its sources. Give it no other rule but a range.")
        budgeted = [name for name, amount in self.budgets.items() if amount]
        for role, names in (
            ("is mutable", self.mutable), ("has a budget", budgeted),
            ("may only rise", self.increase_only), ("may only fall", self.decrease_only),
        ):  # fmt: skip
            for name in names:
                require(self.can_move(name), f"The threat model contradicts itself: {name!r} {role}, but is immutable.")
        for name in sorted({*self.increase_only} & {*self.decrease_only}):
            raise UsageError(f"The threat model contradicts itself: {name!r} may only rise, and may only fall.")
        spans = {column.name: (column.low, column.high) for column in schema.numeric}
        for name, ends in self.ranges.items():
            (low, high), (least, most) = ends_of(ends), spans[name]
            require(
                low <= most and least <= high,
                f"The range of {name!r} holds no training row: they span {least:g} to {most:g}.",
            )
        for small, large in self.pairs(list(spans)):
            require(small != large, f"The relation {small} <= {large} names one column twice.")
            require(
                spans[small][0] <= spans[large][1],
                f"No training row has {small} <= {large}. Is it the wrong way round?",
            )
        require(
            not self.category_changes or any(self.can_move(column.name) for column in schema.categorical),
            "The threat model contradicts itself: category_changes is set, but no categorical column can change.",
        )
        require(
            self.category_changes or not self.new_categories,
            "The threat model contradicts itself: new_categories is set, but category_changes is 0.",
        )
        for name in sorted({*self.mutable} & {column.name for column in schema.categorical}):
            require(
                self.category_changes or self.move_one_hot,
                f"The threat model contradicts itself: {name!r} is mutable and categorical, but category_changes is 0.",
            )
        require(
            eps > 0 or not (budgeted or self.category_changes),
            "eps=0 switches the attacker off, budgets and category changes too. To hold the other columns still, list "
            "those that can change as mutable.",
        )
        if self.move_one_hot:
            clash = sorted({*self.to_dict()} - {"move_one_hot", "immutable", "mutable", "attacked_class"})
            require(not clash, f"move_one_hot ignores what makes a row valid, so it contradicts {', '.join(clash)}.")


def _refuse_a_rule(name: Any, table: str) -> None:
    """For an entry that cannot be a column's. TOML puts every later line of a file into the table above it."""
    require(
        str(name).replace("-", "_") not in [option.name for option in fields(ThreatModel)],
        f"{name} is a rule, but stands among the columns of {table}. In a TOML file, move it above [{table}].",
    )


def _are_numbers(values: Any) -> bool:
    listed = isinstance(values, tuple | list | range | np.ndarray) and len(values) > 0
    return listed and all(isinstance(value, Real) and math.isfinite(value) for value in values)


def ends_of(ends: Sequence[float | None]) -> tuple[float, float]:
    return -math.inf if ends[0] is None else float(ends[0]), math.inf if ends[1] is None else float(ends[1])


def _class_named(wanted: Any, classes: Sequence[str]) -> str:
    name = label_names(pd.Series([wanted])).iloc[0]
    matches = [each for each in classes if each == name] or [each for each in classes if folded(each) == folded(name)]
    if not matches:
        raise unknown("attacked_class", wanted, classes)
    return matches[0]
