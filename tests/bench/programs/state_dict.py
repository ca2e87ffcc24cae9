"""state_dict.py relaycp|gloo|gloo-flat: broadcasts 300 tensors of 128 MiB together.

Rank 0 prints the seconds from one barrier to the end of the next. gloo broadcasts tensor by tensor,
and gloo-flat all as one, without counting the copies into it and out of it.
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import relaycp
import torch

ELEMENTS = 64 * 1024 * 1024


def make_state(seed: int) -> dict[str, Any]:
    """As in a model, every other tensor is a small bias."""
    torch.manual_seed(seed)
    sizes = [1024, ELEMENTS // 150 - 1024] * 150
    sizes[-1] += ELEMENTS - sum(sizes)
    return {f"layer.{i}": torch.rand(size, dtype=torch.bfloat16) for i, size in enumerate(sizes)}


def measure(rank: int, barrier: Callable[[], object], broadcast: Callable[[Any], object]) -> None:
    state, wanted = make_state(rank), make_state(0)
    if sys.argv[1] == "gloo-flat":
        state, wanted = ({"all": torch.cat(list(each.values()))} for each in (state, wanted))
    barrier()
    began = time.monotonic()
    broadcast(state)
    barrier()
    seconds = time.monotonic() - began
    if not all(torch.equal(state[name], wanted[name]) for name in wanted):
        sys.exit(f"rank {rank} has a wrong copy")
    if rank == 0:
        print(f"{seconds:.3f}")


if sys.argv[1] == "relaycp":
    with relaycp.join() as job:
        measure(job.rank, job.barrier, job.broadcast_tensors)
else:
    torch.distributed.init_process_group("gloo")
    measure(
        torch.distributed.get_rank(),
        torch.distributed.barrier,
        lambda state: [torch.distributed.broadcast(each, 0) for each in state.values()],
    )
    torch.distributed.destroy_process_group()
