"""The judge's process: answers the pipeline's requests, one line of JSON each."""

import os
import sys

from kprof_pipeline.system.processes import die_with_parent


def main() -> None:
    die_with_parent()
    replies = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)

    from kprof_pipeline.evaluate.nursery import Nursery

    # Workers descend from this point, before the process has read a seed, made an input or run OpenMP.
    nursery = Nursery()

    from kprof_pipeline import profiler
    from kprof_pipeline.evaluate.court import Court
    from kprof_pipeline.evaluate.limits.survey import Survey
    from kprof_pipeline.evaluate.messages import Convene, Identify, Locate, Measure, Profile, Reply, Request, Terms
    from kprof_pipeline.evaluate.panel import Panel

    court = Court(Terms.model_validate_json(sys.stdin.buffer.readline()), nursery)
    panel, survey = None, Survey(court)
    # It records whether or not anyone listens, so that a measurement is the same either way.
    profiler.start()
    while line := sys.stdin.buffer.readline().strip():
        match task := Request.model_validate_json(line).task:
            case Identify():
                reply = court.identify(task)
            case Profile():
                reply = Reply(profile=court.profile(task))
            case Locate():
                reply = survey.locate(task)
            case Convene():
                if panel:
                    panel.close()
                panel, reply = Panel(court, task), Reply()
            case Measure():
                assert panel
                reply = Reply(measurements=panel.measure(task.workload))
        reply.events = profiler.Profiler.instance().events
        profiler.reset()
        print(reply.model_dump_json(), file=replies, flush=True)
    nursery.close()
    os._exit(0)  # unloading torch takes long


if __name__ == "__main__":
    main()
