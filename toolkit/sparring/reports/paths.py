"""Pages get passed around, so they show no absolute path: one would give away users' names and a machine's layout."""

import os
import re
import shlex
from collections.abc import Iterable
from pathlib import Path, PurePosixPath, PureWindowsPath

from sparring.storage.folder import Run, shell_line


class PathHider:
    """Writes each of some absolute paths as seen from the working folder; or if it is elsewhere, by its last part.

    Args:
        words: any values. Those that are absolute paths are hidden.
    """

    def __init__(self, words: Iterable[object]) -> None:
        self._shown: dict[str, str] = {}
        for path in {str(word) for word in words if isinstance(word, str | Path)}:
            if (short := _short_form(path)) is not None:
                self._shown[path] = short
                self._shown[shell_line([path])] = shell_line([short])
        longest_first = "|".join(map(re.escape, sorted(self._shown, key=len, reverse=True)))
        self._pattern = re.compile(rf"(?<![\w/+])(?:{longest_first})(?![\w+-])")

    def __call__(self, text: str) -> str:
        if not any(path in text for path in self._shown):
            return text
        return self._pattern.sub(lambda match: self._shown[match[0]], text)


def _short_form(word: str) -> str | None:
    """None unless it is an absolute path, of this system or of the one where the run was made."""
    path = PurePosixPath(word) if word.startswith("/") else PureWindowsPath(word)
    if not path.is_absolute() or not path.name:
        return None
    here = Path.cwd()
    is_above_home = here in Path(os.path.expanduser("~")).parents  # noqa: PTH111  (Path.home fails if there is none.)
    if Path(word).is_relative_to(here) and not is_above_home:
        return str(Path(word).relative_to(here))
    return path.name


def words_of(run: Run) -> list[object]:
    """Every value that the run was given, and the folders that it came to use."""
    words: list[object] = [run.folder, run.folder.resolve(), os.environ.get("SPARRING_DATA")]
    for value in (*run.config["settings"].values(), *(run.config.get("audit") or {}).values()):
        words += value if isinstance(value, list) else [value]
    metrics = run.metrics
    for figures in (metrics, *metrics["earlier"]):
        words += _words_in(figures.get("command") or "")
    return words


def _words_in(command: str) -> list[str]:
    if os.name == "nt":
        return [word.strip('"') for word in re.findall(r'"[^"]*"|\S+', command)]
    return shlex.split(command)
