"""A PyTorch job that stays inside its slice, and saves its work when it is told to stop.

    aliquot run --gpu 1/3 --requeue -- python3 examples/pytorch_job.py

It fits a small network to a made-up function. Started again, it goes on from its checkpoint.
"""

import argparse
import os
import signal
import sys
import threading
from pathlib import Path

import torch

# The CUDA context and libraries count against the lease, but not against PyTorch's own cap.
CONTEXT_MIB = 1024


def stay_inside_lease() -> None:
    """Makes an allocation past the lease fail in this job, instead of in its neighbour."""
    lease_mib = int(os.environ.get("ALIQUOT_GPU_MEM_MIB", "0"))
    total_mib = torch.cuda.mem_get_info()[1] >> 20
    # Under a cap the card already seems to be the size of the lease.
    if 0 < lease_mib < total_mib:
        pool_mib = max(lease_mib - CONTEXT_MIB, lease_mib // 2)
        torch.cuda.set_per_process_memory_fraction(pool_mib / total_mib)


def main() -> int:
    parser = argparse.ArgumentParser(description="Train a small network on a GPU slice.")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--checkpoint", type=Path, default=Path("checkpoint.pt"))
    args = parser.parse_args()

    # SIGTERM comes a grace time before SIGKILL. A job that handles it keeps the GPU until then.
    told_to_stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: told_to_stop.set())

    # Aliquot has set CUDA_VISIBLE_DEVICES, so the granted device is simply "cuda".
    stay_inside_lease()
    layers = [torch.nn.Linear(16, 512), torch.nn.GELU(), torch.nn.Linear(512, 1)]
    model = torch.nn.Sequential(*layers).to("cuda")
    optimiser = torch.optim.Adam(model.parameters())
    step = 0
    if args.checkpoint.exists():
        saved = torch.load(args.checkpoint)
        model.load_state_dict(saved["model"])
        optimiser.load_state_dict(saved["optimiser"])
        step = saved["step"]
    print(f"from step {step}, on {os.environ.get('ALIQUOT_GPU', 'all')} of a GPU", flush=True)

    while step < args.steps and not told_to_stop.is_set():
        inputs = torch.randn(4096, 16, device="cuda")
        loss = torch.nn.functional.mse_loss(model(inputs), inputs.sin().sum(1, keepdim=True))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        step += 1
        if step % 500 == 0:
            print(f"step {step}: loss {loss.item():.4f}", flush=True)

    # By way of a second file, so that a SIGKILL in the middle leaves the old checkpoint whole.
    draft = args.checkpoint.with_suffix(".new")
    state = {"model": model.state_dict(), "optimiser": optimiser.state_dict(), "step": step}
    torch.save(state, draft)
    draft.replace(args.checkpoint)
    print(f"saved step {step}")
    return 0 if step >= args.steps else 128 + signal.SIGTERM


if __name__ == "__main__":
    sys.exit(main())
