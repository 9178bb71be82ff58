"""What Sparring may replace on disk: only a file that it can tell it wrote, by its content or by its place in a run."""

import csv
import json
import shutil
from contextlib import suppress
from pathlib import Path

from sparring.core.errors import UsageError

MODEL_FILES = (
    "model.safetensors", "model.json", "sparring.json", "config.json", "generation_config.json", "tokenizer.json",
    "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "chat_template.jinja", "vocab.txt",
    "vocab.json", "merges.txt", "spm.model", "spiece.model", "tokenizer.model", "sentencepiece.bpe.model",
    "decision.json", "xgboost.json", "lightgbm.txt", "model.skops",
)  # fmt: skip
# In the order of removal: a folder that is cleared halfway must look neither finished nor resumable.
RUN_FILES = (
    "metrics.json", "checkpoint/state.safetensors", "checkpoint/affinity.safetensors", "verdicts.safetensors",
    *(f"{folder}/{name}" for folder in ("model", "last", "affinity") for name in MODEL_FILES),
    "policies/policy.json", "policies/epoch-[0-9]*.safetensors", "logs/sparring/**/events.out.tfevents.*",
    "logs/sparring/*/hparams.yml", "seen.safetensors", "twelve-attacks.json", "history.jsonl", "exhibits.json",
    "config.json",
)  # fmt: skip
PRODUCER = "sparring"
TEX_MARK = "% A table from Sparring"
PAGE_MARK = " · Sparring</title>\n<style>"


def is_run(folder: Path) -> bool:
    """By its config.json; or if that is damaged, by its checkpoint."""
    try:
        config = json.loads((folder / "config.json").read_bytes())
    except OSError:
        return False
    except (ValueError, RecursionError):
        start = _start_of(folder / "checkpoint" / "state.safetensors", 1 << 24)
        return all(mark in start for mark in ('"format_version":"', '"crc32":"', '{\\"loop\\": '))
    keys = {"format_version", "task", "settings", "resolved", "data"}
    return isinstance(config, dict) and keys <= config.keys() and isinstance(config["format_version"], int)


def is_page(path: Path) -> bool:
    return PAGE_MARK in _start_of(path, 1 << 14).replace("\r", "")


def is_predictions(path: Path) -> bool:
    """With no column that the user has added since."""
    names = next(csv.reader(_start_of(path, 1 << 17).splitlines()), [])
    first, *rest = names[1:] if names[:1] == ["file"] and len(names) > 1 else names or [""]
    return first == "prediction" and bool(rest) and all(name.startswith("probability_") for name in rest)


def is_export(path: Path) -> bool:
    """An ONNX file names its producer right after its version."""
    return f"\x12\x08{PRODUCER}" in _start_of(path, 16)


def is_table(path: Path) -> bool:
    """A comparison's table, with nothing that the user has written around it."""
    lines = _start_of(path, 1 << 22).splitlines() or [""]
    if path.suffix.lower() == ".md":
        return lines[0].startswith("| Run | Method |") and all(line.startswith(("|", "> ")) for line in lines if line)
    if path.suffix.lower() == ".tex":
        return lines[0] == TEX_MARK and lines[-1] == r"\end{tabular}"
    return lines[0].startswith("Run,Method,") and lines[0].endswith(",Warnings")


def check_replaceable(path: Path, ours: bool, kind: str) -> None:
    """`ours` says whether what is at `path`, if anything, is an earlier one of that `kind`."""
    if path.is_dir() or (path.is_file() and path.stat().st_size > 0 and not ours):
        raise UsageError(f"{path} exists, and does not hold {kind}. Choose another --out, or move it away.")


def check_page(path: Path) -> None:
    check_replaceable(path, is_page(path), "an earlier report")


def run_files(folder: Path) -> list[Path]:
    """What a run has written there. Nothing behind a link to another folder counts."""
    found = [path for name in RUN_FILES for ending in ("", ".partial") for path in sorted(folder.glob(name + ending))]
    found += [folder / "report.html"] if is_page(folder / "report.html") else []
    found.sort(key=lambda path: path == folder / "config.json")
    return [path for path in found if not path.is_dir() and path.parent.resolve().is_relative_to(folder.resolve())]


def clear_run(folder: Path) -> None:
    """Remove what a run wrote, and the folders that this leaves empty."""
    for name in ("model", "last", "affinity"):
        shutil.rmtree(folder / f"{name}.partial", ignore_errors=True)
    for path in run_files(folder):
        path.unlink()
        with suppress(OSError):
            for parent in path.relative_to(folder).parents[:-1]:
                (folder / parent).rmdir()


def _start_of(path: Path, size: int) -> str:
    try:
        with path.open("rb") as file:
            return file.read(size).decode(errors="replace")
    except OSError:
        return ""
