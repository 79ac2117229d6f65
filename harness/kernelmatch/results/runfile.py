"""Reads, checks and writes run files, which are JSON."""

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

# These limits admit any real run, and keep every derived figure from overflowing.
_MIN_SECONDS, _MAX_SECONDS = 1e-15, 1e9
_MAX_AMOUNT = 2**63 - 1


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
    """Decode a run file's content. `path` only names it in errors."""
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
    """Raise ValidationError unless the run has the properties that all of its readers rely on."""
    _check_references(run)
    timings = _all_timings(run)
    if not all(timing.samples and min(timing.samples) > 0 for timing in timings):
        raise msgspec.ValidationError("a timing has no samples, or one that is not above zero")
    for timing in timings:
        if timing.rounds and (min(timing.rounds) < 0 or sum(timing.rounds) != len(timing.samples)):
            raise msgspec.ValidationError("a timing's rounds do not add up to its samples")
        for sample in timing.samples:
            if not _MIN_SECONDS <= sample <= _MAX_SECONDS:
                raise msgspec.ValidationError(f"no call takes {sample:g} s")
    if any(count_elements(workload.size) > _MAX_AMOUNT for workload in run.workloads):
        raise msgspec.ValidationError("a workload has an impossible size")
    _check_amounts(run, "the run")


def _check_references(run: RunRecord) -> None:
    devices = {backend.name: backend.device for backend in run.backends}
    workloads = {workload.id for workload in run.workloads}
    for case in run.cases:
        if case.backend not in devices or case.workload_id not in workloads:
            raise msgspec.ValidationError(
                f"{case.id} names a backend or workload that is not listed"
            )
        if case.timings and (case.status != "ok" or devices[case.backend] is None):
            raise msgspec.ValidationError(f"{case.id} has times but did not run correctly")
    spaces = {record.id: record.space for record in run.implementations}
    for search in run.searches:
        if not spaces.get(search.implementation) or search.workload not in workloads:
            raise msgspec.ValidationError("a search names a space or workload that is not listed")


def _all_timings(run: RunRecord) -> list[Timing]:
    timings = [ceiling.timing for ceiling in run.ceilings]
    for bus in run.buses:
        timings += [bus.upload, bus.download, bus.upload_pinned, bus.download_pinned]
    for case in run.cases:
        timings += [*case.timings.values(), *(stage.timing for stage in case.stages)]
    timings += [job.reading for job in run.jobs]
    timings += [Timing((command.first_s, command.again_s)) for command in run.commands]
    timings += [Timing((call.first_s, call.later_s)) for call in run.calls]
    timings += [search.timing for search in run.searches if search.timing]
    return timings


def _check_amounts(value: object, name: str) -> None:
    """Check every number inside the value. Each is a count, a size or a time, so none is < 0."""
    if isinstance(value, int | float):
        if not 0 <= value <= _MAX_AMOUNT:
            raise msgspec.ValidationError(f"`{name}` is negative or impossibly large")
    elif isinstance(value, list | tuple):
        for item in value:
            _check_amounts(item, name)
    elif dataclasses.is_dataclass(value) and not isinstance(value, Timing):
        for field_name, field_value in vars(value).items():
            _check_amounts(field_value, field_name)


def require_writable(path: Path) -> None:
    """Raise unless a run file can be written there without replacing another kind of file."""
    require_replaceable(path, "--out", JsonFileKind(FORMAT, "run file"))


class RunWriter:
    """Saves a growing run again and again, encoding each of its frozen records only once."""

    def __init__(self, path: Path, with_data: bool = False) -> None:
        """`with_data` skips redaction, for a temporary file that carries a run to its owner."""
        self.path = path
        self._redactor = None if with_data else Redactor()
        # The record is kept beside its text so that its id cannot pass to another object.
        self._encoded: dict[int, tuple[object, str]] = {}

    def save(self, run: RunRecord) -> None:
        if self._redactor:
            run = self._redactor.redacted(run)
        members = [f'"format":"{FORMAT}"', f'"version":{VERSION}']
        for name, value in vars(run).items():
            if isinstance(value, list):
                text = "[\n" + ",\n".join(map(self._encode_cached, value)) + "]"
            else:
                text = _encode(value)
            members.append(f'"{name}":{text}')
        with atomic_path(self.path) as partial:
            partial.write_text("{" + ",\n".join(members) + "}\n", encoding="utf-8")

    def _encode_cached(self, record: object) -> str:
        if id(record) not in self._encoded:
            self._encoded[id(record)] = record, _encode(record)
        return self._encoded[id(record)][1]


def save(run: RunRecord, path: Path) -> None:
    RunWriter(path).save(run)


def _encode(value: Any) -> str:
    return json.dumps(value, default=dataclasses.asdict, separators=(",", ":"), allow_nan=False)
