"""A child process that tries the timers it is given. It prints each name, and after it what went wrong."""

import sys

import torch

from kprof_pipeline.timing.bench import TIMERS
from kprof_pipeline.timing.timer import TimerError


def _trouble(name: str, device: torch.device) -> str:
    call = torch.ones(1024, device=device).neg_
    try:
        timer = TIMERS[name](device)
        timer.begin()
        # The graph timer captures on the second call.
        for _ in range(2):
            timer.time(call)
        timer.end()
    except (TimerError, RuntimeError) as error:
        return " ".join(str(error).split()) or type(error).__name__
    return ""


if __name__ == "__main__":
    for timer_name in sys.argv[2:]:
        print(timer_name, _trouble(timer_name, torch.device(sys.argv[1])), flush=True)
