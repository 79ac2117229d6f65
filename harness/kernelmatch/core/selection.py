"""What the user asked to run, as plain data, and the matching of implementations against it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any, Literal

from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.ids import ImplementationId, PlanShare
from kernelmatch.core.libraries import BACKENDS
from kernelmatch.core.plain_functions import ExampleFiles, PlainFunction, Rival, WrappedFunction
from kernelmatch.core.plugin_sources import PluginSources
from kernelmatch.core.presets import PRESETS
from kernelmatch.core.scopes import SCOPES
from kernelmatch.core.sizes import Size
from kernelmatch.core.stated_tolerance import StatedTolerance
from kernelmatch.core.text import require_among

Command = Literal["run", "verify", "tune"]
DEFAULT_TIMEOUT = 120.0


@dataclass(frozen=True)
class Selection:
    """The options of one command. An empty field means the default, which is usually everything."""

    sources: PluginSources = field(default_factory=PluginSources)
    operations: tuple[str, ...] = ()
    backends: tuple[str, ...] = ()
    implementations: tuple[str, ...] = ()
    inputs: tuple[Any, ...] = ()
    """These are all paths or all arrays. For a plain function, they are any example arguments."""
    sizes: tuple[Size, ...] = ()
    preset: str = "quick"
    datasets: tuple[str, ...] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The values from `--param`."""
    varied: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """The values from `--vary`."""
    device: str | None = None
    scopes: tuple[str, ...] = ()
    timeout: float = DEFAULT_TIMEOUT
    nodata: float | None = None
    """The value that marks a raster's holes."""
    threads: int | None = None
    """How many cores each library may use."""
    functions: tuple[PlainFunction, ...] = ()
    """The plain functions that have not been wrapped as plug-ins yet."""
    wrapped_functions: Mapping[str, WrappedFunction] = field(default_factory=dict)
    """The functions that have been, by the names of their operations."""
    share: PlanShare | None = None
    """On a cluster, the part of the plan to carry out. Naming fewer operations would change it."""
    budget: float | None = None
    """The seconds that `tune` may spend on trying configurations."""
    tolerance: StatedTolerance | None = None
    """The tolerance for plain functions, or None to have it measured."""
    maker: PlainFunction | None = None
    """The user's function that makes the plain functions' examples, in place of `inputs`."""
    rivals: tuple[Rival, ...] = ()
    """Other versions of the one plain function, until that has been wrapped."""

    def __post_init__(self) -> None:
        require_among("backend", self.backends, BACKENDS)
        require_among("scope", self.scopes, SCOPES)
        require_among("preset", [self.preset], PRESETS)
        _require_seconds("timeout", self.timeout)
        if self.budget is not None:
            _require_seconds("budget", self.budget)
        is_whole = isinstance(self.threads, Integral) and not isinstance(self.threads, bool)
        if self.threads is not None and not (is_whole and self.threads > 0):
            raise KernelmatchError(
                f"{self.threads!r} is not a number of threads; give a whole number of 1 or more"
            )
        for name, values in self.varied.items():
            if name in self.settings or not values:
                raise KernelmatchError(
                    f"{name} is both set and varied, or has no values; give only --vary {name}=A,B"
                )
        if self.inputs and self.datasets:
            raise KernelmatchError("--input and --dataset both choose the data; give only one")
        if self.maker and not self.wrapped_functions:
            self._require_usable_maker(self.maker)
        require_among("backend", [rival.backend for rival in self.rivals], BACKENDS)
        if self.rivals and (self.operations or len(set(self.functions)) != 1):
            raise KernelmatchError(
                "rivals are compared with one plain function, so name just that; to add code to "
                "an operation or a chain, declare it with @km.implementation"
            )

    def _require_usable_maker(self, maker: PlainFunction) -> None:
        if self.inputs or self.datasets:
            other = "--input" if self.inputs else "--dataset"
            raise KernelmatchError(f"--examples and {other} both choose the data; give only one")
        if self.operations or not self.functions:
            what = self.operations[0] if self.operations else "a plug-in"
            raise KernelmatchError(
                f"{maker.name} can make examples only for a plain function, and not for {what}; "
                "give arrays or files, or declare it with @km.dataset"
            )

    @property
    def is_resized(self) -> bool:
        """Whether the user's inputs are cropped or tiled to other sizes."""
        return bool(self.sizes) or self.preset == "sweep"

    @property
    def has_files(self) -> bool:
        return bool(self.inputs) and all(isinstance(item, str) for item in self.inputs)

    def job_files(self, operation: str) -> ExampleFiles | None:
        """Return the files that an operation's `job` scope reads, if there are any."""
        if self.has_files:
            return ExampleFiles(self.inputs, nodata=self.nodata)
        wrapped = self.wrapped_functions.get(operation)
        return wrapped.files if wrapped else None


def is_selected(candidate: ImplementationId, backends: Sequence[str], names: Sequence[str]) -> bool:
    """Return whether it passes both filters. A name is plain, cupy/plain or log10/cupy/plain."""
    spellings = {candidate.name, candidate.short_name, str(candidate)}
    matches_name = not names or not spellings.isdisjoint(names)
    matches_backend = not backends or candidate.backend in backends
    return matches_name and matches_backend


def select_implementations(
    offered: Sequence[ImplementationId], owner: str, backends: Sequence[str], names: Sequence[str]
) -> list[ImplementationId]:
    """Return those that match. Raise if none is offered, or a backend or name matches nothing."""
    if not offered:
        raise KernelmatchError(
            f"{owner} has no implementation; declare one with @km.implementation, "
            "and load it as a plug-in"
        )
    require_among("backend", backends, BACKENDS)
    present = dict.fromkeys(candidate.backend for candidate in offered)
    for backend in backends:
        if backend not in present:
            raise KernelmatchError(
                f"{owner} has no implementation for {backend}; choose from {', '.join(present)}"
            )
    on_backends = [candidate for candidate in offered if is_selected(candidate, backends, ())]
    for name in names:
        if not any(is_selected(candidate, (), [name]) for candidate in on_backends):
            known = (str(candidate) if "/" in name else candidate.name for candidate in on_backends)
            require_among("implementation", [name], known)
    return [candidate for candidate in on_backends if is_selected(candidate, (), names)]


def _require_seconds(what: str, seconds: object) -> None:
    if not isinstance(seconds, Real):
        raise KernelmatchError(
            f"a {what} of {seconds!r} is not a number; give it in seconds, as 30"
        )
    if not float(seconds) > 0:
        raise KernelmatchError(f"a {what} of {seconds} s is too short; give more than 0")
