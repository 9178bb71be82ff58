"""What the runs and the audits of images tell the final figures."""

from typing import Any

import torch

from sparring.core.exhibits import Exhibit
from sparring.evaluation.attacks import subject_of
from sparring.evaluation.certificates import certified, read_network
from sparring.evaluation.subject import Subject
from sparring.runs.tested import ModelUnderTest
from sparring_vision.pictures import attacked_images
from sparring_vision.settings import VisionSettings


class ImagesUnderTest(ModelUnderTest[VisionSettings]):
    adapter: Any

    def subject(self, adapter: Any = None) -> Subject:
        adapter, settings = adapter or self.adapter, self.settings
        subject = subject_of(adapter, settings.eps, settings.norm)
        if settings.certify or settings.method == "ibp":
            read_network(adapter, next(iter(self.tests.values())).batch(torch.arange(1)).to(adapter.device))
            subject = certified(subject)
        return subject.deciding(self.classes, self.positive, self.threshold)

    def threat(self, eps: float) -> list[str]:
        return ["The attacker may change every pixel, within the range 0 to 1, and ε is in those pixel values."]

    def exhibits(self, siege: Any) -> list[Exhibit]:
        return attacked_images(siege, self.classes)
