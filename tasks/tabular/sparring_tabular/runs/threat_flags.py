"""The threat model that a command line describes."""

from collections.abc import Callable
from typing import Any

from sparring.core.errors import UsageError
from sparring_tabular.settings import TableSettings
from sparring_tabular.threat import COLUMN_LISTS, ThreatModel


def _range(text: str) -> list[float | None]:
    low, high = text.split(":")
    return [float(end) if end.strip() else None for end in (low, high)]


FORMS: dict[str, tuple[Callable[[str], Any], str]] = {
    "budgets": (float, "COLUMN=AMOUNT, such as amount=50"),
    "ranges": (_range, "COLUMN=LOW:HIGH, such as age=18:100"),
    "derived": (str, 'COLUMN=FORMULA, such as "load=loan / income"'),
    "values": (lambda text: [float(value) for value in text.split(",")], "COLUMN=VALUE,VALUE, such as term=36,60"),
    "decimals": (int, "COLUMN=PLACES, such as amount=2"),
}


def threat_of(settings: TableSettings) -> ThreatModel:
    rules: dict[str, Any] = {name: {} for name in FORMS}
    for name, (parse, form) in FORMS.items():
        for word in getattr(settings, name):
            try:
                column, value = word.rsplit("=", 1)
                rules[name][column.strip()] = parse(value)
            except ValueError:
                raise UsageError(f"--{name} takes {form}; not {word!r}.") from None
    rules["tied"] = [[name.strip() for name in group.split(",")] for group in settings.tied]
    if all(len(group) == 1 for group in rules["tied"]):  # With no comma, the words are one group.
        rules["tied"] = [group[0] for group in rules["tied"]]
    rules |= {
        name: getattr(settings, name) for name in (*COLUMN_LISTS, "relations", "category_changes", "attacked_class")
    }
    rules |= {name: getattr(settings, name) or None for name in ("move_one_hot", "new_categories")}
    return (ThreatModel() if settings.threat is None else ThreatModel.read(settings.threat)).plus(**rules)
