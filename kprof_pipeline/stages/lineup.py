"""Which solutions a run measures: shipped kernels, the user's candidates and the trace set's own."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from kprof_pipeline.analysis.selection import matches, select
from kprof_pipeline.catalog import OPERATIONS
from kprof_pipeline.catalog.operation import Constants, with_constants
from kprof_pipeline.evaluate.messages import REFERENCE
from kprof_pipeline.kernels.candidates import entrants_of, label_of
from kprof_pipeline.kernels.sources import gather_sources
from kprof_pipeline.schema import Definition
from kprof_pipeline.schema.config import Candidate, Config
from kprof_pipeline.schema.errors import InputError, suggest
from kprof_pipeline.schema.solution import ORIGINAL, Entrant
from kprof_pipeline.store.run import CandidateSources
from kprof_pipeline.store.trace_set import TraceSet

Identify = Callable[[Definition, str], Constants | None]
"""The constants with which a definition is the named operation, or None if it is not."""


def shipped_files(config: Config) -> list[Path]:
    return [path for name in select("shipped", config.shipped, list(OPERATIONS)) for path in OPERATIONS[name].kernels]


def shipped_entrants(operation: str, definition: Definition, constants: Constants) -> list[Entrant]:
    entrants = []
    for path in OPERATIONS[operation].kernels:
        candidate = Candidate(path=str(path))
        files = gather_sources(candidate)
        files.sources[0].content = with_constants(files.sources[0].content, constants)
        if OPERATIONS[operation].suits(path, definition):
            entrants += entrants_of(candidate, files, [definition])
    for entrant in entrants:
        entrant.solution.author = "kprof_pipeline"
    return entrants


def _make_names_unique(entrants: Sequence[Entrant]) -> None:
    """A set that an earlier run wrote already has solutions named STEM__DEFINITION. Those keep their names."""
    taken: set[str] = set()
    for entrant in sorted(entrants, key=lambda entrant: entrant.label != entrant.solution.name):
        while entrant.solution.name in taken:
            entrant.solution.name += "_new"
        taken.add(entrant.solution.name)


def line_up(
    config: Config, found: TraceSet, candidates: Sequence[CandidateSources], identify: Identify
) -> list[Entrant]:
    """The selected solutions of the set's definitions. Raises InputError for a name that is wrong."""
    definitions = list(found.definitions.values())
    entrants = []
    for name in select("shipped", config.shipped, list(OPERATIONS)):
        for definition in filter(OPERATIONS[name].has_signature, definitions):
            if (constants := identify(definition, name)) is not None:
                entrants += shipped_entrants(name, definition, constants)
    for candidate, files in zip(config.candidates, candidates, strict=True):
        if label_of(candidate) == REFERENCE:
            raise InputError(
                f'candidates: the name "{REFERENCE}" is taken. Use {{path: {candidate.path}, name: NAME}}.'
            )
        entrants += entrants_of(candidate, files, definitions)
    for own in (own for definition in definitions for own in found.solutions.get(definition.name, [])):
        if config.trace.has_original and own.name == f"{ORIGINAL}__{own.definition}":
            entrants.append(Entrant(label=ORIGINAL, solution=own))
        elif config.dataset_solutions:
            label = f"{REFERENCE}__{own.definition}" if own.name == REFERENCE else own.name
            entrants.append(Entrant(label=label, solution=own))
    for (definition_name, label), count in Counter((e.solution.definition, e.label) for e in entrants).items():
        if count > 1:
            raise InputError(
                f'candidates: {count} solutions of {definition_name} are named "{label}". '
                "Rename a file, or give it a name: {path: FILE, name: NAME}."
            )
    _make_names_unique(entrants)
    return entrants


def check_names(config: Config, entrants: Sequence[Entrant]) -> None:
    labels = list(dict.fromkeys(entrant.label for entrant in entrants))
    select("solutions", config.solutions, labels)
    if (baseline := config.bench.baseline) not in (REFERENCE, *labels, *[ORIGINAL] * config.trace.has_original):
        raise InputError(f'bench.baseline: "{baseline}" is not a solution. {suggest(baseline, [REFERENCE, *labels])}')
    if not labels:
        raise InputError(
            "there is no solution to measure for the selected definitions. Give yours with candidates=[FILE], "
            "use +experiment=rmsnorm for the shipped kernels, or leave the bench out with stages=[trace,dedup,report]."
        )


def is_selected(config: Config, label: str) -> bool:
    return label == config.bench.baseline or any(matches(label, pattern) for pattern in config.solutions or ["*"])
