"""`evaluate`, against closed forms, and on the models and inputs that fool other tools."""

import copy
import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.stats import binomtest
from sklearn.metrics import balanced_accuracy_score
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from sparring import PGD, UsageError, evaluate


class Wrapped(nn.Module):
    def __init__(self, model, before=lambda x: x, after=lambda z: z):
        super().__init__()
        self.model, self.before, self.after = model, before, after

    def forward(self, x):
        return self.after(self.model(self.before(x)))


def linear(classes=3, count=200):
    model, x = nn.Linear(12, classes), torch.rand(count, 12)
    model.bias.data = -model.weight.data.sum(1) / 2
    return model, x, torch.where(torch.rand(count) < 0.9, model(x).argmax(1), torch.randint(classes, (count,)))


def images(count=120):
    model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(144, 4)).eval()
    x = torch.rand(count, 1, 8, 8)
    model[-1].bias.data -= model(x).mean(0).detach()
    return model, x, model(x).argmax(1)


def analytic(model, x, y, eps, norm="linf"):
    logits, weights = model(x), model.weight
    reach = (weights[y][:, None] - weights).norm(p=1 if norm == "linf" else 2, dim=2)
    return (logits.gather(1, y[:, None]) - logits - eps * reach >= 0).all(1)


def codes(result):
    return {warning.code for warning in result.warnings}


@pytest.mark.parametrize("classes", [2, 3, 10])
@pytest.mark.parametrize(("norm", "eps"), [("linf", 0.03), ("l2", 0.08)])
def test_linear_models_get_their_analytic_robust_accuracy(classes, norm, eps):
    model, x, y = linear(classes)
    result, exact = evaluate(model, x, y, eps=eps, norm=norm), analytic(model, x, y, eps, norm)
    assert torch.equal(result.robust, exact)
    assert 0.1 < result.robust_accuracy < result.clean_accuracy - 0.1
    assert not result.warnings


def test_the_curve_the_classes_the_metrics_and_the_interval():
    model, x, y = linear()
    budgets = [0.0, 0.01, 0.03, 0.06]
    result = evaluate(model, x, y, eps=0.03, curve=budgets)
    expected = [analytic(model, x, y, eps).sum().item() / 200 for eps in budgets]
    assert [point["robust_accuracy"] for point in result.curve] == expected
    exact = analytic(model, x, y, 0.03).float()
    assert [each["robust_accuracy"] for each in result.per_class] == pytest.approx(
        [exact[y == k].mean().item() for k in range(3)]
    )
    attacked = model(result.adversarial).argmax(1)
    assert result.robust_metrics["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(y, attacked))
    assert result.robust_interval == pytest.approx(
        tuple(binomtest(int(exact.sum()), 200).proportion_ci(method="wilson"))
    )
    assert "upper bound" in str(result)


@pytest.mark.parametrize(("eps", "robust"), [(0.04, 1), (0.06, 0)])
@pytest.mark.parametrize("after", [lambda z: z, lambda z: z[:, None], torch.sigmoid])
def test_a_single_output(eps, robust, after):
    model = Wrapped(nn.Identity(), lambda x: x[:, 0] - x[:, 1], after)
    result = evaluate(model, torch.tensor([[0.55, 0.45]]), torch.tensor([1]), eps=eps, bounds=(0, 1))
    assert (result.clean_accuracy, result.robust_accuracy) == (1, robust)
    assert result.adversarial.shape == (1, 2)


@pytest.mark.parametrize(
    "after",
    [
        lambda z: 1000 * z,
        lambda z: z / 1000,
        lambda z: z.softmax(1),
        lambda z: z.log_softmax(1),
        lambda z: (z, None),
        lambda z: {"logits": z, "hidden": z.sum()},
        lambda z: SimpleNamespace(logits=z),
        lambda z: z[:, :, None, None],
    ],
)
def test_the_form_and_scale_of_the_output_change_nothing(after):
    model, x, y = images(60)
    plain, other = (evaluate(each, x, y, eps=0.015, bounds=(0, 1)) for each in (model, Wrapped(model, after=after)))
    assert torch.equal(plain.robust, other.robust)
    assert 0.1 < plain.robust_accuracy < 0.9


@pytest.mark.parametrize(
    "before", [lambda x: x.detach() + 0 * x, torch.Tensor.detach, lambda x: (x * 255).round() / 255]
)
@pytest.mark.parametrize("make", [lambda: linear(count=100), lambda: images(50)])
def test_hidden_gradients_are_found_out(before, make):
    model, x, y = make()
    x = (x * 255).round() / 255
    honest, hidden = (evaluate(each, x, y, eps=8 / 255, bounds=(0, 1)) for each in (model, Wrapped(model, before)))
    assert hidden.robust_accuracy <= honest.robust_accuracy + 0.02
    assert "gradient-masking" in codes(hidden)
    assert "gradient-masking" not in codes(honest)


def test_gradients_that_point_the_wrong_way_are_found_out():
    model, x, y = linear(count=100)
    result = evaluate(Wrapped(model, lambda x: 2 * x.detach() - x), x, y, eps=0.03)
    assert result.robust_accuracy <= analytic(model, x, y, 0.03).float().mean() + 0.02
    assert "gradient-masking" in codes(result)


def test_a_model_that_says_one_class():
    model = Wrapped(nn.Linear(2, 2), after=lambda z: 0 * z + torch.tensor([1.0, 0.0]))
    result = evaluate(model, torch.rand(100, 2), (torch.arange(100) < 30).long(), eps=0.1)
    assert codes(result) == {"collapsed"}
    assert "majority rate is 70.0%" in result.warnings[0].message


def test_a_good_model_of_a_rare_class_is_not_called_collapsed():
    y = (torch.arange(1000) < 3).long()
    assert not evaluate(nn.Identity(), torch.eye(2)[y], y, eps=0.1).warnings


def test_other_reasons_for_doubt():
    model, x, y = linear()
    assert "stochastic" in codes(
        evaluate(Wrapped(model, lambda x: x + 0.05 * torch.randn_like(x)), x, y, eps=0.01, attack="pgd")
    )
    assert codes(evaluate(model, x[:20], y[:20], eps=0.01, attack="fgsm")) == {"few-examples", "weak-attack"}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16])
@pytest.mark.parametrize(("norm", "eps"), [("linf", 0.015), ("l2", 0.1)])
def test_the_returned_inputs_bear_out_the_figure(dtype, norm, eps):
    model, x, y = images(60)
    x = x.to(dtype)
    result = evaluate(model, x, y, eps=eps, norm=norm, bounds=(0, 1), batch_size=32)
    moved = (result.adversarial.double() - x.double()).flatten(1).norm(p=torch.inf if norm == "linf" else 2, dim=1)
    assert result.adversarial.dtype == dtype
    assert result.adversarial.shape == x.shape
    assert moved.max() <= eps * (1 + 1e-05)
    assert result.adversarial.min() >= 0
    assert result.adversarial.max() <= 1
    assert torch.equal(model(result.adversarial.float()).argmax(1) == y, result.robust)
    assert 0 < result.robust_accuracy < 1


@pytest.mark.parametrize("attack", ["auto", "pgd", "fgsm"])
def test_no_budget_and_no_right_answer(attack):
    model, x, y = linear()
    still = evaluate(model, x, y, eps=0, attack=attack)
    assert still.robust_accuracy == still.clean_accuracy
    assert torch.equal(still.adversarial, x)
    hopeless = evaluate(model, x, (model(x).argmax(1) + 1) % 3, eps=0.1, attack=attack)
    assert hopeless.robust_accuracy == 0
    assert hopeless.adversarial.shape == x.shape


def test_the_model_and_all_random_state_are_left_alone_at_any_batch_size():
    model, x, y = images(20)
    model.train()[0].eval()
    before = (
        copy.deepcopy(model.state_dict()),
        torch.get_rng_state(),
        random.getstate(),
        np.random.get_state()[1].copy(),
    )
    for batch_size in (1, 7, 100):
        assert evaluate(model, x, y, eps=0.05, bounds=(0, 1), batch_size=batch_size).clean_accuracy == 1
    torch.testing.assert_close(model.state_dict(), before[0], rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), before[1])
    assert random.getstate() == before[2]
    assert (np.random.get_state()[1] == before[3]).all()
    assert model[1].training
    assert not model[0].training
    assert all(weight.grad is None for weight in model.parameters())


def test_loaders_arrays_half_weights_and_outer_modes_give_the_same_figure():
    model, x, y = linear()
    model.half().float()
    exact, data = analytic(model, x, y, 0.03), TensorDataset(x, y)
    results = [evaluate(model, DataLoader(data, 64), eps=0.03), evaluate(model, data, eps=0.03, keep_adversarial=False)]
    results += [evaluate(model, x.numpy(), y.tolist(), eps=0.03), evaluate(copy.deepcopy(model).half(), x, y, eps=0.03)]
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        results.append(evaluate(model, x.clone(), y.clone(), eps=0.03))
    assert all(torch.equal(result.robust, exact) for result in results)
    assert results[1].adversarial is None


def test_pgd_and_fgsm_are_the_published_attacks():
    model, x, y = images()
    (gradient,) = torch.autograd.grad(nn.functional.cross_entropy(model(x.requires_grad_()), y), x)
    expected = model((x + 0.02 * gradient.sign()).clamp(0, 1)).argmax(1) == y
    assert torch.equal(evaluate(model, x, y, eps=0.02, bounds=(0, 1), attack="fgsm").robust, expected)
    one_step = PGD(0.02, steps=1, step_size=0.02, start="zero")
    assert torch.equal(evaluate(model, x, y, eps=0.02, bounds=(0, 1), attack=one_step).robust, expected)


def test_auto_is_as_tight_as_autoattack():
    model, x, y = images(24)
    state = torch.get_rng_state()
    ours, reference = (evaluate(model, x, y, eps=0.02, bounds=(0, 1), attack=name) for name in ("auto", "autoattack"))
    assert ours.robust_accuracy <= reference.robust_accuracy < 0.9
    assert torch.equal(torch.get_rng_state(), state)


def test_mistakes_are_named():
    model, x, y = linear()
    spoiled, stretched = x.clone(), x.clone()
    spoiled[137, 3], stretched[0, :2] = torch.nan, torch.tensor([-1.7, 2.5])
    for inputs, labels, options, message in [
        (stretched, y, {}, r"\[-1.7, 2.5\]"),
        (x, y, {"eps": 8}, "8/255"),
        (spoiled, y, {}, "Example 137"),
        (DataLoader(TensorDataset(spoiled, y), 50), None, {}, "Example 137"),
        (x, y + 0.5, {}, "Only classification"),
        (x, y + 1, {}, "classes are 0 to 2"),
        (x, y[:5], {}, "each of 200"),
        (x, None, {}, "pass y"),
        ((x * 255).byte(), y, {}, "/ 255"),
        (x, y, {"attack": "strong"}, "auto, pgd"),
        (x, y, {"attack": "autoattack"}, "only images"),
    ]:
        with pytest.raises(UsageError, match=message):
            evaluate(model, inputs, labels, **{"eps": 0.01, "bounds": (0, 1)} | options)


@pytest.mark.parametrize(
    ("outputs", "after"),
    [(1, torch.sigmoid), (1, nn.Sigmoid()), (2, nn.Softmax(1)), (2, lambda z: z.softmax(1)[:, 1]), (3, torch.sigmoid)],
)
def test_probabilities_that_round_to_one_hide_nothing(outputs, after):
    model, x = nn.Linear(200, outputs, bias=False), torch.randn(100, 200)
    model.weight.data = torch.randn(outputs, 200) * 10
    rivals = nn.Linear(200, max(2, outputs), bias=False)
    rivals.weight.data = torch.cat([torch.zeros(1, 200), model.weight.data])[-max(2, outputs) :]
    y = rivals(x).argmax(1)
    result = evaluate(Wrapped(model, after=after), x, y, eps=0.06)
    assert torch.equal(result.robust, analytic(rivals, x, y, 0.06))
    assert 0.1 < result.robust_accuracy < 0.9


def test_several_sigmoids_are_doubted_unless_the_largest_is_said_to_decide():
    x = torch.randn(8, 4)
    y = x.argmax(1)
    assert "unclear-output" in codes(evaluate(nn.Sigmoid(), x, y, eps=0.1, attack="fgsm"))
    assert "unclear-output" not in codes(evaluate(nn.Sigmoid(), x, y, eps=0.1, attack="fgsm", outputs="probabilities"))
    assert "unclear-output" not in codes(evaluate(nn.Softmax(1), x, y, eps=0.1, attack="fgsm"))


@pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore::torch.jit.TracerWarning")
def test_a_scripted_model_is_put_in_eval_mode_and_one_traced_in_train_mode_is_doubted():
    model, x, y = images()
    expected, scripted = evaluate(model, x, y, eps=0.01, attack="fgsm"), torch.jit.script(model.train())
    assert torch.equal(evaluate(scripted, x, y, eps=0.01, attack="fgsm").robust, expected.robust)
    assert scripted.training
    assert not scripted.eval().training
    assert "stochastic" not in codes(expected)
    traced = torch.jit.trace(model.train(), x, check_trace=False)
    assert "stochastic" in codes(evaluate(traced, x, y, eps=0.01, attack="fgsm"))


@pytest.mark.parametrize(
    "after",
    [
        lambda z: z.sigmoid().clamp(1e-6, 1 - 1e-6),
        lambda z: (z.sigmoid() + (2 * z).sigmoid()) / 2,
        lambda z: torch.stack([z.sigmoid(), (3 * z).sigmoid()]).mean(0),
        lambda z: 1 - (-z).sigmoid(),
        lambda z: z.sigmoid() * z,
        lambda z: z.sigmoid() - 0.5,
    ],
    ids=["clamped", "averaged", "stacked", "complement", "swish, a logit", "centred, a logit"],
)
def test_one_output_that_is_worked_on_after_a_sigmoid(after):
    model, x, y = linear(2)
    result = evaluate(Wrapped(model, after=lambda z: after(z[:, 1:] - z[:, :1])), x, y, eps=0.02)
    assert torch.equal(result.robust, analytic(model, x, y, 0.02))
    assert 0.1 < result.robust_accuracy < 0.9


@pytest.mark.parametrize("after", [lambda z: z, lambda z: z.softmax(1)], ids=["logits", "probabilities"])
def test_a_model_that_edits_its_input_in_place(after):
    model, x, y = images()
    expected = evaluate(Wrapped(model, before=lambda x: x * 0.99), x, y, eps=0.01, bounds=(0, 1))
    result = evaluate(Wrapped(model, before=lambda x: x.mul_(0.99), after=after), x, y, eps=0.01, bounds=(0, 1))
    assert torch.equal(result.robust, expected.robust)
    assert (result.adversarial - x).abs().max() <= 0.01


@pytest.mark.parametrize("bounds", [(0, 255), None])
def test_a_budget_for_another_scale_of_pixels_is_flagged(bounds):
    model, x, y = images(20)
    for eps, flagged in (8 / 255, True), (8, False):
        result = evaluate(Wrapped(model, before=lambda x: x / 255), x * 255, y, eps=eps, bounds=bounds, attack="fgsm")
        assert ("tiny-budget" in codes(result)) == flagged


def test_a_curve_is_a_list_of_budgets():
    with pytest.raises(UsageError, match="list of budgets"):
        evaluate(*linear(), eps=0.1, curve=True)
