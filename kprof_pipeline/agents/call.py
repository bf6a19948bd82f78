"""One tool call in a process of its own, which the MCP server can end when the client gives up on it."""

import json
import os
import signal
import sys

from kprof_pipeline.agents.toolbox import TOOLS
from kprof_pipeline.system.processes import die_with_parent


def main() -> None:
    """The tool's name is the argument. Its arguments come as JSON on stdin, and its answer goes to stdout."""
    die_with_parent()
    # Unwinding lets the tool end its own processes and give up the device.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    with os.fdopen(os.dup(1), "w", encoding="utf-8") as reply:
        os.dup2(2, 1)
        reply.write(TOOLS[sys.argv[1]](**json.load(sys.stdin.buffer)))


if __name__ == "__main__":
    main()
