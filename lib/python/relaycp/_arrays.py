"""Finds the memory of whatever the caller passes.

PyTorch and numpy are asked directly, since both have types that they give out by no protocol.
Neither is imported: a caller who has one of their arrays has done that.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

from ._buffers import view_buffer
from ._dlpack import view_dlpack
from ._errors import InvalidError
from ._view import Unusable, View, check_contiguous


def _is_instance(array: object, module: str, name: str) -> bool:
    return isinstance(array, getattr(sys.modules.get(module), name, ()))


def _storage_size(tensor: Any) -> int:
    return int(tensor.untyped_storage().nbytes())


def _view_torch(tensor: Any) -> View:
    torch = sys.modules["torch"]
    if tensor.device.type not in ("cpu", "cuda") or (tensor.is_cuda and torch.version.hip):
        raise Unusable(f"is on '{tensor.device}', and not on the host or a CUDA device")
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
        raise Unusable("is sparse, quantized or nested")
    if hasattr(tensor, "__tensor_flatten__") or (tensor.numel() and not tensor.data_ptr()):
        raise Unusable(f"is a {type(tensor).__name__}, which has no memory of its own")
    if tensor.is_conj() or tensor.is_neg():
        raise Unusable("is a lazy conjugate or negation")
    check_contiguous(tensor.shape, tensor.stride(), 1)
    size, dtype = tensor.numel() * tensor.element_size(), str(tensor.dtype).split(".")[-1]
    if size and tensor.storage_offset() * tensor.element_size() + size > _storage_size(tensor):
        raise Unusable("has had its memory freed")
    return View(tensor.data_ptr(), size, dtype, tuple(tensor.shape), True, tensor.detach())


def _view_numpy(array: Any) -> View:
    if array.dtype.hasobject:
        raise Unusable("holds Python objects, which mean nothing in another process")
    if _is_instance(array, "numpy.ma", "MaskedArray"):
        raise Unusable("has a mask, which would stay behind")
    check_contiguous(array.shape, array.strides, array.itemsize)
    is_writable = array.flags.writeable
    return View(array.ctypes.data, array.nbytes, str(array.dtype), array.shape, is_writable, array)


def advise(stranger: object) -> str:
    """Guesses what the caller meant by something that is no array."""
    if _is_instance(stranger, "torch.nn", "Module"):
        return "; give its state_dict() to broadcast_tensors"
    if isinstance(stranger, Mapping):
        return "; broadcast_tensors takes a dict of arrays, with no dicts inside it"
    if isinstance(stranger, tuple) and len(stranger) == 2 and isinstance(stranger[0], str):
        return "; make a dict() of pairs such as those of named_parameters()"
    return ""


def _view(array: Any) -> View:
    if _is_instance(array, "torch", "Tensor"):
        return _view_torch(array)
    if _is_instance(array, "numpy", "ndarray"):
        return _view_numpy(array)
    try:
        memory = memoryview(array)
    except (BufferError, TypeError, ValueError):
        if hasattr(array, "__dlpack__"):
            return view_dlpack(array)
        fault = f"is of type {type(array).__name__}, and not an array or a buffer"
        raise Unusable(fault + advise(array)) from None
    return view_buffer(memory)


def view_of(array: object, name: str, is_written: bool) -> View:
    """Raises an InvalidError that begins with `name` if the array cannot be used."""
    try:
        view = _view(array)
    except Unusable as error:
        raise InvalidError(f"{name} {error}") from error.__cause__
    if is_written and not view.is_writable:
        raise InvalidError(f"{name} is read-only")
    return view


def allocate_stack(array: Any, count: int) -> object:
    """Returns an empty array with room for `count` like this one, or None for any other type."""
    if _is_instance(array, "torch", "Tensor"):
        return array.new_empty((count, *array.shape))
    if _is_instance(array, "numpy", "ndarray"):
        return sys.modules["numpy"].empty((count, *array.shape), array.dtype)
    return None
