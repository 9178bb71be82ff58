"""The CUDA path. These run only where there is a GPU."""

import copy
from dataclasses import replace

import pandas as pd
import pytest
import torch
from torch import nn

import sparring
from sparring import PGD, AdversarialLoss, evaluate
from sparring.methods.names import METHODS
from sparring.runs.parts.kinds import RunOpening
from sparring.runs.task import start_job
from sparring.runtime.processes import Processes
from sparring.training.loop import Loop
from sparring.training.plan import planned_adversary, planned_method
from sparring_nlp import TextSettings
from sparring_tabular import AdversarialClassifier, TableSettings
from sparring_vision import UniformPolicy, VisionSettings, build_model
from sparring_vision.augment import space
from sparring_vision.augment.baselines import fixed_augmenter
from sparring_vision.augment.operations import KINDS, WARPS, recolour_or_warp_

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
DIGITS = {"data": "digits", "model": "small-cnn", "eps": 0.1, "steps": 4, "train_size": 400, "test_size": 100}


@pytest.mark.parametrize("method", ["a3t", "trades", "mma"])
def test_replayed_passes_train_as_ordinary_ones_do(method):
    torch.manual_seed(0)
    x, y = torch.rand(4, 32, 3, 16, 16, device="cuda"), torch.randint(10, (4, 32), device="cuda")
    initial, losses = build_model("small-cnn", classes=10, shape=(3, 16, 16)).cuda(), {}
    for graphs in (True, False):
        model = copy.deepcopy(initial)
        attack = PGD(0.05, steps=5)
        criterion = AdversarialLoss(model, method=method, attack=attack, bounds=(0, 1), graphs=graphs, precision="fp32")
        optimizer, losses[graphs] = torch.optim.SGD(model.parameters(), lr=0.01), []
        torch.manual_seed(1)
        for inputs, labels in zip(x, y, strict=True):
            optimizer.zero_grad()
            (loss := criterion(inputs, labels, torch.arange(32))).backward()
            optimizer.step()
            losses[graphs].append(loss.item())
        assert bool(getattr(criterion._objective._fast, "recordings", None)) == graphs
    assert losses[True] == pytest.approx(losses[False], rel=5e-3)


def test_a_model_that_reads_values_back_trains_without_graphs():
    class Branching(nn.Linear):
        def forward(self, x):
            return super().forward(x if x.sum() > 0 else -x)

    model, x, y = Branching(4, 2).cuda(), torch.rand(8, 4, device="cuda"), torch.randint(2, (8,), device="cuda")
    with pytest.warns(UserWarning, match="without CUDA graphs"):
        loss = AdversarialLoss(model, method="at", attack=PGD(0.1))(x, y)
    assert loss > nn.functional.cross_entropy(model(x), y)


@pytest.mark.parametrize("method", [name for name in METHODS if name != "ibp"])
def test_a_step_never_waits_for_the_device(method):
    settings = VisionSettings(**DIGITS, method=method, augment="uniform", awp=0.005, swa=0.9, clip_norm=1, epochs=2)
    job = start_job(RunOpening(settings))
    loop = Loop(
        job.trainer.adapter.cuda(),
        job.splits.train,
        settings,
        method=planned_method(settings),
        adversary=planned_adversary(settings),
        processes=Processes(torch.device("cuda", 0)),
        augmenter=fixed_augmenter(settings, 10),
    )
    for _ in range(5):
        loop._train_on(torch.arange(64), loop.method)
    torch.cuda.set_sync_debug_mode("error")
    try:
        loop._train_on(torch.arange(64), loop.method)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loop.objective.bf16 and loop.totals[2] == 6 * 64


def test_colour_operations_agree_with_the_cpu():
    options = [(KINDS.index(kind), size) for kind, size in space.OPTIONS if KINDS.index(kind) not in WARPS]
    kinds, sizes = torch.tensor(options).T
    images = torch.randint(256, (len(options), 3, 32, 32), dtype=torch.uint8)
    on_gpu = recolour_or_warp_(images.cuda(), kinds.cuda(), sizes.cuda()).cpu()
    assert (on_gpu.int() - recolour_or_warp_(images.clone(), kinds, sizes)).abs().max() <= 1
    assert UniformPolicy()(images.cuda()).is_cuda


def test_evaluation_agrees_with_the_cpu_and_restores_the_precision_switches():
    torch.manual_seed(0)
    model, x = nn.Linear(20, 5), torch.rand(300, 20)
    y, before = model(x).argmax(1), (torch.backends.cudnn.conv.fp32_precision, torch.cuda.get_rng_state())
    on_cpu = evaluate(model, x, y, eps=0.02, bounds=(0, 1))
    on_gpu = evaluate(model.cuda(), x, y, eps=0.02, bounds=(0, 1))
    assert torch.equal(on_cpu.robust, on_gpu.robust) and on_gpu.adversarial.is_cpu
    assert torch.backends.cudnn.conv.fp32_precision == before[0] and torch.equal(torch.cuda.get_rng_state(), before[1])


@pytest.mark.parametrize(
    "settings",
    [
        VisionSettings(**DIGITS, method="a3t+", augment="aroid", swa=0.9, awp=0.005, epochs=6, batch_size=32, lr=0.03),
        TableSettings(data="breast-cancer", epochs=10, relations=("mean radius <= worst radius",), device="cuda"),
    ],
    ids=["vision", "tabular"],
)
def test_a_whole_run(settings, tmp_path):
    run = sparring.train(replace(settings, out=tmp_path / "run"))
    assert run.config["resolved"]["device"] == "cuda" and run.metrics["clean_accuracy"] > 0.5
    assert sparring.evaluate_run(run, device="cpu", attack="fgsm")["attacks"]["fgsm"] >= run.metrics["robust_accuracy"]


@pytest.mark.parametrize("architecture", ["deberta", "bert"])
def test_text_in_bf16(architecture, tiny_text_model, reviews, tmp_path):
    model = str(tiny_text_model(architecture))
    pd.read_csv(reviews).to_parquet(reviews := tmp_path / "reviews.parquet")
    training = {"precision": "bf16", "lr": 3e-3, "epochs": 12, "warmup_epochs": 10, "batch_size": 8, "curve": False}
    settings = TextSettings(data=str(reviews), model=model, out=tmp_path / "run", eps=1e-3, **training)
    assert sparring.train(settings).metrics["clean_accuracy"] > 0.8


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_recurrent_layers_are_attacked_and_trained(kind):
    class Recurrent(kind):
        def forward(self, x):
            with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
                return super().forward(x)[0][:, -1]

    model, x = Recurrent(4, 3, num_layers=2, dropout=0.3, batch_first=True).eval(), torch.randn(100, 5, 4)
    y = model(x).argmax(1)
    on_cpu, on_gpu = (evaluate(each, x, y, eps=0.3, attack="fgsm") for each in (copy.deepcopy(model), model.cuda()))
    assert (on_cpu.robust != on_gpu.robust).sum() <= 1 and on_cpu.warnings == on_gpu.warnings
    AdversarialLoss(model.train(), attack=PGD(0.1), precision="fp32")(x.cuda(), y.cuda()).backward()
    assert model.weight_ih_l0.grad.any()


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_whole_numbers_and_categories_agree_with_the_cpu(norm):
    rows = pd.DataFrame(torch.randint(6, (300, 3)).numpy(), columns=list("abc")).assign(job=list("pqr") * 100)
    threat = {"budgets": dict.fromkeys("abc", 1.5), "category_changes": 1, "relations": ["a <= b"], "norm": norm}
    model = AdversarialClassifier(**threat, lr=0.02, device="cuda").fit(rows, y := rows["a"] + rows["c"] > 5)
    assert torch.equal(model.evaluate(rows, y).robust, model.set_params(device="cpu").evaluate(rows, y).robust)


def test_compiled_passes_train_as_ordinary_ones_do():
    x, y = torch.rand(3, 32, 3, 16, 16, device="cuda"), torch.randint(10, (3, 32), device="cuda")
    initial, results = build_model("small-cnn", classes=10, shape=(3, 16, 16)).cuda(), []
    for compiled in (True, False):
        model, attack = copy.deepcopy(initial), PGD(0.03, steps=5, start="zero")
        criterion = AdversarialLoss(model, method="mart", attack=attack, awp=0.01, compile=compiled, precision="fp32")
        optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.01), []
        for inputs, labels in zip(x, y, strict=True):
            optimizer.zero_grad()
            (loss := criterion(inputs, labels)).backward()
            optimizer.step()
            losses.append(loss.detach())
        results.append((losses, list(model.buffers())))
    torch.testing.assert_close(*results, rtol=0.02, atol=0.01)
