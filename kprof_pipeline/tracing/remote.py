"""A user's policy in the dedup stage. It runs in a child, since its module may import anything, torch included."""

import json
from collections.abc import Sequence

from pydantic import BaseModel

from kprof_pipeline.schema import Definition, Trace
from kprof_pipeline.schema.config import DedupConfig
from kprof_pipeline.schema.errors import StageError, tail
from kprof_pipeline.system.processes import describe_exit, run_child


class Question(BaseModel):
    definition: Definition
    traces: list[Trace]
    config: DedupConfig


def ask_child(definition: Definition, traces: Sequence[Trace], config: DedupConfig) -> list[int]:
    question = Question(definition=definition, traces=list(traces), config=config)
    done = run_child("kprof_pipeline.tracing.remote_main", stdin=question.model_dump_json())
    if done.returncode or not done.stdout:
        cause = tail(done.stderr, 2000) or f"its process {describe_exit(done.returncode)}"
        raise StageError(f"dedup.policy: {config.policy} failed on {definition.name}: {cause}")
    return [int(position) for position in json.loads(done.stdout)]
