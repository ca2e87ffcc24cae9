"""The job, with all calls that a rank can make."""

from __future__ import annotations

import ctypes
import itertools
import operator
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from . import _allgather, _messages, _payload
from ._arrays import view_of
from ._broadcast import Broadcast
from ._buffers import allocate_bytes
from ._context import Call, Context
from ._errors import InvalidError, LostWarning
from ._library import ANY_RANK, Handle, check, library
from ._payload import ARRAY, BYTES, Description, Payload

T = TypeVar("T")


class Job:
    """This rank's part in a job. `relaycp.join` makes it.

    An array is a PyTorch tensor, a numpy array, or anything with the buffer protocol or DLPack. It
    must be contiguous, and on the host or a CUDA device. Every rank makes the collective calls,
    which are the broadcasts, `barrier` and `allgather`, and all in the same order.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self._in_collective = threading.Lock()
        self._serials = itertools.count()
        self._broadcast_numbers = itertools.count(1)
        weakref.finalize(self, context.leave, is_exiting=True)
        with context.use() as handle:
            self.rank: int = library.relaycp_rank(handle)
            self.size: int = library.relaycp_size(handle)
            self.local_rank: int = library.relaycp_local_rank(handle)
            self._description: str = library.relaycp_describe(handle).decode(errors="replace")

    def __repr__(self) -> str:
        return f"<relaycp.Job: {self._description}>"

    def __enter__(self) -> Job:  # noqa: PYI034 - typing.Self needs Python 3.11.
        return self

    def __exit__(self, *exception: object) -> None:
        self.leave()

    def leave(self) -> None:
        """Sees this rank's messages delivered, and ends its part. It does not wait for others."""
        self._context.leave()

    @property
    def lost(self) -> list[int]:
        """The ranks that are known to have died or been cut off, and not those that have left."""
        ranks = (ctypes.c_int * self.size)()
        with self._context.use() as handle:
            return list(ranks[: library.relaycp_lost(handle, ranks, self.size)])

    def broadcast(self, array: object, root: int = 0) -> None:
        """Fills every rank's array with the root's. Their types and shapes must be the same."""
        self._broadcast_in_place(root, lambda is_written: _payload.of_array(array, is_written))

    def broadcast_tensors(
        self, tensors: Mapping[str, object] | Iterable[object], root: int = 0
    ) -> None:
        """Fills a dict of tensors, such as a state dict, or a list of them, in one transfer."""
        # A generator must run in the caller's thread, since PyTorch keeps no_grad for each thread.
        listing = Call(lambda: _payload.name_tensors(tensors))
        listing.run_here()
        self._broadcast_in_place(
            root, lambda is_written: _payload.of_tensors(listing.result(), is_written)
        )

    def broadcast_bytes(self, data: object = None, root: int = 0) -> bytes:
        """Returns the root's bytes in every rank. Only the root's `data` is looked at."""
        received = []

        def prepare(theirs: Description | None) -> Payload:
            if theirs is None:
                view_of(data, "the data", is_written=False)
                received.append(data if isinstance(data, bytes) else _copy_bytes(data))
                view = view_of(received[0], "the data", is_written=False)
            elif BYTES in theirs:
                room, view = allocate_bytes(int(theirs[BYTES]))
                received.append(room)
            else:
                raise InvalidError(f"it calls broadcast_bytes, and rank {root} does not")
            return _payload.of_view(view, {BYTES: str(view.size)})

        self._broadcast(root, prepare)
        return received[0]

    def barrier(self) -> None:
        """Returns once every rank has called it."""
        self._run_collective(lambda handle: check(library.relaycp_barrier(handle)))

    def allgather(self, data: object, out: object = None) -> Any:
        """Fills `out` with every rank's array in turn, and returns it.

        Without `out`, a tensor or a numpy array gives a new one with a first axis for the ranks.
        Bytes, which may differ in length, give a list of bytes.
        """
        return self._run_collective(lambda handle: _allgather.allgather(handle, data, out))

    def send(self, array: object, rank: int, tag: int = 0) -> None:
        """Sends an array or bytes. Above 8,000 bytes, it waits until they have been received."""
        view, serial = view_of(array, ARRAY, is_written=False), next(self._serials)
        rank, tag = self._check_rank(rank), _check_tag(tag)
        self._context.run(lambda handle: _messages.send(handle, view, rank, tag, serial))

    def receive(self, array: object, rank: int | None = None, tag: int = 0) -> int:
        """Fills the array with the next message of `rank`, or of any. Returns the sender."""
        view = view_of(array, ARRAY, is_written=True)
        sender, tag = ANY_RANK if rank is None else self._check_rank(rank), _check_tag(tag)
        return self._context.run(lambda handle: _messages.receive(handle, view, sender, tag))

    def receive_bytes(self, rank: int | None = None, tag: int = 0) -> bytes:
        """Returns the next message of `rank`, or of any, whatever its size."""
        sender, tag = ANY_RANK if rank is None else self._check_rank(rank), _check_tag(tag)
        return self._context.run(lambda handle: _messages.receive_bytes(handle, sender, tag))

    def _check_rank(self, rank: int) -> int:
        if not 0 <= operator.index(rank) < self.size:
            raise InvalidError(f"there is no rank {rank} among {self.size}")
        return operator.index(rank)

    def _run_collective(self, work: Callable[[Handle], T]) -> T:
        def work_alone(handle: Handle) -> T:
            if not self._in_collective.acquire(blocking=False):
                raise InvalidError("another thread is in a collective call of this job")
            try:
                return work(handle)
            finally:
                self._in_collective.release()

        return self._context.run(work_alone)

    def _broadcast_in_place(self, root: int, collect: Callable[[bool], Payload]) -> None:
        def prepare(theirs: Description | None) -> Payload:
            payload = collect(theirs is not None)
            if theirs is not None:
                _payload.compare(payload.description, theirs, root)
            return payload

        self._broadcast(root, prepare, depth=2)

    def _broadcast(
        self, root: int, prepare: Callable[[Description | None], Payload], depth: int = 1
    ) -> None:
        """`depth` is the number of this class's methods between it and the caller."""

        def work(handle: Handle) -> Broadcast:
            number = next(self._broadcast_numbers)
            broadcast = Broadcast(handle, self._check_rank(root), number)
            broadcast.run(prepare)
            return broadcast

        dropout = self._run_collective(work).dropout
        if dropout:
            warnings.warn(f"going on: {dropout}", LostWarning, stacklevel=depth + 2)


def _copy_bytes(data: Any) -> bytes:
    try:
        return memoryview(data).tobytes()
    except TypeError:
        raise InvalidError(f"a {type(data).__name__} is not bytes; use broadcast") from None


def _check_tag(tag: int) -> int:
    if not 0 <= operator.index(tag) < _messages.TAG_LIMIT:
        raise InvalidError(f"a tag is from 0 to 2**63 - 1, and not {tag}")
    return operator.index(tag)
