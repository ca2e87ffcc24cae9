"""with_numpy.py SCENARIO...: the package with numpy, buffers and DLPack. Most need 3 ranks."""

from __future__ import annotations

import array
import ctypes
import mmap
import os
import signal
import threading
import time
import warnings
from collections.abc import Iterator
from typing import Any

import numpy
import relaycp
from checks import fails, play, say
from relaycp import InvalidError, Job

LARGE = 3_000_001


def noise(seed: int, shape: Any = LARGE, dtype: Any = "uint8") -> Any:
    data = numpy.empty(shape, dtype)
    random = numpy.random.default_rng(seed).bytes(data.nbytes)
    ctypes.memmove(data.ctypes.data, random, data.nbytes)
    return data


class OnlyDlpack:
    def __init__(self, data: Any) -> None:
        self.__dlpack__ = data.__dlpack__


def arrays(job: Job) -> None:
    record = [("name", "S3"), ("Odd", "<f8")]
    for dtype in ("uint8", "float16", ">i4", "complex64", "datetime64[s]", record):
        for shape in ((), (0, 3), (1, 5), (700, 1001)):
            data = noise(job.rank, shape, dtype)
            job.broadcast(data, root=1)
            assert data.tobytes() == noise(1, shape, dtype).tobytes()


def other_holders(job: Job) -> None:
    """The same type matches, whichever library holds it."""
    source = noise(1, 5000, "int32")
    holders: list[Any] = [array.array("i", bytes(20000)), (ctypes.c_int32 * 5000)()]
    for holder in holders:
        job.broadcast(source if job.rank == 0 else holder)
        assert job.rank == 0 or bytes(holder) == source.tobytes()
    for holder in (bytearray(LARGE), mmap.mmap(-1, LARGE)):
        job.broadcast(noise(2).tobytes() if job.rank == 0 else holder)
        assert job.rank == 0 or bytes(holder) == noise(2).tobytes()
    data = noise(job.rank, (300, 1000), "float32")
    job.broadcast(OnlyDlpack(data[100:]) if job.rank % 2 else data[100:])
    assert data[100:].tobytes() == noise(0, (300, 1000), "float32")[100:].tobytes()
    assert data[:100].tobytes() == noise(job.rank, (300, 1000), "float32")[:100].tobytes()


def plain_bytes(job: Job) -> None:
    for size in (0, 1, 2000, LARGE):
        sent = noise(size, size).tobytes()
        got = job.broadcast_bytes(bytearray(sent) if job.rank == 2 else "ignored", root=2)
        assert type(got) is bytes and got == sent


def make_tensors(seed: int) -> dict[str, Any]:
    tensors = {f"layer.{i}": noise(seed + i, (i * 37 % 101, 97), "float32") for i in range(300)}
    flat = noise(seed, 1000)
    return {**tensors, "tied": tensors["layer.5"], "head": flat[:600], "tail": flat[400:]}


def generate_in_main_thread() -> Iterator[Any]:
    assert threading.current_thread() is threading.main_thread()
    yield noise(0, 10)


def tensors(job: Job) -> None:
    mine = make_tensors(1000 * job.rank)
    job.broadcast_tensors(dict(reversed(mine.items())) if job.rank % 2 else mine)
    for name, wanted in make_tensors(0).items():
        assert mine[name].tobytes() == wanted.tobytes(), name
    listed = [noise(job.rank, 10), noise(job.rank, 20)]
    job.broadcast_tensors(iter(listed), root=1)
    assert listed[1].tobytes() == noise(1, 20).tobytes()
    job.broadcast_tensors({})
    job.broadcast_tensors(generate_in_main_thread())


def disagreements(job: Job) -> None:
    def fine() -> Any:
        return numpy.full((600, 400), job.rank, "float32")

    read_only = fine()
    read_only.flags.writeable = False
    for culprit, wrong, text in (
        (2, fine().reshape(400, 600), "float32[400, 600] there, and float32[600, 400] on rank 0"),
        (1, fine().view("int32"), "int32[600, 400] there"),
        (0, numpy.asfortranarray(fine()), "the array is not contiguous"),
        (2, numpy.zeros((600, 800), "float32")[:, ::2], "the array is not contiguous"),
        (1, OnlyDlpack(fine().T), "the array is not contiguous"),
        (1, memoryview(bytearray(10))[::2], "the array is not contiguous"),
        (1, read_only, "the array is read-only"),
        (0, numpy.array([None]), "holds Python objects"),
        (0, (ctypes.c_char_p * 2)(), "holds pointers"),
        (2, [1, 2], "is of type list"),
    ):
        data = fine()
        with fails(InvalidError, culprit, text):
            job.broadcast(wrong if job.rank == culprit else data)
        assert (data == job.rank).all()

    shared = fine()
    for wrong, text in (
        ({"a": fine()}, "it lacks tensor 'b'"),
        ({"a": fine(), "b": fine(), "c\n": fine()}, "it has tensor 'c\\n', which"),
        ({"a": shared, "b": shared}, "in the memory of tensor 'a' from byte 0 there"),
        ({"a": fine(), "b": {"c": fine()}}, "with no dicts inside it"),
        ([("a", fine()), ("b", fine())], "make a dict() of pairs"),
        ((1 / 0 for _ in "a"), "ZeroDivisionError"),
        ({"a": fine(), "b": 5}, "tensor 'b' is of type int"),
        ({"a": fine(), object(): fine()}, "a key is of type object"),
    ):
        with fails(InvalidError, 1, text):
            job.broadcast_tensors(wrong if job.rank == 1 else {"a": fine(), "b": fine()})
    with fails(InvalidError, 2, "it calls broadcast_bytes, and rank 0 does not"):
        job.broadcast_bytes() if job.rank == 2 else job.broadcast(fine())
    with fails(InvalidError, 0, "is of type str"):
        job.broadcast_bytes("text")
    with fails(InvalidError, None, "there is no rank 4294967296"):
        job.broadcast(fine(), root=2**32)
    assert job.broadcast_bytes(b"still works") == b"still works"


def out_of_step(job: Job) -> None:
    """A rank that goes on after a mistake must not take the data of the call that it has missed."""
    data = bytearray([job.rank])
    if job.rank == 1:
        with fails(InvalidError, None, "there is no rank 5"):
            job.broadcast(data, root=5)
    with fails(InvalidError, 1, "and rank 0 is in broadcast"):
        job.broadcast(data)
    assert data[0] == job.rank


def gathers(job: Job) -> None:
    for shape in ((), (2, 3), 400_000):
        wanted = numpy.stack([noise(rank, shape, "int16") for rank in range(job.size)])
        assert numpy.array_equal(job.allgather(noise(job.rank, shape, "int16")), wanted)
    out = bytearray(job.size)
    assert job.allgather(bytes([job.rank]), out) is out and list(out) == list(range(job.size))
    assert job.allgather(b"\0" * job.rank) == [b"\0" * rank for rank in range(job.size)]
    with fails(InvalidError, 1, "rank 1 has float64[3, 2], and rank 0 has float64[2, 3]"):
        job.allgather(numpy.zeros((3, 2) if job.rank == 1 else (2, 3)))
    with fails(InvalidError, 2, "`out` is uint8[1], and not"):
        job.allgather(b"x", bytearray(1 if job.rank == 2 else job.size))
    mine = numpy.full((2, 5), job.rank)
    for shape in ((job.size, 2, 5), (2 * job.size, 5), 10 * job.size):
        assert job.allgather(mine, numpy.empty(shape, mine.dtype)).flat[-1] == job.size - 1
    with fails(InvalidError, 0, f"`out` is int64[2, {5 * job.size}], and not"):
        job.allgather(mine, numpy.empty((2, 5 * job.size), mine.dtype))
    job.barrier()


def messages(job: Job) -> None:
    if job.rank > 0:
        job.send(noise(job.rank), 0, tag=7)
        job.send(noise(job.rank), 0)
        job.send(b"after", 0)
        assert job.receive_bytes(0) == b""
        return
    data, senders = numpy.empty(LARGE, "uint8"), set()
    for _ in range(1, job.size):
        sender = job.receive(data, tag=7)
        senders.add(sender)
        assert numpy.array_equal(data, noise(sender))
    assert senders == set(range(1, job.size))
    for rank in senders:
        with fails(InvalidError, rank, f"sent uint8[{LARGE}], and the array is int8[{LARGE}]"):
            job.receive(data.view("int8"), rank)
        assert job.receive_bytes(rank) == b"after"
        job.send(b"", rank)


def unreceived(job: Job) -> None:
    """It needs a short timeout, and one rank."""
    with fails(relaycp.TimedOutError, 0, "has not received a message with tag 0x7 in"):
        job.send(noise(0), 0, tag=7)


def threads(job: Job) -> None:
    """The main thread's wait ends only if the other thread can run meanwhile."""
    timer = threading.Timer(0.1, job.send, (b"late", job.rank))
    timer.start()
    assert job.receive_bytes(job.rank) == b"late"
    timer.join()
    child = os.fork()
    if child == 0:
        with fails(InvalidError, None, "a child process cannot use"):
            job.barrier()
        job.leave()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    job.barrier()


def interrupted(job: Job) -> None:
    if job.rank > 0:
        with fails(relaycp.LostError, 0, "rank 0 is lost: it was interrupted"):
            job.receive_bytes(0)
        return
    # Tests that were started in the background inherit SIGINT as ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        job.barrier()
    except KeyboardInterrupt:
        say("interrupted")
    with fails(relaycp.Error, None, "interrupted"):
        job.barrier()


def killed(job: Job) -> None:
    tensors(job)
    if job.rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    while not job.lost:
        time.sleep(0.01)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        mine = make_tensors(1000 * job.rank)
        job.broadcast_tensors(mine)
    assert mine["layer.299"].tobytes() == make_tensors(0)["layer.299"].tobytes()
    assert [(each.category, each.filename) for each in caught] == [(relaycp.LostWarning, __file__)]
    assert "rank 1 is lost" in str(caught[0].message) and job.lost == [1]
    with fails(relaycp.LostError, 1, "rank 1 is lost"):
        job.barrier()
    say("complete")


class OnGpu:
    """An array on the first GPU. Its capsule is numpy's, with the address and the device replaced."""

    def __init__(self, content: Any) -> None:
        self.cuda: Any = ctypes.CDLL("libcuda.so.1")
        self.content, self.address, context = content, ctypes.c_uint64(), ctypes.c_void_p()
        size = ctypes.c_size_t(content.nbytes)
        assert self.cuda.cuInit(0) == 0
        assert self.cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
        assert self.cuda.cuCtxPushCurrent_v2(context) == 0
        assert self.cuda.cuMemAlloc_v2(ctypes.byref(self.address), size) == 0
        assert self.cuda.cuMemcpyHtoD_v2(self.address, content.ctypes, size) == 0

    def __dlpack__(self) -> object:
        capsule = self.content.__dlpack__()
        find = ctypes.pythonapi.PyCapsule_GetPointer
        find.restype, find.argtypes = ctypes.c_void_p, (ctypes.py_object, ctypes.c_char_p)
        tensor = find(capsule, b"dltensor")
        ctypes.c_uint64.from_address(tensor).value = self.address.value
        ctypes.c_int32.from_address(tensor + 8).value = 2
        return capsule

    def fetch(self) -> bytes:
        size = ctypes.c_size_t(self.content.nbytes)
        assert self.cuda.cuMemcpyDtoH_v2(self.content.ctypes, self.address, size) == 0
        return bytes(self.content)


def gpu(job: Job) -> None:
    on_gpu, on_host = OnGpu(noise(job.rank)), noise(job.rank, 100)
    job.broadcast_tensors({"weight": on_gpu, "bias": on_host})
    assert on_gpu.fetch() == bytes(noise(0)) and bytes(on_host) == bytes(noise(0, 100))


play(globals())
