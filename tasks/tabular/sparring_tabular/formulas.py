"""The formulas of relations and derived columns. They are parsed, and never run as code."""

import ast
import itertools
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

import numpy as np

from sparring.core.errors import UsageError, first_line, require, unknown
from sparring.files.names import find_column, folded
from sparring_tabular.schema import Schema

MAX_LENGTH = 20_000
MAX_CLAUSES = 64
OPERATORS: dict[type, np.ufunc] = {ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide}
FUNCTIONS: dict[str, np.ufunc] = {
    "log": np.log, "log1p": np.log1p, "exp": np.exp, "sqrt": np.sqrt, "floor": np.floor, "ceil": np.ceil,
    "abs": np.abs, "min": np.minimum, "max": np.maximum,
}  # fmt: skip
OPPOSITES: dict[type, type] = {
    ast.Lt: ast.GtE, ast.GtE: ast.Lt, ast.LtE: ast.Gt, ast.Gt: ast.LtE, ast.Eq: ast.NotEq, ast.NotEq: ast.Eq,
}  # fmt: skip


class Span(NamedTuple):
    """The least and the greatest of some values. NaN stands for a blank."""

    low: np.ndarray
    high: np.ndarray

    def moves(self, numbers: np.ndarray) -> np.ndarray:
        """Which of these cells can change: those with room, and blanks that can be filled."""
        return (self.low < self.high) | (np.isnan(numbers) & ~np.isnan(self.low))


@dataclass(frozen=True)
class Linear:
    """The sum of some cells, each times its factor, plus a constant."""

    factors: Mapping["NumberCell | HasCategory", float]
    constant: float = 0.0

    def times(self, scale: float) -> "Linear":
        factors = {cell: factor * scale for cell, factor in self.factors.items() if scale}
        return Linear(factors, self.constant * scale)

    def plus(self, other: "Linear") -> "Linear":
        factors = dict(self.factors)
        for cell, factor in other.factors.items():
            factors[cell] = factors.get(cell, 0.0) + factor
            if not factors[cell]:
                del factors[cell]
        return Linear(factors, self.constant + other.constant)


class Formula(ABC):
    """A number for each row."""

    columns: frozenset[int] = frozenset()
    """The positions of the numeric columns that it reads."""
    linear: Linear | None
    """Its factors, or None if it is not linear."""

    @abstractmethod
    def __call__(self, numbers: np.ndarray, codes: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def span(self, cells: Span) -> Span:
        """Bounds on its value, where each number lies within `cells`."""


@dataclass(frozen=True)
class Constant(Formula):
    value: float

    def __call__(self, numbers: np.ndarray, codes: np.ndarray) -> np.ndarray:
        return np.full(len(numbers), self.value)

    def span(self, cells: Span) -> Span:
        values = np.full(len(cells.low), self.value)
        return Span(values, values)

    @cached_property
    def linear(self) -> Linear:  # type: ignore[override]
        return Linear({}, self.value)


@dataclass(frozen=True)
class NumberCell(Formula):
    at: int

    def __call__(self, numbers: np.ndarray, codes: np.ndarray) -> np.ndarray:
        return numbers[:, self.at]

    def span(self, cells: Span) -> Span:
        return Span(cells.low[:, self.at], cells.high[:, self.at])

    @cached_property
    def columns(self) -> frozenset[int]:  # type: ignore[override]
        return frozenset({self.at})

    @cached_property
    def linear(self) -> Linear:  # type: ignore[override]
        return Linear({self: 1.0})


@dataclass(frozen=True)
class HasCategory(Formula):
    """1 where the categorical column at `block` holds that code, and otherwise 0."""

    block: int
    code: int

    def __call__(self, numbers: np.ndarray, codes: np.ndarray) -> np.ndarray:
        return (codes[:, self.block] == self.code).astype(float)

    def span(self, cells: Span) -> Span:
        return Span(np.zeros(len(cells.low)), np.ones(len(cells.low)))

    @cached_property
    def linear(self) -> Linear:  # type: ignore[override]
        return Linear({self: 1.0})


class Operation(NamedTuple):
    """A function of the value so far, and of a second operand if it takes one."""

    function: np.ufunc
    operand: Formula | None = None


@dataclass(frozen=True)
class Chain(Formula):
    """Operations from left to right. A long sum is one flat chain, so its length costs no recursion."""

    first: Formula
    operations: Sequence[Operation]

    def __call__(self, numbers: np.ndarray, codes: np.ndarray) -> np.ndarray:
        value = self.first(numbers, codes)
        with np.errstate(all="ignore"):
            for function, operand in self.operations:
                value = function(value) if operand is None else function(value, operand(numbers, codes))
        return value

    def span(self, cells: Span) -> Span:
        span = self.first.span(cells)
        for function, operand in self.operations:
            span = _span_of(function, [span] if operand is None else [span, operand.span(cells)])
        return span

    @cached_property
    def columns(self) -> frozenset[int]:  # type: ignore[override]
        return self.first.columns.union(*(operand.columns for _, operand in self.operations if operand is not None))

    @cached_property
    def linear(self) -> Linear | None:  # type: ignore[override]
        form = self.first.linear
        for function, operand in self.operations:
            if form is None or operand is None or operand.linear is None:
                return None
            form = _linear_of(function, form, operand.linear)
        return form


def _span_of(function: np.ufunc, operands: list[Span]) -> Span:
    """Every function here has its extremes at the corners, except for `abs` and a division, around zero."""
    with np.errstate(all="ignore"):
        corners = np.array([function(*corner) for corner in itertools.product(*operands)])
    least = corners.min(0)
    crosses_zero = (operands[-1].low <= 0) & (operands[-1].high >= 0)
    unbounded = np.isnan(least) | (crosses_zero & (function is np.divide))
    if function is np.abs:
        least = np.where(crosses_zero, 0, least)
    return Span(np.where(unbounded, -np.inf, least), np.where(unbounded, np.inf, corners.max(0)))


def _linear_of(function: np.ufunc, left: Linear, right: Linear) -> Linear | None:
    if function is np.add:
        return left.plus(right)
    if function is np.subtract:
        return left.plus(right.times(-1))
    if function is np.multiply and not left.factors:
        return right.times(left.constant)
    if function is np.multiply and not right.factors:
        return left.times(right.constant)
    if function is np.divide and not right.factors and right.constant:
        return left.times(1 / right.constant)
    return None


@dataclass(frozen=True)
class Comparison:
    """`left` ≤ `right`, or if `strict`, below it."""

    left: Formula
    right: Formula
    strict: bool = False
    equality: bool = False  # One of the two halves of a == b.
    premise: bool = False  # The negation of what stands before =>.

    @cached_property
    def excess(self) -> Formula:
        return Chain(self.left, [Operation(np.subtract, self.right)])

    @property
    def has_arithmetic(self) -> bool:
        return isinstance(self.left, Chain) or isinstance(self.right, Chain)


Clause = tuple[Comparison, ...]
"""At least one of these holds."""


class _Parser:
    def __init__(self, text: str, schema: Schema) -> None:
        require(len(text) <= MAX_LENGTH, f"It is longer than {MAX_LENGTH:,} characters.")
        self.schema = schema
        self.positions = {column.name: at for at, column in enumerate(schema.numeric)}
        self.quoted: list[str] = []
        plain = re.sub(r"""`[^`]*`|"[^"]*"|'[^']*'""", self._hide, text)
        self.sides = [ast.parse(" ".join(side.split()), mode="eval").body for side in plain.split("=>")]

    def _hide(self, match: re.Match[str]) -> str:
        self.quoted.append(match[0])
        return f" quoted_{len(self.quoted) - 1}_ "

    def _word(self, node: ast.AST) -> str | None:
        """A name, or something in quotes with its quotes."""
        if not isinstance(node, ast.Name):
            return None
        hidden = re.fullmatch(r"quoted_(\d+)_", node.id)
        return self.quoted[int(hidden[1])] if hidden else node.id

    def _column(self, word: str) -> str:
        hint = "column (backticks quote a name such as `net income`)"
        return find_column(word.strip("`"), self.schema.columns, hint)

    def number(self, node: ast.AST) -> Formula:
        operations = []
        while isinstance(node, ast.BinOp) and type(node.op) in OPERATORS:
            operations.append(Operation(OPERATORS[type(node.op)], self.number(node.right)))
            node = node.left
        first = self._operand(node)
        return Chain(first, operations[::-1]) if operations else first

    def _operand(self, node: ast.AST) -> Formula:
        if (word := self._word(node)) is not None:
            require(word[0] not in "'\"", f"{word} is a text. Backticks quote a column's name.")
            name = self._column(word)
            require(
                name in self.schema.used,
                f"The model does not read {name!r}, or it holds only dates or blanks. Give reference rows with numbers "
                "in it; or delete this rule, and say how far each of its other columns moves.",
            )
            require(name in self.positions, f"{name!r} is not a numeric column that the model uses.")
            return NumberCell(self.positions[name])
        match node:
            case ast.Constant(value=int() | float() as value) if abs(value) < 1e30:
                return Constant(float(value))
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=inner):
                function = np.subtract if isinstance(sign, ast.USub) else np.add
                return Chain(Constant(0.0), [Operation(function, self.number(inner))])
            case ast.Call(func=ast.Name(id=name), args=args, keywords=[]) if name in FUNCTIONS:
                require(len(args) == FUNCTIONS[name].nin, f"{name} takes {FUNCTIONS[name].nin} argument(s).")
                first, *second = map(self.number, args)
                return Chain(first, [Operation(FUNCTIONS[name], *second)])
        raise UsageError(f"A formula takes columns, numbers, + - * /, brackets, and {', '.join(FUNCTIONS)}.")

    def clauses(self, node: ast.AST, negated: bool) -> list[Clause]:
        """A condition as clauses that must all hold."""
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return self.clauses(node.operand, not negated)
        if isinstance(node, ast.BoolOp):
            parts = [self.clauses(part, negated) for part in node.values]
            all_hold = isinstance(node.op, ast.And)
        elif isinstance(node, ast.Compare):
            pairs = zip(node.ops, itertools.pairwise([node.left, *node.comparators]), strict=True)
            parts = [self._compared(type(operator), *sides, negated) for operator, sides in pairs]
            all_hold = True
        else:
            raise UsageError("A relation compares, with <=, >=, ==, !=, < or >. An implication reads A => B.")
        return list(itertools.chain(*parts)) if all_hold != negated else _either(parts)

    def _compared(self, operator: type, left_node: ast.AST, right_node: ast.AST, negated: bool) -> list[Clause]:
        require(operator in OPPOSITES, "A relation compares with <=, >=, ==, !=, < or >.")
        operator = OPPOSITES[operator] if negated else operator
        name = self._word(left_node)
        text = self._word(right_node)
        if name and text and text[0] in "'\"" and operator in (ast.Eq, ast.NotEq):
            holds = self._category(self._column(name), text[1:-1])
            return [(Comparison(Constant(1.0), holds) if operator is ast.Eq else Comparison(holds, Constant(0.0)),)]
        left = self.number(left_node)
        right = self.number(right_node)
        if operator is ast.Eq:
            return [(Comparison(left, right, equality=True),), (Comparison(right, left, equality=True),)]
        if operator is ast.NotEq:
            return [(Comparison(left, right, strict=True), Comparison(right, left, strict=True))]
        strict = operator in (ast.Lt, ast.Gt)
        return [
            (Comparison(left, right, strict) if operator in (ast.Lt, ast.LtE) else Comparison(right, left, strict),)
        ]

    def _category(self, name: str, value: str) -> Formula:
        names = [column.name for column in self.schema.categorical]
        require(name in names, f"{name!r} is compared with a text, but is not a categorical column.")
        block = names.index(name)
        categories = self.schema.categorical[block].categories
        if value in categories:
            return HasCategory(block, categories.index(value))
        spellings = [folded(category) for category in categories]
        if folded(value) not in spellings:
            raise unknown(f"category of {name}", value, categories)
        return HasCategory(block, spellings.index(folded(value)))


def _either(parts: list[list[Clause]]) -> list[Clause]:
    require(math.prod(map(len, parts)) <= MAX_CLAUSES, "It has too many cases: split it up.")
    return [tuple(itertools.chain(*choice)) for choice in itertools.product(*parts)]


@contextmanager
def _quoting(text: str, example: str) -> Iterator[None]:
    """An error quotes the formula."""
    try:
        yield
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        cause = error if isinstance(error, UsageError) else f"It cannot be parsed ({first_line(error).split(' (')[0]})."
        raise UsageError(f"In the formula {text!r}: {cause} An example: {example}") from None


def parse_formula(text: str, schema: Schema) -> Formula:
    with _quoting(text, "loan / `net income`"):
        parser = _Parser(text, schema)
        require(len(parser.sides) == 1, "It has one => too many.")
        return parser.number(parser.sides[0])


def parse_relation(text: str, schema: Schema) -> list[Clause]:
    with _quoting(text, "cards + 2 * loans <= accounts"):
        parser = _Parser(text, schema)
        *premises, conclusion = parser.sides
        require(len(premises) <= 1, "It has one => too many.")
        if not premises:
            return parser.clauses(conclusion, negated=False)
        negation = parser.clauses(premises[0], negated=True)
        unless = [tuple(replace(each, premise=True) for each in clause) for clause in negation]
        return _either([unless, parser.clauses(conclusion, negated=False)])


def derived_columns(texts: Mapping[str, str], schema: Schema) -> dict[int, Formula]:
    """By position, in an order in which each can be computed."""
    names = [column.name for column in schema.numeric]
    formulas = {names.index(name): parse_formula(text, schema) for name, text in texts.items()}
    sources = {at: formula.columns & formulas.keys() for at, formula in formulas.items()}
    try:
        return {at: formulas[at] for at in TopologicalSorter(sources).static_order()}
    except CycleError as error:
        name = names[min(error.args[1])]
        raise UsageError(f"The derived column {name!r} is computed from itself, or from one that is.") from None
