"""The docs' `python` and `sh` blocks run, page by page and in order, and the links and names in them exist."""

import importlib
import re
import runpy
import shlex
import sys
import types
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
SMALL_BERT = "google/bert_uncased_L-2_H-128_A-2"
QUICKLY = ["--epochs", "2", "--train-size", "200", "--test-size", "20", "--no-curve"]


def blocks(page):
    return re.findall(r"^```(python|sh|toml)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", [page for page in PAGES if page.parent != ROOT and blocks(page)], ids=lambda p: p.stem)
def test_a_page_runs(page, command, tiny_text_model, tmp_path, monkeypatch):
    """Commands are shortened, and a tiny model stands in for the download. test_processes.py has the launcher's."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "page", module := types.ModuleType("page"))
    for language, code in blocks(page):
        if SMALL_BERT in code:
            code = code.replace(SMALL_BERT, str(tiny_text_model("bert")))
        if language == "toml":
            Path("threat.toml").write_text(code)
        elif language == "python":
            exec(compile(code, page, "exec"), vars(module))
        else:
            for program, verb, *words in map(shlex.split, code.replace("\\\n", " ").splitlines()):
                if program == "sparring":
                    assert command(verb, *words, *QUICKLY * (verb in ("train", "sweep")))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (path, anchor)


def test_the_reference_has_every_public_name_and_the_results_every_recipe():
    reference, results = ((ROOT / "docs" / name).read_text(encoding="utf-8") for name in ("api.md", "results.md"))
    for package in (
        "sparring",
        "sparring.studies",
        "sparring_vision",
        "sparring_nlp",
        "sparring_tabular",
        "sparring_tabular.studies",
    ):
        section = reference.partition(f"\n## `{package}`\n")[2].partition("\n## ")[0]
        listed = {*re.findall(r"`(\w+)[`(]", section)}
        assert {*importlib.import_module(package).__all__} - listed == set()
    assert [recipe.name for recipe in ROOT.glob("recipes/*.py") if recipe.name not in results] == []


@pytest.mark.parametrize("recipe", sorted(ROOT.glob("recipes/*.py")), ids=lambda path: path.stem)
def test_a_recipes_help_gives_each_example_its_own_line(recipe, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [str(recipe), "--help"])
    with pytest.raises(SystemExit):
        runpy.run_path(str(recipe), run_name="__main__")
    examples = [line.count(f" recipes/{recipe.name}") for line in capsys.readouterr().out.splitlines()]
    assert max(examples) == 1
