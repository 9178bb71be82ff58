"""The settings that every task shares. Each field is a flag. Nothing here imports torch, so `--help` is quick."""

import math
import os
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from fractions import Fraction
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any, ClassVar, Literal, Self, get_args, get_origin, get_type_hints

import tyro

from sparring.core.defaults import DefaultAmount, DefaultName, is_usual
from sparring.core.errors import UsageError, require, unknown
from sparring.core.moves import Moves


def parse_amount(text: str) -> float:
    """A number, which may be written as a fraction: "8/255"."""
    try:
        top, _, bottom = text.partition("/")
        return float(top) / float(bottom or 1)
    except (ValueError, ZeroDivisionError):
        raise UsageError(f"{text!r} is not a number; write it as 0.03 or as 8/255.") from None


def format_amount(value: float) -> str:
    """The inverse of `parse_amount`, with pixel budgets as people write them."""
    in_pixels = Fraction(value * 255).limit_denominator(4)
    if math.isclose(in_pixels / 255, value, rel_tol=1e-12) and abs(round(value, 4) - value) > 1e-12:
        return f"{float(in_pixels):g}/255"
    return repr(value).removesuffix(".0")


Amount = Annotated[
    float,
    tyro.constructors.PrimitiveConstructorSpec(
        nargs=1,
        metavar="NUMBER",
        instance_from_str=lambda words: parse_amount(words[0]),
        is_instance=lambda value: isinstance(value, int | float),
        str_from_instance=lambda value: [format_amount(value)],
    ),
]
Schedule = Literal["constant", "step", "one-cycle", "linear", "warm-linear", "cosine", "piecewise-linear"]
Folders = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
"""One folder, or several."""
TEST_CHOICES = ("first", "test_size", "attacked_size")
AttackName = Literal["auto", "pgd", "fgsm", "autoattack", "exhaustive", "replay"]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A training run. Tasks subclass this, with their own defaults and flags."""

    data: str
    """A data set's name, or the path of your own data."""
    out: Path | None = None
    """The run folder. None means runs/DATA-METHOD."""
    model: str = ""
    """The model's name."""
    method: str = DefaultName("a3t")
    """standard, at, a3t, a3t+, trades, mart, mma, iaat, cat, villa, freelb, n-fgsm, bilateral, dynamic, las-at,
    ibp, or your own as module:Class."""
    method_options: tuple[str, ...] = ()
    """The method's own parameters as NAME=VALUE, such as beta=3 or boosted=false; see docs/methods.md."""
    clean_weight: float | None = None
    """Weight of the clean loss, added to the method's. None means 1 for text, unless the method has a clean term of
    its own, and otherwise 0."""

    eps: Amount = DefaultAmount(0.0)  # noqa: RUF009
    """The attacker's budget, in the task's unit."""
    norm: Literal["linf", "l2"] = DefaultName("linf")  # type: ignore[assignment]
    """The norm in which the budget is measured."""
    steps: int = 10
    """Gradient steps of the training attack. n-fgsm, bilateral, las-at, freelb and villa have their own."""
    step_size: Amount | None = None
    """Length of an attack step, in the unit of --eps. None means 2.5 eps / steps (for text, 1.5 eps / steps)."""
    sigma: Amount | None = None
    """Size of the attack's Gaussian start, in the unit of --eps. None means the A3T paper's share of eps."""
    noise: float = 0.0
    """With --steps 1: start from uniform noise of this many times eps, and step by eps with no projection, as N-FGSM
    does. This gives any method a one-step attack that is safe to train on. 0 is off."""

    epochs: int = 10
    """Passes over the training data, the clean warm-up included."""
    minutes: float = 0.0
    """Train for about this long: a few steps are timed first, and --epochs, with its warm-up and ramp, is stretched
    to fit. The run stores the result, so it resumes on any machine. 0 keeps --epochs."""
    warmup_epochs: int | None = None
    """Clean epochs before the adversarial ones. None means none for images, half for text, a fifth for tables."""
    eps_ramp: float = 0.0
    """The share of the adversarial steps over which the training budget grows from 0 to --eps."""
    eps_ramp_epochs: int = 0
    """That ramp in adversarial epochs, in place of --eps-ramp."""
    ramp_steps: bool = False
    """While the budget grows, let the attack's steps grow with it, from two to --steps."""
    batch_size: int = 128
    """Examples per weight update, in total over all processes."""
    accumulate: int = 1
    """Passes into which each process cuts its share of a batch, to save memory."""
    optimizer: Literal["sgd", "adam", "adamw", "muon"] = "sgd"
    """The optimiser. SGD has momentum 0.9. muon moves each hidden weight matrix by --lr times its norm, which it
    holds fixed, and gives all other weights to SGD."""
    lr: float = 0.1
    """The peak learning rate."""
    weight_decay: float = 0.0
    """Weight decay per unit of learning rate."""
    schedule: Schedule = "constant"
    """The learning rate's course. one-cycle peaks after 30% of the run, and linear falls from --lr to 0. warm-linear
    and cosine fall after a rise over the first 5%. piecewise-linear is level for a third, and falls tenfold in each
    other."""
    milestones: tuple[float, ...] = (0.5, 0.75)
    """Shares of the run at which the step schedule divides the learning rate by 10."""
    clip_norm: float = 0.0
    """Largest Euclidean norm of a weight update's gradient; 0 is no clipping."""
    awp: float = 0.0
    """Adversarial weight perturbation, as a share of each weight tensor's norm; 0 is off, 0.005 is usual."""
    rwp: float = 0.0
    """Robust weight perturbation, in place of --awp, as a share of the norm of all weights; 0 is off, 0.01 is usual."""
    swa: float = 0.0
    """Decay per step of a running average of the weights, which is then the model; 0 is off, 0.999 is usual."""
    swa_statistics: Literal["estimated", "averaged"] = "estimated"
    """BatchNorm's statistics in that average: estimated afresh on unattacked batches, or averaged like the weights."""
    validate_every: int = 1
    """Epochs between validations, each of which ends with a checkpoint. The last epoch is always validated."""
    guard: bool = False
    """If validation robustness falls by half in an epoch, go back to the best weights and double the attack's steps,
    to five or more. Methods with steps of their own then give way to at. Standard training is left as it is."""

    train_size: int | None = None
    """Examples in a stratified subset of the training data, validation included. None means all."""
    validation_size: int | None = None
    """Training examples held out to choose the best epoch. None means a tenth, up to 1,000 (5,000 for tables)."""
    validation_data: str | None = None
    """Path of examples that the model has never been trained on, for choosing the result and its threshold. None
    holds out a part of --data."""
    test_size: int | None = None
    """Examples in a stratified subset of the test data. None means all, unless attacking all would take hours."""
    first: int | None = None
    """In place of --test-size: so many examples from the start of the test data, as RobustBench takes them."""
    attacked_size: int | None = None
    """In place of --test-size, where one class is attacked: so many examples of it, and every example of the others."""
    test_data: str | None = None
    """Path of your own test data. None means the data set's own test split, or else a fifth of --data."""
    attack: AttackName = "auto"
    """The attack behind the final figure. fgsm and pgd are weak, and only for comparison with published tables.
    exhaustive tries every allowed input, where the threat can list them, which proves the survivors. replay tries
    only the evasions in --replay."""
    replay: tuple[str, ...] = ()
    """Folders of audits or runs, whose evasions are tried before the attack, where the threat allows them."""
    max_queries: int | None = None
    """The most inputs that the attack may have a model without gradients score, for each example. None is no limit."""
    cheapest: bool = False
    """Also find how much attack each example needs, up to four times the budget. examples.csv gains cheapest and
    proved_below, the curve comes from those, and the evasions are the least ones."""
    test_eps: Amount | None = None
    """The budget of the final attack, in the unit of --eps. None means --eps."""
    threshold: float | None = None
    """With two classes: flag an example when the positive class's probability is above this. None means 0.5."""
    false_positive_rate: float | None = None
    """In place of --threshold: the share of negatives that may be flagged, such as 0.005. A run finds the threshold
    on its validation split, and keeps the epoch with the best recall under attack there. An audit finds it on the
    audited negatives."""
    curve: bool = True
    """Also attack up to 1,000 test examples at other budgets, for the report's curve."""
    seed: int = 0
    """Seed of the initial weights, the order of batches, the augmentation and the attacks."""
    data_seed: int = 0
    """Seed of the splits and subsets, apart from --seed so that repeated runs share a test set."""

    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """Arithmetic of training; auto takes bf16 where the hardware makes it faster. Evaluation is always fp32."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where to run; auto takes a GPU if there is one."""
    compile: bool = False
    """Fuse the model's passes with torch.compile: faster on a GPU, after up to a minute of compiling."""
    resume: bool = False
    """Continue the run in --out, or start it if there is none."""
    overwrite: bool = False
    """Replace the run in --out."""
    checkpoint_minutes: float = 5.0
    """Minutes between checkpoints inside an epoch. Every validated epoch also ends with one."""
    trackers: tuple[str, ...] = ()
    """Accelerate trackers that get each epoch's figures, such as tensorboard or wandb."""
    hardens: bool = False
    """Whether the run hardens `model`. It is no flag: `sparring harden` sets it."""

    task_name: ClassVar[str]
    """The name after `sparring train`, which is also that of the entry point."""
    task_path: ClassVar[str]
    """Its `Task`, as "module:Class"."""
    audit_path: ClassVar[str | None] = None
    """Its `Audit`, likewise, if it has one."""
    audit_flags: ClassVar[tuple[str, ...]] = (
        "data", "out", "model", "eps", "norm", "test_size", "attack", "threshold", "false_positive_rate", "curve",
        "seed", "data_seed", "batch_size", "device", "overwrite", "first", "resume", "attacked_size", "replay",
        "max_queries", "cheapest",
    )  # fmt: skip
    """The fields that an audit takes."""
    audit_defaults: ClassVar[dict[str, Any]] = {}
    """The defaults of `sparring audit` that are not those of training."""
    audited_models: ClassVar[str] = "The model to audit."
    """The help of an audit's --model."""
    harden_path: ClassVar[str | None] = None
    """Its `TaskKind` for `sparring harden`, if it has one."""
    harden_defaults: ClassVar[dict[str, Any]] = {}
    """The defaults of `sparring harden` that are not those of training."""
    harden_only: ClassVar[tuple[str, ...]] = ("validation_data",)
    """The fields that only a hardening takes."""
    hardened_models: ClassVar[str] = ""
    """The help of a hardening's --model, if it is not an audit's."""
    commands: ClassVar[tuple[str, ...]] = ()
    """Further commands of `sparring`, each as "module:function". It takes the arguments; its docstring is its help."""
    takes_reference: ClassVar[bool] = False
    """Whether an audit takes --reference: further examples, which give the threat its scales."""
    run_files: ClassVar[tuple[str, ...]] = ()
    """Patterns of the task's own files in a run folder, outside the saved models. --overwrite removes them."""
    presets: ClassVar[dict[str, dict[str, Any]]] = {}
    warmup_share: ClassVar[float] = 0.0
    default_clean_weight: ClassVar[float] = 0.0
    attack_reach: ClassVar[float] = 2.5
    """How many times ε the default steps add up to."""
    sigma_share: ClassVar[float] = 0.001 * 255 / 8
    validation_limit: ClassVar[int] = 1000
    names: ClassVar[tuple[str, ...]] = ()
    """The built-in data sets and models."""
    paths: ClassVar[tuple[str, ...]] = ("data", "test_data", "model")
    """Fields that may hold a path, which a run stores in full so that it opens from any folder."""

    def __init_subclass__(cls) -> None:
        """A task's own default ε, too, can be told from a stated one."""
        if isinstance(eps := vars(cls).get("eps"), float | int):
            cls.eps = DefaultAmount(eps)

    def __post_init__(self) -> None:
        hints = get_type_hints(type(self))
        for option in fields(self):
            name, value, flag = option.name, getattr(self, option.name), flag_of(option.name)
            if hasattr(value, "tolist"):  # NumPy's numbers and arrays, as a grid search hands them over.
                object.__setattr__(self, name, value := value.tolist())
            if get_origin(hints[name]) is Literal and value not in get_args(hints[name]):
                raise unknown(name.replace("_", " "), value, get_args(hints[name]))
            if get_origin(hints[name]) is tuple:
                object.__setattr__(self, name, (value,) if isinstance(value, str | os.PathLike) else tuple(value))
            elif isinstance(value, Path) and name != "out":
                object.__setattr__(self, name, str(value))
            elif isinstance(value, int | float):
                require(0 <= value < math.inf, f"{flag} must be 0 or more, and finite, not {value}.")
        for name in ("steps", "epochs", "batch_size", "accumulate", "lr", "train_size", "validation_size", "test_size"):
            require(getattr(self, name) != 0, f"{flag_of(name)} must be above 0.")
        for name in ("first", "attacked_size", "max_queries"):
            require(getattr(self, name) != 0, f"{flag_of(name)} must be above 0.")
        choosing = [flag_of(name) for name in TEST_CHOICES if getattr(self, name)]
        require(len(choosing) < 2, f"{' and '.join(choosing[:2])} both choose the test examples: give one.")
        object.__setattr__(self, "replay", as_folders(self.replay))
        require(
            not (self.cheapest and self.attack == "replay"),
            "--attack replay searches for nothing, so it cannot find the cheapest evasions. Drop one of the two.",
        )
        check_attack(self.attack, replays=bool(self.replay), is_limited=self.max_queries is not None)
        require(
            not (self.validation_data and self.validation_size),
            "--validation-size holds out a part of --data, and --validation-data names other examples: give one.",
        )
        check_decision(self.threshold, self.false_positive_rate)
        require(self.validate_every > 0, "--validate-every must be above 0.")
        require(not (self.awp and self.rwp), "--awp and --rwp are two ways to perturb the weights: choose one.")
        require(self.eps_ramp <= 1, f"--eps-ramp is a share of the run, such as 0.3; not {self.eps_ramp}.")
        require(self.swa < 1, f"--swa is a decay, so below 1, such as 0.999; not {self.swa}.")
        require(
            all(0 < share < 1 for share in self.milestones), "--milestones are shares of the run, such as 0.5 0.75."
        )
        require(not (self.resume and self.overwrite), "--resume keeps a run and --overwrite replaces it: choose one.")
        require(
            self.clean_epochs < self.epochs,
            f"--warmup-epochs {self.clean_epochs} leaves none of --epochs {self.epochs}, which includes the warm-up.",
        )

    @classmethod
    def preset(cls, name: str, /, **changes: Any) -> Self:
        """The settings of a named preset, with some changed."""
        if name not in cls.presets:
            raise unknown("preset", name, cls.presets)
        return cls(**cls.presets[name] | changes)

    @classmethod
    def model_files(cls) -> tuple[str, ...]:
        """The task's own files in a saved model's folder. --overwrite removes them."""
        return ()

    def for_hardening(self) -> Self:
        """With `harden_defaults` in place of each default of training."""
        if self.hardens:
            return self
        usual = [name for name in self.harden_defaults if is_usual(getattr(self, name), getattr(type(self), name))]
        return replace(self, hardens=True, **{name: self.harden_defaults[name] for name in usual})

    @property
    def stored_paths(self) -> tuple[str, ...]:
        return (*self.paths, "model", "validation_data") if self.hardens else self.paths

    def is_name(self, field: str) -> bool:
        """Whether a field holds a built-in name, which wins over a file or folder of the same name."""
        return getattr(self, field) in self.names

    @property
    def clean_epochs(self) -> int:
        return int(self.epochs * self.warmup_share + 1e-9) if self.warmup_epochs is None else self.warmup_epochs

    @property
    def ramp_epochs(self) -> float:
        """The length of the ramp of ε."""
        return self.eps_ramp_epochs or self.eps_ramp * (self.epochs - self.clean_epochs)

    @property
    def usual_norm(self) -> str:
        """What leaving out --norm means, beside these other settings."""
        return type(self).norm

    @property
    def usual_eps(self) -> float:
        """What leaving out --eps means, beside these other settings."""
        return type(self).eps

    @property
    def budget_name(self) -> str | None:
        """For a folder's name, where the budget is not ε."""
        return None

    @property
    def moves(self) -> Moves | None:
        """What the attacker does, where that is no ball around the input."""
        return None

    def check_method(self, method: Any) -> None:
        """Refuse a training method, or a flag about training, that cannot apply."""

    def stretched(self, epochs: int) -> Self:
        """A run of that many epochs, with the same shares for its warm-up and its ramp of ε."""
        factor = epochs / self.epochs
        warmup = None if self.warmup_epochs is None else min(epochs - 1, round(self.warmup_epochs * factor))
        longer = replace(self, epochs=epochs, warmup_epochs=warmup)
        return replace(longer, eps_ramp_epochs=min(epochs - longer.clean_epochs, round(self.eps_ramp_epochs * factor)))

    def validates(self, epoch: int) -> bool:
        """Whether this epoch, counted from 1, ends with a validation and a checkpoint."""
        return epoch % self.validate_every == 0 or epoch == self.epochs

    @property
    def folder(self) -> Path:
        work = "hardened" if self.hardens else self.method.rpartition(":")[2].lower()
        default = f"{Path(self.data).stem}-{work}"
        return Path("runs", default) if self.out is None else Path(self.out)

    @classmethod
    def task_class(cls) -> Any:
        """The `Task` that these settings describe. It is imported only now, to keep `--help` quick."""
        return resolve_name(cls.task_path)

    def task_kind(self) -> Any:
        """The `Task` for these very settings, where a modality has several."""
        return resolve_name(str(self.harden_path)) if self.hardens else self.task_class()


def as_folders(given: Folders) -> tuple[str, ...]:
    return (os.fspath(given),) if isinstance(given, str | os.PathLike) else tuple(os.fspath(each) for each in given)


def check_attack(attack: object, *, replays: bool, is_limited: bool) -> None:
    require(
        attack != "replay" or replays,
        "The attack replay tries stored evasions. Name the folders that hold them: --replay FOLDER, or replay=.",
    )
    require(
        attack != "exhaustive" or not is_limited,
        "The attack exhaustive tries every allowed input, so its queries cannot be limited. Drop one of the two.",
    )


def check_decision(threshold: float | None, rate: float | None) -> None:
    require(threshold is None or rate is None, "The false-positive rate sets the threshold: give one of the two.")
    require(threshold is None or 0 <= threshold < 1, f"The threshold is a probability, such as 0.8; not {threshold}.")
    require(rate is None or 0 <= rate < 1, f"The false-positive rate is a share, such as 0.005 for 0.5%; not {rate}.")


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")
