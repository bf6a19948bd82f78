"""The config group `profile`."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from kprof_pipeline.schema.findings import SanitizerType
from kprof_pipeline.schema.names import Text
from kprof_pipeline.schema.section import Names, PositiveInt, Seconds, Section, listed


def _check_pattern(pattern: str) -> str:
    try:
        re.compile(pattern.removeprefix("regex:"))
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f'"{pattern[:80]}" is not a regular expression: {error}') from None
    return pattern


def _listed_or_none(value: Any) -> Any:
    return [] if value is None else listed(value)


def _once_each(types: list[SanitizerType]) -> list[SanitizerType]:
    return list(dict.fromkeys(types))


class NcuConfig(Section):
    enabled: Literal["auto", True, False] = "auto"
    """`auto` is on for a GPU and off for a CPU."""
    set: Text = "detailed"
    sections: Annotated[Names, BeforeValidator(_listed_or_none)] = []
    """Collected as well as the set's."""
    kernel_name: Annotated[Text, AfterValidator(_check_pattern)] | None = None
    """A regular expression. None is every kernel that the solution launches."""
    page: Literal["details", "raw", "source"] = "details"
    """Which page is kept as text beside the report."""
    clock_control: Literal["none", "base"] = "none"
    """`base` has ncu lock the GPU's clocks while it profiles."""
    path: Text = "ncu"
    timeout: Seconds = 300.0
    """For one solution on one workload. Building and waiting for the device do not count."""

    def is_on(self, device: str) -> bool:
        return device != "cpu" if self.enabled == "auto" else self.enabled


class SanitizerConfig(Section):
    types: Annotated[list[SanitizerType], BeforeValidator(_listed_or_none), AfterValidator(_once_each)] = ["memcheck"]
    workloads: PositiveInt = 8
    """How many of each definition's workloads are checked: the heaviest, and from two on also the smallest."""
    path: Text = "compute-sanitizer"
    timeout: Seconds = 300.0
    """For one type of check on one solution. Building and waiting for the device do not count."""


class ProfileConfig(Section):
    leaders: PositiveInt = 3
    """How many of each definition's solutions are profiled, best first."""
    workloads: PositiveInt = 1
    """How many of each definition's workloads are profiled, heaviest first."""
    calls: Annotated[PositiveInt, Field(le=10_000)] = 5
    """Calls in each Chrome trace."""
    ncu: NcuConfig = NcuConfig()
    sanitizer: SanitizerConfig = SanitizerConfig()
