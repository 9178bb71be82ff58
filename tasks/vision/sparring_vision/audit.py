"""`sparring audit vision`."""

from dataclasses import dataclass, replace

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
from sparring_vision.threat import PixelThreat, with_threat_of


@dataclass(frozen=True, kw_only=True)
class AuditedPixelThreat(PixelThreat):
    """To a model whose outputs may be in doubt, and of which one class may be attacked."""

    model: AuditedImageModel

    @classmethod
    def of(cls, model: AuditedImageModel, settings: VisionSettings) -> "AuditedPixelThreat":
        return cls(
            adapter=model.adapter,
            settings=settings,
            classes=model.decision.classes,
            test=model.test,
            has_gradients=model.has_gradients,
            model=model,
        )

    def subject(self, eps: float) -> Subject:
        doubts = [Caveat("unclear-output", doubt) for doubt in self.model.adapter.doubts]
        subject = super().subject(eps)
        return replace(subject, caveats=[*doubts, *subject.caveats])

    def statement(self, eps: float) -> ThreatStatement:
        statement = super().statement(eps)
        if self.model.adapter.attacked is None:
            return statement
        name = self.classes[self.model.adapter.attacked]
        return replace(
            statement,
            description=[*statement.description, f"Only images of the class {name!r} are attacked."],
            identity=statement.identity | {"attacked_class": name},
            resolved=None,
            attacked_class=name,
        )


def _open(opening: AuditOpening[VisionSettings]) -> Trial[HeldModel]:
    settings = opening.settings
    model = open_audited_model(settings, opening.classes, Processes.launched(settings.device).device, opening.note)
    return Trial(
        settings=settings,
        tests=TestSplits({"test": model.test}, originals=model.originals),
        model=HeldNetwork(model.adapter),
        threat=AuditedPixelThreat.of(model, settings),
        decision=model.decision,
    )


IMAGE_AUDIT = AuditKind(open=_open, with_threat_of=with_threat_of)
