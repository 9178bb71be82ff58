"""Evidence from audits of a tree model, a text filter and a CIFAR-10 network: its checks, replay, resume and memory"""

import contextlib
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from xgboost import XGBClassifier

import sparring
from published import published
from sparring.cli.main import main
from sparring.files.sources import local_copy
from sparring.runs.assessment import Assessment
from timing import options

# Each prints how many evasions fool the model, and how many there are, in a process that cannot import Sparring.
WITHOUT_SPARRING = "import sys, joblib, numpy as np, pandas as pd; sys.modules['sparring'] = None\n"
CHECK_TABLE = """
import xgboost
model = xgboost.XGBClassifier(); model.load_model('trees.json')
rows = pd.read_parquet('audit/evasions.parquet')
print((model.predict(rows[model.feature_names_in_]) != rows.Class).sum(), len(rows))
"""
CHECK_FOREST = """
model = joblib.load('forest.joblib')
rows = pd.read_parquet('audit/evasions.parquet')
print((model.predict(rows[model.feature_names_in_]) != rows.Class).sum(), len(rows))
"""
CHECK_TEXT = """
rows = pd.read_parquet('audit/evasions.parquet')
print((joblib.load('filter.joblib').predict(rows.text) != rows.label).sum(), len(rows))
"""
CHECK_IMAGES = """
import torch
network = torch.export.load('network.pt2').module()
broken = pd.read_csv('audit/examples.csv').query('verdict == "broken"')
classes = ['airplane', 'automobile', 'bird', 'cat', 'deer', 'dog', 'frog', 'horse', 'ship', 'truck']
images = (torch.from_numpy(np.load(f'audit/evasions/{row}.npy')) for row in broken.row)
answers = [classes[network(image[None]).argmax()] for image in images]
print((broken.label != answers).sum(), len(broken))
"""


@dataclass(frozen=True)
class Case:
    """`usual` and `tenfold` are the flags that choose the data. `quick` is for the audits that measure memory."""

    name: str
    audit: str
    usual: str
    tenfold: str | None
    check: str
    quick: str = ""


def fraud_training_rows(share):
    """It writes the other half of the rows, to test on."""
    rows = pd.read_csv(local_copy("fraud", "creditcard.csv")).drop(columns="Time").sample(frac=1, random_state=0)
    training, test = rows[: len(rows) // 2], rows[len(rows) // 2 :].sample(frac=share, random_state=0)
    test.to_csv("fraud.csv", index=False)
    pd.concat([test] * 10).to_csv("fraud10.csv", index=False)
    return training.drop(columns="Class"), training.Class


def forest(share):
    joblib.dump(RandomForestClassifier(random_state=0).fit(*fraud_training_rows(share)), "forest.joblib")
    audit = "audit tabular --model forest.joblib --attacked-class 1 --eps 0.5"
    return Case("Random forest, card fraud", audit, "--data fraud.csv", None, CHECK_FOREST)


def card_fraud(share):
    XGBClassifier().fit(*fraud_training_rows(share)).save_model("trees.json")
    audit = "audit tabular --model trees.json --attacked-class 1 --eps 0.5"
    return Case("XGBoost, card fraud", audit, "--data fraud.csv", "--data fraud10.csv", CHECK_TABLE, "--no-curve")


def sms_spam(share):
    path = local_copy("sms_spam", "SMSSpamCollection")
    rows = pd.read_csv(path, sep="\t", names=["label", "text"], quoting=3).drop_duplicates("text")
    training, test = rows[:-1000], rows[-1000:].sample(frac=share, random_state=0)
    model = make_pipeline(TfidfVectorizer(), LogisticRegression(C=30)).fit(training.text, training.label)
    joblib.dump(model, "filter.joblib")
    test.to_csv("sms.csv", index=False)
    pd.concat([test] * 10).to_csv("sms10.csv", index=False)
    audit = "audit nlp --model filter.joblib --label label --attacked-class spam --edits 2 --no-curve"
    return Case("TF-IDF, SMS spam", audit, "--data sms.csv", "--data sms10.csv", CHECK_TEXT, "--max-queries 200")


def cifar10(share):
    torch.export.save(torch.export.export(resnet2b(10), (torch.rand(1, 3, 32, 32),)), "network.pt2")
    audit = "audit vision --model evidence:resnet2b --data cifar10 --eps 2/255 --no-curve"
    size = round(1000 * share)
    return Case("`cifar10_resnet2b`", audit, f"--first {size}", f"--first {10 * size}", CHECK_IMAGES, "--attack pgd")


def resnet2b(classes):
    return published("cifar10_resnet2b")


def seconds_of_attack(line):
    """Without reading the data and writing the files."""
    attack = Assessment._with_curve
    taken = []

    def timed(*arguments):
        start = time.perf_counter()
        measured = attack(*arguments)
        taken.append(time.perf_counter() - start)
        return measured

    Assessment._with_curve = timed
    with contextlib.redirect_stdout(io.StringIO()):
        main(line.split())
    Assessment._with_curve = attack
    return taken[0]


def started(line):
    paths = os.pathsep.join([str(Path(__file__).resolve().parent), *sys.path])
    command = [sys.executable, "-m", "sparring", *line.split()]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | {"PYTHONPATH": paths})


def resumes_to_the_same_files(line):
    process = started(f"{line} --out killed")
    while process.poll() is None and not any(Path("killed").glob(".unfinished/*/*.safetensors")):
        time.sleep(0.01)
    process.kill()
    process.wait()
    if sparring.Run("killed").finished:
        return "finished before the kill"
    seconds_of_attack(f"{line} --out killed --resume")
    names = ["config.json", "metrics.json", "exhibits.json", "verdicts.safetensors", "evidence.sha256"]
    differing = [name for name in names if Path("killed", name).read_bytes() != Path("audit", name).read_bytes()]
    return f"no: {', '.join(differing)}" if differing else "yes"


def peak_megabytes(line):
    """By the process's own count: the one that its parent gets starts from the parent's size."""
    process = started(line)
    peak = 0
    while process.poll() is None:
        with contextlib.suppress(OSError, StopIteration):
            lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
            peak = int(next(each for each in lines if each.startswith("VmHWM")).split()[1])
        time.sleep(0.02)
    assert process.returncode == 0
    return peak / 1024


def checked_row(case):
    line = f"{case.audit} {case.usual}"
    attack = seconds_of_attack(f"{line} --out audit")
    replay = seconds_of_attack(f"{line} --attack replay --replay audit --out replay")
    full, again = (json.loads(Path(name, "metrics.json").read_text()) for name in ("audit", "replay"))
    printed = subprocess.run([sys.executable, "-c", WITHOUT_SPARRING + case.check], capture_output=True, check=True)
    fooling, evasions = printed.stdout.decode().split()
    return (
        f"| {case.name} | {full['examples']:,} | {fooling} of {evasions} | {full['robust_accuracy']:.2%} | "
        f"{again['robust_accuracy']:.2%} | {attack:.1f} | {replay:.2f} | {resumes_to_the_same_files(line)} |"
    )


def memory_row(case):
    cells = []
    for name, data in {"usual": case.usual, "tenfold": case.tenfold}.items():
        peak = peak_megabytes(f"{case.audit} {data} {case.quick} --out {name}")
        examples = sparring.Run(name).examples
        cells.append(f"{len(examples):,} | {np.sum(examples.verdict == 'broken'):,} | {peak:,.0f}")
    return f"| {case.name} | {' | '.join(cells)} |"


if __name__ == "__main__":
    chosen = options(__doc__, cases="card_fraud,forest,sms_spam,cifar10", share=1.0, tables="checks,memory")
    os.environ["SPARRING_DATA"] = str(Path(os.environ.get("SPARRING_DATA", "")).resolve())
    makers = {"checks": checked_row, "memory": memory_row}
    rows = {
        "checks": [
            "| Model | Examples | Evasions that fool it, without Sparring | Robust accuracy | On replay | Attack, s | "
            "Replay, s | Same files after a kill |",
            "| --- " * 8 + "|",
        ],
        "memory": [
            "| Model | Examples | Broken | Peak MB | Ten times the examples | Broken | Peak MB |",
            "| --- " * 7 + "|",
        ],
    }
    for name in chosen.cases.split(","):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            case = globals()[name](chosen.share)
            for table in chosen.tables.split(","):
                if table == "checks" or case.tenfold:
                    rows[table].append(makers[table](case))
    for table in chosen.tables.split(","):
        print(*rows[table], sep="\n", end="\n\n")
