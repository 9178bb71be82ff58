"""Which of an audited model's outputs stands for each class of the data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sparring.core.errors import require
from sparring.core.optional import optional
from sparring.files.classes import are_numbers, matched_classes
from sparring.files.reading import Note
from sparring_vision.data import IMAGENETTE

IMAGENET_CLASSES = 1000


@dataclass(frozen=True)
class MatchedClasses:
    """The data's classes in the model's terms.

    Attributes:
        names: one for each of the model's outputs.
        outputs: the output of each of the data's classes.
        is_guessed: neither the model nor the user has said which is which.
    """

    names: list[str]
    outputs: list[int]
    is_guessed: bool = False


def match_classes(
    data: Sequence[str], own: list[str] | None, outputs: int, mapping: Mapping[str, str], note: Note, *, ordered: bool
) -> MatchedClasses:
    """By name where the model has names, and otherwise by number or by order.

    Args:
        own: the model's names for its outputs, if it has any.
        ordered: the data set has a usual order of its classes, as CIFAR-10 does. A folder's is taken to be
            torchvision's, which sorts the names.
    """
    names = own or [str(number) for number in range(outputs)]
    require(len(names) == outputs, f"The model names {len(names)} classes, and gives {outputs} scores.")
    are_placeholders = are_numbers(names) and not names[0].isdecimal()  # LABEL_0, LABEL_1, ...
    is_guessed = (own is None or are_placeholders) and not mapping
    aliases = [_aliases_of(name) for name in names]
    if outputs == IMAGENET_CLASSES and (are_numbers(names) or names[0].startswith("tench")):
        aliases = _imagenet_names()
        names = [each[0] for each in aliases]
    elif own is None and is_guessed and len(data) == outputs and not all(name.isdecimal() for name in data):
        names = list(data) if ordered else sorted(data)
        note(f"The model has no class names, so they are taken to be: {', '.join(names[:10])}. See --classes.")

    matched = matched_classes(data, names, mapping, aliases)
    if are_numbers(names):  # The data's names say more.
        by_output = dict(zip(matched, data, strict=True))
        names = [by_output.get(output, name) for output, name in enumerate(names)]
    return MatchedClasses(list(names), matched, is_guessed)


def _aliases_of(name: str) -> list[str]:
    wordnet_ids = [code for code, each in IMAGENETTE.items() if each == name]
    return [*name.split(", "), *wordnet_ids]


def _imagenet_names() -> list[list[str]]:
    """For each class: its usual name, then its others, its WordNet id and its number."""
    facts = optional("timm.data", "Matching ImageNet's classes").ImageNetInfo()
    names = []
    for number in range(IMAGENET_CLASSES):
        description = facts.index_to_description(number)
        names.append([*description.split(", "), description, facts.index_to_label_name(number), str(number)])
    return names
