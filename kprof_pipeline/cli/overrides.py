"""From overrides as people type them to overrides that Hydra's grammar accepts."""

import os
import re
from collections.abc import Collection
from itertools import accumulate
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from kprof_pipeline.schema.errors import InputError
from kprof_pipeline.store.replay import literal

MAX_LENGTH = 100_000
MAX_NESTING = 16

_TOO_DEEP = f"the value nests deeper than the limit of {MAX_NESTING} levels"
_TEXT_KEYS = (
    *("dataset", "from_run", "bench.baseline", "hydra.run.dir", "hydra.sweep.dir"),
    *("trace.model", "trace.prompts_file", "trace.script", "trace.cwd", "trace.reference"),
    *("profile.ncu.path", "profile.ncu.kernel_name", "profile.sanitizer.path"),
)
_LIST_KEYS = ("candidates", "definitions", "solutions", "trace.args")


def exists(text: str) -> bool:
    return os.path.exists(os.path.expanduser(text))  # noqa: PTH110, PTH111 - these never raise on an odd name


def is_quoted(text: str) -> bool:
    return len(text) > 1 and text[0] == text[-1] and text[0] in "'\""


def quote(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def split(text: str) -> list[str]:
    """Split at the commas that are outside brackets and quotes, and not part of an existing path."""
    parts, depth, start = [], 0, 0
    for token in re.finditer(r"""(?:^|(?<=[\[{,:]))\s*(?:'[^']*'|"[^"]*")(?=\s*(?:[\]},]|$))|[\[\]{},]""", text):
        depth = max(0, depth + (token[0] in "[{") - (token[0] in "]}"))
        if token[0] == "," and depth == 0:
            parts.append(text[start : token.start()])
            start = token.end()
    parts.append(text[start:])
    joined: list[str] = []
    while parts:
        count = next((n for n in range(min(len(parts), 8), 1, -1) if exists(",".join(parts[:n]).strip())), 1)
        joined.append(",".join(parts[:count]).strip())
        del parts[:count]
    return joined


def _text(text: str) -> str:
    if exists(text):
        return quote(literal(text))
    return text if text == "null" or is_quoted(text) else quote(text)


def _structure(text: str, depth: int = 0) -> str:
    """A list or mapping with all its leaves taken as text."""
    if depth > MAX_NESTING:
        raise InputError(_TOO_DEEP)
    ends, inner = text[:1] + text[-1:], text[1:-1].strip()
    if exists(text) or ends not in ("[]", "{}"):
        return _text(text)
    items = [item for item in split(inner) if item]
    if ends == "[]":
        return f"[{','.join(_structure(item, depth + 1) for item in items)}]"
    pairs = (item.partition(":") for item in items)
    return (
        "{" + ",".join(key.strip(" '\"") + ":" + _structure(value.strip(), depth + 1) for key, _, value in pairs) + "}"
    )


def _parses(override: str) -> bool:
    try:
        OverridesParser.create().parse_overrides([override])
    except HydraException:
        return False
    return True


def parts_of(override: str) -> tuple[str, str]:
    """The key, without any `+`, and the value."""
    key, equals, value = override.partition("=")
    if len(override) > MAX_LENGTH:
        raise InputError(
            f"{key[:80]}: the override is over the limit of {MAX_LENGTH:,} characters. Use an experiment file."
        )
    if not equals and not key.startswith("~"):
        hint = f"+experiment={key}" if Path(key).suffix in (".yaml", ".yml") else "KEY=VALUE, with quotes around spaces"
        raise InputError(f'"{override}" is not an override. Write {hint}, or see `kprof --help`.')
    return key.lstrip("+"), value


def normalize(override: str, groups: Collection[str], *, sweeping: bool) -> str:
    key, value = parts_of(override)
    if key.startswith("~") or key in groups or "/" in key:
        return override if key not in groups else f"{key}={value}"
    if key in _TEXT_KEYS or key in _LIST_KEYS:
        values = split(value) if sweeping or key in _LIST_KEYS else [value]
        value = ",".join(map(_structure if key in _LIST_KEYS else _text, values))
        if len(values) > 1 and not sweeping:
            value = f"[{value}]"
        if not _parses(f"key={value}"):
            raise InputError(f"{key}: write [A,B] or [{{key: value}}], with quotes around a value that has a comma.")
    elif max(accumulate(((c in "[{(") - (c in "]})") for c in value), initial=0)) > MAX_NESTING:
        raise InputError(f"{key}: {_TOO_DEEP}")
    elif not _parses(f"key={value}"):
        value = quote(value)
    if key.startswith("hydra."):
        return f"{override.partition('=')[0]}={value}"
    if not _parses(f"{key}=1"):
        raise InputError(f'unknown key "{key}". `kprof --cfg job` shows them all.')
    # With ++, Hydra takes any key, and it is the schema that says whether it exists, with a better message.
    return f"++{key}={value}"
