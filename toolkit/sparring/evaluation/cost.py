"""A rough model of what an attack costs. It counts operations and times nothing, so that every run of one
architecture is judged on the same examples, in the same batches."""

from dataclasses import dataclass

import torch

from sparring.core.examples import Examples
from sparring.core.settings import Settings
from sparring.evaluation.classifier import Classifier
from sparring.evaluation.pacing import Pace
from sparring.evaluation.subject import Subject

FORWARD_PASSES = {"auto": 400, "exhaustive": 5000, "autoattack": 5000, "pgd": 60, "fgsm": 6}
FORWARD_PASSES["replay"] = FORWARD_PASSES["auto"]  # So that a replay takes the examples that its audit did.
FLOPS_PER_SECOND = {"cpu": 5e10, "cuda": 1e13}
BATCH_SECONDS = 0.15  # Of one forward pass. Smaller batches waste their time on overhead, as broken examples drop out.
LARGEST_BATCH = 2048
LARGEST_OF_IMAGES_ON_CPU = 512  # So that 10,000 images take no more memory than 1,000.
LARGEST_OF_ROWS = 20_000  # Most rows are proved at once, which leaves few to attack.
VALUES_OF_ROWS = 2_500_000
WHOLE_SET_SECONDS = 3600  # A test set that would take longer is cut to a subset,
SUBSET_SECONDS = 900  # which takes about this long.
CURVE_SECONDS = 30
FIRST_BATCH_SECONDS = 2
SMALLEST_FIRST_BATCH = 32
SUBSET_SIZES = (100, 200, 500, 1000, 2000, 5000, 10_000, 20_000, 50_000, 100_000)


@dataclass(frozen=True)
class Cost:
    batch_size: int
    seconds: float
    """Of the final attack, for one example."""

    @classmethod
    def of(cls, classifier: Classifier, examples: Examples, settings: Settings, device: torch.device) -> "Cost":
        batch = examples.batch(torch.arange(min(8, len(examples)))).to(device)
        forward = classifier.operations(batch) / FLOPS_PER_SECOND[device.type]
        trained = max(1, settings.batch_size // settings.accumulate)
        largest = LARGEST_BATCH
        x = batch.inputs.get("x")
        if x is not None and x.ndim == 2:
            largest = max(largest, min(LARGEST_OF_ROWS, VALUES_OF_ROWS // x.shape[1]))
        elif x is not None and device.type == "cpu":
            largest = LARGEST_OF_IMAGES_ON_CPU
        # Whoever accumulates gradients is short of memory, and gets no more examples at once than training takes.
        roomy = min(largest, int(BATCH_SECONDS / forward)) if settings.accumulate == 1 else 0
        return cls(max(trained, roomy), forward * FORWARD_PASSES[settings.attack])

    def test_size(self, available: int) -> int:
        """All the examples, unless they would take hours."""
        if self.seconds * available <= WHOLE_SET_SECONDS:
            return available
        affordable = max(SUBSET_SIZES[0], SUBSET_SECONDS / self.seconds)
        return min(available, max(size for size in SUBSET_SIZES if size <= affordable))

    def pace(self, subject: Subject, attacked: int | None) -> Pace:
        """A small first batch soon says how long the rest will take. `attacked` is the only such class, if any."""
        classifier = subject.classifier
        if "gradients" not in classifier.offers:
            return Pace(first=max(2, classifier.at_once // 4), most=classifier.at_once, attacked=attacked)
        if subject.verifier and subject.verifier.seconds:  # An example that no attack breaks may take that long.
            return Pace(first=SMALLEST_FIRST_BATCH // 4, most=2 * SMALLEST_FIRST_BATCH, attacked=attacked)
        first = max(SMALLEST_FIRST_BATCH, int(FIRST_BATCH_SECONDS / self.seconds))
        return Pace(first=first, most=self.batch_size, attacked=attacked, pads=True)

    @property
    def curve_size(self) -> int:
        return min(1000, max(100, int(CURVE_SECONDS / self.seconds)))
