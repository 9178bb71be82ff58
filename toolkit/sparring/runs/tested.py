"""What the final figures need of a run or an audit: a model, its test data and the threat to it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from sparring.core.errors import UsageError
from sparring.core.examples import Examples
from sparring.core.exhibits import Exhibit
from sparring.core.settings import Settings
from sparring.evaluation.subject import Subject, check_operating_point
from sparring.evaluation.verdicts import Verdicts
from sparring.files.reading import Readings

S = TypeVar("S", bound=Settings)
M = TypeVar("M", bound="ModelUnderTest[Any]")
CURVE = (0.0, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0)  # Multiples of ε.


class ModelUnderTest(ABC, Generic[S]):
    """The constructor reads and checks all data, and sets the attributes below. It writes nothing."""

    classes: list[str]
    tests: dict[str, Examples]
    """By name. The first gives the headline figures."""
    ranking = False
    """Whether to report average precision, and the figures at other thresholds, with two classes."""
    positive = 1
    """The class that is flagged, and whose recall and precision are reported, with two classes."""

    def __init__(self, settings: S) -> None:
        self.settings, self.threshold = settings, settings.threshold
        self.readings: Readings = vars(self).get("readings") or Readings()  # `opened` sets a begun run's.
        self.notes: list[str] = []  # What the user should know about how their data was read.

    @abstractmethod
    def subject(self) -> Subject:
        """The classifier and the threat, at the present budget and threshold."""

    @abstractmethod
    def threat(self, eps: float) -> list[str]:
        """The threat model, in a few sentences."""

    def threat_details(self) -> dict[str, Any]:
        """Where ε alone says too little: a `summary` of a few words, and a `table` with `columns` and `rows`."""
        return {}

    def identity(self) -> dict[str, Any]:
        """Whatever defines the threat model beyond ε and the norm, as JSON. Runs compare only if theirs agree."""
        return {}

    def content_of(self, test: Examples) -> str:
        """A checksum that a run and an audit share if they test on the same examples."""
        return test.fingerprint()

    def budgets(self) -> Sequence[float]:
        """Those of the report's curve."""
        return [share * self.settings.eps for share in CURVE] if self.settings.eps else []

    def exhibits(self, siege: Any) -> list[Exhibit]:
        """Examples before and after the attack, from the state of a random batch of the first test set."""
        return []

    def exhibits_of_all(self, examples: Examples, verdicts: Verdicts) -> list[Exhibit]:
        """In place of `exhibits`, where the verdicts hold every example's worst input."""
        return []

    def extra_figures(self, note: Callable[[str], None]) -> dict[str, Any]:
        """Further entries for metrics.json, measured on the model as it is now."""
        return {}


def opened(kind: type[M], settings: Settings, readings: Readings | None = None, **options: Any) -> M:
    """`kind(settings, ...)`. An error carries the notes so far, since a wrong sheet or header is often its cause."""
    tested: Any = kind.__new__(kind)
    tested.readings = readings or Readings()
    try:
        tested.__init__(settings, **options)
        tested.threshold = getattr(tested, "threshold", settings.threshold)
        check_operating_point(settings.threshold, settings.false_positive_rate, tested.classes)
    except UsageError as error:
        for note in getattr(tested, "notes", ()):
            error.add_note(f"Note: {note}")
        raise
    return tested
