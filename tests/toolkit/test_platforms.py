"""What a CPU under Linux can show of CUDA, MPS, Windows and accelerate."""

import contextlib
import io
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

import sparring
from sparring import PGD, AdversarialLoss, Batch
from sparring.adversary.adapter import TensorAdapter
from sparring.cli.exits import as_command
from sparring.runtime.models import eval_mode
from sparring.runtime.precision import full_precision
from sparring.runtime.processes import Processes
from sparring.storage.folder import shell_line
from sparring.training import graphs
from sparring_tabular import TableSettings

QUICK = {"data": "breast-cancer", "epochs": 1, "attack": "fgsm", "curve": False}


def test_recurrent_layers_keep_the_mode_that_cudnn_can_differentiate_and_lose_their_dropout():
    layer, x = nn.LSTM(4, 4, num_layers=2, dropout=0.5).eval(), torch.rand(5, 3, 4)
    with eval_mode(layer):
        inside, training = layer(x)[0], layer.training
    assert training and not layer.training and layer.dropout == 0.5 and torch.equal(inside, layer(x)[0])


@pytest.mark.parametrize("products", ["highest", "high"])
def test_full_precision_keeps_both_sets_of_switches_readable(products):
    torch.set_float32_matmul_precision(products)
    try:
        with full_precision(torch.device("cuda")):
            assert not torch.backends.cudnn.allow_tf32 and not torch.backends.cuda.matmul.allow_tf32
            with torch.backends.cudnn.flags(enabled=False):
                pass
        assert torch.backends.cudnn.allow_tf32 and torch.get_float32_matmul_precision() == products
    finally:
        torch.set_float32_matmul_precision("highest")


def test_graphs_are_captured_on_the_batchs_device(monkeypatch):
    entered, labels = [], SimpleNamespace(is_cuda=True, device="cuda:1")
    monkeypatch.setattr(torch.cuda, "device", lambda device: entered.append(device) or contextlib.nullcontext())
    monkeypatch.setattr(graphs, "_Recording", lambda *_: entered.append("captured"))
    monkeypatch.setattr(graphs._Replay, "apply", lambda *_: None)
    replayed = graphs.Replayed(lambda *_: None, nn.Identity())
    for _ in range(graphs.CALLS_BEFORE_RECORDING):
        replayed(Batch({"x": torch.zeros(1)}, labels), torch.zeros(1))
    assert entered == ["cuda:1", "captured"]


def test_no_float64_on_apples_gpus():
    class OnMps(torch.Tensor):
        is_mps = True

    class Refusing(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            name = getattr(func, "__name__", "")
            assert not (name == "double" and isinstance(args[0], OnMps))
            result = func(*args, **kwargs or {})
            return result.as_subclass(torch.Tensor) if name == "to" else result

    x, adapter = torch.rand(3, 2), TensorAdapter(nn.Identity(), (0, 1))
    with Refusing():
        assert torch.equal(adapter.perturbed(x.as_subclass(OnMps), torch.zeros(3, 2)), x)


def test_a_frozen_base_may_be_bf16():
    model = nn.Sequential(nn.Linear(4, 8).bfloat16().requires_grad_(False), nn.ReLU(), nn.Linear(8, 2))
    x, y = torch.rand(16, 4), torch.randint(2, (16,))
    clean, attacked = (AdversarialLoss(model, method=method, attack=PGD(0.3))(x, y) for method in ("standard", "at"))
    attacked.backward()
    assert attacked > clean and model[2].weight.grad.dtype == torch.float32


def test_windows_has_no_sigpipe_and_its_own_quotes(monkeypatch):
    monkeypatch.delattr(signal, "SIGPIPE", raising=False)
    with pytest.raises(SystemExit, match="141"), as_command():
        raise BrokenPipeError
    monkeypatch.setattr(sys, "platform", "win32")
    line = shell_line(["sparring", r"C:\My data\a.csv", r"runs\a", "<=50K"])
    assert line == r'sparring "C:\My data\a.csv" runs\a "<=50K"'


def test_a_run_completes_where_its_output_has_no_greek(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(printed := io.BytesIO(), encoding="cp1252"))
    sparring.sweep(TableSettings(**QUICK, out=tmp_path))
    print(sparring.evaluate(nn.Identity(), torch.eye(2), [0, 1], eps=0.1, attack="fgsm"), flush=True)
    assert printed.getvalue().count(b"Robust accuracy") == 2


def test_a_run_leaves_accelerate_to_the_user(tmp_path):
    script = (
        "import sparring, sparring_tabular, accelerate\n"
        f"sparring.train(sparring_tabular.TableSettings(**{QUICK}, trackers='tensorboard', out={str(tmp_path)!r}))\n"
        "assert not accelerate.PartialState._shared_state"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_processes_wait_for_hours(monkeypatch):
    asked = {}

    def state(**options):
        asked.update(options)
        return SimpleNamespace(num_processes=2, process_index=0, device=torch.device("cpu"))

    monkeypatch.setattr("accelerate.PartialState", state)
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "0")
    assert Processes.launched("cpu").count == 2 and asked["timeout"].total_seconds() >= 12 * 3600
