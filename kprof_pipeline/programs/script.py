"""What happens inside each process of a user's script, once it has imported PyTorch."""

import atexit
import contextlib
import multiprocessing.util
import os
from pathlib import Path

from kprof_pipeline.programs.meter import Meter, routing_for, tracer
from kprof_pipeline.programs.orders import VARIABLE, read_orders, send


class _Member:
    def __init__(self, *, is_main: bool) -> None:
        orders = read_orders()
        self._folder, self._is_main, self._pid = Path(os.environ[VARIABLE]).parent, is_main, os.getpid()
        # The run without the kernels loads them too, so that both start from the same state.
        routing = None if orders.task == "trace" else routing_for(orders.task, orders)
        self._runtime = routing or tracer(orders)
        self._meter = Meter(routing, by_operation=orders.by_operation)
        if orders.task != "original":
            self._runtime.start()
        self._meter.start()

    def start_over_in_child(self) -> None:
        """A forked worker leaves without running what `atexit` holds."""
        self._is_main, self._pid = False, os.getpid()
        self._meter.reset()
        self._meter.start()
        multiprocessing.util.Finalize(None, self.finish, exitpriority=0)

    def finish(self) -> None:
        if self._pid == os.getpid():
            self._pid = 0
            self._meter.stop()
            report = self._meter.report()
            report.is_main, report.notes = self._is_main, self._runtime.warnings
            with contextlib.suppress(OSError):
                send(report, self._folder)


def join(*, is_main: bool) -> None:
    member = _Member(is_main=is_main)
    atexit.register(member.finish)
    multiprocessing.util.register_after_fork(member, _Member.start_over_in_child)
