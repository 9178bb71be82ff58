"""The formulas of relations and derived columns. They are parsed, and never run as code."""

import ast
import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sparring.core.errors import UsageError, first_line, require, unknown
from sparring.files.names import find_column, folded
from sparring_tabular.schema import Schema

MAX_LENGTH, MAX_CLAUSES = 4000, 64
OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/"}
RISING = {"log": np.log, "log1p": np.log1p, "exp": np.exp, "sqrt": np.sqrt, "floor": np.floor, "ceil": np.ceil}
FUNCTIONS: dict[str, Any] = RISING | {"abs": np.abs, "min": np.minimum, "max": np.maximum}
ARITHMETIC: dict[str, Any] = FUNCTIONS | {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}
Variable = int | tuple[int, int]
"""A numeric column's position; or a categorical one's with a code, which is 1 where the cell holds that category."""


@dataclass(frozen=True)
class Formula:
    """A number for each row. `kind` is "number", "column", "category", or a name in ARITHMETIC."""

    kind: str
    parts: tuple[Any, ...]

    def __call__(self, numbers: np.ndarray, codes: np.ndarray) -> np.ndarray:
        if self.kind == "number":
            return np.full(len(numbers), self.parts[0])
        if self.kind == "column":
            return numbers[:, self.parts[0]]
        if self.kind == "category":
            return (codes[:, self.parts[0]] == self.parts[1]).astype(float)
        with np.errstate(all="ignore"):
            return ARITHMETIC[self.kind](*(part(numbers, codes) for part in self.parts))

    def columns(self) -> set[int]:
        """The positions of the numeric columns that it reads."""
        inner = (part.columns() for part in self.parts if isinstance(part, Formula))
        return {self.parts[0]} if self.kind == "column" else set().union(*inner)

    def expanded(self, derived: Mapping[int, "Formula"]) -> "Formula":
        """With derived columns replaced by their own formulas."""
        if self.kind == "column" and self.parts[0] in derived:
            return derived[self.parts[0]].expanded(derived)
        return replace(self, parts=tuple(p.expanded(derived) if isinstance(p, Formula) else p for p in self.parts))

    def linear(self) -> tuple[dict[Variable, float], float] | None:
        """Its coefficients and its constant, or None if it is not linear."""
        if self.kind == "number":
            return {}, self.parts[0]
        if self.kind in ("column", "category"):
            return {self.parts[0] if self.kind == "column" else self.parts: 1.0}, 0.0
        first, second = (part.linear() for part in self.parts) if self.kind in OPERATORS.values() else (None, None)
        if first is None or second is None:
            return None
        if self.kind in "+-":
            sign = 1 if self.kind == "+" else -1
            terms = {key: first[0].get(key, 0) + sign * second[0].get(key, 0) for key in first[0] | second[0]}
            return {key: value for key, value in terms.items() if value}, first[1] + sign * second[1]
        if self.kind == "*" and not first[0]:
            first, second = second, first
        if second[0] or (self.kind == "/" and second[1] == 0):
            return None
        factor = second[1] if self.kind == "*" else 1 / second[1]
        return {key: value * factor for key, value in first[0].items() if factor}, first[1] * factor

    def span(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Bounds on its value, where each number lies between `low` and `high`."""
        if self.kind in ("number", "column"):
            return self(low, low), self(high, high)
        spans = [part.span(low, high) for part in self.parts]
        with np.errstate(all="ignore"):
            corners = np.array([ARITHMETIC[self.kind](*corner) for corner in itertools.product(*spans)])
        least, most, crosses_zero = corners.min(0), corners.max(0), (spans[-1][0] <= 0) & (spans[-1][1] >= 0)
        unbounded = np.isnan(least) | (crosses_zero & (self.kind == "/"))
        least = np.where(crosses_zero & (self.kind == "abs"), 0, least)
        return np.where(unbounded, -np.inf, least), np.where(unbounded, np.inf, most)


@dataclass(frozen=True)
class Comparison:
    """`excess` ≤ 0, or if `strict`, below 0."""

    excess: Formula
    strict: bool = False
    equality: bool = False  # One of the two halves of a == b.
    premise: bool = False  # The negation of what stands before =>.


Clause = tuple[Comparison, ...]
"""At least one of these holds."""


class _Parser:
    def __init__(self, text: str, schema: Schema) -> None:
        self.schema, self.quoted = schema, list[str]()
        require(len(text) <= MAX_LENGTH, f"It is longer than {MAX_LENGTH:,} characters.")

        def hide(match: re.Match[str]) -> str:
            self.quoted.append(match[0])
            return f" quoted_{len(self.quoted) - 1}_ "

        self.sides = re.sub(r"""`[^`]*`|"[^"]*"|'[^']*'""", hide, text).split("=>")

    def _word(self, node: ast.AST) -> str | None:
        """A name, or something in quotes with its quotes."""
        if not isinstance(node, ast.Name):
            return None
        return self.quoted[int(match[1])] if (match := re.fullmatch(r"quoted_(\d+)_", node.id)) else node.id

    def _column(self, word: str) -> str:
        hint = "column (backticks quote a name such as `net income`)"
        return find_column(word.strip("`"), self.schema.columns, hint)

    def number(self, node: ast.AST) -> Formula:
        if (word := self._word(node)) is not None:
            require(word[0] not in "'\"", f"{word} is a text. Backticks quote a column's name.")
            names, name = [column.name for column in self.schema.numeric], self._column(word)
            require(name in names, f"{name!r} is not a numeric column that the model uses.")
            return Formula("column", (names.index(name),))
        match node:
            case ast.Constant(value=int() | float() as value) if abs(value) < 1e30:
                return Formula("number", (float(value),))
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=inner):
                return Formula(
                    OPERATORS[ast.Sub if isinstance(sign, ast.USub) else ast.Add], (ZERO, self.number(inner))
                )
            case ast.BinOp(op=operator) if type(operator) in OPERATORS:
                return Formula(OPERATORS[type(operator)], (self.number(node.left), self.number(node.right)))
            case ast.Call(func=ast.Name(id=name), args=args, keywords=[]) if name in FUNCTIONS:
                require(len(args) == FUNCTIONS[name].nin, f"{name} takes {FUNCTIONS[name].nin} argument(s).")
                return Formula(name, tuple(map(self.number, args)))
        raise UsageError(f"A formula takes columns, numbers, + - * /, brackets, and {', '.join(FUNCTIONS)}.")

    def clauses(self, node: ast.AST, negated: bool) -> list[Clause]:
        """A condition as clauses that must all hold."""
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return self.clauses(node.operand, not negated)
        if isinstance(node, ast.BoolOp):
            parts, together = [self.clauses(part, negated) for part in node.values], isinstance(node.op, ast.And)
        elif isinstance(node, ast.Compare):
            pairs = zip(node.ops, itertools.pairwise([node.left, *node.comparators]), strict=True)
            parts, together = [self._compared(type(operator), *sides, negated) for operator, sides in pairs], True
        else:
            raise UsageError("A relation compares, with <=, >=, ==, !=, < or >. An implication reads A => B.")
        return [clause for part in parts for clause in part] if together != negated else either(parts)

    def _compared(self, operator: type, left: ast.AST, right: ast.AST, negated: bool) -> list[Clause]:
        require(operator in OPPOSITES, "A relation compares with <=, >=, ==, !=, < or >.")
        operator, name, text = OPPOSITES[operator] if negated else operator, self._word(left), self._word(right)
        if name and text and text[0] in "'\"" and operator in (ast.Eq, ast.NotEq):
            holds = self._category(self._column(name), text[1:-1])
            return [(Comparison(Formula("-", (Formula("number", (1.0,)), holds)) if operator is ast.Eq else holds),)]
        sides = self.number(left), self.number(right)
        over, under = Formula("-", sides), Formula("-", sides[::-1])
        if operator is ast.Eq:
            return [(Comparison(over, equality=True),), (Comparison(under, equality=True),)]
        if operator is ast.NotEq:
            return [(Comparison(over, strict=True), Comparison(under, strict=True))]
        return [(Comparison(over if operator in (ast.Lt, ast.LtE) else under, operator in (ast.Lt, ast.Gt)),)]

    def _category(self, name: str, value: str) -> Formula:
        names = [column.name for column in self.schema.categorical]
        require(name in names, f"{name!r} is compared with a text, but is not a categorical column.")
        categories = self.schema.categorical[names.index(name)].categories
        if folded(value) not in map(folded, categories):
            raise unknown(f"category of {name}", value, categories)
        return Formula("category", (names.index(name), [*map(folded, categories)].index(folded(value))))


ZERO = Formula("number", (0.0,))
OPPOSITES: dict[type, type] = {ast.Lt: ast.GtE, ast.LtE: ast.Gt, ast.Eq: ast.NotEq}
OPPOSITES |= {opposite: operator for operator, opposite in OPPOSITES.items()}


def either(parts: list[list[Clause]]) -> list[Clause]:
    require(np.prod([float(len(part)) for part in parts]) <= MAX_CLAUSES, "It has too many cases: split it up.")
    return [tuple(itertools.chain(*choice)) for choice in itertools.product(*parts)]


def _parsed(text: str, schema: Schema, relation: bool) -> Any:
    try:
        parser = _Parser(str(text), schema)
        *premise, main = (ast.parse(" ".join(side.split()), mode="eval").body for side in parser.sides)
        require(len(premise) <= relation, "It has one => too many.")
        if not relation:
            return parser.number(main)
        unless = [
            [tuple(replace(each, premise=True) for each in clause) for clause in parser.clauses(node, True)]
            for node in premise
        ]
        return either([*unless, parser.clauses(main, False)])
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        cause = error if isinstance(error, UsageError) else f"It cannot be parsed ({first_line(error).split(' (')[0]})."
        example = "cards + 2 * loans <= accounts" if relation else "loan / `net income`"
        raise UsageError(f"In the formula {text!r}: {cause} An example: {example}") from None


def parse_formula(text: str, schema: Schema) -> Formula:
    return _parsed(text, schema, relation=False)


def parse_relation(text: str, schema: Schema) -> list[Clause]:
    return _parsed(text, schema, relation=True)


def derived_columns(formulas: Mapping[str, str], schema: Schema) -> dict[int, Formula]:
    """By position, in an order in which each can be computed."""
    names = [column.name for column in schema.numeric]
    waiting = {names.index(name): parse_formula(text, schema) for name, text in formulas.items()}
    ordered: dict[int, Formula] = {}
    while waiting:
        ready = [at for at, formula in waiting.items() if not formula.columns() & {*waiting}]
        require(ready, f"The derived column {names[min(waiting)]!r} is computed from itself, or from one that is.")
        ordered |= {at: waiting.pop(at) for at in ready}
    return ordered
