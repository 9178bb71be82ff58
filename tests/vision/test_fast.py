"""`--preset fast`: its network, its one-step attack, its schedule and its ramp."""

import pytest
import torch
from torch.nn import functional

import sparring
from sparring.adversary import Domain
from sparring.training.plan import planned_adversary
from sparring.training.schedules import budget_share, learning_rate
from sparring_vision import VisionSettings, build_model, small_maps, winograd
from sparring_vision.aroid.policy import default_backbone


@pytest.mark.parametrize("side", winograd.SIDES)
def test_winograds_convolution_and_its_gradients_are_torchs(side):
    maps = torch.randn(3, 5, side, side, requires_grad=True)
    filters = torch.randn(7, 5, 3, 3, requires_grad=True)
    outer = torch.randn(3, 7, side, side)
    ours, theirs = winograd.convolve(maps, filters), functional.conv2d(maps, filters, padding=1)
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)
    gradients = [torch.autograd.grad(each, [maps, filters], outer) for each in (ours, theirs)]
    torch.testing.assert_close(*gradients, atol=2e-4, rtol=0)


@pytest.mark.parametrize("training", [True, False])
def test_only_passes_for_a_gradient_take_winograds_way_and_their_logits_are_the_same(training, monkeypatch):
    calls, convolve = [], winograd.convolve
    monkeypatch.setattr(winograd, "convolve", lambda *given: calls.append(given) or convolve(*given))
    model = build_model("fast-resnet", classes=10).train(training)
    images = torch.rand(winograd.FEWEST_IMAGES, 3, 32, 32)
    with torch.no_grad():
        answers = model(images)
    assert not calls
    torch.testing.assert_close(model(images), answers, atol=1e-5, rtol=0)
    assert len(calls) == 4


@pytest.mark.parametrize(("kernel", "stride", "shape"), [(3, 1, (4, 4)), (3, 2, (7, 5)), (4, 2, (8, 6))])
def test_the_convolution_of_small_maps_and_its_gradients_are_torchs(kernel, stride, shape):
    maps = torch.randn(2 * small_maps.SIDE_BY_SIDE, 5, *shape, dtype=torch.float64, requires_grad=True)
    filters = torch.randn(7, 5, kernel, kernel, dtype=torch.float64, requires_grad=True)
    ours = small_maps.convolve(maps, filters, stride)
    theirs = functional.conv2d(maps, filters, stride=stride, padding=1)
    torch.testing.assert_close(ours, theirs)
    outer = torch.randn_like(theirs)
    torch.testing.assert_close(*[torch.autograd.grad(each, [maps, filters], outer) for each in (ours, theirs)])


@pytest.mark.skipif(not torch.cpu.get_capabilities().get("amx_bf16"), reason="needs a CPU with AMX")
def test_training_in_bf16_has_the_same_gradients_with_the_faster_way_for_small_maps(monkeypatch):
    model = build_model("fast-resnet-16", classes=10).train()
    images = torch.rand(small_maps.SIDE_BY_SIDE, 3, 32, 32)

    def gradient():
        with torch.autocast("cpu", torch.bfloat16):
            loss = model(images).float().square().mean()
        return torch.cat([each.flatten() for each in torch.autograd.grad(loss, list(model.parameters()))])

    calls, convolve = [], small_maps.convolve
    monkeypatch.setattr(small_maps, "convolve", lambda *given: calls.append(given) or convolve(*given))
    faster = gradient()
    monkeypatch.setattr(small_maps, "suits", lambda *given: False)
    plain = gradient()
    assert len(calls) == 6
    assert (faster - plain).norm() < 0.01 * plain.norm()


@pytest.mark.parametrize("name", ["fast-resnet-", "fast-resnet-0", "fast-resnet18"])
def test_a_width_that_is_no_number(name):
    with pytest.raises(sparring.UsageError, match="fast-resnet-128"):
        build_model(name, classes=10)


def test_the_attack_is_uniform_noise_and_then_one_whole_step():
    adversary = planned_adversary(VisionSettings.preset("fast", data="cifar10", eps=0.1))
    delta = adversary(lambda delta: delta.sum(1), Domain(torch.zeros(100, 100)))
    assert delta.quantile(torch.tensor([0, 0.25, 0.5, 1])).tolist() == pytest.approx([0, 0.05, 0.1, 0.2], abs=0.003)


def test_more_steps_make_it_an_ordinary_attack():
    adversary = planned_adversary(VisionSettings.preset("fast", data="cifar10", eps=0.1, steps=5))
    delta = adversary(lambda delta: delta.sum(1), Domain(torch.zeros(2, 3)))
    torch.testing.assert_close(delta, torch.full((2, 3), 0.1))


@pytest.mark.parametrize("epochs", [1, 2, 40])
def test_the_ramp_and_the_schedule_are_shares_of_any_run(epochs):
    settings = VisionSettings.preset("fast", data="cifar10", epochs=epochs, eps_ramp=0.25, lr=1.0)
    steps = 1000 // epochs
    assert [budget_share(step, steps, settings) for step in (24, 124, 249, 999)] == pytest.approx([0.1, 0.5, 1, 1])
    rates = [learning_rate(step, steps, settings) for step in (0, 25, 50, 525, 999)]
    assert rates == pytest.approx([0, 0.5, 1, 0.5, 0], abs=0.011)


def test_the_preset_hardens_the_digits(tmp_path):
    small = {"model": "fast-resnet-16", "eps": 0.1, "epochs": 4, "batch_size": 32, "test_size": 100, "curve": False}
    run = sparring.train(VisionSettings.preset("fast", data="digits", out=tmp_path / "run", attack="pgd", **small))
    assert run.metrics["robust_accuracy"] > 0.7
    assert sparring.load(run).architecture == "fast-resnet-16"


@pytest.mark.parametrize(("name", "backbone"), [("wrn-16-8", "preact-resnet18"), ("wrn-10-1", "fast-resnet-16")])
def test_a_policy_network_costs_no_more_than_the_classifier(name, backbone):
    """In millions of multiply-adds: 1,550 against 555, and 12.5 against 3.7, where the next width has 14.5."""
    assert default_backbone(build_model(name, classes=10)) == backbone
