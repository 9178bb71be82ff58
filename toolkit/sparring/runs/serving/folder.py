"""Drafting an exported folder, checking it, and only then writing it."""

import tempfile
from dataclasses import asdict
from pathlib import Path

from torch import nn

from sparring.core import console
from sparring.core.served import SERVED
from sparring.runs.parts.models import ModelStore
from sparring.runs.parts.serving import Draft
from sparring.runs.serving.checking import checked_difference
from sparring.runs.serving.sources import SCRIPT, Sources
from sparring.storage.served_folder import check_served_folder, write_served_folder
from sparring.storage.writing import json_bytes, write_together

REQUIREMENTS = "requirements.txt"


def export_folder(store: ModelStore, saved: Path, network: nn.Module | None, out: Path) -> None:
    """`saved` is the run's model folder."""
    check_served_folder(out, [SCRIPT, SERVED, REQUIREMENTS])
    with tempfile.TemporaryDirectory() as files, tempfile.TemporaryDirectory() as scratch:
        draft = Draft(Path(files), Path(scratch))
        serving = store.serving(saved, network, draft)
        sources = Sources.of(serving.script)
        shared = sources.files() | {
            SERVED: json_bytes({"decision": asdict(serving.decision), "details": dict(serving.details)}),
            REQUIREMENTS: sources.requirements(serving.libraries).encode(),
        }
        write_together({draft.files / name: content for name, content in shared.items()})
        drafted = sorted(path for path in draft.files.rglob("*") if path.is_file())
        contents = {path.relative_to(draft.files).as_posix(): path.read_bytes() for path in drafted}
        worst = checked_difference(draft, serving)
    write_served_folder(out, contents)
    console.say(
        f"Wrote {out}. Without torch or Sparring, its {SCRIPT} matches the run's probabilities to "
        f"{max(worst, 1e-9):.0e}. Install {out / REQUIREMENTS}; then, there: from serve import Model"
    )
