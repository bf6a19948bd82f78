"""Measuring a few solutions of one definition together, beside its reference.

A round gives each of them a process of its own and interleaves their bursts. Rounds go on until the verdicts are
settled or the budget is spent. The processes serve all the workloads, so a JIT compiler starts once in each.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter

from kprof_pipeline.analysis import statistics, traffic
from kprof_pipeline.analysis.audit import hidden_ns
from kprof_pipeline.evaluate import steps
from kprof_pipeline.evaluate.attempt import BURSTS, Attempt
from kprof_pipeline.evaluate.court import Court
from kprof_pipeline.evaluate.failure import Failure
from kprof_pipeline.evaluate.handle import Worker, garbled
from kprof_pipeline.evaluate.messages import REFERENCE, Convene
from kprof_pipeline.evaluate.trial import SECRET, ReferenceFailedError, Trial
from kprof_pipeline.kernels.targets import names_cpu, reference_solution, wrong_device
from kprof_pipeline.schema import Solution, Workload
from kprof_pipeline.schema.results import Measurement
from kprof_pipeline.schema.trace import Status
from kprof_pipeline.store.blobs import blob_fault
from kprof_pipeline.system.cpu import free_memory_bytes
from kprof_pipeline.system.throttling import throttling

_MAX_TIMEOUTS = 3
_NOISY_HALF_WIDTH = 0.25


@dataclass
class _Member:
    label: str
    solution: Solution
    checked: bool
    workers: list[Worker] = field(default_factory=list)
    barred: Failure | None = None
    """What keeps it from every workload, such as a failed build."""
    timeouts: int = 0
    # These are for the current workload.
    failure: Failure | None = None
    spent_s: float = 0.0
    attempt: Attempt = field(init=False)
    current: Worker = field(init=False)

    def dismiss(self) -> None:
        while self.workers:
            self.workers.pop().end()


class Panel:
    def __init__(self, court: Court, task: Convene) -> None:
        self._court, self._config, self._definition = court, court.config, task.definition
        self._reference = _Member(REFERENCE, reference_solution(task.definition), checked=False)
        self._members = [
            _Member(each.label, each.solution, each.label not in task.yardsticks) for each in task.entrants
        ]
        for member in self._members:
            if reason := wrong_device(member.solution.spec, court.terms.machine):
                member.barred = Failure(Status.SKIPPED, reason)
        self._baseline = next(
            (m for m in self._members if m.label == self._config.baseline != REFERENCE), self._reference
        )
        self._oracle: Worker | None = None

    def close(self) -> None:
        for member in (self._reference, *self._members):
            member.dismiss()
        if self._oracle:
            self._oracle.end()
        self._oracle = None

    def measure(self, workload: Workload) -> list[Measurement]:
        for member in (self._reference, *self._members):
            member.failure, member.spent_s = member.barred, 0.0
        obstacle = self._obstacle(workload)
        if not obstacle and not all(member.failure for member in self._members):
            try:
                self._hold_trial(workload)
            except ReferenceFailedError as error:
                obstacle = error.failure
                self.close()
        for member in self._members:
            member.failure = member.failure or obstacle
        notes = throttling(self._court.terms.machine)
        return [self._measurement(member, workload, notes) for member in self._members]

    def _obstacle(self, workload: Workload) -> Failure | None:
        if fault := blob_fault(Path(self._court.terms.dataset), self._definition, workload):
            return Failure(Status.SKIPPED, fault)
        # Inputs: the shared block, the evidence, the oracle's two copies. Outputs: the evidence, the oracle's, and each
        # runner's. Then as much again for the temporaries of the reference, which runs in two processes.
        inputs, outputs = (
            traffic.input_bytes(self._definition, workload),
            traffic.output_bytes(self._definition, workload),
        )
        needed, free = 6 * inputs + (6 + len(self._members)) * outputs, free_memory_bytes()
        if needed > free:
            gigabytes = f"about {needed // 10**9 + 1:,} GB, and {free / 1e9:.1f} GB is free"
            return Failure(Status.SKIPPED, f"too large for the memory: checking it needs {gigabytes}")
        return None

    def _hold_trial(self, workload: Workload) -> None:
        if not self._oracle:
            self._oracle = self._court.start_oracle(self._definition)
            try:
                steps.load_reference(self._oracle, self._definition.reference)
            except Failure as failure:
                raise ReferenceFailedError(failure) from None
        trial = Trial(self._court, self._definition, workload, self._oracle)
        for member in (self._reference, *self._members):
            member.attempt = Attempt(trial, checked=member.checked)
            if trial.inputs.fixed:
                member.attempt.notes.append(f"the same in every call: {', '.join(trial.inputs.fixed)}")
        # Each process on a GPU holds a context there, and they differ little in speed.
        for number in range(self._config.max_processes if self._court.on_cpu else self._config.min_processes):
            if not (wanting := [member for member in self._members if self._wants_round(member, number)]):
                break
            beside = [m for m in (self._reference, self._baseline) if not m.failure]
            self._run_round(number, list({id(member): member for member in beside + wanting}.values()))
        for member in self._members:
            with self._turn(member):
                self._audit(member)
        trial.ask_oracle("leave")

    def _speedup(self, member: _Member) -> statistics.Speedup:
        against = self._reference if self._baseline.failure or member is self._baseline else self._baseline
        samples = member.attempt.samples
        return statistics.speedup(samples, against.attempt.samples[: len(samples)], self._config.margin)

    def _wants_round(self, member: _Member, number: int) -> bool:
        if member.failure or len(member.attempt.samples) < number:
            return False
        if max(member.attempt.running_s, self._reference.attempt.running_s) > self._config.timeout:
            return False
        if number < self._config.min_processes:
            return True
        # A busy spell can look like hidden time, so a suspect gets more processes before it is failed.
        if self._hidden_ns(member) and number < 2 * self._config.min_processes:
            return True
        return member.spent_s < self._config.budget and not self._speedup(member).is_settled

    def _run_round(self, number: int, members: list[_Member]) -> None:
        for member in members:
            with self._turn(member):
                member.attempt.start_turn(self._worker(member, number))
        for _ in range(BURSTS):
            for member in SECRET.sample(members, len(members)):
                if not member.failure:
                    with self._turn(member):
                        member.attempt.time_burst(member.current)
        for member in members:
            if not member.failure:
                with self._turn(member):
                    member.attempt.finish_turn()
                    self._release(member, member.current)

    def _worker(self, member: _Member, number: int) -> Worker:
        if is_new := number == len(member.workers):
            member.workers.append(self._court.start_runner(self._definition, member.label))
        member.current = member.workers[number]
        try:
            if is_new:
                steps.build(member.current, member.solution)
        except Failure as failure:
            member.barred = failure
            raise
        return member.current

    def _release(self, member: _Member, worker: Worker) -> None:
        worker.wake()
        state = worker.ask("leave")
        worker.park()
        if not isinstance(state, dict):
            raise garbled()
        if state.get("used_compiler"):
            self._court.preload_compiler()
        if state.get("threads") != self._config.threads and len(member.attempt.samples) == 1:
            member.attempt.notes.append(f"it changed PyTorch's thread count from {self._config.threads}")

    @contextlib.contextmanager
    def _turn(self, member: _Member) -> Iterator[None]:
        """Charge the time to the member, and let a failure cost that member alone."""
        start = perf_counter()
        try:
            yield
        except Failure as failure:
            member.dismiss()
            failure.log = member.current.printed
            if member is self._reference:
                raise ReferenceFailedError(failure) from None
            member.failure = failure
        member.spent_s += perf_counter() - start

    def _hidden_ns(self, member: _Member) -> float | None:
        # The other timers leave out the host's share of a call by design.
        if member.failure or self._config.backend not in ("wall", "event"):
            return None
        return hidden_ns(member.attempt.samples, member.attempt.unexplained_ns, self._reference.attempt.unexplained_ns)

    def _audit(self, member: _Member) -> None:
        if hidden := self._hidden_ns(member):
            reported = statistics.latency_ns(member.attempt.samples)
            raise Failure(
                Status.RUNTIME_ERROR,
                f"its process reports {reported / 1e3:.1f} µs a call, but the judge's clock shows about "
                f"{(reported + hidden) / 1e3:.1f} µs: it works outside the timed call, or has changed the timer",
            )

    def _measurement(self, member: _Member, workload: Workload, notes: list[str]) -> Measurement:
        result = Measurement(
            definition=self._definition.name, solution=member.label, workload=workload.uuid, status=Status.PASSED
        )
        failure, spec = member.failure, member.solution.spec
        member.timeouts = member.timeouts + 1 if failure and failure.status is Status.TIMEOUT else 0
        if member.timeouts == _MAX_TIMEOUTS and not member.barred:
            member.barred = Failure(
                Status.SKIPPED, f"not tried, after timing out on {_MAX_TIMEOUTS} workloads in a row"
            )
        if failure:
            result.status, result.reason, result.log = failure.status, failure.reason, failure.log
            result.correctness = failure.correctness
            if (
                failure.status in (Status.RUNTIME_ERROR, Status.COMPILE_ERROR)
                and self._court.on_cpu
                and not names_cpu(spec)
                and "cuda" in failure.reason.lower()
            ):
                result.status = Status.SKIPPED
                result.reason = f"written for {', '.join(spec.target_hardware)}, and needs a GPU: {failure.reason}"
            return result
        attempt, rounds = member.attempt, len(member.attempt.samples)
        result.correctness, result.checked_calls = attempt.errors, attempt.checked_calls
        result.timer, result.notes = self._config.backend, attempt.notes + notes
        result.samples_ns, result.reference_samples_ns = attempt.samples, self._reference.attempt.samples[:rounds]
        if self._config.baseline != REFERENCE:
            usable = self._baseline is not self._reference and not self._baseline.failure
            result.baseline_samples_ns = self._baseline.attempt.samples[:rounds] if usable else []
        if rounds > 1 and self._speedup(member).half_width > _NOISY_HALF_WIDTH:
            result.notes.append("the machine was noisy: close other programs, or raise bench.min_processes")
        return result
