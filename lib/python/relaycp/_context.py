"""A context of the C library, which is safe from Ctrl-C, other threads and forks.

Python runs signal handlers only in the main thread, and only between its own steps. So the main
thread lets another one make each call, and waits in a way that a signal can interrupt. It then
aborts the context, since a collective call cannot be taken back once other ranks have seen it.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import threading
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from ._errors import InvalidError
from ._library import Handle, Options, check, library

T = TypeVar("T")

# A signal that the kernel gives to another thread does not end a wait, so none lasts longer.
_WAKE_SECONDS = 0.05


class Call(Generic[T]):
    """Work that one thread does, and whose result or exception another thread takes."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._work = work
        self._results: list[T] = []
        self._error: BaseException | None = None
        self.ended = threading.Event()
        self.thread = threading.Thread(target=self._run, name="relaycp", daemon=True)

    def _run(self) -> None:
        try:
            self._results.append(self._work())
        except BaseException as error:  # noqa: BLE001 - result() raises it again.
            self._error = error
        self.ended.set()

    def run_here(self) -> None:
        """Takes the place of `thread.start()`. Ctrl-C is raised at once."""
        self._run()
        if self._error and not isinstance(self._error, Exception):
            self.result()

    def result(self) -> T:
        await_event(self.ended)
        error, self._error = self._error, None
        if error:
            raise error
        return self._results.pop()


def await_event(event: threading.Event) -> None:
    while not event.wait(_WAKE_SECONDS):
        pass


class Context:
    def __init__(self) -> None:
        self._handle = Handle()
        self._process = os.getpid()
        self._abort_reader, self._abort_writer = os.pipe()
        self._users = 0  # The threads that are in the library.
        self._has_left = False
        self._changed = threading.Condition()

    def join(self, options: Options) -> None:
        """Blocks the calling thread. Call `leave` even if it fails."""
        options.abort_fd = ctypes.pointer(ctypes.c_int(self._abort_reader))
        with self.use():
            check(library.relaycp_join(options, self._handle))

    @contextlib.contextmanager
    def use(self) -> Iterator[Handle]:
        """Keeps the context from being freed meanwhile."""
        if os.getpid() != self._process:
            raise InvalidError("a child process cannot use its parent's job")
        with self._changed:
            if self._has_left:
                raise InvalidError("this rank has left the job")
            self._users += 1
        try:
            yield self._handle
        finally:
            with self._changed:
                self._users -= 1
                self._changed.notify_all()

    def run(self, work: Callable[[Handle], T]) -> T:
        """Does work that may wait for other ranks."""

        def use_and_work() -> T:
            with self.use() as handle:
                return work(handle)

        if threading.current_thread() is not threading.main_thread():
            return use_and_work()
        call = Call(use_and_work)
        try:
            call.thread.start()
            await_event(call.ended)
        except BaseException:
            self._abort()
            # Until the call has ended, it may still write to the caller's memory.
            if call.thread.ident is not None:
                await_event(call.ended)
            raise
        return call.result()

    def _abort(self) -> None:
        with self._changed:
            if not self._has_left:
                os.write(self._abort_writer, b"!")

    def leave(self, is_exiting: bool = False) -> None:
        """Ends the calls of other threads, and frees the context. A second call does nothing."""
        if os.getpid() != self._process:
            return
        with self._changed:
            if self._has_left:
                return
            self._has_left = True
            if self._users > 0:
                os.write(self._abort_writer, b"!")
            self._changed.wait_for(lambda: self._users == 0)

        def free() -> None:
            library.relaycp_leave(self._handle)

        call = Call(free)
        try:
            if is_exiting:  # No thread can be started any more.
                free()
            else:
                call.thread.start()
                call.result()
        except BaseException:
            os.write(self._abort_writer, b"!")
            raise
        # After an interruption they stay open, since the library may still be watching one.
        os.close(self._abort_reader)
        os.close(self._abort_writer)
