"""Memory by Python's buffer protocol."""

from __future__ import annotations

import ctypes
import re
import sys
from ctypes import c_char_p, c_int, c_ssize_t, c_void_p, py_object

from ._view import Unusable, View, check_contiguous

_KINDS = {"int": "bhilqn", "uint": "BHILQNc", "float": "efd"}
_FOREIGN_ORDERS = ">!" if sys.byteorder == "little" else "<"


class _PyBuffer(ctypes.Structure):
    """Python's Py_buffer, of which only the first field is read."""

    _fields_ = (
        ("buf", c_void_p),
        ("obj", c_void_p),
        ("lengths", c_ssize_t * 2),
        ("numbers", c_int * 2),
        ("pointers", c_void_p * 5),
    )


# These prototypes are the package's own, since all users of ctypes.pythonapi share its functions.
_get_buffer = ctypes.PYFUNCTYPE(c_int, py_object, ctypes.POINTER(_PyBuffer), c_int)(
    ("PyObject_GetBuffer", ctypes.pythonapi)
)
_release_buffer = ctypes.PYFUNCTYPE(None, ctypes.POINTER(_PyBuffer))(
    ("PyBuffer_Release", ctypes.pythonapi)
)
_new_bytes = ctypes.PYFUNCTYPE(py_object, c_char_p, c_ssize_t)(
    ("PyBytes_FromStringAndSize", ctypes.pythonapi)
)


def _name_type(memory: memoryview) -> str:
    code = memory.format.lstrip("@=<>!")
    if re.search("[OPzZ&X]", re.sub(":[^:]*:|Z[fdg]", "", code)):
        raise Unusable("holds pointers, which mean nothing in another process")
    if memory.format[0] in _FOREIGN_ORDERS and memory.itemsize > 1:
        return memory.format
    if code in ("Zf", "Zd"):
        return f"complex{8 * memory.itemsize}"
    for kind, codes in _KINDS.items():
        if len(code) == 1 and code in codes:
            return f"{kind}{8 * memory.itemsize}"
    return "bool" if code == "?" else memory.format


def _find_address(memory: memoryview) -> int:
    """The address stays valid as long as `memory` does."""
    buffer = _PyBuffer()
    _get_buffer(memory, buffer, 0)
    address: int = buffer.buf or 0
    _release_buffer(buffer)
    return address


def view_buffer(memory: memoryview) -> View:
    shape = memory.shape or ()
    check_contiguous(shape, memory.strides or (), memory.itemsize)
    address = _find_address(memory) if memory.nbytes else 0
    return View(address, memory.nbytes, _name_type(memory), shape, not memory.readonly, memory)


def allocate_bytes(size: int) -> tuple[bytes, View]:
    """Returns bytes that have yet to be filled through the view, which spares copying them."""
    data: bytes = _new_bytes(None, size)
    return data, view_buffer(memoryview(data))
