"""Choose the implementation that `apply` runs: as asked, from an earlier run, or by default."""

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
from kernelmatch.results.records import Case, RunRecord
from kernelmatch.results.statistics import summarise
from kernelmatch.results.tuned_configurations import TUNING_INTERRUPTED, tuned_configurations_of
from kernelmatch.verification.shape_inference import shape_rule_of
from kernelmatch.workloads.jobs import JobList

_DECIDING_SCOPES = (STAGED, ROUNDTRIP, JOB)
"""The first of these that a run has decides. `job` is last, since reading often makes all tie."""

_Ranking = Iterator[tuple[Implementation, str]]
"""This yields the candidates from best to worst, each with the reason to show if it is used."""


class InheritedBackendError(KernelmatchError):
    """This process is a forked child, and its parent had loaded the backend's library or driver."""


@dataclass(frozen=True)
class ImplementationPreference:
    """What the user has said about which implementation to run."""

    backend: str | None = None
    implementation: str | None = None
    device: str | None = None
    run: RunRecord | None = None


@dataclass(frozen=True)
class ChosenImplementation:
    """An implementation on an open backend, with the reason why it was chosen."""

    operation: Operation
    implementation: Implementation
    backend: Backend
    reason: str
    untrusted: frozenset[ImplementationId]
    """These parts of it are the user's own code, and so are checked on the user's data."""
    joined_from: tuple[ChosenImplementation, ...] = ()
    """If the inputs pass through a `via`, these are the choices for it and for the operation."""

    @property
    def name(self) -> str:
        """The full name of the implementation of the operation that the user asked for."""
        main = self.joined_from[-1] if self.joined_from else self
        return main.implementation.full_name

    def describe(self) -> list[str]:
        """Return a line for the user on each choice that was made."""
        if self.joined_from:
            return [line for choice in self.joined_from for line in choice.describe()]
        return [
            f"{_with_details(self.implementation)} on {self.backend.record.label}: {self.reason}"
        ]


def choose_for_plan(
    catalog: Catalog, plan: JobList, preference: ImplementationPreference
) -> ChosenImplementation:
    """Choose for the requested operation, and for its `via` if the inputs pass through that.

    The two are chosen separately, and not as a chain, because the user's options and an earlier
    run's times are about the requested operation alone.
    """
    size = plan.size_of(plan.jobs[0])
    main = choose_implementation(catalog, plan.requested, preference, size, plan.nbytes)
    if plan.operation is plan.requested:
        return main
    via = _choose_via(catalog, main, preference, size, plan.nbytes)
    last = main.implementation
    chain = join_implementations(plan.operation, last.backend, last.name, via.implementation, last)
    untrusted = via.untrusted | main.untrusted
    return ChosenImplementation(
        plan.operation, chain, main.backend, main.reason, untrusted, joined_from=(via, main)
    )


def choose_implementation(
    catalog: Catalog,
    operation: Operation,
    preference: ImplementationPreference,
    size: Size,
    total_input_bytes: int,
) -> ChosenImplementation:
    """Return the best candidate whose backend opens. Raise UnavailableError if none does."""
    run = preference.run
    if run is not None:
        catalog = catalog.with_tuned(tuned_configurations_of(run, [size]))
    candidates = _candidates(catalog, operation, preference)
    uses_times = run is not None and not _only_tunes_stages(run, operation)
    if run is not None and uses_times:
        ranking = _rank_by_times(operation, candidates, run, size)
    else:
        ranking = _rank_by_default(operation, candidates, preference, total_input_bytes)

    unavailable: dict[str, UnavailableError] = {}
    for implementation, reason in ranking:
        _require_not_inherited(implementation.backend)
        try:
            backend = open_backend(implementation.backend, preference.device)
        except UnavailableError as error:
            unavailable[implementation.backend] = error
            continue
        if unavailable and uses_times:
            reason += f"; faster there but unavailable here: {', '.join(unavailable)}"
        label = backend.record.label
        if run is not None and _device_labels(run).get(backend.name, label) != label:
            reason += "; that run was made on another device"
        untrusted = _user_written_parts(catalog, operation, implementation)
        return ChosenImplementation(operation, implementation, backend, reason, untrusted)
    causes = " or ".join(f"{name} ({error.cause})" for name, error in unavailable.items())
    errors = list(unavailable.values())
    fix = errors[0].fix if len(errors) == 1 else "see `kernelmatch doctor`"
    raise UnavailableError(f"{operation.name} cannot run on {causes}", fix)


def is_plain_call(operation: Operation, implementation: Implementation) -> bool:
    """Return whether the implementation is the user's plain function itself, run by NumPy."""
    return (
        bool(operation.plain_function)
        and implementation.backend == BASELINE_BACKEND
        and implementation.name == backend_class(BASELINE_BACKEND).as_is_name
    )


def _with_details(implementation: Implementation) -> str:
    """Return the full name, followed by a chain's stages or else by the configuration."""
    details = ", ".join(map(_with_details, implementation.parts))
    details = details or format_configuration(implementation.configuration)
    return f"{implementation.full_name} ({details})" if details else implementation.full_name


def _candidates(
    catalog: Catalog, operation: Operation, preference: ImplementationPreference
) -> list[Implementation]:
    offered = [implementation.id for implementation in catalog.implementations_of(operation.name)]
    backends = [] if preference.backend is None else [preference.backend]
    names = [] if preference.implementation is None else [preference.implementation]
    selected = select_implementations(offered, operation.name, backends, names)
    return [catalog.implementation(name) for name in selected]


def _user_written_parts(
    catalog: Catalog, operation: Operation, implementation: Implementation
) -> frozenset[ImplementationId]:
    if implementation.parts:
        operations = [stage.operation for stage in operation.stages]
        parts = list(zip(operations, implementation.parts, strict=True))
    else:
        parts = [(operation, implementation)]
    kernels = [part.id for stage, part in parts if not is_plain_call(stage, part)]
    return frozenset(catalog.user_implementations.intersection(kernels))


def _only_tunes_stages(run: RunRecord, operation: Operation) -> bool:
    """Return whether the run says how to configure this chain's stages, but has no times for it."""
    stages = {stage.operation.name for stage in operation.stages}
    tunes_a_stage = any(search.implementation.operation in stages for search in run.searches)
    return tunes_a_stage and all(case.operation != operation.name for case in run.cases)


def _require_not_inherited(backend: str) -> None:
    """Raise if this process was forked from one that had loaded the backend's library.

    The GPU libraries share one driver, which fails in a child if any of them has started it.
    """
    gpu_backends = [name for name, library in BACKENDS.items() if not library.is_host]
    for name in gpu_backends if backend in gpu_backends else [backend]:
        if any(map(was_imported_before_fork, backend_class(name).modules)):
            raise InheritedBackendError(
                f"{name} was loaded before this process was forked, so {backend} may hang or fail "
                'in it; start the processes with multiprocessing.get_context("spawn")'
            )


def _choose_via(
    catalog: Catalog,
    main: ChosenImplementation,
    preference: ImplementationPreference,
    size: Size,
    total_input_bytes: int,
) -> ChosenImplementation:
    """Use the main operation's backend if the user named it, or if that saves a transfer."""
    via = catalog.operation(main.operation.via or "")
    backend = main.implementation.backend
    has_kernel = any(found.backend == backend for found in catalog.implementations_of(via.name))
    if has_kernel and (preference.backend or not main.backend.shares_host_memory):
        same_backend = ImplementationPreference(backend, device=preference.device)
        choice = choose_implementation(catalog, via, same_backend, size, total_input_bytes)
        return replace(choice, reason=f"feeds {main.operation.name}")
    return choose_implementation(catalog, via, ImplementationPreference(), size, total_input_bytes)


def _rank_by_default(
    operation: Operation,
    candidates: list[Implementation],
    preference: ImplementationPreference,
    total_input_bytes: int,
) -> _Ranking:
    is_8_bit = all(rule.dtype == "uint8" for rule in shape_rule_of(operation).inputs)
    on_devices = [candidate for candidate in candidates if not BACKENDS[candidate.backend].is_host]
    if preference.device is not None and on_devices:
        candidates = on_devices  # A device that is absent must not quietly become the CPU.

    def rank(candidate: Implementation) -> tuple[int, ...]:
        backend_rank = backend_class(candidate.backend).default_rank(total_input_bytes, is_8_bit)
        return backend_rank, rank_by_name(candidate), candidate.name == SERIAL

    for candidate in sorted(candidates, key=rank):
        if preference.implementation or preference.backend or preference.device:
            yield candidate, "as asked"
        elif BACKENDS[candidate.backend].is_host:
            yield candidate, "a default, not measured"
        else:
            yield candidate, "there is no CPU implementation here"


def _rank_by_times(
    operation: Operation, candidates: list[Implementation], run: RunRecord, size: Size
) -> _Ranking:
    """Rank on the run's most similar workload, since times on different inputs do not compare."""
    by_id = {candidate.id: candidate for candidate in candidates}
    timed = _timed_cases(operation, [case for case in run.chosen_cases if case.id in by_id], run)
    dtypes = [rule.dtype.name for rule in shape_rule_of(operation).inputs]
    same_dtypes = {w.id for w in run.workloads if [array.dtype for array in w.inputs] == dtypes}

    def dissimilarity(case: Case) -> tuple[bool, float]:
        size_ratio = count_elements(case.size) / math.prod(size)
        return case.workload_id not in same_dtypes, abs(math.log(size_ratio))

    # A tie goes to the first workload, which has the most natural data.
    nearest = min(timed, key=dissimilarity)
    cases = [case for case in timed if case.workload_id == nearest.workload_id]
    scope = next(s for s in _DECIDING_SCOPES if any(s in case.timings for case in cases))
    medians = {
        c.id: summarise(c.timings[scope].samples).median for c in cases if scope in c.timings
    }
    for name, seconds in sorted(medians.items(), key=lambda item: item[1]):
        device = _device_labels(run)[by_id[name].backend]
        measured = f"{format_seconds(seconds)} at {nearest.size} on {device}"
        yield by_id[name], f"fastest with transfer in the run ({measured})"


def _timed_cases(operation: Operation, cases: list[Case], run: RunRecord) -> list[Case]:
    """Return the cases that can be ranked, or raise with the reason why there are none.

    An implementation that was wrong or failed on any workload is left out altogether.
    """
    faults = [case for case in cases if case.status in FAULT_STATUSES]
    faulty = {case.id for case in faults}
    sound = [case for case in cases if case.id not in faulty]
    if timed := [case for case in sound if case.timings.keys() & set(_DECIDING_SCOPES)]:
        return timed
    if faults and all(case.status == "unavailable" for case in sound):
        raise KernelmatchError(
            f"every matching implementation of {operation.name} that ran in that run was wrong or "
            f"failed ({faults[0].id}: {faults[0].reason}); fix one and repeat the run, or leave "
            "out --from"
        )
    if not run.complete and any(not search.best for search in run.searches):
        raise KernelmatchError(f"that run {TUNING_INTERRUPTED}")
    raise KernelmatchError(
        f"that run has no round-trip time for a matching implementation of {operation.name}; "
        f"make one with `kernelmatch run {operation.name} --input ... --out RUN.json`"
    )


def _device_labels(run: RunRecord) -> dict[str, str]:
    return {backend.name: backend.label for backend in run.backends}
