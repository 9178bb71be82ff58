"""The threat to an image model, as its runs and audits report it."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from sparring.adversary.adapter import Adapter
from sparring.core.examples import Examples
from sparring.core.exhibits import Exhibit
from sparring.evaluation.certificates import certified, read_network
from sparring.evaluation.subject import Subject
from sparring.runs.figures import ThreatStatement
from sparring.runs.parts.threats import AttackOutcome, NetworkThreat
from sparring_vision.pictures import attacked_images
from sparring_vision.settings import VisionSettings

DESCRIPTION = "The attacker may change every pixel, within the range 0 to 1, and ε is in those pixel values."


@dataclass(frozen=True)
class PixelThreat(NetworkThreat):
    """A ball around each image.

    Attributes:
        to_prove: the test images, if a lower bound is to be proved.
    """

    classes: Sequence[str]
    to_prove: Examples | None

    def subject_for(self, adapter: Adapter, eps: float) -> Subject:
        subject = super().subject_for(adapter, eps)
        if self.to_prove is None:
            return subject
        read_network(adapter, self.to_prove.batch(torch.arange(1)).to(adapter.device))
        return certified(subject)

    def statement(self, eps: float) -> ThreatStatement:
        return ThreatStatement(summary=self.summary(eps), description=[DESCRIPTION])

    def exhibits(self, outcome: AttackOutcome) -> list[Exhibit]:
        return attacked_images(outcome.sample(), list(self.classes))


def images_to_prove(settings: VisionSettings, test: Examples) -> Examples | None:
    return test if settings.certify or settings.method == "ibp" else None
