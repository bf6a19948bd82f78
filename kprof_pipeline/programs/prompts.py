"""The prompts that a model is run on."""

from pathlib import Path

from kprof_pipeline.schema.errors import InputError
from kprof_pipeline.schema.trace_config import ModelTrace
from kprof_pipeline.store.files import is_undecoded, open_text

MAX_PROMPTS_CHARS = 16 << 20


def read_prompts(trace: ModelTrace) -> list[str]:
    if not trace.prompts_file:
        return trace.prompts
    try:
        with open_text(Path(trace.prompts_file)) as file:
            text = file.read(MAX_PROMPTS_CHARS + 1)
    except OSError as error:
        raise InputError(f"trace.prompts_file: {trace.prompts_file} cannot be read: {error.strerror}") from None
    prompts = [line.strip() for line in text.split("\n") if line.strip()]
    faults = {
        f"is over the limit of {MAX_PROMPTS_CHARS:,} characters. Give a sample of it": len(text) > MAX_PROMPTS_CHARS,
        "is not UTF-8 or UTF-16 text. Save it as UTF-8": is_undecoded(text) or "\0" in text,
        "has no prompt. Write one on each line": not prompts,
    }
    if fault := next((fault for fault, found in faults.items() if found), None):
        raise InputError(f"trace.prompts_file: {trace.prompts_file} {fault}.")
    return prompts


def batches(prompts: list[str], sizes: list[int]) -> list[list[str]]:
    """Every prompt at every batch size. A last batch that is short is filled from the start."""
    return [
        [prompts[(start + offset) % len(prompts)] for offset in range(size)]
        for size in sizes
        for start in range(0, len(prompts), size)
    ]
