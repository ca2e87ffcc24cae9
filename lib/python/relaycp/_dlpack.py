"""Memory by DLPack, as CuPy and others give it. The structures are those of dlpack.h."""

from __future__ import annotations

import ctypes
import math
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint64, c_void_p
from typing import Any

from ._view import Unusable, View, check_contiguous

_DEVICES = (1, 2, 3, 13)  # The host, CUDA, and memory that CUDA has pinned or manages.
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_BOOL = 6
_FLOAT8_NAMES = ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
_FIRST_FLOAT8 = 7
_READ_ONLY, _IS_COPIED = 1, 2


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", _Tensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _export(array: Any) -> object:
    try:
        return array.__dlpack__(max_version=(1, 0))
    except TypeError:  # Its library is older than the argument.
        return array.__dlpack__()


def _open(capsule: object) -> tuple[_Tensor, bool]:
    """Returns the tensor, and whether writing to it changes the array."""
    name = _capsule_name(capsule)
    if name == b"dltensor":
        return _Tensor.from_address(_capsule_pointer(capsule, name)), True
    if name == b"dltensor_versioned":
        versioned = _VersionedTensor.from_address(_capsule_pointer(capsule, name))
        if versioned.major == 1:
            return versioned.tensor, not versioned.flags & (_READ_ONLY | _IS_COPIED)
    raise Unusable("is in an unknown version of DLPack")


def _name_type(tensor: _Tensor) -> str:
    if tensor.lanes == 1 and tensor.bits % 8 == 0:
        if tensor.code in _KINDS:
            return f"{_KINDS[tensor.code]}{tensor.bits}"
        if tensor.code == _BOOL:
            return "bool"
        if 0 <= tensor.code - _FIRST_FLOAT8 < len(_FLOAT8_NAMES):
            return f"float8_{_FLOAT8_NAMES[tensor.code - _FIRST_FLOAT8]}"
    raise Unusable(f"has an unknown type, with DLPack's code {tensor.code}")


def view_dlpack(array: object) -> View:
    """The capsule is only looked into, so it still frees the tensor when the view goes."""
    try:
        capsule = _export(array)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise Unusable(f"does not give out its memory: {error}") from error
    tensor, is_writable = _open(capsule)
    if tensor.device_type not in _DEVICES:
        raise Unusable("is neither on the host nor on a CUDA device")
    shape = tuple(tensor.shape[: tensor.ndim]) if tensor.ndim else ()
    if tensor.ndim and tensor.strides:
        check_contiguous(shape, tensor.strides[: tensor.ndim], 1)
    address, size = (tensor.data or 0) + tensor.byte_offset, math.prod(shape) * tensor.bits // 8
    return View(address, size, _name_type(tensor), shape, is_writable, capsule)
