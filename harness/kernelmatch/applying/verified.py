"""An implementation built, and verified on the probes, before `apply` trusts it with real data."""

from __future__ import annotations

from functools import lru_cache

from kernelmatch.applying.blame import blaming
from kernelmatch.backends.base import Backend
from kernelmatch.bench.buffers import Compiled
from kernelmatch.bench.verifier import screen
from kernelmatch.model.definitions import Implementation, Operation
from kernelmatch.operations.probes import Probes


@lru_cache(maxsize=128)
def verified(
    operation: Operation,
    implementation: Implementation,
    backend: Backend,
    compiled: Compiled | None = None,
) -> tuple[Compiled, Probes]:
    """`compiled` is for an implementation that the caller has built already, from its parts."""
    with blaming(implementation):
        if compiled is None:
            compiled = Compiled(implementation(backend.device), implementation.returns)
        return compiled, screen(backend, operation, compiled)
