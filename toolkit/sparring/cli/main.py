"""Finds the command and hands it its arguments."""

import sys
from collections.abc import Sequence

from sparring.cli.summaries import COMMANDS


def main(arguments: Sequence[str] | None = None) -> None:
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if command in ("-h", "--help"):
        print("usage: sparring COMMAND [options]\n\nAdversarial training, and honest figures for its result.\n")
        print(*(f"  {name:<10}{text}" for name, text in COMMANDS.items()), sep="\n")
        print("\nsparring COMMAND --help lists a command's options, and sparring --version gives the version.")
        return
    if command == "--version":
        from importlib.metadata import version

        print(version("sparring"))
        return
    from sparring.cli import commands, parsing
    from sparring.core.errors import unknown

    with parsing.as_command():
        if command not in COMMANDS:
            raise unknown("command", command, COMMANDS)
        getattr(commands, command)(rest)
