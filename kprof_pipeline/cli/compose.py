"""Composing configs with Hydra, with its errors turned into single messages."""

import contextlib
import importlib.util
import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml
from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from kprof_pipeline.cli.cluster import INSTALL_SLURM
from kprof_pipeline.cli.experiments import CONF, GROUPS, as_typed, options, resolve_experiment
from kprof_pipeline.cli.launchers import as_config
from kprof_pipeline.cli.overrides import exists, normalize, parts_of, quote, split
from kprof_pipeline.schema.config import Config, parse_config
from kprof_pipeline.schema.errors import InputError, suggest
from kprof_pipeline.schema.sweep import Launcher
from kprof_pipeline.store.replay import literal, read_replay
from kprof_pipeline.store.run import RunDirectory

MAX_JOBS = 10_000
REPLAY = "kprof_replay"


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except MissingConfigException as error:
        group, _, name = (error.missing_cfg_file or "").rpartition("/")
        if name.startswith("submitit_") and not importlib.util.find_spec("hydra_plugins.hydra_submitit_launcher"):
            raise InputError(f"hydra/launcher={name} needs a plugin. {INSTALL_SLURM}") from None
        if not group:
            raise InputError(str(error).partition("\n\n")[0]) from None
        raise InputError(f'{group}: there is no "{name}". {suggest(name, error.options or options(group))}') from None
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        cause = (
            f" ({str(error.__cause__).splitlines()[0]})" if isinstance(error.__cause__, OmegaConfBaseException) else ""
        )
        raise InputError(" ".join(str(error).partition("\n\n")[0].split()) + cause) from None


def for_hydra(typed: Sequence[str], config_dir: Path | None, *, sweeping: bool) -> list[str]:
    overrides, chosen = [], dict(map(parts_of, typed))
    for override in typed:
        key, value = parts_of(override)
        if key == "experiment":
            values = [value] if exists(value) or not sweeping else split(value)
            overrides.append("+experiment=" + ",".join(resolve_experiment(each, config_dir, chosen) for each in values))
        elif key in GROUPS and value in ("null", ""):
            raise InputError(f"{key}: name one of its files. {suggest(value, options(key))}")
        else:
            overrides.append(normalize(override, GROUPS, sweeping=sweeping))
    return overrides


def setting(key: str, path: Path) -> str:
    return f"{key}={quote(literal(str(path)))}"


def store_replay(original: RunDirectory, overrides: Sequence[str], launcher: Launcher | None) -> list[str]:
    """Make a run's saved config the primary one, named REPLAY. Returns the overrides that are left to apply."""
    saved, rest = literal(read_replay(original.replay).model_dump(mode="json")), []
    for override in overrides:
        key, value = parts_of(override)
        if key == "experiment":
            raise InputError("+experiment: a rerun has the first run's experiment. Override single keys instead.")
        if key not in GROUPS:
            rest.append(override)
        elif value in options(key):
            saved[key] = OmegaConf.load(CONF / key / f"{value}.yaml")
            saved["dataset"] = None if key == "trace" and value != "dataset" else saved["dataset"]
        else:
            raise InputError(f'{key}: there is no "{value}". {suggest(value, options(key))}')
    launching = as_config(launcher, overrides) if launcher else {}
    ConfigStore.instance().store(name=REPLAY, node={"defaults": ["launch", "_self_"], **saved, **launching})
    return rest


def jobs_of(overrides: Sequence[str], *, sweeping: bool) -> list[list[str]]:
    """The overrides of each job that a sweep has."""
    choices = []
    for text, parsed in zip(overrides, OverridesParser.create().parse_overrides(list(overrides)), strict=True):
        key = text.partition("=")[0]
        if not parsed.is_sweep_override():
            choices.append([text])
        elif not sweeping:
            raise InputError(f"{key.lstrip('+')} has several values. Add -m to sweep them, or write a list as [a,b].")
        elif parsed.is_hydra_override():
            raise InputError(f"{key.lstrip('+')} has several values, and Hydra's own settings cannot be swept.")
        elif not parsed.is_discrete_sweep():
            raise InputError(f"{key.lstrip('+')}: a sweep needs values that can be listed, such as 1,2 or range(1,5).")
        else:
            values = itertools.islice(parsed.sweep_string_iterator(), MAX_JOBS + 1)
            choices.append([f"{key}={value}" for value in values])
    jobs = [list(job) for job in itertools.islice(itertools.product(*choices), MAX_JOBS + 1)]
    if len(jobs) > MAX_JOBS:
        raise InputError(f"the sweep is over the limit of {MAX_JOBS:,} jobs")
    if not jobs:
        empty = overrides[choices.index([])].lstrip("+")
        raise InputError(f"{empty} has no values, so the sweep has no job.")
    return jobs


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_shown, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_shown(item)}" for key, item in value.items()) + "}"
    return value if isinstance(value, str) else json.dumps(value)


def swept_values(overrides: Sequence[str], jobs: Sequence[Sequence[str]]) -> list[dict[str, str]]:
    """Each job's value for each swept key, as it would be typed."""
    parser = OverridesParser.create()
    places = [at for at, parsed in enumerate(parser.parse_overrides(list(overrides))) if parsed.is_sweep_override()]
    keys = [parts_of(override)[0] for override in overrides]
    if twice := next((keys[at] for at in places if keys.count(keys[at]) > 1), None):
        raise InputError(f"{twice} is swept, and given a second time. Give all its values at once.")
    shown = {}
    for text in {job[at] for job in jobs for at in places}:
        key, value = parts_of(text)[0], _shown(parser.parse_override(text).value())
        shown[text] = key, as_typed(value) if key == "experiment" else value
    return [dict(shown[job[at]] for at in places) for job in jobs]


def compose_job(folder: Path, name: str, overrides: Sequence[str]) -> DictConfig:
    """A job's config, with Hydra's own under `hydra`."""
    with initialize_config_dir(str(folder), job_name="kprof", version_base="1.3"):
        try:
            return compose(name, list(overrides), return_hydra_config=True)
        except ValueError as error:  # what Hydra raises for a malformed defaults list
            raise InputError(" ".join(str(error).split())) from None


def validated(composed: DictConfig) -> Config:
    values = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
    return parse_config(OmegaConf.to_container(values, resolve=True, throw_on_missing=True))
