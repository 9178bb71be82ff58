"""A comparison's table for a paper: Markdown, CSV or LaTeX. Users' names stay text in each."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from anyascii import anyascii

from sparring.files.predictions import csv_content
from sparring.storage.ownership import TABLE

NAMING_COLUMNS = 4  # Run, method, budget and seeds come before the figures, and the warnings after them.
TEX = {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": "$<$", ">": "$>$",
    "|": "$|$", "[": "{[}", "*": "{*}", "±": r"$\pm$", "−": "$-$", "ε": r"$\varepsilon$", "∞": r"$_\infty$", "\n": " ",
    "\r": " ", "ß": r"\ss{}", "ø": r"\o{}", "Ø": r"\O{}", "ł": r"\l{}", "Ł": r"\L{}", "æ": r"\ae{}", "Æ": r"\AE{}",
} | {sign: "\\" + sign for sign in "&%$#_{}"}  # fmt: skip
# The combining accents that LaTeX's default fonts have, and their commands.
TEX_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)

Rows = Sequence[Sequence[str]]


def markdown_row(cells: Sequence[object]) -> str:
    return f"| {' | '.join(map(_markdown_text, cells))} |"


def _markdown_text(text: object) -> str:
    return re.sub(r"([\\|`*_<>\[\]&~$])", r"\\\1", " ".join(str(text).split()))


def _markdown(columns: Sequence[str], rows: Rows, warnings: Sequence[str]) -> bytes:
    lines = [markdown_row(row) for row in (columns, ["---"] * len(columns), *rows)]
    lines += [f"\n> {_markdown_text(warning)}" for warning in warnings]
    return ("\n".join(lines) + "\n").encode(errors="backslashreplace")


def _csv(columns: Sequence[str], rows: Rows, warnings: Sequence[str]) -> bytes:
    """A mean and its standard deviation get a column each."""
    table = pd.DataFrame(rows, columns=columns)
    for name in columns[NAMING_COLUMNS:-1]:
        if table[name].str.contains("±").any():
            parts = table[name].str.partition(" ± ")
            table[name] = parts[0]
            table.insert(table.columns.get_loc(name) + 1, f"{name}, standard deviation", parts[2])
    if warnings:
        table["Warnings"] = [f"{codes}, not-comparable" if codes else "not-comparable" for codes in table["Warnings"]]
    return csv_content(table)


def _tex_text(text: str) -> str:
    """In ASCII, which compiles with no package. A script that LaTeX's default fonts lack becomes Latin letters."""
    return "".join(map(_tex_sign, unicodedata.normalize("NFC", text)))


def _tex_sign(sign: str) -> str:
    if sign in TEX:
        return TEX[sign]
    letter, *accents = list(unicodedata.normalize("NFD", sign))
    if letter.isascii() and letter.isalpha() and len(accents) == 1 and accents[0] in TEX_ACCENTS:
        return f"\\{TEX_ACCENTS[accents[0]]}{{{letter}}}"
    return "".join(TEX.get(plain, plain) for plain in anyascii(sign) if plain.isprintable())


def _tex(columns: Sequence[str], rows: Rows, warnings: Sequence[str]) -> bytes:
    head, *body = (" & ".join(map(_tex_text, row)) + r" \\" for row in (columns, *rows))
    lines = [
        "% A table from Sparring",
        *(f"% {' '.join(anyascii(warning).split())}" for warning in warnings),
        rf"\begin{{tabular}}{{lll{'r' * (len(columns) - NAMING_COLUMNS)}l}}",
        r"\hline",
        head,
        r"\hline",
        *body,
        r"\hline",
        r"\end{tabular}",
    ]
    return ("\n".join(lines) + "\n").encode()


FORMATS = {".md": _markdown, ".csv": _csv, ".tex": _tex}


def write_table(path: Path, columns: Sequence[str], rows: Rows, warnings: Sequence[str]) -> None:
    """`warnings` say why the rows may not be comparable. Each format carries them in its own way."""
    TABLE.write({path: FORMATS[path.suffix.lower()](columns, rows, warnings)})
