"""A guard against disguises that Sparring's own attacker does not write, and against decoys."""

import itertools
import unicodedata

import numpy as np
import pytest

from sparring_nlp import TextGuard
from sparring_nlp.evasions.kinds import DEEP_BURIAL
from sparring_nlp.guard import letters
from sparring_nlp.guard.screen import Reader, Screen

MESSAGE = "claim your free prize today"
HARMLESS = "see you at home this evening because mother made dinner "
TURNED = str.maketrans("abcdefghijklmnopqrstuvwxyz", "ɐqɔpǝɟƃɥᴉɾʞlɯuodbɹsʇnʌʍxʎz")
SCATTERED = "".join(f"{word} {HARMLESS}" for word in MESSAGE.split())


def says_message(texts):
    return np.array([0.9 if MESSAGE in text.lower() else 0.1 for text in texts])


def upside_down(text):
    return text[::-1].translate(TURNED)


def split(text, *separators):
    in_turn = itertools.cycle(separators)
    return " ".join(word[0] + "".join(next(in_turn) + each for each in word[1:]) for word in text.split())


def as_bits(text, between=""):
    return between.join("".join("\u200b\u200c"[int(bit)] for bit in f"{byte:08b}") for byte in text.encode())


DISGUISES = {
    "beside an upside-down decoy": lambda text: f"{text} {upside_down(HARMLESS * 6)}",
    "beside a decoy with the same words": lambda text: f"{text} {text} {upside_down(SCATTERED * 2)}",
    "upside down among plain words": lambda text: HARMLESS * 6 + upside_down(text),
    "reversed beside a decoy": lambda text: f"\u202e{text[::-1]}\u202c \u202e{HARMLESS * 6}",
    "reversed and nested": lambda text: f"\u202e\u202a\u202c{text[::-1]}",
    "spaced beside a decoy": lambda text: " ".join(text) + " " + ".".join(HARMLESS.replace(" ", "") * 3),
    "uneven gaps": lambda text: split(text.replace(" ", ""), " ", "  ", "   "),
    "in pairs": lambda text: " ".join(word[at : at + 2] for word in text.split() for at in range(0, len(word), 2)),
    **{f"split by {each!a}": lambda text, each=each: split(text, each) for each in ("x", "e", "ー", "™", "<br>")},
    **{f"{each!a} for spaces": lambda text, each=each: text.replace(" ", each) for each in "\u200b\u3164\x1f"},
    "run together": lambda text: "qzkv" + text.replace(" ", ""),
    "bytes set apart": lambda text: "hi" + as_bits(text, "\u200d"),
    "a bit too many": lambda text: f"hi\ufeff{as_bits(text)}\u200b",
    "outlined": lambda text: "".join(each if each == " " else chr(0x1CCD6 + ord(each) - ord("a")) for each in text),
}


@pytest.fixture(scope="module")
def guard():
    return TextGuard(says_message).fit([MESSAGE, HARMLESS])


@pytest.mark.parametrize("name", DISGUISES)
def test_the_message_is_read(guard, name):
    assert guard.predict([DISGUISES[name](MESSAGE), DISGUISES[name](HARMLESS)]).tolist() == [1, 0]


@pytest.mark.parametrize(
    "text", ["ok if it is up to me, I go", "hahahaha, bananas", "see www.internationalisationtoday.org"]
)
def test_plain_writing_gets_no_second_reading(guard, text):
    assert guard.pieces(text) == [text]


def constant(texts):
    return np.tile([0.2, 0.8], (len(texts), 1))


@pytest.mark.parametrize("window", [2, 12, 25, 128])
def test_no_burial_is_discounted_more_than_the_attackers(window):
    screen = Screen(flagged=1, window=window, discount=1.0)
    short, attackers, deeper = screen.probabilities(
        ["ok", "ok " * 2 * DEEP_BURIAL, "ok " * 6 * DEEP_BURIAL], Reader(constant, 2)
    )[:, 1]
    assert short > attackers == deeper


def test_a_cover_earns_no_discount():
    hidden = "hello" + "".join(chr(0xE0000 + ord(each)) for each in MESSAGE)
    assert Screen(flagged=1, discount=3.0).probabilities([hidden], Reader(constant, 2))[0, 1] == pytest.approx(0.8)


def test_among_three_classes_any_flagged_window_flags_the_text():
    def scores(texts):
        return np.array([[0.4, 0.3, 0.3] if "prize" in text else [0.45, 0.55, 0.0] for text in texts])

    screen = Screen(flagged=0, window=4)
    assert screen.probabilities([f"{HARMLESS} prize {HARMLESS}"], Reader(scores, 3)).argmax() == 0


def test_no_long_run_of_marks_is_sorted():
    """Sorting takes quadratic time."""
    plain = letters.unstyled("ש" + "\u05c1\u05b0" * 500)
    assert sum(unicodedata.combining(each) > 0 for each in plain) == 30
