"""AROID inside a run: the affinity stage, the schedule, a policy saved each epoch, and their replay (AROID-T)."""

import copy
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from sparring.adversary import PGD
from sparring.adversary.adapter import Adapter
from sparring.core import console
from sparring.core.batches import Batch
from sparring.core.errors import require
from sparring.core.examples import Examples
from sparring.core.exhibits import Exhibit
from sparring.methods import Standard
from sparring.runtime.models import eval_mode
from sparring.runtime.precision import wants_bf16
from sparring.runtime.seeds import seeded
from sparring.storage.tensors import load_state, save_state
from sparring.storage.writing import FORMAT_VERSION, read_json, whole_folder, write_json
from sparring.training.augmenter import Augmenter
from sparring.training.checkpointer import Checkpointer
from sparring.training.loop import Loop
from sparring.training.schedules import drops_before
from sparring_vision.aroid import pictures
from sparring_vision.aroid.learner import Aroid, augment
from sparring_vision.aroid.policy import PolicyNetwork, default_backbone
from sparring_vision.models import ImageClassifier, load_model, save_model
from sparring_vision.settings import VisionSettings

FITTED = 0.99  # The training accuracy at which the affinity model stops.
OBJECTIVES = ("vulnerability", "affinity", "diversity")
SAMPLES = 8


def _policy_file(folder: Path, epoch: int) -> Path:
    return folder / f"epoch-{epoch + 1:04d}.safetensors"


class AroidPlan:
    """Checks and opens everything that the settings name, before the run takes its folder."""

    def __init__(self, settings: VisionSettings, classifier: ImageClassifier, pinned: Mapping[str, Any]) -> None:
        self.settings = settings
        self.classifier = classifier
        self.card: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "backbone": settings.aroid_backbone or default_backbone(classifier, pinned.get("aroid_stand_in")),
            "shape": list(classifier.shape),
            "flip": settings.mirrors,
            "epochs": settings.epochs,
            "warmup_epochs": settings.unaugmented_epochs,
        }
        self.replayed = None if settings.aroid_policies is None else self._open_policies(Path(settings.aroid_policies))
        self.policy = PolicyNetwork(
            self.card["backbone"],
            shape=classifier.shape,
            flip=self.card["flip"],
            pretrained=False if self.replayed or settings.pretrained is False else None,
        )
        self.affinity = (
            None if settings.aroid_affinity_model is None else self._open_affinity(Path(settings.aroid_affinity_model))
        )

    def _open_policies(self, given: Path) -> Path:
        folder = given / "policies" if (given / "policies").is_dir() else given
        require((folder / "policy.json").is_file(), f"{given} holds no policies. Name a run made with --augment aroid.")
        card = read_json(folder / "policy.json", *self.card)
        require(
            card["epochs"] == self.settings.epochs,
            f"The policies in {given} are for {card['epochs']} epochs, and this run has {self.settings.epochs}. Each "
            f"epoch replays its own policy, so give --epochs {card['epochs']}.",
        )
        require(
            card["shape"] == self.card["shape"],
            f"The policies in {given} are for the image size {tuple(card['shape'])}, and this run's is "
            f"{self.classifier.shape}. Use images of that size, or learn a new policy.",
        )
        missing = [epoch + 1 for epoch in range(card["epochs"]) if not _policy_file(folder, epoch).is_file()]
        require(not missing, f"{folder} has no policy for epoch {missing[:1]}. Finish that run with --resume first.")
        self.card = card
        return folder

    def _open_affinity(self, given: Path) -> ImageClassifier:
        folder = next(
            (each for each in (given / "affinity", given / "model", given) if (each / "model.json").is_file()), None
        )
        require(
            folder,
            f"{given} holds no model. Give --aroid-affinity-model a vision run's folder, or its affinity folder.",
        )
        assert folder is not None
        model = load_model(folder, copy.deepcopy(self.classifier.network))
        require(
            (model.shape, model.classes) == (self.classifier.shape, self.classifier.classes),
            f"The affinity model in {folder} is for the image size {model.shape} and {len(model.classes)} classes, "
            "which are not this run's. Leave out --aroid-affinity-model to train one.",
        )
        return model

    def augmenter(
        self, train: Examples, checkpointer: Checkpointer, adapt: Callable[[ImageClassifier], Adapter]
    ) -> Augmenter:
        settings = self.settings
        processes = checkpointer.processes
        self.policy.to(processes.device)
        if self.replayed:
            return _Replaying(self, train, checkpointer)
        if self.affinity is not None:
            adapt(self.affinity.to(processes.device))  # Gives it a trained one's memory layout, and so its rounding.
        elif any(settings.aroid_affinity_weight):
            self.affinity = self._trained_affinity(train, checkpointer, adapt)
        aroid = Aroid(
            self.classifier,
            policy=self.policy,
            affinity_model=self.affinity,
            eps=settings.eps,
            norm=settings.norm,
            trajectories=settings.aroid_trajectories,
            vulnerability_weight=settings.aroid_vulnerability_weight,
            affinity_weight=settings.aroid_affinity_weight[0],
            diversity_weight=settings.aroid_diversity_weight,
            limits=settings.aroid_limits,
            clamp_affinity=settings.aroid_clamp_affinity,
            lr=settings.aroid_lr,
            precision=settings.precision,
            average=partial(processes.add_up, mean=True),
        )
        return _Learning(self, train, checkpointer, aroid)

    def _trained_affinity(
        self, train: Examples, checkpointer: Checkpointer, adapt: Callable[[ImageClassifier], Adapter]
    ) -> ImageClassifier:
        """The target's architecture and settings, on clean and unaugmented images, until it fits them."""
        model = copy.deepcopy(self.classifier)
        folder = checkpointer.folder / "affinity"
        processes = checkpointer.processes
        if not processes.from_main((folder / "model.safetensors").is_file):
            settings = replace(self.settings, awp=0.0, rwp=0.0, swa=0.0, compile=False, validate_every=1)
            loop = Loop(adapt(model), train, settings, method=Standard(), adversary=PGD(0.0), processes=processes)
            with closing(checkpointer.epochs(loop, "affinity", "Affinity model")) as epochs:
                for line in epochs:
                    console.say(
                        f"Affinity model, epoch {line['epoch']}: training accuracy {line['train_accuracy']:.1%}"
                    )
                    if line["train_accuracy"] >= FITTED:
                        break

            def save() -> None:
                with whole_folder(folder) as partial_folder:
                    save_model(model, partial_folder)
                (checkpointer.folder / "checkpoint" / "affinity.safetensors").unlink(missing_ok=True)

            processes.from_main(save)
        model.load_state_dict(processes.from_main(lambda: load_state(folder / "model.safetensors")))
        model.zero_grad()
        return model.eval()


class _Following(Augmenter):
    """Augments by the policy once the warm-up is over, and keeps its choices for a few images, for the pictures."""

    def __init__(self, plan: AroidPlan, train: Examples, checkpointer: Checkpointer) -> None:
        self.plan = plan
        self.policy = plan.policy
        self.processes = checkpointer.processes
        self.active = False
        self.bf16 = wants_bf16(plan.settings.precision, plan.classifier, checkpointer.processes.device)
        rows = torch.randperm(len(train), generator=torch.Generator().manual_seed(0))[:SAMPLES]
        self.samples = train.batch(rows).to(checkpointer.processes.device)
        self.chances: list[dict[str, torch.Tensor]] = []

    def __call__(self, batch: Batch) -> Batch:
        return (
            replace(batch, inputs={"x": augment(self.policy, batch.inputs["x"], self.bf16)}) if self.active else batch
        )

    def start_epoch(self, epoch: int) -> None:
        self.active = epoch >= self.plan.card["warmup_epochs"]

    def end_epoch(self, epoch: int) -> dict[str, float | None]:
        with eval_mode(self.policy), torch.no_grad():
            self.chances.append({head: z.softmax(1).cpu() for head, z in self.policy(self.samples.inputs["x"]).items()})
        return {}

    def exhibits(self) -> list[Exhibit]:
        images = self.samples.inputs["x"]
        with seeded(images.device, "pictures"):
            draws = [augment(self.policy, images, self.bf16) for _ in range(3)]
        names = [self.plan.classifier.classes[label] for label in self.samples.labels.tolist()]
        return [
            pictures.over_epochs(self.chances, self.plan.card["warmup_epochs"]),
            pictures.by_image(self.chances[-1], images, draws, names),
        ]

    def state_dict(self) -> dict[str, Any]:
        return {"chances": self.chances, "policy": self.policy.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.chances = state["chances"]
        self.policy.load_state_dict(state["policy"])
        if self.chances:  # A run that resumes after its last epoch still augments, to calibrate a weight average.
            self.start_epoch(len(self.chances) - 1)


class _Replaying(_Following):
    def start_epoch(self, epoch: int) -> None:
        super().start_epoch(epoch)
        assert self.plan.replayed is not None
        self.policy.load_state_dict(
            self.processes.from_main(partial(load_state, _policy_file(self.plan.replayed, epoch)))
        )


class _Learning(_Following):
    def __init__(self, plan: AroidPlan, train: Examples, checkpointer: Checkpointer, aroid: Aroid) -> None:
        super().__init__(plan, train, checkpointer)
        self.aroid = aroid
        self.folder = checkpointer.folder / "policies"
        self.totals = torch.zeros(len(OBJECTIVES), device=checkpointer.processes.device)
        self.updates = 0

    def start_epoch(self, epoch: int) -> None:
        super().start_epoch(epoch)
        weights = self.plan.settings.aroid_affinity_weight
        self.aroid.affinity_weight = weights[min(drops_before(epoch, self.plan.settings), len(weights) - 1)]

    def before_step(self, step: int, fresh_batch: Callable[[], Batch]) -> None:
        if self.active and step % self.plan.settings.aroid_every == 0:
            batch = fresh_batch()
            self.totals = self.totals + torch.stack(list(self.aroid.update(batch.inputs["x"], batch.labels).values()))
            self.updates += 1

    def end_epoch(self, epoch: int) -> dict[str, float | None]:
        super().end_epoch(epoch)

        def save() -> None:
            write_json(self.folder / "policy.json", self.plan.card)
            save_state(_policy_file(self.folder, epoch), self.policy.state_dict())

        self.processes.from_main(save)
        means = (self.totals / self.updates).tolist() if self.updates else [None] * len(OBJECTIVES)
        self.totals = torch.zeros_like(self.totals)
        self.updates = 0
        return dict(zip(OBJECTIVES, means, strict=True))

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | self.aroid.state_dict() | {"totals": self.totals, "updates": self.updates}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.aroid.load_state_dict(state)
        self.totals = state["totals"].to(self.totals.device)
        self.updates = state["updates"]
