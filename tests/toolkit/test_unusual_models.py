"""Models that are random, have gaps in their gradient, give no scores or raise: the figures, and what is said."""

import numpy as np
import pytest
import torch
from torch import nn

from sparring import UsageError, evaluate


class Calls(nn.Module):
    def __init__(self, call):
        super().__init__()
        self.call = call

    def forward(self, x):
        return self.call(x)


def codes(result):
    return {warning.code for warning in result.warnings}


def torch_noise(x):
    return torch.randn_like(x)


def numpy_noise(x, own=np.random.default_rng(0)):  # noqa: B008
    return torch.from_numpy(own.normal(size=x.shape)).float()


@pytest.mark.parametrize(("noise", "eps"), [(torch_noise, 1e-6), (torch_noise, 0.06), (numpy_noise, 0.06)])
def test_a_random_model_gets_its_chance_of_being_right_at_the_worst_input(noise, eps):
    weights = torch.randn(8)
    x = 0.2 * torch.randn(120, 8)
    y = (x @ weights > 0).long()

    def chance(budget):
        lead = (x @ weights).abs() - budget * weights.abs().sum()
        return torch.special.ndtr(lead / (0.1 * weights.norm()))

    model = Calls(lambda x: (x + 0.1 * noise(x)) @ weights)
    result = evaluate(model, x, y, eps=eps, curve=[eps / 2], outputs="logits")
    assert result.clean_accuracy == pytest.approx(chance(0).mean().item(), abs=0.015)
    assert result.robust_accuracy == pytest.approx(chance(eps).mean().item(), abs=0.02)
    assert result.curve[0]["robust_accuracy"] == pytest.approx(chance(eps / 2).mean().item(), abs=0.02)
    assert result.robust_metrics["recall"] == pytest.approx(chance(eps)[y == 1].mean().item(), abs=0.03)
    assert result.detection["still_caught"] == pytest.approx(chance(eps)[y == 1].sum().item(), abs=2)
    assert codes(result) == {"stochastic"}


def test_the_attack_on_a_random_model_follows_the_mean_gradient():
    """Each draw's gradient points elsewhere, though on average the model is linear."""
    weights = torch.ones(30)
    x = torch.full((40, 30), 0.09)
    model = Calls(lambda x: (x * (weights + 3 * torch.randn_like(x))).sum(1))
    result = evaluate(model, x, torch.ones(40), eps=0.2, outputs="logits")
    # At the corner, where x is -0.11, the chance of a right answer is Φ(-3.3 / (0.33 √30)), which is 3.4%.
    assert result.robust_accuracy < 0.08


def test_a_model_that_depends_on_its_batch_is_not_taken_for_a_random_one():
    x = torch.randn(100, 3)
    model = Calls(lambda x: x - x.mean(0))
    result = evaluate(model, x, x.argmax(1), eps=0.1, attack="fgsm")
    (warning,) = [each for each in result.warnings if each.code == "stochastic"]
    assert "rest of its batch" in warning.message


def few_within_reach(width, near):
    """A first element, and then silence. Too few are within reach for a sample of long attacks to meet one."""
    x = torch.zeros(200, width)
    x[:, 0] = torch.where(torch.arange(200) % 90 == 7, near, 5.0)
    return x


@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize("magnitude", [lambda x: x.square().sqrt(), torch.abs], ids=["NaN", "zero"])
def test_silence_under_a_magnitude_is_moved(magnitude, norm):
    """The gradient at silence is NaN or zero, though any move from it raises the loudness."""
    x = few_within_reach(41, 2.5)
    model = Calls(lambda x: x[:, 0] - magnitude(x[:, 1:]).sum(1))
    eps = 0.1 if norm == "linf" else 0.5
    reach = eps * 41 if norm == "linf" else eps * 41**0.5
    result = evaluate(model, x, torch.ones(200), eps=eps, norm=norm, outputs="logits")
    assert torch.equal(result.robust, x[:, 0] > reach)
    assert "A search without gradients broke" not in str(result)


def test_an_element_whose_gradient_is_nan_on_its_bound_is_moved():
    x = few_within_reach(21, 1.8)
    model = Calls(lambda x: x[:, 0] - x[:, 1:].square().sqrt().sum(1))
    result = evaluate(model, x, torch.ones(200), eps=0.1, bounds=(0, 50), outputs="logits")
    assert torch.equal(result.robust, x[:, 0] > 2.1)
    assert "A search without gradients broke" not in str(result)


@pytest.mark.parametrize(
    ("end", "warned"),
    [
        (lambda z: z, False),
        (lambda z: z.softmax(1), False),
        (lambda z: nn.functional.one_hot(z.argmax(1), 3).float(), True),
        (lambda z: 4 * nn.functional.one_hot(z.argmax(1), 3) - 2.0, True),
    ],
)
def test_a_model_that_gives_only_its_verdict_is_warned_of(end, warned):
    x = torch.randn(30, 3)
    assert ("no-scores" in codes(evaluate(Calls(end), x, x.argmax(1), eps=0.1, attack="pgd"))) == warned


def raising(error):
    def call(x):
        raise error

    return Calls(call)


@pytest.mark.parametrize(
    ("model", "said"),
    [
        (raising(ConnectionError("refused")), "ConnectionError: refused, in call at test_unusual_models.py:.*service"),
        (raising(ModuleNotFoundError("No module named 'fast'")), "'fast'.*Install what it imports"),
        (raising(NameError("name 'scaler' is not defined")), "NameError.*own code: mend it there"),
        (raising(KeyError("head")), "KeyError: 'head', in call at test_unusual_models.py"),
        (nn.Linear(5, 2), r"shape \(3,\).*the shape that it was trained on"),
    ],
)
def test_a_models_own_exception_gets_advice_that_fits_it(model, said):
    with pytest.raises(UsageError, match=said):
        evaluate(model, torch.rand(4, 3), [0, 1, 0, 1], eps=0.1)


def test_a_model_that_refuses_only_attacked_inputs_is_told_to_state_its_limits():
    def checked(x):
        if x.min() < 0:
            raise ValueError("negative pixels")
        return 5 * x

    x = torch.eye(3)
    with pytest.raises(UsageError, match=r"negative pixels.*did answer for the clean examples.*bounds"):
        evaluate(Calls(checked), x, [0, 1, 2], eps=0.1)
    assert evaluate(Calls(checked), x, [0, 1, 2], eps=0.1, bounds=(0, 1)).robust_accuracy == 1


def test_a_faster_layout_is_not_taken_where_it_changes_the_answers():
    class Aliased(nn.Module):
        def __init__(self):
            super().__init__()
            self.convolution = nn.Conv2d(3, 4, 1)
            self.head = nn.Linear(16, 3)

        def forward(self, x):
            hidden = self.convolution(x)
            flat = hidden.flatten(1)
            hidden.relu_()
            return self.head(flat)

    model = Aliased()
    x = torch.randn(100, 3, 2, 2)
    assert evaluate(model, x, model(x).argmax(1), eps=0.01, attack="fgsm").clean_accuracy == 1
