"""A3T on GLUE (Table 4).

$ accelerate launch recipes/glue_a3t.py --data mrpc     one run with the paper's settings
$ accelerate launch recipes/glue_a3t.py --study         seven tasks, or only the one that --data names
$ accelerate launch recipes/glue_a3t.py --study --preset minilm --data sst2     a six-layer model, in an hour on a CPU
$ python recipes/glue_a3t.py --preset cpu               that study at small scale
"""

from sparring.studies import Study, figures, recipe
from sparring_nlp import TextSettings

PAPER = {"data": "sst2", "max_length": 128}
CPU = {
    "model": "google/bert_uncased_L-2_H-128_A-2", "train_size": 2500, "test_size": 200, "epochs": 4, "lr": 3e-4,
    "eps": 0.002, "max_length": 64, "curve": False, "device": "cpu",
}  # fmt: skip
# The paper's learning rate and ε suit DeBERTa-base. A six-layer model needs a higher rate, and an ε on its own scale.
MINILM = {
    "model": "sentence-transformers/all-MiniLM-L6-v2", "train_size": 12_000, "epochs": 2, "lr": 1e-4,
    "schedule": "linear", "eps": 0.04, "eps_unit": "relative", "curve": False, "test_size": 400,
}  # fmt: skip


def study(study: Study) -> None:
    tasks = [study.settings.data] if "data" in study.given else TextSettings.names
    clean_epochs = study.settings.clean_epochs
    rows = []
    for task in tasks:
        # All three methods continue from one clean phase, which is only a starting point and needs no real attack.
        first = {"data": task, "method": "standard", "epochs": clean_epochs, "warmup_epochs": 0, "freeze_layers": 0}
        (start,) = study.train({f"{task} clean phase": first | {"attack": "fgsm", "curve": False}}).values()
        second = {
            "data": task,
            "model": study.folder_of(start, "last"),
            "epochs": study.settings.epochs - clean_epochs,
            "warmup_epochs": 0,
        }
        for name, runs in study.train(
            {f"{task} {m}": second | {"method": m} for m in ("standard", "at", "a3t")}
        ).items():
            clean, attacked = (
                figures(runs, f"{state}_metrics", "matthews") if task == "cola" else figures(runs, f"{state}_accuracy")
                for state in ("clean", "robust")
            )
            also = {
                "mrpc": ("F1", ("clean_metrics", "f1"), ("robust_metrics", "f1")),
                "qqp": ("F1", ("clean_metrics", "f1"), ("robust_metrics", "f1")),
                "mnli": (
                    "mismatched",
                    *(("other_tests", "validation_mismatched", f"{s}_accuracy") for s in ("clean", "robust")),
                ),
            }.get(task)
            beside = f"{also[0]} {figures(runs, *also[1])} / {figures(runs, *also[2])}" if also else ""
            rows.append([*name.split(), clean, attacked, beside, figures(runs, "advglue", task, "accuracy")])
    study.table(
        "Table 4",
        ["Task", "Method", "Clean", "Embeddings attacked", "Also, clean / attacked", "AdvGLUE"],
        rows,
        f"Accuracy, or for CoLA, Matthews correlation. AdvGLUE is real adversarial text. {study.scale}",
    )


if __name__ == "__main__":
    recipe(TextSettings, study, description=__doc__, paper=PAPER, presets={"cpu": CPU, "minilm": MINILM})
