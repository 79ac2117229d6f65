"""The implementations of a chain: for each library, the user's or else the best of each stage."""

from collections.abc import Container, Sequence
from functools import lru_cache

from kernelmatch.backends import backend_class
from kernelmatch.core.definitions import Device, Implementation, Kernel, Operation
from kernelmatch.core.ids import ImplementationId
from kernelmatch.core.libraries import BACKENDS, BASELINE_BACKEND

BEST_CHAIN_NAME = "tuned"
"""The name of a library's chain."""
_NAME_RANKS = {"tuned": 0, "plain": 2, "library": 3, "astropy": 3}
_OWN_NAME_RANK = 1
"""An implementation with a name of its own was written to beat the plain one."""
AS_IS, SERIAL = "as_is", "serial"
_ROUTE_RANKS = {"ported": 1, AS_IS: 2, SERIAL: 3}
"""A function's routes come after the kernels that its user wrote."""


def rank_by_name(implementation: Implementation) -> int:
    """The lowest is likely to be its library's fastest."""
    return _NAME_RANKS.get(implementation.name, _OWN_NAME_RANK)


def chain_implementations(
    chain: Operation,
    offered: Sequence[Sequence[Implementation]],
    users: Container[ImplementationId],
) -> tuple[list[Implementation], list[str]]:
    """`offered` has each stage's. Also returns why a library that has some stages has no chain."""

    def rank(each: Implementation) -> tuple[int, ...]:
        """A refusal is last. Where there is nothing else, it says why the library has no chain."""
        route = _ROUTE_RANKS.get(each.name, 0)
        return each.is_refusal, each.id not in users, route, rank_by_name(each)

    def best(stage: Sequence[Implementation], backend: str) -> Implementation | None:
        own = [each for each in stage if each.backend == backend]
        return min(own, key=rank, default=None)

    def baseline(stage: Sequence[Implementation]) -> Implementation | None:
        own = [each for each in stage if each.backend == BASELINE_BACKEND]
        return min(own, key=lambda each: each.name != "plain", default=None)

    def or_numpy(
        part: Implementation | None, stage: Sequence[Implementation]
    ) -> Implementation | None:
        """NumPy can serve any library whose arrays are NumPy's."""
        return part or best(stage, BASELINE_BACKEND)

    def without_threads(
        part: Implementation | None, stage: Sequence[Implementation]
    ) -> Implementation | None:
        """Numba's parallel=True fails on some code that plain njit compiles."""
        if part is None or part.name != AS_IS:
            return part
        wanted = part.id._replace(name=SERIAL)
        return next((other for other in stage if other.id == wanted), part)

    rows = {(BASELINE_BACKEND, "plain"): [*map(baseline, offered)]}
    for backend, library in BACKENDS.items():
        parts = [best(stage, backend) for stage in offered]
        if any(parts) and parts != rows[BASELINE_BACKEND, "plain"]:
            rows[backend, BEST_CHAIN_NAME] = (
                [*map(or_numpy, parts, offered)] if library.is_host else parts
            )
            # Should it refuse a function's code, the other stages' speed must still be seen.
            taken = [None if part and part.name == AS_IS else part for part in parts]
            serial = [*map(without_threads, parts, offered)]
            if serial != parts:
                rows[backend, SERIAL] = [*map(or_numpy, serial, offered)]
            if library.is_host and any(taken) and taken != parts:
                rows[backend, "with_numpy"] = [*map(or_numpy, taken, offered)]
    found, notes = [], []
    for (backend, name), parts in rows.items():
        lacking = [
            x.operation.name for x, part in zip(chain.stages, parts, strict=True) if not part
        ]
        if lacking:
            notes.append(f"{chain.name} leaves out {backend}, which has no {lacking[0]}")
        elif not backend_class(backend).has_mutable_arrays:
            notes.append(f"{chain.name} leaves out {backend}, whose arrays cannot be written to")
        else:
            found.append(join_implementations(chain, backend, name, *filter(None, parts)))
    return found, notes


@lru_cache(maxsize=256)
def join_implementations(
    chain: Operation, backend: str, name: str, *parts: Implementation
) -> Implementation:
    """Kept, because compiled kernels are found by their implementation."""

    def build(device: Device) -> Kernel:
        raise TypeError("a chain is built from its parts, by bench.compiling")

    parts = tuple(part for each in parts for part in each.parts or [each])
    return Implementation(chain.name, backend, name, build, parts=parts)
