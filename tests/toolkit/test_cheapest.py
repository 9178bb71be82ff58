"""The least attack on a network, against a linear model's closed form."""

import numpy as np
import pytest
import torch
from torch import nn

from sparring import UsageError, evaluate

DUALS = {"linf": 1, "l2": 2}


def linear_case(classes, count=40):
    model = nn.Linear(20, classes)
    with torch.no_grad():
        model.weight *= torch.linspace(0.5, 2, classes)[:, None]  # So the runner-up is often not the nearest class.
    x = torch.rand(count, 20)
    y = model(x).argmax(1)
    y[:3] = (y[:3] + 1) % classes
    return model, x, y


@torch.no_grad()
def distances(model, x, y, norm):
    """To the nearest other class; 0 for an example that is wrong."""
    logits = model(x).double()
    gaps = logits.gather(1, y[:, None]) - logits
    slopes = (model.weight[y][:, None] - model.weight).double().norm(DUALS[norm], dim=2)
    return (gaps / slopes).nan_to_num(torch.inf).amin(1).clamp(min=0).numpy()


class Masked(nn.Module):
    """The same answers, and no gradient."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return self.model(x.detach())


@pytest.mark.parametrize("classes", [2, 7])
@pytest.mark.parametrize("norm", DUALS)
def test_a_linear_models_cheapest_evasions_are_its_distances_to_the_boundary(norm, classes):
    model, x, y = linear_case(classes)
    exact = distances(model, x, y, norm)
    eps = np.median(exact).item() / 2.7
    result = evaluate(model, x, y, eps=eps, norm=norm, cheapest=True, batch_size=32)
    assert 0 < (exact > 4 * eps).sum() < (exact > eps).sum() < 37
    np.testing.assert_allclose(result.evidence.cheapest, np.where(exact <= 4 * eps, exact, np.nan), 2e-3, 1e-3 * eps)
    assert (result.evidence.cheapest <= eps).tolist() == (~result.robust).tolist()
    assert result.evidence.proved_below.isna().all()
    assert [point["robust_accuracy"] for point in result.curve] == [
        (exact > point["eps"]).mean() for point in result.curve
    ]
    assert result.curve[-1]["eps"] == 4 * eps
    assert result.cheapest["median"] == pytest.approx(np.median(exact[3:]), rel=2e-3)

    broken = (result.evidence.verdict == "broken").to_numpy()
    sizes = (result.adversarial - x).norm(float(norm[1:]), dim=1)
    np.testing.assert_allclose(sizes[broken], result.evidence.cheapest[broken], rtol=1e-5)
    assert (model(result.adversarial).argmax(1) != y)[broken].all()


def test_bounds_make_an_evasion_dearer_as_a_linear_programme_says():
    from scipy.optimize import linprog

    model, x, _ = linear_case(2, count=8)
    x = (1.6 * x - 0.3).clamp(0, 1)
    y = model(x).argmax(1)
    found = evaluate(model, x, y, eps=0.2, bounds=(0, 1), cheapest=True).evidence.cheapest
    for row, label in enumerate(y.tolist()):
        logits = model(x[row]).detach().numpy()
        towards = (model.weight[1 - label] - model.weight[label]).detach().numpy()
        within = np.column_stack([np.vstack([np.eye(20), -np.eye(20)]), -np.ones(40)])
        least = linprog(
            np.eye(21)[20],
            np.vstack([within, np.append(-towards, 0)]),
            np.append(np.zeros(40), logits[1 - label] - logits[label]),
            bounds=[*((-value, 1 - value) for value in x[row].tolist()), (0, None)],
        )
        assert found[row] == pytest.approx(least.fun, rel=3e-3)


def test_an_evasion_that_a_weak_attack_missed_lowers_the_figure():
    model, x, y = linear_case(7)
    result = evaluate(model, x, y, eps=0.03, attack=lambda target: target.inputs, cheapest=True)
    assert result.robust.tolist() == (distances(model, x, y, "linf") > 0.03).tolist()
    assert result.robust_accuracy < min(result.attacks.values())


def test_hidden_gradients_leave_it_to_bisection(monkeypatch):
    monkeypatch.setattr("sparring.evaluation.attacks.QUERIES", [range(100), range(100, 300)])
    model, x, y = linear_case(2, count=5)
    exact = distances(model, x, y, "linf")
    eps = exact.max() / 3
    found = evaluate(Masked(model), x, y, eps=eps, cheapest=True).evidence.cheapest
    assert (found >= exact * (1 - 1e-5)).all()
    np.testing.assert_allclose(found, exact, rtol=0.13)


def test_proofs_close_in_from_below():
    model, x, y = linear_case(2, count=12)
    evidence = evaluate(model, x, y, eps=0.04, certify=True, cheapest=True).evidence
    exact = distances(model, x, y, "linf")
    assert (evidence.proved_below <= exact).all()
    assert (evidence.proved_below >= 0.87 * exact.clip(max=0.16)).all()


def test_a_budget_of_zero_and_a_random_model_are_refused():
    model, x, y = linear_case(2, count=4)
    with pytest.raises(UsageError, match="State a budget above 0"):
        evaluate(model, x, y, eps=0.0, cheapest=True)

    class Noisy(Masked):
        def forward(self, x):
            return self.model(x + torch.randn_like(x))

    with pytest.raises(UsageError, match="draws anew"):
        evaluate(Noisy(model), x, y, eps=0.1, attack="fgsm", cheapest=True)
