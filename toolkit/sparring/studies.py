"""What a recipe is made of: flags with a paper's defaults, rows of runs, and tables and figures made from them."""

import base64
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sparring.cli.parsing import as_command, given_flags, parse_settings
from sparring.core.exhibits import Exhibit
from sparring.core.lazy import exports
from sparring.core.settings import AttackName, Settings
from sparring.storage.ownership import check_page, check_replaceable, is_page
from sparring.storage.writing import read_json, write_bytes, write_json, write_text

if TYPE_CHECKING:
    from sparring.core.examples import stratified_split
    from sparring.reports.comparison import spread
    from sparring.storage.folder import Run
else:
    __getattr__ = exports("sparring", {"core.examples": ["stratified_split"], "reports.comparison": ["spread"]})

__all__ = [
    "Results", "Study", "as_command", "best_and_last", "figures", "recipe", "spread", "stratified_split", "warnings_of",
]  # fmt: skip


@dataclass(frozen=True)
class StudyFlags:
    study: bool = False
    """Run the whole study, not one run. --preset cpu implies it, unless --method names one run."""
    seeds: tuple[int, ...] = (0,)
    """The seeds of each of the study's rows."""
    workers: int = 1
    """Runs of the study to train at once."""


class Results:
    """A study's tables and figures. `write` puts them in results.md and results.html."""

    def __init__(self, folder: Path, title: str) -> None:
        self.folder, self.title = folder, title
        self.exhibits: list[Exhibit] = []
        check_page(folder / "results.html")
        self._check("results.md")

    def _check(self, name: str) -> None:
        """A file is an earlier result if it belongs to the page of results beside it."""
        path, page = self.folder / name, self.folder / "results.html"
        ours = is_page(page) and path.is_file()
        if ours and name.endswith(".png"):
            ours = base64.b64encode(path.read_bytes()) in page.read_bytes()
        elif ours:
            ours = path.read_bytes().startswith(f"# {self.title[:12]}".encode())
        check_replaceable(path, ours, "an earlier result")

    def table(self, title: str, columns: Sequence[str], rows: Sequence[Sequence[object]], caption: str = "") -> None:
        self.exhibits.append(Exhibit(title, caption, columns=list(columns), rows=[list(map(str, row)) for row in rows]))

    def picture(self, title: str, png: str, caption: str = "") -> None:
        self.exhibits.append(Exhibit(title, caption, png=png))

    @contextmanager
    def chart(self, title: str, caption: str = "") -> Iterator[Any]:
        """A matplotlib figure to draw on, which then becomes a picture."""
        from sparring.reports.figures import figure, png_of

        with figure(9, 3.4) as drawn:
            yield drawn
            self.picture(title, png_of(drawn), caption)

    def tradeoff(self, title: str, points: Mapping[str, Sequence[tuple[float, float]]], caption: str = "") -> None:
        """A picture of each name's points, which are clean and robust accuracies."""
        from sparring.reports.charts import tradeoff_chart

        self.picture(title, tradeoff_chart({name: list(each) for name, each in points.items()}), caption)

    def remembered(self, name: str, compute: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """What `compute` gives, kept in the folder so that a study resumes. `name` ends in .json or .safetensors."""
        from sparring.storage.tensors import load_state, save_state

        path = self.folder / name
        read, write = (read_json, write_json) if path.suffix == ".json" else (load_state, save_state)
        if not path.exists():
            write(path, compute())
        return read(path)

    def write(self) -> None:
        from sparring.core import console
        from sparring.reports.pages import render

        lines, pictures = [f"# {self.title}"], {}
        for exhibit in self.exhibits:
            lines += ["", f"## {exhibit.title}", "", exhibit.caption, ""]
            if exhibit.png:
                name = re.sub(r"\W+", "-", exhibit.title.lower()).strip("-") + ".png"
                self._check(name)
                pictures[name] = base64.b64decode(exhibit.png)
                lines.append(f"![{exhibit.title}]({name})")
            else:
                lines += [
                    f"| {' | '.join(row)} |" for row in (exhibit.columns, ["---"] * len(exhibit.columns), *exhibit.rows)
                ]
                console.say(exhibit.title)
                console.show_table(exhibit.columns, exhibit.rows)
        write_text(self.folder / "results.html", render("study.html", title=self.title, exhibits=self.exhibits))
        write_text(self.folder / "results.md", "\n".join(lines) + "\n")
        for name, content in pictures.items():
            write_bytes(self.folder / name, content)
        console.say(f"Results: {self.folder / 'results.html'}")


class Study(Results):
    """Rows of runs that share most settings, and the tables made from them.

    Attributes:
        settings: what every row starts from.
        given: the names of the settings that the user gave as flags, such as `train_size`.
    """

    def __init__(self, settings: Any, flags: StudyFlags, preset: str | None, title: str, given: set[str]) -> None:
        name = Path(sys.argv[0]).stem + (f"-{preset}" if preset else "")
        super().__init__(settings.out or Path("runs", name), title)
        self.settings, self.flags, self.preset, self.given = settings, flags, preset, given
        self.tested: set[int] = set()

    def train(
        self, rows: Mapping[str, Mapping[str, Any]], *, attacks: Sequence[AttackName] = ()
    ) -> "dict[str, list[Run]]":
        """A run for each row and seed. Finished ones are skipped, and an unfinished one is resumed.

        A row gives the settings that it changes. A value may be a function of the seed.
        """
        from sparring.runs.sweep import train_all

        grid = {}
        for name, changes in rows.items():
            for seed in self.flags.seeds:
                values = {key: value(seed) if callable(value) else value for key, value in changes.items()}
                out = self.folder / re.sub(r"[^\w+.]+", "-", name).strip("-") / f"seed{seed}"
                grid[name, seed] = replace(
                    self.settings, **values, seed=seed, out=out, resume=not self.settings.overwrite
                )
        runs = dict(zip(grid, train_all(list(grid.values()), workers=self.flags.workers, attacks=attacks), strict=True))
        self.tested |= {run.metrics["examples"] for run in runs.values()}
        return {name: [runs[name, seed] for seed in self.flags.seeds] for name in rows}

    def folder_of(self, runs: "Sequence[Run]", inside: str = "") -> Callable[[int], str]:
        """For a row that builds on another row's run of the same seed."""
        return lambda seed: str(runs[self.flags.seeds.index(seed)].folder / inside)

    @property
    def scale(self) -> str:
        """The setting, for a caption of the rows trained so far."""
        settings, count = self.settings, len(self.flags.seeds)
        tested = " or ".join(f"{size:,}" for size in sorted(self.tested))
        return (
            f"{settings.model}; {settings.train_size or 'all'} training and {tested} test examples; "
            f"{settings.epochs} epochs. Percent"
            + (f", mean ± standard deviation of {count} seeds." if count > 1 else "; one seed.")
        )


def figures(runs: "Sequence[Run]", *path: str) -> str:
    """An entry of metrics.json in percent, over seeds: `figures(runs, "last", "robust_accuracy")`."""
    from sparring.reports.comparison import spread

    values: list[Any] = [run.metrics for run in runs]
    for key in path:
        values = [value.get(key, {}) for value in values]
    return "" if {} in values else spread(values)


def best_and_last(runs: "Sequence[Run]", *path: str) -> str:
    """The same entry for the best epoch and for the last, as `best / last`."""
    return f"{figures(runs, *path)} / {figures(runs, 'last', *path)}"


def warnings_of(runs: "Sequence[Run]") -> str:
    return ", ".join(sorted({warning["code"] for run in runs for warning in run.metrics["warnings"]}))


def recipe(
    kind: type[Settings],
    study: Callable[[Study], None],
    *,
    description: str | None,
    paper: Mapping[str, Any],
    presets: Mapping[str, Mapping[str, Any]],
) -> None:
    """A recipe's command: one run with the `paper` settings as defaults, or with --study, all of them."""
    with as_command():
        arguments = sys.argv[1:]
        settings, flags, preset = parse_settings(
            kind, StudyFlags, arguments, program=sys.argv[0], description=description, defaults=paper, presets=presets
        )
        from sparring.runs.train import train
        from sparring.runtime.processes import Processes

        given = set(given_flags(arguments))
        if not flags.study and (preset != "cpu" or "method" in given):
            train(settings)
            return
        whole = Study(settings, flags, preset, (description or "").partition("\n")[0].rstrip("."), given)
        study(whole)
        Processes.launched(settings.device).from_main(whole.write)
