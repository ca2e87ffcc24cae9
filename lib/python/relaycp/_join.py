"""Joining a job."""

from __future__ import annotations

import ctypes
import math
import os
import struct
import threading
from typing import Any

from . import _groups
from ._context import Call, Context, await_event
from ._errors import Error, InvalidError
from ._groups import Group
from ._job import Job
from ._library import INT_MAX, Get, Options, Put, Store

# A length, and rank 0's entry in a store: its addresses, and a random key.
_ENTRY = struct.Struct("!H2048s")


class _GroupStore:
    """Holds the entry that a group passes from rank 0 to the others."""

    def __init__(self) -> None:
        self.entry = b""
        self.settled = threading.Event()  # Rank 0 has put its entry, or never will.
        self.functions = Store(Put(self._put), Get(self._get))

    def _put(self, user: int, key: bytes, value: int, length: int) -> int:
        self.entry = self.entry or ctypes.string_at(value, length)
        self.settled.set()
        return 0

    def _get(self, user: int, key: bytes, value: int, length: Any) -> int:
        length[0] = min(len(self.entry), length[0])
        ctypes.memmove(value, self.entry, length[0])
        return 0

    def share(self, group: Group) -> None:
        packed = bytearray(_ENTRY.pack(len(self.entry), self.entry))
        group.broadcast(packed)
        length, entry = _ENTRY.unpack(packed)
        self.entry = entry[:length]


def _join_through(group: Group, context: Context, options: Options) -> None:
    """The group is used only from the caller's thread, as MPI and CUDA may require."""
    store = _GroupStore()
    options.rank, options.size = group.rank, group.size
    options.store = ctypes.pointer(store.functions)

    def join_and_settle() -> None:
        try:
            context.join(options)
        finally:
            store.settled.set()

    joining = Call(join_and_settle)
    if group.rank == 0:
        joining.thread.start()
        await_event(store.settled)
    store.share(group)
    if group.rank > 0:
        if not store.entry:
            raise Error("rank 0 cannot start the job, and has the cause", 0)
        joining.thread.start()
    joining.result()


def _encode(text: str | os.PathLike[str] | None) -> bytes | None:
    encoded = None if text is None else os.fsencode(text)
    if encoded and b"\0" in encoded:
        raise InvalidError("a setting has a zero byte in it")
    return encoded


def _check_number(name: str, value: float, lowest: float, highest: float) -> None:
    if not lowest <= value <= highest:
        raise InvalidError(f"`{name}` is from {lowest} to {highest}, and not {value}")


def _run_has_started_torchrun() -> bool:
    """The settings of `relaycp run` are then for torchrun, and not for torchrun's ranks."""
    return bool(os.getenv("TORCHELASTIC_RUN_ID") and os.getenv("RELAYCP_RANK"))


def _environment_names_a_way() -> bool:
    if _run_has_started_torchrun():
        return False
    return bool(os.getenv("RELAYCP_MEET") or os.getenv("RELAYCP_FOLDER"))


def _refuse_shared_rank() -> None:
    """All of one torchrun's processes inherit the same rank, and each might form a job alone."""
    if _run_has_started_torchrun() and os.getenv("WORLD_SIZE") != os.getenv("RELAYCP_SIZE"):
        raise InvalidError(
            "torchrun's processes share the rank that relaycp run gave to torchrun; initialise "
            "torch.distributed before you join, or use relaycp run --per-host in place of torchrun"
        )


def join(
    group: object = None,
    *,
    rank: int | None = None,
    size: int | None = None,
    meeting_point: str | None = None,
    secret: str | None = None,
    folder: str | os.PathLike[str] | None = None,
    transport: str | None = None,
    interface: str | None = None,
    ports: str | None = None,
    timeout: float | None = None,
    busy_poll: bool = False,
    no_encrypt: bool = False,
) -> Job:
    """Waits until all ranks have joined, and returns the job.

    The ranks meet through `group`, which is one of torch.distributed or of mpi4py. Without it they
    use a meeting point or a folder if one is set, or else either library if the program has
    initialised it, or else what their launcher provides. The other arguments are those of
    relaycp_join(3), with `timeout` in seconds. Any that is left out comes from the environment.
    """
    options = Options(
        meeting_point=_encode(meeting_point),
        secret=_encode(secret),
        folder=_encode(folder),
        transport=_encode(transport),
        interface=_encode(interface),
        ports=_encode(ports),
        busy_poll=bool(busy_poll),
        no_encrypt=bool(no_encrypt),
    )
    if rank is not None or size is not None:
        if rank is None or size is None or group is not None:
            raise InvalidError("`rank` and `size` go together, and not with `group`")
        _check_number("size", size, 1, INT_MAX)
        _check_number("rank", rank, 0, size - 1)
        options.rank, options.size = rank, size
    if timeout is not None:
        _check_number("timeout", timeout, 0.001, INT_MAX // 1000)
        options.timeout_ms = math.ceil(timeout * 1000)

    through = _groups.wrap(group) if group is not None else None
    if not through and not any((size, meeting_point, folder, _environment_names_a_way())):
        through = _groups.find_initialised()
    if not through and not size:
        _refuse_shared_rank()

    context = Context()
    try:
        if through:
            _join_through(through, context, options)
        else:
            context.run(lambda handle: context.join(options))
        return Job(context)
    except BaseException:
        context.leave()
        raise
