"""Runs the stages in order, and keeps the manifest."""

import traceback
from datetime import UTC, datetime
from pathlib import Path

from kprof_pipeline.profiler.spans import Spans
from kprof_pipeline.report.progress import Progress
from kprof_pipeline.schema.config import Stage
from kprof_pipeline.schema.errors import InputError, StageError
from kprof_pipeline.schema.results import Manifest, StageState
from kprof_pipeline.stages import provenance
from kprof_pipeline.stages.context import Context
from kprof_pipeline.stages.plan import Plan
from kprof_pipeline.stages.steps import STEPS
from kprof_pipeline.store.replay import write_replay
from kprof_pipeline.store.run import RunDirectory


def _begin(context: Context, command: str) -> Manifest:
    plan, run = context.plan, context.run
    hashes = provenance.input_hashes(plan)
    manifest = Manifest(
        created=datetime.now(UTC).isoformat(),
        command=command,
        machine=plan.machine,
        stages={s: StageState(state="pending" if plan.runs(s) or s in plan.reused else "left out") for s in Stage},
        inputs=hashes,
        rerun_of=plan.original and str(plan.original.root),
        differences=provenance.differences(plan, hashes),
    )
    write_replay(run.replay, plan.config)
    for files in plan.candidates:
        run.candidates.append(files)
    run.manifest.write(manifest)
    context.progress.say(f"run: {run.root}, on {plan.machine.device} ({plan.machine.hardware})")
    for warning in plan.warnings:
        context.progress.warn(warning)
    if plan.original:
        context.progress.say(
            f"repeating {plan.original.root}: {'what differs' if manifest.differences else 'nothing differs'}"
        )
        for difference in manifest.differences:
            context.progress.say(f"  {difference}")
    return manifest


def _perform(stage: Stage, context: Context, manifest: Manifest) -> None:
    entry, supplier = manifest.stages[stage], context.plan.reused.get(stage)
    entry.state, entry.reused_from = "running", str(supplier.root) if supplier else None
    context.run.manifest.write(manifest)
    entry.state = "failed"  # unless it gets to the end
    try:
        with context.spans.span(stage.value):
            if supplier:
                context.progress.say(f"{stage}: taken from {supplier.root}")
                context.run.take(stage, supplier)
            else:
                for step in STEPS[stage]:
                    step(context)
        entry.state = "done"
    except KeyboardInterrupt:
        entry.state = "interrupted"
        raise
    except (StageError, InputError, OSError) as error:
        entry.error = str(error)
        context.progress.record(traceback.format_exc())
        raise StageError(f"the {stage} stage failed: {error}") from error
    finally:
        context.run.manifest.write(manifest)


def run_pipeline(plan: Plan, folder: Path, command: str) -> None:
    """Raises StageError if a stage fails. A kernel that fails is a result, not an error."""
    run = RunDirectory(folder)
    context = Context(plan, run, Progress(run.log), Spans())
    manifest = _begin(context, command)
    with context.spans.recording(folder, detailed=plan.config.instrumentation.detailed):
        for stage in Stage:
            if manifest.stages[stage].state == "pending":
                _perform(stage, context, manifest)
