"""A Hugging Face model as a program: it is traced, or run in turn with and without the winning kernels."""

import contextlib
import os
from pathlib import Path

import torch
from torch import Tensor

from kprof_pipeline.programs.generation import Generator
from kprof_pipeline.programs.meter import Meter, now_ns, tracer
from kprof_pipeline.programs.orders import VARIABLE, Orders, Report, read_orders, send
from kprof_pipeline.routing import ApplyRuntime
from kprof_pipeline.schema.errors import InputError
from kprof_pipeline.schema.trace_config import ModelTrace

Tokens = list[list[Tensor]]
"""For each batch, the tokens that each decoding pass takes."""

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


def _timed_ns(generator: Generator, tokens: Tokens, meter: Meter | None = None) -> int:
    """Of the decoding passes, or of the only pass where there are none."""
    total = 0
    for batch, forced in zip(generator.batches, tokens, strict=True):
        passes = generator.passes(batch, forced)
        if generator.new_tokens:
            next(passes)
        if meter:
            meter.start()
        start = now_ns()
        for _ in passes:
            pass
        total += now_ns() - start
        if meter:
            meter.stop()
    return total


def _compare(generator: Generator, orders: Orders) -> Report:
    routing = ApplyRuntime(orders.run)
    error, count, tokens = _logits_error(generator, routing)
    meter = Meter(routing, by_operation=True)
    with routing:
        repeats = 1 + _LEAST_ROUND_NS // _timed_ns(generator, tokens, meter)
    report = meter.report()
    contexts: list[contextlib.AbstractContextManager[object]] = [contextlib.nullcontext(), routing]
    sides = list(zip(contexts, [report.original_ns, report.kernels_ns], strict=True))
    for number in range(orders.rounds):
        for context, times in sides[:: -1 if number % 2 else 1]:
            with context:
                times.append(sum(_timed_ns(generator, tokens) for _ in range(repeats)) // repeats)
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
