"""The command to run after a report."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sparring.core.settings import Settings
from sparring.storage.folder import Run, command_for, command_of, shell_line


@dataclass(frozen=True)
class NextStep:
    """A sentence, and the `command` that it introduces. `paths` are those that the command brings in."""

    text: str
    command: str
    paths: tuple[Path, ...] = ()


def next_step(run: Run) -> NextStep:
    metrics = run.metrics
    if not run.is_audit:
        return _after_training(run)
    is_broken = metrics["robust_accuracy"] < metrics["clean_accuracy"]
    has_looked_further = metrics.get("cheapest") is not None or metrics["eps"] == 0
    if is_broken or has_looked_further:
        return _hardening(run)
    command = command_of(run.config, replace(run.settings, cheapest=True, attack="auto"), ["--overwrite"])
    return NextStep("Nothing broke. Find how much attack each example needs:", command)


def _after_training(run: Run) -> NextStep:
    settings = run.settings
    if settings.method == "standard" and not settings.hardens:
        out = _beside(run.folder, "adversarial")
        command = command_for(replace(settings, method=type(settings).method, method_options=(), out=out))
        return NextStep("This model was trained without an attacker. Train it with one:", command, (out,))
    served = _beside(run.folder, "served")
    command = shell_line(["sparring", "export", str(run.folder), "--out", str(served)])
    return NextStep("Write a folder that serves this model without Sparring:", command, (served,))


def _hardening(run: Run) -> NextStep:
    """An audit knows the training data only if that was its reference, or came with a data set."""
    audited = run.settings
    usual = type(audited)
    out = _beside(run.folder, "hardened")
    settings = replace(audited, out=out, attack="auto", replay=(), batch_size=usual.batch_size)
    text = "Harden the model against this attacker"
    reference = run.config["audit"]["reference"]
    if audited.is_name("data"):
        return NextStep(f"{text}:", _harden_command(run, settings), (out,))
    if reference is not None and Path(reference).exists():
        command = _harden_command(run, replace(settings, data=reference), ["--test-data", audited.data])
        return NextStep(f"{text}, with the reference as its training data:", command, (out,))
    text += (
        f". This command learns from a part of {Path(audited.data).name}, and tests on the rest. If you have the "
        "training data, give that as --data, and the audited examples as --test-data."
    )
    return NextStep(text, _harden_command(run, settings), (out,))


def _harden_command(audit: Run, settings: Settings, more: Sequence[str] = ()) -> str:
    """A hardening takes every flag of an audit."""
    return "sparring harden" + command_of(audit.config, settings, more).removeprefix("sparring audit")


def _beside(folder: Path, ending: str) -> Path:
    named = folder if folder.name not in ("", "..") else folder.resolve()
    return named.with_name(f"{named.name.removesuffix('-audit')}-{ending}")
