"""An exported folder must give its run's answers, in a process of its own."""

import json
import os
import pickle
import subprocess
import sys
from typing import TypedDict

import numpy as np

from sparring.core.errors import UsageError, require
from sparring.runs.onnx_models import require_agreement
from sparring.runs.parts.serving import Draft, Serving
from sparring.runs.serving import alone


class Answer(TypedDict):
    probabilities: list[list[float]]
    predictions: list[str]


def checked_difference(draft: Draft, serving: Serving) -> float:
    """The most by which a probability differs from the run's. More than rounding is refused."""
    decision = serving.decision
    worst = 0.0
    for probe, answer in zip(serving.probes, _answers(draft, serving), strict=True):
        probabilities = np.array(answer["probabilities"])
        worst = max(worst, require_agreement(probabilities, probe.probabilities))
        expected = probe.predictions or [decision.classes[label] for label in decision.labels(probabilities)]
        require(
            answer["predictions"] == list(expected), "The export decides otherwise than the run, so it is not written."
        )
    return worst


def _answers(draft: Draft, serving: Serving) -> list[Answer]:
    questions = draft.scratch / "questions.pickle"
    answers = draft.scratch / "answers.json"
    questions.write_bytes(pickle.dumps([probe.raw for probe in serving.probes]))
    # -B leaves no bytecode in the folder, and -P keeps the program's neighbours off the path.
    command = [sys.executable, "-B", "-P", alone.__file__, str(draft.files), str(questions), str(answers)]
    # A model's own code is found where it is found here, though the working folder is another.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", cwd=draft.scratch, env=environment)
    if done.returncode:
        cause = (done.stderr.strip().splitlines() or [f"exit status {done.returncode}"])[-1]
        raise UsageError(f"The export does not run by itself ({cause[:300]}), so it is not written.")
    return json.loads(answers.read_bytes())
