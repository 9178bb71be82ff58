"""Turns the files of a folder of format 1 into format 2, as they are read. No other module knows the older format.

Nothing is rewritten on disk. Each file states its own version, so a folder may hold both: a run that is resumed or
evaluated again keeps its config.json, beside newer models and figures.

A step is a function in `STEPS`, under its file's name. It changes the content in place, and may read the folder's
other files with `read_stored`. Format 1 grew keys over time, so a step cannot count on those that came late.
"""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from sparring.core.exhibits import Exhibit
from sparring.core.settings import format_amount
from sparring.storage.writing import FORMAT_VERSION, damaged, read_json

Json = dict[str, Any]
Step = Callable[[Json, Path], None]
"""Takes a file's content, and the folder that holds the file."""
SAME_CATEGORY_CHANGES = "The number of category changes is the same at every budget above 0."
REAL_TEXT_ADVICE = {
    "title": "This figure is not about real text.",
    "text": "Nobody can type a change to an embedding. For typos and disguises, run:",
    "flags": ["--edits", "2", "--edit-kinds", "typos", "disguises"],
}


def read_stored(path: Path, *keys: str) -> Json:
    """A JSON file of a run or an audit, in the present format. As it is on disk, it must have these keys."""
    content = read_json(path, *keys)
    if content.get("format_version", 1) == FORMAT_VERSION:
        return content
    try:
        for step in STEPS.get(path.name, ()):
            step(content, path.parent)
    except (KeyError, TypeError, AttributeError, IndexError) as error:
        raise damaged(path, f"it is not laid out as Sparring wrote it: {error}") from error
    return content | {"format_version": FORMAT_VERSION}


def upgrade_state(path: Path, state: Json) -> None:
    """The same for a safetensors file of format 1."""
    if "loop" in state and path.parent.name == "checkpoint":
        state["loop"].setdefault("memory", {})
    if path.name == "verdicts.safetensors":
        for page in state.values():
            page["proved"] = page["broken"].new_zeros(len(page["broken"]))  # Some verifiers of that time were unsound.


# config.json


def _late_settings(config: Json, folder: Path) -> None:
    config["settings"].setdefault("method_options", [])
    config["settings"].setdefault("false_positive_rate", None)


def _pinned_defaults(config: Json, folder: Path) -> None:
    """What a run that began then keeps, though a new run with the same settings would do otherwise."""
    config["pinned"] = {}
    settings = config["settings"]
    if config["task"] == "vision" and settings["norm"] == "l2" and settings["eps"] == 8 / 255:
        config["pinned"]["eps"] = settings["eps"]  # It was the default under either norm.
    if config["settings"].get("augment") == "aroid":
        config["pinned"]["aroid_stand_in"] = "preact-resnet18"
    if config["task"] == "tabular" and "threat" in config["resolved"]:
        config["pinned"]["threat"] = _table_defaults(config["resolved"]["threat"])
    if config["task"] == "nlp" and "audit" not in config:
        config["pinned"] |= _text_defaults(config["settings"])


def _text_defaults(settings: Json) -> Json:
    """Edits treated every script as Latin, and the window was 128 tokens unless another was asked for."""
    pinned: Json = {"latin_words": True} if settings.get("edits") else {}
    return pinned | ({"max_length": 128} if settings["max_length"] == 128 else {})


def _table_defaults(threat: Json) -> Json:
    """Keys that say what a table's threat then meant: budgets kept to the ranges seen, and blanks were held still."""
    budgeted = [name for name, amount in threat.get("budgets", {}).items() if amount]
    stated = threat.get("ranges", {})
    return {"ranges": {name: "seen" for name in budgeted if name not in stated}, "fill_blanks": False}


def _unknown_model(config: Json, folder: Path) -> None:
    """An audit did not record its model's content, so it must not pass for another seed of any other."""
    config["resolved"]["model"] = f"unknown, in {folder.resolve()}" if "audit" in config else ""
    if "audit" in config:
        config["resolved"]["stated"] = []


def _audited_embeddings(config: Json, folder: Path) -> None:
    """An audit of text attacked the embeddings by default, so its command must now say so."""
    if config["task"] == "nlp" and "audit" in config and not config["settings"].get("edits"):
        config["resolved"]["stated"] = ["eps"]


def _training_cells_note(config: Json, folder: Path) -> None:
    if config["resolved"].get("threat", {}).get("tied"):
        config["notes"].append("The run's model.json lists each combination of the tied columns in the training rows.")


def _reading_from_notes(config: Json, folder: Path) -> None:
    """A run that stored no decisions about its data still has a note of each one that was not the plain case."""
    if config.get("reading"):
        return
    paths = {role: config["settings"][role] for role in ("data", "test_data")}
    files = {role: _noted_reading(config["notes"], Path(path).name) for role, path in paths.items() if path}
    config["reading"] = {"lenient": True, "files": files, "image_side": 224}


def _trimmed_texts(config: Json, folder: Path) -> None:
    """Texts lost the spaces around them, also those of a Hub data set. An empty reading says so."""
    if config["task"] == "nlp":
        config["reading"]["files"].setdefault("data", {})


def _noted_reading(notes: list[str], file_name: str) -> Json:
    def noted(pattern: str) -> str | None:
        matches = (re.match(re.escape(file_name) + pattern, note) for note in notes)
        return next((match[1] for match in matches if match), None)

    lines = noted(r": skipped (\d+) line\(s\)")
    rows = noted(r": skipped (\d+) row\(s\)")
    return {
        "sheet": noted(r": read the first of \d+ sheets, .(.*).; --sheet"),
        "titles": None if lines and not rows else int(lines or 0) + int(rows or 0),
        "header": noted("( has no header)") is None,
        "lenient": True,
    }


# metrics.json


def _evaluations(metrics: Json) -> Iterator[Json]:
    """The headline evaluation, and the earlier ones."""
    yield metrics
    yield from metrics.setdefault("earlier", [])


def _late_figures(metrics: Json, folder: Path) -> None:
    for figures in _evaluations(metrics):
        figures["test_set"].setdefault("content", None)
        figures["test_set"].setdefault("whole_crc32", None)
        if "before" in figures:
            figures["before"]["epoch"] = 0
        for test in (figures, *figures["other_tests"].values()):
            test.setdefault("certified_accuracy", None)
            test.setdefault("operating_points", None)
            if "detection" not in test:
                test["detection"] = _counts_from_shares(test)
        if "last" in figures:
            figures["last"].setdefault("certified_accuracy", None)
            figures["last"].setdefault("detection", None)


def _counts_from_shares(figures: Json) -> Json | None:
    classes = {each["name"]: each for each in figures["per_class"]}
    positives = classes.pop(figures["positive_class"], None)
    if positives is None:
        return None
    return {
        "threshold": 0.5,
        "positives": positives["examples"],
        "caught": round(positives["examples"] * positives["clean_accuracy"]),
        "still_caught": round(positives["examples"] * positives["robust_accuracy"]),
        "proved": None,
        "negatives": sum(each["examples"] for each in classes.values()),
        "false_positives": round(sum(each["examples"] * (1 - each["clean_accuracy"]) for each in classes.values())),
    }


def _threat_statements(metrics: Json, folder: Path) -> None:
    """Reports once worked these out from a threat's identity."""
    for figures in _evaluations(metrics):
        threat = figures["threat"]
        identity = threat["identity"]
        budgets = "".join(f", {name} ±{amount:g}" for name, amount in identity.get("budgets", {}).items())
        norm = "L2" if figures["norm"] == "l2" else "L∞"
        eps = format_amount(figures["eps"])
        threat.setdefault("summary", f"{norm} ε = {eps if len(eps) <= 8 else format(figures['eps'], '.4g')}{budgets}")
        threat.setdefault("table", None)
        threat.setdefault("rules", [])
        threat["resolved"] = None
        threat["attacked_class"] = identity.get("attacked_class")
        threat["aside"] = f"{figures['relative_eps']:.2g} of the embedding scale" if "relative_eps" in figures else ""
        threat["curve_remark"] = SAME_CATEGORY_CHANGES if identity.get("category_changes") else ""
        threat["advice"] = REAL_TEXT_ADVICE if "embedding_scale" in identity else None


def _own_question(metrics: Json, folder: Path) -> None:
    """Whether each evaluation is of the run's own threat model and test set, by what it was measured on."""
    for figures in _evaluations(metrics):
        if "own" not in figures:
            figures["own"] = "command" not in figures or _is_own(figures, read_stored(folder / "config.json"))


def _is_own(figures: Json, config: Json) -> bool:
    settings = config["settings"]
    resolved = config["resolved"]
    eps = resolved["eps"]
    if settings["test_eps"] is not None:
        unit = resolved["eps"] / settings["eps"] if settings["eps"] else 1
        eps = settings["test_eps"] * unit
    available = figures["test_set"]["available"]
    same_size = figures["examples"] == min(available, resolved["test_size"] or available)
    same_test = same_size and "--test-data" not in figures["command"]
    return same_test and figures["norm"] == settings["norm"] and math.isclose(figures["eps"], eps)


# exhibits.json


def _advglue_section(exhibits: Json, folder: Path) -> None:
    scores = read_json(folder / "metrics.json").get("advglue") if (folder / "metrics.json").exists() else None
    if not scores:
        return
    section = Exhibit(
        "Real adversarial text",
        "Accuracy on AdvGLUE's development set: sentences written to fool other models.",
        columns=["AdvGLUE task", "Examples", "Accuracy", "95% interval"],
        rows=[
            [name, str(each["examples"]), f"{each['accuracy']:.1%}", "{:.1%} to {:.1%}".format(*each["interval"])]
            for name, each in scores.items()
        ],
    )
    exhibits["attack"].append(asdict(section))


# A saved text model's sparring.json


def _data_classes(card: Json, folder: Path) -> None:
    """The data's classes were once always in the model's order."""
    if not card.get("data_classes"):
        names = read_json(folder / "config.json", "id2label")["id2label"]
        card["data_classes"] = [names[number] for number in sorted(names, key=int)]


# A saved table model's model.json. An image model's has the same name, and no schema.


def _combinations(card: Json, folder: Path) -> None:
    if "schema" in card:
        card["schema"].setdefault("combinations", [])


def _table_threat(card: Json, folder: Path) -> None:
    if "schema" in card:
        threat = card["threat"]
        defaults = _table_defaults(threat)
        threat.update(defaults, ranges=defaults["ranges"] | threat.get("ranges", {}))


STEPS: dict[str, list[Step]] = {
    "config.json": [
        _late_settings,
        _unknown_model,
        _audited_embeddings,
        _training_cells_note,
        _pinned_defaults,
        _reading_from_notes,
        _trimmed_texts,
    ],
    "metrics.json": [_late_figures, _threat_statements, _own_question],
    "exhibits.json": [_advglue_section],
    "sparring.json": [_data_classes],
    "model.json": [_table_threat, _combinations],
}
