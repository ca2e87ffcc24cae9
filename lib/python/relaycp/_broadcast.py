"""A broadcast: the root's description, and then the data unless some rank refuses it.

Only broadcasts of the C library are used, since they alone go on when a rank has been lost.
"""

from __future__ import annotations

import json
import struct
from collections.abc import Callable

from ._buffers import allocate_bytes, view_buffer
from ._errors import Error, InvalidError
from ._library import Buffer, Handle, Status, check, last_error, library
from ._payload import Description, Payload

# The broadcast's number, the description's length, and as much of that as fits, which is mostly all.
_HEAD = struct.Struct("!QQ1008s")
_HEAD_ROOM = _HEAD.size - struct.calcsize("!QQ")


class Broadcast:
    def __init__(self, handle: Handle, root: int, number: int) -> None:
        """`number` counts this rank's broadcasts, also those that have failed only here."""
        self._handle = handle
        self._root = root
        self._number = self._root_number = number
        self.dropout: Error | None = None  # It tells of a rank that has taken no part.

    def run(self, prepare: Callable[[Description | None], Payload]) -> None:
        """`prepare` is given the root's description, or None in the root."""
        if library.relaycp_rank(self._handle) == self._root:
            payload = self._prepare_or_refuse(prepare, None)
            self._send_description(payload.description)
        else:
            payload = self._prepare_or_refuse(prepare, self._receive_description())
        self._move(payload.ranges)

    def _prepare_or_refuse(
        self, prepare: Callable[[Description | None], Payload], theirs: Description | None
    ) -> Payload:
        """Whatever goes wrong here, the other ranks must hear of it, or they would wait."""
        try:
            if self._number != self._root_number:
                raise InvalidError(
                    f"it is in its broadcast {self._number}, "
                    f"and rank {self._root} is in broadcast {self._root_number}"
                )
            return prepare(theirs)
        except Exception as error:  # noqa: BLE001 - it becomes the cause of what is raised.
            text = str(error) if isinstance(error, Error) else repr(error)
            cause = text.encode(errors="backslashreplace")
            status = library.relaycp_refuse_broadcast(self._handle, self._root, cause)
            raise last_error(status) from (error.__cause__ if isinstance(error, Error) else error)

    def _move(self, ranges: list[tuple[int, int]]) -> None:
        buffers = (Buffer * len(ranges))(*(Buffer(*each) for each in ranges))
        status = library.relaycp_broadcast_buffers(self._handle, self._root, buffers, len(ranges))
        if status == Status.PARTIAL:
            self.dropout = last_error(status)
        else:
            check(status)

    def _send_description(self, description: Description) -> None:
        text = json.dumps(description).encode()
        for part in filter(None, (_HEAD.pack(self._number, len(text), text), text[_HEAD_ROOM:])):
            view = view_buffer(memoryview(part))
            self._move([(view.address, view.size)])

    def _receive_bytes(self, size: int) -> bytes:
        data, view = allocate_bytes(size)
        self._move([(view.address, view.size)])
        return data

    def _receive_description(self) -> Description:
        self._root_number, length, text = _HEAD.unpack(self._receive_bytes(_HEAD.size))
        if length > _HEAD_ROOM:
            text += self._receive_bytes(length - _HEAD_ROOM)
        description: Description = json.loads(text[:length])
        return description
