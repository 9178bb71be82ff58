"""Files that would be misread in silence, or would take the machine's memory."""

import json
import os

import numpy as np
import openpyxl
import pandas as pd
import pytest

import sparring
from sparring import FileLayout, UsageError
from sparring.files.cells import read_cells
from sparring.files.reading import Readings
from sparring_tabular import TableSettings
from sparring_tabular.data.datasets import open_data
from sparring_tabular.data.training_schema import training_schema

QUICK = {"epochs": 1, "model": "linear", "attack": "fgsm", "curve": False}


@pytest.fixture
def read(tmp_path):
    def opened(header, rows, name="table.csv", **flags):
        (tmp_path / name).write_text("\n".join([header, *rows, ""]), encoding="utf-8")
        opened.notes.clear()
        return open_data(TableSettings(data=str(tmp_path / name), **flags), opened.notes.append)[0]

    opened.notes = []
    return opened


@pytest.mark.parametrize("gap", ["NA", "N/A", "NaN", "NULL", "#N/A"])
def test_a_missing_label_is_no_class(gap, read):
    labels = read("a,y", [f"{n},{['none', 'some', gap][n % 3]}" for n in range(30)])[1]
    assert {*labels} == {"none", "some"}
    assert any("Left out 10 row" in note and gap in note for note in read.notes)


@pytest.mark.parametrize("damage", ["####", "#VALUE!"])
def test_a_spreadsheets_damage_among_few_numbers_is_named(damage, read):
    with pytest.raises(UsageError, match=f"'rate' holds numbers, but row 9 has '{damage}'"):
        read("rate,y", [f"{damage if n % 20 == 7 else n % 3 / 2},{n % 2}" for n in range(100)])


def test_levels_among_numbers_are_categories_with_a_note(read):
    features = read("children,y", [f"{['0', '1', '2', '3+'][n % 4]},{n % 2}" for n in range(40)])[0]
    assert features["children"].iloc[3] == "3+"
    assert any("'children' is mostly numbers" in note for note in read.notes)


@pytest.mark.parametrize("beside", ["7", "0.25"])
def test_points_that_may_set_off_thousands(beside, read):
    rows = [f"{size},{beside},{n % 2}" for n, size in enumerate(["12.500", "980", "1.250"] * 4)]
    with pytest.raises(UsageError, match=r"'size'.*--decimal"):
        read("size,b,y", rows)
    assert read("size,b,y", rows, decimal=".")[0]["size"].tolist()[:3] == [12.5, 980, 1.25]


def test_later_files_are_read_as_the_training_file_was(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [f"{n % 9 + 1}%;{n % 7 + 1}.{n:03},5;{n % 2}" for n in range(60)]
    (tmp_path / "train.csv").write_text("\n".join(["fee;size;y", *rows]))
    run = sparring.train(TableSettings(data="train.csv", out="run", **QUICK))
    assert run.config["reading"]["files"]["data"]["columns"] == {"fee": ".", "size": ","}

    def predicted(*lines):
        (tmp_path / "new.csv").write_text("\n".join(["fee,size", *lines]))
        return sparring.predict(run, "new.csv").to_dict()

    assert predicted("4%,1.250") == predicted("4%,1250") == predicted("0.04,1250.0")
    with pytest.raises(UsageError, match="'fee' has no % sign"):
        predicted("4,1250")
    with pytest.raises(UsageError, match="'size' has a % sign"):
        predicted("4%,1250%")


def test_a_stored_decision_is_not_made_again(tmp_path):
    (tmp_path / "table.csv").write_text("a,y\n" + "1.500,p\n2.250,q\n" * 5)
    readings = Readings({"classes": [], "reading": Readings().to_dict() | {"files": {"data": {"columns": {"a": ","}}}}})
    assert open_data(TableSettings(data=str(tmp_path / "table.csv")), print, readings)[0][0]["a"].max() == 2250


@pytest.mark.parametrize("first", [0, 9, 60])
def test_rows_that_spill_past_the_named_columns(first, read):
    rows = [f"{'ab'[n % 2]},message {n},{'and,some,more' if n % 70 == first else ',,'}" for n in range(200)]
    features, labels = read("kind,message,,,", rows, label="kind")
    assert (list(features), len(labels)) == (["message"], 200)
    assert "stray cell" in read.notes[0]


def test_ticket_numbers_with_a_prefix_are_an_identifier(read):
    features = read("Ticket,fare,y", [f"{'PC ' * (n % 4 == 0)}{10**5 + 37 * n},{n / 8},{n % 2}" for n in range(200)])[0]
    assert training_schema(features, print).used == ["fare"]


@pytest.mark.parametrize("name", ["table.arff", "table.txt"])
def test_arff_is_refused_by_name(name, read):
    with pytest.raises(UsageError, match="ARFF format"):
        read("% A table, made up", ["@RELATION t", "@attribute a numeric", "@data", "1,p"], name)


def test_nested_columns_a_named_index_and_a_hidden_sheet(tmp_path):
    frame = pd.DataFrame(
        {"a": [1, 2], "tags": [[1], []], "extra": [{"k": 1}, {"k": 2}]}, pd.Index(["x", "y"], name="key")
    )
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"b": [0]}).to_excel(book, sheet_name="Lists", index=False)
        frame[["a"]].to_excel(book, sheet_name="Rows", index=False)
        book.book.active, book.sheets["Lists"].sheet_state = 1, "hidden"
    for name, words in (
        ("t.parquet", ["tags, extra", "index, key"]),
        ("t.jsonl", ["tags, extra"]),
        ("t.xlsx", ["hidden"]),
    ):
        notes = []
        assert list(read_cells(tmp_path / name, FileLayout(), notes.append)) == ["a"]
        assert all(word in " ".join(notes) for word in words)


def test_a_huge_cell_and_a_name_that_is_not_utf8(tmp_path):
    path = tmp_path / os.fsdecode(b"caf\xe9.csv")
    path.write_text("a,note,y\n" + f'0,"{"x " * 1_500_000}",p\n' + "".join(f"{n},b,{'pq'[n % 2]}\n" for n in range(40)))
    run = sparring.train(TableSettings(data=path, ignore="note", out=tmp_path / "run", **QUICK))
    assert run.settings.data == str(path)
    assert len(sparring.predict(run, path)) == 41


def test_small_files_that_describe_huge_tables_or_are_cut(tmp_path):
    book = openpyxl.Workbook()
    for row in ["a", "y"], [1, 0], [2, 1]:
        book.active.append(row)
    book.active["XFD1048576"] = "x"
    book.save(tmp_path / "stray.xlsx")
    (tmp_path / "cut.xlsx").write_bytes((tmp_path / "stray.xlsx").read_bytes()[:3000])
    (tmp_path / "deep.jsonl").write_text('{"a": 1}\n{"a": ' + "[" * 100_000 + "]" * 100_000 + "}\n")
    for name, keys in ("keys.jsonl", 30_000), ("sparse.jsonl", 9000):
        (tmp_path / name).write_text("\n".join(json.dumps({f"k{n % keys}": 1}) for n in range(30_000)))
    for name, message in {
        "stray.xlsx": "At row 1,048,576.*limit is 10,000",
        "cut.xlsx": "cannot be read as a workbook",
        "deep.jsonl": "Line 2 ",
        "keys.jsonl": "At row 10,001",
        "sparse.jsonl": "only 30,000 are filled",
    }.items():
        with pytest.raises(UsageError, match=message) as refusal:
            read_cells(tmp_path / name, FileLayout(), print)
        assert name in str(refusal.value)


@pytest.mark.parametrize("separator", [",", ";", "\t", "|"])
def test_any_text_survives_a_round_trip(separator, tmp_path):
    draw, pieces = np.random.default_rng(0), ["a", "é", '"', ",", ";", "\t", "|", "\n", " x", "1"]
    frame = pd.DataFrame({name: [f"w{''.join(draw.choice(pieces, 4))}w" for _ in range(200)] for name in "pqr"})
    frame.to_csv(tmp_path / "t.csv", sep=separator, index=False)
    assert read_cells(tmp_path / "t.csv", FileLayout(), print).to_numpy().tolist() == frame.to_numpy().tolist()
