"""Max pooling, padding and permuted axes are copied exactly, and proved as far as an enumeration allows."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from sparring import evaluate
from sparring.proofs.crown import relaxed
from sparring.proofs.intervals import intervals
from sparring.proofs.regions import Region
from sparring.proofs.tracing import traced

STEPS = {
    "plain": nn.MaxPool2d(2),
    "overlapping": nn.MaxPool2d(3, 2, 1),
    "uneven": nn.MaxPool2d((2, 3), (2, 1), (1, 0), (2, 1), ceil_mode=True),
    "after a ReLU": nn.Sequential(nn.ReLU(), nn.MaxPool2d(3, 2, ceil_mode=True)),
    "a ReLU that is also used": lambda x: functional.max_pool2d(active := x.relu(), 3, 1, 1) + active,
    "along a line": lambda x: functional.max_pool1d(x.flatten(2), 4),
    "adaptive": nn.AdaptiveMaxPool2d((2, 7)),
    "amax": lambda x: x.amax((1, -1)),
    "padding": lambda x: functional.pad(x, (1, 0, 2, 1)),
    "reflecting": nn.ReflectionPad2d(1),
    "permuted": lambda x: x.permute(0, 2, 3, 1).transpose(1, -1) @ torch.arange(15.0).view(5, 3),
}


@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize("name", STEPS)
@torch.no_grad()
def test_the_copy_is_exact_and_its_bounds_hold(name, norm):
    first = nn.Conv2d(1, 2, 2)

    def model(x):
        return STEPS[name](first(x)).flatten(1)

    x = torch.randn(3, 1, 6, 5)
    network = traced(first, x, lambda delta: model(x + delta))
    torch.testing.assert_close(network.logits(x), model(x))

    reach = torch.full_like(x, 0.3)
    region = Region(origin=x, down=reach, up=reach, axes=reach if norm == "l2" else None)
    moves = torch.randn(300, *x.shape)
    moves = moves.sign() if norm == "linf" else moves / moves.flatten(2).norm(dim=2).view(300, 3, 1, 1, 1)
    outputs = model((x + 0.3 * moves).flatten(0, 1)).view(300, 3, -1)
    last = intervals(network, region)[-1]
    assert (last.low <= outputs + 1e-5).all()
    assert (last.high >= outputs - 1e-5).all()
    functions = torch.randn(3, 4, network.classes)
    least = torch.einsum("efc,mec->mef", functions, outputs).amin(0)
    assert (relaxed(network, region, 3).minimum(network.top, functions) <= least).all()


@pytest.mark.parametrize("seed", range(3))
def test_proofs_with_max_pooling_are_those_of_an_enumeration(seed):
    torch.manual_seed(seed)
    layers = [nn.Linear(2, 12), nn.Unflatten(1, (2, 6)), nn.MaxPool1d(3), nn.Flatten(), nn.Linear(4, 2)]
    model = nn.Sequential(*layers)
    x = torch.randn(20, 2)
    with torch.no_grad():
        model[-1].bias -= model(x).median(0).values + torch.tensor([0.0, 0.01])
        y = model(x).argmax(1)
        grid = torch.cartesian_prod(*[torch.linspace(-0.4, 0.4, 81)] * 2)
        logits = model((x[:, None] + grid).flatten(0, 1)).view(len(x), -1, 2)
    leads = ((logits[..., 1] - logits[..., 0]) * (2 * y[:, None] - 1)).amin(1)
    result = evaluate(model, x, y, eps=0.4, certify=True)
    assert not result.certified[leads <= 0].any()
    assert result.certified[leads > 0.01].all()
    assert (leads > 0.01).any()
