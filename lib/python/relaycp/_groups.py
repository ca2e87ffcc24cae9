"""The groups of ranks that other libraries have made, through which a job can meet."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from ._errors import InvalidError


class Group(NamedTuple):
    rank: int
    size: int
    broadcast: Callable[[bytearray], None]  # It fills the bytes with those of rank 0.


def _of_torch(group: Any) -> Group:
    torch, distributed = sys.modules["torch"], sys.modules["torch.distributed"]
    backend = str(distributed.get_backend(group))
    on_gpu = "nccl" in backend and "cpu" not in backend

    def broadcast(data: bytearray) -> None:
        tensor = torch.tensor(list(data), dtype=torch.uint8, device="cuda" if on_gpu else "cpu")
        distributed.broadcast(tensor, distributed.get_global_rank(group, 0), group)
        data[:] = bytes(tensor.tolist())

    return Group(distributed.get_rank(group), distributed.get_world_size(group), broadcast)


def _of_mpi(communicator: Any) -> Group:
    return Group(communicator.Get_rank(), communicator.Get_size(), communicator.Bcast)


def wrap(group: object) -> Group:
    distributed, mpi = sys.modules.get("torch.distributed"), sys.modules.get("mpi4py.MPI")
    # These are what the two give to a rank that is left out of a new group.
    outside_torch = distributed and group == distributed.GroupMember.NON_GROUP_MEMBER
    if outside_torch or (mpi and group == mpi.COMM_NULL):
        raise InvalidError("this rank is not a member of `group`")
    if isinstance(group, getattr(distributed, "ProcessGroup", ())):
        return _of_torch(group)
    if isinstance(group, getattr(mpi, "Intracomm", ())):
        return _of_mpi(group)
    raise InvalidError("`group` is neither a group of torch.distributed nor one of mpi4py")


def find_initialised() -> Group | None:
    """Returns the group of all ranks, if the program has set one up."""
    distributed, mpi = sys.modules.get("torch.distributed"), sys.modules.get("mpi4py.MPI")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return _of_torch(distributed.group.WORLD)
    # A program that imports mpi4py under another launcher gets a world of its own in each rank.
    if mpi and mpi.Is_initialized() and not mpi.Is_finalized() and mpi.COMM_WORLD.Get_size() > 1:
        return _of_mpi(mpi.COMM_WORLD)
    return None
