"""The entry point of `sparring`."""

import sys
from collections.abc import Sequence
from importlib.metadata import version

from sparring.cli.commands import run_command
from sparring.cli.exits import as_command


def main(arguments: Sequence[str] | None = None) -> None:
    words = list(sys.argv[1:] if arguments is None else arguments)
    if words[:1] == ["--version"]:
        print(version("sparring"))
        return
    with as_command():
        run_command(words or ["--help"])
