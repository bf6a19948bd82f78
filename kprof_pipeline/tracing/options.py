"""Policies are functions in a table. Their options are their parameters after the first two."""

import inspect
from collections.abc import Callable, Container, Mapping
from typing import Any

from kprof_pipeline.schema.errors import InputError, suggest


def option_parameters(function: Callable[..., Any] | None) -> dict[str, inspect.Parameter]:
    return dict(list(inspect.signature(function).parameters.items())[2:]) if function else {}


def check_options(policy: str, given: Mapping[str, Any], known: Mapping[str, inspect.Parameter]) -> None:
    for name in given:
        if name not in known:
            raise InputError(f'{policy} has no option "{name}". {suggest(name, known)}')
    for name, parameter in known.items():
        if name not in given and parameter.default is parameter.empty:
            raise InputError(f'{policy} needs the option "{name}"')


def check_registration(name: str, function: Callable[..., Any], taken: Container[str]) -> None:
    if name in taken:
        raise InputError(f'there is already a policy named "{name}". To replace one of your own, pass override=True.')
    parameters = list(inspect.signature(function).parameters.values())
    if len(parameters) < 2 or any(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in parameters):
        raise InputError(f'policy "{name}" must be a function of two parameters, and then of its options by name')
