"""Names and paths from trace sets. They become file names, so none may lead outside its folder."""

import re
from enum import StrEnum
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field

MAX_NAME_LENGTH = 512
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_E = TypeVar("_E", bound=StrEnum)


def _check_name(name: str) -> str:
    if "/" in name or "\\" in name or name in (".", ".."):
        raise ValueError(f"{name!r} would lead outside its folder: a name holds no slash and is not . or ..")
    if _CONTROL.search(name):
        raise ValueError(f"{name!r} holds a control character")
    return name


def _check_relative_path(path: str) -> str:
    posix = PurePosixPath(path.replace("\\", "/"))
    if posix.is_absolute() or ".." in posix.parts or re.match(r"[A-Za-z]:/", str(posix)):
        raise ValueError(f"{path!r} would lead outside its folder: use a relative path without ..")
    if not posix.parts or _CONTROL.search(path) or any(len(part.encode()) > 255 for part in posix.parts):
        raise ValueError(f"{path!r} cannot be the path of a file")
    return str(posix)


Verdict = Literal["faster", "slower", "same", "unsure"]
Text = Annotated[str, Field(min_length=1)]
Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH), AfterValidator(_check_name)]
RelativePath = Annotated[str, Field(max_length=2048), AfterValidator(_check_relative_path)]


Texts = Annotated[list[Text], BeforeValidator(lambda value: [] if value is None else value)]


def _fold(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


AnyCase = Annotated[_E, BeforeValidator(_fold)]
