"""The config. Every key is declared once, here or in the file of its group. `conf/` holds the values."""

import re
from enum import StrEnum
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from kprof_pipeline.schema.definition import STREAMS_WEIGHTS, Definition
from kprof_pipeline.schema.errors import InputError, describe, suggest
from kprof_pipeline.schema.names import AnyCase, Name, Text
from kprof_pipeline.schema.profile_config import ProfileConfig
from kprof_pipeline.schema.section import Names, PositiveInt, Seconds, Section, Share, UnknownKeyError, listed
from kprof_pipeline.schema.solution import Binding, Language
from kprof_pipeline.schema.trace_config import EndToEndConfig, TraceSource


class Stage(StrEnum):
    TRACE = "trace"
    DEDUP = "dedup"
    BENCH = "bench"
    PROFILE = "profile"
    REPORT = "report"


Policy = Literal[
    "auto", "keep_all", "keep_none", "keep_first", "keep_first_k", "keep_first_k_by_axes", "attention", "top_traffic"
]


def _check_policy(name: str) -> str:
    if name not in get_args(Policy) and not re.fullmatch(r"\w+(\.\w+)*(?<!\.py):.+", name):
        advice = "One of your own is MODULE:NAME, with a module that Python can import."
        raise ValueError(f'there is no policy "{name}". {suggest(name, get_args(Policy))} {advice}')
    return name


class DedupConfig(Section):
    policy: Annotated[str, AfterValidator(_check_policy)] = "auto"
    """A `Policy`, or MODULE:NAME for one that a module of the user's registers."""
    k: PositiveInt = 1
    """How many to keep: in all for keep_first_k, and of each kind for keep_first_k_by_axes and attention."""
    share: Share = 0.95
    """The share of the work that top_traffic covers."""
    limit: PositiveInt | None = None
    """The most workloads to keep of one definition. Of those that the policy chose, the heaviest stay."""


class Tolerance(Section):
    """An element matches if |found - expected| <= atol + rtol * |expected|. None follows the dtype."""

    rtol: Annotated[float, Field(ge=0)] | None = None
    atol: Annotated[float, Field(ge=0)] | None = None
    matched_ratio: Share | None = None
    """The share of the elements that must match."""


Backend = Literal["auto", "wall", "event", "cupti", "cudagraph"]


class BenchConfig(Section):
    backend: Backend = "auto"
    cache: Literal["warm", "cold", "weights"] = "warm"
    """`weights` evicts the inputs of an operation that streams weights or a KV cache. For any other it is `warm`."""
    threads: Annotated[PositiveInt, Field(le=4096)] | None = None
    """CPU threads for every solution. None is one for each usable core."""
    baseline: Text = "reference"
    timeout: Seconds = 60.0
    """For one solution on one workload. Building and waiting for the device do not count."""
    build_timeout: Seconds = 900.0
    budget: Seconds = 3.0
    """Time for each solution on a workload, after which no more than min_processes are used."""
    min_processes: PositiveInt = 5
    max_processes: Annotated[PositiveInt, Field(le=100)] = 20
    margin: Annotated[float, Field(ge=0, lt=1, strict=True)] = 0.03
    """A difference of less than this share is never called faster or slower."""
    max_memory_gb: Annotated[float, Field(gt=0, strict=True, allow_inf_nan=False)] | None = None
    """For one worker. None is 80% of what is free."""
    tolerances: dict[str, Tolerance] = {}
    """By definition name or glob. The first that matches applies."""

    def for_definition(self, definition: Definition) -> "BenchConfig":
        """These terms with the cache state that this definition gets."""
        if self.cache != "weights" or STREAMS_WEIGHTS in definition.tags:
            return self
        return self.model_copy(update={"cache": "warm"})

    @model_validator(mode="after")
    def _check_processes(self) -> Self:
        if self.min_processes > self.max_processes:
            raise ValueError(
                f"min_processes ({self.min_processes}) is above max_processes ({self.max_processes}): set both"
            )
        return self


class InstrumentationConfig(Section):
    detailed: bool = False
    """Whether instrumentation.yaml lists the steps within each stage."""


Gate = Literal["incorrect", "slower", "findings"]


class Shard(Section):
    """The part of the kept workloads that a run measures. Each workload is in exactly one of the `count` parts."""

    index: Annotated[int, Field(ge=0, strict=True)] = 0
    count: PositiveInt = 1

    @model_validator(mode="after")
    def _check_index(self) -> Self:
        if self.index >= self.count:
            raise ValueError(f"index ({self.index}) must be below count ({self.count}): set both")
        return self


class Candidate(Section):
    """A user's kernel. A bare path stands for `{path: PATH}`."""

    path: Text
    """A source file, or a folder of them."""
    definition: Text | None = None
    """A name or glob. None is every selected definition that the signature fits."""
    name: Name | None = None
    entry_point: Text | None = None
    """`FUNCTION`, `FILE` or `FILE::FUNCTION`."""
    language: AnyCase[Language] | None = None
    binding: AnyCase[Binding] | None = None
    flags: Names = []
    include_dirs: Names = []


def _long_forms(value: Any) -> Any:
    value = listed([] if value is None else value)
    return [{"path": item} if isinstance(item, str) else item for item in value] if isinstance(value, list) else value


class Config(Section):
    model_config = ConfigDict(frozen=True)

    stages: Annotated[list[Stage], BeforeValidator(listed), Field(min_length=1)] = list(Stage)
    from_run: Text | None = None
    """An earlier run that supplies the stages left out."""
    seed: Annotated[int, Field(ge=0, lt=1 << 63, strict=True)] = 0
    device: Text = "auto"
    dataset: Text | None = None
    definitions: Annotated[Names, Field(min_length=1)] | None = None
    """Names or globs. None is all."""
    solutions: Annotated[Names, Field(min_length=1)] | None = None
    """Names or globs, among shipped kernels, candidates and the trace set's solutions. None is all."""
    shipped: Names = []
    """The operations whose shipped kernels take part."""
    dataset_solutions: bool = True
    """Whether the trace set's own solutions take part."""
    candidates: Annotated[list[Candidate], BeforeValidator(_long_forms)] = []
    fail_on: Annotated[list[Gate], BeforeValidator(listed)] = []
    """What makes the command exit with 3."""
    shard: Shard = Shard()
    trace: TraceSource
    dedup: DedupConfig = DedupConfig()
    bench: BenchConfig = BenchConfig()
    profile: ProfileConfig = ProfileConfig()
    end_to_end: EndToEndConfig = EndToEndConfig()
    instrumentation: InstrumentationConfig = InstrumentationConfig()


def parse_config(values: object) -> Config:
    """Validate a composed config. Raises InputError, which names each key that is wrong."""
    try:
        return Config.model_validate(values)
    except ValidationError as error:
        messages = []
        for detail in error.errors():
            location = detail["loc"]
            if location[:1] == ("trace",):
                # The second part is the union's tag, which the user never types.
                detail["loc"] = location = location[:1] + location[2:]
            cause = detail.get("ctx", {}).get("error")
            if isinstance(cause, UnknownKeyError):
                prefix = "".join(f"{part}." for part in location)
                advice = suggest(cause.key, cause.known)
                if (prefix, cause.key) == ("", "experiment"):
                    advice = 'Start the experiment\'s file with the line "# @package _global_".'
                messages.append(f'unknown key "{prefix}{cause.key}". {advice}')
            else:
                messages.append(describe(detail))
        raise InputError("\n       ".join(messages)) from None
