"""dedup: from `traced/` to `dataset/`, the workloads worth measuring."""

from kprof_pipeline.schema.results import DedupRecord
from kprof_pipeline.stages.context import Context
from kprof_pipeline.stages.plan import selected
from kprof_pipeline.store.trace_set import load_trace_set
from kprof_pipeline.store.writer import TraceSetWriter
from kprof_pipeline.tracing.policies import deduplicate


def run(context: Context) -> None:
    config = context.plan.config.dedup
    if config.policy == "auto":
        curated = context.run.trace_record.read().source in ("dataset", "op")
        config = config.model_copy(update={"policy": "keep_all" if curated else "top_traffic"})
    traced = selected(load_trace_set(context.run.traced), context.plan.config)
    writer, record = TraceSetWriter(context.run.dataset), DedupRecord(policy=config.policy, traced=0, kept=0)
    for name, definition in traced.definitions.items():
        workloads = traced.workloads.get(name, [])
        kept = deduplicate(definition, workloads, config)
        writer.write_definition(definition)
        writer.write_workloads(definition, kept)
        writer.take_blobs(traced.root, kept, link=True)
        record.traced += len(workloads)
        record.kept += len(kept)
    context.run.dedup_record.write(record)
    context.progress.say(f"dedup: {record.policy} keeps {record.kept:,} of {record.traced:,} workloads")
