"""What `AdversarialLoss` does to the model that it is given, and what it leaves alone."""

import copy

import pytest
import torch
from torch import nn

from sparring import A3T, AT, PGD, AdversarialLoss, UsageError, WeightAverage


def network():
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4), nn.Dropout(0.5)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(64, 3))


def batch():
    return torch.rand(6, 3, 8, 8), torch.randint(3, (6,))


class AttackOnly(A3T):
    def loss(self, step, delta):
        return delta.sum()


@pytest.mark.parametrize("fails_at", [None, 6])
def test_the_attack_changes_no_mode_buffer_or_gradient_even_if_the_model_raises(fails_at):
    model, calls = network(), []
    model[4].eval()
    for weight in model.parameters():
        weight.grad = torch.ones_like(weight)
    modes, state = [module.training for module in model.modules()], copy.deepcopy(model.state_dict())

    def count(module, inputs):
        calls.append(1)
        if len(calls) == fails_at:
            raise ZeroDivisionError

    model[-1].register_forward_pre_hook(count)
    try:
        AdversarialLoss(model, method=AttackOnly(), attack=PGD(0.1), bounds=(0, 1))(*batch())
    except ZeroDivisionError:
        assert fails_at
    assert len(calls) >= 6 and [module.training for module in model.modules()] == modes
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert all((weight.grad == 1).all() for weight in model.parameters())


@pytest.mark.parametrize("awp", [0, 0.01])
def test_batchnorm_counts_a_batch_once(awp):
    model = network()
    AdversarialLoss(model, attack=PGD(0.1), awp=awp)(*batch())
    assert model[1].num_batches_tracked == 1


def test_attacks_ignore_dropout_and_the_update_uses_it():
    model, inputs, (x, y) = network(), [], batch()
    model[1].eval(), model[4].eval()
    model.register_forward_pre_hook(lambda module, given: inputs.append(given[0]) if module.training else None)
    criterion = AdversarialLoss(model, method=AT(), attack=PGD(0.1, start="zero"), precision="fp32")
    assert criterion(x, y) != criterion(x, y) and torch.equal(*inputs) and not torch.equal(inputs[0], x)


def test_every_weight_gets_a_gradient_in_bf16_inside_the_users_own_autocast():
    model = network()
    with torch.autocast("cpu", torch.bfloat16):
        loss = AdversarialLoss(model, method=A3T(), attack=PGD(0.1), precision="bf16")(*batch())
    loss.backward()
    assert loss.dtype == torch.float32 and all(weight.grad.abs().sum() > 0 for weight in model.parameters())


@pytest.mark.parametrize("method", ["a3t", "freelb", "trades"])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_it_serves_as_a_validation_loss(mode, method):
    model, (x, y) = network().eval(), batch()

    def loss(x, y):
        torch.manual_seed(0)
        return AdversarialLoss(model, method=method, attack=PGD(0.1), precision="fp32")(x, y).item()

    with mode():
        inside = loss(x.clone(), y.clone())
    assert inside == pytest.approx(loss(x, y))


def test_a_model_that_flattens_with_view():
    class Viewing(nn.Conv2d):
        def forward(self, x):
            return super().forward(x).view(len(x), -1)

    model, (x, y) = Viewing(3, 2, 7), batch()
    assert AdversarialLoss(model, method="at", attack=PGD(0.1))(x, y) > nn.functional.cross_entropy(model(x), y)


def test_mistakes_are_named():
    x, y = batch()
    with pytest.raises(UsageError, match="8/255"):
        AdversarialLoss(network(), attack=PGD(8), bounds=(0, 1))
    with pytest.raises(UsageError, match=r"model\.float"):
        AdversarialLoss(network().half(), attack=PGD(0.1))
    with pytest.raises(UsageError, match="outside bounds"):
        AdversarialLoss(network(), attack=PGD(0.1), bounds=(0, 1))(x - 0.5, y)
    with pytest.raises(UsageError, match="classes are 0 to 2"):
        AdversarialLoss(network(), attack=PGD(0.1))(x, y + 3)


def test_the_weight_average_warms_up_and_estimates_batchnorm_afresh():
    model = nn.Sequential(nn.BatchNorm1d(1), nn.Linear(1, 1))
    average, expected = WeightAverage(model, decay=0.5), model[1].weight.item()
    for step in range(12):
        model[1].weight.data.fill_(step)
        average.update()
        decay = min(0.5, (1 + step) / (10 + step))
        expected = decay * expected + (1 - decay) * step
    average.calibrate([torch.tensor([[1.0], [3.0]]), torch.tensor([[5.0], [7.0]])])
    assert average.model[1].weight.item() == pytest.approx(expected)
    assert average.model[0].running_mean == 4 and model[0].running_mean == 0


def test_the_weight_average_can_average_batchnorm_too():
    model, expected = nn.BatchNorm1d(1), 0.0
    average = WeightAverage(model, decay=0.1, statistics="averaged")
    for step in range(5):
        model.running_mean.fill_(step)
        average.update()
        expected = 0.1 * expected + 0.9 * step
    average.calibrate([torch.tensor([[50.0], [70.0]])])
    assert average.model.running_mean.item() == pytest.approx(expected)
