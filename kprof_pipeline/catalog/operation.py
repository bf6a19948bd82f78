"""What the catalog knows of an operation."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kprof_pipeline.schema import Definition

Constants = dict[str, float]


@dataclass(frozen=True)
class Operation:
    kernels: list[Path]
    has_signature: Callable[[Definition], bool]
    """Whether the inputs and outputs are this operation's. Executes nothing."""
    identify: Callable[[Definition, Callable[..., Any]], Constants | None]
    """Calls a definition's reference to learn its constants. None if it computes something else."""


def with_constants(source: str, constants: Constants) -> str:
    """The source with new values on its lines `NAME = value`."""
    for name, value in constants.items():
        source, count = re.subn(
            rf"^((?:constexpr \w+ )?{name} = )[\d.e+-]+", rf"\g<1>{value!r}", source, flags=re.MULTILINE
        )
        if count != 1:
            raise ValueError(f"a shipped source must set {name} on exactly one line, not on {count}")
    return source
