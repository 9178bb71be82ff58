"""Adversarial training for image, text and tabular classifiers, and honest figures for the result.

criterion = AdversarialLoss(model, method=A3T(), attack=PGD(eps=8 / 255), bounds=(0, 1))
criterion(x, y).backward()
print(evaluate(model, x_test, y_test, eps=8 / 255, bounds=(0, 1)))
"""

from typing import TYPE_CHECKING

from sparring.core import moved
from sparring.core.lazy import exports

moved.install()

if TYPE_CHECKING:
    from sparring.adversary import FGSM, PGD, Domain
    from sparring.adversary.adapter import Adapter
    from sparring.core.batches import Batch
    from sparring.core.errors import UsageError
    from sparring.core.examples import Examples, TensorExamples
    from sparring.core.settings import Settings
    from sparring.evaluation.api import evaluate
    from sparring.evaluation.own_attack import Attack, Target
    from sparring.evaluation.result import Evaluation
    from sparring.evaluation.warnings import Caveat
    from sparring.files.layout import FileLayout
    from sparring.methods import (
        A3T,
        AT,
        CAT,
        IAAT,
        IBP,
        LASAT,
        MART,
        MMA,
        NFGSM,
        TRADES,
        VILLA,
        A3TPlus,
        Bilateral,
        Bout,
        DynamicAT,
        FreeLB,
        Method,
        Standard,
        TrainingStep,
    )
    from sparring.reports.pages import write_report
    from sparring.runs.audit import audit
    from sparring.runs.export import export
    from sparring.runs.finished import evaluate_run, load, predict
    from sparring.runs.sweep import sweep
    from sparring.runs.task import Task
    from sparring.runs.train import train
    from sparring.storage.folder import Run
    from sparring.training.criterion import AdversarialLoss
    from sparring.training.swa import WeightAverage
else:
    __getattr__ = exports(
        __name__,
        {
            "adversary.adapter": ["Adapter"],
            "core.batches": ["Batch"],
            "adversary": ["FGSM", "PGD", "Domain"],
            "core.errors": ["UsageError"],
            "evaluation.api": ["evaluate"],
            "evaluation.result": ["Evaluation"],
            "evaluation.warnings": ["Caveat"],
            "core.examples": ["Examples", "TensorExamples"],
            "files.layout": ["FileLayout"],
            "methods": [
                "A3T",
                "AT",
                "CAT",
                "IAAT",
                "IBP",
                "MART",
                "MMA",
                "NFGSM",
                "TRADES",
                "VILLA",
                "A3TPlus",
                "LASAT",
                "Bilateral",
                "DynamicAT",
                "Bout",
                "TrainingStep",
                "FreeLB",
                "Method",
                "Standard",
            ],
            "reports.pages": ["write_report"],
            "storage.folder": ["Run"],
            "evaluation.own_attack": ["Attack", "Target"],
            "runs.audit": ["audit"],
            "runs.export": ["export"],
            "runs.sweep": ["sweep"],
            "runs.train": ["train"],
            "runs.finished": ["evaluate_run", "load", "predict"],
            "core.settings": ["Settings"],
            "runs.task": ["Task"],
            "training.criterion": ["AdversarialLoss"],
            "training.swa": ["WeightAverage"],
        },
    )

__all__ = [
    "A3T",
    "AT",
    "CAT",
    "FGSM",
    "IAAT",
    "IBP",
    "LASAT",
    "MART",
    "MMA",
    "NFGSM",
    "PGD",
    "TRADES",
    "VILLA",
    "A3TPlus",
    "Adapter",
    "AdversarialLoss",
    "Attack",
    "Batch",
    "Bilateral",
    "Bout",
    "Caveat",
    "Domain",
    "DynamicAT",
    "Evaluation",
    "Examples",
    "FileLayout",
    "FreeLB",
    "Method",
    "Run",
    "Settings",
    "Standard",
    "Target",
    "Task",
    "TensorExamples",
    "TrainingStep",
    "UsageError",
    "WeightAverage",
    "audit",
    "evaluate",
    "evaluate_run",
    "export",
    "load",
    "predict",
    "sweep",
    "train",
    "write_report",
]
