"""The memory of an array or a tensor, as the rest of the package sees it."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from ._errors import InvalidError


@dataclasses.dataclass(frozen=True)
class View:
    """Contiguous memory on the host or on a CUDA device."""

    address: int
    size: int  # In bytes.
    dtype: str  # Its name is the same whichever library has made the array, such as "float32".
    shape: tuple[int, ...]
    is_writable: bool
    owner: object  # The memory lasts as long as this.

    @property
    def layout(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


class Unusable(InvalidError):
    """Says what is wrong with an array, in words that follow its name."""


def check_contiguous(shape: Sequence[int], strides: Sequence[int], item_stride: int) -> None:
    """Accepts only C's order. The stride of an axis with one element does not matter."""
    expected = item_stride
    for length, stride in zip(reversed(shape), reversed(strides)):
        if length > 1 and stride != expected and 0 not in shape:
            raise Unusable("is not contiguous")
        expected *= length
