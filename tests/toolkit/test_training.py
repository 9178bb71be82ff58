"""The loop: schedules, accumulation, clipping, bad steps, and the choice of the best epoch."""

import copy
import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from sparring import AT, NFGSM, PGD, Settings, Standard, TensorExamples, UsageError
from sparring.adversary.adapter import TensorAdapter
from sparring.core.examples import stratified_split
from sparring.evaluation.evaluator import Evaluator
from sparring.runtime.processes import Processes
from sparring.training.batches import batch_sizes, shuffled_batches
from sparring.training.loop import Loop
from sparring.training.plan import planned_method
from sparring.training.schedules import budget_share, learning_rate, ramped
from sparring.training.selection import Selection


def make_loop(method=None, model=None, **changes):
    torch.manual_seed(0)
    examples = TensorExamples({"x": torch.randn(21, 4)}, torch.randint(2, (21,)))
    model = model or nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))
    settings = Settings(**{"data": "", "eps": 0.1, "epochs": 2, "batch_size": 7} | changes)
    options = {
        "method": method or AT(),
        "adversary": PGD(0.1, start="zero"),
        "processes": Processes(torch.device("cpu")),
    }
    return Loop(TensorAdapter(model, None), examples, settings, **options)


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
@pytest.mark.parametrize("accumulate", [1, 2])
def test_the_loop_gives_the_weights_of_a_plain_one(optimizer, accumulate):
    loop = make_loop(Standard(), optimizer=optimizer, accumulate=accumulate, clip_norm=0.2, weight_decay=0.01, lr=0.05)
    model = copy.deepcopy(loop.adapter.model)
    kind, more = (torch.optim.SGD, {"momentum": 0.9}) if optimizer == "sgd" else (torch.optim.AdamW, {})
    plain = kind(model.parameters(), lr=0.05, weight_decay=0.01, **more)
    for epoch in range(2):
        for batch in map(loop.examples.batch, shuffled_batches(loop.examples, [7, 7, 7], 0, epoch)):
            plain.zero_grad()
            nn.functional.cross_entropy(model(batch.inputs["x"]), batch.labels).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.2)
            plain.step()
    list(loop.epochs())
    torch.testing.assert_close(loop.adapter.model.state_dict(), model.state_dict(), atol=1e-5, rtol=1e-4)


def test_two_accumulated_halves_give_the_whole_batchs_adversarial_gradient():
    whole, halves = make_loop(), make_loop(accumulate=2)
    assert [line["train_loss"] for line in whole.epochs()] == pytest.approx(
        [line["train_loss"] for line in halves.epochs()]
    )
    torch.testing.assert_close(whole.adapter.state_dict(), halves.adapter.state_dict())


@pytest.mark.parametrize("pieces", [(1, 2), (2, 1)])
def test_a_run_resumes_with_its_batches_cut_into_other_pieces(pieces):
    first, second = (make_loop(batch_size=9, epochs=4, accumulate=count) for count in pieces)
    assert {len(first.sizes), len(second.sizes)} == {2, 3}
    list(itertools.islice(first.epochs(), 3))
    second.load_state_dict(first.state_dict())
    (last,) = second.epochs()
    assert "skipped_examples" not in last and second.step == second.total_steps


def test_warmup_epochs_are_clean():
    assert next(make_loop(warmup_epochs=1).epochs())["train_loss"] == next(make_loop(Standard()).epochs())["train_loss"]


def test_schedules():
    def rates(**changes):
        return [learning_rate(step, 2, Settings(data="", lr=1.0, epochs=4, **changes)) for step in range(8)]

    assert rates(schedule="step") == pytest.approx([1, 1, 1, 1, 0.1, 0.1, 0.01, 0.01])
    assert rates(schedule="linear", warmup_epochs=2) == [1 - step / 8 for step in range(8)]
    cycle = rates(schedule="one-cycle")
    assert cycle[0] < cycle[1] < cycle[2] > cycle[3] > cycle[7] > 0 and cycle[2] == pytest.approx(1, abs=0.05)
    ramp = Settings(data="", warmup_epochs=1, eps_ramp_epochs=2)
    assert [budget_share(step, 2, ramp) for step in range(2, 7)] == [0.25, 0.5, 0.75, 1, 1]


def test_seats_schedule_the_cosine_and_the_ramp_of_steps():
    def rates(schedule):
        return [learning_rate(step, 10, Settings(data="", lr=1.0, epochs=12, schedule=schedule)) for step in range(120)]

    assert rates("piecewise-linear") == pytest.approx(np.interp(range(120), [0, 40, 80, 120], [1, 1, 0.1, 0.01]))
    cosine = rates("cosine")
    assert cosine[:6] == pytest.approx(np.arange(0.5, 6) / 6) and cosine[62] + cosine[63] == pytest.approx(1)
    settings, attack = Settings(data="", ramp_steps=True), PGD(1.0, steps=10)
    found = [ramped(attack, share, settings) for share in (0.1, 0.5, 1.0)]
    assert [(each.eps, each.steps, each.stride) for each in found] == [(0.1, 2, 0.1), (0.5, 5, 0.25), (1.0, 10, 0.25)]


def test_progress_counts_the_adversarial_steps():
    seen = []

    class Watched(AT):
        def attack(self, step):
            seen.append(step.progress)

    list(make_loop(Watched(), epochs=3, warmup_epochs=1).epochs())
    assert seen == pytest.approx(np.arange(6) / 6)


def test_a_step_that_is_not_finite_changes_nothing():
    loop = make_loop(model=nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 2)))
    loop.examples.tensors["x"][3] = torch.nan
    assert [line["skipped_examples"] for line in loop.epochs()] == [7, 7]
    assert all(tensor.isfinite().all() for tensor in loop.adapter.state_dict().values())
    loop = make_loop()
    loop.examples.tensors["x"][:] = torch.nan
    with pytest.raises(UsageError, match="stayed non-finite"):
        list(loop.epochs())


def test_batches_use_every_example_once_and_group_like_lengths():
    examples = TensorExamples({}, torch.zeros(1001))
    examples.lengths = torch.randint(5, 100, (1001,))
    batches = shuffled_batches(examples, batch_sizes(1001, 10, least=2), 0, 0)
    assert sorted(torch.cat(batches).tolist()) == list(range(1001)) and min(map(len, batches)) == 10
    assert sum(len(rows) * examples.lengths[rows].max() for rows in batches) < 1.05 * examples.lengths.sum()


def test_splits_are_stratified_seeded_and_spare_a_rare_class():
    labels = torch.tensor([0] * 900 + [1] * 99 + [2])
    chosen, rest = stratified_split(labels, 100, seed=0, spare=True)
    assert labels[chosen].bincount().tolist() == [90, 10] and sorted([*chosen.tolist(), *rest.tolist()]) == list(
        range(1000)
    )
    assert torch.equal(chosen, stratified_split(labels, 100, 0, spare=True)[0])
    assert not torch.equal(chosen, stratified_split(labels, 100, 1, spare=True)[0])


def reviewed(monkeypatch, loop, epochs):
    """Review made-up epochs of (warm-up, collapsed, clean, robust). Each has its number as its weights."""
    selection, labels = Selection(loop, loop.examples), torch.tensor([0, 1])
    for number, (warmup, collapsed, clean, robust) in enumerate(epochs, start=1):

        def verdicts(evaluator, *_, figures=(collapsed, clean, robust)):
            accuracies = {"clean_accuracy": figures[1], "robust_accuracy": figures[2]}
            return SimpleNamespace(
                attacks=evaluator.attacks, labels=labels, clean=labels * (not figures[0]), **accuracies
            )

        monkeypatch.setattr(Evaluator, "examples", verdicts)
        loop.adapter.model[0].bias.data.fill_(number)
        selection.review({"epoch": number, "warmup": warmup})
    assert selection.best_weights["model.0.bias"][0] == selection.best["epoch"]
    return selection


@pytest.mark.parametrize(("method", "best"), [(AT(), 3), (Standard(), 4)])
def test_the_best_epoch_is_neither_a_warmup_nor_collapsed(monkeypatch, method, best):
    epochs = [(True, False, 1.0, 1.0), (False, True, 0.95, 0.95), (False, False, 0.7, 0.5), (False, False, 0.9, 0.4)]
    assert reviewed(monkeypatch, make_loop(method), epochs).best["epoch"] == best


def test_the_guard_leaves_standard_training_as_it_is(monkeypatch):
    """So a preset that has the guard serves the baseline too."""
    assert planned_method(Settings(data="x", model="x", method="standard", guard=True)) == Standard()
    loop = make_loop(Standard(), guard=True)
    selection = reviewed(monkeypatch, loop, [(False, False, 0.9, 0.4), (False, False, 0.85, 0.01)])
    assert [line.get("guard") for line in selection.history] == [None, None]


def test_the_guard_goes_back_to_the_best_weights_with_a_stronger_attack(monkeypatch):
    loop = make_loop(NFGSM(), guard=True)
    selection = reviewed(
        monkeypatch, loop, [(False, False, 0.7, 0.4), (False, False, 0.7, 0.35), (False, False, 0.9, 0.01)]
    )
    assert [line.get("guard") for line in selection.history] == [None, None, True]
    assert loop.adapter.model[0].bias[0] == 1 and loop.method == AT() and loop.adversary.steps > 10
    resumed = Selection(make_loop(NFGSM(), guard=True), loop.examples)
    resumed.load_state_dict(selection.state_dict())
    assert (resumed.loop.method, resumed.loop.adversary) == (loop.method, loop.adversary)
