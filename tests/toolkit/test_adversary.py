"""The adversary, against closed forms and a general solver."""

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from torch import nn
from torch.nn.functional import cross_entropy

from sparring import FGSM, PGD, Domain, UsageError

NORMS = ["linf", "l2"]


def size(delta, norm):
    return delta.flatten(1).norm(p=torch.inf if norm == "linf" else 2, dim=1)


def problem(seed):
    torch.manual_seed(seed)
    x, weights, eps = torch.rand(6, 8), torch.randn(6, 8), torch.tensor([0.0, 0.01, 0.1, 0.3, 0.6, 2.0])
    return x, weights, eps, torch.rand(6, 8) < 0.75, 0.5 + torch.rand(8)


@pytest.mark.parametrize("seed", range(3))
def test_linf_reaches_the_corner_of_a_linear_loss(seed):
    x, weights, eps, mask, scale = problem(seed)
    delta = PGD(eps)(lambda d: (weights * d).sum(1), Domain(x, mask=mask, lower=0.0, upper=1.0, scale=scale))
    torch.testing.assert_close(x + delta, (x + eps[:, None] * scale * weights.sign() * mask).clamp(0, 1))


@pytest.mark.parametrize("seed", range(3))
def test_l2_follows_the_masked_weights(seed):
    x, weights, eps, mask, _ = problem(seed)
    delta = PGD(eps, norm="l2", start="zero")(lambda d: (weights * d).sum(1), Domain(x, mask=mask))
    torch.testing.assert_close(delta, eps[:, None] * nn.functional.normalize(weights * mask))


@pytest.mark.parametrize("seed", range(3))
def test_l2_within_bounds_reaches_the_solvers_optimum(seed):
    x, weights, eps, mask, scale = problem(seed)
    domain = Domain(x, mask=mask, lower=0.0, upper=1.0, scale=scale)
    delta = PGD(eps, norm="l2", steps=40, step_size=eps / 2)(lambda d: (weights * d).sum(1), domain)
    for row in range(1, len(x)):
        w, radius, units = weights[row].double().numpy(), float(eps[row]), scale.double().numpy()
        best = minimize(
            lambda d, w=w: -w @ d,
            np.zeros(8),
            bounds=list(zip((-x * mask)[row].tolist(), ((1 - x) * mask)[row].tolist(), strict=True)),
            constraints={"type": "ineq", "fun": lambda d, r=radius, u=units: 1 - ((d / u / r) ** 2).sum()},
            tol=1e-10,
        )
        assert float(weights[row] @ delta[row]) == pytest.approx(-best.fun, rel=1e-3)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("start", ["gaussian", "uniform"])
def test_no_budget_gives_the_input_bit_for_bit(norm, start):
    x = torch.rand(4, 3, 5, 5)
    attack = PGD(0.0, norm=norm, start=start, sigma=0.1, step_size=0.1)
    assert torch.equal(x + attack(lambda d: (x + d).square().sum((1, 2, 3)), Domain(x, lower=0.0, upper=1.0)), x)


@pytest.mark.parametrize(
    ("norm", "eps", "side", "steps"),
    [("linf", 0.3, 8, 1), ("linf", 0.3, 8, 50), ("l2", 0.5, 8, 5), ("l2", 0.5, 224, 5)],
)
def test_the_budget_is_in_plain_units_and_is_used(norm, eps, side, steps):
    x = torch.rand(2, 3, side, side)
    attack = PGD(eps, norm=norm, steps=steps, step_size=0.3, start="uniform")
    delta = attack(lambda d: (5 * (x + d)).sin().sum((1, 2, 3)), Domain(x, lower=0.0, upper=1.0))
    assert (size(delta, norm) <= eps * (1 + 1e-05)).all()
    assert (size(delta, norm) > 0.9 * eps).all()
    assert (x + delta).min() >= 0
    assert (x + delta).max() <= 1


@pytest.mark.parametrize("norm", NORMS)
def test_every_point_tried_is_inside_the_domain(norm):
    for seed in range(10):
        x, weights, eps, mask, scale = problem(seed)
        tried = []

        def loss(delta, tried=tried, weights=weights):
            tried.append(delta.detach())
            return (weights * delta).cos().sum(1)

        start = ["gaussian", "uniform"][seed % 2]
        PGD(eps, norm=norm, start=start, sigma=1.0, steps=3)(
            loss, Domain(x, mask=mask, lower=0.2, upper=0.8, scale=scale)
        )
        for delta in tried:
            assert not delta[~mask].any()
            assert (size(delta / scale, norm) <= eps * (1 + 1e-05)).all()
            assert (x + delta >= x.clamp(max=0.2) - 1e-06).all()
            assert (x + delta <= x.clamp(min=0.8) + 1e-06).all()


@pytest.mark.parametrize(("slope", "length"), [(0.0, 0.0), (1e-30, 0.5), (1e30, 0.5)])
def test_l2_copes_with_zero_tiny_and_huge_gradients(slope, length):
    delta = PGD(0.5, norm="l2", start="zero")(lambda d: slope * d.sum(1), Domain(torch.zeros(2, 4), lower=-1.0))
    torch.testing.assert_close(size(delta, "l2"), torch.full((2,), length))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_result_is_the_same_with_autograd_switched_off(mode):
    model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3))

    def attack():
        torch.manual_seed(1)
        x, y = torch.rand(5, 4), torch.randint(3, (5,))
        return PGD(0.1)(lambda d: cross_entropy(model(x + d), y, reduction="none"), Domain(x, lower=0.0, upper=1.0))

    with mode():
        inside = attack()
    assert torch.equal(inside, attack())


def test_delta_is_float32_whatever_the_input_is():
    x = torch.full((1, 2), 0.75, dtype=torch.bfloat16)
    assert FGSM(0.001)(lambda d: (x + d).sum(1), Domain(x)).tolist() == [[pytest.approx(0.001)] * 2]


def test_keep_chooses_between_the_last_and_the_worst_iterate():
    def found(keep):  # The steps visit 0, 0.3 and 0.6.
        attack = PGD(1.0, steps=2, step_size=0.3, start="zero", keep=keep)
        return attack(lambda d: -(d - 0.35).square().sum(1), Domain(torch.zeros(1, 1))).item()

    assert (found("last"), found("worst")) == pytest.approx((0.6, 0.3))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"eps": -1}, "eps must"),
        ({"eps": float("nan")}, "eps must"),
        ({"eps": "8/255"}, "eps must"),
        ({"eps": 1, "steps": 0}, "one step"),
        ({"eps": 1, "norm": "l0"}, "linf, l2, l1"),
        ({"eps": torch.ones(3)}, "3 values for 2 examples"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(UsageError, match=message):
        PGD(**options)(lambda d: d.sum(1), Domain(torch.zeros(2, 2)))
