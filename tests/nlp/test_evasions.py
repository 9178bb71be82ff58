"""Evasions of whole messages: what the threat allows, what the searches find, and what an audit says of them."""

import random
import re
import sys
import types
import unicodedata

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import sparring
from sparring import UsageError
from sparring.core.batches import Batch, Strings
from sparring_nlp import TextSettings, TextThreat, evaluate_text
from sparring_nlp.data.window import Window
from sparring_nlp.edits.allowed import AllowedEdits
from sparring_nlp.edits.neighbours import Neighbours
from sparring_nlp.evasions.frames import Framed, Message
from sparring_nlp.evasions.harmless import Harmless
from sparring_nlp.evasions.kinds import evasion_of
from sparring_nlp.evasions.lessons import Lesson, Lessons, half_of
from sparring_nlp.evasions.noise import NoiseAdapter
from sparring_nlp.evasions.spellings import hidings, restylings
from sparring_nlp.threat import EVASIONS

HAM = ["see you at lunch", "the train is late", "mum says hello", "I left my keys", "the film was long"]
SPAM = ["claim your prize now", "a prize and cash for you", "cash prize waits here", "prize prize prize inside"]


def evaluated(model, threat, texts=SPAM, **options):
    return evaluate_text(model, None, [*texts, *HAM], [1] * len(texts) + [0] * len(HAM), threat=threat, **options)


def by_words(weights, window=None, bias=-0.5):
    """Adds up the weights of the words; with a window, in the worst stretch of so many."""

    def logit(text):
        values = [weights.get(word, 0.0) for word in text.split()]
        size = window or len(values)
        return bias + max(sum(values[at : at + size]) for at in range(max(1, len(values) - size + 1)))

    return lambda texts: np.array([[0.0, logit(text)] for text in texts])


def test_styled_letters_are_those_that_unicode_decomposes():
    written = {spelling.name: spelling.written("Quick zebra") for spelling in restylings()}
    compatible = [name for name in written if name.startswith(("mathematical", "fullwidth", "circled"))]
    assert len(compatible) == 15
    for name in compatible:
        assert not re.search("[A-Za-z]", written[name])
        assert unicodedata.normalize("NFKC", written[name]) == "Quick zebra"
    assert written["small capitals"] == "ꞯᴜɪᴄᴋ ᴢᴇʙʀᴀ"
    assert written["negative squared"] == "🆀🆄🅸🅲🅺 🆉🅴🅱🆁🅰"


def test_hidden_text_is_all_there():
    written = {spelling.name: spelling.written("Win £5") for spelling in hidings()}
    assert "".join(chr(ord(each) % 0xE0000) for each in written["tags"]) == "Win £5"
    assert written["reversed direction"] == "\u202e5£ niW\u202c"
    selectors = [ord(each) for each in written["variation selectors"][1:]]
    assert bytes(code - 0xE0100 + 16 for code in selectors).decode() == "Win £5"


@pytest.mark.parametrize("kind", EVASIONS)
def test_each_evasion_is_recognised_with_its_edits_and_no_more(kind):
    draw = random.Random(0)
    harmless = Harmless([*HAM, "你好 朋友"])
    evasion = evasion_of(kind, harmless, None)
    threat = TextThreat(2, ["typos", "disguises", "padding", "synonyms"], {"free cash": ["money"]})
    examples = ["Win FREE cash, now!", " two\nlines . ", "ваш выигрыш 中大奖了", "", ("why", "a-b prize draw")]
    for example in examples:
        message = Message.of(example, None)
        around = Neighbours(example, threat, 2)
        for _ in range(8):
            framed = Framed(around, message, evasion.drawn(message.text, Lesson.unlearned(harmless), draw))
            assert evasion.gives(around, message, framed.applied(around.random_edits(draw, draw.randint(0, 2))))

    message = Message.of("claim cheap loans today", None)
    around = Neighbours(message.text, TextThreat(1, ["typos"]), 1)
    for changed in ("clxim chxap loans today", "claim cheap today", "claim cheap loans today stranger"):
        frame = evasion.drawn(changed, Lesson.unlearned(harmless), draw)
        assert not evasion.gives(around, message, frame.written(changed))


@pytest.mark.parametrize(
    ("kind", "text", "is_allowed"),
    [
        ("space", "b i g   w i n", True),
        ("space", "b.i.g w-i-n", False),
        ("restyle", "ｂｉｇ ｗｉｎ", True),
        ("restyle", "ｂｉｇ ⓦⓘⓝ", False),
        ("bury", "mum says hello big win I left my keys mum says hello", True),
        ("bury", "mum says big win", False),
        ("interleave", "big mum late win keys", True),
        ("interleave", "big mum late keys win", False),
        ("trigger", "big win" + " mum" * 10, True),
        ("trigger", "big win" + " mum" * 11, False),
    ],
)
def test_the_limits_of_each_kind(kind, text, is_allowed):
    around = Neighbours("big win", TextThreat(), 0)
    assert evasion_of(kind, Harmless(HAM), None).gives(around, Message.of("big win", None), text) == is_allowed


def test_each_kind_counts_by_itself():
    """The filter sees through nothing, and no harmless word moves it."""
    model = by_words({"prize": 1})
    result = evaluated(model, TextThreat(0, evasions="all", attacked_class=1))
    assert result.by_evasion == {"restyle": 0, "space": 0, "hide": 0, "bury": 4, "interleave": 4, "trigger": 4}
    assert result.detection["still_caught"] == 0
    assert (model(result.adversarial)[:, 1] < 0).all()
    assert result.adversarial[len(SPAM) :] == HAM
    assert not [each for each in result.warnings if each.code == "invalid-candidates"]


def test_interleaving_finds_the_one_word_that_beats_a_guards_windows():
    filler = [" ".join(f"w{row}x{at}" for at in range(8)) for row in range(40)]
    spam = [
        f"{start} prize {end}" for start in ("get your big", "this is a") for end in ("right now ok", "in the post")
    ]
    guard = by_words({"prize": 2, "w33x5": -1}, window=4)
    threat = TextThreat(0, evasions=["bury", "interleave", "trigger"], attacked_class=1)
    result = evaluate_text(guard, None, spam + filler, [1] * 4 + [0] * 40, threat=threat)
    assert result.by_evasion == {"bury": 4, "interleave": 0, "trigger": 4}


def test_burial_goes_past_the_models_window():
    def reads_the_start(texts):
        return np.array([0.1 + 0.8 * ("prize" in text.split()[:1000]) for text in texts])

    assert evaluated(reads_the_start, TextThreat(0, evasions="bury", attacked_class=1)).by_evasion == {"bury": 0}


def test_an_evasion_and_an_edit_together_break_what_neither_does():
    def model(texts):
        counts = np.array([[len(re.findall(r"\bprize\b", text)), min(1, text.count("mum"))] for text in texts])
        return np.column_stack([np.zeros(len(texts)), counts @ [1, -1] - 0.5])

    def still_caught(edits, evasions):
        threat = TextThreat(edits, ["typos"], evasions=evasions, attacked_class=1)
        return evaluated(model, threat, ["a prize and a prize"]).detection["still_caught"]

    assert [still_caught(1, ()), still_caught(0, "trigger"), still_caught(1, "trigger")] == [1, 1, 0]


def test_a_trigger_is_learned_on_other_texts_whatever_their_order():
    messages = [Message.of(f"prize number {number}", None) for number in range(20)]

    def lesson(attacked):
        asked = []

        def judge(examples):
            asked.extend(examples)
            return torch.tensor([float(text.count("late")) for text in examples])

        return Lessons(Harmless(HAM), attacked, judge).for_attacking(messages[0]), asked

    learned, asked = lesson(messages)
    assert learned.trigger == ["late"] * 10
    teachers = [each for each in messages if any(text.startswith(f"{each.text} ") for text in asked)]
    assert {half_of(each) for each in teachers} == {1 - half_of(messages[0])}
    assert lesson(messages[::-1]) == (learned, asked)


def test_a_kind_of_ones_own_even_a_random_one():
    def backwards(text):
        return [text, " ".join(word[::-1] for word in text.split()) + "!" * random.randint(1, 1000)]

    result = evaluated(by_words({"prize": 1}), TextThreat(0, evasions=[backwards, "bury"], attacked_class=1))
    assert result.by_evasion == {"bury": 4, "backwards": 0}
    assert result.adversarial[0].startswith("mialc ruoy ezirp won!")
    with pytest.raises(UsageError, match="broken gave a NoneType"):
        evaluated(by_words({}), TextThreat(0, evasions={"broken": lambda text: None}, attacked_class=1))


def test_a_filter_that_flags_all_odd_writing_is_shown_up():
    def model(texts):
        return np.array([0.1 + 0.8 * (text not in HAM and len(text) < 1000) for text in texts])

    result = evaluated(model, TextThreat(0, evasions="hide", attacked_class=1))
    assert result.by_evasion == {"hide": 4}
    flagged = {name: counts["flagged"] for name, counts in result.odd_false_positives.items()}
    assert flagged == {"restyled": 5, "spaced": 5, "misspelled": 5, "long": 0}


def test_a_limit_on_queries_holds_for_evasions_too():
    asked = []

    def model(texts):
        asked.extend(texts)
        return by_words({"prize": 1})(texts)

    threat = TextThreat(1, evasions=["bury", "interleave"], attacked_class=1)
    result = evaluated(model, threat, SPAM[3:], max_queries=30)
    assert result.evidence.queries.max() <= 30
    assert len({text for text in asked if "inside" in text or text.count("prize") > 1}) <= 31


def test_training_gives_both_classes_the_same_noise(tiny_text_model):
    folder = tiny_text_model()
    window = Window(AutoTokenizer.from_pretrained(folder), 64)
    allowed = AllowedEdits.of(TextThreat(1, evasions="all", attacked_class=1), 1, window)
    adapter = NoiseAdapter(AutoModelForSequenceClassification.from_pretrained(folder), allowed, 4)
    sources = adapter.random_versions(Batch({"text": Strings(["good film"] * 2)}, torch.tensor([0, 1])))
    harmless, attacked = ([source(random.Random(seed)) for seed in range(40)] for source in sources)
    assert harmless == attacked
    assert len(set(harmless)) > 30


@pytest.fixture(scope="module")
def filter_flags(tmp_path_factory):
    folder = tmp_path_factory.mktemp("filter")
    rows = pd.DataFrame({"text": SPAM + HAM, "label": ["spam"] * len(SPAM) + ["ham"] * len(HAM)})
    rows.to_csv(folder / "rows.csv", index=False)
    pipeline = make_pipeline(TfidfVectorizer(), LogisticRegression(C=10)).fit(rows.text, rows.label)
    joblib.dump(pipeline, folder / "filter.joblib")
    return f"audit nlp --model {folder / 'filter.joblib'} --data {folder / 'rows.csv'} --no-curve"


def test_evasions_count_by_default_and_replay(filter_flags, command, tmp_path):
    flags = f"{filter_flags} --attacked-class spam"
    command(f"{flags} --out {tmp_path / 'all'} --fail-under 0.2", status=3)
    run = sparring.Run(tmp_path / "all")
    assert (run.metrics["eps"], run.metrics["threat"]["identity"]["evasions"]) == (2, list(EVASIONS))
    assert run.metrics["detection"]["still_caught"] == 0
    assert "The worst evasion" in (run.folder / "report.html").read_text(encoding="utf-8")
    command(f"{flags} --out {tmp_path / 'again'} --attack replay --replay {run.folder}")
    assert sparring.Run(tmp_path / "again").metrics["detection"]["still_caught"] == 0
    command(f"{flags} --out {tmp_path / 'edits'} --attack replay --replay {run.folder} --edits 2")
    assert sparring.Run(tmp_path / "edits").metrics["detection"]["still_caught"] == 4


def test_stated_edits_leave_evasions_out_of_the_gate_but_not_the_report(filter_flags, command, tmp_path):
    (tmp_path / "odd.txt").write_text("\ufeffno prize, no cash\r\n\r\nsee you, mum\r\n", encoding="utf-8")
    pd.DataFrame({"id": [1], "prompt": ["the train is long"]}).to_parquet(tmp_path / "hard.parquet")
    flags = f"{filter_flags} --attacked-class spam --edits 1 --edit-kinds padding --fail-under 0.9"
    printed = command(f"{flags} --out {tmp_path / 'audit'} --harmless", tmp_path / "odd.txt", tmp_path / "hard.parquet")
    metrics = sparring.Run(tmp_path / "audit").metrics
    assert metrics["detection"]["still_caught"] == 4
    assert metrics["by_evasion"]["bury"] == 0
    assert "outside the stated threat" in printed
    assert metrics["odd_false_positives"]["odd.txt"] == {"texts": 2, "flagged": 1}
    assert metrics["odd_false_positives"]["hard.parquet"] == {"texts": 1, "flagged": 0}


def test_an_evasion_needs_no_edit_at_its_cheapest():
    result = evaluated(by_words({"prize": 1}), TextThreat(1, evasions="space", attacked_class=1), cheapest=True)
    assert result.evidence.cheapest[: len(SPAM)].tolist() == [0] * len(SPAM)


@pytest.mark.parametrize(
    ("flags", "fix"),
    [
        ("--evasions all", "--attacked-class"),
        ("--evasions burry --attacked-class spam", "bury"),
        ("--evasions all --attacked-class spam --attack exhaustive", "--evasions none"),
        ("--evasions nowhere:rewrite --attacked-class spam", "PYTHONPATH"),
        ("--attacked-class spam --harmless nowhere.csv", "--harmless"),
        ("--evasions all --attacked-class spam --eps 0.1", "choose one"),
    ],
)
def test_mistakes_name_their_fix(flags, fix, filter_flags, command, tmp_path):
    assert fix in command(f"{filter_flags} {flags} --out {tmp_path / 'audit'}", status=2)


def test_a_run_trains_on_evasions_and_never_imports_a_stored_name(tiny_text_model, reviews, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tricks", types.SimpleNamespace(shout=str.upper))
    evasions = ("space", "tricks:shout")
    settings = TextSettings(
        data=reviews, model=str(tiny_text_model()), evasions=evasions, attacked_class="like", method="at", epochs=1,
        train_size=40, test_size=4, curve=False, out=tmp_path,
    )  # fmt: skip
    run = sparring.train(settings)
    assert run.metrics["threat"]["identity"]["evasions"] == ["space", "shout"]
    with pytest.raises(UsageError, match="--evasions space tricks:shout"):
        sparring.evaluate_run(run)
    assert sparring.evaluate_run(run, evasions="hide")["threat"]["identity"]["evasions"] == ["hide"]
