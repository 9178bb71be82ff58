"""Muon against torch's own, and with everything else in a run."""

import copy
from dataclasses import replace

import pytest
import torch
from torch import nn

from sparring import Settings, TensorExamples
from sparring.adversary.adapter import TensorAdapter
from sparring.methods.names import METHODS
from sparring.runtime.processes import Processes
from sparring.training.loop import Loop
from sparring.training.muon import MOMENTUM, NEWTON_SCHULZ_STEPS, Muon, hidden_matrices, orthogonalised
from sparring.training.plan import planned_adversary, planned_method

SOUND = torch.tensor(True)
SETTINGS = Settings(data="", method="at", optimizer="muon", lr=0.05, eps=0.05, steps=2, epochs=4, batch_size=16)


def make_loop(**changes):
    torch.manual_seed(0)
    points = torch.randn(64, 4)
    examples = TensorExamples({"x": points}, (points[:, 0] > 0).long())
    model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 2))
    settings = replace(SETTINGS, **changes)
    return Loop(
        TensorAdapter(model, None),
        examples,
        settings,
        method=planned_method(settings),
        adversary=planned_adversary(settings),
        processes=Processes(torch.device("cpu")),
    )


@pytest.mark.parametrize("shape", [(8, 24), (16, 16), (24, 8)])
def test_steps_are_those_of_torchs_muon_at_a_fixed_norm(shape):
    start = nn.functional.normalize(torch.randn(shape).flatten(), dim=0).view(shape) * min(shape) ** 0.5
    ours, theirs = nn.Parameter(start.clone()), nn.Parameter(start.clone())
    muon = Muon([ours], bf16=False)
    their_factor = max(1, shape[0] / shape[1]) ** 0.5
    reference = torch.optim.Muon(
        [theirs], lr=0.1 / their_factor, weight_decay=0, momentum=MOMENTUM, ns_steps=NEWTON_SCHULZ_STEPS
    )
    for _ in range(5):
        ours.grad = torch.randn(shape)
        theirs.grad = ours.grad.clone()
        muon.step(0.1, SOUND)
        reference.step()
        theirs.data *= start.norm() / theirs.data.norm()
    assert (ours - theirs).norm() < 0.04 * (theirs - start).norm()  # torch's own computes in bf16.


def test_orthogonalising_keeps_the_singular_vectors_and_evens_out_the_values():
    left, right = torch.linalg.qr(torch.randn(6, 6)).Q, torch.linalg.qr(torch.randn(20, 6)).Q
    matrix = left @ torch.logspace(0, -1.5, 6).diag() @ right.T
    values = left.T @ orthogonalised(matrix) @ right
    torch.testing.assert_close(values, values.diag().diag(), atol=1e-3, rtol=0)
    assert values.diag().tolist() == pytest.approx([1] * 6, abs=0.35)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_filter_bank_is_a_matrix_of_its_outputs(layout):
    bank = nn.Parameter(torch.randn(4, 3, 3, 3).contiguous(memory_format=layout))
    matrix = nn.Parameter(bank.detach().flatten(1).clone())
    bank.grad = torch.randn_like(bank)
    matrix.grad = bank.grad.flatten(1).clone()
    Muon([bank, matrix], bf16=False).step(0.1, SOUND)
    torch.testing.assert_close(bank.flatten(1), matrix)


def test_the_first_and_last_layers_embeddings_and_zeros_are_left_to_sgd():
    model = nn.Sequential(nn.Embedding(5, 4), *(nn.Linear(4, 4) for _ in range(4)))
    nn.init.zeros_(model[3].weight)
    assert [id(weight) for weight in hidden_matrices(model)] == [id(model[2].weight)]


def test_a_step_that_is_not_sound_changes_nothing():
    weight = nn.Parameter(torch.eye(3))
    weight.grad = torch.full((3, 3), torch.nan)
    muon = Muon([weight], bf16=False)
    muon.step(0.1, ~SOUND)
    assert torch.equal(weight, torch.eye(3))
    assert not muon.momentum[weight].any()


@pytest.mark.parametrize("changes", [{"method": name} for name in METHODS] + [{"awp": 0.005}, {"swa": 0.5}], ids=str)
def test_every_way_to_train_learns_with_muon(changes):
    loop = make_loop(epochs=10, **changes)
    hidden = loop.adapter.model[2].weight
    before = hidden.detach().clone()
    list(loop.epochs())
    batch = loop.examples.batch(torch.arange(64))
    assert (loop.candidate()(batch).argmax(1) == batch.labels).float().mean() > 0.85
    assert (hidden - before).norm() > 0.1 * before.norm()
    assert hidden.norm().item() == pytest.approx(before.norm().item(), rel=1e-4)


def test_a_run_resumes_exactly():
    whole, first, second = (make_loop(awp=0.005, swa=0.9, clip_norm=0.1) for _ in range(3))
    list(whole.epochs())
    next(first.epochs())
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    list(second.epochs())
    torch.testing.assert_close(second.state_dict(), whole.state_dict(), atol=0, rtol=0)
