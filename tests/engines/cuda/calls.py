"""Each way of taking GPU memory, through cuda-bindings, in a job that has 1 GiB on two cards.

With no argument it lists its scenes, and with one it plays that. The driver is the stand-in, whose
contexts take 200 MiB and whose pools grow by 32 MiB.
"""

import os
import struct
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import pynvml
from cuda.bindings import driver as cu

MIB = 1 << 20
CAP = 1024
CONTEXT = 200
ROOM = CAP - CONTEXT
DEVICE = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
HOST = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_HOST_NUMA
PINNED = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
SCENES: dict[str, Callable[[], None]] = {}


def scene(play: Callable[[], None]) -> None:
    SCENES[play.__name__] = play


def ok(answer: tuple[Any, ...]) -> Any:
    assert answer[0] == cu.CUresult.CUDA_SUCCESS, answer[0]
    return answer[1] if len(answer) > 1 else None


def refused(answer: tuple[Any, ...]) -> None:
    assert answer[0] == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY, answer[0]


def has_left(mib: int) -> None:
    assert cu.cuMemGetInfo()[1:] == (mib * MIB, CAP * MIB), cu.cuMemGetInfo()


def card() -> Any:
    pynvml.nvmlInit()
    return pynvml.nvmlDeviceGetHandleByUUID(os.environ["CUDA_VISIBLE_DEVICES"].split(",")[0])


def really_held() -> int:
    listed = pynvml.nvmlDeviceGetComputeRunningProcesses(card())
    return int(sum(it.usedGpuMemory for it in listed if it.pid == os.getpid()) // MIB)


def takes_and_gives_back(take: Callable[[int], tuple[Any, ...]], give: Any, mib: int) -> None:
    """`take(1)` takes so many MiB, and `take(2)` at least twice that, which is too much."""
    refused(take(2))
    taken = ok(take(1))
    has_left(ROOM - mib)
    refused(take(1))
    ok(give(taken))
    has_left(ROOM)


@scene
def plain() -> None:
    takes_and_gives_back(lambda n: cu.cuMemAlloc(n * 500 * MIB), cu.cuMemFree, 500)
    ok(cu.cuMemFreeAsync(ok(cu.cuMemAlloc(ROOM * MIB)), 0))
    refused(cu.cuMemAlloc(2**64 - 1))
    has_left(ROOM)


@scene
def managed() -> None:
    takes_and_gives_back(lambda n: cu.cuMemAllocManaged(n * 500 * MIB, 1), cu.cuMemFree, 500)


@scene
def pitched() -> None:
    # Rows of 300 bytes are padded to 512, so the larger one seems to fit until it is made.
    takes_and_gives_back(lambda n: cu.cuMemAllocPitch(300, n * MIB, 4), cu.cuMemFree, 512)
    assert really_held() == CONTEXT


@scene
def arrays() -> None:
    def described(kind: Any, **sides: int) -> Any:
        array = kind()
        array.Format, array.NumChannels = cu.CUarray_format.CU_AD_FORMAT_HALF, 4
        for name, length in sides.items():
            setattr(array, name, length)
        return array

    def flat(n: int) -> Any:
        return cu.cuArrayCreate(described(cu.CUDA_ARRAY_DESCRIPTOR, Width=8192, Height=n * 8192))

    def cube(n: int) -> Any:
        return described(cu.CUDA_ARRAY3D_DESCRIPTOR, Width=512, Height=512, Depth=n * 256)

    takes_and_gives_back(flat, cu.cuArrayDestroy, 512)
    takes_and_gives_back(lambda n: cu.cuArray3DCreate(cube(n)), cu.cuArrayDestroy, 512)
    takes_and_gives_back(
        lambda n: cu.cuMipmappedArrayCreate(cube(n), 3), cu.cuMipmappedArrayDestroy, 512 + 64 + 8
    )


def physical(mib: int, place: Any = DEVICE, device: int = 0) -> tuple[Any, ...]:
    properties = cu.CUmemAllocationProp()
    properties.type, properties.location.type, properties.location.id = PINNED, place, device
    return tuple(cu.cuMemCreate(mib * MIB, properties, 0))


@scene
def mapped() -> None:
    takes_and_gives_back(lambda n: physical(n * 500), cu.cuMemRelease, 500)
    start = int(ok(cu.cuMemAddressReserve(CAP * MIB, 0, 0, 0)))
    for offset in (0, 300):
        handle = ok(physical(300))
        ok(cu.cuMemMap(start + offset * MIB, 300 * MIB, 0, handle, 0))
        ok(cu.cuMemRelease(handle))
    has_left(ROOM - 600)
    retained = ok(cu.cuMemRetainAllocationHandle(start))
    ok(cu.cuMemUnmap(start, 600 * MIB))
    has_left(ROOM - 300)
    ok(cu.cuMemRelease(retained))
    ok(physical(2 * CAP, HOST))
    has_left(ROOM)


@scene
def each_device_has_its_own_cap() -> None:
    ok(cu.cuMemAlloc(ROOM * MIB))
    # There is no context on the second, and none is needed.
    ok(physical(CAP, device=1))
    refused(physical(2, device=1))
    refused(cu.cuDevicePrimaryCtxRetain(1))
    assert ok(cu.cuDeviceTotalMem(1)) == CAP * MIB


@scene
def default_pool() -> None:
    first = ok(cu.cuMemAllocAsync(790 * MIB, 0))
    has_left(ROOM - 800)
    ok(cu.cuMemFreeAsync(first, 0))
    has_left(ROOM - 800)
    # What the pool keeps is used again, and is not asked for twice.
    second = ok(cu.cuMemAllocAsync(800 * MIB, 0))
    # 24 MiB are left, and the pool would grow by 32.
    refused(cu.cuMemAllocAsync(MIB, 0))
    assert really_held() == CONTEXT + 800
    ok(cu.cuMemFreeAsync(second, 0))
    ok(cu.cuMemAlloc(ROOM * MIB))


@scene
def own_pools() -> None:
    def pool(place: Any) -> Any:
        properties = cu.CUmemPoolProps()
        properties.allocType, properties.location.type = PINNED, place
        return ok(cu.cuMemPoolCreate(properties))

    own = pool(DEVICE)
    refused(cu.cuMemAllocFromPoolAsync(CAP * MIB, own, 0))
    ok(cu.cuMemFreeAsync(ok(cu.cuMemAllocFromPoolAsync(640 * MIB, own, 0)), 0))
    ok(cu.cuMemPoolTrimTo(own, 320 * MIB))
    has_left(ROOM - 320)
    ok(cu.cuMemPoolDestroy(own))
    ok(cu.cuMemAllocFromPoolAsync(2 * CAP * MIB, pool(HOST), 0))
    has_left(ROOM)
    refused(cu.cuMemAllocFromPoolAsync(CAP * MIB, ok(cu.cuDeviceGetDefaultMemPool(0)), 0))


@scene
def graphs() -> None:
    def node(graph: Any, mib: int) -> tuple[Any, ...]:
        parameters = cu.CUDA_MEM_ALLOC_NODE_PARAMS()
        parameters.poolProps.location.type, parameters.bytesize = DEVICE, mib * MIB
        return tuple(cu.cuGraphAddMemAllocNode(graph, None, 0, parameters))

    built = ok(cu.cuGraphCreate(0))
    refused(node(built, CAP + 1))
    ok(node(built, 500))
    ok(cu.cuGraphLaunch(ok(cu.cuGraphInstantiate(built, 0)), 0))
    has_left(ROOM - 500)
    ok(node(built, 500))
    for call in (cu.cuGraphUpload, cu.cuGraphLaunch):
        refused(call(ok(cu.cuGraphInstantiate(built, 0)), 0))
        assert really_held() == CONTEXT

    general = cu.CUgraphNodeParams()
    general.type = cu.CUgraphNodeType.CU_GRAPH_NODE_TYPE_MEM_ALLOC
    general.alloc.poolProps.location.type, general.alloc.bytesize = DEVICE, (CAP + 1) * MIB
    refused(cu.cuGraphAddNode(built, None, None, 0, general))


@scene
def captured_graphs() -> None:
    stream = ok(cu.cuStreamCreate(0))
    ok(cu.cuStreamBeginCapture(stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL))
    ok(cu.cuMemAllocAsync(600 * MIB, stream))
    graph = ok(cu.cuGraphInstantiate(ok(cu.cuStreamEndCapture(stream)), 0))
    has_left(ROOM)
    block = ok(cu.cuMemAlloc(600 * MIB))
    refused(cu.cuGraphLaunch(graph, stream))
    ok(cu.cuMemFree(block))
    ok(cu.cuGraphLaunch(graph, stream))
    ok(cu.cuDeviceGraphMemTrim(0))
    has_left(ROOM)


@scene
def contexts() -> None:
    primary = ok(cu.cuCtxGetCurrent())
    ok(cu.cuMemAlloc(100 * MIB))
    own = ok(cu.cuCtxCreate(None, 0, 0))
    ok(cu.cuMemAlloc(400 * MIB))
    has_left(ROOM - 100 - CONTEXT - 400)
    refused(cu.cuCtxCreate(None, 0, 0))
    ok(cu.cuCtxDestroy(own))
    ok(cu.cuCtxSetCurrent(primary))
    has_left(ROOM - 100)
    for end in (cu.cuDevicePrimaryCtxRelease, cu.cuDevicePrimaryCtxReset):
        ok(end(0))
        assert pynvml.nvmlDeviceGetMemoryInfo(card()).used == 0
        ok(cu.cuCtxSetCurrent(ok(cu.cuDevicePrimaryCtxRetain(0))))
        ok(cu.cuMemAlloc(ROOM * MIB))


def until_used(mib: int) -> None:
    """Waits until the lease's other processes would see this, which takes the daemon's word."""
    deadline = time.monotonic() + 60
    while pynvml.nvmlDeviceGetMemoryInfo(card()).used != mib * MIB:
        assert time.monotonic() < deadline, pynvml.nvmlDeviceGetMemoryInfo(card())
        time.sleep(0.01)


@scene
def hidden_memory_is_found_by_the_daemon() -> None:
    module = ok(cu.cuModuleLoadData(struct.pack("I", 300)))
    until_used(CONTEXT + 300)
    refused(cu.cuMemAlloc(600 * MIB))
    ok(cu.cuModuleUnload(module))
    ok(cu.cuMemAlloc(ROOM * MIB))


@scene
def a_pool_that_shrinks_unseen_makes_room_for_the_others() -> None:
    ok(cu.cuMemFreeAsync(ok(cu.cuMemAllocAsync(800 * MIB, 0)), 0))
    ok(cu.cuStreamSynchronize(0))
    until_used(CONTEXT)
    # It is not given back a second time when this process notices.
    ok(cu.cuMemAllocAsync(MIB, 0))
    refused(cu.cuMemAlloc((ROOM - 31) * MIB))
    ok(cu.cuMemAlloc((ROOM - 32) * MIB))


@scene
def nvml_reports_the_lease() -> None:
    ok(cu.cuMemAlloc(100 * MIB))
    for version in (None, pynvml.nvmlMemory_v2):
        memory = pynvml.nvmlDeviceGetMemoryInfo(card(), version)
        assert (memory.total, memory.free) == (CAP * MIB, (ROOM - 100) * MIB)
    # Ollama asks from a process that never starts CUDA.
    ask = "import calls; print(calls.pynvml.nvmlDeviceGetMemoryInfo(calls.card()).used >> 20)"
    used = subprocess.check_output([sys.executable, "-Bc", ask], cwd=os.path.dirname(__file__))
    assert int(used) == CONTEXT + 100


if __name__ == "__main__":
    if len(sys.argv) == 1:
        print(*SCENES, sep="\n")
    else:
        ok(cu.cuInit(0))
        ok(cu.cuCtxSetCurrent(ok(cu.cuDevicePrimaryCtxRetain(0))))
        SCENES[sys.argv[1]]()
        print("passed")
