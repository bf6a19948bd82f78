"""`kprof validate`: reads and checks a trace set, and executes nothing."""

from kprof_pipeline.report.text import counted, printable
from kprof_pipeline.store.trace_set import load_trace_set


def validate(path: str) -> bool:
    """Print every problem. Returns whether there was none."""
    found = load_trace_set(path, check_blobs=True)
    for problem in found.problems:
        print(printable(str(problem)))
    lists = {"workload": found.workloads, "solution": found.solutions, "evaluation": found.traces}
    counts = [counted(sum(map(len, records.values())), noun) for noun, records in lists.items()]
    print(
        f"{', '.join([counted(len(found.definitions), 'definition'), *counts])}: {counted(len(found.problems), 'problem')}"
    )
    return not found.problems
