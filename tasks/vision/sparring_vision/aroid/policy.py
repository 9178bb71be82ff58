"""The policy network, and the two terms of its loss that can be differentiated."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from sparring.adversary.adapter import TensorAdapter
from sparring.core.batches import Batch
from sparring.evaluation.networks import TensorNetwork
from sparring_vision.augment.operations import KINDS
from sparring_vision.augment.space import heads, option_kinds, uniform_logits
from sparring_vision.models import OWN, ImageClassifier, build_model

STAND_INS = ("preact-resnet18", "fast-resnet", "fast-resnet-32", "fast-resnet-16", "fast-resnet-4")  # Costliest first.


class PolicyNetwork(nn.Module):
    """From images in [0, 1] to the logits of each head. It starts close to the uniform policy.

    Args:
        backbone: a name that `build_model` knows. The heads are slices of its last linear layer.
        shape: the images' (channels, height, width).
        flip: False leaves out the flip head, as digits need.
    """

    prior: Tensor

    def __init__(
        self,
        backbone: str = "preact-resnet18",
        *,
        shape: Sequence[int] = (3, 32, 32),
        flip: bool = True,
        pretrained: bool | None = None,
    ) -> None:
        super().__init__()
        self.heads = heads(flip)
        self.backbone = build_model(backbone, classes=sum(self.heads.values()), shape=shape, pretrained=pretrained)
        self.register_buffer("prior", torch.cat([uniform_logits(head, torch.device("cpu")) for head in self.heads]))
        last = [module for module in self.backbone.modules() if isinstance(module, nn.Linear | nn.Conv2d)][-1]
        with torch.no_grad():
            for weight in last.parameters():
                weight.mul_(0.1)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        logits = self.backbone(images.contiguous(memory_format=torch.channels_last)).float() + self.prior
        return dict(zip(self.heads, logits.split(list(self.heads.values()), dim=1), strict=True))


def default_backbone(classifier: ImageClassifier, stand_in: str | None = None) -> str:
    """The classifier's own architecture. For a WideResNet or a user's network, a stand-in that costs no more."""
    if not classifier.architecture.startswith((OWN, "wrn-")):
        return classifier.architecture
    if stand_in is not None:
        return stand_in
    with torch.random.fork_rng(devices=[]):
        limit = _operations(classifier)
        for name in STAND_INS:
            if _operations(build_model(name, classes=classifier.classes, shape=classifier.shape)) <= limit:
                return name
    return STAND_INS[-1]


def _operations(model: ImageClassifier) -> float:
    adapter = TensorAdapter(model, (0, 1))
    images = torch.full((2, *model.shape), 0.5, device=adapter.device)
    return TensorNetwork(adapter).operations(Batch({"x": images}, torch.zeros(2, dtype=torch.long)))


def reinforce(logits: Mapping[str, Tensor], options: Mapping[str, Tensor], rewards: Tensor) -> Tensor:
    """A value whose gradient is Eq. 11: REINFORCE, with each image's mean reward as its baseline.

    Logits are [images, options]; `options` and `rewards` are [trajectories, images].
    """
    log_chance = sum(logits[head].log_softmax(1).gather(1, chosen.T).T for head, chosen in options.items())
    return (log_chance * (rewards - rewards.mean(0)).detach()).mean()


def diversity(logits: Mapping[str, Tensor], limits: tuple[float, float]) -> Tensor:
    """Eq. 7, as the mean over heads: pushes probabilities back within `limits` times the uniform one."""

    def sides(relative: Tensor) -> Tensor:
        return (relative > limits[1]).float() - (relative < limits[0]).float()

    terms = []
    for head, each in logits.items():
        chance = each.detach().softmax(1)
        if head != "color":
            signs = [sides(chance * chance.shape[1])]
        else:  # Two levels: each kind among the kinds, and each strength within its kind.
            kinds = option_kinds(each.device)
            same_kind = (kinds[:, None] == kinds).float()
            mass = (chance[:, None, :] * same_kind).sum(2)
            signs = [sides(mass * len(KINDS)), sides(chance / mass.clamp(min=1e-30) * same_kind.sum(1))]
        violations = torch.stack(signs)
        terms.append((violations * each.log_softmax(1)).sum() / violations.abs().sum().clamp(min=1))
    return torch.stack(terms).mean()
