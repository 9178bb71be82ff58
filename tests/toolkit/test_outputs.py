"""An output is replaced only while it is as Sparring wrote it; and what reports and tables say is legible."""

import shutil

import pytest

from sparring import UsageError
from sparring.reports.headline import attack_meanings, percent, short_threshold
from sparring.reports.tables import write_table
from sparring.storage.ownership import PREDICTIONS, check_page, write_export
from sparring.studies import Results

COLUMNS = ["Run", "Method", "Attacked at", "Seeds", "Clean %", "Warnings"]
PREDICTED = b"prediction,probability_a,probability_b\na,0.9,0.1\nb,0.2,0.8\n"


def table(path, name="run", figure="91.5"):
    write_table(path, COLUMNS, [[name, "at", "ε = 0.1", "1", figure, ""]], [])
    return path.read_text(encoding="utf-8")


def results(folder, figure="91.5", png="aGk="):
    found = Results(folder, "A study")
    found.table("Table", ["Clean"], [[figure]])
    found.picture("Figure", png)
    found.write()


@pytest.mark.parametrize("name", ["t.csv", "t.md", "t.tex"])
def test_a_table_is_replaced_until_the_user_changes_it(name, tmp_path):
    table(tmp_path / name)
    edited = table(tmp_path / name, figure="80.5").replace("80.5", "80.6")
    assert "80.6" in edited
    (tmp_path / name).write_text(edited, encoding="utf-8")
    shutil.copy(tmp_path / name, tmp_path / f"copy-{name}")
    for path in (tmp_path / name, tmp_path / f"copy-{name}"):
        with pytest.raises(UsageError, match="does not hold an earlier table"):
            table(path)
        assert path.read_text(encoding="utf-8") == edited


def test_predictions_that_were_corrected_stay(tmp_path):
    path = tmp_path / "predictions.csv"
    PREDICTIONS.write({path: PREDICTED})
    path.write_bytes(PREDICTED.replace(b"\na,", b"\nb,"))
    with pytest.raises(UsageError, match="does not hold earlier predictions"):
        PREDICTIONS.write({path: PREDICTED})


def test_predictions_with_no_receipt_are_known_by_their_form(tmp_path):
    path = tmp_path / "predictions.csv"
    path.write_bytes(PREDICTED + b"checked by Ann,,\n")
    with pytest.raises(UsageError, match="does not hold earlier predictions"):
        PREDICTIONS.check(path)
    path.write_bytes(PREDICTED)
    PREDICTIONS.write({path: b"new"})
    assert path.read_bytes() == b"new"


@pytest.mark.parametrize("name", ["results.md", "results.html", "figure.png"])
def test_a_studys_results_are_replaced_until_the_user_changes_one(name, tmp_path):
    results(tmp_path)
    results(tmp_path, figure="80.5", png="aG8=")
    assert "80.5" in (tmp_path / "results.md").read_text()
    with (tmp_path / name).open("ab") as file:
        file.write(b"My own remark")
    before = {path: path.read_bytes() for path in tmp_path.glob("*.*") if path.is_file()}
    with pytest.raises(UsageError, match=f"{name} exists"):
        results(tmp_path)
    assert {path: path.read_bytes() for path in before} == before


def test_other_line_endings_are_no_change_to_a_page(tmp_path):
    results(tmp_path)
    page = tmp_path / "results.html"
    page.write_bytes(page.read_bytes().replace(b"\n", b"\r\n"))
    assert check_page(page) is None


@pytest.mark.parametrize("earlier", [{}, {"tokenizer.json": b"first"}])
def test_an_export_keeps_the_users_tokenizer(earlier, tmp_path):
    write_export(tmp_path / "model.onnx", b"first model", earlier)
    (tmp_path / "tokenizer.json").write_text("the user's own")
    with pytest.raises(UsageError, match=r"tokenizer\.json exists"):
        write_export(tmp_path / "model.onnx", b"second model", {"tokenizer.json": b"second"})
    assert (tmp_path / "tokenizer.json").read_text() == "the user's own"
    assert (tmp_path / "model.onnx").read_text() == "first model"


def test_an_export_replaces_its_own_tokenizer_and_not_another_exports(tmp_path):
    write_export(tmp_path / "a.onnx", b"first model", {"tokenizer.json": b"first"})
    write_export(tmp_path / "a.onnx", b"second model", {"tokenizer.json": b"second"})
    with pytest.raises(UsageError, match=r"tokenizer\.json exists"):
        write_export(tmp_path / "b.onnx", b"third model", {"tokenizer.json": b"third"})
    assert (tmp_path / "tokenizer.json").read_text() == "second"


@pytest.mark.parametrize(
    ("name", "written"),
    [("модель_1", r"model'\_1"), ("模型", "MoXing"), ("Müller café", r"M\"{u}ller caf\'{e}"), ("a％b", r"a\%b")],
)
def test_a_latex_table_needs_no_font_for_a_name(name, written, tmp_path):
    text = table(tmp_path / "t.tex", name)
    assert text.isascii()
    assert f"\n{written} & at & " in text


@pytest.mark.parametrize(("share", "shown"), [(0, "0.0%"), (0.0002, "0.02%"), (0.99996, "99.996%"), (1, "100.0%")])
def test_some_is_not_shown_as_none_nor_most_as_all(share, shown):
    assert percent(share) == shown


@pytest.mark.parametrize("shown", ["0.5", "0.003", "0.95", "0.9999993"])
def test_a_threshold_keeps_its_digits(shown):
    assert short_threshold(float(shown)) == shown


def test_only_the_attacks_that_ran_are_explained():
    assert "gradient" not in attack_meanings(["auto", "exhaustive"])
    assert "pgd is the plain gradient attack" in attack_meanings(["pgd"])
