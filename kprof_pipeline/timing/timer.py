"""What all timers share."""

from collections.abc import Callable
from typing import Any, Protocol

import torch


class TimerError(RuntimeError):
    """A timer cannot run, or saw nothing to time."""


class Timer(Protocol):
    """Times calls one by one, so that the caller can change the inputs or flush the cache between them."""

    def begin(self) -> None: ...

    def time(self, function: Callable[[], Any]) -> Any:
        """Make one call, and return its result once the device has finished."""

    def end(self) -> list[int]:
        """The nanoseconds that each call since `begin` took."""


def require_cuda(timer: str, device: torch.device) -> None:
    if device.type != "cuda" or not torch.cuda.is_available():
        raise TimerError(f"the {timer} timer needs a CUDA GPU. On a CPU, use the wall timer.")


def synchronize(device: torch.device) -> None:
    """Wait for every stream of the device."""
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
