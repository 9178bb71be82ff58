"""Package exports that are imported on first use, so that `--help` never waits for torch."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def exports(package: str, names_by_module: dict[str, list[str]]) -> Callable[[str], Any]:
    """A module-level `__getattr__` that finds each name in its module."""
    homes = {name: module for module, names in names_by_module.items() for name in names}

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f"{package}.{homes[name]}"), name)

    return find
