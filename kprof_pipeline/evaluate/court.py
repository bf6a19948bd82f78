"""What lasts as long as the judge does: its terms, its shared memory, and the means to start workers."""

import os
import resource
from pathlib import Path
from typing import Any

import torch

from kprof_pipeline.evaluate import steps
from kprof_pipeline.evaluate.chilling import chiller
from kprof_pipeline.evaluate.failure import Failure
from kprof_pipeline.evaluate.handle import Limits, Worker
from kprof_pipeline.evaluate.inputs import AS_RECORDED, Inputs
from kprof_pipeline.evaluate.layout import Layout, map_block
from kprof_pipeline.evaluate.messages import Identify, Profile, Reply, Terms
from kprof_pipeline.evaluate.nursery import Nursery
from kprof_pipeline.schema import Definition, Workload
from kprof_pipeline.schema.results import Operator, OperatorProfile
from kprof_pipeline.system.cpu import free_memory_bytes

# The reference is slow and plain by design, and the oracle also makes the inputs and compares.
_LEAST_ORACLE_TIMEOUT_S = 30.0
_SURVEYOR_TIMEOUT_S = 120.0


def _resize(descriptor: int, size_bytes: int) -> torch.Tensor:
    os.ftruncate(descriptor, size_bytes)
    return map_block(descriptor, size_bytes)


class Court:
    def __init__(self, terms: Terms, nursery: Nursery) -> None:
        self.terms, self.config, self.nursery = terms, terms.config, nursery
        self.on_cpu = terms.machine.device == "cpu"
        self._inputs, self._evidence = os.memfd_create("inputs"), os.memfd_create("evidence")
        # A panel keeps some hundred workers, with four descriptors each.
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        torch.set_num_threads(1)
        # Runs on different GPUs go on at once, and must not all pick the same core.
        self._home = [min(os.sched_getaffinity(0))] if self.on_cpu else []
        if self._home:
            os.sched_setaffinity(0, self._home)
        self.chill = chiller(self.config.cache) if self.on_cpu else None
        self._flushes_all = self.config.cache == "cold" or (self.config.cache == "weights" and not self.on_cpu)

    def _start(self, label: str, memory: int, timeout_s: float, **setup: Any) -> Worker:
        limit = self.config.max_memory_gb * 1e9 if self.config.max_memory_gb else 0.8 * free_memory_bytes()
        setup |= {"threads": self.config.threads, "home": self._home}
        return Worker(self.nursery, Limits(timeout_s, self.config.build_timeout, int(limit)), memory, setup, label)

    def start_runner(self, definition: Definition, label: str) -> Worker:
        machine, cache = self.terms.machine.model_dump(), "cold" if self._flushes_all else self.config.cache
        setup = {"role": "runner", "machine": machine, "backend": self.config.backend, "cache": cache}
        return self._start(
            label, self._inputs, self.config.timeout, definition=definition.model_dump(mode="json"), **setup
        )

    def start_oracle(self, definition: Definition) -> Worker:
        timeout_s = max(3 * self.config.timeout, _LEAST_ORACLE_TIMEOUT_S)
        setup = {"role": "oracle", "definition": definition.model_dump(mode="json"), "terms": self.terms.model_dump()}
        return self._start("oracle", self._evidence, timeout_s, **setup)

    def start_surveyor(self) -> Worker:
        setup = {"device": self.terms.machine.device, "backend": self.config.backend}
        cold = {"cold": self.config.cache != "warm", "cold_code": self._flushes_all}
        return self._start("surveyor", self._inputs, _SURVEYOR_TIMEOUT_S, role="surveyor", **cold, **setup)

    def inputs(self, definition: Definition, workload: Workload, block: torch.Tensor) -> Inputs:
        return Inputs(definition, workload, self.terms.seed, Path(self.terms.dataset), block)

    def lay_out_inputs(self, layout: Layout) -> torch.Tensor:
        """Room, shared with the runners, for one call's inputs."""
        return _resize(self._inputs, layout.input_bytes)

    def lay_out_evidence(self, layout: Layout, slots: int) -> torch.Tensor:
        """Room, shared with the oracle, for the inputs and outputs of that many calls."""
        return _resize(self._evidence, slots * layout.size_bytes).view(slots, -1)

    def preload_compiler(self) -> None:
        # With a GPU in sight, these imports might start CUDA, and no worker could be forked after that.
        if self.on_cpu:
            self.nursery.preload_compiler()

    def identify(self, task: Identify) -> Reply:
        oracle = self.start_oracle(task.definition)
        try:
            steps.load_reference(oracle, task.definition.reference)
            return Reply(constants=oracle.ask("identify", may_build=True, operation=task.operation))
        except Failure as failure:
            return Reply(error=failure.reason)
        finally:
            oracle.end()

    def profile(self, task: Profile) -> OperatorProfile:
        result = OperatorProfile(
            definition=task.definition.name, solution=task.entrant.label, workload=task.workload.uuid
        )
        inputs = self.inputs(
            task.definition, task.workload, self.lay_out_inputs(Layout(task.definition, task.workload))
        )
        inputs.fill(AS_RECORDED)
        self.preload_compiler()  # torch.profiler imports it
        runner = self.start_runner(task.definition, task.entrant.label)
        try:
            steps.build(runner, task.entrant.solution)
            runner.ask("enter", workload=task.workload.model_dump(), scalars=inputs.scalars)
            with steps.step("profile", runner, may_build=True):
                rows = runner.ask("profile", may_build=True, calls=task.calls, label=task.entrant.label, path=task.path)
            operators = [Operator(name=name, count=count, self_us=self_us) for name, count, self_us in rows]
            result.operators = sorted(operators, key=lambda operator: -operator.self_us)
        except Failure as failure:
            result.error = failure.reason
        finally:
            runner.end()
        return result
