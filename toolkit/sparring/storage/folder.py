"""A run folder, for reading."""

import json
import shlex
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import MISSING, dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sparring.core.errors import UsageError, require
from sparring.core.registry import settings_class
from sparring.core.settings import Settings, flag_of, format_amount
from sparring.storage.evidence_files import EXAMPLES, UNFINISHED, read_examples
from sparring.storage.migrations import read_stored
from sparring.storage.writing import damaged

if TYPE_CHECKING:
    import pandas as pd

# Settings that say where and how a run is carried out, not what it computes. They may change on resuming.
CIRCUMSTANCES = ("out", "resume", "overwrite", "checkpoint_minutes", "trackers", "device", "compile")


@dataclass(frozen=True)
class Run:
    """A run folder. docs/runs.md describes its files."""

    folder: Path

    def __post_init__(self) -> None:
        object.__setattr__(self, "folder", Path(self.folder))

    def __fspath__(self) -> str:
        return str(self.folder)

    @property
    def config(self) -> dict[str, Any]:
        require(self.folder.is_dir(), f"There is no run folder {self.folder}. Check the path.")
        inside = self.folder.name in ("model", "last") and Run(self.folder.parent).started
        require(not inside, f"{self.folder} is not a run folder, but part of one. Give {self.folder.parent}.")
        is_stopped = not self.started and (self.folder / UNFINISHED / "config.json").is_file()
        require(not is_stopped, f"The audit in {self.folder} is not finished. Give its command again, with --resume.")
        require(self.started, f"{self.folder} is not a run folder: it has no config.json.")
        return read_stored(self.folder / "config.json", "format_version", "task", "settings", "resolved", "data")

    @property
    def settings(self) -> Settings:
        config = self.config
        try:
            return settings_class(config["task"])(**config["settings"], out=self.folder)
        except TypeError as error:
            raise UsageError(
                f"{self.folder / 'config.json'} is damaged, or from a newer Sparring ({error})."
            ) from error

    @property
    def started(self) -> bool:
        return (self.folder / "config.json").is_file()

    @property
    def is_audit(self) -> bool:
        """An audit's folder has figures and a report, and no model."""
        return "audit" in self.config

    @property
    def command(self) -> str:
        """The command that made it."""
        return command_of(self.config, self.settings)

    @property
    def finished(self) -> bool:
        return (self.folder / "metrics.json").is_file()

    @property
    def has_figures(self) -> bool:
        """Finished, with a metrics.json that is not damaged."""
        try:
            return self.finished and bool(self.metrics)
        except UsageError:
            return False

    @property
    def metrics(self) -> dict[str, Any]:
        self._require("metrics.json")
        return read_stored(self.folder / "metrics.json", "clean_accuracy", "robust_accuracy", "attacks", "warnings")

    @property
    def own_metrics(self) -> dict[str, Any]:
        """The figures for the run's own threat model and test set, whatever a later evaluation has asked."""
        metrics = self.metrics
        return next((each for each in [*metrics["earlier"], metrics] if each["own"]), metrics)

    @property
    def examples(self) -> "pd.DataFrame | None":
        """examples.csv, which belongs to the figures at the top of `metrics`; or None if the folder has none."""
        return read_examples(self.folder) if (self.folder / EXAMPLES).is_file() else None

    @property
    def exhibits(self) -> dict[str, Any]:
        """The report's pictures and tables, under "attack" and "training"."""
        path = self.folder / "exhibits.json"
        return read_stored(path, "attack", "training") if path.exists() else {"attack": [], "training": []}

    @property
    def history(self) -> list[dict[str, Any]]:
        path = self.folder / "history.jsonl"
        try:
            return [json.loads(line) for line in path.read_bytes().splitlines()] if path.exists() else []
        except ValueError as error:
            raise damaged(path, error) from error

    def model_folder(self, checkpoint: str = "best") -> Path:
        require(checkpoint in ("best", "last"), f"checkpoint is 'best' or 'last', not {checkpoint!r}.")
        require(not self.is_audit, f"{self.folder} is an audit, which keeps no model. For other figures, audit again.")
        return self._require("model" if checkpoint == "best" else "last")

    def _require(self, name: str) -> Path:
        if not (self.folder / name).exists():
            require(not self.is_audit, f"{self.folder / name} is missing. Audit again: {self.command}")
            raise UsageError(
                f"{self.folder / name} is missing. If the run is unfinished, finish it: {self.command} --resume"
            )
        return self.folder / name


def stored(settings: Settings) -> dict[str, Any]:
    """The settings as config.json holds them."""
    values = {each.name: getattr(settings, each.name) for each in fields(settings) if each.name not in CIRCUMSTANCES}
    for name in settings.stored_paths:
        if values[name] and not settings.is_name(name) and Path(values[name]).exists():
            values[name] = str(Path(values[name]).resolve())
    return json.loads(json.dumps(values))


def command_of(config: dict[str, Any], settings: Settings, more: Sequence[str] = ()) -> str:
    """The command that gives this config.json, with these settings and `more` flags."""
    arguments = config.get("audit") or config.get("harden")
    if arguments is None:
        return command_for(settings, more=more)
    words = list(more)
    if arguments["classes"]:
        words += ["--classes", *(f"{name}={target}" for name, target in arguments["classes"].items())]
    if arguments["reference"]:
        words += ["--reference", arguments["reference"]]
    if "audit" not in config:
        return command_for(settings, "harden", words)
    return command_for(settings, "audit", words, stated=config["resolved"]["stated"])


def command_for(
    settings: Settings, command: str = "train", more: Sequence[str] = (), stated: Sequence[str] = ()
) -> str:
    """The command that gives these settings. Those in `stated` are written even at their defaults."""
    words = ["sparring", command, settings.task_name]
    defaults = {"audit": settings.audit_defaults, "harden": settings.harden_defaults | {"model": MISSING}}
    for option in fields(settings):
        value = getattr(settings, option.name)
        default = defaults.get(command, {}).get(option.name, option.default)
        if option.name == "eps":
            default = settings.usual_eps
        if option.name == "norm":
            default = settings.usual_norm
        if option.name == "hardens":  # The command says it.
            continue
        usual = default is not MISSING and value == default and option.name not in stated
        if usual or option.name in CIRCUMSTANCES or (command == "audit" and option.name not in settings.audit_flags):
            continue
        if isinstance(value, bool) and isinstance(option.default, bool):
            words.append(flag_of(option.name if value else f"no_{option.name}"))
        else:
            parts = value if isinstance(value, tuple) else [value]
            words += [flag_of(option.name), *(format_amount(p) if isinstance(p, float) else str(p) for p in parts)]
    return shell_line([*words, *more, "--out", str(settings.folder)])


def shell_line(words: list[str]) -> str:
    """Quoted for this system's shell. Windows takes no single quotes, and needs double ones around < > & | ^."""
    if sys.platform != "win32":
        return shlex.join(words)
    quoted = (subprocess.list2cmdline([word]) for word in words)
    return " ".join(f'"{word}"' if {*word} & {*"<>&|^(),;"} and not word.startswith('"') else word for word in quoted)
