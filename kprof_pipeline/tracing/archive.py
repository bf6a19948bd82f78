"""A runtime's side of the trace set: what it has yet to write there, and the writing."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from kprof_pipeline.schema import Definition, Workload
from kprof_pipeline.store.blobs import BlobStore
from kprof_pipeline.store.ledger import locked
from kprof_pipeline.store.trace_set import read_definitions
from kprof_pipeline.store.writer import TraceSetWriter, place_of
from kprof_pipeline.tracing.notices import Notices
from kprof_pipeline.tracing.policies import POLICIES, Filter
from kprof_pipeline.tracing.recorder import MOST_REMEMBERED, Recorder
from kprof_pipeline.tracing.shelf import Shelf
from kprof_pipeline.tracing.tally import Entry

_MOST_OWED_BYTES = 64 << 20


def same_operation(first: Definition, second: Definition) -> bool:
    def essence(definition: Definition) -> object:
        return definition.axes, [*definition.inputs.items()], [*definition.outputs.items()], definition.reference

    return first is second or essence(first) == essence(second)


@dataclass
class _Account:
    owed: Counter[Entry] = field(default_factory=Counter)
    """Calls that are not on disk yet."""
    homeless: Counter[Entry] = field(default_factory=Counter)
    """Those of them that no workload carries."""
    added: set[str] = field(default_factory=set)
    shelves: dict[str, Shelf] = field(default_factory=dict)
    """By folder."""


class Archive:
    def __init__(self, root: Path, budget_gb: float, notices: Notices) -> None:
        self._root, self._notices = root, notices
        self.blobs = BlobStore(root, int(min(budget_gb * 1e9, 1 << 62)), self._say_dumps_stop)
        self._accounts: dict[Recorder, _Account] = {}
        self._stamp: tuple[int, ...] = ()

    def _say_dumps_stop(self, reason: str) -> None:
        self._notices.once("dumps", f"inputs are no longer dumped, as {reason}. Shapes and counts are still recorded.")

    def say_name_is_taken(self, name: str) -> None:
        message = f"{self._root} has another definition named {name}, so its calls are not recorded. Use a new folder."
        self._notices.once((name, "taken"), message)

    def _say_unwritable(self, error: OSError) -> None:
        message = f"{self._root} cannot be written: {error.strerror or error}. Calls are held until it can."
        self._notices.once("disk", message)

    def create(self) -> None:
        try:
            TraceSetWriter(self._root)
        except OSError as error:
            self._say_unwritable(error)

    def disown(self) -> None:
        """In a forked child: what the parent owes or added is the parent's."""
        self._accounts = {}

    def _define(self, definition: Definition) -> bool:
        stored = read_definitions(self._root).definitions.get(definition.name)
        if not stored and not place_of(self._root, "definitions", definition, ".json").exists():
            TraceSetWriter(self._root).write_definition(stored := definition)
        return stored is not None and same_operation(stored, definition)

    def _shelf(self, recorder: Recorder, folder: str) -> Shelf:
        shelves, definition = self._accounts[recorder].shelves, recorder.definition
        if folder not in shelves:
            keep_all = Filter(POLICIES["keep_all"], definition, {})
            new_filter = recorder.new_filter if folder == "workloads" else lambda: keep_all
            shelves[folder] = Shelf(self._root, folder, definition, new_filter, self.blobs)
        return shelves[folder]

    def _settle(self, recorder: Recorder, account: _Account, *, final: bool) -> None:
        def count_only(workload: Workload, calls: int) -> None:
            account.homeless[Entry(Workload(uuid="?", axes=workload.axes, inputs={}))] += calls

        if not account.shelves and not self._define(recorder.definition):
            self.say_name_is_taken(recorder.definition.name)
            account.owed.clear()
            return
        added = account.added if recorder.selects else set()
        for entry, calls in self._shelf(recorder, "workloads").merge(account.owed, added).items():
            count_only(entry.workload, calls)
        account.owed.clear()
        if final and account.added:
            for trace in account.shelves.pop("workloads").prune(account.added):
                count_only(trace.workload, trace.calls or 0)
            account.added.clear()
        if account.homeless:
            self._shelf(recorder, "counts").merge(account.homeless, set())
            account.homeless.clear()

    def _shed(self) -> None:
        """Keeps memory bounded while nothing can be written."""
        room = _MOST_OWED_BYTES
        for account in self._accounts.values():
            for entry in account.owed:
                if (room := room - sum(blob.data.nbytes for blob in entry.blobs.values())) < 0 and entry.blobs:
                    entry.blobs = {}
                    self._say_dumps_stop("too many are waiting to be written")
            for calls in (account.owed, account.homeless):
                while len(calls) > MOST_REMEMBERED:
                    calls.popitem()
                    self._notices.once("lost", "too many workloads are waiting to be written, so new ones are lost.")

    def write(self, calls: Mapping[Recorder, Iterable[tuple[Entry, int]]], *, final: bool) -> None:
        """What cannot be written now is tried again the next time."""
        for recorder, posted in calls.items():
            owed = self._accounts.setdefault(recorder, _Account()).owed
            for entry, count in posted:
                owed[entry] += count
        due = {
            key: each for key, each in self._accounts.items() if each.owed or each.homeless or (final and each.added)
        }
        if not due:
            return
        try:
            with locked(self._root) as stamp:
                for account in self._accounts.values() if stamp != self._stamp else ():
                    account.shelves.clear()
                self._stamp = stamp
                for recorder, account in due.items():
                    try:
                        self._settle(recorder, account, final=final)
                    except OSError as error:
                        account.shelves.clear()
                        self._say_unwritable(error)
                    except Exception as error:  # noqa: BLE001 - a policy of the user's
                        self._accounts[recorder] = _Account()
                        self._notices.failure(f"calls of {recorder.definition.name} are not recorded", error)
                    except BaseException:  # Ctrl-C, after which the calls are written again
                        account.shelves.clear()
                        raise
        except OSError as error:
            self._say_unwritable(error)
        self._shed()
