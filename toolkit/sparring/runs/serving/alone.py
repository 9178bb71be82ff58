"""A program that asks an exported folder for its answers, where neither torch nor Sparring can be imported.

python alone.py FOLDER QUESTIONS ANSWERS
"""

import json
import pickle
import sys
from importlib import import_module
from pathlib import Path


class Barrier:
    """An import hook. `None` in `sys.modules` would not do: SciPy takes any entry there for the library."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        package = name.partition(".")[0]
        if package in ("torch", "sparring") or package.startswith("sparring_"):
            raise ModuleNotFoundError(f"it imports {package}, which an export must do without", name=package)


def answer(folder: str, questions: str, answers: str) -> None:
    sys.meta_path.insert(0, Barrier())
    sys.path.insert(0, folder)
    model = import_module("serve").Model()
    given = [
        {"probabilities": model.predict_proba(raw).tolist(), "predictions": list(model.predict(raw))}
        for raw in pickle.loads(Path(questions).read_bytes())  # Which the calling process has just written.
    ]
    Path(answers).write_text(json.dumps(given))


if __name__ == "__main__":
    answer(*sys.argv[1:])
