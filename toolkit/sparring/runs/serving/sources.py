"""Sparring's own modules, copied into an exported folder as they are but for the names that they import."""

import ast
import hashlib
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata, util
from pathlib import Path
from typing import Self

SCRIPT = "serve.py"
OWN_IMPORT = re.compile(r"^(?P<start>[ \t]*from )(?P<module>sparring[\w.]*)(?= import )", re.MULTILINE)
FINDS_ITS_PACKAGE = "sys.path.append(str(Path(__file__).resolve().parent))  # For the package beside this file.\n\n"


@dataclass(frozen=True)
class Sources:
    """The text of a script, and by their names, of all the modules of Sparring that it needs."""

    script: str
    modules: dict[str, str]

    @classmethod
    def of(cls, script_module: str) -> Self:
        script = _source_of(script_module)
        modules: dict[str, str] = {}
        waiting = _own_imports(script)
        while waiting:
            name = waiting.pop()
            if name not in modules:
                modules[name] = _source_of(name)
                waiting += _own_imports(modules[name])
        return cls(script, dict(sorted(modules.items())))

    @cached_property
    def package(self) -> str:
        """Named after its contents, so that one process can serve the exports of several tasks and versions."""
        return f"serving_{hashlib.sha256(repr(self.modules).encode()).hexdigest()[:8]}"

    def copy_of(self, module: str) -> str:
        """The name under which an exported folder has this module."""
        return f"{self.package}.{re.sub('^sparring[._]', '', module).replace('.', '_')}"

    def files(self) -> dict[str, bytes]:
        """By their paths in the folder."""
        texts = {
            SCRIPT: self._renamed(_finding_its_package(self.script)),
            f"{self.package}/__init__.py": f'"""The modules of Sparring that {SCRIPT} runs."""\n',
        }
        for name, source in self.modules.items():
            texts[f"{self.copy_of(name).replace('.', '/')}.py"] = self._renamed(source)
        return {path: text.encode() for path, text in texts.items()}

    def requirements(self, others: Iterable[str]) -> str:
        """The libraries that they import, and those others, at the versions that are installed."""
        imported = {name for source in (self.script, *self.modules.values()) for name in _libraries_in(source)}
        distributions = metadata.packages_distributions()
        names = {distributions[name][0] for name in {*imported, *others} if name in distributions}
        return "".join(f"{name}=={metadata.version(name)}\n" for name in sorted(names, key=str.lower))

    def _renamed(self, source: str) -> str:
        return OWN_IMPORT.sub(lambda line: line["start"] + self.copy_of(line["module"]), source)


def _source_of(module: str) -> str:
    spec = util.find_spec(module)
    assert spec is not None and spec.origin is not None
    return Path(spec.origin).read_text(encoding="utf-8")


def _own_imports(source: str) -> list[str]:
    return [line["module"] for line in OWN_IMPORT.finditer(source)]


def _finding_its_package(script: str) -> str:
    """However the script is loaded: from its folder, from the path, or by its file's name."""
    first = OWN_IMPORT.search(script)
    assert first is not None
    head = script[: first.start()]
    for needed in ("from pathlib import Path\n", "import sys\n"):
        if needed not in head:
            head = re.sub(r"(?m)^(?=from (?!__future__)|import )|\Z", needed, head, count=1)
    return head + FINDS_ITS_PACKAGE + script[first.start() :]


def _libraries_in(source: str) -> set[str]:
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module:
            names.add(node.module)
    packages = {name.partition(".")[0] for name in names}
    return {name for name in packages if name not in sys.stdlib_module_names and not name.startswith("sparring")}
