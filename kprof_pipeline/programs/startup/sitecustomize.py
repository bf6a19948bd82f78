"""Python imports this as a traced script, or a child of it, starts. It waits until PyTorch has been imported."""

import importlib.machinery
import importlib.util
import os
import sys
from typing import Any


class _AfterTorch:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "torch" or self not in sys.meta_path:
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_join(module: Any) -> None:
                execute(module)
                if self in sys.meta_path:
                    sys.meta_path.remove(self)
                    _join()

            spec.loader.exec_module = execute_and_join  # type: ignore[method-assign]
        return spec


def _join() -> None:
    try:
        from kprof_pipeline.programs.script import join

        join(is_main=_IS_MAIN)
    except Exception as error:  # noqa: BLE001 - a child may be another Python, without this package's libraries
        print(f"kprof: process {os.getpid()} is not traced: {type(error).__name__}: {error}", file=sys.stderr)


def _run_the_one_that_this_hides() -> None:
    here = os.path.dirname(__file__)  # noqa: PTH120 - pathlib is slow to import
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", [each for each in sys.path if each != here])
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if __name__ == "sitecustomize":
    _IS_MAIN = os.environ.setdefault("KPROF_MAIN_PID", str(os.getpid())) == str(os.getpid())
    sys.meta_path.insert(0, _AfterTorch())
    _run_the_one_that_this_hides()
