"""A Hugging Face model as a program: it is traced, or run in turn with and without the winning kernels."""

import contextlib
import itertools
import os
from collections import deque
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from kprof_pipeline.programs.generation import Generator
from kprof_pipeline.programs.meter import Meter, routing_for, tracer
from kprof_pipeline.programs.orders import VARIABLE, Orders, Report, read_orders, send
from kprof_pipeline.routing import ApplyRuntime
from kprof_pipeline.schema.errors import InputError
from kprof_pipeline.schema.trace_config import ModelTrace

Tokens = list[list[Tensor]]
"""For each batch, the tokens that each decoding pass takes."""
Side = tuple[contextlib.AbstractContextManager[object], Meter]

# A machine's speed drifts within a second, so the sides take turns. A switch disturbs the pass that follows it.
_PASSES_IN_A_TURN = 4
# A pass that is shorter than this is repeated, so that a round is more than a glance at the clock.
_LEAST_ROUND_NS = 200_000_000


def _trace(generator: Generator, orders: Orders) -> Report:
    # The first pass brings the weights in from the disk, which is no operation's doing.
    next(generator.passes(generator.batches[0]))
    meter = Meter(None, by_operation=True)
    with tracer(orders) as runtime:
        meter.start()
        for batch in generator.batches:
            for _ in generator.passes(batch):
                pass
        meter.stop()
    return meter.report().model_copy(update={"notes": runtime.warnings})


def _logits_error(generator: Generator, routing: ApplyRuntime) -> tuple[float, int, Tokens]:
    """The largest error of any token's logits, how many tokens there were, and the tokens.

    Both runs take the original's tokens: left to themselves, they would part at the first near tie.
    """
    worst, count, tokens = 0.0, 0, Tokens()
    for batch in generator.batches:
        tokens.append(forced := list[Tensor]())
        with_kernels = generator.passes(batch, forced)
        for expected in generator.passes(batch):
            forced.append(expected.argmax(-1, keepdim=True))
            with routing:
                found = next(with_kernels)
            # A shift of all of a token's logits changes no probability.
            errors = (found.float() - expected.float()).std(-1) / expected.float().std(-1).clamp(min=1e-30)
            worst, count = max(worst, float(errors.nan_to_num(torch.inf).max())), count + len(errors)
    return worst, count, tokens


def _in_turns(generator: Generator, tokens: Tokens, sides: Sequence[Side]) -> None:
    """Meters the decoding passes, or the only pass where there are none."""
    for batch, forced in zip(generator.batches, tokens, strict=True):
        runs = [(side, generator.passes(batch, forced)) for side in sides]
        for _, passes in runs if generator.new_tokens else ():
            next(passes)
        for _ in range(0, generator.new_tokens or 1, _PASSES_IN_A_TURN):
            for (context, meter), passes in runs:
                with context:
                    meter.start()
                    deque(itertools.islice(passes, _PASSES_IN_A_TURN), maxlen=0)
                    meter.stop()


def _compare(generator: Generator, orders: Orders) -> Report:
    routings = {task: routing_for(task, orders) for task in orders.sides if task != "original"}
    routing = routings["kernels"]
    error, count, tokens = _logits_error(generator, routing)
    _in_turns(generator, tokens, [(routing, meter := Meter(routing, by_operation=True))])
    report, repeats = meter.report(), 1 + _LEAST_ROUND_NS // meter.total_ns
    sides: dict[str, Side] = {
        task: (routings.get(task, contextlib.nullcontext()), Meter(routings.get(task), by_operation=False))
        for task in orders.sides
    }
    for number in range(orders.rounds):
        for _ in range(repeats):
            _in_turns(generator, tokens, [sides[task] for task in orders.round(number)])
        for task, (_, meter) in sides.items():
            report.add_round(task, meter.total_ns, meter.report().routed, repeats)
            meter.reset()
    passes = generator.new_tokens * len(generator.batches)
    report.timed = f"decoding for {passes:,} passes" if passes else "the forward pass"
    report.logits_error, report.logits_tokens, report.notes = min(error, 1e30), count, routing.warnings
    return report


def main() -> None:
    orders = read_orders()
    assert isinstance(orders.trace, ModelTrace)
    torch.manual_seed(orders.seed)
    if orders.device != "cpu":
        torch.cuda.set_device(orders.device)
    try:
        generator = Generator(orders.trace, orders.device)
    except InputError as error:
        report = Report(refusal=str(error))
    else:
        with torch.inference_mode():
            report = (_trace if orders.task == "trace" else _compare)(generator, orders)
        report.notes += generator.notes * (orders.task == "trace")
    send(report, Path(os.environ[VARIABLE]).parent)


if __name__ == "__main__":
    main()
