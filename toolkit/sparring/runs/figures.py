"""The content of metrics.json, as records. docs/runs.md describes its keys."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Self

from sparring.evaluation.detection import Detection
from sparring.evaluation.result import Figures

Json = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Advice:
    """Says that the figures answer another question than a reader may think, and which `flags` ask that one."""

    title: str
    text: str
    flags: list[str]


@dataclass(frozen=True, kw_only=True)
class ThreatStatement:
    """A threat model at one budget, for readers and for comparisons.

    Attributes:
        summary: a few words.
        description: a few sentences.
        identity: what was stated beyond ε and the norm. Two evaluations of one run join only if theirs agree.
        resolved: what the attacker can really do, where the data settles some of that. Runs are compared by this, in
            place of ε and `identity`.
        attacked_class: the only class that is attacked, if there is one.
        table: with `columns` and `rows`. With `rules`, it replaces the description on a page.
        aside: what tells it from another threat with the same summary.
        curve_remark: for the caption of the curve.
    """

    summary: str
    description: list[str]
    identity: Json = field(default_factory=dict)
    resolved: Json | None = None
    attacked_class: str | None = None
    table: Json | None = None
    rules: list[str] = field(default_factory=list)
    aside: str = ""
    curve_remark: str = ""
    advice: Advice | None = None

    @classmethod
    def from_dict(cls, stored: Json) -> Self:
        advice = Advice(**stored["advice"]) if stored["advice"] else None
        return replace(cls(**stored), advice=advice)


@dataclass(frozen=True, kw_only=True)
class TestSet:
    """The examples behind the figures.

    Attributes:
        available: the size of the whole set, of which they may be a subset.
        crc32: of the examples as this model takes them; `whole_crc32` is that of the whole set.
        content: a checksum that another model shares if it is tested on the same examples, or None if unknown.
        parts: checksums of the parts that the model reads, by name. Another model shares those that it has too.
    """

    name: str
    source: str
    available: int
    crc32: str
    whole_crc32: str | None
    content: str | None
    parts: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Brief:
    """The headline figures of a run's model at another epoch than its best."""

    clean_accuracy: float
    robust_accuracy: float
    certified_accuracy: float | None
    attacks: dict[str, float]
    detection: Detection | None
    epoch: int

    @classmethod
    def of(cls, figures: Figures, epoch: int) -> Self:
        names = [each.name for each in fields(cls) if each.name != "epoch"]
        return cls(**{name: getattr(figures, name) for name in names}, epoch=epoch)


@dataclass(frozen=True)
class Question:
    """What figures answer. Two evaluations of a model may be merged only if this is the same."""

    eps: float
    norm: str
    threat: Json
    test_set: str
    threshold: float | None


@dataclass(frozen=True, kw_only=True)
class Record:
    """One evaluation of a run or an audit.

    Attributes:
        figures: of the best model, on the first test set.
        task_figures: the entries that the task adds.
        epoch: the best one. This, `last` and `before` are a run's.
        command: its own, if it came after the run.
        own: whether it answers the question that the run was made for.
    """

    figures: Figures
    test_set: TestSet
    threat: ThreatStatement
    other_tests: Mapping[str, Figures] = field(default_factory=dict)
    task_figures: Json = field(default_factory=dict)
    notes: Sequence[str] = ()
    epoch: int | None = None
    last: Brief | None = None
    before: Brief | None = None
    command: str | None = None
    own: bool = True

    @property
    def question(self) -> Question:
        figures = self.figures
        threshold = figures.detection["threshold"] if figures.detection else None
        return Question(figures.eps, figures.norm, self.threat.identity, self.test_set.crc32, threshold)

    def to_dict(self) -> Json:
        optional = {
            "epoch": self.epoch,
            "last": self.last and asdict(self.last),
            "before": self.before and asdict(self.before),
            "command": self.command,
        }
        return {
            **self.figures.to_dict(),
            "test_set": asdict(self.test_set),
            "threat": asdict(self.threat),
            "other_tests": {name: figures.to_dict() for name, figures in self.other_tests.items()},
            **self.task_figures,
            "notes": list(self.notes),
            **{key: value for key, value in optional.items() if value is not None},
            "own": self.own,
        }

    @classmethod
    def from_dict(cls, stored: Json) -> Self:
        """From metrics.json, or from an entry of its `earlier`."""
        known = {each.name for each in (*fields(cls), *fields(Figures))} | {"earlier", "format_version", "evidence"}
        return cls(
            figures=Figures.from_dict(stored),
            test_set=TestSet(**stored["test_set"]),
            threat=ThreatStatement.from_dict(stored["threat"]),
            other_tests={name: Figures.from_dict(figures) for name, figures in stored["other_tests"].items()},
            task_figures={key: value for key, value in stored.items() if key not in known},
            notes=stored["notes"],
            epoch=stored.get("epoch"),
            last=Brief(**stored["last"]) if "last" in stored else None,
            before=Brief(**stored["before"]) if "before" in stored else None,
            command=stored.get("command"),
            own=stored["own"],
        )
