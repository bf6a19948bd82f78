"""What a run's inputs were, and what differs from the run that it repeats."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kprof_pipeline.kernels.sources import gather_sources, hash_headers
from kprof_pipeline.schema.config import Stage
from kprof_pipeline.schema.errors import InputError
from kprof_pipeline.stages.lineup import shipped_files
from kprof_pipeline.stages.plan import Plan, selected
from kprof_pipeline.store.blobs import blob_paths, is_blob
from kprof_pipeline.store.files import hash_files, hash_texts
from kprof_pipeline.store.replay import read_replay
from kprof_pipeline.store.run import RunDirectory
from kprof_pipeline.store.trace_set import TraceSet, load_trace_set


def _hash_set(found: TraceSet) -> str:
    traces = [trace for name in found.definitions for trace in found.workloads.get(name, [])]
    solutions = [solution for name in found.definitions for solution in found.solutions.get(name, [])]
    blobs = sorted(found.root / path for path in blob_paths(traces))
    records = [record.model_dump_json() for record in (*found.definitions.values(), *traces, *solutions)]
    return hash_texts([*records, hash_files(found.root, filter(is_blob, blobs))])


def input_hashes(plan: Plan) -> dict[str, str]:
    hashes = {f"shipped kernel {path.name}": hash_files(path.parent, [path]) for path in shipped_files(plan.config)}
    for files in plan.candidates:
        hashes[f"candidate {files.path}"] = hash_texts(
            text for file in files.sources for text in (file.path, file.content)
        )
    for folder in (folder for candidate in plan.config.candidates for folder in candidate.include_dirs):
        hashes[f"include folder {folder}"] = hash_headers(Path(folder))
    if plan.source:
        hashes["dataset"] = _hash_set(plan.source)
    elif Stage.TRACE in plan.reused and (earlier := plan.reused[Stage.TRACE].manifest.read().inputs.get("dataset")):
        hashes["dataset"] = earlier
    return hashes


def _changes(before: Any, after: Any, key: str = "") -> Iterator[str]:
    if isinstance(before, dict) and isinstance(after, dict):
        for name in before | after:
            yield from _changes(before.get(name), after.get(name), f"{key}.{name}".lstrip("."))
    elif before != after:
        if key == "candidates":
            before, after = ([Path(each["path"]).name for each in side] for side in (before, after))
        yield f"{key}: was {before}, now {after}" if before != after else f"{key}: their folders or options differ"


def _changed_on_disk(plan: Plan, original: RunDirectory) -> Iterator[str]:
    """The inputs that the run took from the original's copies, though the files have since changed."""
    for candidate, held in zip(plan.config.candidates, plan.candidates, strict=True):
        try:
            state = "" if gather_sources(candidate) == held else "has changed"
        except InputError:
            state = "is gone"
        if state:
            yield f"candidate {held.path} {state}; the first run's copy is used"
    saved, before = read_replay(original.replay), original.manifest.read().inputs.get("dataset")
    if saved.dataset and before and plan.reused.get(Stage.TRACE) is original:
        try:
            state = "" if _hash_set(selected(load_trace_set(saved.dataset), saved)) == before else "has changed"
        except InputError:
            state = "has changed" if Path(saved.dataset).exists() else "is gone"
        if state:
            yield f"dataset {saved.dataset} {state}; the first run's copy is used"


def differences(plan: Plan, hashes: dict[str, str]) -> list[str]:
    if not plan.original:
        return []
    before, saved = plan.original.manifest.read(), read_replay(plan.original.replay)
    if (saved.dataset, saved.definitions) != (plan.config.dataset, plan.config.definitions):
        before.inputs.pop("dataset", None)  # its hash covers the selection, and that the keys differ is said anyway
    return [
        *_changes(saved.model_dump(mode="json"), plan.config.model_dump(mode="json")),
        *_changes(before.machine.model_dump(), plan.machine.model_dump(), "machine"),
        *(f"{name} has changed" for name, digest in hashes.items() if before.inputs.get(name, digest) != digest),
        *_changed_on_disk(plan, plan.original),
    ]
