"""Tool schemas for a model's API, from type hints and numpy-style docstrings."""

import inspect
from collections.abc import Callable
from typing import Any, Literal

import docstring_parser
from pydantic import PydanticUserError, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from kprof_pipeline.agents.toolbox import TOOLS
from kprof_pipeline.schema.errors import InputError, suggest

__all__ = ["function_to_schema", "get_all_tool_schemas"]

Format = Literal["plain", "openai", "openai_responses", "anthropic"]
Schema = dict[str, Any]

_FORMATS: dict[str, Callable[[Schema], Schema]] = {
    "plain": lambda plain: plain,
    "openai": lambda plain: {"type": "function", "function": plain},
    # Strict mode has no optional arguments and no open objects, and this API turns it on unless told not to.
    "openai_responses": lambda plain: {"type": "function", **plain, "strict": False},
    "anthropic": lambda plain: {key.replace("parameters", "input_schema"): value for key, value in plain.items()},
}


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False  # it would only repeat the name, in every prompt


def _unwrapped(text: str | None) -> str:
    return "\n\n".join(" ".join(paragraph.split()) for paragraph in (text or "").strip().split("\n\n"))


def _parameters(func: Any) -> Schema:
    for name, parameter in inspect.signature(func).parameters.items():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise InputError(f'{func.__name__}: a model passes arguments by name. Make "{name}" a named parameter.')
        if parameter.annotation is parameter.empty:
            raise InputError(f'{func.__name__}: "{name}" has no type hint. Add one.')
    try:
        return TypeAdapter(func).json_schema(schema_generator=_Untitled)
    except (PydanticUserError, NameError) as error:
        reason = str(error).splitlines()[0].partition(". ")[0]
        raise InputError(f"{func.__name__}: {reason}. Use type hints that JSON can express.") from None


def function_to_schema(func: Callable[..., Any], format: Format = "plain") -> Schema:
    """Describe a function as a tool that a model can call.

    Parameters
    ----------
    func : Callable
        A function with type hints and a numpy-style docstring.
    format : str, optional
        "plain" gives name, description and parameters. "openai" (Chat Completions), "openai_responses" and
        "anthropic" give what those APIs take in their list of tools.

    Returns
    -------
    dict
        Its JSON Schema holds all that it refers to.

    Raises
    ------
    ValueError
        If a parameter has no type hint, or cannot be passed by name as JSON.
    """
    if format not in _FORMATS:
        raise InputError(f'format: "{format}" is not known. {suggest(format, _FORMATS)}')
    docstring = docstring_parser.parse(inspect.getdoc(func) or "", docstring_parser.Style.NUMPYDOC)
    parameters = _parameters(func)
    for entry in docstring.params:
        # "rows, columns : int" describes two at once.
        for name in map(str.strip, entry.arg_name.split(",")):
            if entry.description and name in parameters["properties"]:
                parameters["properties"][name]["description"] = _unwrapped(entry.description)
    parameters.setdefault("required", [])
    plain = {"name": func.__name__, "description": _unwrapped(docstring.description), "parameters": parameters}
    return _FORMATS[format](plain)


def get_all_tool_schemas(format: Format = "plain") -> list[Schema]:
    """The schema of every tool. Each tool is the function of that name in `kprof_pipeline.agents`."""
    return [function_to_schema(tool, format) for tool in TOOLS.values()]
