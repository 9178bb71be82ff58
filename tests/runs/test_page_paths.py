"""No page shows an absolute path."""

import html
import shutil

import pytest
from sklearn.datasets import load_iris

import sparring
from sparring.reports.paths import PathHider
from sparring_tabular import TableSettings


def test_a_report_and_a_comparison_name_no_folder_outside_the_working_one(tmp_path, monkeypatch):
    private = tmp_path / "ann o'neil"
    project = private / "project"
    (project / "data").mkdir(parents=True)
    monkeypatch.chdir(project)
    load_iris(as_frame=True).frame.to_csv("data/rows.csv", index=False)
    shutil.copy("data/rows.csv", private / "later.csv")
    quick = {"model": "linear", "method": "standard", "epochs": 1, "attack": "fgsm", "curve": False}
    run = sparring.train(TableSettings(data="data/rows.csv", out=project / "run", **quick))
    sparring.evaluate_run(run, test_data=private / "later.csv", attack="fgsm")
    audit = sparring.audit(
        TableSettings(model="run", data="data/rows.csv", attack="fgsm", curve=False, out=private / "audit"),
        reference=private / "later.csv",
    )
    for path in (run.folder / "report.html", audit.folder / "report.html", sparring.write_report([run, audit])):
        page = html.unescape(path.read_text(encoding="utf-8"))
        assert "--data data/rows.csv" in page
        assert "later.csv" in page
        assert tmp_path.name not in page


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("Read /srv/ann/photos/cats/1.png.", "Read photos/cats/1.png."),
        (r"Made from C:\Users\ann\rows.csv", "Made from rows.csv"),
        ("8/255 of http://host/srv/ann/photos", "8/255 of http://host/srv/ann/photos"),
    ],
)
def test_a_path_is_hidden_wherever_it_stands_as_one(text, shown):
    assert PathHider(["/srv/ann/photos", r"C:\Users\ann\rows.csv", "8/255", "/", 3])(text) == shown
