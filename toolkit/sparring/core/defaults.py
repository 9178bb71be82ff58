"""Defaults that can be told from the same value when a user states it, in Python as on the command line.

>>> is_stated(DefaultAmount(0.2)), is_stated(0.2)
(False, True)
"""


class DefaultAmount(float):
    """A number that the user has left as it is."""


class DefaultCount(int):
    """A whole number that the user has left as it is."""


class DefaultName(str):
    """A choice that the user has left as it is."""


def is_stated(value: object) -> bool:
    """For a setting whose default is one of these classes, as those of `eps` and `norm` are."""
    return not isinstance(value, DefaultAmount | DefaultCount | DefaultName)


def unmarked(value: object) -> object:
    """As a plain float, int or str, if it is of one of these classes."""
    return value if is_stated(value) else type(value).__bases__[0](value)


def is_usual(value: object, default: object) -> bool:
    """Whether a setting was left at its default. Unless that is of these classes, an equal value counts as left."""
    return value == default if is_stated(default) else not is_stated(value)
