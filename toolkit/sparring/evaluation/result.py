"""The figures of an evaluation."""

from dataclasses import asdict, dataclass, field, fields
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict

from torch import Tensor

from sparring.core.console import printable
from sparring.core.settings import format_amount
from sparring.evaluation.detection import Detection, OperatingPoints
from sparring.evaluation.warnings import Caveat

if TYPE_CHECKING:
    import pandas as pd

NORM_NAMES = {"linf": "L∞", "l2": "L2", "l1": "L1"}
UNITS = {"patch": "pixels of patch side", "rotation": "degrees of rotation", "shift": "pixels of shift"}
"""Any `norm` that is in neither, nor "own", is itself the plural of a unit that the budget counts."""


class ClassFigures(TypedDict):
    name: str
    examples: int
    clean_accuracy: float
    robust_accuracy: float


class CurvePoint(TypedDict):
    eps: float
    robust_accuracy: float
    examples: int
    recall: NotRequired[float]


class Need(TypedDict):
    """What breaks this share of the examples, and what is proved not to. Either is None if nothing is known."""

    share: float
    cheapest: float | None
    proved_below: float | None


class Cheapest(TypedDict):
    """Over the attacked `examples` that the model gets right, of which so many were `found` to fall within `limit`.

    Amounts are in the `unit`, as the stated `budget` is. `median` is None if over half withstand the limit.
    """

    unit: str
    budget: float
    limit: float
    examples: int
    found: int
    median: float | None
    needs: list[Need]


class ReplayCounts(TypedDict):
    """The evasions of one folder. `other_data_rows` and `forbidden_rows` name the first few, by their `row` there."""

    folder: str
    evasions: int
    tried: int
    other_data: int
    forbidden: int
    other_data_rows: list[int]
    forbidden_rows: list[int]


@dataclass(frozen=True, kw_only=True, eq=False)
class Figures:
    """Accuracies are fractions. Every robust figure is an upper bound: a stronger attack can only lower it.

    Attributes:
        clean_interval: the 95% Wilson interval for the sampling of the test set, as is `robust_interval`.
        attacks: the accuracy left after each attack, in the order in which they ran.
        clean_metrics: balanced accuracy and Matthews correlation; with two classes, also the recall, precision and F1
            of `positive_class`, and for tables, its average precision. `robust_metrics` has them under attack.
        positive_class: its name, or None with more than two classes.
        per_class: for each class, its `name`, `examples`, `clean_accuracy` and `robust_accuracy`.
        curve: for each budget asked for, its `eps`, `robust_accuracy` and the number of `examples` behind that;
            with two classes, also the `recall` under attack.
        certified_accuracy: the share of examples that are proved robust: a lower bound. None if no verifier applies.
        detection: with two classes, the `threshold`, and counts: `positives`, those `caught`, those `still_caught`
            under attack, those `proved` to be (or None), `negatives` and `false_positives`.
        operating_points: for tables, `caught` and `still_caught` at other numbers of `false_positives`.
        cheapest: where the cheapest evasions were sought, how much attack the examples need: their `median`, and more.
        queries: the inputs that the attacks had the model score, over all examples.
        replay: for each folder that was replayed, its `evasions`: those `tried`, those of `other_data`, and those
            `forbidden` by the threat.
    """

    clean_accuracy: float
    robust_accuracy: float
    clean_interval: tuple[float, float]
    robust_interval: tuple[float, float]
    examples: int
    eps: float
    norm: str
    attacks: dict[str, float]
    warnings: list[Caveat]
    clean_metrics: dict[str, float]
    robust_metrics: dict[str, float]
    positive_class: str | None
    per_class: list[ClassFigures] = field(repr=False)
    curve: list[CurvePoint] = field(repr=False)
    certified_accuracy: float | None = None
    detection: Detection | None = None
    operating_points: OperatingPoints | None = field(default=None, repr=False)
    cheapest: Cheapest | None = field(default=None, repr=False)
    queries: int | None = None
    replay: list[ReplayCounts] = field(default_factory=list, repr=False)

    def to_dict(self) -> dict[str, Any]:
        """All but the tensors, as JSON can hold it."""
        figures = {each.name: getattr(self, each.name) for each in fields(Figures)}
        return figures | {"warnings": [asdict(warning) for warning in self.warnings]}

    @staticmethod
    def from_dict(stored: dict[str, Any]) -> "Figures":
        """The inverse of `to_dict`. Further keys are left out."""
        figures = {each.name: stored[each.name] for each in fields(Figures) if each.name in stored}
        figures["warnings"] = [Caveat(**warning) for warning in stored["warnings"]]
        return Figures(**figures)

    def __str__(self) -> str:
        return printable(describe(self.to_dict()))


@dataclass(frozen=True, kw_only=True, eq=False)
class Evaluation(Figures):
    """The `Figures` of an evaluation, which describe their own attributes, with the verdict on each example.

    Attributes:
        robust: whether each example withstood every attack. A random model must be right on most draws for that; in
            its figures, an example counts by its share of right answers.
        evidence: a frame with each example's `row`, `label`, `prediction`, the label's probability as `score` and
            `attacked_score`, its `queries`, and its `verdict`: "wrong", "broken", "proved" or "unknown". With
            `cheapest=True` it also has the cost of its `cheapest` evasion, and `proved_below`.
        certified: whether each example is proved robust, or None.
        adversarial: shaped like x: the breaking input where one was found, and otherwise a point within budget.
    """

    robust: Tensor = field(repr=False)
    evidence: "pd.DataFrame" = field(repr=False)
    adversarial: Any = field(default=None, repr=False)
    certified: Tensor | None = field(default=None, repr=False)


def describe(figures: dict[str, Any]) -> str:
    def interval(name: str) -> str:
        return "95% interval {:.1%} to {:.1%}".format(*figures[name])

    threat = figures.get("threat", {}).get("summary") or budget_words(figures)
    proved = figures.get("certified_accuracy")
    return "\n".join(
        [
            f"Clean accuracy   {figures['clean_accuracy']:6.1%}  ({interval('clean_interval')}; "
            f"{figures['examples']:,} examples)",
            f"Robust accuracy  {figures['robust_accuracy']:6.1%}  ({interval('robust_interval')}; an upper bound, "
            f"under {' + '.join(figures['attacks'])} at {threat})",
            *([] if proved is None else [f"Proved robust    {proved:6.1%}  (a lower bound)"]),
            *([needs_sentence(figures["cheapest"])] if figures.get("cheapest") else []),
            *(f"Warning [{warning['code']}]: {warning['message']}" for warning in figures["warnings"]),
        ]
    )


def budget_words(figures: dict[str, Any]) -> str:
    norm = figures["norm"]
    eps = figures["eps"]
    if norm in NORM_NAMES:
        return f"{NORM_NAMES[norm]} ε = {short_amount(eps)}"
    if norm == "own":
        return "your own threat"
    if norm in UNITS:
        return f"{eps:g} {UNITS[norm].replace('s of', ' of') if eps == 1 else UNITS[norm]}"
    return f"{eps:g} {norm.removesuffix('s') if eps == 1 else norm}"


def needs_sentence(cheapest: Cheapest) -> str:
    """How much attack half of the examples need."""
    examples = f"the {cheapest['examples']:,} attacked examples that the model gets right"
    median = cheapest["median"]
    if cheapest["examples"] == 0:
        return "The model gets no attacked example right, so none needs any attack."
    if median is None:
        few = f"Only {cheapest['found']:,}" if cheapest["found"] else "None"
        return f"{few} of {examples} fell to {amount_words(cheapest['limit'], cheapest)} or less."
    if median == 0:
        return f"Half of {examples}, or more, fall to changes that take {amount_words(0, cheapest)}."
    return f"Half of {examples} fall to {amount_words(median, cheapest)} or less."


def amount_words(amount: float, cheapest: Cheapest) -> str:
    """To three digits, and in 255ths if the budget is."""
    unit = cheapest["unit"]
    number = f"{float(f'{amount:.3g}'):,.10g}"
    if unit in NORM_NAMES:
        in_pixels = "/" in short_amount(cheapest["budget"])
        return f"{NORM_NAMES[unit]} ε = {f'{255 * amount:.3g}/255' if in_pixels else number}"
    if unit == "price":
        return f"a price of {number}"
    noun, space, rest = unit.partition(" ")
    is_one = number == "1" and noun != "times"
    return f"{number} {noun.removesuffix('s') if is_one else noun}{space}{rest}"


def short_amount(value: float) -> str:
    text = format_amount(value)
    return text if len(text) <= 8 else f"{value:.4g}"


def wilson_interval(share: float, count: int, confidence: float = 0.95) -> tuple[float, float]:
    from scipy.stats import binomtest

    interval = binomtest(round(share * count), count).proportion_ci(confidence, method="wilson")
    return float(interval.low), float(interval.high)
