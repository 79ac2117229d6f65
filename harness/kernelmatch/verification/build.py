"""Building an implementation for a backend."""

from collections.abc import Callable

from kernelmatch.backends.base import Backend
from kernelmatch.core.definitions import Implementation, Operation
from kernelmatch.verification.buffers import Compiled
from kernelmatch.verification.chain_kernel import ChainKernel


def compile_for(
    backend: Backend,
    operation: Operation,
    implementation: Implementation,
    compile_part: Callable[[Operation, Implementation], tuple[Backend, Compiled]],
) -> Compiled:
    """`compile_part` gives each stage of a chain, and the backend that it runs on."""
    if not implementation.parts:
        return Compiled(implementation(backend.device), implementation.returns)
    stages = zip(operation.links, implementation.parts, strict=True)
    kernel = ChainKernel(
        backend, [(link, *compile_part(link.operation, part)) for link, part in stages]
    )
    return Compiled(kernel, release=kernel.release)
