"""The package as an installer sees it. The layers are held by import-linter; see pyproject.toml."""

import ast
import dataclasses
import importlib
import inspect
import pkgutil
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
HOMES = {
    "sparring": "toolkit",
    "sparring_vision": "tasks/vision",
    "sparring_nlp": "tasks/nlp",
    "sparring_tabular": "tasks/tabular",
}


def imported_by(*paths):
    files = [file for path in paths for file in ([path] if path.is_file() else path.rglob("*.py"))]
    assert files
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_bytes()))]
    plain = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    return plain | {node.module for node in nodes if isinstance(node, ast.ImportFrom)}


def test_the_adversary_and_the_methods_need_only_torch():
    names = imported_by(*(ROOT / "toolkit/sparring" / name for name in ("adversary", "methods")))
    assert {name.partition(".")[0] for name in names} - sys.stdlib_module_names == {"torch", "sparring"}


def strings_in(file):
    """Those that the code uses, which leaves out docstrings."""
    nodes = list(ast.walk(ast.parse(file.read_bytes())))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    constants = [node.value for node in nodes if isinstance(node, ast.Constant) and node not in docstrings]
    return [value for value in constants if isinstance(value, str)]


def test_the_toolkit_names_no_tasks_feature():
    """But for the migration, the documented arguments of `evaluate_run`, and the demo, which types commands."""
    features = re.compile(
        r"(?i)(?<![a-z{_])(nlp|vision|tabular|edits?|typos?|synonyms?|embeddings?|advglue|tokenizer|aroid|affinity"
        r"|policies|category_changes|twelve-attacks)(?![a-z])"
    )
    exempt = ("migrations.py", "reevaluation.py", "demo.py")
    files = [file for file in (ROOT / "toolkit").rglob("*.py") if file.name not in exempt]
    assert [(file.name, text) for file in files for text in strings_in(file) if features.search(text)] == []


def test_recipes_import_only_public_names():
    nodes = [node for file in ROOT.glob("recipes/*.py") for node in ast.walk(ast.parse(file.read_bytes()))]
    ours = [node for node in nodes if isinstance(node, ast.ImportFrom) and node.module.startswith("sparring")]
    assert {node.module.removesuffix(".studies") for node in ours} == {*HOMES}
    for node in ours:
        assert {alias.name for alias in node.names} <= {*importlib.import_module(node.module).__all__}


def written_docstring(public):
    """From the source, as a dataclass makes one up. It must open with words, not with a list of arguments."""
    text = ast.get_docstring(ast.parse(textwrap.dedent(inspect.getsource(public))).body[0])
    return text is not None and not text.partition("\n")[0].endswith(":")


def test_a_dataclass_with_no_docstring_does_not_pass():
    @dataclasses.dataclass
    class Bare:
        size: int

    assert Bare.__doc__ and not written_docstring(Bare)


@pytest.mark.parametrize("name", HOMES)
def test_every_module_and_public_name_imports(name):
    package = importlib.import_module(name)
    for module in pkgutil.walk_packages(package.__path__, f"{name}."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)
    assert [public for public in package.__all__ if not written_docstring(getattr(package, public))] == []
    assert Path(package.__path__[0], "py.typed").exists()


def test_the_installed_packages_agree():
    check = subprocess.run([sys.executable, "-m", "pip", "check"], capture_output=True, text=True)
    assert check.returncode == 0, check.stdout


@pytest.mark.parametrize("words", ["", "train vision", "train nlp", "sweep tabular", "evaluate", "predict"])
def test_help_does_not_import_torch(words):
    assert "torch" not in imported_for_help("-m", "sparring", *words.split())


def test_a_recipes_help_does_not_import_torch():
    assert "torch" not in imported_for_help(ROOT / "recipes/cifar10_a3t.py")


def imported_for_help(*words):
    command = [sys.executable, "-X", "importtime", *words, "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "usage" in done.stdout
    modules = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "tyro" in modules
    return modules
