"""Silencing output, that of C libraries included."""

import ctypes
import os
import sys
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from typing import Self


def _flush() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    if os.name == "posix":
        ctypes.CDLL(None).fflush(None)


class suppress_stdout_stderr:  # noqa: N801 - the name that TileLang's users know
    """A context in which nothing reaches file descriptors 1 and 2."""

    def __enter__(self) -> Self:
        _flush()
        with ExitStack() as stack:
            sink = stack.enter_context(open(os.devnull, "w"))  # noqa: PTH123
            for descriptor in (1, 2):
                saved = os.dup(descriptor)
                stack.callback(os.close, saved)
                stack.callback(os.dup2, saved, descriptor)
                os.dup2(sink.fileno(), descriptor)
            stack.callback(_flush)
            # In a notebook, sys.stdout does not lead to descriptor 1.
            stack.enter_context(redirect_stdout(sink))
            stack.enter_context(redirect_stderr(sink))
            self._undo = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()
