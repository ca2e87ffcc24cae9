"""Messages between two ranks.

Each is a header under the caller's tag, and then its data under a tag that the header names. So the
receiver knows the type, the shape and the size before it gives any memory.
"""

from __future__ import annotations

import hashlib
import struct
from typing import NamedTuple

from ._buffers import allocate_bytes, view_buffer
from ._errors import InvalidError, TimedOutError
from ._library import ANY_SIZE, Handle, Message, check, library
from ._view import View

TAG_LIMIT = 2**63  # The tags from this one on are for data.

_HEADER = struct.Struct("!QQ32s208s")


class _Header(NamedTuple):
    data_tag: int
    size: int
    digest: bytes  # That of the whole layout.
    layout: bytes  # Its start, for messages.


def _digest(view: View) -> bytes:
    return hashlib.sha256(view.layout.encode()).digest()


def _start_send(handle: Handle, rank: int, tag: int, view: View) -> Handle:
    request = Handle()
    check(library.relaycp_send(handle, rank, tag, view.address, 0, view.size, request))
    return request


def _receive(handle: Handle, rank: int, tag: int, view: View | None) -> Message:
    """Without a view, the message is thrown away."""
    request, message = Handle(), Message()
    address, size = (view.address, view.size) if view else (None, ANY_SIZE)
    check(library.relaycp_receive(handle, rank, tag, address, 0, size, request))
    check(library.relaycp_wait(request, 0, message if view else None))
    return message


def send(handle: Handle, view: View, rank: int, tag: int, serial: int) -> None:
    header = _HEADER.pack(TAG_LIMIT + serial, view.size, _digest(view), view.layout.encode())
    # The data is offered first, so that no header goes out for data that cannot follow.
    data_request = _start_send(handle, rank, TAG_LIMIT + serial, view)
    try:
        header_view = view_buffer(memoryview(header))
        check(library.relaycp_wait(_start_send(handle, rank, tag, header_view), 0, None))
    finally:
        status = library.relaycp_wait(data_request, 0, None)
    try:
        check(status)
    except TimedOutError as error:  # It names the tag of the data, which the caller never saw.
        text = str(error).replace(hex(TAG_LIMIT + serial), hex(tag))
        raise TimedOutError(text, error.rank) from None


def _receive_header(handle: Handle, rank: int, tag: int) -> tuple[int, _Header]:
    packed, view = allocate_bytes(_HEADER.size)
    message = _receive(handle, rank, tag, view)
    if message.length != _HEADER.size:
        raise InvalidError(f"rank {message.rank} has not sent that from Python", message.rank)
    return message.rank, _Header(*_HEADER.unpack(packed))


def receive(handle: Handle, view: View, rank: int, tag: int) -> int:
    sender, header = _receive_header(handle, rank, tag)
    fits = header.digest == _digest(view)
    _receive(handle, sender, header.data_tag, view if fits else None)
    if not fits:
        sent = header.layout.rstrip(b"\0").decode(errors="replace")
        raise InvalidError(f"rank {sender} has sent {sent}, and the array is {view.layout}", sender)
    return sender


def receive_bytes(handle: Handle, rank: int, tag: int) -> bytes:
    sender, header = _receive_header(handle, rank, tag)
    data, view = allocate_bytes(header.size)
    _receive(handle, sender, header.data_tag, view)
    return data
