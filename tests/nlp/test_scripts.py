"""Words, typos, synonyms and folding in every script."""

import itertools
import random
import unicodedata

import numpy as np
import pytest

from sparring_nlp import TextThreat, evaluate_text, fold_lookalikes
from sparring_nlp.edits.neighbours import Neighbours
from sparring_nlp.edits.recognition import edits_between
from sparring_nlp.threat import LatinThreat


def versions(text, threat):
    around = Neighbours(text, threat, threat.edits)
    return {around.applied(edits) for edits in around.every_set()}


def flags(*entries):
    return lambda texts: np.array([0.9 if any(entry in text for entry in entries) else 0.1 for text in texts])


@pytest.mark.parametrize(
    ("word", "script"),
    [
        ("выигрыш", "CYRILLIC"), ("ВЫИГРЫШ", "CYRILLIC"), ("βραβείο", "GREEK"), ("جائزة", "ARABIC"),
        ("הגרלה", "HEBREW"), ("पुरस्कार", "DEVANAGARI"), ("մրցանակ", "ARMENIAN"), ("საჩუქარი", "GEORGIAN"),
        ("รางวัล", "THAI"), ("中奖", "CJK"), ("あたり", "HIRAGANA"), ("당첨", "HANGUL"), ("prize", "LATIN"),
    ],
)  # fmt: skip
def test_typos_add_letters_of_the_words_own_script(word, script):
    added = set("".join(versions(word, TextThreat(1, ["typos"])))) - set(word)
    assert len(added) > 15
    assert {unicodedata.name(letter).split()[0] for letter in added} == {script}


@pytest.mark.parametrize("text", ["请点击链接领取", "คุณได้รับรางวัล", "おめでとう", "당첨되셨습니다"])
def test_without_spaces_a_typo_can_fall_at_any_character(text):
    deleted = {text[:at] + text[at + 1 :] for at in range(len(text))}
    assert deleted <= versions(text, TextThreat(1, ["typos"]))


def test_neighbouring_chinese_characters_can_change_places():
    assert {"奖中了", "中了奖"} <= versions("中奖了", TextThreat(1, ["typos"]))


@pytest.mark.parametrize(
    ("text", "entries"),
    [("恭喜您中奖了请点击链接领取吧", ("中奖", "领取")), ("คุณได้รับรางวัลคลิกที่ลิงก์", ("รางวัล", "ลิงก์"))],
)
@pytest.mark.parametrize("kind", ["typos", "disguises", "characters"])
def test_one_clause_takes_several_edits(text, entries, kind):
    result = evaluate_text(flags(*entries), None, [text], [1], threat=TextThreat(2, [kind]))
    assert result.robust_accuracy == 0


def test_the_attacker_of_stored_runs_knows_only_latin():
    threat = LatinThreat(2, ["typos", "synonyms"], {"gift card": ["voucher"]})
    assert set("".join(versions("выигрыш", threat))) - set("выигрыш") == set("abcdefghijklmnopqrstuvwxyz")
    assert edits_between(Neighbours("恭喜您中奖了请领取吧", threat, 2), "恭喜您奖了请取吧") is None
    assert edits_between(Neighbours("a gift card", threat, 2), "a voucher") is None


@pytest.mark.parametrize(
    ("text", "entry", "expected"),
    [
        ("send the E-mail now", "e-mail", {"send the New now"}),
        ("you can’t lose", "can't", {"you new lose"}),
        ("a gift  card, a gift\ncard", "gift card", {"a new, a gift\ncard", "a gift  card, a new"}),
        ("free mp3, mp34", "mp3", {"free new, mp34"}),
        ("win $100 or $1000", "$100", {"win new or $1000"}),
        ("open 24/7", "24/7", {"open new"}),
        ("点击领取奖金吧", "奖金", {"点击领取new吧"}),
        ("รับรางวัลเลย", "รางวัล", {"รับnewเลย"}),
        ("당첨을 축하", "당첨", {"new을 축하"}),
        ("regift cards", "gift card", set()),
    ],
)
def test_any_entry_of_the_synonyms_is_found_where_it_stands_whole(text, entry, expected):
    assert versions(text, TextThreat(1, ["synonyms"], {entry: ["new"]})) == expected


def test_entries_that_overlap_are_not_both_replaced():
    threat = TextThreat(2, ["synonyms"], {"gift card": ["voucher"], "card game": ["poker"], "gift": ["free"]})
    expected = {"voucher game", "gift poker", "free card game", "free poker"}
    assert versions("gift card game", threat) == expected
    assert Neighbours("gift card game", threat, 2).count() == len(expected)


def test_a_file_of_synonyms_can_hold_phrases(tmp_path):
    (tmp_path / "list.txt").write_text(
        "gift card: store credit\n奖金，红包\nbig large\n10:30, late\n", encoding="utf-8"
    )
    found = versions("big gift card 奖金 10:30", TextThreat(1, ["synonyms"], tmp_path / "list.txt"))
    assert found == {
        "large gift card 奖金 10:30",
        "big store credit 奖金 10:30",
        "big gift card 红包 10:30",
        "big gift card 奖金 late",
    }


def test_a_large_group_is_held_and_written_once():
    words = ["".join(letters) for letters in itertools.product("abcdefghij", repeat=4)][:5000]
    threat = TextThreat(1, ["synonyms"], [words])
    assert versions(words[0], threat) == set(words[1:])
    assert len(threat.thesaurus.canonical()) < 40 * len(words)
    assert threat.thesaurus.canonical() != TextThreat(1, ["synonyms"], [[*words[1:], "other"]]).thesaurus.canonical()


@pytest.mark.parametrize("seed", range(12))
def test_the_edits_that_are_made_are_those_that_are_recognised(seed):
    draw = random.Random(seed)
    pieces = ["win", "cash", "gift card", "中奖", "哈哈", "ที่นี่", "приз", "당첨", " ", " ", ", ", "3"]
    text = "".join(draw.choices(pieces, k=6)) + " cash"
    synonyms = {"gift card": ["gift", "gift card now"], "cash": ["cash money"], "中奖": ["获奖"]}
    kinds = ["synonyms", *draw.sample(["typos", "disguises", "characters", "padding"], 2)]
    around = Neighbours(text, TextThreat(3, kinds, synonyms), 3)
    for _ in range(25):
        edits = around.random_edits(draw, 3)
        found = edits_between(around, around.applied(edits))
        assert len(found) <= len(edits)
        assert around.applied(found) == around.applied(edits)


def test_one_edit_is_not_taken_to_allow_two():
    one = TextThreat(1, ["typos"])
    around = Neighbours("中奖了吧", one, 1)
    beyond = sorted(versions("中奖了吧", TextThreat(2, ["typos"])) - versions("中奖了吧", one) - {"中奖了吧"})
    assert [text for text in beyond[::50] if edits_between(around, text) is not None] == []


@pytest.mark.parametrize(
    ("disguised", "plain"),
    [
        ("выиг\N{LATIN SMALL LETTER P}ыш", "выигрыш"),
        ("\N{LATIN CAPITAL LETTER B}ЫИГРЫШ", "выигрыш"),
        ("\N{LATIN SMALL LETTER P}есурс", "ресурс"),
        ("б\N{GREEK SMALL LETTER OMICRON}нус", "бонус"),
        ("в.ы.и.г.\N{LATIN SMALL LETTER P}.ы.ш!", "выигрыш!"),
        ("п-р-и-з", "приз"),
        ("выиг*рыш", "выигрыш"),
        ("б0нус", "бонус"),
        ("бонууус", "бонуус"),
        ("денеееег", "денеег"),
        ("δώρ\N{LATIN SMALL LETTER O}", "δώρο"),
        ("δ_ώ_ρ_ο", "δώρο"),
        ("ج.ا.ئ.ز.ة", "جائزة"),
        ("جاااائزة", "جاائزة"),
        ("恭喜中.大.奖了", "恭喜中大奖了"),
        ("中\u200b奖", "中奖"),
        ("\N{CYRILLIC SMALL LETTER ER}\N{CYRILLIC SMALL LETTER A}\N{CYRILLIC SMALL LETTER U}pal", "paypal"),
    ],
)
def test_folding_undoes_disguises_in_any_script(disguised, plain):
    assert fold_lookalikes(disguised) == plain


@pytest.mark.parametrize(
    "text",
    [
        "Кто-то из-за угла, т.е. А.С.Пушкин и.т.д. в г.Москва",
        "ООО СССР, длинношеее ёж, #доброе_утро, 5кг 2х3",
        "Η.Π.Α. καλημέρα, ΛΟΓΟΣ",
        "تتتبع الأخبار #صباح_الخير",
        "哈哈哈哈,北京-上海。",
        "コーヒー一杯の力、カロリー",
        "แบบบ้านสวย",
        "नमस्ते दुनिया",
    ],
)
def test_folding_only_lowers_plain_text_in_other_scripts(text):
    """Fitted pipelines have these words in their vocabularies."""
    assert fold_lookalikes(text) == unicodedata.normalize("NFKC", text).lower()


def test_folding_keeps_its_answers_for_words_with_a_latin_part():
    assert fold_lookalikes("SMS-ка, iPhone手机 β-cell e-mail") == "smsкa, iphone手机 βcell email"
