"""The threat model that a command line describes."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from sparring.core.errors import UsageError
from sparring_tabular.budget_forms import StatedBudget
from sparring_tabular.settings import TableSettings
from sparring_tabular.threat import SEEN, Range, ThreatModel


class _Form(NamedTuple):
    """How a flag writes a value for each of some columns."""

    parse: Callable[[str], object]
    example: str


def _range(text: str) -> Range:
    if text.strip() == SEEN:
        return SEEN
    low, high = text.split(":")
    return [float(end) if end.strip() else None for end in (low, high)]


def _budget(text: str) -> StatedBudget:
    ends = [end.strip() if "%" in end else float(end) for end in re.split("[:,]", text.strip("[] "))]
    return ends[0] if len(ends) == 1 else ends


def _values(text: str) -> list[float]:
    return [float(value) for value in text.split(",")]


FORMS = {
    "budgets": _Form(_budget, "COLUMN=AMOUNT, such as amount=50, amount=10% or hours=-2:10"),
    "prices": _Form(float, "COLUMN=PRICE, such as amount=0.5"),
    "ranges": _Form(_range, "COLUMN=LOW:HIGH, such as age=18:100, or COLUMN=seen"),
    "derived": _Form(str, 'COLUMN=FORMULA, such as "load=loan / income"'),
    "values": _Form(_values, "COLUMN=VALUE,VALUE, such as term=36,60"),
    "decimals": _Form(int, "COLUMN=PLACES, such as amount=2"),
}


def threat_of(settings: TableSettings) -> ThreatModel:
    """The file's, plus each flag that has the name of a key and is not at its default."""
    given = _given_keys(settings)
    for key in given.keys() & FORMS.keys():
        given[key] = _table(key, given[key])
    if "tied" in given:
        given["tied"] = _groups(settings.tied)
    return (ThreatModel() if settings.threat is None else ThreatModel.read(settings.threat)).plus(**given)


def states_threat(settings: TableSettings) -> bool:
    """Whether they say what the attacker can do. Naming the attacked class does not."""
    return settings.threat is not None or bool(_given_keys(settings).keys() - {"attacked_class"})


def _given_keys(settings: TableSettings) -> dict[str, Any]:
    flags = [key for key in ThreatModel.key_names() if hasattr(TableSettings, key)]
    return {key: getattr(settings, key) for key in flags if getattr(settings, key) != getattr(TableSettings, key)}


def _table(key: str, words: Sequence[str]) -> dict[str, object]:
    table = {}
    for word in words:
        try:
            column, value = word.rsplit("=", 1)
            table[column.strip()] = FORMS[key].parse(value)
        except ValueError:
            raise UsageError(f"--{key} takes {FORMS[key].example}; not {word!r}.") from None
    return table


def _groups(words: Sequence[str]) -> list[list[str]] | list[str]:
    """With no comma, the words are one group."""
    groups = [[name.strip() for name in word.split(",")] for word in words]
    return [group[0] for group in groups] if all(len(group) == 1 for group in groups) else groups
