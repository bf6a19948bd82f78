"""replay.yaml: a run's resolved config, in a form that Hydra reads back unchanged."""

import re
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from kprof_pipeline.schema.config import Config, parse_config
from kprof_pipeline.schema.errors import InputError
from kprof_pipeline.store.files import open_text, write_text


def literal(value: Any) -> Any:
    """The value with every `${` in it escaped, so that OmegaConf takes text as text."""
    if isinstance(value, dict):
        return {key: literal(item) for key, item in value.items()}
    if isinstance(value, list):
        return [literal(item) for item in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def write_replay(path: Path, config: Config) -> None:
    write_text(path, OmegaConf.to_yaml(literal(config.model_dump(mode="json"))))


def read_replay(path: Path) -> Config:
    try:
        with open_text(path) as file:
            return parse_config(OmegaConf.to_container(OmegaConf.load(file), resolve=True))
    except (OSError, InputError, yaml.YAMLError, OmegaConfBaseException) as error:
        raise InputError(f"{path} cannot be used: {error}") from None
