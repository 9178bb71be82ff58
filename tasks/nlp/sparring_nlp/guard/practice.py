"""What a model is trained on behind a guard: the pieces that the guard will give it, with one noise for all classes."""

import random
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from sparring_nlp.evasions.harmless import at_least, fingerprint
from sparring_nlp.evasions.noise import Noise
from sparring_nlp.guard.folding import in_plain_characters
from sparring_nlp.guard.keywords import Keywords, terms_of
from sparring_nlp.guard.screen import Screen
from sparring_nlp.guard.vocabulary import Vocabulary
from sparring_nlp.guard.windows import Fits, word_count
from sparring_nlp.threat import TextThreat

FOLDS = 5
KEYWORD_WIDENING = 2
WINDOWS = (12, 16, 24, 32, 48, 64, 96, 128)
MOST_ERASED = 2
SURROUNDED = 0.3  # The share of the noisy versions that stand among harmless texts, as a long text's windows do.


@dataclass(frozen=True)
class Learned:
    """What a guard takes from some labelled texts."""

    words: dict[str, float]
    keywords: Keywords

    @classmethod
    def of(cls, texts: Sequence[str], is_attacked: Sequence[bool]) -> "Learned":
        """The texts are in plain characters and lower case."""
        keywords = Keywords.of_texts(texts, is_attacked) if len(set(is_attacked)) == 2 else Keywords({})
        return cls(Vocabulary.of_texts(texts).costs, keywords)


@dataclass(frozen=True)
class Style:
    """How a guard that has a model trained behind it shows that model a text.

    Attributes:
        only_keywords: whether it shows just the few words that speak most for the attacked class.
    """

    window: int
    only_keywords: bool = False

    @property
    def name(self) -> str:
        return f"{'the strongest words in ' if self.only_keywords else ''}windows of {self.window} words"


class Practice:
    """Training texts, and the guards that are learned from them.

    A guard knows every word of the texts that it learned from, as it never will in use. So in training, each text goes
    through a guard that learned from the others.

    Args:
        base: has the flagged class and the limit.
        threat: its edits and evasions make the noise.
    """

    def __init__(self, texts: Sequence[str], labels: Sequence[int], base: Screen, threat: TextThreat) -> None:
        self.base = replace(base, lowercase=True, reads_whole=False)
        self.texts = [" ".join(in_plain_characters(text[: base.max_characters]).lower().split()) for text in texts]
        self.is_attacked = [label == base.flagged for label in labels]
        self.noise = Noise(threat, (text for text, label in zip(texts, labels, strict=True) if label != base.flagged))
        self.learned = Learned.of(self.texts, self.is_attacked)
        self._harmless = [
            text for text, label in zip(self.texts, labels, strict=True) if text and label != base.flagged
        ]
        self._folds = [fingerprint(text) % FOLDS for text in texts]
        self._screens: dict[tuple[Style, int], Screen] = {}

    @cached_property
    def usual_window(self) -> int:
        """About the length of a text of the attacked class."""
        attacked = [text for text, is_attacked in zip(self.texts, self.is_attacked, strict=True) if is_attacked]
        length = statistics.median(map(word_count, attacked or self.texts))
        return min(WINDOWS, key=lambda window: abs(window - length))

    def screen(self, style: Style, learned: Learned | None = None) -> Screen:
        learned = learned or self.learned
        keywords = learned.keywords.weights if style.only_keywords else None
        return replace(self.base, window=style.window, corrects_typos=True, words=learned.words, keywords=keywords)

    def styles(self, window: int | None = None) -> list[Style]:
        """Those worth trying. Keywords get a wider window, since words that are put between them cost nothing."""
        usual = Style(window or self.usual_window)
        if self.base.flagged is None or not self.learned.keywords.weights:
            return [usual]
        return [usual, Style(window or KEYWORD_WIDENING * usual.window, only_keywords=True)]

    def noisy(self, text: str, draw: random.Random) -> str:
        version = str(self.noise.version(text[: self.base.max_characters], draw))
        if self.base.flagged is None or not self._harmless or draw.random() >= SURROUNDED:
            return version
        sides = [at_least(draw.randint(1, self.usual_window), draw.choices(self._harmless, k=8)) for _ in range(2)]
        return " ".join([*sides[0], version, *sides[1]])

    def piece(self, text: str, style: Style, fits: Fits | None = None, version: str | None = None) -> str:
        """What the model is shown of a training text, or of a version of it: the most suspicious window."""
        fold = fingerprint(text) % FOLDS
        if (style, fold) not in self._screens:
            self._screens[style, fold] = self.screen(style, self._without_fold[fold])
        keywords = self._without_fold[fold].keywords
        shown = text[: self.base.max_characters] if version is None else version
        piece = max(self._screens[style, fold].pieces(shown, fits), key=keywords.weight_of)
        return piece if version is None else _with_words_erased(piece, keywords, random.Random(fingerprint(version)))

    @cached_property
    def _without_fold(self) -> list[Learned]:
        others = [[row for row, own in enumerate(self._folds) if own != fold] for fold in range(FOLDS)]
        return [
            Learned.of([self.texts[row] for row in rows], [self.is_attacked[row] for row in rows]) for rows in others
        ]


def _with_words_erased(piece: str, keywords: Keywords, draw: random.Random) -> str:
    """A random edit seldom matters, whereas an attacker spoils the very words that give a text away."""
    words = piece.split(" ")
    editable = [at for at, word in enumerate(words) if word.isalpha() and len(terms_of(word)) == 1]
    strongest = sorted(editable, key=lambda at: -keywords.weights.get(words[at], 0.0))
    telling = sum(word in keywords.weights for word in words)
    erased = set(strongest[: draw.randint(0, min(MOST_ERASED, telling // 3))])
    return " ".join(word for at, word in enumerate(words) if at not in erased)
