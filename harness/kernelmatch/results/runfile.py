"""Reading and writing run files."""

import dataclasses
import json
import os
from pathlib import Path
from typing import Any

import msgspec

from kernelmatch.core.atomic_write import atomic_path
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.output_paths import JsonFileKind, require_replaceable
from kernelmatch.core.sizes import count_elements
from kernelmatch.results.records import RunRecord, Timing
from kernelmatch.results.redaction import Redactor

FORMAT = "kernelmatch-run"
VERSION = 1

# Wide enough for any real run, and narrow enough that no derived figure overflows.
_SHORTEST_SECONDS, _LONGEST_SECONDS, _LARGEST = 1e-15, 1e9, 2**63 - 1


def load(path: str | os.PathLike[str]) -> RunRecord:
    """Read a run file."""
    path = Path(path)
    try:
        content = path.read_bytes()
    except OSError as error:
        raise KernelmatchError(
            f"cannot read {path}: {error.strerror}; give a file that `kernelmatch run` wrote"
        ) from None
    return parse(content, str(path))


def parse(content: bytes, path: str) -> RunRecord:
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise KernelmatchError(
            f"{path} is truncated or is not JSON ({error}); copy it again or repeat the run"
        ) from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise KernelmatchError(
            f"{path} is not a kernelmatch run file; give one that `kernelmatch run` wrote"
        )
    try:
        version = msgspec.convert(document.get("version"), int)
        if version > VERSION:
            raise KernelmatchError(
                f"{path} has format version {version}, which is newer than this kernelmatch "
                f"reads ({VERSION}); upgrade kernelmatch"
            )
        run = msgspec.convert(document, RunRecord)
        _check_consistent(run)
    except msgspec.ValidationError as error:
        raise KernelmatchError(
            f"{path} is damaged: {error}; copy it again or repeat the run"
        ) from None
    return run


def _check_consistent(run: RunRecord) -> None:
    """Whatever reads a run may then rely on these."""
    devices = {each.name: each.device for each in run.backends}
    workloads = {workload.id for workload in run.workloads}
    timings: list[Timing] = [ceiling.timing for ceiling in run.ceilings]
    for bus in run.buses:
        timings += [bus.upload, bus.download, bus.upload_pinned, bus.download_pinned]
    for case in run.cases:
        if case.backend not in devices or case.workload_id not in workloads:
            raise msgspec.ValidationError(
                f"{case.id} names a backend or workload that is not listed"
            )
        if case.timings and (case.status != "ok" or devices[case.backend] is None):
            raise msgspec.ValidationError(f"{case.id} has times but did not run correctly")
        timings += [*case.timings.values(), *(stage.timing for stage in case.stages)]
    timings += [job.reading for job in run.jobs]
    timings += [Timing((command.first_s, command.again_s)) for command in run.commands]
    timings += [Timing((call.first_s, call.later_s)) for call in run.calls]
    timings += [search.timing for search in run.searches if search.timing]
    spaces = {each.id: each.space for each in run.implementations}
    if not all(spaces.get(s.implementation) and s.workload in workloads for s in run.searches):
        raise msgspec.ValidationError("a search names a space or workload that is not listed")
    if not all(t.samples and min(t.samples) > 0 for t in timings):
        raise msgspec.ValidationError("a timing has no samples, or one that is not above zero")
    if any(t.rounds and (min(t.rounds) < 0 or sum(t.rounds) != len(t.samples)) for t in timings):
        raise msgspec.ValidationError("a timing's rounds do not add up to its samples")
    for sample in (each for timing in timings for each in timing.samples):
        if not _SHORTEST_SECONDS <= sample <= _LONGEST_SECONDS:
            raise msgspec.ValidationError(f"no call takes {sample:g} s")
    if any(count_elements(each.size) > _LARGEST for each in run.workloads):
        raise msgspec.ValidationError("a workload has an impossible size")
    _check_amounts(run, "the run")


def _check_amounts(value: object, name: str) -> None:
    """Every number in a run is a count, a size or a time."""
    if isinstance(value, int | float):
        if not 0 <= value <= _LARGEST:
            raise msgspec.ValidationError(f"`{name}` is negative or impossibly large")
    elif isinstance(value, list | tuple):
        for each in value:
            _check_amounts(each, name)
    elif dataclasses.is_dataclass(value) and not isinstance(value, Timing):
        for field, each in vars(value).items():
            _check_amounts(each, field)


def require_writable(path: Path) -> None:
    require_replaceable(path, "--out", JsonFileKind(FORMAT, "run file"))


class RunWriter:
    """Saves a growing run again and again, encoding each of its frozen records only once."""

    def __init__(self, path: Path, with_data: bool = False) -> None:
        """`with_data` is for a temporary file that only carries the run to another process."""
        self.path = path
        self._redactor = None if with_data else Redactor()
        # The record is kept beside its text so that its id cannot pass to another object.
        self._encoded: dict[int, tuple[object, str]] = {}

    def save(self, run: RunRecord) -> None:
        members = [f'"format":"{FORMAT}"', f'"version":{VERSION}']
        for name, value in vars(self._redactor.redacted(run) if self._redactor else run).items():
            if isinstance(value, list):
                text = "[\n" + ",\n".join(map(self._once, value)) + "]"
            else:
                text = _encode(value)
            members.append(f'"{name}":{text}')
        with atomic_path(self.path) as partial:
            partial.write_text("{" + ",\n".join(members) + "}\n", encoding="utf-8")

    def _once(self, record: object) -> str:
        if id(record) not in self._encoded:
            self._encoded[id(record)] = record, _encode(record)
        return self._encoded[id(record)][1]


def save(run: RunRecord, path: Path) -> None:
    RunWriter(path).save(run)


def _encode(value: Any) -> str:
    return json.dumps(value, default=dataclasses.asdict, separators=(",", ":"), allow_nan=False)
