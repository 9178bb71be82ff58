"""Rows of runs that share most settings."""

import re
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sparring.core.settings import AttackName, flag_of
from sparring.studies.cells import warnings_of
from sparring.studies.results import Results

if TYPE_CHECKING:
    from sparring.storage.folder import Run

# These say how a run is measured, and not what it is. So where the user gives one, no row changes it.
MEASURING = ("attack", "curve", "test_size")


@dataclass(frozen=True)
class StudyFlags:
    study: bool = False
    """Run the whole study, not one run. --preset cpu implies it, unless --method names one run."""
    seeds: tuple[int, ...] = (0,)
    """The seeds of each of the study's rows."""
    workers: int = 1
    """Runs of the study to train at once."""


class Study(Results):
    """Rows of runs that share most settings, and the tables made from them.

    Attributes:
        settings: what every row starts from.
        given: the names of the settings that the user gave as flags, such as `train_size`.
    """

    def __init__(self, settings: Any, flags: StudyFlags, preset: str | None, title: str, given: set[str]) -> None:
        name = Path(sys.argv[0]).stem + (f"-{preset}" if preset else "")
        super().__init__(settings.out or Path("runs", name), title)
        self.settings = settings
        self.flags = flags
        self.preset = preset
        self.given = given
        self._trained: defaultdict[str, list[Run]] = defaultdict(list)

    def train(
        self,
        rows: Mapping[str, Mapping[str, Any]],
        *,
        attacks: Sequence[AttackName] = (),
        seeds: Sequence[int] | None = None,
    ) -> "dict[str, list[Run]]":
        """A run for each row and seed. Finished ones are skipped, and an unfinished one is resumed.

        Args:
            rows: the settings that each changes. A value may be a function of the seed.
            attacks: further attacks on each finished run.
            seeds: those of these rows, if not the study's.
        """
        from sparring.runs.sweep import train_all

        seeds = self.flags.seeds if seeds is None else seeds
        self._note_overruled_flags(rows)
        grid = {(name, seed): self._settings_of(name, rows[name], seed) for name in rows for seed in seeds}
        trained = train_all(list(grid.values()), workers=self.flags.workers, attacks=attacks)
        runs = dict(zip(grid, trained, strict=True))
        for (name, _), run in runs.items():
            self._trained[name].append(run)
        return {name: [runs[name, seed] for seed in seeds] for name in rows}

    def write(self) -> None:
        """The runs' warnings come last, whatever the recipe's own tables show."""
        if warned := [[name, codes] for name, runs in self._trained.items() if (codes := warnings_of(runs))]:
            caption = "These may put the figures above in doubt. Each run's report explains its own."
            self.table("Warnings", ["Row", "Of any of its runs"], warned, caption)
        super().write()

    def _settings_of(self, name: str, changes: Mapping[str, Any], seed: int) -> Any:
        kept = self.given.intersection(MEASURING)
        values = {key: value(seed) if callable(value) else value for key, value in changes.items() if key not in kept}
        out = self.folder / re.sub(r"[^\w+.]+", "-", name).strip("-") / f"seed{seed}"
        return replace(self.settings, **values, seed=seed, out=out, resume=not self.settings.overwrite)

    def _note_overruled_flags(self, rows: Mapping[str, Mapping[str, Any]]) -> None:
        from sparring.core import console

        for key in sorted(self.given.difference(MEASURING)):
            given = getattr(self.settings, key, None)
            if names := [name for name, changes in rows.items() if changes.get(key, given) != given]:
                console.say(f"Note: these rows of the study have their own {flag_of(key)}: {', '.join(names)}.")

    def folder_of(self, runs: "Sequence[Run]", inside: str = "") -> Callable[[int], str]:
        """For a row that builds on another row's run of the same seed."""
        folders = {run.config["settings"]["seed"]: run.folder for run in runs}
        return lambda seed: str(folders[seed] / inside)

    @property
    def scale(self) -> str:
        """The setting, for a caption of the rows trained so far."""
        settings = self.settings
        count = len(self.flags.seeds)
        sizes = {run.metrics["examples"] for runs in self._trained.values() for run in runs}
        tested = " or ".join(f"{size:,}" for size in sorted(sizes))
        return (
            f"{settings.model}; {settings.train_size or 'all'} training and {tested} test examples; "
            f"{settings.epochs} epochs. Percent"
            + (f", mean ± standard deviation of {count} seeds." if count > 1 else "; one seed.")
        )
