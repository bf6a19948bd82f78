"""Reading a trace set. Nothing in it is executed, and nothing is written to it."""

import contextlib
import gc
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from kprof_pipeline.schema import Definition, Solution, Trace, Workload
from kprof_pipeline.schema.errors import InputError, suggest
from kprof_pipeline.schema.results import Problem
from kprof_pipeline.store.blobs import blob_fault
from kprof_pipeline.store.files import user_path, walk
from kprof_pipeline.store.records import read_records

_M = TypeVar("_M", bound=BaseModel)


@dataclass
class TraceSet:
    """A trace set in memory. The lists are by definition name."""

    root: Path
    definitions: dict[str, Definition] = field(default_factory=dict)
    workloads: dict[str, list[Trace]] = field(default_factory=dict)
    solutions: dict[str, list[Solution]] = field(default_factory=dict)
    traces: dict[str, list[Trace]] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    """The records that were left out or changed on reading."""
    counts: dict[str, list[Trace]] = field(default_factory=dict)
    """The shapes and calls that the tracer saw of a definition when it kept no workload to carry them."""


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Records hold no cycles, and searching a growing set for some would take longer than reading it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def load_trace_set(path: str | os.PathLike[str], *, check_blobs: bool = False) -> TraceSet:
    """Read a trace set. A bad record becomes one of `.problems`, and the rest loads.

    With `check_blobs`, a workload whose blob cannot be used is a problem too, though it still loads.
    Raises ValueError if the path is not a trace set.
    """
    root = user_path(path)
    if not root.is_dir():
        raise InputError(
            f"{root} {'is not a folder' if root.exists() else 'does not exist'}. Give a trace set's folder."
        )
    if not (root / "definitions").is_dir():
        nearby = [*root.glob("*/definitions"), *(folder / "definitions" for folder in root.absolute().parents)]
        advice = next((f" Did you mean {folder.parent}?" for folder in nearby if folder.is_dir()), "")
        raise InputError(f"{root} is not a trace set: it has no folder named definitions.{advice}")
    reader = _Reader(TraceSet(root))
    reader.read_definitions()
    if not reader.found.definitions and not reader.found.problems:
        reader.found.problems.append(Problem(file="definitions", message="the folder has no .json file"))
    with _collector_paused():
        reader.read_workloads(check_blobs)
        reader.read_counts()
        reader.read_solutions()
        reader.read_evaluations()
    return reader.found


def read_definitions(root: Path) -> TraceSet:
    """Only the definitions, of which a folder that does not exist has none."""
    reader = _Reader(TraceSet(root))
    reader.read_definitions()
    return reader.found


class _Reader:
    def __init__(self, found: TraceSet) -> None:
        self.found = found
        self._file = ""
        self._line = 0
        self._sound_forms: set[tuple[object, ...]] = set()

    def _complain(self, message: str) -> None:
        self.found.problems.append(Problem(file=self._file, line=self._line, message=message))

    def _records(self, model: type[_M], folder: str, suffix: str) -> Iterator[_M]:
        top = self.found.root / folder
        if not top.is_dir() and (top.is_symlink() or top.exists()):
            self.found.problems.append(Problem(file=folder, message="not a folder, or a link to nothing"))
        for path in walk(top):
            self._file = os.fsencode(path.relative_to(self.found.root)).decode(errors="replace")
            if path.suffix.lower() == suffix:
                for self._line, record in read_records(model, path, self._file):  # noqa: B020
                    if isinstance(record, Problem):
                        self.found.problems.append(record)
                    else:
                        yield record
            elif path.suffix.lower() in (".json", ".jsonl"):
                self._line = 1
                self._complain(f"a stray file: those in {folder}/ end in {suffix}")

    def _definition(self, name: str) -> Definition | None:
        if name not in self.found.definitions:
            self._complain(f'definition "{name}" is not in the set. {suggest(name, self.found.definitions)}')
        return self.found.definitions.get(name)

    def _mismatch(self, definition: Definition, workload: Workload) -> str | None:
        """Workloads mostly differ only in the sizes of var axes, and then one check holds for all."""
        form = definition.name, *workload.axes, None, *workload.inputs, *map(type, workload.inputs.values())
        if form in self._sound_forms:
            return None
        if not (mismatch := workload.mismatch(definition)) and workload.axes.keys().isdisjoint(definition.const_axes):
            self._sound_forms.add(form)
        return mismatch

    def read_definitions(self) -> None:
        for definition in self._records(Definition, "definitions", ".json"):
            if self.found.definitions.setdefault(definition.name, definition) is not definition:
                self._complain(f'an earlier file already defines "{definition.name}"')

    def read_workloads(self, check_blobs: bool) -> None:
        uuids: dict[str, set[str]] = {name: set() for name in self.found.definitions}
        for trace in self._records(Trace, "workloads", ".jsonl"):
            if not (definition := self._definition(trace.definition)):
                continue
            workload, seen = trace.workload, uuids[trace.definition]
            if trace.evaluation:
                self._complain("an evaluation belongs in traces/, not in workloads/")
            elif mismatch := self._mismatch(definition, workload):
                self._complain(mismatch)
            elif workload.uuid in seen:
                self._complain(f'an earlier workload of {definition.name} already has the uuid "{workload.uuid}"')
            else:
                seen.add(workload.uuid)
                trace.compact()
                self.found.workloads.setdefault(trace.definition, []).append(trace)
                if check_blobs and (fault := blob_fault(self.found.root, definition, workload)):
                    self._complain(fault)

    def read_counts(self) -> None:
        for trace in self._records(Trace, "counts", ".jsonl"):
            if self._definition(trace.definition):
                self.found.counts.setdefault(trace.definition, []).append(trace)

    def read_solutions(self) -> None:
        owners: dict[str, str] = {}
        for solution in self._records(Solution, "solutions", ".json"):
            if not self._definition(solution.definition):
                continue
            name = solution.name
            if owners.get(name, solution.definition) != solution.definition:
                solution.name = f"{name}__{solution.definition}"
            if solution.name in owners:
                self._complain(f'an earlier solution of {solution.definition} is already named "{name}"')
                continue
            if solution.name != name:
                self._complain(f'a solution of {owners[name]} is named "{name}" too; this one is now "{solution.name}"')
            owners[solution.name] = solution.definition
            self.found.solutions.setdefault(solution.definition, []).append(solution)

    def read_evaluations(self) -> None:
        for trace in self._records(Trace, "traces", ".jsonl"):
            if trace.solution is None or trace.evaluation is None:
                self._complain("a line in traces/ needs both a solution and an evaluation")
            elif self._definition(trace.definition):
                self.found.traces.setdefault(trace.definition, []).append(trace)
