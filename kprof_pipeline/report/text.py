"""Numbers for people to read, and users' text made safe to show."""

import math
import re
from collections.abc import Sequence

# Control characters could drive a terminal, and the bidirectional ones could reorder what is shown.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def figure(value: float | None, unit: str = "") -> str:
    """Three significant digits, without an exponent."""
    if value is None:
        return ""
    rounded = float(f"{value:.3g}")
    digits = max(0, 2 - math.floor(math.log10(abs(rounded)))) if rounded else 0
    return f"{rounded:,.{digits}f}{unit}"


def duration(milliseconds: float | None) -> str:
    if milliseconds is None:
        return ""
    if abs(milliseconds) < 0.9995:
        return figure(milliseconds * 1e3, " µs")
    return figure(milliseconds, " ms") if abs(milliseconds) < 999.5 else figure(milliseconds / 1e3, " s")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def span(ends: tuple[float, float] | None) -> str:
    return " to ".join(map(figure, ends or ()))


def percent(share: float) -> str:
    if 0 < share < 0.001:
        return "<0.1%"
    return f"{share:.0%}" if abs(share) >= 0.095 else f"{share:.1%}"


def size(count_bytes: float) -> str:
    power = min(4, int(math.log(max(count_bytes, 1), 1024) + 1e-9))
    return f"{count_bytes / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def some(names: Sequence[str], most: int = 3, between: str = ", ") -> str:
    """The first few, and how many more there are."""
    return between.join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."
