"""profile: the bandwidth that each solution reached, and a Chrome trace of its operators."""

from collections import defaultdict

from kprof_pipeline.analysis import statistics, traffic
from kprof_pipeline.schema import Trace
from kprof_pipeline.schema.results import Bandwidth, ProfileRecord
from kprof_pipeline.schema.trace import Status
from kprof_pipeline.stages.context import Context
from kprof_pipeline.stages.lineup import is_selected
from kprof_pipeline.stages.plan import selected
from kprof_pipeline.store.files import file_name
from kprof_pipeline.store.trace_set import load_trace_set


def run(context: Context) -> None:
    config, run = context.plan.config, context.run
    dataset = selected(load_trace_set(run.dataset), config)
    traces = {
        (name, trace.workload.uuid): trace for name in dataset.definitions for trace in dataset.workloads.get(name, [])
    }
    record = ProfileRecord()
    passed: dict[tuple[str, str], list[Trace]] = defaultdict(list)
    for each in run.measurements.lines():
        if each.status is Status.PASSED and (trace := traces.get((each.definition, each.workload))):
            size = traffic.size_bytes(dataset.definitions[each.definition], trace.workload)
            reached = size / statistics.latency_ns(each.samples_ns)
            record.bandwidth.append(
                Bandwidth(
                    definition=each.definition,
                    solution=each.solution,
                    workload=each.workload,
                    size_bytes=size,
                    gb_per_s=reached,
                )
            )
            passed[each.definition, each.solution].append(trace)
    entrants = [
        e for e in run.entrants.lines() if (e.solution.definition, e.label) in passed and is_selected(config, e.label)
    ]
    context.progress.say(f"profile: tracing the operators of {len(entrants)} of the solutions")
    # The threads are those of the measurement, which may come from another run.
    terms = config.bench.model_copy(update={"threads": run.bench_record.read().config.threads, "backend": "auto"})
    with context.device(), context.judge(terms) as judge:
        for entrant in entrants:
            definition = dataset.definitions[entrant.solution.definition]
            heaviest = sorted(
                passed[definition.name, entrant.label], key=lambda trace: -traffic.work(definition, trace)
            )
            for trace in heaviest[: config.profile.workloads]:
                folder = run.profile / file_name(definition.name) / file_name(entrant.label)
                folder.mkdir(parents=True, exist_ok=True)
                path = folder / f"{file_name(trace.workload.uuid)}.trace.json"
                with context.spans.span(f"{definition.name} {entrant.label}"):
                    profile = judge.profile(definition, entrant, trace.workload, config.profile.calls, path)
                if profile.error:
                    context.progress.warn(f"{entrant.label} could not be profiled: {profile.error}")
                else:
                    profile.trace = str(path.relative_to(run.root))
                record.profiles.append(profile)
    run.profile_record.write(record)
