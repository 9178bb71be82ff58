"""Times contenders in turns, in one process, after a warm-up, and prints a Markdown table."""

import argparse
import ctypes
import gc
import re
import statistics
import time
from functools import partial
from pathlib import Path

import torch

from sparring.runtime.precision import has_fast_bf16


def options(description, **defaults):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu", type=torch.device)
    for name, default in defaults.items():
        kind = {"action": "store_true"} if default is False else {"default": default, "type": type(default)}
        parser.add_argument(f"--{name.replace('_', '-')}", **kind)
    chosen = parser.parse_args()
    print(f"\n## {description}\n\n{hardware(chosen.device)}\n", flush=True)
    return chosen


def hardware(device):
    name = torch.cuda.get_device_name() if device.type == "cuda" else torch.cpu.get_capabilities().get("cpu_name")
    threads = f", {torch.get_num_threads()} threads" if device.type == "cpu" else ""
    return f"{name}{threads}, {'with' if has_fast_bf16(device) else 'no'} hardware bf16, torch {torch.__version__}"


def seconds(work, device):
    synchronize = torch.cuda.synchronize if device.type == "cuda" else lambda: None
    synchronize()
    start = time.perf_counter()
    work()
    synchronize()
    return time.perf_counter() - start


def resident_megabytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def idle_graph_bytes():
    """What CUDA graphs hold for their replays, which the allocator does not count as allocated."""
    pooled = [segment for segment in torch.cuda.memory_snapshot() if tuple(segment["segment_pool_id"]) != (0, 0)]
    return sum(segment["total_size"] - segment["allocated_size"] for segment in pooled)


def peak_megabytes(work, device):
    """The most memory that `work` holds beyond what was held before. On a CPU this needs Linux."""
    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated() + idle_graph_bytes()
        work()
        return (torch.cuda.max_memory_allocated() + idle_graph_bytes() - before) / 2**20
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = resident_megabytes("VmRSS")
    work()
    return resident_megabytes("VmHWM") - before


def contest(contenders, device, *, repeats, calls=1, warmup=1):
    """The median seconds per call of each contender. The first is the one that the others are compared with."""
    times, memory = {name: [] for name in contenders}, {}

    def timed(name, calls):
        times[name].append(seconds(lambda: [contenders[name]() for _ in range(calls)], device) / calls)

    for name in contenders:  # Memory is measured in the warm-up, or else in the first repeat.
        memory[name] = peak_megabytes(partial(timed, name, warmup or calls), device)
        del times[name][: bool(warmup)]
    for _ in range(repeats - (not warmup)):
        for name in contenders:
            timed(name, calls)
    medians = {name: statistics.median(each) for name, each in times.items()}
    print("| | Median ms | Range | Time against the first | Peak MB |\n| --- | --- | --- | --- | --- |")
    for name, median in medians.items():
        span = f"{1000 * min(times[name]):.1f} to {1000 * max(times[name]):.1f}"
        ratio = median / next(iter(medians.values()))
        print(f"| {name} | {1000 * median:.1f} | {span} | {ratio:.2f}× | {memory[name]:.0f} |")
    print(flush=True)
    return medians


def report_rate(flops, elapsed, device, bf16):
    """How near some work came to this machine's rate on one large matrix product."""
    size = 8192 if device.type == "cuda" else 2048
    matrix = torch.randn(size, size, device=device, dtype=torch.bfloat16 if bf16 else torch.float32)
    peak = 2 * size**3 / min(seconds(lambda: matrix @ matrix, device) for _ in range(5))
    rate = flops / elapsed
    print(
        f"Sparring: {rate / 1e9:,.0f} GFLOP/s, {rate / peak:.0%} of a matrix product's {peak / 1e9:,.0f}.", flush=True
    )
