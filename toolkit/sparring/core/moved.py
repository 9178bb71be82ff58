"""Former module paths and names, which still import, for scripts and pickles that hold them."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MODULES = {
    "sparring.errors": ["sparring.core.errors"],
    "sparring.console": ["sparring.core.console"],
    "sparring.lazy": ["sparring.core.lazy"],
    "sparring.settings": ["sparring.core.settings"],
    "sparring.registry": ["sparring.core.registry"],
    "sparring.examples": ["sparring.core.examples"],
    "sparring.training.seeds": ["sparring.runtime.seeds"],
    "sparring.training.processes": ["sparring.runtime.processes"],
    "sparring.training.hardware": ["sparring.runtime.precision"],
    "sparring.runs.storage": ["sparring.storage.writing"],
    "sparring.runs.tensors": ["sparring.storage.tensors"],
    "sparring.runs.folder": ["sparring.storage.folder"],
    "sparring.adapter": ["sparring.adversary.adapter", "sparring.core.batches", "sparring.runtime.models"],
    "sparring.outputs": ["sparring.adversary.outputs"],
    "sparring.checks": ["sparring.adversary.checks"],
    "sparring.networks": ["sparring.runs.networks"],
    "sparring.task": ["sparring.runs.task"],
    "sparring.runs.driver": ["sparring.training.checkpointer"],
    "sparring.evaluation.judge": ["sparring.evaluation.evaluator", "sparring.evaluation.verdicts"],
    "sparring.evaluation.siege": ["sparring.evaluation.state"],
    "sparring.methods.bout": ["sparring.methods.step"],
    "sparring.reports.exhibits": ["sparring.reports.figures", "sparring.core.exhibits"],
    "sparring_vision.aroid.space": ["sparring_vision.augment.space"],
}
NAMES = {"Siege": "AttackState", "Judge": "Evaluator", "Driver": "Checkpointer"}


class _FormerPaths:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MODULES else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        def find(name: str) -> Any:
            for home in () if name.startswith("__") else MODULES[module.__name__]:
                if hasattr(found := import_module(home), NAMES.get(name, name)):
                    return getattr(found, NAMES.get(name, name))
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

        module.__dict__["__getattr__"] = find


def install() -> None:
    sys.meta_path.append(_FormerPaths())
