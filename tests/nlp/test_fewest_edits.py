"""The least attack on a text model that counts words, whose fewest edits are known."""

import numpy as np
import pytest

from sparring_nlp import TextThreat, evaluate_text

BANNED = ["prize", "winner", "urgent", "claim", "bonus", "offer", "cheap", "pills", "money", "casino"]


def flags_any_banned_word(texts):
    counts = np.array([sum(word in BANNED for word in text.split()) for text in texts])
    spam = 1 / (1 + np.exp(0.5 - counts))
    return np.column_stack([1 - spam, spam])


def evaluated(counts, **options):
    texts = [" ".join(["see", *BANNED[:count]]) for count in counts]
    threat = TextThreat(edits=options.pop("edits"), kinds=["typos"], attacked_class="1")
    labels = [1] * len(texts)
    return texts, evaluate_text(flags_any_banned_word, None, texts, labels, threat=threat, cheapest=True, **options)


def test_a_text_needs_one_edit_for_each_banned_word():
    texts, result = evaluated([0, 1, 2, 3, 7, 9], edits=2)
    np.testing.assert_array_equal(result.evidence.cheapest, [0, 1, 2, 3, 7, np.nan])
    assert result.evidence.verdict.tolist() == ["wrong", "broken", "broken", "unknown", "unknown", "unknown"]
    assert result.cheapest["median"] == 3
    assert "Half of the 5 attacked examples that the model gets right fall to 3 edits or less" in str(result)
    assert {point["eps"]: point["recall"] for point in result.curve}[3] == pytest.approx(2 / 6)
    assert result.adversarial[1].split()[0] == "see"
    assert result.adversarial[1] != texts[1]


def test_trying_every_text_proves_the_fewest_edits_up_to_the_budget():
    _, result = evaluated([1, 2, 3], edits=1, attack="exhaustive")
    assert result.evidence.cheapest.tolist() == [1, 2, 3]
    assert result.evidence.proved_below.tolist() == [1, 2, 2]
