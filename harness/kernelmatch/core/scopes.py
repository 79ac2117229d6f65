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
    verdict_label: str = ""
    """The label of its line in a verdict, for trips and jobs."""
    short_heading: str = ""
    """Its heading in a sweep's table."""
    host_equivalent: str | None = None
    """The scope whose samples serve for it where arrays are NumPy's, if not its own."""
    sweep_sizes: Literal["all", "smallest", "largest", "none"] = "all"
    """The sizes at which a sweep measures it."""


KERNEL, RESIDENT, UPLOAD, DOWNLOAD = "kernel", "resident", "upload", "download"
ROUNDTRIP, PINNED, FRESH = "roundtrip", "roundtrip_pinned", "roundtrip_fresh"
STAGED, JOB, FIRST_CALL = "roundtrip_staged", "job", "first_call"

_ROWS = (
    Scope(KERNEL, "without transfer", "work", "without transfer, launch cost hidden",
          short_heading="kernel", host_equivalent=RESIDENT),
    Scope(RESIDENT, "call and wait", "work", "with the data already on the GPU",
          short_heading="resident"),
    Scope(UPLOAD, "upload", "copy", sweep_sizes="largest"),
    Scope(DOWNLOAD, "download", "copy", sweep_sizes="largest"),
    Scope(ROUNDTRIP, "with transfer", "trip", "with transfer", "With transfer", "+transfer",
          host_equivalent=RESIDENT),
    Scope(STAGED, "staged transfer", "trip", "with staged transfer", "Staged transfer", "+staged",
          host_equivalent=RESIDENT),
    Scope(PINNED, "pinned transfer", "trip", "with pinned memory", "Pinned memory", "+pinned",
          host_equivalent=RESIDENT),
    Scope(FRESH, "fresh buffers", "trip", "with transfer and fresh buffers", "Fresh buffers",
          "+fresh", sweep_sizes="none"),
    Scope(JOB, "files to files", "other", "from files to files", "Files to files",
          sweep_sizes="none"),
    Scope(FIRST_CALL, "first call", sweep_sizes="smallest"),
)  # fmt: skip
SCOPES = {each.name: each for each in _ROWS}
WITHOUT_TRANSFER = tuple(name for name, each in SCOPES.items() if each.kind == "work")
WITH_TRANSFER = tuple(name for name, each in SCOPES.items() if each.kind == "trip")


def scope_named(name: str) -> Scope:
    """A run file may name a scope that this release lacks."""
    return SCOPES.get(name, Scope(name, name))


def sort_scopes(names: Iterable[str]) -> list[str]:
    return sorted(dict.fromkeys(names), key=lambda name: [*SCOPES, name].index(name))


def scope_to_sample(name: str, *, is_host: bool, is_gpu: bool) -> str | None:
    """The scope whose samples serve for this one, or None where it has no meaning."""
    if is_host:
        return None if SCOPES[name].kind == "copy" else SCOPES[name].host_equivalent or name
    return RESIDENT if name == KERNEL and not is_gpu else name
