"""trace: from a program or a trace set to `traced/`."""

from kprof_pipeline.schema.errors import StageError, tail
from kprof_pipeline.schema.results import TraceRecord
from kprof_pipeline.stages.context import Context
from kprof_pipeline.store.trace_set import TraceSet
from kprof_pipeline.store.writer import TraceSetWriter
from kprof_pipeline.system.processes import describe_exit, run_child

_MOST_WARNINGS = 20


def _copy_set(context: Context, source: TraceSet) -> None:
    for problem in source.problems[:_MOST_WARNINGS]:
        context.progress.warn(str(problem))
    if len(source.problems) > _MOST_WARNINGS:
        context.progress.warn(f"and {len(source.problems) - _MOST_WARNINGS:,} more: `kprof validate` lists them all")
    writer = TraceSetWriter(context.run.traced)
    for name, definition in source.definitions.items():
        workloads = source.workloads.get(name, [])
        writer.write_definition(definition)
        writer.write_workloads(definition, workloads)
        for solution in source.solutions.get(name, []):
            writer.write_solution(definition, solution)
        writer.take_blobs(source.root, workloads, link=False)


def _run_program(context: Context) -> None:
    config = context.plan.config
    arguments = str(context.run.traced), str(config.seed), context.plan.machine.device
    with context.device():
        done = run_child(
            f"kprof_pipeline.programs.{config.trace.source}", *arguments, stdin=config.trace.model_dump_json()
        )
    if done.returncode:
        raise StageError(f"the {config.trace.source} {describe_exit(done.returncode)}:\n{tail(done.stderr, 2000)}")


def run(context: Context) -> None:
    source = context.plan.source
    if source:
        context.progress.say(f"trace: reading {source.root}")
        _copy_set(context, source)
    else:
        context.progress.say(f"trace: running the {context.plan.config.trace.source}")
        _run_program(context)
    record = TraceRecord(source=context.plan.config.trace.source, problems=source.problems if source else [])
    context.run.trace_record.write(record)
