"""Cells of a CSV file that stay text in a spreadsheet."""

import re

FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")


def inert(cell: object) -> object:
    """A leading apostrophe makes a spreadsheet show the text, where it would otherwise run it."""
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) and not NUMBER.fullmatch(cell) else cell


def as_it_was(cell: str) -> str:
    """The inverse of `inert`."""
    return cell[1:] if inert(cell[1:]) == cell and cell else cell
