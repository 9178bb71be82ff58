"""Each command's flags, and the library call behind it."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

import tyro

import sparring
from sparring.cli.demo import show
from sparring.cli.parsing import parse_settings
from sparring.cli.summaries import COMMANDS
from sparring.core.errors import require
from sparring.core.registry import settings_class, task_names
from sparring.core.settings import Amount, AttackName, Settings
from sparring.files.layout import FileLayout

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Gate:
    fail_under: float | None = None
    """For CI: after writing everything, exit with status 3 if the figure is below this share, such as 0.8. The figure
    is recall under attack where one class is attacked, and otherwise robust accuracy."""

    def __post_init__(self) -> None:
        require(
            0 <= (self.fail_under or 0) <= 1, f"--fail-under is a share, such as 0.8 for 80%; not {self.fail_under}."
        )

    def judge(self, metrics: dict[str, Any]) -> None:
        from sparring.core import console
        from sparring.reports.headline import gated_figure

        name, figure = gated_figure(metrics)
        if self.fail_under is not None and figure < self.fail_under:
            console.say(f"Failed: {name} is {figure:.4g}, which is under --fail-under {self.fail_under:g}.")
            raise SystemExit(3)


@dataclass(frozen=True, kw_only=True)
class Audit(Gate):
    classes: tuple[str, ...] = ()
    """The model's name or number for each class that the data names otherwise, as DATA=MODEL: fraud=1 genuine=0."""


@dataclass(frozen=True, kw_only=True)
class TableAudit(Audit):
    reference: str | None = None
    """A file whose rows give the standard deviations, ranges and categories, such as the training data; or a data
    set's name, for its training rows. None means the audited rows."""


@dataclass(frozen=True)
class Grid:
    methods: tuple[str, ...] = ()
    """The methods to sweep over, each with any options of its own, as trades:beta=3. None given means --method."""
    eps_values: tuple[Amount, ...] = ()
    """The values of eps to sweep over, in its unit. None given means --eps."""
    seeds: tuple[int, ...] = ()
    """The seeds to sweep over. None given means --seed."""
    workers: int = 1
    """Runs to train at once. Several small models fill a large GPU better than one."""


@dataclass(frozen=True, kw_only=True)
class OfRun:
    run: tyro.conf.Positional[Path]
    """The run folder."""
    model: str | None = None
    """If the run trained a network of your own: the module:function that builds it, given the number of classes."""

    def network(self) -> Any:
        from sparring.runs.networks import own_network

        return self.model and own_network(self.model, len(sparring.Run(self.run).config["classes"]))


@dataclass(frozen=True, kw_only=True)
class Evaluate(Gate, FileLayout, OfRun):
    attack: AttackName = "auto"
    """The attack. On the same examples and budget, a weaker one adds its figure under `attacks`, and never raises
    robust_accuracy."""
    eps: Amount | None = None
    """The attacker's budget, in the task's unit. None means the run's."""
    norm: Literal["linf", "l2"] | None = None
    """The norm of the budget. None means the run's."""
    test_size: int | None = None
    """Examples in a stratified subset of the test data. None means the run's."""
    test_data: str | None = None
    """Path of other test data, which the flags for files describe. None means the run's."""
    threshold: float | None = None
    """With two classes, the probability above which an example is flagged. None means the run's."""
    certify: bool = False
    """For a small ReLU network on images, also prove a lower bound. Table networks always get one."""
    edits: int | None = None
    """For text: attack real text with so many edits. None means what the run did; with --eps, its embeddings."""
    edit_kinds: tuple[str, ...] = ()
    """typos, disguises, characters, synonyms or padding. None given means the run's."""
    synonyms: str | None = None
    """For the kind synonyms: a text file with a group of words on each line. None means the run's."""
    attacked_class: str | None = None
    """With --edits, the only class whose texts are attacked. None means the run's."""
    attacked_text: str | None = None
    """With --edits, the only column of a pair that is attacked. None means the run's."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where to run; auto takes a GPU if there is one."""


@dataclass(frozen=True, kw_only=True)
class Predict(FileLayout, OfRun):
    source: tyro.conf.Positional[Path]
    """A file of rows, an image, or a folder of images."""
    out: Path = Path("predictions.csv")
    """The CSV file to write. It may replace earlier predictions, and no other file."""
    checkpoint: Literal["best", "last"] = "best"
    """Which of the run's two models to use."""


@dataclass(frozen=True)
class Report:
    runs: tyro.conf.Positional[tuple[Path, ...]]
    """The folder of a run or an audit; or several, or a sweep's, to compare."""
    out: Path | None = None
    """The page to write, or the comparison's table as .md, .csv or .tex. None means report.html in the one folder
    that is named, or else comparison.html. It may replace an earlier report, and no other file."""


@dataclass(frozen=True, kw_only=True)
class Export(OfRun):
    out: Path = Path("model.onnx")
    """The ONNX file to write. A text model's tokenizer is saved beside it."""
    checkpoint: Literal["best", "last"] = "best"
    """Which of the run's two models to use."""


@dataclass(frozen=True)
class Demo:
    out: Path = Path("runs/demo")
    """The folder for the data, the runs and their reports."""


def _flags(kind: type[T], command: str, arguments: list[str]) -> T:
    return tyro.cli(kind, prog=f"sparring {command}", description=COMMANDS[command], args=arguments)


def _task_flags(command: str, extra: type[T], arguments: list[str]) -> tuple[Settings, T]:
    tasks = "|".join(task_names())
    if arguments[:1] in (["-h"], ["--help"]):
        print(f"usage: sparring {command} {tasks} --data NAME|PATH [options]\n")
        print(f"sparring {command} TASK --help lists a task's options.")
        raise SystemExit(0)
    require(arguments and not arguments[0].startswith("-"), f"Name the task first: sparring {command} {tasks} ...")
    kind, program = settings_class(arguments[0]), f"sparring {command} {arguments[0]}"
    description = COMMANDS[command].partition(":")[0] + "." if command == "audit" else kind.__doc__
    return parse_settings(
        kind, extra, arguments[1:], program=program, description=description, audit=command == "audit"
    )[:2]


def train(arguments: list[str]) -> None:
    settings, gate = _task_flags("train", Gate, arguments)
    gate.judge(sparring.train(settings).own_metrics)


def audit(arguments: list[str]) -> None:
    settings, flags = _task_flags("audit", TableAudit if arguments[:1] == ["tabular"] else Audit, arguments)
    pairs = [re.fullmatch(r"(.+?)(?<![<>])=(.+)", word) for word in flags.classes]
    require(all(pairs), f"--classes takes DATA=MODEL, such as fraud=1 genuine=0; not {' '.join(flags.classes)!r}.")
    classes = {pair[1]: pair[2] for pair in pairs if pair}
    flags.judge(sparring.audit(settings, classes=classes, reference=getattr(flags, "reference", None)).metrics)


def sweep(arguments: list[str]) -> None:
    settings, grid = _task_flags("sweep", Grid, arguments)
    sparring.sweep(settings, methods=grid.methods, eps_values=grid.eps_values, seeds=grid.seeds, workers=grid.workers)


def evaluate(arguments: list[str]) -> None:
    flags = _flags(Evaluate, "evaluate", arguments)
    own = {name: value for name, value in vars(flags).items() if name not in vars(FileLayout()) | vars(Gate())}
    flags.judge(sparring.evaluate_run(**own | {"model": flags.network()}, layout=flags))


def export(arguments: list[str]) -> None:
    flags = _flags(Export, "export", arguments)
    sparring.export(flags.run, flags.out, checkpoint=flags.checkpoint, model=flags.network())


def predict(arguments: list[str]) -> None:
    flags = _flags(Predict, "predict", arguments)
    require(
        flags.out.suffix.lower() == ".csv", f"Predictions are written as CSV, so --out {flags.out} should end in .csv."
    )
    require(flags.out.resolve() != flags.source.resolve(), "--out would replace the input. Choose another file.")
    from sparring.core import console
    from sparring.files.predictions import write_csv
    from sparring.storage.ownership import check_replaceable, is_predictions

    check_replaceable(flags.out, is_predictions(flags.out), "earlier predictions")
    table = sparring.predict(flags.run, flags.source, checkpoint=flags.checkpoint, layout=flags, model=flags.network())
    write_csv(table, flags.out)
    console.say(f"Wrote {len(table):,} prediction(s) to {flags.out}")


def report(arguments: list[str]) -> None:
    flags = _flags(Report, "report", arguments)
    from sparring.core import console
    from sparring.reports.comparison import mismatches, summary_table
    from sparring.reports.pages import runs_in

    path, runs = sparring.write_report(flags.runs, flags.out), runs_in(flags.runs)
    console.show_table(*summary_table(runs))
    for mismatch in mismatches(runs):
        console.say(f"Warning: {mismatch}")
    console.say(f"Report: {path}")


def demo(arguments: list[str]) -> None:
    show(_flags(Demo, "demo", arguments).out, lambda command, words: globals()[command](words))
