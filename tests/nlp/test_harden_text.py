"""`sparring harden nlp`, and the folders that serve text runs."""

import itertools
import json
import runpy
import shutil

import joblib
import numpy as np
import pandas as pd
import pytest
from skl2onnx import to_onnx
from skl2onnx.common.data_types import StringTensorType
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import sparring
from sparring_nlp import TextSettings, fold_lookalikes

BODIES = {
    "spam": ["claim your free prize", "urgent cash bonus offer", "cheap loans winner waits"],
    "ham": ["lunch is ready", "the train is late", "mum left my keys"],
}
DISGUISED = ["ᴄʟᴀɪᴍ ʏᴏᴜʀ ꜰʀᴇᴇ ᴘʀɪᴢᴇ", "u r g e n t c a s h b o n u s", "ʟᴜɴᴄʜ ɪꜱ ʀᴇᴀᴅʏ"]
OWN_CODE = """
import numpy as np

def shout(text):
    return text.upper()

def score(texts):
    return np.array([0.9 if {"prize", "cash", "loans"} & {*text.split()} else 0.1 for text in texts])

def other(texts):
    return np.full(len(texts), 0.3)
"""


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("messages")
    ends = list(itertools.product(["hello", "listen", "friend", "morning"], ["thanks", "bye", "cheers"]))
    rows = [(f"{a} {body} {b}", label) for label, some in BODIES.items() for body in some for a, b in ends]
    rows = pd.DataFrame(rows, columns=["text", "label"]).sample(frac=1, random_state=0)
    rows[:60].to_csv(folder / "train.csv", index=False)
    rows[60:].to_csv(folder / "test.csv", index=False)
    return folder


def saved_filter(files, path, **options):
    train = pd.read_csv(files / "train.csv")
    joblib.dump(make_pipeline(TfidfVectorizer(**options), LogisticRegression()).fit(train.text, train.label), path)
    return path


def harden(files, model, out, **changes):
    settings = {"evasions": ("space",), "attacked_class": "spam", "false_positive_rate": 0.01} | changes
    data = {"data": str(files / "train.csv"), "test_data": str(files / "test.csv")}
    return sparring.harden(TextSettings(**data | settings, model=str(model), curve=False, out=out))


def served(run, folder):
    return runpy.run_path(sparring.export(run, folder) / "serve.py")["Model"]()


@pytest.fixture(scope="module")
def run(files):
    model = saved_filter(files, files / "filter.joblib", preprocessor=fold_lookalikes)
    return harden(files, model, files / "run", evasions=("space", "interleave"))


def test_the_guard_catches_what_the_filter_missed(run):
    detection = run.metrics["detection"]
    assert run.metrics["before"]["detection"]["still_caught"] == 0
    assert detection["still_caught"] == detection["positives"]
    assert sparring.load(run).predict(DISGUISED).tolist() == ["spam", "spam", "ham"]


def test_the_run_holds_a_pipeline_and_no_pickle(run):
    assert {path.name for path in (run.folder / "model").iterdir()} == {"guard.json", "pipeline.skops", "decision.json"}
    assert [name for name, _ in sparring.load(run).model.steps] == ["tfidfvectorizer", "logisticregression"]


def test_the_served_folder_gives_the_reports_answers(run, files, tmp_path):
    model = served(run, tmp_path / "served")
    texts = pd.read_csv(files / "test.csv").text
    assert model.predict(texts) == run.examples.prediction.tolist()
    assert model.predict([*DISGUISED, "lunch " * 20_000]) == ["spam", "spam", "ham", "spam"]
    sources = "".join(path.read_text() for path in (tmp_path / "served").rglob("*.py"))
    assert "from sparring" not in sources


def test_predict_audit_and_evaluate_take_the_run(run, files, command, tmp_path):
    copy = shutil.copytree(run.folder, tmp_path / "run")
    assert sparring.predict(copy, files / "test.csv").prediction.tolist() == run.examples.prediction.tolist()
    command(f"audit nlp --model {copy} --data {files / 'test.csv'} --no-curve --out {tmp_path / 'audit'}")
    assert sparring.Run(tmp_path / "audit").metrics["detection"] == run.metrics["detection"]
    command(f"evaluate {copy} --evasions hide")
    assert sparring.Run(copy).metrics["detection"]["still_caught"] == run.metrics["detection"]["positives"]
    assert "--out FOLDER" in command(f"export {copy} --out {tmp_path / 'm.onnx'}", status=2)


def test_a_card_that_names_no_known_form_is_damaged(run, tmp_path):
    card = shutil.copytree(run.folder, tmp_path / "run") / "model/guard.json"
    card.write_text(json.dumps(json.loads(card.read_text()) | {"form": "os:system"}))
    with pytest.raises(sparring.UsageError, match="damaged"):
        sparring.load(tmp_path / "run")


@pytest.fixture
def own(tmp_path, monkeypatch):
    (tmp_path / "own_filters.py").write_text(OWN_CODE)
    monkeypatch.syspath_prepend(tmp_path)
    return __import__("own_filters")


def test_a_pipeline_with_code_of_its_own_is_refitted_and_must_be_given_again(files, own, command, tmp_path):
    path = saved_filter(files, tmp_path / "filter.joblib", preprocessor=own.shout)
    run = harden(files, path, tmp_path / "run", evasions=("trigger",))
    assert run.metrics["hardening"]["chosen"].startswith("refitted")
    with pytest.raises(sparring.UsageError, match=r"own_filters\.shout"):
        sparring.load(run)
    assert sparring.load(run, model=joblib.load(path)).predict(DISGUISED).tolist() == ["spam", "spam", "ham"]
    assert "own_filters.shout" in command(f"export {run.folder} --model {path} --out {tmp_path / 'served'}", status=2)


def test_a_function_gets_a_guard_and_is_recognised(files, own, tmp_path):
    run = harden(files, "own_filters:score", tmp_path / "run")
    assert sparring.load(run, model=own.score).predict(DISGUISED).tolist() == ["spam", "spam", "ham"]
    with pytest.raises(sparring.UsageError, match="not the model that was hardened"):
        sparring.load(run, model=own.other)


def test_a_transformer_is_fine_tuned_and_served(reviews, tiny_text_model, tmp_path):
    model = tiny_text_model(id2label={0: "dislike", 1: "like"})
    data = {"data": str(reviews), "test_data": None, "test_size": 12, "validation_size": 20}
    run = harden(reviews, model, tmp_path / "run", **data, attacked_class="dislike", epochs=4, lr=1e-2, window=8)
    assert run.metrics["hardening"]["chosen"].startswith("fine-tuned")
    texts = ["the plot was ᴀᴡꜰᴜʟ", "v e r y   g o o d", "good film " * 100 + "very awful poor bad " * 2]
    guard = sparring.load(run)
    assert guard.predict(texts).tolist() == ["dislike", "like", "dislike"]
    assert np.allclose(served(run, tmp_path / "served").predict_proba(texts), guard.predict_proba(texts), atol=1e-5)


def test_what_a_guard_cannot_do_is_refused_at_once(files, run, command, tmp_path):
    pd.read_csv(files / "train.csv").assign(reply="so it is").to_csv(tmp_path / "pairs.csv", index=False)
    line = f"harden nlp --data {tmp_path / 'pairs.csv'} --out {tmp_path / 'run'} --model"
    assert "real text" in command(f"{line} {files / 'filter.joblib'} --eps 0.1", status=2)
    assert "has pairs" in command(f"{line} {files / 'filter.joblib'} --text text reply", status=2)
    assert "hardened already" in command(f"{line} {run.folder}", status=2)
    assert not (tmp_path / "run").exists()


def test_an_onnx_file_goes_into_the_run(files, tmp_path):
    fitted = joblib.load(saved_filter(files, tmp_path / "filter.joblib"))
    graph = to_onnx(
        fitted, initial_types=[("text", StringTensorType([None]))], options={TfidfVectorizer: {"locale": "C"}}
    )
    (tmp_path / "filter.onnx").write_bytes(graph.SerializeToString())
    run = harden(files, tmp_path / "filter.onnx", tmp_path / "run")
    (tmp_path / "filter.onnx").unlink()
    texts = pd.read_csv(files / "test.csv").text
    assert np.allclose(sparring.load(run).predict_proba(texts), fitted.predict_proba(texts), atol=1e-5)


def test_an_original_that_is_kept_decides_by_its_own_predict(files, tmp_path):
    train = pd.read_csv(files / "train.csv")
    original = make_pipeline(TfidfVectorizer(), SVC()).fit(train.text, train.label)
    joblib.dump(original, tmp_path / "svc.joblib")
    (tmp_path / "synonyms.txt").write_text("big, large")  # No text has either, so nothing can be broken.
    threat = {"evasions": (), "edits": 1, "edit_kinds": ("synonyms",), "synonyms": str(tmp_path / "synonyms.txt")}
    run = harden(
        files, tmp_path / "svc.joblib", tmp_path / "run", **threat, attacked_class=None, false_positive_rate=None
    )
    assert run.metrics["hardening"]["kept_original"]
    texts = [*DISGUISED, *BODIES["spam"], *BODIES["ham"]]
    assert sparring.load(run).predict(texts).tolist() == original.predict(texts).tolist()
