"""The part of relaycp.h that the package uses. ctypes releases the GIL during each call."""

from __future__ import annotations

import ctypes
import enum
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path

from ._errors import Error, InvalidError, LostError, TimedOutError

ANY_RANK = -1
ANY_SIZE = c_size_t(-1).value
INT_MAX = 2**31 - 1


class Status(enum.IntEnum):
    OK = 0
    PENDING = 1
    PARTIAL = 2
    INVALID = 3
    TOO_SMALL = 4
    LOST = 5
    TIMEOUT = 6
    FAILED = 7


Put = ctypes.CFUNCTYPE(c_int, c_void_p, c_char_p, c_void_p, c_size_t)
Get = ctypes.CFUNCTYPE(c_int, c_void_p, c_char_p, c_void_p, POINTER(c_size_t))


class Store(ctypes.Structure):
    _fields_ = (("put", Put), ("get", Get), ("user", c_void_p))


class Options(ctypes.Structure):
    _fields_ = (
        ("rank", c_int),
        ("size", c_int),
        ("meeting_point", c_char_p),
        ("secret", c_char_p),
        ("store", POINTER(Store)),
        ("folder", c_char_p),
        ("transport", c_char_p),
        ("interface", c_char_p),
        ("ports", c_char_p),
        ("timeout_ms", c_int),
        ("busy_poll", c_int),
        ("no_encrypt", c_int),
        ("abort_fd", POINTER(c_int)),
        ("reserved", c_void_p * 7),
    )


class Buffer(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("size", c_size_t))


class Message(ctypes.Structure):
    _fields_ = (("rank", c_int), ("tag", c_uint64), ("length", c_size_t), ("data", c_void_p))


Handle = c_void_p
_TRANSFER = (c_int, Handle, c_int, c_uint64, c_void_p, c_size_t, c_size_t, POINTER(Handle))

# Each function's result, and then its arguments.
_SIGNATURES = {
    "relaycp_error": (c_char_p,),
    "relaycp_error_rank": (c_int,),
    "relaycp_version": (c_char_p,),
    "relaycp_join": (c_int, POINTER(Options), POINTER(Handle)),
    "relaycp_leave": (None, Handle),
    "relaycp_rank": (c_int, Handle),
    "relaycp_size": (c_int, Handle),
    "relaycp_local_rank": (c_int, Handle),
    "relaycp_describe": (c_char_p, Handle),
    "relaycp_lost": (c_int, Handle, POINTER(c_int), c_int),
    "relaycp_broadcast_buffers": (c_int, Handle, c_int, POINTER(Buffer), c_size_t),
    "relaycp_refuse_broadcast": (c_int, Handle, c_int, c_char_p),
    "relaycp_barrier": (c_int, Handle),
    "relaycp_allgather": (c_int, Handle, c_void_p, c_size_t, c_void_p),
    "relaycp_send": _TRANSFER,
    "relaycp_receive": _TRANSFER,
    "relaycp_wait": (c_int, POINTER(Handle), c_int, POINTER(Message)),
}

library = ctypes.CDLL(str(Path(__file__).with_name("librelaycp.so.0")))
for _name, _types in _SIGNATURES.items():
    getattr(library, _name).restype = _types[0]
    getattr(library, _name).argtypes = _types[1:]

_EXCEPTIONS: dict[int, type[Error]] = {
    Status.INVALID: InvalidError,
    Status.TOO_SMALL: InvalidError,
    Status.LOST: LostError,
    Status.TIMEOUT: TimedOutError,
}


def last_error(status: int) -> Error:
    """Returns the exception for a result, in the thread that has made the call."""
    rank = library.relaycp_error_rank()
    text = library.relaycp_error().decode(errors="replace")
    return _EXCEPTIONS.get(status, Error)(text, None if rank < 0 else rank)


def check(status: int) -> None:
    if status != Status.OK:
        raise last_error(status)
