"""A classifier under a threat, with the attacks and the verifier that suit the two."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor

from sparring.core.decision import Decision
from sparring.evaluation.classifier import Classifier
from sparring.evaluation.state import AttackState
from sparring.evaluation.threat import Threat
from sparring.evaluation.warnings import Caveat


class Verifier:
    """Proves that no allowed input breaks an example, and says so through `state.prove`."""

    attack: str | None = None
    """Its name among the attacks, if `settle` also finds candidates."""
    seconds: float | None = None
    """The time that `settle` may spend on one example, if a clock limits it."""

    def screen(self, state: AttackState) -> None:
        """Quick proofs, before any attack. A proved example needs none."""

    def settle(self, state: AttackState) -> None:
        """Slow proofs, for the examples that the attacks left."""

    def columns(self, state: AttackState) -> dict[str, Tensor]:
        """What it adds to each example's evidence."""
        return {}

    def up_to(self, eps: float) -> "Verifier":
        """One that can also answer at budgets as large as that."""
        return self


@dataclass(frozen=True, kw_only=True)
class Subject:
    """What is evaluated.

    Args:
        attacks: by name. Beside those that users choose, "validation" is a short one for choosing an epoch, and
            "deepen" goes on past the decision boundary, for `ranking` and for a random model. Beside an exact
            verifier, it also settles the other operating points.
        begin: makes the state that those attacks work on.
        ranking: with two classes, find each example's worst score, for the figures at other thresholds.
        stops_at_boundary: its "auto" ends once an example is broken, whatever the state's `goal`.
        kept_inputs: the names of the inputs whose worst values the verdicts hold: small ones, as rows and strings are.
        caveats: warnings that hold whatever the verdicts are.
        effort: the model's passes that its attacks make, as a multiple of what they make within a ball.
        why_no_cheapest: the sentence with which a search for the cheapest evasions is refused, if it is.
    """

    classifier: Classifier
    threat: Threat
    attacks: Mapping[str, Callable[..., object]]
    begin: Callable[..., AttackState] = AttackState
    verifier: Verifier | None = None
    ranking: bool = False
    stops_at_boundary: bool = False
    kept_inputs: Sequence[str] = ()
    caveats: Sequence[Caveat] = ()
    effort: float = 1.0
    why_no_cheapest: str = ""

    def decided_by(self, decision: Decision) -> "Subject":
        """Give the classifier its decision."""
        self.classifier.decision = decision
        return self
