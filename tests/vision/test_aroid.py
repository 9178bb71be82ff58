"""AROID's objectives and its update, then AROID and AROID-T as runs."""

import copy
import itertools
import math
from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

import sparring
from sparring_vision import Aroid, PolicyNetwork, VisionSettings, build_model
from sparring_vision.aroid.policy import diversity, reinforce
from sparring_vision.augment import space

CPU = torch.device("cpu")


def test_diversity_has_the_reference_values():
    lopsided = {"flip": torch.tensor([[0.3, 0.7]]).log()}
    assert diversity(lopsided, (0.9, 4.0)).item() == pytest.approx(1.2040, abs=1e-4)
    assert diversity(lopsided, (0.9, 1.3)).item() == pytest.approx(0.4236, abs=1e-4)
    zeros = {head: torch.zeros(3, size) for head, size in space.HEADS.items()}
    assert [diversity({head: zeros[head]}, (0.9, 4.0)) for head in zeros] == pytest.approx([0, 0, math.log(108), 0])
    assert diversity(zeros, (0.9, 4.0)).item() == pytest.approx(1.1705, abs=1e-4)
    assert diversity({head: space.uniform_logits(head, CPU)[None] for head in zeros}, (0.9, 4.0)) == 0


def test_the_sampled_gradient_is_the_exact_one_less_the_baselines_share():
    trajectories, images = 4, 200_000
    first, second, rewards = torch.randn(2, requires_grad=True), torch.randn(3, requires_grad=True), torch.randn(2, 3)
    expected = sum(
        first.softmax(0)[a] * second.softmax(0)[b] * rewards[a, b] for a, b in itertools.product(range(2), range(3))
    )
    logits = {"a": first.expand(images, -1), "b": second.expand(images, -1)}
    options = {head: space.draw(each.detach().expand(trajectories, -1, -1)) for head, each in logits.items()}
    sampled = reinforce(logits, options, rewards[options["a"], options["b"]])
    ours, exact = (torch.cat(torch.autograd.grad(value, [first, second])) for value in (sampled, expected))
    torch.testing.assert_close(ours, exact * (trajectories - 1) / trajectories, atol=0.015 * exact.abs().max(), rtol=0)


class TwoKinds(nn.Module):
    """A policy with one set of logits for dark images, and one for bright ones."""

    def __init__(self):
        super().__init__()
        self.table = nn.Parameter(torch.cat([space.uniform_logits(head, CPU) for head in space.HEADS]).repeat(2, 1))

    def forward(self, images):
        logits = self.table[(images.mean((1, 2, 3)) > 0.5).long()]
        return dict(zip(space.HEADS, logits.split(list(space.HEADS.values()), 1), strict=True))


@pytest.mark.parametrize("beta", [0.0, 0.8])
def test_a_planted_reward_is_learned_for_each_kind_of_image(beta, monkeypatch):
    images, drawn = torch.tensor([0.2, 0.8]).repeat(8).view(16, 1, 1, 1).expand(-1, 1, 4, 4), {}
    monkeypatch.setattr(space, "apply", lambda images, options: drawn.update(options) or images)

    class Planted(Aroid):
        def hardness(self, images, augmented, labels):
            wanted = torch.tensor([1, 2]).repeat(8)  # Autocontrast for dark images, equalize for bright ones.
            reward = 0.2 * (drawn["color"].view(self.trajectories, -1) == wanted)
            return reward, torch.zeros_like(reward)

    settings = {"affinity_model": None, "affinity_weight": 0, "diversity_weight": beta, "lr": 0.2 if beta else 2.0}
    aroid = Planted(nn.Linear(1, 1), policy=TwoKinds(), eps=0.1, **settings)
    chances = []
    for _ in range(400):
        aroid.update(images, torch.zeros(16).long())
        chances.append(aroid.policy(images[:2])["color"].softmax(1).detach())
    chance = torch.stack(chances[-100:]).mean(0)
    assert chance.argmax(1).tolist() == [1, 2]
    if beta == 0:
        assert chance.amax(1).min() > 0.97
    else:
        kinds = torch.zeros(2, 14).index_add_(1, space.option_kinds(CPU), chance) * 14
        assert kinds.min() > 0.8 and 1.2 < kinds.amax(1).min() <= kinds.max() < 4


def test_vulnerability_and_affinity_follow_their_definitions():
    target, clean = (nn.Sequential(nn.Flatten(), nn.Linear(16, 2)) for _ in range(2))
    images, augmented, labels = (
        0.2 + 0.6 * torch.rand(5, 1, 4, 4),
        0.2 + 0.6 * torch.rand(3, 5, 1, 4, 4),
        torch.randint(2, (5,)),
    )
    aroid = Aroid(target, policy=TwoKinds(), affinity_model=clean, eps=0.2)
    vulnerability, affinity = aroid.hardness(images, augmented, labels)
    away = ((1 - 2 * labels[:, None]) * target[1].weight.diff(dim=0).sign()).view(5, 1, 4, 4)

    def loss(model, x):
        return cross_entropy(model(x), labels, reduction="none")

    torch.testing.assert_close(
        vulnerability, torch.stack([loss(target, x + 0.1 * away) - loss(target, x) for x in augmented])
    )
    torch.testing.assert_close(affinity, torch.stack([loss(clean, x) - loss(clean, images) for x in augmented]))
    aroid.clamp_affinity, aroid.vulnerability_weight = True, 0
    torch.testing.assert_close(aroid.hardness(images, augmented, labels), (0 * vulnerability, affinity.relu()))


@pytest.mark.parametrize("backbone", ["small-cnn", "preact-resnet18", "test_vit"])
def test_an_update_changes_the_policy_and_nothing_else(backbone):
    models = nn.ModuleList(build_model("small-cnn", classes=3, shape=(1, 12, 12)) for _ in range(2))
    policy = PolicyNetwork(backbone, shape=(1, 12, 12), flip=False)
    before, policy_before = copy.deepcopy(models.state_dict()), [weight.clone() for weight in policy.parameters()]
    aroid = Aroid(models[0], policy=policy, affinity_model=models[1], eps=0.1, trajectories=2)
    figures = aroid.update(torch.rand(4, 1, 12, 12), torch.randint(3, (4,)))
    torch.testing.assert_close(models.state_dict(), before, rtol=0, atol=0)
    assert all(module.training for module in models.modules()) and all(
        weight.grad is None for weight in models.parameters()
    )
    assert figures["vulnerability"] > 0 and not all(map(torch.equal, policy.parameters(), policy_before))
    assert aroid(torch.randint(256, (2, 1, 12, 12)).byte()).dtype == torch.uint8 and "flip" not in policy.heads


def test_aroid_as_a_run_its_affinity_model_reused_and_its_policies_replayed(tmp_path, monkeypatch):
    settings = VisionSettings(
        data="digits", model="small-cnn", augment="aroid", eps=0.1, steps=1, epochs=3, train_size=140, test_size=10,
        attack="fgsm", curve=False, aroid_trajectories=2, aroid_affinity_weight=(0.4, 0.2), out=tmp_path / "learned",
    )  # fmt: skip
    weights, update = [], Aroid.update
    monkeypatch.setattr(
        Aroid, "update", lambda self, *batch: weights.append(self.affinity_weight) or update(self, *batch)
    )
    learned = sparring.train(settings)
    assert weights == [0.4, 0.2] and [line["affinity"] is None for line in learned.history] == [True, False, False]
    assert len(list(learned.folder.glob("policies/epoch-*"))) == 3
    assert (learned.folder / "report.html").read_text().count("AROID&#39;s policy") >= 2

    reused = sparring.train(replace(settings, out=tmp_path / "reused", aroid_affinity_model=str(learned.folder)))
    assert (
        not (reused.folder / "affinity").exists() and reused.history[-1]["affinity"] == learned.history[-1]["affinity"]
    )

    replay = replace(settings, out=tmp_path / "replayed", aroid_policies=str(learned.folder))
    replayed = sparring.train(replay)
    last = sparring.storage.tensors.load_state(replayed.folder / "checkpoint/state.safetensors")["loop"]["augmenter"][
        "policy"
    ]
    torch.testing.assert_close(
        last, sparring.storage.tensors.load_state(learned.folder / "policies/epoch-0003.safetensors")
    )
    assert len(weights) == 4 and "vulnerability" not in replayed.history[-1]
    with pytest.raises(sparring.UsageError, match="give --epochs 3"):
        sparring.train(replace(replay, epochs=4, out=tmp_path / "longer"))
    card = learned.folder / "policies/policy.json"
    card.write_text(card.read_text().replace("8", "16"))
    with pytest.raises(sparring.UsageError, match="image size"):
        sparring.train(replace(replay, out=tmp_path / "larger"))
    assert not (tmp_path / "longer").exists()
