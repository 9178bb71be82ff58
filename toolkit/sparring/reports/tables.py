"""A comparison's table for a paper: Markdown, CSV or LaTeX. Users' names stay text in each."""

import re
from collections.abc import Sequence
from pathlib import Path

from sparring.storage.ownership import TEX_MARK, check_replaceable, is_table
from sparring.storage.writing import write_text

SUFFIXES = (".md", ".csv", ".tex")
TEX = {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": "$<$", ">": "$>$",
    "|": "$|$", "[": "{[}", "*": "{*}", "±": r"$\pm$", "−": "$-$", "ε": r"$\varepsilon$", "∞": r"$_\infty$", "\n": " ",
    "\r": " ",
} | {sign: "\\" + sign for sign in "&%$#_{}"}  # fmt: skip


def markdown_row(cells: Sequence[object]) -> str:
    escaped = (re.sub(r"([\\|`*_<>\[\]&~$])", r"\\\1", " ".join(str(cell).split())) for cell in cells)
    return f"| {' | '.join(escaped)} |"


def write_table(path: Path, columns: list[str], rows: list[list[str]], warnings: Sequence[str]) -> None:
    """`warnings` say why the rows may not be comparable. Each format carries them in its own way."""
    check_replaceable(path, is_table(path), "an earlier table")
    if path.suffix.lower() == ".csv":
        import pandas as pd

        from sparring.files.predictions import write_csv

        table = pd.DataFrame(rows, columns=columns)
        for name in (name for name in columns[4:-1] if table[name].str.contains("±").any()):
            mean, deviation = (table[name].str.partition(" ± ")[part] for part in (0, 2))
            table[name] = mean
            table.insert(table.columns.get_loc(name) + 1, f"{name}, standard deviation", deviation)
        table["Warnings"] = [
            ", ".join(filter(None, [codes, "not-comparable" * bool(warnings)])) for codes in table["Warnings"]
        ]
        return write_csv(table, path)
    if path.suffix.lower() == ".md":
        lines = [markdown_row(row) for row in (columns, ["---"] * len(columns), *rows)]
        lines += [f"\n> {markdown_row([warning])[2:-2]}" for warning in warnings]
    else:
        head, *body = (
            " & ".join("".join(TEX.get(sign, sign) for sign in cell) for cell in row) + r" \\"
            for row in (columns, *rows)
        )
        lines = [TEX_MARK, *(f"% {' '.join(warning.split())}" for warning in warnings)]
        lines += [
            rf"\begin{{tabular}}{{lll{'r' * (len(columns) - 4)}l}}",
            r"\hline",
            head,
            r"\hline",
            *body,
            r"\hline",
            r"\end{tabular}",
        ]
    return write_text(path, "\n".join(lines) + "\n")
