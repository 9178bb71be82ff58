"""A hardening's result beside the original, on the test examples: one attacker, and equal false positives."""

from dataclasses import asdict, dataclass, replace

from sparring.evaluation.pairing import Pairing
from sparring.evaluation.verdicts import Verdicts
from sparring.reports.hardening import sentences
from sparring.runs.assessment import Assessed, Assessment
from sparring.runs.contest import Choice, at_false_positives, false_positives_in, false_positives_on, is_attacked
from sparring.runs.figures import Brief
from sparring.runs.parts.trainers import RunTrial
from sparring.runs.verdict_book import VerdictBook


@dataclass(frozen=True)
class BeforeAndAfter:
    """Measures the models of a `Choice`."""

    assessment: Assessment
    trial: RunTrial
    choice: Choice

    def assessed(self) -> Assessed:
        """The result in full, with the original under `before`, and the comparison under `hardening`."""
        trained = self.choice.trained
        winner = self.choice.winner
        assert trained.before is not None
        after = self.assessment.of_run(self.trial, replace(trained, before=None))
        figures = after.record.figures
        verdicts = after.verdicts
        original = trained.before.put_into(self.trial)
        processes = self.assessment.processes
        tested = original.tested(self.assessment.test_size)
        has_own_threshold = original.settings.false_positive_rate is None
        as_served = false_positives_on(tested, original, processes) if has_own_threshold else None
        if winner is not None:
            count = false_positives_in(after.verdicts, original)
            level = at_false_positives(original, count, tested, processes)
            apart = replace(self.assessment, book=VerdictBook())  # The run's book is about the run's own models.
            measured = apart.in_brief(level, "Attacking the original")
            figures = measured.figures
            verdicts = measured.verdicts
        hardening = {
            "kept_original": winner is None,
            "chosen": None if winner is None else winner.candidate.name,
            "candidates": [match.to_dict() for match in self.choice.matches],
            "with_stand_in": self.choice.with_stand_in,
            "original_false_positives": as_served,
            "paired": asdict(self._paired(after.verdicts, verdicts)),
        }
        record = replace(
            after.record,
            before=Brief.of(figures, epoch=0),
            task_figures=after.record.task_figures | {"hardening": hardening},
        )
        return replace(after, record=record, lines=[*after.lines, *sentences(record.to_dict())])

    def _paired(self, result: Verdicts, original: Verdicts) -> Pairing:
        """The result is the first. Where one class is attacked, the others' examples are level, and are left out."""
        attacked = is_attacked(result.labels, self.trial)
        return Pairing.of(result.robust[attacked], original.robust[attacked])
