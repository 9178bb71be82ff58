"""A network with an unusual trait is either copied exactly or refused by name, and is never falsely proved."""

import random
import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations
from torch.utils.dlpack import to_dlpack

from sparring import UsageError, evaluate
from sparring.adversary.adapter import TensorAdapter
from sparring.core.batches import Batch
from sparring.core.decision import Decision, Threshold
from sparring.evaluation.attacks import subject_of
from sparring.evaluation.certificates import certified, read_network
from sparring.evaluation.evaluator import Evaluator

WIDTH = 5  # As many as the examples that are traced, so that a step across the batch keeps its shape.


class WithStep(nn.Module):
    """Two inputs, a hidden layer that `step` works on, and two logits."""

    def __init__(self, step):
        super().__init__()
        self.first = nn.Linear(2, WIDTH)
        self.inner = nn.Linear(WIDTH, WIDTH)
        self.head = nn.Linear(WIDTH, 2)
        self.step = step

    def forward(self, x):
        return self.head(self.step(self, self.first(x)))


def no_attack(target):
    return target.inputs


def relu_in_place_under_a_view(net, hidden):
    skip = hidden.view(len(hidden), -1)
    return net.inner(hidden.relu_()) + skip


def view_changed_in_place(net, hidden):
    hidden.unsqueeze(1).mul_(-2)
    return hidden


def detached_changed_in_place(net, hidden):
    hidden.detach().add_(3)
    return hidden


def sum_into_a_constant(net, hidden):
    total = torch.ones(len(hidden), WIDTH)
    total += hidden
    return total


def changes_data(net, hidden):
    hidden.data.clamp_(max=50)
    return hidden


def assigns_a_column(net, hidden):
    hidden[:, 0] = 0
    return hidden


def under_autocast(net, hidden):
    with torch.autocast("cpu", torch.bfloat16):
        return net.inner(hidden).float()


def swallows_errors(net, hidden):
    try:
        return hidden.clamp(max=50)
    except Exception:
        return hidden


def scripted(function):
    with warnings.catch_warnings(action="ignore"):
        return torch.jit.trace(function, torch.ones(WIDTH, WIDTH))


def relu(x):
    """Has the name of a known step, and takes part in torch's overriding, as a library's function may."""
    if torch.overrides.has_torch_function((x,)):
        return torch.overrides.handle_torch_function(relu, (x,), x)
    return x.clamp(0, 50)


class Doubling(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        result = super().__torch_function__(func, types, args, kwargs)
        return 2 * result.as_subclass(torch.Tensor) if func is functional.linear else result


def images(hidden):
    return hidden.view(len(hidden), 1, 1, WIDTH)


REFUSED = {
    "relu in place, on a tensor of which a view": relu_in_place_under_a_view,
    "mul in place": view_changed_in_place,
    "add in place": detached_changed_in_place,
    "uses add with another constant for each example": sum_into_a_constant,
    "uses data": changes_data,
    "uses setitem": assigns_a_column,
    "uses add with the argument alpha": lambda net, hidden: torch.add(hidden, net.inner(hidden), alpha=2),
    "uses add with further arguments": lambda net, hidden: torch.add(hidden, 2, net.inner(hidden)),
    "uses sub with further arguments": lambda net, hidden: hidden.sub(2, torch.ones(WIDTH)),
    "uses div with the argument rounding_mode": lambda net, hidden: hidden.div(0.01, rounding_mode="floor"),
    "uses addcmul with the argument value": lambda net, h: torch.addcmul(net.inner.bias, h, net.inner.bias, value=3),
    "uses mul with the argument out": lambda net, h: torch.mul(h.detach(), 2, out=torch.empty(len(h), WIDTH)),
    "uses mul with a weight or a second operand": lambda net, hidden: hidden * hidden,
    "uses dropout in training mode": lambda net, hidden: torch.dropout(hidden, 1e-6, True),
    "statistics of each batch": lambda net, h: functional.batch_norm(h, None, None, None, None, True),
    "uses mean": lambda net, hidden: hidden + hidden.mean(0, keepdim=True),
    "uses softmax along another dimension": lambda net, hidden: hidden.softmax(0),
    "negative divisor": lambda net, h: functional.avg_pool2d(images(h), 1, 1, 0, False, True, -1).flatten(1),
    "inner \\(Linear\\) uses linear under autocast": under_autocast,
    "uses to to give torch.bfloat16": lambda net, hidden: hidden.to(torch.bfloat16).float(),
    "uses to to give torch.int32": lambda net, hidden: hidden.to(torch.int32).float(),
    "uses view to read its bits": lambda net, hidden: hidden.view(torch.int32).view(torch.float32),
    "uses clamp": swallows_errors,
    "uses relu\\.": lambda net, hidden: relu(hidden),
    "uses linear on a Doubling": lambda net, h: functional.linear(h, net.inner.weight.as_subclass(Doubling)),
    "uses amax where it cannot be followed": lambda net, h: h + (scripted_peak(h) > 1e6),
    "uses clamp where it cannot be followed": lambda net, hidden: (scripted_clamp(hidden), hidden)[1],
    "uses gt where it cannot be followed": lambda net, h: h + (nn.Parameter(h, requires_grad=False) > 1e6).any(),
    "uses rand, which is random": lambda net, hidden: hidden * (torch.rand(()) < 0.9999),
    "random numbers": lambda net, hidden: hidden * (random.random() < 0.9999),
    "NumPy's random numbers": lambda net, hidden: hidden * float(np.random.rand() < 0.9999),
    "do not give its own answers": lambda net, hidden: hidden * (1 if len(hidden) == WIDTH else 1.01),
    "depend on the size of the batch": lambda net, hidden: hidden * (1.01 if len(hidden) == 1 else 1),
    "uses lt where it cannot be followed": lambda net, h: h + (torch.from_dlpack(to_dlpack(h)) < -1e6).any(),
}  # fmt: skip
scripted_peak = scripted(lambda x: x.amax())
scripted_clamp = scripted(lambda x: x.clamp_(max=50))


@pytest.mark.filterwarnings("ignore:This overload")
@pytest.mark.parametrize("named", REFUSED)
def test_a_step_that_is_not_understood_in_full_is_refused_by_name(named):
    model = WithStep(REFUSED[named]).eval()
    model.head.bias.data = torch.tensor([0.0, 60.0])  # So confident that probabilities would show nothing.
    x = torch.randn(8, 2)
    with pytest.raises(UsageError, match=f"Nothing can be proved.*{named}"):
        evaluate(model, x, torch.ones(8, dtype=torch.long), eps=0.01, certify=True, attack=no_attack)


def test_a_model_in_half_precision_is_not_proved_through_a_float32_copy():
    model = nn.Linear(2, 2).bfloat16()
    with pytest.raises(UsageError, match=r"its weight weight is in torch\.bfloat16"):
        evaluate(model, torch.randn(8, 2), torch.ones(8, dtype=torch.long), eps=0.01, certify=True)


def test_a_model_that_accelerate_runs_under_autocast_is_not_proved_without_it():
    model = nn.Linear(2, 2)
    model._original_forward = model.forward  # As `Accelerator.prepare` leaves it.
    model.forward = torch.autocast("cpu", torch.bfloat16)(model.forward)
    with pytest.raises(UsageError, match="Accelerate runs it under autocast"):
        evaluate(model, torch.randn(8, 2), torch.ones(8, dtype=torch.long), eps=0.01, certify=True)


def test_a_view_whose_sharing_depends_on_the_layout_is_refused():
    class Flattening(nn.Module):
        def __init__(self):
            super().__init__()
            self.convolution = nn.Conv2d(2, 2, 1)
            self.head = nn.Linear(8, 2)

        def forward(self, x):
            hidden = self.convolution(x)
            flat = hidden.flatten(1)  # A view in the default layout, and a copy with the channels last.
            hidden.relu_()
            return self.head(flat)

    with pytest.raises(UsageError, match="Flattening uses relu in place"):
        evaluate(Flattening(), torch.rand(8, 2, 2, 2), torch.ones(8, dtype=torch.long), eps=0.01, certify=True)


def test_the_copy_is_checked_at_the_corners_of_each_region(monkeypatch):
    """The copy is made wrong on purpose, in a way that shows only near the edge of the last example's region."""
    model = nn.Sequential(nn.Linear(1, 1), nn.ReLU(), nn.Linear(1, 2))
    model[0].weight.data, model[0].bias.data = torch.ones(1, 1), torch.tensor([-10.9])
    model[2].weight.data, model[2].bias.data = torch.tensor([[0.0], [-1000.0]]), torch.tensor([0.0, 50.0])
    x = torch.tensor([[0.0]] * 7 + [[10.0]])

    def without_the_slope(adapter, batch):
        network = read_network(adapter, batch)
        network.layers[-1].weight.zero_()
        return network

    monkeypatch.setattr("sparring.evaluation.certificates.read_network", without_the_slope)
    with pytest.raises(UsageError, match="do not give its own answers"):
        evaluate(model, x, torch.ones(8, dtype=torch.long), eps=1.0, certify=True, attack=no_attack)


def test_rounding_where_large_terms_cancel_is_not_taken_for_a_wrong_copy():
    model = nn.Sequential(nn.Linear(2, 2), nn.ReLU(), nn.Linear(2, 2)).double()
    model[0].bias.data += 1e4
    model[2].weight.data = torch.tensor([[0.0, 0.0], [1.0, -1.0]]).double()
    model[2].bias.data = torch.tensor([0.0, 10.0]).double()
    result = evaluate(model, torch.randn(8, 2).double(), torch.ones(8, dtype=torch.long), eps=0.1, certify=True)
    assert result.certified.all()


def in_place_steps(net, hidden):
    return hidden.mul_(-2).add_(net.inner(hidden.clone())).relu_().sub_(0.5).div_(2).neg_()


def in_place_on_a_view_that_alone_is_used(net, hidden):
    return hidden.unsqueeze(1).relu_().flatten(1)


def changes_a_constant_after_its_use(net, hidden):
    scale = torch.full((WIDTH,), 2.0)
    scaled = hidden.detach() * scale
    scale.neg_()
    return scaled


def positional_convolution(net, hidden):
    kernel = net.inner.weight[:1, :3].view(1, 1, 3)
    return functional.conv1d(hidden.unsqueeze(1), kernel, net.inner.bias[:1], 1, 2, 2).flatten(1)


UNDERSTOOD = [
    in_place_steps,
    in_place_on_a_view_that_alone_is_used,
    changes_a_constant_after_its_use,
    positional_convolution,
    lambda net, hidden: functional.relu(hidden, True),
    lambda net, hidden: functional.linear(bias=net.inner.bias, weight=net.inner.weight, input=hidden),
    lambda net, hidden: torch.sub(other=hidden, input=net.inner.bias),
    lambda net, hidden: (1 - hidden.double()).relu().float(),
    lambda net, hidden: hidden - torch.ones(WIDTH, dtype=torch.uint8),
    lambda net, hidden: hidden * net.inner.bias.double().to(hidden),
    lambda net, hidden: functional.avg_pool2d(images(hidden), (1, 3), 1, (0, 1), False, False).mean(axis=(1, 2)),
    lambda net, hidden: hidden.relu() + hidden + hidden,
    lambda net, hidden: hidden.unsqueeze(1).mean(1, keepdims=True).squeeze(1),
    lambda net, hidden: torch.dropout(hidden, 0.5, False),
]


class NormalisingInCall(nn.Sequential):
    def __call__(self, x):
        return 3 * super().__call__((x - 0.2) / 0.5)


class ScaledLinear(nn.Linear):
    def forward(self, x):
        return -2 * super().forward(x)


def with_hooks(model):
    model.register_forward_pre_hook(lambda _, inputs: (inputs[0] * 1.5,))
    model.register_forward_hook(lambda _, inputs, output: -output)
    return model


def with_parametrised_head(model):
    head = [module for module in model.modules() if isinstance(module, nn.Linear)][-1]
    parametrizations.spectral_norm(head)
    return model


def with_replaced_forward(model):
    before = model.forward
    model.forward = lambda x: before(1 - x)
    return model


WRAPPINGS = [
    NormalisingInCall,
    with_hooks,
    with_parametrised_head,
    with_replaced_forward,
    lambda model: nn.Sequential(ScaledLinear(2, 2), model),
]


@pytest.mark.parametrize("seed", range(15))
def test_proofs_of_networks_with_unusual_traits_agree_with_a_dense_grid(seed):
    torch.manual_seed(seed)
    steps = [UNDERSTOOD[seed % len(UNDERSTOOD)], random.Random(seed).choice(UNDERSTOOD)]
    model = WithStep(lambda net, hidden: steps[1](net, steps[0](net, hidden)))
    model = WRAPPINGS[seed % len(WRAPPINGS)](model).eval()
    x = 2 * torch.randn(40, 2)
    eps = 0.3
    grid = torch.cartesian_prod(*[torch.linspace(-eps, eps, 31)] * 2)
    with torch.no_grad():
        centre = model(x).mean(0)
        served = nn.Sequential(model)
        served.register_forward_hook(lambda _, inputs, output: 50 * (output - centre))  # Both classes, confidently.
        labels = served(x).argmax(1)
        steady = (served((x[:, None] + grid).flatten(0, 1)).argmax(1).view(40, -1) == labels[:, None]).all(1)

    result = evaluate(served, x, labels, eps=eps, certify=True, certify_seconds=0, attack="fgsm")
    assert not (result.certified & ~steady).any()
    assert result.certified.sum() > 0.5 * steady.sum()


def proved_under(decision, model, x, labels, eps):
    subject = certified(subject_of(TensorAdapter(model, None), eps, "linf"), 0.0).decided_by(decision)
    batch = Batch({"x": x}, labels, torch.arange(len(x)))
    (verdicts,) = Evaluator(subject=subject, attacks=[]).batches([batch], lambda count: None)
    return verdicts.proved


@pytest.mark.parametrize("on", [0, 1])
@pytest.mark.parametrize("value", [1e-4, 0.2, 0.5, 0.8, 0.9999, 1 - 2e-7])
def test_proofs_follow_the_decision_on_float32_probabilities(on, value):
    """The lead is the input, so an example's worst cases are the two ends of its interval."""
    model = nn.Linear(1, 2, bias=False)
    model.weight.data = torch.tensor([[0.0], [1.0]])
    decision = Decision(("a", "b"), threshold=Threshold(value, on=on))
    eps = 0.25
    offsets = torch.cat([torch.logspace(-6, 0.5, 200), torch.zeros(1)]) + eps
    x = (decision.boundary + torch.cat([offsets, -offsets]))[:, None]

    def served(inputs):
        second = model(inputs).detach()[:, 1].sigmoid()
        return torch.from_numpy(decision.labels(torch.stack([1 - second, second], dim=1).numpy()))

    labels = (x[:, 0] > decision.boundary).long()
    steady = (served(x - eps) == labels) & (served(x + eps) == labels)
    proved = proved_under(decision, model, x, labels, eps)
    assert not (proved & ~steady).any()
    assert proved[offsets.repeat(2) > 3].any()


def test_a_tie_among_several_classes_is_not_proved():
    model = nn.Linear(1, 3, bias=False)
    model.weight.data = torch.tensor([[0.0], [1.0], [-5.0]])
    proved = proved_under(Decision(), model, torch.tensor([[1.0], [1.01]]), torch.tensor([1, 1]), eps=1.0)
    assert proved.tolist() == [False, True]
