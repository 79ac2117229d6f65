"""Picks, for each library, one implementation of every stage to make up a chain's."""

from collections.abc import Container, Sequence
from functools import lru_cache

from kernelmatch.backends import backend_class
from kernelmatch.core.definitions import Device, Implementation, Kernel, Operation
from kernelmatch.core.ids import ImplementationId
from kernelmatch.core.libraries import BACKENDS, BASELINE_BACKEND

BEST_CHAIN_NAME = "tuned"
"""The name of the implementation that joins a library's best choice for each stage."""
AS_IS, SERIAL = "as_is", "serial"

_NAME_RANKS = {"tuned": 0, "plain": 2, "library": 3, "astropy": 3}
_OTHER_NAME_RANK = 1
"""An implementation with any other name was written to beat the plain one."""
_ROUTE_RANKS = {"ported": 1, AS_IS: 2, SERIAL: 3}
"""A plain function's automatic routes come after the kernels that its user wrote."""

_Parts = list[Implementation | None]
"""An implementation for each stage, or None where the library has none."""


def rank_by_name(implementation: Implementation) -> int:
    """Return a sort key that puts first what is likely to be its library's fastest."""
    return _NAME_RANKS.get(implementation.name, _OTHER_NAME_RANK)


def chain_implementations(
    chain: Operation,
    candidates: Sequence[Sequence[Implementation]],
    user_implementations: Container[ImplementationId],
) -> tuple[list[Implementation], list[str]]:
    """Return the chain's implementations, and notes on why some libraries have none.

    `candidates` holds the implementations of each stage.
    """
    implementations, notes = [], []
    for (backend, name), parts in _choose_parts(candidates, user_implementations).items():
        if None in parts:
            missing = chain.stages[parts.index(None)].operation.name
            notes.append(f"{chain.name} leaves out {backend}, which has no {missing}")
        elif not backend_class(backend).has_mutable_arrays:
            notes.append(f"{chain.name} leaves out {backend}, whose arrays cannot be written to")
        else:
            implementations.append(join_implementations(chain, backend, name, *filter(None, parts)))
    return implementations, notes


@lru_cache(maxsize=256)
def join_implementations(
    chain: Operation, backend: str, name: str, *parts: Implementation
) -> Implementation:
    """Return the implementation that runs these parts in turn.

    The same arguments give the same object, because compiled kernels are looked up by it.
    """

    def build(device: Device) -> Kernel:
        raise TypeError("a chain is built from its parts, by verification/build.py")

    flat_parts = tuple(inner for part in parts for inner in part.parts or [part])
    return Implementation(chain.name, backend, name, build, parts=flat_parts)


def _choose_parts(
    candidates: Sequence[Sequence[Implementation]],
    user_implementations: Container[ImplementationId],
) -> dict[tuple[str, str], _Parts]:
    """Return the parts of each implementation of the chain, by its backend and name."""

    def rank(part: Implementation) -> tuple[int, ...]:
        # A refusal comes last. Where there is nothing else, it says why the library has no chain.
        is_built_in = part.id not in user_implementations
        return part.is_refusal, is_built_in, _ROUTE_RANKS.get(part.name, 0), rank_by_name(part)

    def best_parts(backend: str) -> _Parts:
        return [min(_of_backend(stage, backend), key=rank, default=None) for stage in candidates]

    def fill_with_numpy(parts: _Parts) -> _Parts:
        # NumPy can run a stage for any library whose arrays are NumPy's.
        numpy_parts = best_parts(BASELINE_BACKEND)
        return [part or numpy_part for part, numpy_part in zip(parts, numpy_parts, strict=True)]

    baseline = [_baseline_part(stage) for stage in candidates]
    choices = {(BASELINE_BACKEND, "plain"): baseline}
    for backend, library in BACKENDS.items():
        parts = best_parts(backend)
        if not any(parts) or parts == baseline:
            continue
        choices[backend, BEST_CHAIN_NAME] = fill_with_numpy(parts) if library.is_host else parts
        # Numba's parallel=True fails on some code that plain njit compiles.
        serial_parts = list(map(_serial_variant, parts, candidates))
        if serial_parts != parts:
            choices[backend, SERIAL] = fill_with_numpy(serial_parts)
        # If the library refuses a plain function's code, its other stages must still be timed.
        other_parts = [None if part and part.name == AS_IS else part for part in parts]
        if library.is_host and any(other_parts) and other_parts != parts:
            choices[backend, "with_numpy"] = fill_with_numpy(other_parts)
    return choices


def _of_backend(candidates: Sequence[Implementation], backend: str) -> list[Implementation]:
    return [candidate for candidate in candidates if candidate.backend == backend]


def _baseline_part(candidates: Sequence[Implementation]) -> Implementation | None:
    in_numpy = _of_backend(candidates, BASELINE_BACKEND)
    return min(in_numpy, key=lambda candidate: candidate.name != "plain", default=None)


def _serial_variant(
    part: Implementation | None, candidates: Sequence[Implementation]
) -> Implementation | None:
    if part is None or part.name != AS_IS:
        return part
    serial_id = part.id._replace(name=SERIAL)
    return next((candidate for candidate in candidates if candidate.id == serial_id), part)
