"""Builds an implementation's kernel for a backend."""

from collections.abc import Callable

from kernelmatch.backends.base import Backend
from kernelmatch.core.definitions import Implementation, Kernel, Operation
from kernelmatch.core.randomness.reseeding import reseeded
from kernelmatch.verification.buffers import CompiledKernel
from kernelmatch.verification.chain_kernel import ChainKernel


def build_kernel(
    backend: Backend,
    operation: Operation,
    implementation: Implementation,
    build_stage: Callable[[Operation, Implementation], tuple[Backend, CompiledKernel]],
    wrap: Callable[[Kernel], Kernel] = lambda kernel: kernel,
) -> CompiledKernel:
    """Return the kernel. For a chain, `build_stage` gives each stage's backend and kernel."""
    if not implementation.parts:
        single = reseeded(wrap(implementation(backend.device)), operation.generators)
        return CompiledKernel(single, implementation.returns)
    pairs = zip(operation.stages, implementation.parts, strict=True)
    stages = [(stage, *build_stage(stage.operation, part)) for stage, part in pairs]
    kernel = ChainKernel(backend, stages)
    return CompiledKernel(kernel, release=kernel.release)
