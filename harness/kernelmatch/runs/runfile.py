"""Reading and writing run files."""

import dataclasses
import json
import math
import os
from pathlib import Path
from typing import Any

import msgspec

from kernelmatch.base.atomic import atomic_path
from kernelmatch.base.errors import KernelmatchError
from kernelmatch.runs.records import RunRecord, Timing

FORMAT = "kernelmatch-run"
VERSION = 1


def load(path: str | os.PathLike[str]) -> RunRecord:
    """Read a run file."""
    path = Path(path)
    try:
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise KernelmatchError(
            f"cannot read {path}: {error.strerror}; give a file that `kernelmatch run` wrote"
        ) from None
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
    workloads = {workload.key for workload in run.workloads}
    timings: list[Timing] = [ceiling.timing for ceiling in run.ceilings]
    for bus in run.buses:
        timings += [bus.upload, bus.download, bus.upload_pinned, bus.download_pinned]
    for case in run.cases:
        if case.backend not in devices or case.workload_key not in workloads:
            raise msgspec.ValidationError(
                f"{case.id} names a backend or workload that is not listed"
            )
        if case.timings and (case.status != "ok" or devices[case.backend] is None):
            raise msgspec.ValidationError(f"{case.id} has times but did not run correctly")
        timings += case.timings.values()
    if not all(t.samples and all(0 < each < math.inf for each in t.samples) for t in timings):
        raise msgspec.ValidationError("a timing has no samples, or one that is not above zero")


def require_writable(path: Path) -> None:
    """Find out before a long run, not after it."""
    if path.is_file() and path.suffix.lower() != ".json" and path.stat().st_size:
        raise KernelmatchError(
            f"{path} exists and is no run file; choose a name that ends in .json"
        )
    if path.exists() and not path.is_file():
        raise KernelmatchError(f"{path} is a folder or a device; name a file, such as run.json")
    folder = next(each for each in path.absolute().parents if each.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise KernelmatchError(f"cannot write {path} in {folder}; choose another place with --out")


class RunWriter:
    """Saves a growing run again and again, encoding each of its frozen records only once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # The record is kept beside its text so that its id cannot pass to another object.
        self._encoded: dict[int, tuple[object, str]] = {}

    def save(self, run: RunRecord) -> None:
        members = [f'"format":"{FORMAT}"', f'"version":{VERSION}']
        for name, value in vars(run).items():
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
