"""The child that `remote` starts: imports the user's module, and prints the positions that its policy keeps."""

import importlib
import json
import os
import sys

from kprof_pipeline.schema.errors import InputError
from kprof_pipeline.system.processes import die_with_parent
from kprof_pipeline.tracing.policies import filter_policy
from kprof_pipeline.tracing.remote import Question


def main() -> None:
    die_with_parent()
    question = Question.model_validate_json(sys.stdin.read())
    module, _, name = question.config.policy.partition(":")
    with os.fdopen(os.dup(1), "w") as answer:
        os.dup2(2, 1)  # whatever the module prints must not mix with the answer
        try:
            importlib.import_module(module)
            positions = filter_policy(name)(question.definition, question.traces, question.config)
        except InputError as error:
            sys.exit(str(error))
        except ModuleNotFoundError as error:
            sys.exit(f"{error}. Install it, or add its folder to PYTHONPATH.")
        except Exception as error:  # noqa: BLE001 - the user's module
            sys.exit(f"{type(error).__name__}: {error}")
        json.dump([int(position) for position in positions], answer)


if __name__ == "__main__":
    main()
