"""Files that are whole or absent, whenever the process dies, and that hold data only: JSON and safetensors."""

import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sparring.core.errors import UsageError, first_line, require

FORMAT_VERSION = 2


def write_bytes(path: Path, content: bytes) -> None:
    write_together({path: content})


def write_together(
    files: Mapping[Path, bytes], outdated: Iterable[Path] = (), make_room: Callable[[], None] = lambda: None
) -> None:
    """No file changes until all are on the disk. Then the `outdated` ones go, and these take their places in order.

    Args:
        make_room: puts away whatever else these outdate.
    """
    partials = {path: path.with_name(path.name + ".partial") for path in files}
    try:
        for path, content in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with partials[path].open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        for path in outdated:
            path.unlink(missing_ok=True)
        make_room()
        for path, partial in partials.items():
            partial.replace(path)
    finally:
        for partial in partials.values():
            partial.unlink(missing_ok=True)


@contextmanager
def whole_folder(path: Path) -> Iterator[Path]:
    """Yields a folder to fill, which takes the name `path` only when it is complete.

    If there is a folder of that name, the files move into it, the weights last, and whatever else it holds stays.
    """
    partial = path.with_name(path.name + ".partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        yield partial
    except BaseException:
        shutil.rmtree(partial, ignore_errors=True)
        raise
    if not path.exists():
        partial.rename(path)
        return
    (path / "model.safetensors").unlink(missing_ok=True)
    for file in sorted(partial.iterdir(), key=lambda file: file.name == "model.safetensors"):
        if file.is_dir():
            shutil.copytree(file, path / file.name, dirs_exist_ok=True)
        else:
            shutil.move(file, path / file.name)
    shutil.rmtree(partial)


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, json_bytes(value))


def json_bytes(value: Any) -> bytes:
    return _encoded(json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def write_text(path: Path, text: str) -> None:
    write_bytes(path, _encoded(text))


def _encoded(text: str) -> bytes:
    """In UTF-8. What is not, such as a file name in another encoding, is written as escapes, which JSON reads back."""
    return text.encode(errors="backslashreplace")


def damaged(path: Path, cause: BaseException | str) -> UsageError:
    reason = cause if isinstance(cause, str) else first_line(cause)
    return UsageError(
        f"{path} is damaged ({reason}). Restore it from a copy, or run the training command again with --resume."
    )


def read_json(path: Path, *keys: str) -> dict[str, Any]:
    """A JSON object that must have these keys."""
    require(path.is_file(), f"{path} is missing.")
    try:
        value = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError, RecursionError) as error:
        raise damaged(path, error) from error
    check_version(path, value.get("format_version", FORMAT_VERSION))
    if lacking := [key for key in keys if key not in value]:
        raise damaged(path, f"it has no {lacking[0]!r}")
    return value


def check_version(path: Path, version: Any) -> None:
    require(
        isinstance(version, int) and version <= FORMAT_VERSION,
        f"{path} has format_version {version}, from a newer Sparring, and this one reads {FORMAT_VERSION}: upgrade.",
    )
