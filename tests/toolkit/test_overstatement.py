"""Models and arguments under which a figure would flatter: each gets the true figure, a warning or a refusal."""

import copy
import random
import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

from sparring import PGD, AdversarialLoss, UsageError, evaluate
from sparring.evaluation import gradient_state
from sparring_vision import build_model


class Around(nn.Module):
    def __init__(self, inner, call):
        super().__init__()
        self.inner, self.call = inner, call

    def forward(self, x):
        return self.call(self.inner, x)


def codes(result):
    return {warning.code for warning in result.warnings}


def linear(classes=3, width=12, count=120):
    model, x = nn.Linear(width, classes), torch.rand(count, width)
    model.bias.data = -model.weight.data.sum(1) / 2
    return model, x, model(x).argmax(1)


def exact(model, x, y, eps):
    reach = ((model.weight[y][:, None] - model.weight).abs() * eps).sum(2)
    return (model(x).gather(1, y[:, None]) - model(x) - reach >= 0).all(1)


def half_hidden(model, x):
    return model(torch.cat([x[:, :6].detach(), x[:, 6:]], dim=1))


@pytest.mark.parametrize("attack", ["auto", "pgd"])
@pytest.mark.parametrize(
    "call",
    [half_hidden, lambda m, x: m(x + 0 * (x - x).sqrt()), lambda m, x: m(torch.from_numpy(x.numpy()))],
    ids=["partial", "NaN", "NumPy"],
)
def test_a_gradient_that_finite_differences_contradict(call, attack):
    model, x, y = linear()
    assert "gradient-masking" in codes(evaluate(Around(model, call), x, y, eps=0.02, attack=attack))


@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize("eps", [1e-5, 0.03])
@pytest.mark.parametrize("layer", [nn.ReLU(), nn.GELU(), nn.MaxPool2d(3, 1, 1), nn.GroupNorm(1, 4)], ids=repr)
def test_a_true_gradient_passes_the_check(layer, eps, norm):
    model = nn.Sequential(nn.Hardtanh(0, 1), nn.Conv2d(1, 4, 3, bias=False), layer, nn.Flatten(), nn.Linear(144, 3))
    x = torch.rand(100, 1, 8, 8).round()  # Every pixel sits on a bound, where the model has a kink.
    result = evaluate(model, x, model(x).argmax(1), eps=eps, norm=norm, bounds=(0, 1), attack="pgd")
    assert codes(result) == {"weak-attack"}


@pytest.mark.parametrize(
    "end", [lambda p: p, lambda p: (p + 1e-12).log(), lambda p: 100 * p], ids=["p", "log", "percent"]
)
def test_a_saturated_vote(end):
    members, x = nn.ModuleList(linear(width=200)[0] for _ in range(3)), torch.rand(150, 200)
    for member in members[1:]:
        member.load_state_dict(
            {name: value + members[0].state_dict()[name] for name, value in member.state_dict().items()}
        )
    vote = Around(members, lambda m, x: end(torch.stack([(300 * each(x)).softmax(1) for each in m]).mean(0)))
    y, result = vote(x).argmax(1), evaluate(vote, x, vote(x).argmax(1), eps=0.015)
    found = evaluate(Around(members, lambda m, x: sum(each(x) for each in m)), x, y, eps=0.015).adversarial
    right = (result.robust & (vote(found).argmax(1) == y)).float().mean()
    assert result.robust_accuracy <= right + 0.01 or "gradient-masking" in codes(result)


@pytest.mark.parametrize(
    "end",
    [
        lambda z: 1 / (1 + (-z).exp()),
        lambda z: torch.cat([0 * z, z], 1).softmax(1)[:, [1]],
        lambda z: torch.cat([z, z - 1], 1).sigmoid().amax(1),
        lambda z: (z.tanh() + 1) / 2,
        lambda z: z.erf().add(1).div(2).clone(),
        nn.functional.hardsigmoid,
    ],
)
def test_one_probability_however_it_is_computed(end):
    model, x, y = linear(2, count=300)
    x, y = x[y == 1], y[y == 1]
    result = evaluate(Around(model, lambda m, x: end(m(x).diff())), x, y, eps=0.02)
    assert torch.equal(result.robust, exact(model, x, y, 0.02))
    assert not result.warnings
    assert result.robust_accuracy < 0.9


@pytest.mark.parametrize("end", [lambda z: 100 * z.sigmoid(), nn.functional.logsigmoid, lambda z: 0.4 * z.sigmoid()])
def test_one_output_that_can_only_give_one_class_is_doubted(end):
    model, x, y = linear(2)
    assert "unclear-output" in codes(
        evaluate(Around(model, lambda m, x: end(m(x).diff())), x, y, eps=0.02, attack="fgsm")
    )


def test_the_caller_says_what_an_output_is():
    x = torch.linspace(0.05, 0.95, 100)[:, None]
    y, options = (x[:, 0] > 0.5).long(), {"eps": 0.1, "attack": "pgd"}
    assert "unclear-output" in codes(evaluate(nn.Identity(), x, y, **options))
    told = evaluate(nn.Identity(), x, y, outputs="probabilities", **options)
    assert torch.equal(told.robust, (x[:, 0] - 0.5).abs() > 0.1)
    assert "unclear-output" not in codes(told)
    with pytest.raises(UsageError, match="not probabilities"):
        evaluate(nn.Identity(), 3 * x, y, outputs="probabilities", **options)


def test_an_untrained_logit_within_the_unit_interval_is_still_a_logit():
    model, (_, x, y) = nn.Sequential(nn.Linear(12, 4), nn.Tanh(), nn.Linear(4, 1)), linear(2)
    model[2].weight.data *= 0.1
    model[2].bias.data.fill_(0.3)
    expected = nn.functional.binary_cross_entropy_with_logits(model(x)[:, 0], y.float())
    assert AdversarialLoss(model, method="standard", attack=PGD(0.1))(x, y).item() == pytest.approx(expected.item())


@pytest.mark.parametrize(("eps", "flagged"), [(8 / 255, True), (0.031, True), (8 / 255 / 0.225, False)])
def test_standardised_images_under_a_budget_for_pixels(eps, flagged):
    x, model = (torch.rand(20, 3, 4, 4) - 0.45) / 0.225, nn.Sequential(nn.Flatten(), nn.Linear(48, 2))
    assert ("tiny-budget" in codes(evaluate(model, x, model(x).argmax(1), eps=eps, attack="fgsm"))) == flagged


@pytest.mark.parametrize(
    "draw",
    [lambda: torch.rand(()) < 0.5, lambda: random.random() < 0.03, lambda own=random.Random(1): own.random() < 0.5],  # noqa: B008
)
def test_a_choice_made_per_call_is_always_found(draw):
    model, x, y = linear()
    either = Around(model, lambda m, x: m(x) * (1 + bool(draw())))
    assert all("stochastic" in codes(evaluate(either, x, y, eps=0.01, attack="fgsm", seed=seed)) for seed in range(8))


@pytest.mark.parametrize("hide", [torch.Tensor.detach, lambda x: x.detach() + 0 * x, lambda x: (x * 255).round() / 255])
@pytest.mark.parametrize("method", ["at", "freelb", "trades"])
def test_training_refuses_a_model_with_no_input_gradient(hide, method):
    model, x, y = linear()
    hidden = Around(model, lambda m, x: m(hide(x)))
    with pytest.raises(UsageError, match="No gradient reaches"):
        AdversarialLoss(hidden, method=method, attack=PGD(0.1))(x, y)
    assert AdversarialLoss(hidden, method="standard", attack=PGD(0.1))(x, y) > 0


def test_training_warns_of_a_partial_gradient_and_takes_a_head_of_zeros():
    model, x, y = linear()
    with pytest.warns(UserWarning, match="finite differences"):
        AdversarialLoss(Around(model, half_hidden), attack=PGD(0.1))(x, y)
    nn.init.zeros_(model.weight)
    with warnings.catch_warnings(action="error"):
        AdversarialLoss(model, attack=PGD(0.1))(x, y).backward()
    assert model.weight.grad.any()


@pytest.mark.parametrize("width", [4, 32])
def test_features_before_the_logits(width):
    parts, x, y = nn.ModuleList([nn.Linear(12, width), nn.Linear(width, 6)]), torch.rand(100, 12), torch.arange(100) % 3
    wrong = Around(parts, lambda m, x: (features := m[0](x), m[1](features)))
    with pytest.warns(UserWarning, match="Return the logits first"):
        AdversarialLoss(wrong, attack=PGD(0.1))(x, y)
    assert "unclear-output" in codes(evaluate(wrong, x, y, eps=0.01, attack="fgsm"))
    right = Around(parts, lambda m, x: (logits := m[1](features := m[0](x)), features.repeat(1, 2), logits.softmax(1)))
    assert "unclear-output" not in codes(evaluate(right, x, y, eps=0.01, attack="fgsm"))


def test_batches_of_three():
    model, x, y = linear(10)
    lengths, index = torch.randint(1, 9, y.shape), torch.arange(len(y))
    for items, doubted in ((x, lengths, y), True), ((x, y, index), False), ((x, y, lengths), False):
        result = evaluate(model, DataLoader(TensorDataset(*items), 50), eps=0.01, attack="fgsm")
        assert ("unclear-labels" in codes(result)) == doubted == (result.clean_accuracy < 1)


@pytest.mark.filterwarnings("ignore:None of the inputs")
@pytest.mark.parametrize(
    "disguise",
    [
        lambda m: Around(copy.deepcopy(m).half(), lambda m, x: m(x.half())),
        lambda m: Around(copy.deepcopy(m).half(), lambda m, x: m(x.to(torch.half))),
        lambda m: Around(m, lambda m, x: checkpoint(m, x, use_reentrant=True)),
        lambda m: Around(m, lambda m, x: m(x).squeeze().log_softmax(1)),
        nn.DataParallel,
    ],
    ids=["half", "to half", "reentrant", "squeeze", "DataParallel"],
)
def test_the_plain_model_in_disguise(disguise):
    model, x, y = linear(count=101)
    result = evaluate(disguise(model.half().float()), x, y, eps=0.02, batch_size=50)
    assert torch.equal(result.robust, exact(model, x, y, 0.02))
    assert not result.warnings


@pytest.mark.parametrize(
    "form", [lambda values: values, torch.Tensor.tolist, lambda values: values.view(3, 1, 1).numpy()]
)
def test_bounds_and_budgets_per_channel(form):
    (model, pixels, y), mean, std = linear(), torch.tensor([0.5, 0.4, 0.3]), torch.tensor([0.1, 0.2, 0.4])
    pixels, shape = pixels.view(-1, 3, 2, 2), (3, 1, 1)
    expected = evaluate(Around(model, lambda m, x: m(x.flatten(1))), pixels, y, eps=0.03, bounds=(0, 1))
    undone = Around(model, lambda m, x: m((x * std.view(shape) + mean.view(shape)).flatten(1)))
    x, bounds = (pixels - mean.view(shape)) / std.view(shape), (form(-mean / std), form((1 - mean) / std))
    result = evaluate(undone, x, y, eps=form(0.03 / std), bounds=bounds)
    assert torch.equal(result.robust, expected.robust)
    assert 0.1 < result.robust_accuracy < 0.9
    assert not result.warnings
    assert AdversarialLoss(undone, method="at", attack=PGD(0.1), bounds=bounds)(x, y) > 0


def test_labels_as_text_and_other_arguments_that_cannot_work():
    model, x, y = linear()
    names = np.array(list("abc"))[y]
    for arguments, options, message in [
        ((model, x, names), {}, "class numbers"),
        ((model, [((x, x[:, 0]), y)]), {}, "one tensor"),
        ((nn.Bilinear(12, 12, 3), x, y), {}, "must take one tensor"),
        ((model, x, y), {"bounds": ([0, 0], [1, 1])}, "does not fit"),
        ((model, x, y), {"eps": torch.rand(12), "norm": "l2"}, "one number"),
    ]:
        with pytest.raises(UsageError, match=message):
            evaluate(*arguments, **{"eps": 0.01} | options)
    named, x = build_model("small-cnn", classes=list("cab"), shape=(1, 8, 8)).eval(), torch.rand(4, 1, 8, 8)
    assert (
        evaluate(named, x, [named.classes[k] for k in named(x).argmax(1)], eps=0.01, attack="fgsm").clean_accuracy == 1
    )


@pytest.mark.parametrize("recurs", [False, True])
def test_one_contradiction_among_many_examples_gets_the_long_search_only_if_it_recurs(recurs, monkeypatch):
    model, x, y = linear()
    checks, passes, check = [], [], gradient_state.check_gradients
    model.register_forward_hook(lambda *_: passes.append(1))

    def contradicting_the_first(*given, **more):
        checks.append(found := check(*given, **more))
        found.wrong[0] = recurs or len(checks) == 1
        return found

    monkeypatch.setattr(gradient_state, "check_gradients", contradicting_the_first)
    assert evaluate(model, x, y, eps=0.02).robust.equal(exact(model, x, y, 0.02))
    assert (len(passes) > 1000) == recurs
