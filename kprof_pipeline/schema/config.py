"""Every config key, declared once. `conf/` holds the values."""

from enum import StrEnum
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from kprof_pipeline.schema.errors import InputError, describe, suggest
from kprof_pipeline.schema.names import AnyCase, Name, Text
from kprof_pipeline.schema.solution import Binding, Language

PositiveInt = Annotated[int, Field(gt=0, strict=True)]
Seconds = Annotated[float, Field(gt=0, le=1e6, strict=True)]
Share = Annotated[float, Field(gt=0, le=1, strict=True)]


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | dict) else value


Names = Annotated[list[Text], BeforeValidator(_listed)]


class Stage(StrEnum):
    TRACE = "trace"
    DEDUP = "dedup"
    BENCH = "bench"
    PROFILE = "profile"
    REPORT = "report"


class _Section(BaseModel):
    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        for key in data if isinstance(data, dict) else ():
            if key not in cls.model_fields:
                raise _UnknownKeyError(str(key), list(cls.model_fields))
        return data


class _UnknownKeyError(ValueError):
    def __init__(self, key: str, known: list[str]) -> None:
        super().__init__(f"unknown key {key}")
        self.key = key
        self.known = known


class Request(_Section):
    """A batch of prompts of one length, and the tokens decoded after them."""

    batch_size: PositiveInt
    prompt_tokens: PositiveInt
    new_tokens: Annotated[int, Field(ge=0, strict=True)]


class DecoderTrace(_Section):
    """The built-in Llama-style decoder, with random weights."""

    source: Literal["decoder"] = "decoder"
    hidden_size: PositiveInt = 1024
    layers: PositiveInt = 2
    heads: PositiveInt = 8
    dtype: Literal["bfloat16", "float16", "float32"] = "bfloat16"
    eps: Share = 1e-5
    requests: list[Request] = Field(min_length=1)

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.hidden_size % (2 * self.heads):
            raise ValueError(f"hidden_size ({self.hidden_size}) must be a multiple of twice heads ({self.heads})")
        return self


class DatasetTrace(_Section):
    """The trace set that the top-level key `dataset` names."""

    source: Literal["dataset"] = "dataset"


Policy = Literal[
    "auto", "keep_all", "keep_none", "keep_first", "keep_first_k", "keep_first_k_by_axes", "attention", "top_traffic"
]


class DedupConfig(_Section):
    policy: Policy = "auto"
    k: PositiveInt = 1
    """How many to keep: in all for keep_first_k, and of each kind for keep_first_k_by_axes and attention."""
    share: Share = 0.95
    """The share of the work that top_traffic covers."""


class Tolerance(_Section):
    """An element matches if |found - expected| <= atol + rtol * |expected|. None follows the dtype."""

    rtol: Annotated[float, Field(ge=0)] | None = None
    atol: Annotated[float, Field(ge=0)] | None = None
    matched_ratio: Share | None = None
    """The share of the elements that must match."""


Backend = Literal["auto", "wall", "event", "cupti", "cudagraph"]


class BenchConfig(_Section):
    backend: Backend = "auto"
    cache: Literal["warm", "cold"] = "warm"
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

    @model_validator(mode="after")
    def _check_processes(self) -> Self:
        if self.min_processes > self.max_processes:
            raise ValueError(
                f"min_processes ({self.min_processes}) is above max_processes ({self.max_processes}): set both"
            )
        return self


class ProfileConfig(_Section):
    workloads: PositiveInt = 1
    """How many of each definition's workloads get a Chrome trace, heaviest first."""
    calls: Annotated[PositiveInt, Field(le=10_000)] = 5
    """Calls in each Chrome trace."""


class InstrumentationConfig(_Section):
    detailed: bool = False
    """Whether instrumentation.yaml lists the steps within each stage."""


class Candidate(_Section):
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
    value = _listed([] if value is None else value)
    return [{"path": item} if isinstance(item, str) else item for item in value] if isinstance(value, list) else value


class Config(_Section):
    model_config = ConfigDict(frozen=True)

    stages: Annotated[list[Stage], BeforeValidator(_listed), Field(min_length=1)] = list(Stage)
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
    trace: Annotated[DecoderTrace | DatasetTrace, Field(discriminator="source")]
    dedup: DedupConfig = DedupConfig()
    bench: BenchConfig = BenchConfig()
    profile: ProfileConfig = ProfileConfig()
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
            if isinstance(cause, _UnknownKeyError):
                prefix = "".join(f"{part}." for part in location)
                advice = suggest(cause.key, cause.known)
                if (prefix, cause.key) == ("", "experiment"):
                    advice = 'Start the experiment\'s file with the line "# @package _global_".'
                messages.append(f'unknown key "{prefix}{cause.key}". {advice}')
            else:
                messages.append(describe(detail))
        raise InputError("\n       ".join(messages)) from None
