"""The data's class names, matched with those of a model that was trained elsewhere."""

import re
from collections.abc import Mapping, Sequence

from sparring.core.errors import UsageError, require, unknown
from sparring.files.names import simplified


def are_numbers(names: Sequence[str]) -> bool:
    """As a model with no names for its classes has them: 0, 1, ..., or LABEL_0, LABEL_1, ..."""
    return all(re.fullmatch(rf"(?i)(label_)?{number}", name) for number, name in enumerate(names))


def matched_classes(
    data: Sequence[str], model: Sequence[str], mapping: Mapping[str, str], aliases: Sequence[Sequence[str]] = ()
) -> list[int]:
    """The model's output for each of the data's classes.

    Args:
        mapping: the user's own, from a name in the data to one of the model's, or to the number of an output.
        aliases: for each output, further names that it goes by.
    """
    numbered, given = are_numbers(model), {simplified(name): target for name, target in mapping.items()}
    for name in (name for name in mapping if simplified(name) not in map(simplified, [*data, *model])):
        raise unknown("class of the data in --classes", name, data)
    exact, other = dict[str, list[int]](), dict[str, list[int]]()
    for number, name in enumerate(model):
        exact.setdefault(simplified(name), []).append(number)
        more = [*(aliases[number] if aliases else ()), *[str(number)] * numbered]
        more += [("false", "true")[number]] if numbered and len(model) == 2 else []
        for alias in {*map(simplified, more)}:
            other.setdefault(alias, []).append(number)

    def output_of(name: str) -> int | None:
        wanted = given.get(simplified(name), name)
        found = exact.get(simplified(wanted)) or other.get(simplified(wanted), [])
        require(
            len(found) < 2,
            f"The class {wanted!r} could be any of the model's outputs {found}. Choose one: --classes {name}=NUMBER",
        )
        if not found and simplified(name) in given:
            if not (wanted.isdecimal() and int(wanted) < len(model)):
                raise unknown("class of the model in --classes", wanted, model)
            return int(wanted)
        return found[0] if found else None

    outputs = [output_of(name) for name in data]
    if lacking := [name for name, output in zip(data, outputs, strict=True) if output is None]:
        example = " ".join(f"{name}=CLASS" for name in lacking[:3])
        raise UsageError(
            f"The data's class(es) {', '.join(map(repr, lacking[:10]))} are not among the model's: "
            f"{', '.join(model[:10])}{', ...' * (len(model) > 10)}. Map each to the model's name or number for it: "
            f"--classes {example}"
        )
    return outputs  # type: ignore[return-value]
