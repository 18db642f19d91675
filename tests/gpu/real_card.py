"""Tries the caps on a real NVIDIA card, which nobody else may be using.

    pip install torch 'jax[cuda]' nvidia-ml-py
    python3 tests/gpu/real_card.py target/release/aliquot [CHECK]...

It starts a daemon of its own, so stop any other first. It prints a line for each check, and exits 0
only if all have passed. One that lacks its package fails.
"""

import ctypes
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

MIB = 1 << 20
LEASE_MIB = 4096
# What the daemon lets a job be over by before it calls that an overuse.
SLACK_MIB = 64
OUT_OF_MEMORY = 2


# These run inside a job.


def held_mib() -> int:
    """What the driver counts for this process, which no cap changes."""
    import pynvml

    pynvml.nvmlInit()
    card = pynvml.nvmlDeviceGetHandleByUUID(os.environ["CUDA_VISIBLE_DEVICES"])
    listed = pynvml.nvmlDeviceGetComputeRunningProcesses(card)
    own = [it.usedGpuMemory for it in listed if it.pid == os.getpid()]
    assert own, "NVML does not list this process; run in the host's pid namespace"
    return int(own[0] // MIB)


def check_full(least_mib: int) -> str:
    held, lease = held_mib(), int(os.environ["ALIQUOT_GPU_MEM_MIB"])
    assert lease - least_mib <= held <= lease + SLACK_MIB, f"refused at {held} of {lease} MiB"
    return f"refused at {held} of {lease} MiB"


def driver() -> ctypes.CDLL:
    cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    assert cuda.cuInit(0) == 0
    assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert cuda.cuCtxSetCurrent(context) == 0
    return cuda


def job_fill() -> str:
    """Fills its lease, and compares the cap's count with NVML's on the way."""
    cuda, worst = driver(), 0
    block, free, total = ctypes.c_uint64(), ctypes.c_size_t(), ctypes.c_size_t()
    while (status := cuda.cuMemAlloc_v2(ctypes.byref(block), ctypes.c_size_t(65 * MIB))) == 0:
        assert cuda.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)) == 0
        worst = max(worst, abs((total.value - free.value) // MIB - held_mib()))
    assert status == OUT_OF_MEMORY and worst <= SLACK_MIB, (status, worst)
    return f"{check_full(130)}; the cap and NVML differ by {worst} MiB at most"


def job_hold() -> str:
    print(job_fill(), flush=True)
    sys.stdin.read()
    return ""


def job_time() -> str:
    cuda, block, size = driver(), ctypes.c_uint64(), ctypes.c_size_t(256)
    # This one keeps the page that the others come from.
    assert cuda.cuMemAlloc_v2(ctypes.byref(ctypes.c_uint64()), size) == 0
    rounds = []
    for _ in range(30):
        began = time.perf_counter_ns()
        for _ in range(5000):
            cuda.cuMemAlloc_v2(ctypes.byref(block), size)
            cuda.cuMemFree_v2(block)
        rounds.append((time.perf_counter_ns() - began) // 5000)
    return str(min(rounds))


def job_launches() -> str:
    import torch

    value, rounds = torch.zeros(1, device="cuda"), []
    for _ in range(30):
        began = time.perf_counter_ns()
        for _ in range(5000):
            value.add_(1)
        torch.cuda.synchronize()
        rounds.append((time.perf_counter_ns() - began) // 5000)
    return str(min(rounds))


def job_torch() -> str:
    import torch

    assert torch.cuda.get_device_properties(0).total_memory == LEASE_MIB * MIB
    ones, graph = torch.ones(1024, 1024, device="cuda"), torch.cuda.CUDAGraph()
    assert (ones @ ones)[0, 0].item() == 1024
    with torch.cuda.graph(graph):
        product = (ones + ones) @ ones
    blocks: list[object] = []
    try:
        while len(blocks) < LEASE_MIB // 128 + 8:
            blocks.append(torch.ones(128 * MIB, dtype=torch.uint8, device="cuda"))
    except torch.OutOfMemoryError:
        pass
    words = check_full(256)
    blocks.clear()
    torch.cuda.empty_cache()
    graph.replay()
    assert product[0, 0].item() == 2048
    return words


def job_jax() -> str:
    import jax

    assert jax.default_backend() == "gpu"
    blocks: list[object] = []
    try:
        while len(blocks) < LEASE_MIB // 128 + 8:
            blocks.append(jax.numpy.ones(128 * MIB, "uint8").block_until_ready())
    except (RuntimeError, ValueError) as error:
        assert "RESOURCE_EXHAUSTED" in str(error), error
    # Its pool is the lease less 1 GiB. Shrunk twice, it would be a fraction of that.
    assert len(blocks) * 128 >= LEASE_MIB // 2, f"it got only {len(blocks) * 128} MiB"
    return check_full(1536)


# These run outside.


def command(name: str, *request: str) -> list[str]:
    request = request or ("--gpu-mem", f"{LEASE_MIB}MiB")
    return [sys.argv[1], "run", "--no-wait", *request, "--", sys.executable, __file__, name]


def output(words: list[str], **variables: str) -> str:
    done = subprocess.run(
        words, env=os.environ | variables, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, (done.stdout + done.stderr).strip()[-2000:]
    return done.stdout.strip()


def two_jobs() -> str:
    device = json.loads(output([sys.argv[1], "status", "--json"]))["devices"][0]["id"]
    half = command("job_hold", "--gpu", "1/2", "--device", device)
    start = partial(
        subprocess.Popen, half, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )
    with start() as first, start() as second:
        said = [job.stdout.readline().strip() for job in (first, second) if job.stdout]
        assert all(said), "a job failed, for the reason above"
        deadline = time.monotonic() + 30
        while True:
            leases = json.loads(output([sys.argv[1], "status", "--json"]))["leases"]
            if all(it["gpu_mem_mib"] - it.get("gpu_mem_used_mib", 0) < 256 for it in leases):
                break
            assert time.monotonic() < deadline, f"the daemon does not see them full: {leases}"
            time.sleep(0.2)
        assert [it["enforcement"] for it in leases] == ["capped"] * 2, leases
        for job in (first, second):
            job.communicate()
    return said[0]


def overhead(name: str) -> str:
    bare = int(output(command(name, "--gpu", "1/2", "--no-caps")))
    return f"{int(output(command(name, '--gpu', '1/2')))} ns, and {bare} ns with no cap"


def with_torch(allocator: str) -> str:
    return output(command("job_torch"), PYTORCH_CUDA_ALLOC_CONF=allocator)


CHECKS: dict[str, Callable[[], str]] = {
    "torch": lambda: with_torch("backend:native"),
    "torch-expandable": lambda: with_torch("expandable_segments:True"),
    "torch-async": lambda: with_torch("backend:cudaMallocAsync"),
    "jax": lambda: output(command("job_jax")),
    "tally": lambda: output(command("job_fill")),
    "two-jobs": two_jobs,
    "allocation-time": lambda: overhead("job_time"),
    "launch-time": lambda: overhead("job_launches"),
    "doctor": lambda: output([sys.argv[1], "doctor", "--gpu"]).splitlines()[-1],
}


def main() -> int:
    if len(sys.argv) < 2 or not CHECKS.keys() >= set(sys.argv[2:]):
        sys.exit(f"{__doc__}\nThe checks are {', '.join(CHECKS)}.")
    failed = False
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(ALIQUOT_HOME=f"{folder}/home", ALIQUOT_BOARD="builtin")
        Path(folder, "caps.toml").write_text("caps = true\n")
        try:
            output([sys.argv[1], "config", "apply", f"{folder}/caps.toml"])
            for name in sys.argv[2:] or CHECKS:
                try:
                    print(f"passed  {name}: {CHECKS[name]()}", flush=True)
                except AssertionError as error:
                    print(f"FAILED  {name}: {error}", flush=True)
                    failed = True
        finally:
            output([sys.argv[1], "stop"])
    return int(failed)


if __name__ == "__main__":
    if sys.argv[1:] and sys.argv[1].startswith("job_"):
        print(globals()[sys.argv[1]]())
    else:
        sys.exit(main())
