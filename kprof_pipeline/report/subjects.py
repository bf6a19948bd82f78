"""A summary, split by definition."""

from dataclasses import dataclass, field

from kprof_pipeline.analysis.traffic import weight
from kprof_pipeline.schema.roofline import RooflinePoint
from kprof_pipeline.schema.summary import Result, Standing, Summary, WorkloadRow
from kprof_pipeline.schema.trace import describe_axes


@dataclass
class Subject:
    """All that a run measured of one definition."""

    name: str
    baseline: str
    workloads: dict[str, WorkloadRow] = field(default_factory=dict)
    results: list[Result] = field(default_factory=list)
    standings: list[Standing] = field(default_factory=list)
    roofline: list[RooflinePoint] = field(default_factory=list)
    share_of_gain: float | None = None
    """Of the whole program's, by all of its kernels."""
    baseline_ms: dict[str, float] = field(default_factory=dict)
    """By workload, where it gave a time."""

    @property
    def the_baseline(self) -> str:
        return "the reference" if self.baseline == "reference" else self.baseline

    def shape(self, uuid: str) -> str:
        return describe_axes(self.workloads[uuid].axes) if uuid in self.workloads else uuid

    def total_ms(self, uuid: str) -> float:
        """What the baseline takes over all of a workload's calls."""
        return weight(self.workloads[uuid].calls) * self.baseline_ms.get(uuid, 0)

    def leading_point(self) -> RooflinePoint | None:
        """The roofline of the solution to use, or else of the first, on the workload that takes most of the time."""
        ranked = [each for each in self.standings if each.rank]
        best = min(ranked, key=lambda each: (not each.recommended, each.solution != self.baseline), default=None)
        own = (point for point in self.roofline if best and point.solution == best.solution)
        return max(own, key=lambda point: self.total_ms(point.workload), default=None)


Subjects = dict[str, Subject]


def subjects_of(summary: Summary) -> Subjects:
    """By name. For a program, those that take most of its time come first."""
    baseline = summary.bench.config.baseline if summary.bench else "reference"
    shares = {each.definition: each.share for each in summary.coverage.operations} if summary.coverage else {}
    names = sorted(dict.fromkeys(each.definition for each in summary.workloads), key=lambda name: -shares.get(name, 0))
    subjects = {name: Subject(name, baseline) for name in names}
    for workload in summary.workloads:
        subjects[workload.definition].workloads[workload.uuid] = workload
    for result in summary.results:
        subjects[result.definition].results.append(result)
        if result.baseline_latency_ms:
            subjects[result.definition].baseline_ms.setdefault(result.workload, result.baseline_latency_ms)
    for standing in summary.ranking:
        subjects[standing.definition].standings.append(standing)
    for point in summary.roofline.points:
        subjects[point.definition].roofline.append(point)
    for each in summary.end_to_end.contributions:
        if subject := subjects.get(each.definition):
            subject.share_of_gain = (subject.share_of_gain or 0) + each.share_of_gain
    return subjects


def shape_of(subjects: Subjects, definition: str, uuid: str | None) -> str:
    """For the profile's records, which may be of a workload that the run does not list."""
    return subjects[definition].shape(uuid) if uuid and definition in subjects else uuid or ""
