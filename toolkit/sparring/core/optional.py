"""Libraries that only some features need."""

from importlib import import_module
from typing import Any

from sparring.core.errors import UsageError, first_line


def optional(name: str, purpose: str) -> Any:
    """The module, or an error that says how to install it."""
    try:
        return import_module(name)
    except ImportError as error:
        package = name.partition(".")[0]
        raise UsageError(f"{purpose} needs {package} ({first_line(error)}): pip install {package}") from error
