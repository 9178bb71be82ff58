"""The command to run after a report."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sparring.core.served import SERVED
from sparring.storage.folder import Run, command_for, command_of, shell_line
from sparring.storage.ownership import is_run

OWN_CODE = re.compile(r"[\w.]+:[\w.]+")  # module:function


@dataclass(frozen=True)
class NextStep:
    """A sentence, and the `command` that it introduces. `paths` are those that the command brings in."""

    text: str
    command: str
    paths: tuple[Path, ...] = ()


def next_step(run: Run) -> NextStep:
    if not run.is_audit:
        return _after_training(run)
    settings = run.settings
    metrics = run.metrics
    if settings.attack in ("replay", "fgsm", "pgd"):
        command = command_of(run.config, replace(settings, attack="auto"), ["--overwrite"])
        return NextStep("This attack is a quick one. Measure the model with the thorough one:", command)
    is_broken = metrics["robust_accuracy"] < metrics["clean_accuracy"]
    can_look_further = metrics.get("cheapest") is None and metrics["eps"] > 0 and not _is_smoothed(metrics)
    is_export = Path(settings.model).suffix.lower() == ".onnx" or Path(settings.model, SERVED).is_file()
    if can_look_further and (is_export or not is_broken):
        command = command_of(run.config, replace(settings, cheapest=True), ["--overwrite"])
        return NextStep("Find how much attack each example needs:", command)
    if is_run(Path(settings.model)) and Run(Path(settings.model)).has_figures:
        return _after_training(Run(Path(settings.model)))
    if not settings.harden_path:
        command = shell_line(["sparring", "train", settings.task_name, "--data", settings.data])
        return NextStep("Train a model against an attacker:", command)
    step = _hardening(run)
    if is_export:
        return replace(step, text=f"To retrain an export, give as --model the model that it was made from. {step.text}")
    return step


def _is_smoothed(metrics: dict[str, Any]) -> bool:
    return any(warning["code"] == "smoothed" for warning in metrics["warnings"])


def _after_training(run: Run) -> NextStep:
    settings = run.settings
    if settings.method == "standard" and not settings.hardens:
        out = _beside(run.folder, "adversarial")
        command = command_for(replace(settings, method=type(settings).method, method_options=(), out=out))
        return NextStep("This model was trained without an attacker. Train it with one:", command, (out,))
    own_code = ["--model", settings.model] if OWN_CODE.fullmatch(settings.model) else []
    if _is_smoothed(run.own_metrics):
        command = shell_line(["sparring", "predict", str(run.folder), "IMAGES", *own_code])
        return NextStep("Classify a folder of images by vote, with a proved radius for each:", command, (run.folder,))
    served = _beside(run.folder, "served")
    command = shell_line(["sparring", "export", str(run.folder), *own_code, "--out", str(served)])
    return NextStep("Write a folder that serves this model without Sparring:", command, (run.folder, served))


def _hardening(audit: Run) -> NextStep:
    """An audit knows the training data only if that was its reference, or came with a data set."""
    config = audit.config
    audited = audit.settings
    settings = replace(audited, out=_beside(audit.folder, "hardened"), replay=(), batch_size=type(audited).batch_size)
    reference = config["audit"]["reference"]
    is_users_data = Path(audited.data).exists() and not audited.is_name("data")
    more = []
    ending = ":"
    if is_users_data and reference is not None and Path(reference).exists():
        settings = replace(settings, data=reference)
        config["audit"]["reference"] = None
        more = ["--test-data", audited.data]
        ending = ", with the reference as its training data:"
    elif is_users_data:
        ending = (
            f". This command learns from a part of {Path(audited.data).name}, and tests on the rest. If you have the "
            "training data, give that as --data, and the audited examples as --test-data."
        )
    flags = command_of(config, settings, more).removeprefix("sparring audit")  # A hardening takes all of an audit's.
    return NextStep(f"Harden the model against this attacker{ending}", f"sparring harden{flags}", (settings.folder,))


def _beside(folder: Path, ending: str) -> Path:
    named = folder if folder.name not in ("", "..") else folder.resolve()
    return named.with_name(f"{named.name.removesuffix('-audit')}-{ending}")
