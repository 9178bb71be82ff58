"""Messages before and after an evasion."""

import itertools
from dataclasses import replace

from sparring.core.batches import Strings
from sparring.core.examples import Examples
from sparring.core.exhibits import Exhibit
from sparring.evaluation.verdicts import Verdicts
from sparring_nlp.data.texts import Example, fields_of
from sparring_nlp.edits.exhibits import SHOWN, answers_in_words, visible
from sparring_nlp.edits.recognition import edits_between
from sparring_nlp.evasions.allowed import AllowedMessages
from sparring_nlp.models.classifiers import TextClassifier

LONGEST_SHOWN = 400


def evaded_texts(
    classifier: TextClassifier, allowed: AllowedMessages, examples: Examples, verdicts: Verdicts
) -> list[Exhibit]:
    rows = verdicts.broken.nonzero()[:, 0]
    if len(rows) == 0 or not allowed.evasions:
        return []
    assert verdicts.worst is not None
    before = examples.batch(rows).to(classifier.device)
    worst = verdicts.worst["text"][rows]
    evaded = (row for row, text in enumerate(worst) if edits_between(allowed.neighbours(before, row), text) is None)
    table = []
    for row in itertools.islice(evaded, SHOWN):
        clean = before.select(slice(row, row + 1))
        (was,) = answers_in_words(classifier, clean)
        (now,) = answers_in_words(classifier, replace(clean, inputs={"text": Strings([worst[row]])}))
        evasion = allowed.evasion_behind(before, row, worst[row])
        table.append([_shown(clean.inputs["text"][0]), was, evasion.name if evasion else "", _shown(worst[row]), now])
    caption = f"The first {len(table)} texts that an evasion got through, with or without edits."
    columns = ["Before", "Decision", "Evasion", "After", "Decision"]
    return [Exhibit("Before and after an evasion", caption, columns=columns, rows=table)] if table else []


def _shown(example: Example) -> str:
    text = " ⟂ ".join(fields_of(example))
    pieces = [visible(character) for character in text[:LONGEST_SHOWN]]
    count = sum(length <= LONGEST_SHOWN for length in itertools.accumulate(map(len, pieces)))
    rest = f" … ({len(text):,} characters in all)" if count < len(text) else ""
    return "".join(pieces[:count]) + rest
