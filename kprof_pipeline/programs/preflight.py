"""What can be checked about a program without running it."""

from pathlib import Path

from kprof_pipeline.schema.errors import InputError
from kprof_pipeline.schema.trace_config import OpTrace, ScriptTrace, TraceSource


def check_program(trace: TraceSource) -> None:
    if isinstance(trace, ScriptTrace | OpTrace) and not trace.files:
        key = trace.file_keys[0]
        raise InputError(f"trace.{key} is not set. Add trace.{key}=FILE.py.")
    for key, path in trace.files.items():
        if not Path(path).is_file():
            state = "is not a file" if Path(path).exists() else "does not exist"
            raise InputError(f"trace.{key}: {path} {state}. Check the path.")
