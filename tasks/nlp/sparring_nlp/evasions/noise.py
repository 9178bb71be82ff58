"""Training on evasions. Both classes get the same noise, or the model would learn to flag all odd writing."""

import random
from collections.abc import Iterable
from functools import partial

from sparring.core.batches import Batch
from sparring_nlp.data.texts import Example
from sparring_nlp.edits.adapter import EditAdapter, Versions, randomly_edited
from sparring_nlp.edits.neighbours import Neighbours
from sparring_nlp.evasions.frames import Message
from sparring_nlp.evasions.harmless import Harmless
from sparring_nlp.evasions.kinds import evasion_of
from sparring_nlp.evasions.lessons import Lesson
from sparring_nlp.threat import TextThreat

EVADED = 0.5  # The share of the versions that get an evasion, beside their edits.


class Noise:
    """Random versions of examples, whatever their class, with some harmless texts to add to them."""

    def __init__(self, threat: TextThreat, harmless: Iterable[str] = ()) -> None:
        pool = Harmless(harmless)
        self.threat = threat
        self.lesson = Lesson.unlearned(pool)
        self.evasions = [evasion_of(stated, pool, None) for stated in threat.stated_evasions]

    def version(self, example: Example, draw: random.Random) -> Example:
        return self.version_among(Neighbours(example, self.threat, self.threat.edits), draw)

    def version_among(self, around: Neighbours, draw: random.Random) -> Example:
        edited = randomly_edited(around, draw)
        if not self.evasions or (around.edits and draw.random() >= EVADED):
            return edited
        message = Message.of(edited, self.threat.attacked_text)
        frame = draw.choice(self.evasions).drawn(message.text, self.lesson, draw)
        return message.with_text(frame.written(message.text))


class NoiseAdapter(EditAdapter):
    """An `EditAdapter` for a threat with evasions. The harmless texts that it adds are those of the same batch."""

    def random_versions(self, batch: Batch) -> list[Versions | None]:
        stated = self.allowed.stated
        examples = batch.inputs["text"]
        labels = batch.labels.tolist()
        harmless = [example for example, label in zip(examples, labels, strict=True) if label != self.allowed.attacked]
        noise = Noise(stated, (Message.of(example, stated.attacked_text).text for example in harmless))
        arounds = (Neighbours(each, stated, stated.edits, self.window.spans(each, stated.edits)) for each in examples)
        return [partial(noise.version_among, around) for around in arounds]
