"""`kprof validate`: reads and checks a trace set, and executes nothing."""

from kprof_pipeline.report.text import counted, printable
from kprof_pipeline.store.trace_set import load_trace_set


def validate(path: str) -> bool:
    """Print every problem. Returns whether there was none."""
    found = load_trace_set(path, check_blobs=True)
    for problem in found.problems:
        print(printable(str(problem)))
    counts = {
        "definition": len(found.definitions),
        "workload": sum(map(len, found.workloads.values())),
        "solution": sum(map(len, found.solutions.values())),
        "evaluation": sum(map(len, found.traces.values())),
    }
    contents = ", ".join(counted(count, noun) for noun, count in counts.items())
    print(f"{contents}: {counted(len(found.problems), 'problem')}")
    return not found.problems
