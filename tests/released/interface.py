"""The public names, their arguments and the flags, as data.

Run at a release, `python tests/released/interface.py > tests/released/VERSION.json` records what must keep working.
"""

import contextlib
import importlib
import inspect
import io
import json
import re

PACKAGES = ("sparring", "sparring.studies", "sparring_vision", "sparring_nlp", "sparring_tabular")
TASKS = ("vision", "nlp", "tabular")


def arguments(function):
    """For each: its name, its kind, and its default where that is a plain value."""

    def default(value):
        if value is inspect.Parameter.empty:
            return "required"
        return repr(value) if isinstance(value, int | float | str | tuple | None) else "optional"

    parameters = inspect.signature(function).parameters.values()
    return [f"{each.name} {each.kind.name} {default(each.default)}" for each in parameters]


def names():
    found = {}
    for package in map(importlib.import_module, PACKAGES):
        for name in package.__all__:
            public, path = getattr(package, name), f"{package.__name__}.{name}"
            found[path] = [] if name == "UsageError" else arguments(public)
            for base in public.__mro__ if inspect.isclass(public) else ():
                for member, value in vars(base).items() if base.__module__.startswith("sparring") else ():
                    if member == "__call__" or not (member.startswith("_") or member.endswith("_request")):
                        is_method = inspect.isfunction(value) or isinstance(value, classmethod)
                        found[f"{path}.{member}"] = arguments(getattr(public, member)) if is_method else []
    return found


def flags():
    from sparring.cli.main import COMMANDS, main

    found = {}
    for command in COMMANDS:
        for words in [[command, task] for task in TASKS] if command in ("train", "sweep", "audit") else [[command]]:
            with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.suppress(SystemExit):
                main([*words, "--help"])
            found[" ".join(words)] = sorted({*re.findall(r"--[a-z][a-z-]*[a-z](?![a-z-])", printed.getvalue())})
    return found


if __name__ == "__main__":
    sections = [
        f'"{title}": {{\n'
        + ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in part.items())
        + "\n}"
        for title, part in {"names": names(), "flags": flags()}.items()
    ]
    print("{" + ",\n".join(sections) + "}")
