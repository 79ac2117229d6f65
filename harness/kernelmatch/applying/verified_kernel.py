"""An implementation built, and verified on the probes, before `apply` trusts it with real data."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from kernelmatch.applying.error_attribution import implementation_errors
from kernelmatch.applying.pass_key import pass_key
from kernelmatch.backends.base import Backend
from kernelmatch.core import disk_cache as cache
from kernelmatch.core.definitions import Implementation, Operation
from kernelmatch.verification.buffers import CompiledKernel
from kernelmatch.verification.probes import Probes
from kernelmatch.verification.verifier import spot_check, verify_probes


class VerifiedKernel(NamedTuple):
    compiled: CompiledKernel
    probes: Probes
    pass_key: str | None


@lru_cache(maxsize=128)
def build_and_verify(
    operation: Operation,
    implementation: Implementation,
    backend: Backend,
    compiled: CompiledKernel | None = None,
) -> VerifiedKernel:
    """`compiled` is for an implementation that the caller has built already, from its parts."""
    # Before building, which may change globals.
    key = pass_key(operation, implementation, backend)
    with (
        implementation_errors(implementation),
        backend.settings.applied(),
        backend.code_cache.discarded_on_error(),
    ):
        if compiled is None:
            kernel = backend.code_cache.wrap(implementation(backend.device))
            compiled = CompiledKernel(kernel, implementation.returns)
        return VerifiedKernel(compiled, _screened(operation, compiled, backend, key), key)


def _screened(
    operation: Operation, compiled: CompiledKernel, backend: Backend, key: str | None
) -> Probes:
    if key and cache.read_entry(key) is not None:
        # No key can see everything that a kernel depends on.
        try:
            return spot_check(backend, operation, compiled)
        except Exception:
            cache.delete_entry(key)
            raise
    probes = verify_probes(backend, operation, compiled)
    if key:
        cache.write_entry(key, b"")
    return probes
