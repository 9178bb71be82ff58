"""The one way from examples to figures: set the threshold, attack and prove, and summarise."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from sparring.core import console
from sparring.core.batches import Batch
from sparring.core.errors import require
from sparring.core.examples import Examples
from sparring.evaluation.evaluator import Evaluator
from sparring.evaluation.journal import Journal
from sparring.evaluation.pacing import Pace
from sparring.evaluation.result import Evaluation
from sparring.evaluation.summary import summarise
from sparring.evaluation.verdicts import Verdicts
from sparring.runtime.processes import Processes


@dataclass(frozen=True)
class DataSet:
    """Examples that are all at hand. The processes share them out, a batch at a time.

    Attributes:
        pace: None fills every batch.
        journal: gives the batches that are already done, and takes each new one.
    """

    examples: Examples
    processes: Processes
    batch_size: int
    pace: Pace | None = None
    journal: Journal | None = None


@dataclass(frozen=True)
class Stream:
    """Batches that come once, as a loader's do. `size` is their number of examples, if that is known."""

    batches: Iterable[Batch]
    size: int | None


@dataclass(frozen=True)
class Measurement:
    """`verdicts` are those of these attacks alone, with the worst inputs that they found."""

    figures: Evaluation
    verdicts: Verdicts
    journal: Journal | None = None


def measure(
    evaluator: Evaluator,
    source: DataSet | Stream,
    *,
    title: str | None = None,
    false_positive_rate: float | None = None,
    with_earlier: Callable[[Verdicts], Verdicts] | None = None,
) -> Measurement:
    """Every figure and warning for a subject on some examples.

    Args:
        title: of the progress bar. None shows none.
        false_positive_rate: first sets the classifier's threshold, on the negatives of a `DataSet`.
        with_earlier: adds what earlier attacks found to these verdicts, for the figures.
    """
    if isinstance(source, Stream):
        assert false_positive_rate is None, "A stream cannot be read twice."
        examples = None
        with console.progress(title or "", source.size, quiet=title is None) as advance:
            parts = evaluator.batches(source.batches, advance)
        require(parts, "There are no examples to evaluate.")
        found = Verdicts.joined(parts)
    else:
        examples = source.examples
        if false_positive_rate is not None:
            classifier = evaluator.subject.classifier
            classifier.decision = classifier.decision_at(
                false_positive_rate, examples, source.batch_size, source.processes.device
            )
        found = evaluator.examples(examples, source.processes, source.batch_size, title, source.pace, source.journal)
    known = found if with_earlier is None else with_earlier(found)
    for place, eps in enumerate(evaluator.curve):
        if eps >= evaluator.subject.threat.eps:  # What was broken earlier is broken at every larger budget too.
            known.curve[found.robust_shares > known.robust_shares, place] = 0
    return Measurement(
        summarise(known, evaluator, examples), found, None if isinstance(source, Stream) else source.journal
    )
