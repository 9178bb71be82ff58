"""CUDA graphs over the attack's passes.

Launching a ResNet's kernels from Python takes longer than running them. The model's eval-mode forward pass and its
input gradient are therefore recorded once per shape and replayed. Losses and projections stay ordinary torch code, so
every method gains, a user's own included.
"""

import warnings
from collections import Counter
from typing import Any

import torch
from torch import Tensor, nn

from sparring.core.batches import Batch
from sparring.core.errors import first_line
from sparring.methods.step import Forward

# A shape must recur before it earns a recording, and few are kept, as each holds a pass's activations.
CALLS_BEFORE_RECORDING = 4
MAX_RECORDINGS = 2


class _Recording:
    def __init__(self, forward: Forward, batch: Batch, delta: Tensor) -> None:
        self.batch = Batch({name: part.clone() for name, part in batch.inputs.items()}, batch.labels.clone())
        self.delta = delta.detach().clone().requires_grad_()
        self.loaded: Batch | None = None
        self.forward = torch.cuda.CUDAGraph()
        self.backward = torch.cuda.CUDAGraph()
        stream = torch.cuda.Stream()
        debug_mode = torch.cuda.get_sync_debug_mode()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.enable_grad():
            with torch.cuda.stream(stream), warnings.catch_warnings(action="ignore"):
                torch.autograd.grad(forward(self.batch, self.delta).sum(), self.delta)
                # A model that reads a value back cannot be recorded. Find that out before a capture is under way.
                torch.cuda.set_sync_debug_mode("error")
                try:
                    torch.autograd.grad(forward(self.batch, self.delta).sum(), self.delta)
                finally:
                    torch.cuda.set_sync_debug_mode(debug_mode)
            torch.cuda.current_stream().wait_stream(stream)
            with torch.cuda.graph(self.forward, stream=stream, capture_error_mode="thread_local"):
                logits = forward(self.batch, self.delta)
            self.outer = torch.empty_like(logits)
            with torch.cuda.graph(self.backward, self.forward.pool(), stream, capture_error_mode="thread_local"):
                (self.gradient,) = torch.autograd.grad(logits, self.delta, self.outer)
        self.logits = logits.detach()
        self.passes = 0

    def run(self, batch: Batch, delta: Tensor | None) -> Tensor:
        if batch is not self.loaded:
            for name, part in batch.inputs.items():
                self.batch.inputs[name].copy_(part)
            self.loaded = batch
        if delta is None:
            self.delta.data.zero_()
        else:
            self.delta.data.copy_(delta)
        self.forward.replay()
        self.passes += 1
        return self.logits.clone()


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, delta: Tensor, recording: _Recording, batch: Batch) -> Tensor:
        logits = recording.run(batch, delta)
        context.call = delta.detach(), recording, batch, recording.passes
        return logits

    @staticmethod
    def backward(context: Any, outer: Tensor) -> tuple[Tensor, None, None]:
        delta, recording, batch, passes = context.call
        if recording.passes != passes:  # Another pass has overwritten this one's activations.
            recording.run(batch, delta)
        recording.outer.copy_(outer)
        recording.backward.replay()
        recording.passes += 1
        return recording.gradient.clone(), None, None


class Replayed:
    """An eval-mode forward pass that is differentiable in δ only, and replayed on CUDA where that is possible."""

    def __init__(self, forward: Forward, model: nn.Module) -> None:
        self.forward = forward
        self.model = model
        self.recordings: dict[tuple[Any, ...], _Recording] = {}
        self.calls: Counter[tuple[Any, ...]] = Counter()
        self.addresses: list[int] = []
        self.checked: Batch | None = None
        self.possible = True

    def __call__(self, batch: Batch, delta: Tensor | None) -> Tensor:
        if not (self.possible and batch.labels.is_cuda):
            return self.forward(batch, delta)
        if batch is not self.checked:  # A recording reads the weights where they were when it was made.
            addresses = [tensor.data_ptr() for tensor in (*self.model.parameters(), *self.model.buffers())]
            if addresses != self.addresses:
                self.recordings.clear()
                self.calls.clear()
            self.addresses = addresses
            self.checked = batch
        shape = tuple((part.shape, part.dtype) for part in batch.inputs.values())
        if shape not in self.recordings:
            self.calls[shape] += 1
            if delta is None or self.calls[shape] < CALLS_BEFORE_RECORDING or len(self.recordings) >= MAX_RECORDINGS:
                return self.forward(batch, delta)
            try:
                with torch.cuda.device(batch.labels.device):  # A capture sees the current device's work alone.
                    self.recordings[shape] = _Recording(self.forward, batch, delta)
            except RuntimeError as error:
                self.possible = False
                warnings.warn(f"This model attacks without CUDA graphs: {first_line(error)}.", stacklevel=2)
                return self.forward(batch, delta)
        recording = self.recordings[shape]
        return recording.run(batch, None) if delta is None else _Replay.apply(delta, recording, batch)
