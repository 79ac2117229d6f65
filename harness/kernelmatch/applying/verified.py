"""An implementation built, and verified on the probes, before `apply` trusts it with real data."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from kernelmatch.applying.blame import blaming
from kernelmatch.applying.pass_key import pass_key
from kernelmatch.backends.base import Backend
from kernelmatch.core import cache
from kernelmatch.core.definitions import Implementation, Operation
from kernelmatch.verification.buffers import Compiled
from kernelmatch.verification.probes import Probes
from kernelmatch.verification.verifier import screen, spot_check


class Verified(NamedTuple):
    compiled: Compiled
    probes: Probes
    pass_key: str | None


@lru_cache(maxsize=128)
def verified(
    operation: Operation,
    implementation: Implementation,
    backend: Backend,
    compiled: Compiled | None = None,
) -> Verified:
    """`compiled` is for an implementation that the caller has built already, from its parts."""
    # Before building, which may change globals.
    key = pass_key(operation, implementation, backend)
    code = backend.code_cache()
    with blaming(implementation), backend.own_settings():
        try:
            if compiled is None:
                kernel = code.around(implementation)(backend.device)
                compiled = Compiled(code.around(kernel), implementation.returns)
            return Verified(compiled, _screened(operation, compiled, backend, key), key)
        except Exception:
            code.forget()  # Should kept code be to blame, the next command is rid of it.
            raise


def _screened(
    operation: Operation, compiled: Compiled, backend: Backend, key: str | None
) -> Probes:
    if key and cache.fetch(key) is not None:
        # No key can see everything that a kernel depends on.
        try:
            return spot_check(backend, operation, compiled)
        except Exception:
            cache.forget(key)
            raise
    probes = screen(backend, operation, compiled)
    if key:
        cache.keep(key, b"")
    return probes
