"""Which edits to try first, judged by one gradient of a transformers model.

The few edits that break a hardened model split a word into pieces that speak for another class. The gradient says how
much each token of the vocabulary does, so all of a text's edits can be ranked with no further pass through the model.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from sparring_nlp.edits.kinds import Change
from sparring_nlp.edits.neighbours import Edit, Neighbours
from sparring_nlp.edits.search import Suggested
from sparring_nlp.edits.sites import LONGEST_WHOLE
from sparring_nlp.models.classifiers import TextClassifier

AT_EACH_SITE = 60
OVERALL = 24
REMEMBERED_WORDS = 1024
REMEMBERED_GRADIENTS = 96


@dataclass(frozen=True)
class _Forms:
    """A word's changes that give distinct tokens.

    Attributes:
        tokens: those of all the changes in a row; `owners` has the change that each belongs to.
        erasing: the change that leaves the least of the word, as one unknown token does.
    """

    changes: list[Change]
    tokens: np.ndarray
    owners: np.ndarray
    erasing: int

    def worths(self, values: np.ndarray) -> np.ndarray:
        known = self.tokens < len(values)
        return np.bincount(self.owners[known], values[self.tokens[known]], len(self.changes))


class Ranker:
    """For one classifier."""

    def __init__(self, classifier: TextClassifier) -> None:
        self.classifier = classifier
        self._values = lru_cache(REMEMBERED_GRADIENTS)(classifier.token_values)
        self._known: dict[object, _Forms] = {}

    def forget_gradients(self) -> None:
        self._values.cache_clear()

    def suggested(self, around: Neighbours, label: int, kept: Sequence[Edit], sites: Sequence[int]) -> Suggested | None:
        """The edits at those sites to add to the kept ones. None for a model without gradients."""
        values = self._values(around.as_read(kept), label) if sites else None
        if values is None:
            return None
        by_site = {}
        leading: list[tuple[float, Edit]] = []
        for site in sites:
            forms = self._forms(around, site)
            worths = forms.worths(values)
            best = np.argsort(-worths, kind="stable")[:AT_EACH_SITE].tolist()
            leading += [(worths[at], Edit(site, forms.changes[at])) for at in best[:OVERALL]]
            # A gradient underrates the loss of a word that the model leans on, so that is tried early.
            order = dict.fromkeys([best[0], forms.erasing, *best]) if best else {}
            by_site[site] = [Edit(site, forms.changes[at]) for at in order]
        return Suggested(by_site, [edit for _, edit in sorted(leading, reverse=True)[:OVERALL]])

    def _forms(self, around: Neighbours, site: int) -> _Forms:
        word = around.sites[site]
        own_characters = around.fields if "characters" in around.threat.kinds else None
        key = (word.text, word.role, own_characters)
        if key not in self._known:
            if len(self._known) == REMEMBERED_WORDS:
                del self._known[next(iter(self._known))]
            changes = around.changes_of(site) if len(word.text) <= LONGEST_WHOLE else []
            self._known[key] = self._tokenised(word.text, changes)
        self._known[key] = self._known.pop(key)  # The last to be used is the last to be forgotten.
        return self._known[key]

    def _tokenised(self, word: str, changes: list[Change]) -> _Forms:
        window = self.classifier.window
        assert window is not None
        written = {f" {change.made_to(word)}": change for change in changes}
        distinct = dict(zip(map(tuple, window.pieces(list(written))), written.values(), strict=True))
        unknown = window.tokenizer.unk_token_id
        left = [sum(token != unknown for token in tokens) for tokens in distinct]
        return _Forms(
            changes=list(distinct.values()),
            tokens=np.fromiter(itertools.chain.from_iterable(distinct), np.int64),
            owners=np.repeat(np.arange(len(distinct)), [len(tokens) for tokens in distinct]),
            erasing=left.index(min(left)) if left else 0,
        )
