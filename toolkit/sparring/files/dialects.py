"""A text file's separator and quotation mark.

The separator is the one that gives most rows one width. Where several quotation marks could fit, CleverCSV's score of
the rows' patterns decides (van den Burg, Nazábal and Sutton, 2019). It does not choose the separator, since it favours
more columns, and so splits `Smith, J.;1,365,000` at the commas.
"""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

SEPARATORS = "\t;|,"  # A tie goes to the first: commas also occur inside numbers.
DOUBLE_QUOTE = '"'
SINGLE_QUOTE = "'"
NO_QUOTE = ""


@dataclass(frozen=True)
class Dialect:
    separator: str
    quote: str

    def records(self, lines: Iterable[str]) -> Iterator[tuple[int, list[str], list[str]]]:
        """Each record's first line number, its cells, and the lines that it came from."""
        source: list[str] = []

        def kept() -> Iterator[str]:
            for line in lines:
                source.append(line)
                yield line

        if self.quote:
            parser = csv.reader(kept(), delimiter=self.separator, quotechar=self.quote)
        else:
            parser = csv.reader(kept(), delimiter=self.separator, quoting=csv.QUOTE_NONE)
        for cells in parser:
            yield parser.line_num - len(source) + 1, cells, source
            source = []

    def is_well_quoted(self, lines: list[str]) -> bool:
        """Whether each cell that opens with a quotation mark also ends with one."""
        try:
            return bool(list(csv.reader(lines, delimiter=self.separator, quotechar=self.quote, strict=True)))
        except csv.Error:
            return False


def dialect_of(head: list[str], separator: str | None) -> Dialect:
    """That of a file which begins with these lines. `separator` is the user's, if they gave one."""
    if separator is not None:
        return _with_quote(head, separator)
    present = [_with_quote(head, each) for each in SEPARATORS if any(each in line for line in head)]
    regular_rows = {dialect: _regular_rows(head, dialect) for dialect in present}
    if not any(regular_rows.values()):
        return Dialect(",", DOUBLE_QUOTE)
    return max(regular_rows, key=regular_rows.__getitem__)


def _with_quote(head: list[str], separator: str) -> Dialect:
    """Double quotes enclose cells, except that between tabs they are often part of the text.

    Single quotes are part of the text, unless the rows have one width only where those enclose cells.
    """
    double = Dialect(separator, DOUBLE_QUOTE)
    bare = Dialect(separator, NO_QUOTE)
    single = Dialect(separator, SINGLE_QUOTE)
    if separator != "\t":
        possible = [double]
    elif not _fits(head, double):
        possible = [bare]
    elif _widths(head, double).total() < len(head) == _regular_rows(head, bare):
        possible = [double, bare]
    else:
        possible = [double]
    opens_cells = any(line.startswith(SINGLE_QUOTE) or separator + SINGLE_QUOTE in line for line in head)
    if opens_cells and not _is_regular(head, possible[-1]) and _is_regular(head, single) and _fits(head, single):
        possible.append(single)
    return possible[0] if len(possible) == 1 else _most_consistent(head, possible)


def _widths(head: list[str], dialect: Dialect) -> Counter[int]:
    return Counter(len(cells) for _, cells, _ in dialect.records(head))


def _regular_rows(head: list[str], dialect: Dialect) -> int:
    """How many rows have the commonest number of cells, if that is two or more."""
    width, rows = _widths(head, dialect).most_common(1)[0]
    return rows if width > 1 else 0


def _is_regular(head: list[str], dialect: Dialect) -> bool:
    return len(_widths(head, dialect)) == 1


def _fits(head: list[str], dialect: Dialect) -> bool:
    *whole, _ = dialect.records(head)  # The last may go on below these lines.
    return all(dialect.is_well_quoted(source) for _, _, source in whole)


def _most_consistent(head: list[str], dialects: list[Dialect]) -> Dialect:
    from clevercsv.detect_pattern import pattern_score
    from clevercsv.dialect import SimpleDialect

    sample = "".join(head)
    return max(dialects, key=lambda each: pattern_score(sample, SimpleDialect(each.separator, each.quote, "")))
