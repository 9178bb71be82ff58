"""What Sparring may replace on disk: only a file that it wrote, and that has not been changed since.

A page holds its own checksum. Any other output has a receipt: its checksum, in the hidden folder `.sparring` beside it.
A run's own files are known by their place in the run.
"""

import csv
import hashlib
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from sparring.core.errors import UsageError
from sparring.storage.writing import write_bytes, write_text

PRODUCER = "sparring"
RECEIPTS = ".sparring"
PAGE_MARK = " · Sparring</title>\n<style>"
PAGE_CHECKSUM = re.compile(r'(?<=<meta name="sparring-checksum" content=")[0-9a-f]*')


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


def sealed(page: str) -> str:
    """The page, with the checksum of all the rest of it in the place that the template leaves."""
    page = page.encode(errors="backslashreplace").decode()
    rest = PAGE_CHECKSUM.sub("", page, count=1).replace("\r", "")  # Git may change the line endings.
    return PAGE_CHECKSUM.sub(checksum_of(rest.encode()), page, count=1)


def is_page(path: Path) -> bool:
    """One of Sparring's, with no change that its checksum would show. The pages of format 1 have none."""
    if PAGE_MARK not in _start_of(path, 1 << 14).replace("\r", ""):
        return False
    page = path.read_bytes().decode(errors="replace")
    return sealed(page) == page


def check_page(path: Path) -> None:
    check_replaceable(path, is_page(path), "an earlier report")


def _looks_like_predictions(path: Path) -> bool:
    """With the columns that `predict` writes, and probabilities in each row."""
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        rows = csv.reader(file)
        try:
            names = next(rows, [])
            first_probability = 2 if names[:1] == ["file"] else 1
            classes = names[first_probability:]
            if not classes or names[first_probability - 1] != "prediction":
                return False
            if not all(name.startswith("probability_") for name in classes):
                return False
            return all(len(row) == len(names) and _add_up_to_one(row[first_probability:]) for row in rows)
        except (csv.Error, ValueError):
            return False


def _add_up_to_one(cells: list[str]) -> bool:
    return abs(sum(map(float, cells)) - 1) < 0.01


def _looks_like_export(path: Path) -> bool:
    """An ONNX file names its producer right after its version."""
    return f"\x12\x08{PRODUCER}" in _start_of(path, 16)


@dataclass(frozen=True)
class OutputKind:
    """A kind of file that a command writes outside a run.

    Args:
        words: what such a file holds, for a message.
        has_form: recognises one that has no receipt, as after it was moved. Kinds that people edit have no such test.
    """

    words: str
    has_form: Callable[[Path], bool] | None = None

    def check(self, path: Path, content: bytes | None = None) -> None:
        """Refuse unless nothing would be lost by writing there. `content` is what would be written, if known yet."""
        check_replaceable(path, path.is_file() and self._is_unchanged(path, content), self.words)

    def write(self, files: Mapping[Path, bytes]) -> None:
        """Write these files with their receipts; or none, if any may not be replaced."""
        for path, content in files.items():
            self.check(path, content)
        for path, content in files.items():
            # The receipt comes first and lists both, so that it fits the file wherever the process dies.
            earlier = [checksum_of(path.read_bytes())] if path.is_file() else []
            write_text(_receipt_of(path), "\n".join([checksum_of(content), *earlier]) + "\n")
            write_bytes(path, content)

    def _is_unchanged(self, path: Path, content: bytes | None) -> bool:
        present = path.read_bytes()
        if present == content:
            return True
        if (receipt := _receipt_of(path)).is_file():
            return checksum_of(present) in receipt.read_text(errors="replace").split()
        return self.has_form is not None and self.has_form(path)


PREDICTIONS = OutputKind("earlier predictions", _looks_like_predictions)
EXPORT = OutputKind("an earlier export", _looks_like_export)
TABLE = OutputKind("an earlier table")
RESULT = OutputKind("an earlier result")
DEMO_DATA = OutputKind("the demo's own data")
COMPANION = OutputKind("a file of this export")


def write_export(path: Path, content: bytes, companions: Mapping[str, bytes]) -> None:
    """An ONNX file, and the files that it needs beside it. Those are not changed while another export may use them."""
    EXPORT.check(path, content)
    files = {path.with_name(name): companion for name, companion in companions.items()}
    if any(other != path for other in path.parent.glob("*.onnx")):
        for target, companion in files.items():
            check_replaceable(target, target.is_file() and target.read_bytes() == companion, COMPANION.words)
    COMPANION.write(files)
    EXPORT.write({path: content})


def unchanged_files(folder: Path, receipt: str) -> dict[str, str]:
    """Of the files that a receipt in the folder lists, the names of those that match it, each with its line."""
    if not (folder / receipt).is_file():
        return {}
    found = {}
    home = folder.resolve()
    for line in (folder / receipt).read_text(encoding="utf-8", errors="replace").splitlines(keepends=True):
        name = line.rstrip("\n").partition("  ")[2]
        path = folder / name
        is_inside = path.is_file() and path.resolve().is_relative_to(home)
        if is_inside and receipt_line(name, path.read_bytes()) == line:
            found[name] = line
    return found


def receipt_line(name: str, content: bytes) -> str:
    """As sha256sum writes it."""
    return f"{checksum_of(content)}  {name}\n"


def check_replaceable(path: Path, ours: bool, words: str) -> None:
    holds_something = path.is_file() and path.stat().st_size > 0
    if path.is_dir() or (holds_something and not ours):
        raise UsageError(
            f"{path} exists, and does not hold {words} as Sparring left it. Choose another --out, or move it away."
        )


def _receipt_of(path: Path) -> Path:
    return path.parent / RECEIPTS / f"{path.name}.sha256"


def checksum_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _start_of(path: Path, size: int) -> str:
    try:
        with path.open("rb") as file:
            return file.read(size).decode(errors="replace")
    except OSError:
        return ""
