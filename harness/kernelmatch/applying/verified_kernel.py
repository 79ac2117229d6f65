"""Build an implementation and verify it on the probes, before `apply` gives it real data."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

from kernelmatch.applying.checked_kernel import CheckedKernel
from kernelmatch.applying.error_attribution import implementation_errors
from kernelmatch.applying.verification_key import verification_key
from kernelmatch.backends import open_backend
from kernelmatch.backends.base import Backend
from kernelmatch.core import disk_cache
from kernelmatch.core.definitions import Implementation, Operation
from kernelmatch.core.ids import ImplementationId
from kernelmatch.core.randomness.reseeding import reseeded
from kernelmatch.functions.ports import PORTED
from kernelmatch.verification.buffers import CompiledKernel
from kernelmatch.verification.build import build_kernel
from kernelmatch.verification.probes import Probes
from kernelmatch.verification.verifier import spot_check, verify_probes


@dataclass(frozen=True)
class VerifiedKernel:
    """A kernel that has passed its probes. Every executor of its implementation shares it."""

    compiled: CompiledKernel
    probes: Probes
    checked_kernels: list[CheckedKernel]
    """These are the kernel itself or its stages, where they must be checked on real data too."""
    passed_parameters: set[str] = field(default_factory=set)
    """This holds the repr of each set of the user's parameters that it has been verified with."""


@lru_cache(maxsize=128)
def verified_kernel(
    operation: Operation,
    implementation: Implementation,
    backend: Backend,
    untrusted: frozenset[ImplementationId],
) -> VerifiedKernel:
    """Build and verify the implementation. A chain's stages go first: only they have edge cases."""
    checked_kernels: list[CheckedKernel] = []

    def build_stage(stage: Operation, part: Implementation) -> tuple[Backend, CompiledKernel]:
        its_backend = backend if part.backend == backend.name else open_backend(part.backend)
        compiled, _, key = _build_and_verify(stage, part, its_backend)
        is_trusted = part.id not in untrusted
        if is_trusted and not its_backend.flushes_subnormals:
            return its_backend, compiled
        if stage.plain_function:
            key = (
                None  # Wrapping has called it on this data already, so a stored pass saves little.
            )
        checked_kernels.append(CheckedKernel(stage, part, its_backend, compiled, key, is_trusted))
        return its_backend, replace(compiled, kernel=checked_kernels[-1])

    if implementation.parts:
        compiled = build_kernel(backend, operation, implementation, build_stage)
        _, probes, _ = _build_and_verify(operation, implementation, backend, compiled)
    else:
        _, compiled = build_stage(operation, implementation)
        _, probes, _ = _build_and_verify(operation, implementation, backend)
    return VerifiedKernel(compiled, probes, checked_kernels)


@lru_cache(maxsize=128)
def _build_and_verify(
    operation: Operation,
    implementation: Implementation,
    backend: Backend,
    compiled: CompiledKernel | None = None,
) -> tuple[CompiledKernel, Probes, str | None]:
    """Return the kernel, its probes and its verification key. A chain comes already `compiled`."""
    # The key is taken first, because building may change globals.
    key = verification_key(operation, implementation, backend)
    with (
        implementation_errors(implementation),
        backend.settings.applied(),
        backend.code_cache.discarded_on_error(),
        TemporaryDirectory() as folder,
    ):
        if compiled is None:
            kernel, cache = implementation(backend.device), backend.code_cache
            # A port launches in every step of a loop, and its probes compile all that it needs.
            if implementation.name == PORTED and backend.shares_host_memory:
                kernel = cache.wrap_for_timing(kernel, Path(folder))
            else:
                kernel = cache.wrap(kernel)
            compiled = CompiledKernel(
                reseeded(kernel, operation.generators), implementation.returns
            )
        probes = _verify(operation, compiled, backend, key)
        backend.code_cache.save()
        return compiled, probes, key


def _verify(
    operation: Operation, compiled: CompiledKernel, backend: Backend, key: str | None
) -> Probes:
    """Run all the probes, unless the disk cache says that this kernel has passed them before."""
    if key and disk_cache.read_entry(key) is not None:
        # No key covers everything that a kernel depends on, so one quick check remains.
        try:
            return spot_check(backend, operation, compiled)
        except Exception:
            disk_cache.delete_entry(key)
            raise
    probes = verify_probes(backend, operation, compiled)
    if key:
        disk_cache.write_entry(key, b"")
    return probes
