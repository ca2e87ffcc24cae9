"""The package's exceptions and its warning."""

from __future__ import annotations


class Error(Exception):
    """A call has failed. `rank` is the rank that caused it, or None."""

    def __init__(self, message: str, rank: int | None = None) -> None:
        super().__init__(message)
        self.rank = rank


class InvalidError(Error, ValueError):
    """An argument or a setting is wrong, or the ranks disagree. The job can go on."""


class LostError(Error):
    """A rank that the call needs has died, left or been cut off."""


class TimedOutError(Error):
    """A wait has made no progress for too long. The job can now only be left."""


class LostWarning(RuntimeWarning):
    """A broadcast is complete here, but some other rank is lost."""
