"""Recognising a call that has been seen before, which is nearly every call, at the least cost."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from kprof_pipeline.tracing.calls import is_number, is_tensor
from kprof_pipeline.tracing.recorder import MOST_REMEMBERED
from kprof_pipeline.tracing.tally import Tally

_tensor_types: set[type] = set()


def _key(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Hashable:
    key: list[Any] = [name]
    if kwargs:
        key.append(tuple(kwargs))
        args = (*args, *kwargs.values())
    for value in args:
        if type(value) in _tensor_types:
            key.append(value.shape)
            key.append(value.dtype)
        else:
            key.append(type(value))
            key.append(value)
    return tuple(key)


class Repeats:
    def __init__(self) -> None:
        self._tallies: dict[Hashable, Tally] = {}

    def count(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any], function: Any) -> bool:
        """Counts the call if it is a repeat."""
        try:
            key = _key(name, args, kwargs)
            tally = self._tallies.get(key) or self._tallies[key, function.__code__]
        except Exception:  # noqa: BLE001 - hashing the user's arguments
            return False
        tally.count()
        return True

    def remember(
        self,
        name: str,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        function: Callable[..., Any] | None,
        tally: Tally,
    ) -> None:
        """Give the function if it took its parameters' names or defaults to tell which workload the call is."""
        values = (*args, *kwargs.values())
        if not all(value is None or is_number(value) or is_tensor(value) for value in values):
            return
        if len(self._tallies) >= MOST_REMEMBERED:
            self._tallies.clear()
        _tensor_types.update(type(value) for value in values if is_tensor(value))
        key = _key(name, args, kwargs)
        self._tallies[key if function is None else (key, getattr(function, "__code__", None))] = tally
