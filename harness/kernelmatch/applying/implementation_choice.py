"""Which implementation to apply."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from kernelmatch.backends import backend_class, open_backend
from kernelmatch.backends.base import Backend
from kernelmatch.core.definitions import Implementation, Operation
from kernelmatch.core.errors import KernelmatchError, UnavailableError
from kernelmatch.core.failure import FAULT_STATUSES
from kernelmatch.core.forks import was_imported_before_fork
from kernelmatch.core.ids import ImplementationId
from kernelmatch.core.libraries import BACKENDS, BASELINE_BACKEND
from kernelmatch.core.scopes import JOB, ROUNDTRIP, STAGED
from kernelmatch.core.search_space import format_configuration
from kernelmatch.core.selection import select_implementations
from kernelmatch.core.sizes import Size, count_elements
from kernelmatch.core.units import format_seconds
from kernelmatch.plugins.catalog import Catalog
from kernelmatch.plugins.chains.implementations import SERIAL, join_implementations, rank_by_name
from kernelmatch.results.records import RunRecord
from kernelmatch.results.statistics import summarise
from kernelmatch.results.tuned_configurations import TUNING_INTERRUPTED, tuned_configurations_of
from kernelmatch.verification.shape_inference import shape_rule_of
from kernelmatch.workloads.jobs import JobList

_DECIDING = (STAGED, ROUNDTRIP, JOB)
"""The first that a run has. Jobs are last, since reading often leaves them all tied."""


class InheritedBackendError(KernelmatchError):
    """This is a forked child, and the chosen backend's library or driver is the parent's."""


@dataclass(frozen=True)
class ImplementationPreference:
    """What the user said about the implementation."""

    backend: str | None = None
    implementation: str | None = None
    device: str | None = None
    run: RunRecord | None = None


@dataclass(frozen=True)
class ChosenImplementation:
    operation: Operation
    implementation: Implementation
    backend: Backend
    reason: str
    before: tuple[ChosenImplementation, ...] = ()
    """Where it is a chain with `via` in front, the two that were joined."""
    untrusted: frozenset[ImplementationId] = frozenset()
    """It, or those of its parts, that come from the user's code and are checked on their data."""

    @property
    def title(self) -> str:
        return (self.before or (self,))[-1].implementation.full_name

    def describe(self) -> list[str]:
        if self.before:
            return [line for each in self.before for line in each.describe()]
        return [f"{_spelt(self.implementation)} on {self.backend.record.label}: {self.reason}"]


def _spelt(implementation: Implementation) -> str:
    """With a chain's stages, or else the configuration."""
    inside = ", ".join(map(_spelt, implementation.parts))
    inside = inside or format_configuration(implementation.configuration)
    return implementation.full_name + (f" ({inside})" if inside else "")


def choose_for_plan(
    catalog: Catalog, plan: JobList, wish: ImplementationPreference
) -> ChosenImplementation:
    size = plan.size_of(plan.jobs[0])
    main = choose_implementation(catalog, plan.requested, wish, size, plan.nbytes)
    if plan.operation is plan.requested:
        return main
    via, own = _choose_via(catalog, main, wish, size, plan.nbytes), main.implementation
    both = join_implementations(plan.operation, own.backend, own.name, via.implementation, own)
    untrusted = via.untrusted | main.untrusted
    return ChosenImplementation(
        plan.operation, both, main.backend, main.reason, (via, main), untrusted
    )


def choose_implementation(
    catalog: Catalog, operation: Operation, wish: ImplementationPreference, size: Size, nbytes: int
) -> ChosenImplementation:
    """The best candidate whose backend opens. `nbytes` is all the input that it will see."""
    if wish.run is not None:
        catalog = catalog.with_tuned(tuned_configurations_of(wish.run, [size]))
    offered = [each.id for each in catalog.implementations_of(operation.name)]
    asked = ([] if each is None else [each] for each in (wish.backend, wish.implementation))
    candidates = [
        catalog.implementation(n) for n in select_implementations(offered, operation.name, *asked)
    ]
    is_timed = wish.run is not None and not _tunes_only_stages(wish.run, operation)
    if wish.run is not None and is_timed:
        ranked = _by_run(operation, candidates, wish.run, size)
    else:
        ranked = _by_rule(operation, candidates, wish, nbytes)
    absent: dict[str, UnavailableError] = {}
    for implementation, reason in ranked:
        _require_own(implementation.backend)
        try:
            backend = open_backend(implementation.backend, wish.device)
        except UnavailableError as error:
            absent[implementation.backend] = error
            continue
        if absent and is_timed:
            reason += f"; faster there but unavailable here: {', '.join(absent)}"
        there = {each.name: each.label for each in wish.run.backends} if wish.run else {}
        if there.get(backend.name, backend.record.label) != backend.record.label:
            reason += "; that run was made on another device"
        untrusted = _untrusted(catalog, operation, implementation)
        return ChosenImplementation(operation, implementation, backend, reason, untrusted=untrusted)
    causes = " or ".join(f"{name} ({error.cause})" for name, error in absent.items())
    fix = next(iter(absent.values())).fix if len(absent) == 1 else "see `kernelmatch doctor`"
    raise UnavailableError(f"{operation.name} cannot run on {causes}", fix)


def is_plain_call(operation: Operation, implementation: Implementation) -> bool:
    """Whether the implementation is the user's function itself, run by NumPy."""
    is_route = implementation.name == backend_class(BASELINE_BACKEND).as_is_name
    return (
        bool(operation.plain_function) and implementation.backend == BASELINE_BACKEND and is_route
    )


def _untrusted(
    catalog: Catalog, operation: Operation, implementation: Implementation
) -> frozenset[ImplementationId]:
    stages = [link.operation for link in operation.stages] if implementation.parts else [operation]
    parts = zip(stages, implementation.parts or [implementation], strict=True)
    own = (part.id for stage, part in parts if not is_plain_call(stage, part))
    return frozenset(catalog.user_implementations.intersection(own))


def _tunes_only_stages(run: RunRecord, operation: Operation) -> bool:
    """Such a run says how to build a chain, and nothing about its time."""
    stages = {link.operation.name for link in operation.stages}
    is_tuned = any(each.implementation.operation in stages for each in run.searches)
    return is_tuned and all(case.operation != operation.name for case in run.cases)


def _require_own(backend: str) -> None:
    """The GPU libraries share one driver, which fails in a child if any of them has started it."""
    on_devices = [name for name, each in BACKENDS.items() if not each.is_host]
    for name in on_devices if backend in on_devices else [backend]:
        if any(map(was_imported_before_fork, backend_class(name).modules)):
            raise InheritedBackendError(
                f"{name} was loaded before this process was forked, so {backend} may hang or fail "
                'in it; start the processes with multiprocessing.get_context("spawn")'
            )


def _choose_via(
    catalog: Catalog,
    main: ChosenImplementation,
    wish: ImplementationPreference,
    size: Size,
    nbytes: int,
) -> ChosenImplementation:
    """On the main operation's backend if that was named or has its own memory: planes stay put."""
    via = catalog.operation(main.operation.via or "")
    name = main.implementation.backend
    offered = any(each.backend == name for each in catalog.implementations_of(via.name))
    if offered and (wish.backend or not main.backend.shares_host_memory):
        found = choose_implementation(
            catalog, via, ImplementationPreference(name, device=wish.device), size, nbytes
        )
        return replace(found, reason=f"feeds {main.operation.name}")
    return choose_implementation(catalog, via, ImplementationPreference(), size, nbytes)


def _by_rule(
    operation: Operation,
    candidates: list[Implementation],
    wish: ImplementationPreference,
    nbytes: int,
) -> Iterator[tuple[Implementation, str]]:
    eight_bit = all(each.dtype == "uint8" for each in shape_rule_of(operation).inputs)
    if wish.device is not None:  # A device that is absent must not quietly become the CPU.
        candidates = [
            each for each in candidates if not BACKENDS[each.backend].is_host
        ] or candidates

    def rank(each: Implementation) -> tuple[int, ...]:
        place = backend_class(each.backend).default_rank(nbytes, eight_bit)
        return place, rank_by_name(each), each.name == SERIAL

    for each in sorted(candidates, key=rank):
        if wish.implementation or wish.backend or wish.device:
            yield each, "as asked"
        elif not BACKENDS[each.backend].is_host:
            yield each, "there is no CPU implementation here"
        else:
            yield each, "a default, not measured"


def _by_run(
    operation: Operation, candidates: list[Implementation], run: RunRecord, size: Size
) -> Iterator[tuple[Implementation, str]]:
    known = {each.id: each for each in candidates}
    cases = [case for case in run.chosen_cases if case.id in known]
    faulty = {case.id for case in cases if case.status in FAULT_STATUSES}
    timed = [c for c in cases if c.timings.keys() & set(_DECIDING) and c.id not in faulty]
    if faulty and not timed and all(c.id in faulty for c in cases if c.status != "unavailable"):
        first = next(case for case in cases if case.status in FAULT_STATUSES)
        raise KernelmatchError(
            f"every matching implementation of {operation.name} that ran in that run was wrong or "
            f"failed ({first.id}: {first.reason}); mend one and repeat the run, or leave out --from"
        )
    if not timed and not run.complete and any(not each.best for each in run.searches):
        raise KernelmatchError(f"that run {TUNING_INTERRUPTED}")
    if not timed:
        raise KernelmatchError(
            f"that run has no round-trip time for a matching implementation of {operation.name}; "
            f"make one with `kernelmatch run {operation.name} --input ... --out RUN.json`"
        )

    def distance(recorded: str) -> float:
        return abs(math.log(count_elements(recorded) / math.prod(size)))

    # One workload, because times on different inputs cannot be compared. Its first is natural.
    dtypes = [each.dtype.name for each in shape_rule_of(operation).inputs]
    alike = {w.id for w in run.workloads if [each.dtype for each in w.inputs] == dtypes}
    nearest = min(timed, key=lambda case: (case.workload_id not in alike, distance(case.size)))
    rivals = [case for case in timed if case.workload_id == nearest.workload_id]
    scope = next(each for each in _DECIDING if any(each in case.timings for case in rivals))
    medians = {
        c.id: summarise(c.timings[scope].samples).median for c in rivals if scope in c.timings
    }
    devices = {each.name: each.label for each in run.backends}
    for name in sorted(medians, key=medians.__getitem__):
        time, there = format_seconds(medians[name]), devices[known[name].backend]
        yield known[name], f"fastest with transfer in the run ({time} at {nearest.size} on {there})"
