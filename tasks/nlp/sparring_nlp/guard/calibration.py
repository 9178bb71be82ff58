"""A guard's threshold, and its discount for long texts, from harmless texts that its model was not fitted on."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sparring.core.decision import Decision
from sparring_nlp.evasions.harmless import at_least
from sparring_nlp.evasions.kinds import DEEP_BURIAL
from sparring_nlp.evasions.odd_texts import LONG_WORDS
from sparring_nlp.guard.screen import Pooled, Reader, Screen

DISCOUNTS = np.arange(0, 401) / 20
LEAST_KEPT = 0.5  # Of the attacked texts that are caught, the share that must still be when deeply buried.
MOST_LONG_TEXTS = 200
LONG_FLAGGED = 0.02  # The share of long harmless texts that may be flagged, unless that of short ones is higher.


@dataclass(frozen=True)
class Calibrated:
    screen: Screen
    decision: Decision

    def share_flagged(self, pooled: Pooled) -> float:
        return float(np.sum(self.decision.labels(self.screen.discounted(pooled)) == self.screen.flagged)) / max(
            1, len(pooled.counts)
        )


def calibrated(
    screen: Screen,
    reader: Reader,
    harmless: Sequence[str],
    attacked: Sequence[str],
    decision: Decision,
    rate: float | None,
) -> Calibrated:
    """With the least discount under which long harmless texts are seldom flagged.

    It is never so large that most attacked texts would pass once they are buried, which is what windows are for.

    Args:
        rate: of false positives, which sets the threshold. None keeps the decision.
    """
    short = screen.pooled(harmless, reader)

    def at(discount: float) -> Calibrated:
        discounting = replace(screen, discount=discount)
        return Calibrated(
            discounting, decision if rate is None else decision.at_rate(rate, discounting.discounted(short))
        )

    long_texts = _long_texts(harmless, screen.max_characters)
    if screen.flagged is None or not long_texts:
        return at(0.0)
    long = screen.pooled(long_texts, reader)
    alone = screen.pooled(attacked, reader)
    buried = replace(alone, counts=alone.counts + round(long.counts.mean() * 2 * DEEP_BURIAL / LONG_WORDS))
    found = at(0.0)
    least_caught = LEAST_KEPT * found.share_flagged(alone)
    for larger in map(at, DISCOUNTS[1:].tolist()):
        is_enough = found.share_flagged(long) <= max(LONG_FLAGGED, found.share_flagged(short))
        if is_enough or larger.share_flagged(buried) < least_caught:
            break
        found = larger
    return found


def _long_texts(harmless: Sequence[str], max_characters: int) -> list[str]:
    written = [text for text in harmless if text.strip()]
    draw = random.Random(0)
    count = min(MOST_LONG_TEXTS, len(written))
    return [" ".join(at_least(LONG_WORDS, draw.choices(written, k=LONG_WORDS)))[:max_characters] for _ in range(count)]
