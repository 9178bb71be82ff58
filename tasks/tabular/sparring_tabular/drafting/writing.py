"""A draft as a commented TOML file."""

import math
import re
import textwrap

from sparring_tabular.constraints.description import listed
from sparring_tabular.drafting.columns import NumberColumn
from sparring_tabular.drafting.derivations import Fit, quoted
from sparring_tabular.drafting.draft import MOST_COMPARED, Draft

WIDTH = 100
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


def as_toml(draft: Draft) -> str:
    """Plain keys come first, as TOML puts every later line into the table above it."""
    parts = [_opening, _choices, _integers, _tied, _ranges, _decimals, _values, _derived]
    return "\n\n".join("\n".join(lines) for part in parts if (lines := part(draft))) + "\n"


def summary(draft: Draft) -> str:
    free = draft.free_numbers
    counts = {
        "range(s)": sum(map(_has_an_end, free)),
        "whole number(s)": sum(column.is_whole for column in free),
        "column(s) with fixed decimals": sum(column.decimals is not None for column in free),
        "list(s) of values": sum(column.only_values is not None for column in free),
        "tie(s)": len(draft.tied),
        "derived column(s)": len(draft.derived),
    }
    return ", ".join(f"{count:,} {what}" for what, count in counts.items() if count) or "the rows show no rule"


def _opening(draft: Draft) -> list[str]:
    lines = _comment(
        f"A threat model, drafted from the {draft.rows:,} rows of {draft.source}. Every one of them keeps these rules. "
        "A rule makes the attacker weaker, and the model look safer: delete any that only happens to hold in these "
        "rows."
    )
    if unused := [name for name in draft.schema.columns if name not in draft.schema.used]:
        lines += _comment(f"Not looked at: {listed(unused)}.")
    if draft.is_too_wide_to_compare:
        lines += _comment(f"Ties and formulas were looked for in the first {MOST_COMPARED} numbers and categories.")
    return lines


def _choices(draft: Draft) -> list[str]:
    """What no data can show, as examples in the table's own names."""
    numbers = [column.name for column in draft.free_numbers if len(column.distinct) > 2]
    lines = _comment(
        "The rows cannot show what an attacker controls, so say it here. As it stands, every number moves by --eps "
        "standard deviations, and no category changes."
    )
    lines += ["immutable = []  # Columns that the attacker cannot change."]
    lines += [f"# attacked_class = {_text(draft.rare_class)}  # The only class whose rows are attacked."]
    if numbers:
        key = _key(numbers[-1])
        lines += [
            f'# budgets = {{ {key} = "10%" }}  # Or 50, in its own units; or [-2, 10], for down and up.',
            f"# prices = {{ {key} = 0.5 }}  # The cost of one unit, or of another category. Only these then move.",
            "# spend = 60  # The most that the attacker pays for a row.",
        ]
    lines += ["# max_changes = 2  # The most cells of a row that change."]
    if draft.schema.categorical:
        lines += ["# category_changes = 1  # The most categorical cells of a row that change."]
    quotable = [name for name in numbers if "`" not in name]
    if len(quotable) > 1:
        example = _text(f"{quoted(quotable[0])} <= {quoted(quotable[1])}")
        lines += [f"# relations = [{example}]  # Only an example of the form: none was looked for."]
    return lines


def _integers(draft: Draft) -> list[str]:
    names = [_text(column.name) for column in draft.free_numbers if column.is_whole]
    if not names:
        return []
    heading = _comment(
        "Whole numbers. One whose budget is below 1 cannot move. If one is a code, as a postcode is, draft again with "
        "--categorical."
    )
    return [*heading, "integers = [", *(f"    {name}," for name in names), "]"]


def _tied(draft: Draft) -> list[str]:
    if not draft.tied:
        return []
    heading = _comment(
        "In each group one column settles the others, so the attacker keeps to combinations that have been seen. "
        "Check that no other combination could be sent, and that the reference rows hold them all. A column that "
        "cannot move holds the rest of its group back."
    )
    return [*heading, "tied = [", *(f"    [{', '.join(map(_text, group))}]," for group in draft.tied), "]"]


def _has_an_end(column: NumberColumn) -> bool:
    return any(map(math.isfinite, column.range))


def _ranges(draft: Draft) -> list[str]:
    lines = []
    for column in draft.free_numbers:
        seen = [_number(column.distinct[0]), _number(column.distinct[-1])]
        if _has_an_end(column):
            ends = ", ".join(map(_number, column.range))
            lines.append(f"{_key(column.name)} = [{ends}]  # Seen: {' to '.join(seen)}.")
        else:
            lines.append(f"# {_key(column.name)} = [{', '.join(seen)}]  # Only the furthest that was seen.")
    return _table(
        "ranges",
        "An end is given where rows pile up at it, where nothing is negative, or where a column looks like a share. "
        "Check that each is a true limit, and put any that you know in place of inf.",
        lines,
    )


def _decimals(draft: Draft) -> list[str]:
    lines = [f"{_key(each.name)} = {each.decimals}" for each in draft.free_numbers if each.decimals is not None]
    return _table("decimals", "2 is cents. Delete one that was only rounded when this file was saved.", lines)


def _values(draft: Draft) -> list[str]:
    lines = [
        f"{_key(column.name)} = [{', '.join(map(_number, values))}]"
        for column in draft.free_numbers
        if (values := column.only_values) is not None
    ]
    return _table("values", "The only values that the rows have. Check that no other is accepted.", lines)


def _derived(draft: Draft) -> list[str]:
    lines = []
    for each in draft.derivations:
        line = f"{_key(draft.numbers[each.target].name)} = {_text(each.text)}"
        lines.append(f"# {line}  # It holds only to the last digit." if each.fit is Fit.NEARLY else line)
    return _table(
        "derived",
        "These follow their sources, and never move by themselves. Check that your system computes each, and which "
        "way round. One that the attacker types in does not belong here.",
        lines,
    )


def _table(name: str, advice: str, lines: list[str]) -> list[str]:
    return [*_comment(advice), f"[{name}]", *lines] if lines else []


def _comment(text: str) -> list[str]:
    lines = textwrap.wrap(UNPRINTABLE.sub(" ", text), WIDTH, break_on_hyphens=False)
    return [f"# {line}" for line in lines]


def _text(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", escaped) + '"'


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _text(name)


def _number(value: float) -> str:
    """With every digit, so that no row falls outside."""
    return str(int(value)) if float(value).is_integer() and abs(value) < 2**53 else repr(float(value))
