"""GLUE, files and Hub data sets, through whole runs."""

import json
import math

import datasets
import pandas as pd
import pytest
import torch
from transformers import pipeline

import sparring
from sparring.methods.names import METHODS
from sparring_nlp import TextSettings, embedding_scale
from sparring_nlp.data.datasets import open_data
from sparring_nlp.data.glue import GLUE, advglue
from sparring_nlp.models.checkpoints import open_pretrained

QUICK = {"epochs": 2, "attack": "fgsm", "curve": False, "train_size": 40, "test_size": 10}
SIZES = {
    "cola": [1043],
    "sst2": [872],
    "mrpc": [408],
    "rte": [277],
    "qnli": [5463],
    "qqp": [5500],
    "mnli": [5500, 5500],
}


@pytest.mark.parametrize("task", GLUE)
def test_glue(task, real_data):
    data = open_data(TextSettings(data=task), print) if real_data(f"glue/{task}") else None
    schema = datasets.Dataset.from_parquet(str(next(real_data(f"glue/{task}").glob("validation*")))).features
    assert [len(texts.labels) for texts in data.tests.values()] == SIZES[task]
    assert data.columns.classes == schema["label"].names


def test_advglue(real_data):
    real_data("advglue")
    sizes = {name: len(texts.labels) for task in GLUE for name, texts in advglue(task).items()}
    assert sizes == {"sst2": 148, "qqp": 78, "mnli": 121, "mnli-mm": 162, "qnli": 148, "rte": 81}


def test_mnli_and_advglue_from_the_hub_in_its_format(monkeypatch, tiny_text_model, tmp_path):
    sizes = {
        ("nyu-mll/glue", "mnli", "train"): 60, ("nyu-mll/glue", "mnli", "validation_matched"): 9,
        ("nyu-mll/glue", "mnli", "validation_mismatched"): 6, ("AI-Secure/adv_glue", "adv_mnli", "validation"): 3,
        ("AI-Secure/adv_glue", "adv_mnli_mismatched", "validation"): 4,
    }  # fmt: skip

    def hub(repository, config, split):
        rows = range(sizes[repository, config, split])
        return datasets.Dataset.from_list(
            [{"premise": "the plot", "hypothesis": "bad", "label": n % 3, "idx": n} for n in rows]
        )

    monkeypatch.delenv("SPARRING_DATA", raising=False)
    monkeypatch.setattr(datasets, "load_dataset", hub)
    run = sparring.train(TextSettings(data="mnli", model=str(tiny_text_model()), out=tmp_path, **QUICK))
    metrics = run.metrics
    assert (metrics["examples"], metrics["other_tests"]["validation_mismatched"]["examples"]) == (9, 6)
    assert [each["examples"] for each in metrics["advglue"].values()] == [3, 4]
    assert "Real adversarial text" in (tmp_path / "report.html").read_text()


def test_a_hub_data_set_keeps_its_class_names_and_skips_a_secret_test_split(monkeypatch):
    features = datasets.Features({"text": datasets.Value("string"), "label": datasets.ClassLabel(names=["z", "a"])})
    labels = {"train": [0, 1, 1], "test": [-1, -1], "validation": [1]}
    splits = {
        name: datasets.Dataset.from_dict({"text": ["x"] * len(y), "label": y}, features) for name, y in labels.items()
    }
    monkeypatch.setattr(datasets, "load_dataset", lambda *given: {("owner/name", "part"): splits}[given])
    data = open_data(TextSettings(data="owner/name:part"), print)
    assert (data.columns.classes, data.train.labels.tolist(), list(data.tests)) == (
        ["z", "a"],
        [0, 1, 1],
        ["validation"],
    )


def test_a_file_of_labels_alone_is_refused(tmp_path):
    (tmp_path / "labels.csv").write_text("label\nlike\ndislike\n")
    with pytest.raises(sparring.UsageError, match="only one column"):
        open_data(TextSettings(data=str(tmp_path / "labels.csv")), print)


def test_a_file_from_training_to_prediction(tiny_text_model, reviews, tmp_path, command):
    model, run = tiny_text_model("deberta-v2"), tmp_path / "run"
    line = f"train nlp --data {reviews} --model {model} --lr 0.01 --epochs 12 --eps 0.02 --eps-unit relative"
    printed = command(line, "--max-length", 9, "--no-curve", "--out", run)
    metrics, scale = sparring.Run(run).metrics, embedding_scale(open_pretrained(str(model), ["a", "b"])[0])
    assert metrics["eps"] == pytest.approx(0.02 * scale)
    assert "0.02 relative" in printed
    assert "truncated to 9 tokens" in printed
    assert metrics["clean_accuracy"] > 0.85
    assert {"f1", "matthews"} <= set(metrics["robust_metrics"])
    assert sparring.evaluate_run(run, attack="fgsm", eps=0.04)["eps"] == pytest.approx(0.04 * scale)

    texts = ["the film was, quite good", "awful plot"]
    (tmp_path / "new.csv").write_text("Text\n" + "\n".join(texts))
    command("predict", run, tmp_path / "new.csv", "--out", tmp_path / "out.csv")
    theirs = [each["label"] for each in pipeline("text-classification", str(run / "model"), device="cpu")(texts)]
    assert pd.read_csv(tmp_path / "out.csv")["prediction"].tolist() == theirs == ["like", "dislike"]
    assert sparring.load(run).tokenizer.model_max_length == 9


def test_lower_layers_learn_in_the_warmup_only(tiny_text_model, reviews, tmp_path):
    folder = str(tiny_text_model())
    settings = QUICK | {"data": str(reviews), "model": folder, "lr": 0.01, "freeze_layers": 1}
    warm = sparring.train(
        TextSettings(**settings | {"epochs": 1, "freeze_layers": 0}, method="standard", out=tmp_path / "a")
    )
    both = sparring.train(TextSettings(**settings, out=tmp_path / "b"))
    before, after = (dict(sparring.load(run, checkpoint="last").named_parameters()) for run in (warm, both))
    assert all(torch.equal(before[name], after[name]) == ("embeddings" in name or "layer.0" in name) for name in before)
    assert both.config["resolved"]["method"] == {"clean_weight": 1.0}


@pytest.mark.parametrize("method", [name for name in METHODS if name != "ibp"])
def test_every_method_trains_a_tiny_deberta(method, tiny_text_model, reviews, tmp_path):
    settings = {
        "model": str(tiny_text_model("deberta")),
        "method": method,
        "awp": 0.01,
        "swa": 0.5,
        "precision": "bf16",
    }
    run = sparring.train(TextSettings(data=str(reviews), out=tmp_path, **settings, **QUICK))
    assert "skipped_examples" not in run.history[-1]
    # So few steps leave the model at chance, where each cross-entropy in the loss is ln 2.
    terms = run.history[-1]["train_loss"] / math.log(2)
    if method == "mma":  # Its weights add up to 1, but it leaves out the examples with a wide margin.
        assert 1 / 3 <= terms <= 1.05
    else:
        assert terms == pytest.approx({"standard": 1, "trades": 1, "mart": 3}.get(method, 2), rel=0.05)


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ("id, text, label\n1, good film, like\n2, bad film, dislike\n", ["good film", "bad film"]),
        ("text,label\ngood film ,like\nbad film ,dislike\n", ["good film ", "bad film "]),
        ("id,text,label\n1, good film,like\n2,bad film ,dislike\n", [" good film", "bad film "]),
    ],
)
def test_a_text_keeps_its_spaces_unless_they_are_the_files_layout(content, texts, tmp_path):
    (tmp_path / "rows.csv").write_text(content)
    assert open_data(TextSettings(data=tmp_path / "rows.csv"), print, whole=True).train.columns == [texts]


def test_formats_of_text_agree(reviews, tmp_path):
    frame = pd.read_csv(reviews).head(40)
    frame.loc[:3, "text"] = ['she said "no, thanks"; twice', "two\nlines", "NA", "007"]
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    frame.to_csv(tmp_path / "a.tsv", sep="\t", index=False)
    frame.rename(columns=str.upper).to_csv(tmp_path / "a.csv", sep=";", index=False, encoding="utf-8-sig")
    (tmp_path / "a.jsonl").write_text("\n\n".join(map(json.dumps, frame.to_dict("records"))))
    for path in tmp_path.iterdir():
        data = open_data(TextSettings(data=str(path), text=("text",), label="label", test_data=str(path)), print)
        assert data.train.columns == [frame["text"].tolist()], path
        assert data.columns.classes == ["dislike", "like"], path
