"""Checks the shim against NVIDIA's real driver library, which answers some calls with no GPU.

real_driver.py DRIVER_FOLDER TOOLKIT_FOLDER, in a capped job
"""

import ctypes
import os
import re
import subprocess
import sys
from pathlib import Path

NO_DEVICE = 100
VERSIONS = [3020, 7000, 10020, 11000, 11020, 11040, *range(12000, 12100, 10), 13000, 13020]
# What a name says about memory.
SUSPECT = re.compile(
    r"Alloc|MemFree|MemCreate|MemRelease|MemMap|MemUnmap|MemPool(Create|Destroy|Trim)|GraphMemTrim"
    r"|Array(3D)?(Create|Destroy)|Ctx(Create|Destroy|Retain|Release|Reset)|GraphAddNode"
    r"|Graph(Launch|Upload)|MemGetInfo|TotalMem|GetProcAddress"
)
# Why each of those needs no hook.
HARMLESS = {
    r"cuMem(AllocHost|HostAlloc|FreeHost)(_v2)?": "it is the host's memory",
    r"cuMem(Alloc|AllocPitch|Free|GetInfo)|cuArray(3D)?Create|cuCtxCreate|cuDeviceTotalMem": (
        "it is the 32-bit form from before CUDA 3.2"
    ),
    r"cu\w*Get(Allocation\w+|Params)|cuGraphMemAllocNodeGetParams": "it only reads",
    r"cuTensorMapSetAllocationClass|cuCtxResetPersistingL2Cache": "it takes no memory",
    r"cuGraphAddMemFreeNode": "the memory stays reserved until a trim",
    r"cuMemMapArrayAsync(_ptsz)?": "the memory was counted when it was made, or is found hidden",
    r"cu(GL|VDPAU)CtxCreate(_v2)?|cuGreenCtx(Create|Destroy)": "a context is found as hidden memory",
}


def exports(library: Path) -> set[str]:
    table = subprocess.check_output(["nm", "--dynamic", "--defined-only", library], text=True)
    return {line.split()[-1] for line in table.splitlines()}


def address(library: ctypes.CDLL, name: str) -> int | None:
    return ctypes.cast(getattr(library, name), ctypes.c_void_p).value


def main() -> None:
    real_path, toolkit = Path(sys.argv[1], "libcuda.so.1"), Path(sys.argv[2])
    hooks = exports(Path(os.environ["LD_AUDIT"]).with_name("libcuda.so.1"))
    offered = exports(real_path)
    header = (toolkit / "include/cuda.h").read_text()
    declared = set(re.findall(r"^\s*CUresult CUDAAPI (cu\w+)", header, re.MULTILINE))
    assert hooks <= offered | declared, f"there is no {hooks - offered - declared}"
    # The header names a function by its plain name, which a macro may turn into a versioned one.
    suspects = {name for name in (offered | declared) - hooks if SUSPECT.search(name)}
    unseen = {it for it in suspects if not any(re.fullmatch(why, it) for why in HARMLESS)}
    assert not unseen, f"hook these, or say why they need none: {sorted(unseen)}"

    # The header is of a later release than the driver.
    hooks &= offered
    shim, real = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL("libaliquot-real-cuda.so")
    hook_for = {address(real, name): address(shim, name) for name in hooks}
    assert not hook_for.keys() & hook_for.values(), "the shim is not in place"
    assert address(ctypes.CDLL(str(real_path)), "cuMemAlloc_v2") == address(shim, "cuMemAlloc_v2")
    assert address(shim, "cuLaunchKernel") == address(real, "cuLaunchKernel")
    assert shim.cuInit(0) == real.cuInit(0) == NO_DEVICE

    asked, swapped = 0, set()
    for name in sorted({re.sub(r"(_v\d)?(_pt[sd][sz])?$", "", it) for it in offered}):
        for version in VERSIONS:
            for flags in range(3):
                answers = []
                for library in (real, shim):
                    out = ctypes.c_void_p()
                    arguments = (name.encode(), ctypes.byref(out), version, ctypes.c_uint64(flags))
                    answers.append((library.cuGetProcAddress_v2(*arguments, None), out.value))
                status, theirs = answers[0]
                assert answers[1] == (status, hook_for.get(theirs, theirs)), (name, version, flags)
                asked += 1
                swapped |= {theirs} & hook_for.keys()
    missed = {name for name in hooks if address(real, name) not in swapped}
    assert not missed, f"never handed out: {missed}"

    # The runtime gets as far as it does with no shim.
    runtime = ctypes.CDLL(str(toolkit / "lib/libcudart.so.13"))
    assert runtime.cudaGetDeviceCount(ctypes.byref(ctypes.c_int())) == NO_DEVICE
    print(f"passed: {len(hooks)} hooks, {asked} requests")


if __name__ == "__main__":
    main()
