"""Checking a C++ solution on the CPU: built with the compiler's sanitizers, whose runtime is preloaded."""

import os
import platform
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from kprof_pipeline.schema.findings import SanitizerType
from kprof_pipeline.system import compilers
from kprof_pipeline.tools import cpu_output
from kprof_pipeline.tools.check import Check, Reading, SkipError
from kprof_pipeline.tools.launch import Outcome
from kprof_pipeline.tools.target import Job

# They follow the solution's own flags, and overrule them.
_FLAGS = ["-O1", "-g1", "-fno-omit-frame-pointer", "-U_FORTIFY_SOURCE"]
# vptr needs every library that a class comes from to be built alike.
_MEMCHECK_FLAGS = ["-fsanitize=address,undefined", "-fno-sanitize=vptr", "-fno-sanitize-recover=all"]
_FRAMES = f'stack_trace_format="{cpu_output.FRAME_FORMAT}":color=never'
# Python and PyTorch leak, and mix their allocators, by design.
_ASAN_OPTIONS = (
    "detect_leaks=0:alloc_dealloc_mismatch=0:new_delete_type_mismatch=0:detect_odr_violation=0:"
    "detect_container_overflow=0:allocator_may_return_null=1:allow_user_poisoning=1:print_legend=0"
)
_TSAN_OPTIONS = "halt_on_error=1:report_thread_leaks=0:report_signal_unsafe=0:report_mutex_bugs=0:detect_deadlocks=0"
_RACING_THREADS = 4
_OPENMP = re.compile(r'pragma\s+omp\s+(?!simd|declare)|_Pragma\s*\(\s*"omp|\bparallel_(for|reduce)\b', re.IGNORECASE)
_ARCHER_IS_ON = "Archer detected OpenMP application with TSan"
NEEDS_ARCHER = (
    "ThreadSanitizer reports false races in OpenMP code unless it has LLVM's runtime and Archer. "
    "Install libomp-dev (Debian, Ubuntu) or conda-forge's llvm-openmp."
)


def runtime(name: str) -> str | None:
    """The library of the compiler's `asan`, `ubsan` or `tsan`."""
    if compilers.is_clang():
        name = name.replace("ubsan", "asan")  # one library holds both
        return compilers.library(f"libclang_rt.{name}-{platform.machine()}.so", f"libclang_rt.{name}.so")
    return compilers.library(f"lib{name}.so")


def archer() -> Path | None:
    """The folder that holds LLVM's OpenMP runtime and Archer, which tells ThreadSanitizer how it synchronizes."""
    folders = [Path(each) for each in os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep) if each]
    folders += [Path(prefix, "lib") for prefix in [os.environ.get("CONDA_PREFIX")] if prefix]
    folders += [*sorted(Path("/usr/lib").glob("llvm-*/lib"), reverse=True), Path("/usr/lib64"), Path("/usr/lib")]
    whole = (each for each in folders if (each / "libarcher.so").exists() and (each / "libomp.so").exists())
    return next((each.absolute() for each in whole), None)


def _preload(names: Sequence[str], more: Sequence[str] = ()) -> dict[str, str]:
    if not compilers.cxx():
        raise SkipError("it needs a C++ compiler: install g++ or clang++, or set CXX")
    if not all(libraries := [runtime(name) or "" for name in names]):
        raise SkipError(
            f"the C++ compiler has no runtime for {' and '.join(names)}. "
            f"Install lib{names[0]} with g++, or libclang-rt-dev with clang++."
        )
    # Python does not link libstdc++, and the runtime has to find its functions as it starts.
    return {"LD_PRELOAD": ":".join(dict.fromkeys([*libraries, "libstdc++.so.6", *more])), "KPROF_PRELOADED": "1"}


def _rebuilt(job: Job, flags: Sequence[str], changes: Mapping[str, object]) -> Job:
    job = job.model_copy(update=changes).model_copy(deep=True)
    job.target.entrant.solution.spec.flags += [*_FLAGS, *flags]
    return job


def _read(job: Job, outcome: Outcome) -> Reading:
    sources = [source.path for source in job.target.entrant.solution.sources]
    findings = cpu_output.parse(outcome.output, sources, outcome.progress.extents)
    # Outside a call, only what lies in the solution's own code is its fault.
    return Reading([each for each in findings if outcome.progress.running or each.file in sources])


def _memcheck(job: Job) -> Check:
    environment = _preload(["asan", "ubsan"]) | {
        "ASAN_OPTIONS": f"{_ASAN_OPTIONS}:{_FRAMES}",
        "UBSAN_OPTIONS": f"print_stacktrace=1:{_FRAMES}",
    }
    job = _rebuilt(job, _MEMCHECK_FLAGS, {"mode": "guarded", "runtime_symbol": "__asan_init"})
    return Check("ASan and UBSan", job, lambda outcome: _read(job, outcome), environment=environment)


def _racecheck(job: Job) -> Check:
    folder = archer()
    if not folder and any(_OPENMP.search(source.content) for source in job.target.entrant.solution.sources):
        raise SkipError(NEEDS_ARCHER)
    # Loaded first, LLVM's runtime takes the calls that were meant for GCC's.
    environment = _preload(["tsan"], [str(folder / "libomp.so")] if folder else [])
    suppressions = Path(__file__).with_name("tsan.supp")
    environment["TSAN_OPTIONS"] = f'{_TSAN_OPTIONS}:{_FRAMES}:suppressions="{suppressions}"'
    if folder:
        environment |= {"OMP_TOOL": "enabled", "OMP_TOOL_LIBRARIES": str(folder / "libarcher.so")}
        environment |= {"ARCHER_OPTIONS": "verbose=1", "OMP_WAIT_POLICY": "passive", "OMP_DYNAMIC": "false"}
    job = _rebuilt(job, ["-fsanitize=thread"], {"runtime_symbol": "__tsan_init"})
    job.target.threads = max(job.target.threads or 0, _RACING_THREADS)

    def read(outcome: Outcome) -> Reading:
        reading = _read(job, outcome)
        if reading.findings and re.search(r"libg?omp", outcome.output) and _ARCHER_IS_ON not in outcome.output:
            raise SkipError(NEEDS_ARCHER)
        return reading

    return Check("TSan", job, read, environment=environment)


CHECKS: dict[SanitizerType, Callable[[Job], Check]] = {"memcheck": _memcheck, "racecheck": _racecheck}


def check(job: Job, kind: SanitizerType) -> Check:
    if kind not in CHECKS:
        raise SkipError(f"{kind} has no counterpart on a CPU")
    if not (language := job.target.entrant.solution.spec.language).is_native:
        raise SkipError(f"on a CPU only C++ can be checked, and this solution is in {language}")
    return CHECKS[kind](job)
