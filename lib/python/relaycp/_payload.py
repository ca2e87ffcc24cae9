"""What one broadcast carries, and the description by which ranks see that they agree on it."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping

from ._arrays import advise, view_of
from ._errors import InvalidError
from ._view import View

# For the name of each array, its type and shape, and any memory that it shares with another.
Description = dict[str, str]

ARRAY = "the array"
BYTES = "the bytes"


@dataclasses.dataclass(frozen=True)
class Payload:
    description: Description
    ranges: list[tuple[int, int]]  # Addresses and sizes, in the order in which they travel.
    views: list[View]  # They keep the memory alive.


def of_view(view: View, description: Description) -> Payload:
    return Payload(description, [(view.address, view.size)], [view])


def of_array(array: object, is_written: bool) -> Payload:
    view = view_of(array, ARRAY, is_written)
    return of_view(view, {ARRAY: view.layout})


def _group_overlapping(views: dict[str, View]) -> list[list[str]]:
    """Returns the names in groups that share memory. Each begins with its lowest address."""
    groups: list[list[str]] = []
    end = 0
    for name in sorted(views, key=lambda name: (views[name].address, name)):
        view = views[name]
        if view.size == 0:
            continue
        if view.address >= end:
            groups.append([])
        groups[-1].append(name)
        end = max(end, view.address + view.size)
    return groups


def _name(key: object) -> str:
    """Other keys can differ and read alike, or read differently in another rank."""
    if isinstance(key, str):
        return f"tensor {str.__repr__(key)}"
    if isinstance(key, int):
        return f"tensor {int.__repr__(key)}"
    raise InvalidError(f"a key is of type {type(key).__name__}, and not a string or an integer")


def name_tensors(tensors: Mapping[str, object] | Iterable[object]) -> dict[str, object]:
    if isinstance(tensors, Mapping):
        return {_name(key): each for key, each in tensors.items()}
    if not isinstance(tensors, Iterable):
        fault = f"a {type(tensors).__name__} is not a dict or a list of tensors"
        raise InvalidError(fault + advise(tensors))
    return {_name(index): each for index, each in enumerate(tensors)}


def of_tensors(tensors: dict[str, object], is_written: bool) -> Payload:
    """Tied weights travel once. They must be tied alike everywhere, or one would replace another."""
    views = {name: view_of(each, name, is_written) for name, each in tensors.items()}
    description = {name: view.layout for name, view in views.items()}
    ranges = []
    for first, *others in sorted(_group_overlapping(views)):
        start = views[first].address
        end = max(views[name].address + views[name].size for name in (first, *others))
        ranges.append((start, end - start))
        for name in others:
            offset = views[name].address - start
            description[name] += f" in the memory of {first} from byte {offset}"
    return Payload(description, ranges, list(views.values()))


def compare(mine: Description, theirs: Description, root: int) -> None:
    """Raises an InvalidError that names the first difference."""
    for name in (*theirs, *mine):
        if name not in mine:
            raise InvalidError(f"it lacks {name} that rank {root} sends")
        if name not in theirs:
            raise InvalidError(f"it has {name}, which rank {root} does not send")
        if mine[name] != theirs[name]:
            raise InvalidError(f"{name} is {mine[name]} there, and {theirs[name]} on rank {root}")
