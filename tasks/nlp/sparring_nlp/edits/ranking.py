"""Which edits of a word to try first, judged by one gradient of a transformers model.

The few edits that break a hardened model split a word into pieces that speak for another class. The gradient says how
much each token of the vocabulary does, so all of a word's edits can be ranked with no further pass through the model.
"""

from functools import cache

from sparring_nlp.edits.neighbours import Edit, Neighbours
from sparring_nlp.edits.search import Suggestions
from sparring_nlp.edits.sites import LONGEST_WHOLE
from sparring_nlp.models.classifiers import TextClassifier

SUGGESTIONS = 60


def suggestions_by_gradient(classifier: TextClassifier, around: Neighbours, label: int) -> Suggestions | None:
    """None for a model without gradients."""
    values = classifier.token_values(around.as_read([]), label)
    if values is None or classifier.window is None:
        return None
    tokenizer = classifier.window.tokenizer

    def worth(ids: tuple[int, ...]) -> float:
        return sum(values[each] for each in ids if each < len(values))

    @cache
    def suggestions(site: int) -> list[Edit]:
        word = around.sites[site].text
        changes = around.changes_of(site) if len(word) <= LONGEST_WHOLE else []
        if not changes:
            return []
        forms = [f" {change.made_to(word)}" for change in changes]
        pieces = tokenizer(forms, add_special_tokens=False, return_attention_mask=False)["input_ids"]
        distinct = dict(zip(map(tuple, pieces), changes, strict=True))
        return [Edit(site, distinct[ids]) for ids in sorted(distinct, key=worth, reverse=True)[:SUGGESTIONS]]

    return suggestions
