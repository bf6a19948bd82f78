"""A run's summary, derived from its raw samples."""

import shlex

from kprof_pipeline.analysis import statistics
from kprof_pipeline.analysis.ranking import rank
from kprof_pipeline.schema.config import BenchConfig
from kprof_pipeline.schema.payoff import EndToEnd
from kprof_pipeline.schema.results import Measurement, ProfileRecord
from kprof_pipeline.schema.roofline import RooflineRecord
from kprof_pipeline.schema.summary import Result, Summary, WorkloadRow
from kprof_pipeline.schema.trace import Status
from kprof_pipeline.store.run import RunDirectory
from kprof_pipeline.store.trace_set import load_trace_set


def result_of(measurement: Measurement, config: BenchConfig) -> Result:
    result = Result(**measurement.model_dump(include=set(Result.model_fields)))
    if measurement.status is not Status.PASSED:
        return result
    samples, baseline = measurement.samples_ns, measurement.baseline_samples_ns
    result.latency_ms = statistics.latency_ns(samples) / 1e6
    result.processes, result.timed_calls = len(samples), sum(map(len, samples))
    if baseline := measurement.reference_samples_ns if baseline is None else baseline:
        speedup = statistics.speedup(samples, baseline, config.margin)
        result.baseline_latency_ms = statistics.latency_ns(baseline) / 1e6
        result.speedup, result.speedup_ci, result.verdict = speedup.value, speedup.interval, speedup.verdict
    else:
        result.notes.append(f"no speed-up, since the baseline {config.baseline} gave no time here")
    return result


def summarize(run: RunDirectory) -> Summary:
    manifest, dedup, bench = run.manifest.read(), run.dedup_record.find(), run.bench_record.find()
    profile = run.profile_record.find() or ProfileRecord()
    workloads = [
        WorkloadRow(definition=name, uuid=trace.workload.uuid, axes=trace.workload.axes, calls=trace.calls)
        for name, traces in load_trace_set(run.dataset if dedup else run.traced).workloads.items()
        for trace in traces
    ]
    results = [result_of(measurement, bench.config) for measurement in run.measurements.lines()] if bench else []
    reached = {(each.definition, each.solution, each.workload): each.gb_per_s for each in profile.bandwidth}
    for result in results:
        result.bandwidth_gb_per_s = reached.get((result.definition, result.solution, result.workload))
    return Summary(
        command=shlex.join(["kprof", "rerun", str(run.root)]),
        machine=bench.machine if bench else manifest.machine,
        dedup=dedup,
        bench=bench,
        problems=run.trace_record.read().problems,
        differences=manifest.differences,
        workloads=workloads,
        ranking=rank(workloads, results),
        results=results,
        profiles=profile.profiles,
        roofline=run.roofline.find() or RooflineRecord(),
        ncu=profile.ncu,
        sanitizer=profile.sanitizer,
        coverage=run.coverage.find(),
        end_to_end=run.end_to_end.find() or EndToEnd(),
    )
