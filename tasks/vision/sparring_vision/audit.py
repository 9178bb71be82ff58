"""`sparring audit vision`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from sparring.evaluation.attacks import without_gradients
from sparring.evaluation.subject import Subject
from sparring.evaluation.warnings import Caveat
from sparring.runs.audit import Audit
from sparring.runtime.processes import Processes
from sparring_vision.audited_model import open_audited_model
from sparring_vision.settings import VisionSettings
from sparring_vision.tested import ImagesUnderTest


class VisionAudit(ImagesUnderTest, Audit[VisionSettings]):
    def __init__(self, settings: VisionSettings, *, classes: Mapping[str, str], reference: str | None) -> None:
        Audit.__init__(self, settings, classes=classes, reference=reference)
        device = Processes.launched(settings.device).device
        self.model = open_audited_model(settings, classes, device, self.notes.append)
        self.adapter = self.model.adapter
        self.tests = {"test": self.model.test}
        self.classes = list(self.model.decision.classes)
        self.positive = self.model.decision.positive
        self.threshold = self.model.decision.stated_threshold

    def subject(self, adapter: Any = None) -> Subject:
        subject = super().subject()
        subject = replace(subject, caveats=[Caveat("unclear-output", doubt) for doubt in self.adapter.doubts])
        return subject if self.model.has_gradients else without_gradients(subject)

    def threat(self, eps: float) -> list[str]:
        only = [f"Only images of the class {name!r} are attacked." for name in self.identity().values()]
        return [*super().threat(eps), *only]

    def identity(self) -> dict[str, Any]:
        attacked = self.adapter.attacked
        return {} if attacked is None else {"attacked_class": self.classes[attacked]}
