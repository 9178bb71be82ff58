"""The flags of each command, beside a task's settings. A field's docstring is its help."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import tyro

import sparring
from sparring.cli.gate import Gate
from sparring.core.errors import UsageError
from sparring.core.settings import Amount, AttackName
from sparring.files.layout import FileLayout

if TYPE_CHECKING:
    from sparring.runs.parts.models import OwnModel


@dataclass(frozen=True, kw_only=True)
class AuditFlags(Gate):
    classes: tuple[str, ...] = ()
    """The model's name or number for each class that the data names otherwise, as DATA=MODEL: fraud=1 genuine=0."""

    def class_mapping(self) -> dict[str, str]:
        mapping = {}
        for word in self.classes:
            pair = re.fullmatch(r"(.+?)(?<![<>])=(.+)", word)  # A class may be named <=50K.
            if pair is None:
                raise UsageError(f"--classes takes DATA=MODEL, such as fraud=1 genuine=0; not {word!r}.")
            mapping[pair[1]] = pair[2]
        return mapping


@dataclass(frozen=True, kw_only=True)
class ReferenceAuditFlags(AuditFlags):
    reference: str | None = None
    """A file whose rows give the standard deviations, ranges and categories, such as the training data; or a data
    set's name, for its training rows. None means the audited rows."""


@dataclass(frozen=True)
class SweepFlags:
    methods: tuple[str, ...] = ()
    """The methods to sweep over, each with any options of its own, as trades:beta=3. None given means --method."""
    eps_values: tuple[Amount, ...] = ()
    """The values of eps to sweep over, in its unit. None given means --eps."""
    seeds: tuple[int, ...] = ()
    """The seeds to sweep over. None given means --seed."""
    workers: int = 1
    """Runs to train at once. Several small models fill a large GPU better than one."""


@dataclass(frozen=True, kw_only=True)
class RunFlags:
    run: tyro.conf.Positional[Path]
    """The run folder."""
    model: str | None = None
    """If the run trained a network of your own: the module:function that builds it, given the number of classes. If it
    hardened a model with code of its own: that model, as it was given then."""

    def network(self) -> "OwnModel":
        from sparring.runs.task import kind_of

        if not self.model:
            return None
        run = sparring.Run(self.run)
        return kind_of(run.settings).store.open_own(self.model, len(run.config["classes"]))


@dataclass(frozen=True, kw_only=True)
class EvaluateFlags(Gate, FileLayout, RunFlags):
    attack: AttackName = "auto"
    """The attack. On the same examples and budget, a weaker one adds its figure under `attacks`, and never raises
    robust_accuracy."""
    eps: Amount | None = None
    """The attacker's budget, in the task's unit. None means the run's."""
    norm: Literal["linf", "l2", "l1"] | None = None
    """The norm of the budget. None means the run's."""
    test_size: int | None = None
    """Examples in a stratified subset of the test data. None means the run's."""
    first: int | None = None
    """In place of --test-size: so many examples from the start of the test data."""
    attacked_size: int | None = None
    """In place of --test-size, where one class is attacked: so many examples of it, and every example of the others."""
    replay: tuple[str, ...] = ()
    """Folders of audits or runs, whose evasions are tried first. With --attack replay, nothing else runs."""
    max_queries: int | None = None
    """The most inputs that the attack may have a model without gradients score, for each example."""
    cheapest: bool = False
    """Also find how much attack each example needs, up to four times the budget, for examples.csv and the curve."""
    test_data: str | None = None
    """Path of other test data, which the flags for files describe. None means the run's."""
    threshold: float | None = None
    """With two classes, the probability above which an example is flagged. None means the run's."""
    certify: bool = False
    """For a small ReLU network on images, also prove a lower bound. Table networks always get one."""
    patch: int | None = None
    """For images, in place of --eps: any content in a square with a side of so many pixels, anywhere."""
    rotate: float | None = None
    """For images, in place of --eps: the worst of a grid of rotations, up to so many degrees either way."""
    shift: float | None = None
    """For images, alone or with --rotate: the worst of a grid of shifts, up to so many pixels along each axis."""
    smooth: float | None = None
    """For images: measure and prove the classifier that votes under Gaussian noise of this standard deviation. None
    means the run's, and 0 the network alone."""
    smooth_draws: int | None = None
    """The votes that --smooth counts for each image. None means the run's."""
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
    evasions: tuple[str, ...] = ()
    """For text: all, none, or any of restyle, space, hide, bury, interleave, trigger and module:function. None given
    means the run's."""
    harmless: tuple[str, ...] = ()
    """For text: further files of harmless texts, whose false positives are counted. None given means the run's."""
    value_column: str | None = None
    """For tables: a column with each row's money, to give the figures in money too. None means the run's."""
    lock_down: bool = False
    """For tables: also give the recall under attack with each movable column frozen, and the best few together."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where to run; auto takes a GPU if there is one."""


@dataclass(frozen=True, kw_only=True)
class PredictFlags(FileLayout, RunFlags):
    source: tyro.conf.Positional[Path]
    """A file of rows, an image, or a folder of images."""
    out: Path = Path("predictions.csv")
    """The CSV file to write. It may replace earlier predictions, and no other file."""
    checkpoint: Literal["best", "last"] = "best"
    """Which of the run's two models to use."""


@dataclass(frozen=True)
class ReportFlags:
    runs: tyro.conf.Positional[tuple[Path, ...]]
    """The folder of a run or an audit; or several, or a sweep's, to compare."""
    out: Path | None = None
    """The page to write, or the comparison's table as .md, .csv or .tex. None means report.html in the one folder
    that is named, or else comparison.html. It may replace an earlier report, and no other file."""


@dataclass(frozen=True, kw_only=True)
class ExportFlags(RunFlags):
    out: Path = Path("model.onnx")
    """A folder, which gets a serve.py for raw inputs and all that it needs; or an .onnx file, with any tokenizer
    beside it."""
    checkpoint: Literal["best", "last"] = "best"
    """Which of the run's two models to use."""


@dataclass(frozen=True)
class DemoFlags:
    out: Path = Path("runs/demo")
    """The folder for the data, the runs and their reports."""
