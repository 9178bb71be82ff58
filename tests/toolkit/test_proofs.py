"""Proofs for networks, against exact answers: a closed form, an integer programme, and dense grids."""

import itertools

import numpy as np
import pytest
import torch
from scipy.optimize import Bounds, LinearConstraint, milp
from torch import nn

from sparring import IBP, PGD, AdversarialLoss, UsageError, evaluate
from sparring.proofs.condensed_bounds import CondensedBounds, Tuning
from sparring.proofs.condensing import condensed
from sparring.proofs.crown import relaxed
from sparring.proofs.intervals import least_leads
from sparring.proofs.one_example import proved_within
from sparring.proofs.planes import Planes
from sparring.proofs.regions import Region
from sparring.proofs.splitting import Cases
from sparring.proofs.tracing import traced
from sparring_vision import build_model


def mlp(*sizes):
    layers = [layer for pair in itertools.pairwise(sizes) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


@torch.no_grad()
def layers_of(model, x):
    return traced(model, x, lambda delta: model(x + delta))


def exact_lead(model, x, eps, label, rival):
    """Tjeng et al.'s integer programme. Its variables are the input, then each layer's outputs and switches."""
    *hidden, last = [(m.weight.detach().double().numpy(), m.bias.detach().double().numpy()) for m in model[::2]]
    size = len(x) + 2 * sum(len(bias) for _, bias in hidden)
    low, high, whole, unit = np.zeros(size), np.full(size, 50.0), np.zeros(size), np.eye(size)
    low[: len(x)], high[: len(x)] = x - eps, x + eps
    previous, at, rules = unit[: len(x)], len(x), []
    for weight, bias in hidden:
        out, switch = unit[at : at + len(bias)], unit[at + len(bias) : at + 2 * len(bias)]
        whole[switch.argmax(1)], high[switch.argmax(1)] = 1, 1
        gap = out - weight @ previous
        rules += [LinearConstraint(gap, lb=bias), LinearConstraint(gap + 20 * switch, ub=bias + 20)]
        rules.append(LinearConstraint(out - 20 * switch, ub=0))
        previous, at = out, at + 2 * len(bias)
    costs = (last[0][label] - last[0][rival]) @ previous
    found = milp(costs, constraints=rules, integrality=whole, bounds=Bounds(low, high), options={"mip_rel_gap": 0})
    return found.fun + last[1][label] - last[1][rival]


@pytest.mark.parametrize("seed", range(4))
def test_proofs_agree_with_an_integer_programme(seed):
    torch.manual_seed(seed)
    model, x, eps = mlp(4, 8, 6, 3), torch.randn(12, 4), 0.4
    with torch.no_grad():
        model[0].weight *= 2
        model[-1].bias -= model(x).mean(0)
    y = model(x).argmax(1)
    result = evaluate(model, x, y, eps=eps, certify=True, certify_seconds=3)
    leads = torch.tensor(
        [
            min(exact_lead(model, row.double().numpy(), eps, label, rival) for rival in range(3) if rival != label)
            for row, label in zip(x, y.tolist(), strict=True)
        ]
    )
    assert not (result.certified & (leads <= 0)).any()
    assert result.certified[leads > 0.005].all()
    assert 0 < result.certified.sum() < len(x)


def sparse_network(seed, zeros):
    """With most weights 0, as a convolution's are."""
    torch.manual_seed(seed)
    model = mlp(30, 12, 8, 2)
    with torch.no_grad():
        for layer in model[:-1:2]:
            layer.weight *= 3 * (torch.rand_like(layer.weight) >= zeros)
    return model


@pytest.mark.parametrize("zeros", [0.0, 0.85])
@pytest.mark.parametrize("seed", range(4))
@torch.no_grad()
def test_one_example_is_proved_just_below_its_exact_lead_and_never_above(seed, zeros):
    model = sparse_network(seed, zeros)
    x = torch.randn(1, 30)
    eps = 0.3 if zeros else 0.1
    least = exact_lead(model, x[0].double().numpy(), eps, 0, 1)
    network = layers_of(model, x)
    region = Region(origin=x, down=torch.full_like(x, eps), up=torch.full_like(x, eps))
    leads = network.leads(torch.tensor([0]))
    assert proved_within(20, network, region, leads, torch.tensor([[0.01 - least]]).float())
    assert not proved_within(0.3, network, region, leads, torch.tensor([[-1e-4 - least]]).float())


@torch.no_grad()
def test_a_plane_closes_the_gap_that_a_chord_leaves():
    """x₁ − x₂ − ReLU(x₁ + x₂) is least at (−1, 1), where it is −2. There the chord is 1 above the ReLU."""
    model = mlp(2, 2, 1)
    model[0].weight.copy_(torch.tensor([[1.0, 1.0], [1.0, -1.0]]))
    model[0].bias.copy_(torch.tensor([0.0, 5.0]))
    model[2].weight.copy_(torch.tensor([[-1.0, 1.0]]))
    model[2].bias.fill_(-5.0)
    x = torch.zeros(1, 2)
    small = condensed(relaxed(layers_of(model, x), Region(origin=x, down=x + 1, up=x + 1)))

    def bound_with(planes):
        bound = CondensedBounds(small, planes, Tuning(steps=100, rate=0.3, plane_rate=0.1))
        claim = Cases.whole(torch.tensor([0]), torch.ones(1, 1), torch.zeros(1), bound.first_choices(1))
        return float(bound(claim, are_whole=True).bounds)

    assert bound_with([]) == pytest.approx(-3, abs=1e-3)
    assert -2.03 < bound_with([Planes(small, small.stages[0])]) <= -2


@pytest.mark.parametrize(("norm", "dual"), [("linf", 1), ("l2", 2)])
def test_a_linear_model_is_proved_exactly(norm, dual):
    model, x = nn.Linear(6, 2), torch.randn(300, 6)
    y, logits = model(x).argmax(1), model(x).detach()
    lead = (logits[:, 0] - logits[:, 1]).abs() - 0.2 * (model.weight[0] - model.weight[1]).detach().norm(dual)
    result = evaluate(model, x, y, eps=0.2, norm=norm, certify=True)
    clear = lead.abs() > 1e-3
    assert torch.equal(result.certified[clear], lead[clear] > 0)
    assert result.certified_accuracy == int(result.certified.sum()) / 300


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.norm = nn.Conv2d(1, 4, 3, padding="same"), nn.BatchNorm2d(4)
        self.inner, self.down = nn.Conv2d(4, 4, 3, padding=2, dilation=2, groups=2), nn.Conv2d(4, 3, 3, 2)
        self.head, self.drop = nn.Linear(3, 3), nn.Dropout()
        self.norm.running_mean.normal_(), self.norm.running_var.uniform_(0.5, 2), self.norm.weight.data.normal_()

    def forward(self, x):
        x = torch.relu(self.norm(self.stem((1 - x) / 0.3)))
        out = self.inner(x)
        out += x
        pooled = nn.functional.avg_pool2d(nn.functional.relu(out, inplace=True), 3, 1, 1)
        return self.head(self.drop(self.down(pooled).relu().mean((2, 3)).view(x.size(0), -1)))


@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize("make", [Residual, lambda: build_model("small-cnn", classes=3, shape=(1, 6, 6))])
def test_no_attack_goes_below_a_bound(make, norm):
    model, x, eps = make().eval(), torch.rand(3, 1, 6, 6), 0.05 if norm == "linf" else 0.2
    network, reach = layers_of(model, x), torch.full_like(x, eps)
    assert torch.allclose(network.logits(x), model(x), atol=1e-5)
    region = Region(origin=x, down=reach, up=reach, axes=reach if norm == "l2" else None)
    leads, delta, found = torch.randn(3, 1, 3), torch.zeros_like(x), []
    for _ in range(30):
        value = (leads[:, 0] * model(x + delta.requires_grad_())).sum(1)
        (slope,) = torch.autograd.grad(value.sum(), delta)
        step = (
            slope.sign() if norm == "linf" else slope / slope.flatten(1).norm(dim=1).view(-1, 1, 1, 1).clamp(min=1e-12)
        )
        delta = delta.detach() - eps / 4 * step
        delta = delta.clamp(-eps, eps) if norm == "linf" else delta.renorm(2, 0, eps)
        found.append(value.detach())
    least = torch.stack(found).amin(0)
    with torch.no_grad():
        loose = least_leads(network, region, leads)[:, 0]
        plain, tuned = (relaxed(network, region, steps).minimum(network.top, leads)[:, 0] for steps in (0, 4))
    assert (torch.stack([loose, plain, tuned]) <= least).all()
    assert (least - tuned).sum() < 0.5 * (least - loose).sum()


@pytest.mark.parametrize("ending", [nn.Softmax(1), nn.LogSoftmax(1), nn.Sigmoid(), nn.Flatten(0)])
def test_probabilities_and_single_outputs_are_proved_as_their_logits_are(ending):
    single, x = isinstance(ending, nn.Sigmoid | nn.Flatten), torch.randn(60, 2)
    model = mlp(2, 8, 1 if single else 2)
    with torch.no_grad():
        model[-1].bias -= model(x).median(0).values
        grid = torch.cartesian_prod(*[torch.linspace(-0.2, 0.2, 41)] * 2)
        logits = model(x[:, None] + torch.cat([0 * grid[:1], grid]))
    decisions = (logits[..., 0] > 0).long() if single else logits.argmax(2)
    steady = (decisions == decisions[:, :1]).all(1)
    result = evaluate(nn.Sequential(model, ending), x, decisions[:, 0], eps=0.2, certify=True)
    assert not (result.certified & ~steady).any()
    assert result.certified.sum() >= steady.sum() - 1 > 10


class Branching(nn.Linear):
    def forward(self, x):
        return super().forward(x) * (-1 if x.sum() > 1e9 else 1)


@pytest.mark.parametrize(
    ("model", "named"),
    [
        (nn.Sequential(nn.Linear(4, 4), nn.GELU(), nn.Linear(4, 2)), r"layer 1 \(GELU\)"),
        (nn.Sequential(nn.Unflatten(1, (1, 4)), nn.LPPool1d(2, 2), nn.Flatten()), "LPPool1d"),
        (nn.Sequential(nn.Linear(4, 4), nn.Softmax(1), nn.Linear(4, 2)), "Linear"),
        (nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4)), "LayerNorm"),
        (Branching(4, 2), "Branching uses sum"),
    ],
)
def test_another_layer_is_named(model, named):
    with pytest.raises(UsageError, match=named):
        evaluate(model, torch.randn(8, 4), torch.zeros(8, dtype=torch.long), eps=0.1, certify=True)


def test_nothing_is_proved_unless_asked_for():
    result = evaluate(mlp(3, 4, 2), torch.randn(8, 3), torch.zeros(8, dtype=torch.long), eps=0.1)
    assert result.certified is None
    assert result.certified_accuracy is None


def test_ibp_is_the_loss_at_the_worst_logits_of_plain_intervals():
    model, x, y, eps = mlp(3, 5, 3), torch.randn(7, 3), torch.randint(3, (7,)), 0.3
    first, last = model[0], model[2]
    low, high = ((first(x) + sign * eps * first.weight.abs().sum(1)).relu()[:, None] for sign in (-1, 1))
    weights = last.weight - last.weight[y, None]
    worst = torch.where(weights > 0, weights * high, weights * low).sum(2) + last.bias - last.bias[y, None]
    expected = 0.25 * nn.functional.cross_entropy(model(x), y) + 0.75 * nn.functional.cross_entropy(worst, y)
    loss = AdversarialLoss(model, method=IBP(kappa=0.25), attack=PGD(eps), precision="fp32")(x, y)
    assert torch.allclose(loss, expected, atol=1e-6)
    ours, theirs = (torch.autograd.grad(value, first.weight)[0] for value in (loss, expected))
    assert torch.allclose(ours, theirs, atol=1e-6)


@pytest.mark.parametrize("outputs", [1, 3])
def test_ibp_under_autocast_gives_nearly_the_loss_of_float32(outputs):
    model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(True), nn.Flatten(), nn.Linear(16, outputs))
    x = torch.rand(8, 1, 4, 4)
    y = torch.arange(8) % 2
    exact, rounded = (
        AdversarialLoss(model, method=IBP(), attack=PGD(0.05), precision=precision)(x, y).item()
        for precision in ("fp32", "bf16")
    )
    assert rounded == pytest.approx(exact, rel=0.03)
