"""The words that a trained model knows, for a guard that has seen none of its texts."""

from collections.abc import Iterator

from sklearn.base import BaseEstimator

from sparring_nlp.guard.vocabulary import WORD, Vocabulary
from sparring_nlp.models.classifiers import TextClassifier

COMMON = 4.0  # The cost of a word that a vectoriser leaves out as too common, or as too short.
USUAL = 9.0  # That of a word whose frequency it has not kept.
WORD_STARTS = ("Ġ", "▁")  # How byte-level and SentencePiece tokenizers mark the space before a word.
LEAST_WHOLE = 4  # Most of a tokenizer's rarer entries of fewer letters are no words.
COMMONEST = 1500


def known_words(inner: TextClassifier) -> dict[str, float]:
    """The costs of a `Vocabulary`. There are none for a function, or for a model of character n-grams."""
    if inner.window is not None:
        return _of_tokenizer(inner).costs
    costs: dict[str, float] = {}
    for vectoriser in vectorisers_in(getattr(inner, "model", None)):
        if vectoriser.analyzer != "word":
            continue
        rarity = getattr(vectoriser, "idf_", None)
        for term, column in vectoriser.vocabulary_.items():
            if WORD.fullmatch(term):
                costs[term.lower()] = USUAL if rarity is None else round(float(rarity[column]) + 2, 2)
        costs |= dict.fromkeys(["a", "i", *(vectoriser.get_stop_words() or ())], COMMON)
    return costs


def _of_tokenizer(inner: TextClassifier) -> Vocabulary:
    assert inner.window is not None
    tokenizer = inner.window.tokenizer
    numbers = tokenizer.get_vocab()
    tokens = sorted(numbers, key=numbers.__getitem__)
    starts = [tokenizer.convert_tokens_to_string([token]).strip() for token in tokens if token.startswith(WORD_STARTS)]
    entries = starts if 10 * len(starts) > len(tokens) else tokens
    words = [word for word in entries if word.isalpha() and (len(word) > 1 or word in "aAiI")]
    return Vocabulary.of_ranked(word for rank, word in enumerate(words) if rank < COMMONEST or len(word) >= LEAST_WHOLE)


def vectorisers_in(part: object) -> Iterator[BaseEstimator]:
    """The fitted ones, however deep in pipelines, unions, searches and calibrations."""
    if hasattr(part, "vocabulary_") and hasattr(part, "analyzer"):
        yield part
    elif isinstance(part, list | tuple):
        for each in part:
            yield from vectorisers_in(each)
    elif type(part).__module__.startswith("sklearn.") or isinstance(part, BaseEstimator):
        yield from vectorisers_in(list(getattr(part, "__dict__", {}).values()))
