"""The table of scopes. What is inside each is its sampler, in bench/samplers.py."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Scope:
    name: str
    heading: str
    kind: Literal["work", "copy", "trip", "other"] = "other"
    """The work without transfer, a copy alone, or the work with transfer."""
    condition: str = ""
    """Completes "the GPU wins ...", for work, trips and jobs."""
    topic: str = ""
    """The label of its line in a verdict, for trips and jobs."""
    brief: str = ""
    """Its heading in a sweep's table."""
    on_host: str | None = None
    """The scope whose samples serve for it where arrays are NumPy's, if not its own."""
    in_sweep: Literal["all", "smallest", "largest", "none"] = "all"
    """The sizes at which a sweep measures it."""


KERNEL, RESIDENT, UPLOAD, DOWNLOAD = "kernel", "resident", "upload", "download"
ROUNDTRIP, PINNED, FRESH = "roundtrip", "roundtrip_pinned", "roundtrip_fresh"
STAGED, JOB, FIRST_CALL = "roundtrip_staged", "job", "first_call"

_ROWS = (
    Scope(KERNEL, "without transfer", "work", "without transfer, launch cost hidden",
          brief="kernel", on_host=RESIDENT),
    Scope(RESIDENT, "call and wait", "work", "with the data already on the GPU", brief="resident"),
    Scope(UPLOAD, "upload", "copy", in_sweep="largest"),
    Scope(DOWNLOAD, "download", "copy", in_sweep="largest"),
    Scope(ROUNDTRIP, "with transfer", "trip", "with transfer", "With transfer", "+transfer",
          on_host=RESIDENT),
    Scope(STAGED, "staged transfer", "trip", "with staged transfer", "Staged transfer", "+staged",
          on_host=RESIDENT),
    Scope(PINNED, "pinned transfer", "trip", "with pinned memory", "Pinned memory", "+pinned",
          on_host=RESIDENT),
    Scope(FRESH, "fresh buffers", "trip", "with transfer and fresh buffers", "Fresh buffers",
          "+fresh", in_sweep="none"),
    Scope(JOB, "files to files", "other", "from files to files", "Files to files", in_sweep="none"),
    Scope(FIRST_CALL, "first call", in_sweep="smallest"),
)  # fmt: skip
SCOPES = {each.name: each for each in _ROWS}
WITHOUT_TRANSFER = tuple(name for name, each in SCOPES.items() if each.kind == "work")
WITH_TRANSFER = tuple(name for name, each in SCOPES.items() if each.kind == "trip")


def described(name: str) -> Scope:
    """A run file may name a scope that this release lacks."""
    return SCOPES.get(name, Scope(name, name))


def in_order(names: Iterable[str]) -> list[str]:
    return sorted(dict.fromkeys(names), key=lambda name: [*SCOPES, name].index(name))


def measured_as(name: str, *, is_host: bool, is_gpu: bool) -> str | None:
    """The scope whose samples serve for this one, or None where it has no meaning."""
    if is_host:
        return None if SCOPES[name].kind == "copy" else SCOPES[name].on_host or name
    return RESIDENT if name == KERNEL and not is_gpu else name
