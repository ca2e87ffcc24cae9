"""An allgather: first a record of what each rank brings, and then the data if they all agree."""

from __future__ import annotations

import hashlib
import math
import struct
from typing import NamedTuple

from ._arrays import allocate_stack, view_of
from ._buffers import allocate_bytes, view_buffer
from ._errors import InvalidError
from ._library import Handle, check, library
from ._view import View

_RECORD = struct.Struct("!?Q32s215s")
_ANY_BYTES = "bytes"


class _Record(NamedTuple):
    is_usable: bool
    size: int
    digest: bytes  # That of the whole layout.
    text: bytes  # The start of the layout, or of what is wrong.

    def describe(self) -> str:
        return self.text.rstrip(b"\0").decode(errors="replace")


def _gather_bytes(handle: Handle, mine: bytes) -> list[bytes]:
    count, size = library.relaycp_size(handle), len(mine)
    everything, room = allocate_bytes(count * size)
    own = view_buffer(memoryview(mine))
    check(library.relaycp_allgather(handle, own.address, size, room.address))
    return [everything[rank * size : (rank + 1) * size] for rank in range(count)]


def _agree(handle: Handle, is_usable: bool, size: int, text: str) -> list[int]:
    """Returns every rank's size. All ranks raise the same error, if there is one."""
    encoded = text.encode(errors="backslashreplace")
    mine = _RECORD.pack(is_usable, size, hashlib.sha256(encoded).digest(), encoded)
    records = [_Record(*_RECORD.unpack(each)) for each in _gather_bytes(handle, mine)]
    for rank, record in enumerate(records):
        if not record.is_usable:
            raise InvalidError(f"rank {rank} refuses the allgather: {record.describe()}", rank)
    for rank, record in enumerate(records):
        if record.digest != records[0].digest:
            first = records[0].describe()
            raise InvalidError(f"rank {rank} has {record.describe()}, and rank 0 has {first}", rank)
    return [record.size for record in records]


def _shapes_for_all(shape: tuple[int, ...], count: int) -> list[tuple[int, ...]]:
    """The arrays can be stacked, joined along their first axis, or laid out flat."""
    joined = (count * math.prod(shape[:1]), *shape[1:])
    return [(count, *shape), joined, (count * math.prod(shape),)]


def _view_both(data: object, out: object, count: int) -> tuple[View, object, View | None]:
    mine = view_of(data, "the array", is_written=False)
    out = allocate_stack(data, count) if out is None else out
    if out is None:
        if not isinstance(data, (bytes, bytearray, memoryview)):
            raise InvalidError(f"a {type(data).__name__} needs `out`")
        return mine, None, None
    room = view_of(out, "`out`", is_written=True)
    if room.dtype != mine.dtype or room.shape not in _shapes_for_all(mine.shape, count):
        raise InvalidError(f"`out` is {room.layout}, and not {count} times {mine.layout}")
    return mine, out, room


def allgather(handle: Handle, data: object, out: object) -> object:
    try:
        mine, out, room = _view_both(data, out, library.relaycp_size(handle))
    except Exception as error:
        _agree(handle, False, 0, str(error) or repr(error))
        raise
    sizes = _agree(handle, True, mine.size, mine.layout if room else _ANY_BYTES)
    if room:
        check(library.relaycp_allgather(handle, mine.address, mine.size, room.address))
        return out
    assert isinstance(mine.owner, memoryview)
    parts = _gather_bytes(handle, mine.owner.tobytes().ljust(max(sizes), b"\0"))
    return [part[:size] for part, size in zip(parts, sizes)]
