"""What the scenarios share. Each is a function that every rank of a job plays."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import relaycp


@contextlib.contextmanager
def fails(kind: type[relaycp.Error], rank: int | None, text: str) -> Iterator[None]:
    try:
        yield
    except kind as error:
        assert error.rank == rank and text in str(error), f"rank {error.rank}: {error}"
    else:
        raise AssertionError(f"there was no error about '{text}'")


def say(text: str) -> None:
    """One write keeps the lines of several ranks apart."""
    sys.stdout.write(text + "\n")
    sys.stdout.flush()


def play(scenarios: dict[str, Any]) -> None:
    with relaycp.join() as job:
        for name in sys.argv[1:]:
            scenarios[name](job)
