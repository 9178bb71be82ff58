"""What a release's user docs show of its names, arguments and flags, as data.

With a release installed, `python tests/released/interface.py ITS_CHECKOUT > tests/released/VERSION.json` records what
must keep working.
"""

import contextlib
import importlib
import inspect
import io
import json
import re
import sys
from pathlib import Path

PACKAGES = (
    "sparring", "sparring.studies", "sparring_vision", "sparring_nlp", "sparring_tabular", "sparring_tabular.studies",
)  # fmt: skip
COMMAND_LINES = (
    *(f"{command} {task}" for command in ("audit", "train", "sweep") for task in ("vision", "nlp", "tabular")),
    "demo", "evaluate", "export", "predict", "report",
)  # fmt: skip
MAY_CHANGE = ("sparring.Task.augmenter", "sparring.Task.exhibits")  # As the reference says.
FLAG = re.compile(r"--[a-z][a-z-]*[a-z](?![a-z-])")
CODE = re.compile(r"^```.*?^```|`[^`\n]+`", re.M | re.S)


def arguments(function):
    """For each: its name, its kind, and its default where that is a plain value."""

    def default(value):
        if value is inspect.Parameter.empty:
            return "required"
        return repr(value) if isinstance(value, int | float | str | tuple | None) else "optional"

    parameters = inspect.signature(function).parameters.values()
    return [f"{each.name} {each.kind.name} {default(each.default)}" for each in parameters]


def members(public):
    """A class's own public members, by name, each with its arguments."""
    found = {}
    for base in public.__mro__ if inspect.isclass(public) else ():
        if not base.__module__.startswith("sparring"):
            continue
        found |= {name: [] for name in inspect.get_annotations(base)}
        for name, value in vars(base).items():
            is_method = inspect.isfunction(value) or isinstance(value, classmethod)
            found[name] = arguments(getattr(public, name)) if is_method else []
    return {name: found[name] for name in found if name == "__call__" or not name.startswith("_")}


def public_objects():
    packages = map(importlib.import_module, PACKAGES)
    return {f"{package.__name__}.{name}": getattr(package, name) for package in packages for name in package.__all__}


def names():
    """Every public name and member of the installed packages, with its arguments."""
    found = {}
    for path, public in public_objects().items():
        is_exception = inspect.isclass(public) and issubclass(public, Exception)
        found[path] = [] if is_exception or not callable(public) else arguments(public)
        found |= {f"{path}.{name}": own for name, own in members(public).items()}
    return found


def flags():
    from sparring.cli.main import main

    found = {}
    for line in COMMAND_LINES:
        with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.suppress(SystemExit):
            main([*line.split(), "--help"])
        found[line] = sorted({*FLAG.findall(printed.getvalue())})
    return found


class Docs:
    """The code in a checkout's user docs, in passages: a line of the reference with its heading, or another page."""

    def __init__(self, root):
        pages = {
            path.name: path.read_text(encoding="utf-8") for path in [root / "README.md", *root.glob("docs/**/*.md")]
        }
        pages["architecture.md"] = pages["architecture.md"].partition("## Adding a modality")[2]
        self.passages = []
        heading = ""
        for line in pages.pop("api.md").splitlines():
            if line.startswith("#"):
                heading = line
            self.passages.append(" ".join([heading, *CODE.findall(line)]))
        self.passages += [" ".join(CODE.findall(page)) for page in pages.values()]
        self.flags = {flag for passage in self.passages for flag in FLAG.findall(passage)}

    def about(self, name):
        return " ".join(passage for passage in self.passages if re.search(rf"\b{name}\b", passage))


def shown_arguments(own, code):
    """Those that `code` names, and those that any call must give."""
    return [each for each in own if each.endswith("required") or re.search(rf"\b{each.split()[0]}\b", code)]


def documented(docs):
    """The part of `names()` that the docs show. None stands for arguments that they do not."""
    import sparring

    found, everything = {}, names()
    for path, public in public_objects().items():
        name = path.rpartition(".")[2]
        code = docs.about(name)
        if inspect.isclass(public) and issubclass(public, sparring.Settings):  # Its arguments are the flags.
            code += " " + " ".join(flag[2:].replace("-", "_") for flag in docs.flags)
        is_made_by_users = not inspect.isclass(public) or f"{name}(" in code or issubclass(public, sparring.Method)
        found[path] = shown_arguments(everything[path], code) if is_made_by_users else None
        taken = {argument.split()[0] for argument in everything[path]} if is_made_by_users else set()
        for member, own in members(public).items():
            is_called = member == "__call__" or re.search(rf"(`|\.|def ){member}\(", code)
            if member not in taken and (is_called or re.search(rf"`{member}`|\w\.{member}\b", code)):
                found[f"{path}.{member}"] = shown_arguments(own, code) if own else None
    return {path: own for path, own in found.items() if path not in MAY_CHANGE}


if __name__ == "__main__":
    docs = Docs(Path(sys.argv[1]))
    shown_flags = {line: sorted({*own} & docs.flags) for line, own in flags().items()}
    sections = []
    for title, part in {"names": documented(docs), "flags": shown_flags}.items():
        lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in part.items()]
        sections.append(f'"{title}": {{\n' + ",\n".join(lines) + "\n}")
    print("{" + ",\n".join(sections) + "}")
