#!/usr/bin/env python3
"""Broadcasts a bytearray in place. The hosts need librelaycp.so.0.

For example:

    relaycp run -w 'gpu[1-16]' --copy -- ./broadcast.py /data/model.bin
"""

import ctypes
import hashlib
import pathlib
import sys

relaycp = ctypes.CDLL("librelaycp.so.0")
relaycp.relaycp_error.restype = ctypes.c_char_p


def check(status: int) -> None:
    if status != 0:
        sys.exit(relaycp.relaycp_error().decode(errors="replace"))


def broadcast(job: ctypes.c_void_p, data: bytearray) -> bytearray:
    view = (ctypes.c_char * len(data)).from_buffer(data)
    check(relaycp.relaycp_broadcast(job, 0, view, ctypes.c_size_t(len(data))))
    return data


job = ctypes.c_void_p()
check(relaycp.relaycp_join(None, ctypes.byref(job)))
is_root = relaycp.relaycp_rank(job) == 0

weights = bytearray(pathlib.Path(sys.argv[1]).read_bytes() if is_root else b"")
size = int.from_bytes(broadcast(job, bytearray(len(weights).to_bytes(8, "big"))), "big")
if not is_root:
    weights = bytearray(size)
broadcast(job, weights)

print(hashlib.sha256(weights).hexdigest())
relaycp.relaycp_leave(job)
