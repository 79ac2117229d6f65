"""What the user asked to run, as plain data, and the one matcher of implementations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.ids import ImplementationId, PlanShare
from kernelmatch.core.libraries import BACKENDS
from kernelmatch.core.plain_functions import ExampleFiles, PlainFunction, WrappedFunction
from kernelmatch.core.plugin_sources import PluginSources
from kernelmatch.core.presets import PRESETS
from kernelmatch.core.scopes import SCOPES
from kernelmatch.core.sizes import Size
from kernelmatch.core.stated_tolerance import StatedTolerance
from kernelmatch.core.text import require_among

DEFAULT_TIMEOUT = 120.0


@dataclass(frozen=True)
class Selection:
    """An empty field means the default: usually everything."""

    sources: PluginSources = field(default_factory=PluginSources)
    operations: tuple[str, ...] = ()
    backends: tuple[str, ...] = ()
    implementations: tuple[str, ...] = ()
    inputs: tuple[Any, ...] = ()
    """All paths, or all arrays; for functions, any example arguments."""
    sizes: tuple[Size, ...] = ()
    preset: str = "quick"
    datasets: tuple[str, ...] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    varied: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    device: str | None = None
    scopes: tuple[str, ...] = ()
    timeout: float = DEFAULT_TIMEOUT
    nodata: float | None = None
    """The value that marks a raster's holes."""
    threads: int | None = None
    """How many cores each library may use."""
    functions: tuple[PlainFunction, ...] = ()
    """Those that are still to be adopted."""
    wrapped_functions: Mapping[str, WrappedFunction] = field(default_factory=dict)
    """By the names of their operations."""
    share: PlanShare | None = None
    """The one part of its plan to carry out. Naming fewer operations would change the plan."""
    budget: float | None = None
    """The seconds that `tune` may spend on trying configurations."""
    tolerance: StatedTolerance | None = None
    """What the user stated for the plain functions; None to have it measured."""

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
                f"{self.threads!r} is no number of threads; give a whole number of 1 or more"
            )
        for name, values in self.varied.items():
            if name in self.settings or not values:
                raise KernelmatchError(
                    f"{name} is both set and varied, or has no values; give only --vary {name}=A,B"
                )
        if self.inputs and self.datasets:
            raise KernelmatchError("--input and --dataset both choose the data; give only one")

    @property
    def is_resized(self) -> bool:
        """Whether the user's inputs are cropped or tiled to other sizes."""
        return bool(self.sizes) or self.preset == "sweep"

    @property
    def has_files(self) -> bool:
        return bool(self.inputs) and all(isinstance(each, str) for each in self.inputs)

    def job_files(self, operation: str) -> ExampleFiles | None:
        """What its job reads."""
        if self.has_files:
            return ExampleFiles(self.inputs, nodata=self.nodata)
        adopted = self.wrapped_functions.get(operation)
        return adopted.files if adopted else None


def is_selected(each: ImplementationId, backends: Sequence[str], names: Sequence[str]) -> bool:
    """A name is bare, as plain; has its backend, as cupy/plain; or is in full."""
    is_named = not names or bool({each.name, each.short_name, str(each)} & set(names))
    return is_named and (not backends or each.backend in backends)


def select_implementations(
    offered: Sequence[ImplementationId], owner: str, backends: Sequence[str], names: Sequence[str]
) -> list[ImplementationId]:
    """Raises if there is none, or if one of the backends or names matches nothing."""
    if not offered:
        raise KernelmatchError(
            f"{owner} has no implementation; declare one with @km.implementation, "
            "and load it as a plug-in"
        )
    require_among("backend", backends, BACKENDS)
    present = dict.fromkeys(each.backend for each in offered)
    for backend in backends:
        if backend not in present:
            raise KernelmatchError(
                f"{owner} has no implementation for {backend}; choose from {', '.join(present)}"
            )
    found = [each for each in offered if is_selected(each, backends, ())]
    for name in names:
        if not any(is_selected(each, (), [name]) for each in found):
            known = (str(each) if "/" in name else each.name for each in found)
            require_among("implementation", [name], known)
    return [each for each in found if is_selected(each, (), names)]


def _require_seconds(what: str, seconds: object) -> None:
    if not isinstance(seconds, Real):
        raise KernelmatchError(f"a {what} of {seconds!r} is no number; give it in seconds, as 30")
    if not float(seconds) > 0:
        raise KernelmatchError(f"a {what} of {seconds} s is no time; give more than 0")
