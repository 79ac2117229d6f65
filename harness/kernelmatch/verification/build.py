"""Building an implementation for a backend."""

from collections.abc import Callable

from kernelmatch.backends.base import Backend
from kernelmatch.core.definitions import Implementation, Operation
from kernelmatch.verification.buffers import CompiledKernel
from kernelmatch.verification.chain_kernel import ChainKernel


def build_kernel(
    backend: Backend,
    operation: Operation,
    implementation: Implementation,
    compile_part: Callable[[Operation, Implementation], tuple[Backend, CompiledKernel]],
) -> CompiledKernel:
    """`compile_part` gives each stage of a chain, and the backend that it runs on."""
    if not implementation.parts:
        return CompiledKernel(implementation(backend.device), implementation.returns)
    stages = zip(operation.stages, implementation.parts, strict=True)
    kernel = ChainKernel(
        backend, [(link, *compile_part(link.operation, part)) for link, part in stages]
    )
    return CompiledKernel(kernel, release=kernel.release)
