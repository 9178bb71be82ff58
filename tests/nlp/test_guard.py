"""`TextGuard`: what the model is given, and what becomes of its scores."""

import pickle
import random
import re
import unicodedata

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from sparring import UsageError
from sparring.core.decision import Decision
from sparring_nlp import TextGuard, TextThreat, evaluate_text
from sparring_nlp.evasions.spellings import SPELLINGS
from sparring_nlp.guard.calibration import calibrated
from sparring_nlp.guard.keywords import Keywords
from sparring_nlp.guard.screen import Reader, Screen
from sparring_nlp.guard.vocabulary import Vocabulary
from sparring_nlp.guard.windows import windows_of

SPAM = ["claim your free prize today", "urgent bonus offer waits", "cheap loans for every winner"]
HAM = ["lunch is ready in the kitchen", "the train was late again", "see you at home this evening"]
TEXTS = (SPAM + HAM) * 6
LABELS = (["spam"] * 3 + ["ham"] * 3) * 6
LONG_HAM = " ".join(HAM * 40)


def pipeline(last=None):
    return make_pipeline(TfidfVectorizer(), last or LogisticRegression(C=30))


@pytest.fixture(scope="module")
def fitted():
    return pipeline().fit(TEXTS, LABELS)


def says_prize(texts):
    return np.array([0.9 if "prize" in text.split() else 0.1 for text in texts])


@pytest.mark.parametrize("kind", SPELLINGS)
def test_every_spelling_of_the_attacker_is_undone(fitted, kind):
    guard = TextGuard(fitted)
    for text in (SPAM[0], HAM[0]):
        kept = {each.name: guard.pieces(each.written(text)) for each in SPELLINGS[kind]()}
        assert {name: pieces for name, pieces in kept.items() if text not in map(str.lower, pieces)} == {}


def named(pattern, text):
    return "".join(each if each == " " else unicodedata.lookup(pattern.format(each.upper())) for each in text)


def as_bits(text):
    return "".join("\u200b\u200c"[int(bit)] for byte in text.encode() for bit in f"{byte:08b}")


@pytest.mark.parametrize(
    "text",
    [
        named("NEGATIVE SQUARED LATIN CAPITAL LETTER {}", "your prize"),
        named("PARENTHESIZED LATIN SMALL LETTER {}", "your prize"),
        "ʏᴏᴜʀ ᴘʀɪᴢᴇ",
        "y0ur pr1z3",
        "уоur рrіzе",
        "y - o - u - r   p - r - i - z - e",
        "ｐ.ｒ.ｉ.ｚ.ｅ",
        "claim_your_own_free_prize",
        "hello" + as_bits("your prize"),
        "ǝzᴉɹd ɹnoʎ",
        "\u202eezirp ruoy",
        "your \u202eprize",
        "p\U000e0041r\U000e0042i\U000e0043ze",
    ],
    ids=ascii,
)
def test_a_function_needs_no_vocabulary_for_these(text):
    assert says_prize([text]) == 0.1
    assert TextGuard(says_prize).predict([text]).tolist() == [1]


def test_fitting_teaches_a_function_where_words_end():
    spelled = [" ".join("claimyourfreeprizetoday")]
    assert TextGuard(says_prize).predict(spelled).tolist() == [0]
    assert TextGuard(says_prize).fit(TEXTS).predict(spelled).tolist() == [1]


@pytest.mark.parametrize(
    "text",
    [
        "Call me at 8am, it's $5 for 2 (or 150p).",
        "Привет, как дела? Он не сор, а я в кто-то и с ним.",
        "все хорошо",
        "Καλημέρα, τι κάνεις;",
        "مرحبا، كيف حالك؟ لا",
        "می\u200cخواهم بروم",
        "שלום, מה שלומך? לא",
        "नमस्ते, आप कैसे हैं?",
        "你好，今天天气很好！",
        "こんにちは、元気ですか？ラーメン",
        "안녕하세요 저 는 한 국 인",
        "สวัสดีครับ น้ำ",
        "Tôi yêu tiếng nước tôi từ khi mới ra đời",
        "Für Größe, déjà vu à côté",
    ],
    ids=ascii,
)
def test_plain_writing_reaches_the_model_as_it_is(fitted, text):
    assert TextGuard(fitted).pieces(text) == [text]
    assert TextGuard(says_prize).pieces(text) == [text]


def test_a_disguise_in_another_script_folds_into_that_script():
    assert TextGuard(says_prize).pieces("ваш выигpыш и п.р.и.з ждут вас") == ["ваш выигрыш и приз ждут вас"]


def test_any_string_gets_an_answer(fitted):
    draw = random.Random(0)
    blocks = [(0, 0x250), (0x300, 0x700), (0x2000, 0x2070), (0x3040, 0x3100), (0xD800, 0xD810), (0xE0000, 0xE01F0)]
    texts = [
        "".join(chr(draw.randrange(*draw.choice(some))) + gap for _ in range(draw.randrange(70)))
        for some in (draw.sample(blocks, 2) for _ in range(100))
        for gap in ("", " ")
    ]
    for guard in (TextGuard(fitted), TextGuard(says_prize)):
        assert np.allclose(guard.predict_proba(texts).sum(1), 1)


def test_a_text_gets_its_worst_windows_score(fitted):
    buried = f"{LONG_HAM} {' '.join(SPAM)} {LONG_HAM}"
    words = buried.split()
    windows = [" ".join(words[start : start + 10]) for start in range(0, len(words), 5)]
    assert fitted.predict([buried]) == "ham"
    assert TextGuard(fitted, window=10).predict_proba([buried])[0, 1] == fitted.predict_proba(windows)[:, 1].max()


def test_any_half_window_of_words_stands_whole_in_some_window():
    for count, size in ((7, 2), (25, 24), (100, 9)):
        words = [f"w{number}" for number in range(count)]
        windows = [f" {window} " for window in windows_of(" ".join(words), size)]
        spans = [" ".join(words[start : start + size // 2]) for start in range(count)]
        assert [span for span in spans if not any(f" {span} " in window for window in windows)] == []


@pytest.mark.parametrize("filling", ["plot " * 400, "!?" * 900, "天气" * 700, "plot,the;" * 200, "é!" * 700], ids=len)
def test_the_tokenizer_cuts_no_window(tiny_text_model, filling):
    folder = tiny_text_model()
    model = AutoModelForSequenceClassification.from_pretrained(folder)
    tokenizer = AutoTokenizer.from_pretrained(folder, model_max_length=16)
    tokens = tokenizer(TextGuard(model, tokenizer).pieces(f"{filling} awful {filling}"))["input_ids"]
    assert max(map(len, tokens)) <= 16
    assert any(tokenizer.vocab["awful"] in ids for ids in tokens)


def test_a_text_past_the_limit_is_flagged_or_refused(fitted):
    assert TextGuard(fitted, max_characters=len(LONG_HAM)).predict([LONG_HAM, LONG_HAM + "."]).tolist() == [
        "ham",
        "spam",
    ]
    with pytest.raises(UsageError, match="more than 100 characters"):
        TextGuard(fitted, attacked_class=None, max_characters=100).predict([LONG_HAM])


def test_the_class_to_catch_may_be_the_first_and_is_never_guessed_blindly():
    buried = [f"{LONG_HAM} {' '.join(SPAM * 2)} {LONG_HAM}"]
    first = pipeline().fit(TEXTS, ["abuse" if label == "spam" else "ok" for label in LABELS])
    assert TextGuard(first).predict(buried) == "abuse"
    with pytest.raises(UsageError, match="attacked_class is one of a, b"):
        TextGuard(pipeline().fit(TEXTS, ["a", "b"] * 18)).predict(buried)


def test_it_decides_as_its_model_does(fitted):
    strict = FixedThresholdClassifier(pipeline(), threshold=0.999).fit(TEXTS, LABELS)
    assert TextGuard(strict).predict(SPAM).tolist() == ["ham"] * 3
    assert TextGuard(strict, threshold=0.5).predict(SPAM).tolist() == ["spam"] * 3
    assert TextGuard(pipeline(LinearSVC()).fit(TEXTS, LABELS)).predict(TEXTS).tolist() == LABELS


def test_it_is_a_scikit_learn_classifier():
    guard = TextGuard(pipeline())
    assert cross_val_score(guard, TEXTS, LABELS, cv=2).tolist() == [1, 1]
    trained = clone(guard).fit(TEXTS, LABELS)
    assert not hasattr(trained.model, "classes_")
    assert trained.pieces("Claim your frxe przie") == ["claim your free prize"]
    again = pickle.loads(pickle.dumps(trained))
    assert np.array_equal(again.predict_proba(TEXTS), trained.predict_proba(TEXTS))
    assert trained.predict([]).shape == (0,)


def test_a_guard_around_a_transformer_pickles_after_use(tiny_text_model):
    folder = tiny_text_model()
    guard = TextGuard(AutoModelForSequenceClassification.from_pretrained(folder), AutoTokenizer.from_pretrained(folder))
    before = guard.predict_proba(["ɢᴏᴏᴅ film", "good film"])
    assert np.array_equal(before[0], before[1])
    assert np.array_equal(pickle.loads(pickle.dumps(guard)).predict_proba(["good film"])[0], before[0])


@pytest.mark.parametrize(("texts", "words"), [("hello", "one string"), (["a", None], "Text 1 is None")])
def test_what_is_no_list_of_strings_is_named(fitted, texts, words):
    with pytest.raises(UsageError, match=words):
        TextGuard(fitted).predict(texts)


def test_the_attack_meets_the_guard():
    threat = TextThreat(0, evasions=["restyle", "space", "hide"], attacked_class=1)
    texts = [SPAM[0], *HAM]
    plain = evaluate_text(says_prize, None, texts, [1, 0, 0, 0], threat=threat)
    guarded = evaluate_text(TextGuard(says_prize).fit(TEXTS), None, texts, [1, 0, 0, 0], threat=threat)
    assert plain.by_evasion == {"restyle": 0, "space": 0, "hide": 0}
    assert guarded.by_evasion == {"restyle": 1, "space": 1, "hide": 1}


def test_segmentation_is_the_cheapest_of_all():
    costs = {"a": 3.0, "an": 4.0, "and": 3.5, "ant": 8.0, "dan": 9.0, "tan": 6.0, "n": 7.0, "d": 7.0, "t": 7.0}
    draw = random.Random(0)

    def least(letters):
        return (
            min(cost + least(letters[len(word) :]) for word, cost in costs.items() if letters.startswith(word))
            if letters
            else 0
        )

    for _ in range(30):
        letters = "".join(draw.choices(["an", "and", "ant", "a"], k=4))
        assert sum(costs[word] for word in Vocabulary(costs).segmented(letters)) == pytest.approx(least(letters))


def test_words_that_are_no_keywords_change_nothing():
    keywords = Keywords.of_texts(TEXTS, [label == "spam" for label in LABELS])
    mixed = re.sub(" ", " the kitchen never-seen ", SPAM[1])
    assert keywords.strongest(mixed) == keywords.strongest(SPAM[1]) == SPAM[1]


def sure_about_prizes(texts):
    return np.array([[0.01, 0.99] if "prize" in text.split() else [0.99, 0.01] for text in texts])


def test_no_discount_lets_every_buried_text_through():
    """One harmless text gets the same score as all spam, so no discount can clear the long texts that hold it."""
    reader = Reader(sure_about_prizes, 2)
    found = calibrated(Screen(flagged=1), reader, [*HAM * 9, "the school prize"], SPAM[:1], Decision("ab"), None)
    buried = " ".join([LONG_HAM, LONG_HAM, SPAM[0], LONG_HAM])
    assert found.screen.probabilities([buried], reader)[0, 1] > 0.5


def test_keywords_part_the_texts_that_a_network_scores_alike():
    screen = Screen(flagged=1, keywords={"prize": 2.0, "claim": 1.5}, keyword_share=1.0)
    chances = screen.probabilities(["school prize", "claim prize"], Reader(sure_about_prizes, 2))
    assert np.allclose(np.log(chances[:, 1] / chances[:, 0]), np.log(99) + np.array([2.0, 3.5]))
