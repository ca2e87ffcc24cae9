"""with_torch.py SCENARIO...: the package with PyTorch. GROUP names a backend to initialise first."""

from __future__ import annotations

import io
import os
import signal
import threading
import warnings
from typing import Any

import numpy
import relaycp
import torch
from checks import fails, play, say
from relaycp import InvalidError, Job

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def make_model(seed: int, dtype: Any) -> Any:
    """It has tied weights, buffers that are not floats, and a scalar."""
    torch.manual_seed(seed)
    layers = [torch.nn.TransformerEncoderLayer(128, 4, 512) for _ in range(8)]
    model = torch.nn.Sequential(
        torch.nn.Embedding(4000, 128),
        *layers,
        torch.nn.BatchNorm1d(128),
        torch.nn.Linear(128, 4000),
    )
    model[-1].weight = model[0].weight
    model(torch.randint(4000, (16,)))
    return model.to(DEVICE, dtype).eval()


def output_of(model: Any) -> Any:
    with torch.no_grad():
        return model(torch.arange(32, device=DEVICE))


def models(job: Job) -> None:
    for dtype in (torch.float32, torch.bfloat16):
        model, wanted = make_model(job.rank, dtype), output_of(make_model(0, dtype))
        assert torch.equal(output_of(model), wanted) == (job.rank == 0)
        job.broadcast_tensors(model.state_dict())
        assert torch.equal(output_of(model), wanted)
        assert all(torch.equal(each, wanted) for each in job.allgather(output_of(model)))
    model = make_model(job.rank, torch.float32)
    job.broadcast_tensors(model.parameters(), root=1)
    assert torch.equal(model[0].weight, make_model(1, torch.float32)[0].weight)
    say(f"rank {job.rank} of {job.size} agrees")


class OnlyDlpack:
    def __init__(self, tensor: Any) -> None:
        self.__dlpack__ = tensor.__dlpack__


def types(job: Job) -> None:
    for dtype in (torch.bool, torch.int8, torch.float16, torch.bfloat16, torch.float8_e4m3fn):
        tensor = torch.full((1000, 300), job.rank == 0, device=DEVICE).to(dtype)
        job.broadcast(OnlyDlpack(tensor) if job.rank == 1 else tensor)
        assert tensor.float().min() == 1
    data = numpy.full(5, job.rank, "float32")
    job.broadcast(torch.from_numpy(data) if job.rank % 2 else data, root=1)
    assert (data == 1).all()


def optimiser(job: Job) -> None:
    """This is the manual's recipe."""
    weight = torch.nn.Parameter(torch.ones(3))
    optimizer = torch.optim.Adam([weight])
    saved = io.BytesIO()
    if job.rank == 0:
        weight.sum().backward()
        optimizer.step()
        torch.save(optimizer.state_dict(), saved)
    data = job.broadcast_bytes(saved.getvalue())
    optimizer.load_state_dict(torch.load(io.BytesIO(data), weights_only=True))
    assert torch.allclose(optimizer.state[weight]["exp_avg"], torch.full((3,), 0.1))


def disagreements(job: Job) -> None:
    fine = torch.zeros(4, 4, dtype=torch.bfloat16)
    freed = torch.zeros(8, 4, dtype=torch.bfloat16)[4:]
    freed.untyped_storage().resize_(0)
    for wrong, text in (
        (freed, "has had its memory freed"),
        (fine.half(), "float16[4, 4] there, and bfloat16[4, 4] on rank 0"),
        (fine.t(), "is not contiguous"),
        (fine[0].expand(4, 4), "is not contiguous"),
        (fine.to("meta"), "is on 'meta'"),
        (fine.to_sparse(), "is sparse"),
        (torch.zeros(4, 4, dtype=torch.complex64).conj(), "is a lazy conjugate"),
    ):
        with fails(InvalidError, 1, text):
            job.broadcast_tensors({"w": wrong if job.rank == 1 else fine})
    with fails(InvalidError, 0, "give its state_dict() to broadcast_tensors"):
        job.broadcast_tensors(torch.nn.Linear(2, 2))


def subgroup(job: Job) -> None:
    group = torch.distributed.new_group([1, 2])
    if job.rank in (1, 2):
        with relaycp.join(group) as pair:
            assert pair.broadcast_bytes(bytes([job.rank])) == bytes([1])
    else:
        with fails(InvalidError, None, "not a member"):
            relaycp.join(group)
    # Rank 0 serves PyTorch's store, so it must not exit while ranks 1 and 2 use it to connect.
    job.barrier()


def die_once_filled(tensor: Any) -> None:
    while tensor.flatten()[0] == 0:
        pass
    os.kill(os.getpid(), signal.SIGKILL)


def killed(job: Job) -> None:
    """Rank 1, a relay, dies when the first of the tensors has reached it."""
    model = make_model(job.rank, torch.bfloat16)
    first = torch.full((4_000_000,), float(job.rank == 0), device=DEVICE)
    if job.rank == 1:
        threading.Thread(target=die_once_filled, args=(first,)).start()
    with warnings.catch_warnings(record=True) as caught:
        job.broadcast_tensors({"!": first, **model.state_dict()})
    assert [each.category for each in caught] == [relaycp.LostWarning] and job.lost == [1]
    assert torch.equal(output_of(model), output_of(make_model(0, torch.bfloat16)))
    say(f"rank {job.rank} agrees")


if os.getenv("GROUP"):
    torch.distributed.init_process_group(os.environ["GROUP"])
play(globals())
if os.getenv("GROUP"):
    torch.distributed.destroy_process_group()
