"""Tables as people save them, and the named ones."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

import sparring
from sparring import UsageError
from sparring.files.labels import class_numbers_of, classes_in
from sparring.files.predictions import csv_content
from sparring.runs.parts.kinds import RunOpening
from sparring.runs.task import start_job
from sparring_tabular import TableSettings
from sparring_tabular.data.datasets import open_data
from sparring_tabular.data.training_schema import training_schema

TABLE = pd.DataFrame(
    {
        "amount": [1234.5, 0.125, 80.0, 7.25, np.nan, 19.5] * 2,
        "count": [3, 1200, 0, 5, 2, 7] * 2,
        "city": ["Köln", "NA", "St. Louis, MO", "Köln", "NA", "Oslo"] * 2,
        "fraud": ["no", "yes"] * 6,
    }
)
CSV = TABLE.to_csv(index=False)
GERMAN = TABLE.to_csv(index=False, sep=";", decimal=",")
VARIANTS = {
    "clean": CSV,
    "byte-order mark and CRLF": "\ufeff" + CSV.replace("\n", "\r\n"),
    "tabs": TABLE.to_csv(index=False, sep="\t"),
    "pipes": TABLE.to_csv(index=False, sep="|"),
    "decimal commas": GERMAN,
    "points between thousands": GERMAN.replace("1234,5", "1.234,5").replace("1200", "1.200"),
    "commas between thousands": CSV.replace("1234.5", '"$1,234.50"').replace("1200", '"1,200"'),
    "blank rows": "\n" + CSV.replace("Oslo,yes\n", "Oslo,yes\n\n,,,\n   \n"),
    "a title": "Payments, 2025\nExported on Monday\n\n" + CSV,
    "a padded title": "Payments;;;\n;;;\n" + GERMAN,
    "Excel's separator line": "sep=;\n" + GERMAN,
    "a spare column and spaces": GERMAN.replace("\n", ";\n").replace(";", " ; "),
    "letter case": CSV.replace("fraud", " Fraud"),
    "markers of a gap": CSV.replace("\n,", "\nN/A,"),
    "integers that have been floats": TABLE.astype({"count": float}).to_csv(index=False),
    "two files joined": "".join(TABLE.head(6).to_csv(index=False) for _ in range(2)),
}


def read(path, **flags):
    return open_data(TableSettings(data=str(path), **{"label": "fraud"} | flags), print)[0]


def check(path, **flags):
    features, labels = read(path, **flags)
    assert labels.tolist() == TABLE["fraud"].tolist()
    assert features["count"].dtype.kind == "i"
    pd.testing.assert_frame_equal(features.reset_index(drop=True), TABLE.iloc[:, :3], check_dtype=False)


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_give_the_clean_table(variant, tmp_path):
    (tmp_path / "table.csv").write_bytes(VARIANTS[variant].encode())
    check(tmp_path / "table.csv")


def test_parquet_and_a_workbook_with_a_title(tmp_path):
    TABLE.to_parquet(tmp_path / "table.parquet")
    with pd.ExcelWriter(tmp_path / "table.xlsx") as book:
        TABLE.to_excel(book, index=False, startrow=2, startcol=1)
        book.sheets["Sheet1"]["A1"] = "Payments"
    check(tmp_path / "table.parquet")
    check(tmp_path / "table.xlsx")


def test_an_error_says_which_sheet_was_read(command, tmp_path):
    with pd.ExcelWriter(tmp_path / "table.xlsx") as book:
        pd.DataFrame({"About": ["Exported on Monday"]}).to_excel(book, sheet_name="Cover", index=False)
        TABLE.to_excel(book, sheet_name="Rows", index=False)
    said = command("train tabular --label fraud --data", tmp_path / "table.xlsx", status=2)
    assert "Unknown label column" in said
    assert "the first of 2 sheets, 'Cover'; --sheet" in said
    check(tmp_path / "table.xlsx", sheet="Rows")


def test_a_formulas_error_is_a_missing_cell(tmp_path):
    TABLE.assign(amount=TABLE["amount"].astype(object).fillna("#DIV/0!")).to_excel(tmp_path / "table.xlsx", index=False)
    check(tmp_path / "table.xlsx")


def test_accountants_negatives_and_whole_amounts(tmp_path):
    (tmp_path / "table.csv").write_text("balance,price,fraud\n4.5-,3.00,no\n(2.25),10.00,yes\n7,5.00,no\n")
    features = read(tmp_path / "table.csv")[0]
    assert features["balance"].tolist() == [-4.5, -2.25, 7]
    assert features["price"].dtype.kind == "f"


@pytest.mark.parametrize("spelling", ["São\u00a0Tomé", "Sa\u0303o Tome\u0301", "Ｓão  tomé."])
def test_another_spelling_is_no_other_class_or_category(spelling):
    names = pd.Series(["São Tomé", "Oslo", "São Tomé", spelling], name="city")
    assert class_numbers_of(names, classes := classes_in(names, print)).tolist() == [1, 0, 1, 1]
    schema = training_schema(names.to_frame(), print)
    assert classes == schema.categorical[0].categories == ["Oslo", "São Tomé"]
    assert schema.read(names.to_frame(), print)["codes"][:, 0].tolist() == [1, 0, 1, 1]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_needs_its_flag(encoding, tmp_path):
    (tmp_path / "table.csv").write_bytes(CSV.encode(encoding))
    with pytest.raises(UsageError, match="--encoding"):
        read(tmp_path / "table.csv")
    check(tmp_path / "table.csv", encoding=encoding)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CSV.replace("7.25", "seven", 1), "row 5 has 'seven'"),
        (CSV.replace("Oslo", "Oslo, Norway", 1), "Row 7 .* has 5 cells"),
        ("count,fraud\n" + '"1,200",no\n3,yes\n' * 3, "--decimal"),
        (CSV.replace("count", "amount"), "two columns named 'amount'"),
        (CSV.replace("7.25", "€7.25").replace("80.0", "$80"), "mixes the units"),
        (CSV.replace("Köln", "Köln\0"), "NUL characters"),
        ("a,fraud\n", "no rows"),
        ("", "empty"),
        (",".join(f"c{n}" for n in range(10_001)) + "\n" + "1," * 10_000 + "1\n", "limit is 10,000"),
    ],
    ids=range(9),
)
def test_what_is_in_doubt_is_named(text, message, tmp_path):
    (tmp_path / "table.csv").write_text(text)
    with pytest.raises(UsageError, match=message):
        read(tmp_path / "table.csv")


def test_codes_with_leading_zeros_stay_text(tmp_path):
    (tmp_path / "table.csv").write_text("zip,fraud\n01234,no\n90210,yes\n")
    assert read(tmp_path / "table.csv")[0]["zip"].tolist() == ["01234", "90210"]


def test_written_cells_never_run_as_formulas(tmp_path):
    table = pd.DataFrame({"=a": ["=1+1", "@x", "-1", "+cmd", "ok"], "b": -0.5})
    (tmp_path / "out.csv").write_bytes(csv_content(table))
    assert (tmp_path / "out.csv").read_text().split() == [
        "'=a,b",
        *(f"{c},-0.5" for c in ("'=1+1", "'@x", "-1", "'+cmd", "ok")),
    ]


def job_for(**settings):
    return start_job(RunOpening(TableSettings(**settings)))


def test_ucis_adult_files_by_name_and_as_a_users_own(real_data):
    folder = real_data("adult")
    named = job_for(data="adult")
    own = job_for(data=str(folder / "adult.data"), test_data=str(folder / "adult.test"))
    assert named.trial.decision.classes == own.trial.decision.classes == ("<=50K", ">50K")
    assert len(named.splits.train) + len(named.splits.validation) == 32_561
    assert named.trial.tests.first.labels.bincount().tolist() == [16_281 - 3846, 3846]
    assert own.trial.tests.first.fingerprint() == named.trial.tests.first.fingerprint()


def test_fraud_has_metrics_for_a_rare_class(real_data, tmp_path):
    real_data("fraud")
    metrics = sparring.train(
        TableSettings(data="fraud", epochs=2, eps=0.4, curve=False, test_size=1000, out=tmp_path)
    ).metrics
    assert metrics["positive_class"] == "1"
    assert metrics["per_class"][1]["examples"] == 26
    for name in ("recall", "balanced_accuracy", "average_precision"):
        assert 0.5 < metrics["clean_metrics"][name] >= metrics["robust_metrics"][name]


def test_openml_in_its_format(real_data, monkeypatch):
    local = {name: open_data(TableSettings(data=name), print) for name in ("adult", "fraud") if real_data(name)}
    parts = [
        frame.replace("?", None).assign(**{"class": labels.str.rstrip(".")}) for frame, labels in local["adult"][::-1]
    ]
    adult = pd.concat(parts, ignore_index=True)
    frames = {
        1590: adult.astype(dict.fromkeys(adult.select_dtypes(exclude="number"), "category")),
        1597: local["fraud"][0][0].assign(Class=local["fraud"][0][1].astype("category")),
    }
    expected = [job_for(data=name).trial.tests.first.fingerprint() for name in local]
    monkeypatch.delenv("SPARRING_DATA")
    monkeypatch.setattr("sklearn.datasets.fetch_openml", lambda data_id, **_: SimpleNamespace(frame=frames[data_id]))
    assert [job_for(data=name).trial.tests.first.fingerprint() for name in local] == expected


def test_a_file_from_training_to_prediction(tmp_path, command):
    draw, run, path = np.random.default_rng(0), tmp_path / "run", tmp_path / "table.csv"
    frame = pd.DataFrame({"<b>amount": draw.normal(100, 30, 400).round(2), "kind": draw.choice(list("ab"), 400)})
    labels = np.array(["<script>", "=high", "$mid$"])[np.digitize(frame["<b>amount"], [85, 115])]
    frame.assign(outcome=labels).to_csv(path, index=False, sep=";", decimal=",")
    command(f"train tabular --data {path} --lr 0.01 --budgets <B>amount=5 --out", run)
    page, model = (run / "report.html").read_text(), sparring.load(run)
    assert "<script>" not in page
    assert "<b>amount" not in page
    assert "&lt;b&gt;amount: " in page
    training = job_for(data=str(path)).splits.train.batch(torch.arange(288)).inputs["numbers"]
    assert (
        model.schema_.numeric[0].mean
        == pytest.approx(training.mean().item())
        != pytest.approx(frame["<b>amount"].mean())
    )
    assert (model.attack(frame, labels)["<b>amount"] - frame["<b>amount"]).abs().max() == pytest.approx(5)

    frame[["kind", "<b>amount"]].to_csv(tmp_path / "new.csv", index=False)
    command("predict", run, tmp_path / "new.csv", "--out", tmp_path / "out.csv")
    predicted = pd.read_csv(tmp_path / "out.csv")["prediction"].str.removeprefix("'")
    assert (predicted == model.predict(frame)).all()
    assert (predicted == labels).mean() > 0.9
    path.write_text(path.read_text() + "1;a;=high\n")
    assert "data has changed" in command("evaluate", run, status=2)
    assert "training data has changed" in command(
        f"train tabular --data {path} --lr 0.01 --budgets <B>amount=5 --resume --out", run, status=2
    )


@pytest.mark.parametrize(
    ("separator", "rows", "strays"), [(",", 100, (10, 60)), (",", 100, (90,)), ("\t", 3000, (2100,))]
)
def test_a_quotation_mark_that_would_swallow_rows_is_named(separator, rows, strays, tmp_path):
    lines = [f"{row % 2}{separator}{chr(34) * (row in strays)}some words {row}" for row in range(rows)]
    (tmp_path / "table.csv").write_text("\n".join([f"fraud{separator}text", *lines, ""]))
    with pytest.raises(UsageError, match=f"Line {strays[0] + 2} .* quotation mark"):
        read(tmp_path / "table.csv")


def test_thousands_are_neither_decimals_nor_dropped(tmp_path):
    (tmp_path / "table.tsv").write_text("amount\trate\tfraud\n1.234\t12,5\t10\n950\t3,75\t10,000\n12.500\t0,5\t10.0\n")
    features, labels = read(tmp_path / "table.tsv")
    assert (features["amount"].tolist(), labels.tolist()) == ([1234, 950, 12500], ["10", "10,000", "10"])


def test_an_empty_row_inside_a_table_gets_a_note(tmp_path, capsys):
    (tmp_path / "table.csv").write_text("\na,fraud\n1,no\n,\n5,yes\n\n")
    assert len(read(tmp_path / "table.csv")[1]) == 2
    assert "1 empty row(s), the first being row 4" in capsys.readouterr().out


def test_percentages_are_what_a_spreadsheet_holds(tmp_path):
    (path := tmp_path / "table.csv").write_text("fee;fraud\n4,5 %;no\n0;yes\n;no\n-120%;yes\n")
    np.testing.assert_allclose(read(path)[0]["fee"], [0.045, 0, np.nan, -1.2])
    path.write_text("fee,fraud\n4%,no\n0.05,yes\n7%,no\n")
    with pytest.raises(UsageError, match=r"row 3 has '0\.05' with no % sign"):
        read(path)


def test_predictions_replace_only_predictions(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "table.csv", "other.csv":
        pd.concat([TABLE] * 4).to_csv(name, index=False)
    command("train tabular --data table.csv --epochs 1 --attack fgsm --no-curve --budgets amount=50 --out run")
    for _ in range(2):
        command("predict run table.csv")
    assert "does not hold earlier predictions" in command("predict run table.csv --out other.csv", status=2)
    assert pd.read_csv("other.csv").shape == (48, 4)
    assert "part of one. Give run" in command("predict run/model table.csv", status=2)
    assert "amount ±50" in " ".join(command("report run").split())


def test_a_model_refuses_another_currency(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, sign in {"euros": "€", "dollars": "$", "bare": ""}.items():
        rows = "".join(f"{sign}{amount}.50,{'yes' if amount > 20 else 'no'}\n" for amount in range(40))
        (tmp_path / f"{name}.csv").write_text("amount,fraud\n" + rows, encoding="utf-8")
    command("train tabular --data euros.csv --epochs 1 --no-curve --out run")
    pd.testing.assert_frame_equal(sparring.predict("run", "bare.csv"), sparring.predict("run", "euros.csv"))
    for line in ("predict run dollars.csv", "evaluate run --test-data dollars.csv"):
        assert "'amount' is in $, but the model was trained on €" in command(line, status=2)


def test_a_list_that_would_be_lost_is_refused(command):
    line = "train tabular --data breast-cancer"
    assert "--increase-only is given twice" in command(line, "--increase-only", "a", "--increase_only=b", status=2)
