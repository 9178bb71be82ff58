"""The flags of `sparring train vision`, and its presets."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from sparring.core.combinations import check_combination
from sparring.core.defaults import DefaultAmount, DefaultName, is_stated
from sparring.core.errors import require
from sparring.core.moves import Moves
from sparring.core.settings import Amount, Schedule, Settings

Augmentation = Literal[
    "auto",
    "none",
    "flip-crop",
    "cutout",
    "cutmix",
    "autoaugment",
    "trivialaugment",
    "idbh",
    "idbh-weak",
    "uniform",
    "aroid",
]
MAX_IMAGE_SIZE = 1024
USUAL_EPS = {"linf": 8 / 255, "l2": 0.5, "l1": 12.0}  # Those of the CIFAR-10 literature.


class PresetAmount(float):
    """A preset's ε, which gives way to a threat that has none."""


_AROID: dict[str, Any] = {
    "method": "at",
    "augment": "aroid",
    "epochs": 200,
    "schedule": "step",
    "lr": 0.1,
    "weight_decay": 5e-4,
}
_AROID_CIFAR10 = _AROID | {"data": "cifar10", "model": "wrn-34-10", "aroid_affinity_weight": (0.4, 0.2, 0.1)}
PRESETS: dict[str, dict[str, Any]] = {
    "fast": {
        "model": "fast-resnet", "method": "at", "steps": 1, "noise": 1.0, "eps_ramp": 0.25, "optimizer": "muon",
        "lr": 0.08, "weight_decay": 0.0, "schedule": "warm-linear", "epochs": 9, "batch_size": 256, "crop_padding": 2,
        "guard": True, "validate_every": 3,
    },
    "seat": {
        "method": "at", "schedule": "piecewise-linear", "epochs": 120, "lr": 0.01, "weight_decay": 3.5e-3, "swa": 0.999,
        "swa_statistics": "averaged",
    },
    "digits": {
        "data": "digits", "model": "small-cnn", "eps": PresetAmount(0.15), "steps": 5, "epochs": 12, "lr": 0.05,
        "batch_size": 64,
    },
    "a3t-cifar10": {
        "data": "cifar10", "model": "wrn-34-10", "epochs": 100, "schedule": "step", "milestones": (0.75, 0.9),
        "lr": 0.1, "weight_decay": 2e-4,
    },
    "aroid-cifar10": _AROID_CIFAR10,
    "aroid-cifar10-awp": _AROID_CIFAR10 | {"awp": 0.005, "aroid_affinity_weight": (0.7, 0.5, 0.4)},
    "aroid-svhn": _AROID | {
        "data": "svhn", "model": "preact-resnet18", "lr": 0.01, "step_size": 1 / 255, "eps_ramp": 0.025,
        "aroid_affinity_weight": (0.01,), "aroid_diversity_weight": 0.3, "aroid_limits": (0.7, 4.0),
    },
    "aroid-imagenette": _AROID | {
        "data": "imagenette", "model": "vit_base_patch16_224.augreg_in1k", "epochs": 40, "milestones": (0.9, 0.95),
        "weight_decay": 1e-4, "clip_norm": 1.0, "aroid_affinity_weight": (0.3,), "aroid_limits": (0.8, 4.0),
        "aroid_lr": 0.1,
    },
}  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class VisionSettings(Settings):
    """Train an image classifier against perturbed pixels."""

    data: str
    """cifar10, svhn, imagenette, digits, or a folder with one subfolder of images per class."""
    model: str = "preact-resnet18"
    """small-cnn, fast-resnet, fast-resnet-WIDTH, preact-resnet18, preact-resnet18-silu, wrn-DEPTH-WIDTH, a timm name,
    or your own module:function."""
    eps: Amount = USUAL_EPS["linf"]
    """The attacker's budget, in pixel values from 0 to 1. With --norm l2 its default is 0.5, and with l1, 12."""
    norm: Literal["linf", "l2", "l1"] = DefaultName("linf")  # type: ignore[assignment]
    """The norm in which the budget is measured. With --smooth its default is l2."""
    patch: int | None = None
    """In place of --eps: the attacker puts any content into a square with a side of so many pixels, anywhere."""
    rotate: float | None = None
    """In place of --eps: the attacker takes the worst of a grid of rotations, up to so many degrees either way."""
    shift: float | None = None
    """Alone or with --rotate: the worst of a grid of shifts, up to so many pixels along each axis."""
    smooth: float | None = None
    """Randomised smoothing: the classifier is the network's vote under Gaussian noise of this standard deviation, such
    as 0.25, which proves an L2 radius for each image. Training adds that noise. 0 measures a smoothed run's network."""
    smooth_draws: int = 1000
    """The votes that --smooth counts for each image. More of them can prove a larger radius."""
    epochs: int = 30
    schedule: Schedule = "one-cycle"
    weight_decay: float = 5e-4

    pretrained: bool | None = None
    """Start a timm model from its published weights. None does so if the name has a tag, as in resnet18.a1_in1k."""
    weights: str | None = None
    """A state dict to load into --model, from safetensors or torch.save. No code in it is run."""
    image_size: int | None = None
    """The side, in pixels, to which a folder's images are scaled and cropped. None keeps a common size up to 224, and
    otherwise means 64, or for a timm model 224. One made for larger images has its own size in place of 224."""
    augment: Augmentation = "auto"
    """Data augmentation. auto means flip-crop, or none for svhn and digits."""
    crop_padding: int = 4
    """The most pixels by which flip-crop moves an image. Short runs, which do not overfit, do better with fewer."""
    certify: bool = False
    """Also prove a lower bound on robust accuracy. For small networks of linear layers, convolutions and ReLU."""
    attacked_class: str | None = None
    """For an audit: the only class whose images are attacked. For a multi-label model, the label that is measured."""
    flip: bool | None = None
    """Whether augmentation may mirror an image. None means yes, except for svhn and digits."""

    aroid_backbone: str | None = None
    """The policy network's backbone, named as --model is. None means --model. For a WideResNet or your own
    network, it means preact-resnet18, or a fast-resnet where that would cost more than the classifier."""
    aroid_every: int = 5
    """K: training steps between two policy updates."""
    aroid_trajectories: int = 8
    """T: augmentations drawn for each image in a policy update."""
    aroid_vulnerability_weight: float = 1.0
    """The weight of Vulnerability; 0 switches it off."""
    aroid_affinity_weight: tuple[float, ...] = (0.3,)
    """λ, the weight of Affinity; 0 switches it off. Further values take over at each of --milestones."""
    aroid_diversity_weight: float = 0.8
    """β, the weight of Diversity; 0 switches it off."""
    aroid_limits: tuple[float, float] = (0.9, 4.0)
    """Diversity's lower and upper limit, as multiples of the uniform probability."""
    aroid_clamp_affinity: bool = False
    """Count a negative Affinity as 0, as the authors' code does and their paper does not."""
    aroid_lr: float = 0.001
    """The policy network's learning rate."""
    aroid_warmup_epochs: int | None = None
    """Epochs with no augmentation and no policy update. None means 5, or a third of a shorter run."""
    aroid_affinity_model: str | None = None
    """A run folder, or its affinity folder, whose model measures Affinity. None trains one first."""
    aroid_policies: str | None = None
    """An AROID run's folder, whose policies are replayed epoch by epoch with no updates (AROID-T)."""

    task_name: ClassVar = "vision"
    task_path: ClassVar = "sparring_vision.task:IMAGE_TASK"
    audit_path: ClassVar = "sparring_vision.audit:IMAGE_AUDIT"
    audit_flags: ClassVar = (
        *Settings.audit_flags, "weights", "image_size", "certify", "attacked_class", "patch", "rotate", "shift",
        "smooth", "smooth_draws",
    )  # fmt: skip
    harden_path: ClassVar = "sparring_vision.hardening:IMAGE_HARDENING"
    harden_defaults: ClassVar = {"epochs": 10, "lr": 0.01, "eps_ramp": 0.25}
    hardened_models: ClassVar = "A timm name, a transformers name or folder, module:function, or a run; see --weights."
    audited_models: ClassVar = "A timm name, a transformers name or folder, module:function, an ONNX file, or a run."
    run_files: ClassVar = (
        "checkpoint/affinity.safetensors", "affinity/model.safetensors", "affinity/model.json",
        "policies/policy.json", "policies/epoch-[0-9]*.safetensors",
    )  # fmt: skip
    presets: ClassVar = PRESETS
    names: ClassVar = (
        "cifar10",
        "svhn",
        "imagenette",
        "digits",
        "small-cnn",
        "fast-resnet",
        "preact-resnet18",
        "preact-resnet18-silu",
    )
    paths: ClassVar = ("data", "test_data", "weights", "aroid_affinity_model", "aroid_policies")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not is_stated(self.norm):
            object.__setattr__(self, "norm", self.usual_norm)
        self._check_threat()
        if self.moves is not None or not is_stated(self.eps):
            object.__setattr__(self, "eps", self.usual_eps)
        for flag, eps in ("--eps", self.eps), ("--test-eps", self.test_eps or 0):
            require(
                self.norm != "linf" or eps < 1 or self.moves is not None,
                f"{flag} {eps:g} can turn any image into any other, as pixels run from 0 to 1. For {eps:g} grey "
                f"levels, write {flag} {eps:g}/255.",
            )
        require(
            self.image_size is None or 4 <= self.image_size <= MAX_IMAGE_SIZE,
            f"--image-size must be from 4 to {MAX_IMAGE_SIZE} pixels, not {self.image_size}.",
        )
        require(
            self.augment == "aroid" or not (self.aroid_affinity_model or self.aroid_policies),
            "--aroid-affinity-model and --aroid-policies belong to AROID: add --augment aroid.",
        )
        require(
            not (self.minutes and self.augment == "aroid"),
            "--minutes cannot time AROID, whose affinity model trains until it fits: give --epochs.",
        )
        require(not (self.weights and self.pretrained), "--weights and --pretrained both give the weights: choose one.")
        require(self.aroid_every >= 1, "--aroid-every must be 1 or more.")
        require(
            self.aroid_trajectories >= 2, "--aroid-trajectories must be 2 or more: one alone equals its own baseline."
        )
        require(
            0 <= self.aroid_limits[0] <= 1 <= self.aroid_limits[1], "--aroid-limits must lie around 1, as 0.9 4 do."
        )
        require(
            self.aroid_affinity_weight
            and min(self.aroid_affinity_weight) >= 0
            and len(self.aroid_affinity_weight) <= len(self.milestones) + 1,
            "--aroid-affinity-weight takes a weight of 0 or more, and at most one more for each of --milestones.",
        )
        require(self.unaugmented_epochs < self.epochs, "--aroid-warmup-epochs leaves no epoch in which to augment.")

    def _check_threat(self) -> None:
        moves = self.moves
        # A run stores the size of its moves as its ε.
        is_other_eps = moves is not None and self.eps != moves.eps and not isinstance(self.eps, PresetAmount)
        check_combination(
            moves=moves,
            norm=self.norm,
            has_eps=(is_stated(self.eps) and is_other_eps) or self.test_eps is not None,
            is_smoothed=bool(self.smooth),
            certify=self.certify,
            attacks=[self.attack],
        )
        require(self.smooth_draws >= 1000, f"--smooth-draws must be 1000 or more, not {self.smooth_draws}.")
        require(
            (self.smooth or 0) <= 2,
            f"--smooth is in pixel values from 0 to 1, such as 0.25. {self.smooth or 0:g} would drown every image.",
        )
        if moves is not None:
            require(
                self.step_size is None and self.sigma is None,
                f"--step-size and --sigma belong to a norm, and cannot be combined with {moves.flags}. Drop them.",
            )
        require(
            self.augment != "aroid" or not (moves or self.smooth),
            "AROID measures vulnerability within a norm's ball, so it cannot be combined with --patch, --rotate, "
            "--shift or --smooth. Choose another --augment.",
        )

    def check_method(self, method: object) -> None:
        require(
            self.method != "ibp" or not (self.smooth or self.norm == "l1"),
            "The method ibp proves a plain network in L∞ or L2, so it cannot be combined with --smooth or --norm l1.",
        )
        require(
            self.attacked_class is None or self.hardens,
            "For images, --attacked-class belongs to an audit or a hardening, not training. Drop it.",
        )
        require(
            not (self.hardens and self.augment == "aroid"),
            "AROID trains its own networks from the start, so it is for sparring train. Choose another --augment.",
        )

    @classmethod
    def model_files(cls) -> tuple[str, ...]:
        return "config.json", "preprocessor_config.json"  # Of a hardened transformers model.

    @property
    def moves(self) -> Moves | None:
        return Moves.given(self.patch, self.rotate, self.shift)

    @property
    def budget_name(self) -> str | None:
        return None if self.moves is None else self.moves.name

    @property
    def usual_norm(self) -> str:
        return DefaultName("l2" if self.smooth else "linf")

    @property
    def usual_eps(self) -> float:
        return DefaultAmount(USUAL_EPS[self.norm] if self.moves is None else self.moves.eps)

    @property
    def shows_digits(self) -> bool:
        """Digits change their meaning in a mirror, and have augmentation settings of their own."""
        return self.data in ("svhn", "digits")

    @property
    def mirrors(self) -> bool:
        return not self.shows_digits if self.flip is None else self.flip

    @property
    def unaugmented_epochs(self) -> int:
        return min(5, self.epochs // 3) if self.aroid_warmup_epochs is None else self.aroid_warmup_epochs
