"""A text file's separator and quotation marks are found, whichever Python's own CSV writer used."""

import csv
import io
import random

import pytest

from sparring import FileLayout, UsageError
from sparring.files.cells import read_cells
from sparring.files.reading import Reading

PHRASES = [
    "plain words",
    "one, two",
    "wait; no",
    "this|that",
    'a "quoted" word',
    "it's",
    "'tis so",
    "1,5",
    "two\nlines",
]


def read(tmp_path, text, reading=None):
    path = tmp_path / "rows.csv"
    path.write_text(text, newline="")
    notes = []
    frame = read_cells(path, FileLayout(), notes.append, reading=reading)
    return frame.to_numpy().tolist(), notes


def written(rows, **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **dialect).writerows(rows)
    return buffer.getvalue()


@pytest.mark.parametrize("separator", ",;|\t")
@pytest.mark.parametrize("title", ["", "Export of 3 May, by hand\n"])
def test_what_pythons_writer_wrote_is_read_back(separator, title, tmp_path):
    for seed in range(12):
        draw = random.Random(seed)
        phrases = draw.sample(PHRASES, draw.randint(1, 3))
        numbers = draw.randint(1, 4)
        rows = [
            [draw.choice(phrases), *(f"{draw.randint(0, 99)},{draw.randint(1, 9)}" for _ in range(numbers)), "yes"]
            for _ in range(30)
        ]
        header = ["text", *(f"amount {at}" for at in range(numbers)), "label"]
        assert read(tmp_path, title + written([header, *rows], delimiter=separator))[0] == rows, seed


def test_decimal_commas_do_not_divide_a_file_with_no_header(tmp_path):
    rows = [[f"{row},5", f"{row + 1},25", f"{2 * row},75"] for row in range(20)]
    assert read(tmp_path, written(rows, delimiter=";"))[0] == rows


def test_quotation_marks_between_tabs_may_be_text(tmp_path):
    rows = [["ham", '"Hello" she said'], ["spam", '"never closed'], ["ham", "bye"]]
    assert read(tmp_path, "label\ttext\n" + "".join(f"{a}\t{b}\n" for a, b in rows))[0] == rows


@pytest.mark.parametrize("where", [0, 7, 2400])
@pytest.mark.parametrize("header", [[], [["label", "text"]]])
def test_single_quotes_enclose_cells_wherever_the_first_that_needs_them_is(where, header, tmp_path):
    rows = [[("Sport", "Wetter")[row % 2], f"Der Tag {row}"] for row in range(2500)]
    rows[where][1] = "Erst; dann"
    text = written(header + rows, delimiter=";", quotechar="'")
    reading = Reading()
    cells, notes = read(tmp_path, text, reading)
    assert cells == rows
    assert sum("single quotes" in note for note in notes) == 1
    assert read(tmp_path, text, reading)[0] == rows


def test_single_quotes_stay_in_the_text_if_the_file_can_be_read_with_them(tmp_path):
    rows = [["a", "'quoted'"], ["b", "'tis"], ["a", "the dogs'"], ["b", "plain"]]
    assert read(tmp_path, written([["label", "text"], *rows]))[0] == rows


def test_a_ragged_row_is_named_though_the_file_has_apostrophes(tmp_path):
    with pytest.raises(UsageError, match=r"Row 4 of .* has 3 cells where the table has 2"):
        read(tmp_path, "label,text\na,'tis\nb,fine\na,one, two\nb,it's\na,fine\n")


def test_spaces_around_cells_are_kept_on_request(tmp_path):
    text = "label , text, \na, one , \nb,two, \n"
    assert read(tmp_path, text)[0] == [["a", "one"], ["b", "two"]]
    assert read(tmp_path, text, Reading(trimmed=False))[0] == [["a", " one "], ["b", "two"]]
