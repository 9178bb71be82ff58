"""`sparring audit vision`."""

from dataclasses import dataclass, replace

from sparring.evaluation.attacks import without_gradients
from sparring.evaluation.subject import Subject
from sparring.evaluation.warnings import Caveat
from sparring.runs.figures import ThreatStatement
from sparring.runs.parts.kinds import AuditKind, AuditOpening
from sparring.runs.parts.models import HeldModel, HeldNetwork
from sparring.runs.parts.splits import TestSplits
from sparring.runs.parts.trial import Trial
from sparring.runtime.processes import Processes
from sparring_vision.audited_model import AuditedImageModel, open_audited_model
from sparring_vision.settings import VisionSettings
from sparring_vision.threat import PixelThreat, images_to_prove


@dataclass(frozen=True)
class AuditedPixelThreat(PixelThreat):
    """To a model whose outputs may be in doubt, that may have no gradients, and of which one class may be attacked."""

    model: AuditedImageModel

    def subject(self, eps: float) -> Subject:
        doubts = [Caveat("unclear-output", doubt) for doubt in self.model.adapter.doubts]
        subject = replace(super().subject(eps), caveats=doubts)
        return subject if self.model.has_gradients else without_gradients(subject)

    def statement(self, eps: float) -> ThreatStatement:
        statement = super().statement(eps)
        if self.model.adapter.attacked is None:
            return statement
        name = self.classes[self.model.adapter.attacked]
        return replace(
            statement,
            description=[*statement.description, f"Only images of the class {name!r} are attacked."],
            identity={"attacked_class": name},
            attacked_class=name,
        )


def _open(opening: AuditOpening[VisionSettings]) -> Trial[HeldModel]:
    settings = opening.settings
    model = open_audited_model(settings, opening.classes, Processes.launched(settings.device).device, opening.note)
    to_prove = images_to_prove(settings, model.test)
    return Trial(
        settings=settings,
        tests=TestSplits({"test": model.test}),
        model=HeldNetwork(model.adapter),
        threat=AuditedPixelThreat(model.adapter, settings.norm, model.decision.classes, to_prove, model),
        decision=model.decision,
    )


IMAGE_AUDIT = AuditKind(open=_open)
