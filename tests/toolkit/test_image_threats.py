"""Patches, poses, L1 and a user's own threat, each against a closed form or an enumeration."""

import itertools

import pytest
import torch
from scipy.optimize import linprog
from torch import nn
from torchvision.transforms.v2 import InterpolationMode
from torchvision.transforms.v2.functional import affine

import sparring
from sparring import Batch, Domain, UsageError
from sparring.adversary.adapter import TensorAdapter
from sparring.core.moves import Moves
from sparring.evaluation.patches import PatchThreat
from sparring.evaluation.poses import PoseThreat
from sparring.training.movers import mover_for

SHAPE = (3, 6, 7)


def linear(shape=SHAPE, classes=3):
    return nn.Sequential(nn.Flatten(), nn.Linear(torch.Size(shape).numel(), classes)).requires_grad_(False)


def spread_out(model, count=60, shape=SHAPE):
    """Images whose margins range from nothing to large, and the model's own labels."""
    towards = model[1].weight[torch.arange(count) % len(model[1].weight)].sign().view(count, *shape)
    x = torch.lerp(torch.rand(count, *shape), (1 + towards) / 2, torch.linspace(0, 0.5, count).view(-1, 1, 1, 1))
    return x, model(x).argmax(1)


def leads_and_slopes(model, x, y):
    """Of each class over the label: [examples, classes], and [examples, classes, *shape]."""
    logits = model(x)
    weight = model[1].weight
    return logits - logits.gather(1, y[:, None]), (weight - weight[y, None]).view(len(x), -1, *x.shape[1:])


def best_patch_leads(model, x, y, side):
    leads, slopes = leads_and_slopes(model, x, y)
    gain = torch.maximum(slopes * (1 - x[:, None]), -slopes * x[:, None]).sum(2)
    best = gain.unfold(2, side, 1).unfold(3, side, 1).sum((-1, -2)).amax((2, 3))
    return (leads + best).scatter(1, y[:, None], -torch.inf).amax(1)


class Blind(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return self.model(x.detach())


def assert_splits(expected):
    assert 0.15 < expected.float().mean() < 0.85


def test_a_patch_breaks_exactly_what_it_can_in_a_linear_model():
    model = linear()
    x, y = spread_out(model)
    expected = best_patch_leads(model, x, y, 2) < 0
    result = sparring.evaluate(model, x, y, patch=2, bounds=(0, 1))
    assert_splits(expected)
    assert torch.equal(result.robust, expected)
    assert result.certified is None
    assert torch.equal(model(result.adversarial).argmax(1) == y, expected)
    for change in (result.adversarial != x).any(1)[~expected]:
        assert (change.nonzero().amax(0) - change.nonzero().amin(0)).max() < 2


def test_without_gradients_a_patch_is_still_found():
    model = linear((1, 5, 5))
    x, y = spread_out(model, 16, (1, 5, 5))
    expected = best_patch_leads(model, x, y, 1) < 0
    assert_splits(expected)
    assert torch.equal(sparring.evaluate(Blind(model), x, y, patch=1, bounds=(0, 1)).robust, expected)


def test_one_pixel_in_a_relu_network_against_every_place_and_level():
    model = nn.Sequential(nn.Flatten(), nn.Linear(25, 30), nn.ReLU(), nn.Linear(30, 4, bias=False))
    x = torch.rand(40, 1, 5, 5).round()
    with torch.no_grad():
        model[1].bias.copy_(-model[1].weight.sum(1) / 2)
        y = model(x).argmax(1)
        expected = torch.ones(40, dtype=torch.bool)
        for top, left, level in itertools.product(range(5), range(5), torch.linspace(0, 1, 21)):
            patched = x.clone()
            patched[:, 0, top, left] = level
            expected &= model(patched).argmax(1) == y
    assert_splits(expected)
    assert torch.equal(sparring.evaluate(model, x, y, patch=1, bounds=(0, 1)).robust, expected)


def by_torchvision(x, degrees, right, down):
    """On a black margin, as torchvision's own fill would darken the edge twice."""
    padded = nn.functional.pad(x, (4, 4, 4, 4))
    return affine(padded, degrees, [right, down], 1.0, [0.0], InterpolationMode.BILINEAR)[..., 4:-4, 4:-4]


@pytest.mark.parametrize(("rotate", "shift"), [(25, None), (None, 1), (4, 1)])
def test_the_worst_pose_is_that_of_torchvisions_enumeration(rotate, shift):
    model = linear()
    rows, columns = torch.meshgrid(torch.linspace(-1, 1, 6), torch.linspace(-1, 1, 7), indexing="ij")
    model[1].weight.copy_(torch.stack([rows, columns, -rows]).repeat(1, 3, 1).flatten(1))
    x = nn.functional.interpolate(torch.rand(60, 1, 2, 2) ** 4, SHAPE[1:], mode="bilinear").repeat(1, 3, 1, 1)
    y = model(x).argmax(1)
    shifts = [0] if not shift else [-1, -0.5, 0, 0.5, 1] if rotate else [-1, 0, 1]
    poses = itertools.product(range(-(rotate or 0), (rotate or 0) + 1), shifts, shifts)
    expected = torch.stack([model(by_torchvision(x, *pose)).argmax(1) == y for pose in poses]).all(0)
    result = sparring.evaluate(Blind(model), x, y, rotate=rotate, shift=shift, bounds=(0, 1))
    assert_splits(expected)
    assert torch.equal(result.robust, expected)
    assert set(result.evidence["verdict"]) == {"broken", "unknown"}
    assert "proves nothing" in next(warning.message for warning in result.warnings if warning.code == "grid")


def allowed(kind, moves, x, candidates):
    labels = torch.zeros(len(candidates), dtype=torch.long)
    threat = kind.of(TensorAdapter(nn.Identity(), (0, 1)), moves)
    before = Batch({"x": x.expand(len(candidates), -1, -1, -1)}, labels)
    return threat.allows(before, Batch({"x": torch.cat(candidates)}, labels)).tolist()


def test_a_threat_knows_its_images_from_the_pixels_alone():
    x = torch.rand(1, *SHAPE)
    within = by_torchvision(x, -7, 1, 0)
    retouched = within.clone()
    retouched[0, 0, 3, 3] += 0.01
    beyond = [by_torchvision(x, 11, 0, 0), by_torchvision(x, 0, 0, 2), retouched, x * torch.nan]
    assert allowed(PoseThreat, Moves(rotate=10, shift=1), x, [x, within, *beyond]) == [True] * 2 + [False] * 4

    def painted(value, *pixels):
        image = x.clone()
        for top, left in pixels:
            image[0, 1, top, left] = value
        return image

    candidates = [
        painted(1, (4, 5), (5, 6)),
        painted(1, (0, 0), (0, 2)),
        painted(1.1, (0, 0)),
        painted(torch.nan, (0, 0)),
    ]
    assert allowed(PatchThreat, Moves(patch=2), x, candidates) == [True, False, False, False]


def test_l1_breaks_exactly_what_a_linear_programme_does():
    model = linear()
    x, y = spread_out(model, 24)
    leads, slopes = leads_and_slopes(model, x, y)
    expected = torch.ones(len(x), dtype=torch.bool)
    for row, rival in itertools.product(range(len(x)), range(3)):
        slope = slopes[row, rival].flatten()
        room = torch.where(slope > 0, 1 - x[row].flatten(), x[row].flatten())
        best = linprog(-slope.abs(), torch.ones(1, len(slope)), [6.0], bounds=[(0, most) for most in room.tolist()])
        expected[row] &= rival == y[row] or leads[row, rival] - best.fun < 0
    result = sparring.evaluate(model, x, y, eps=6.0, norm="l1", bounds=(0, 1))
    assert_splits(expected)
    assert torch.equal(result.robust, expected)
    assert (result.adversarial - x).abs().sum((1, 2, 3)).max() <= 6.0001


def test_the_l1_projection_is_the_nearest_allowed_point():
    """p is the projection of z exactly if (z − p) · (q − p) ≤ 0 for every allowed q."""
    x = torch.rand(8, 30)
    eps = torch.linspace(0, 14, 8)
    far = torch.randn(8, 30)
    near = Domain(x, lower=0.0, upper=1.0).ball(eps, "l1").project(far)
    assert (near.abs().sum(1) <= eps * (1 + 1e-6)).all()
    assert ((x + near - 0.5).abs() <= 0.5 + 1e-6).all()
    for origin, radius, away, point in zip(x, eps, far - near, near, strict=True):
        room = torch.where(away > 0, 1 - origin, origin)
        best = linprog(-away.abs(), torch.ones(1, 30), [radius], bounds=[(0, most) for most in room.tolist()])
        assert -best.fun <= away @ point + 2e-3


def test_the_training_patch_is_the_worst_one_for_a_linear_loss():
    model = linear(classes=2)
    x, y = spread_out(model, 20)

    def lead(delta):
        return leads_and_slopes(model, x + delta, y)[0].sum(1)

    delta = mover_for(Moves(patch=3), steps=2)(lead, Domain(x, lower=0.0, upper=1.0))
    torch.testing.assert_close(lead(delta), best_patch_leads(model, x, y, 3))


@pytest.mark.parametrize("method", ["at", "a3t"])
def test_a_users_loop_trains_on_the_worst_shift_for_the_label_or_for_the_prediction(method):
    model = linear(classes=2)
    x, predicted = spread_out(model, 12)
    y = 1 - predicted
    criterion = sparring.AdversarialLoss(model, method=method, shift=1, bounds=(0, 1), precision="fp32")
    criterion.attack = mover_for(Moves(shift=1), steps=150)  # So many draws meet all nine shifts.
    logits = torch.stack([model(by_torchvision(x, 0, *pose)) for pose in itertools.product((-1, 0, 1), repeat=2)])
    aim = y if method == "at" else predicted
    worst = logits.log_softmax(2)[:, range(12), aim].argmin(0)
    torch.testing.assert_close(criterion(x, y), nn.functional.cross_entropy(logits[worst, range(12)], y))


def is_dimmed(clean, candidates):
    return ((candidates <= clean) & (candidates >= clean / 2)).flatten(1).all(1)


def test_a_threat_of_the_users_own_judges_their_attack():
    model = linear()
    x, y = spread_out(model)
    model[1].bias.add_(torch.tensor([1.0, 0.0, -1.0]))
    y = model(x).argmax(1)

    def dim(target):
        yield target.inputs * 0.5
        yield 1 - target.inputs

    result = sparring.evaluate(model, x, y, threat=is_dimmed, attack=dim, bounds=(0, 1))
    expected = model(x * 0.5).argmax(1) == y
    assert not expected.all()
    assert torch.equal(result.robust, expected)
    assert "invalid-candidates" in [warning.code for warning in result.warnings]
    assert "your own threat" in str(result)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give eps, or for images patch"),
        ({"patch": 2, "eps": 0.1}, "eps cannot be combined with patch"),
        ({"patch": 2, "rotate": 5}, "patch cannot be combined with rotate"),
        ({"shift": 1, "norm": "l2"}, "l2 cannot be combined with shift"),
        ({"rotate": 5, "certify": True}, "certify proves nothing about rotate"),
        ({"eps": 1, "norm": "l1", "certify": True}, "certify proves nothing in the norm l1"),
        ({"patch": 2, "smooth": 0.25}, "smooth .* cannot be combined with patch"),
        ({"patch": 2, "attack": "pgd"}, "'pgd' cannot be combined with patch"),
        ({"patch": 2, "bounds": None}, "needs them"),
        ({"patch": 6}, "too large"),
        ({"patch": 1.5}, "whole pixels"),
        ({"rotate": -5}, "0 or more"),
        ({"threat": is_dimmed}, "attack of your own"),
        ({"threat": lambda clean, candidates: True, "attack": lambda target: target.inputs}, "True or False for each"),
    ],
)
def test_what_does_not_go_together_is_refused_by_name(options, message):
    model = linear()
    with pytest.raises(UsageError, match=message):
        sparring.evaluate(model, *spread_out(model, 4), **{"bounds": (0, 1)} | options)


def test_a_method_that_steps_in_a_ball_is_refused_for_a_patch():
    with pytest.raises(UsageError, match=r"n-fgsm .* cannot be combined with patch"):
        sparring.AdversarialLoss(linear(), method="n-fgsm", patch=2, bounds=(0, 1))
