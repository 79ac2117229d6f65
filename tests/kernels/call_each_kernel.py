"""Calls each GPU implementation once on small problems, for a memory or race checker to watch.

    compute-sanitizer --tool memcheck --error-exitcode 9 python call_each_kernel.py --backend cupy
    compute-sanitizer --tool racecheck --error-exitcode 9 python call_each_kernel.py hsv slope

`kernelmatch verify` is no use for this: it puts guard bands around each array, so an access just
outside is legal to the checker. Here every array is an allocation of its own exact size, and all
the work is in one process. Results are compared too, and the exit status is 1 if any is wrong.
"""

import argparse
import sys
import warnings
from functools import cache

from kernel_catalog import shipped_catalog

from kernelmatch.backends import open_backend
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.plugin_sources import PluginSources
from kernelmatch.core.units import format_size
from kernelmatch.plugins.catalog import load_catalog
from kernelmatch.verification.buffers import CompiledKernel, KernelBuffers
from kernelmatch.verification.evaluate import generate
from kernelmatch.verification.probes import probes_for
from kernelmatch.verification.problem import solve_probe

CUDA_BACKENDS = ("pycuda", "cupy", "numba-cuda")
SHAPES = ((1, 1), (7, 5), (1, 263), (263, 1), (61, 67))
SEVERAL_TILES = (131, 509)
EDGE_CASE_SHAPE = (9, 19)


@cache
def problems_for(operation, max_bytes):
    if operation.axes:
        probes = probes_for(operation)
        return [probes.ordinary, *probes.awkward_shapes, *probes.edge_cases]
    plans = [(format_size(shape), operation.inputs, shape) for shape in (*SHAPES, SEVERAL_TILES)]
    plans += [
        (name, generator, EDGE_CASE_SHAPE) for name, generator in operation.edge_cases.items()
    ]
    generated = [
        (label, generate(operation, generator, shape)) for label, generator, shape in plans
    ]
    return [
        solve_probe(operation, label, inputs)
        for label, inputs in generated
        if sum(array.nbytes for array in inputs.arrays) <= max_bytes
    ]


def wrong_results(backend, compiled, problems):
    for problem in problems:
        buffers = KernelBuffers(backend, problem.signature)
        buffers.set_inputs([backend.to_device(array) for array in problem.arrays])
        call = buffers.bind(compiled, problem.parameters)
        for output in call.outputs:
            backend.fill(output, 0x7E)
        call.run()
        results = call.read()
        if call.signature != problem.signature:  # The kernel packed its numbers in one array.
            results = list(results[0])
        if mismatch := problem.mismatch(results):
            yield f"wrong on {problem.label}: {mismatch}"


def open_unpooled(name, device):
    warnings.filterwarnings("ignore", ".*Grid size")  # The problems are small on purpose.
    backend = open_backend(name, device)
    backend.activate()
    if name == "cupy":
        import cupy

        # The pool rounds sizes up and packs arrays together, which hides an overrun.
        cupy.cuda.set_allocator(None)
    return backend


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("operations", nargs="*", help="default: all")
    parser.add_argument("--backend", action="append", help="default: the three CUDA libraries")
    parser.add_argument("--device")
    parser.add_argument("--plugin", help="call this file's operations instead")
    parser.add_argument("--max-bytes", type=int, default=8 << 20, help="leave out larger inputs")
    parser.add_argument("--skip", action="append", default=[], help="an implementation's name")
    return parser.parse_args()


def main():
    args = parse_arguments()
    if args.plugin:
        catalog = load_catalog(PluginSources(paths=(args.plugin,)))
        names = args.operations or catalog.user_operations
    else:
        catalog = shipped_catalog()
        names = args.operations or catalog.operations
    operations = [catalog.operation(name) for name in names]
    passed = failed = 0
    for name in args.backend or CUDA_BACKENDS:
        backend = open_unpooled(name, args.device)
        print(f"{name} on {backend.device.name}")
        for operation in operations:
            problems = problems_for(operation, args.max_bytes)
            for implementation in catalog.implementations_of(operation.name):
                if implementation.backend != name or implementation.name in args.skip:
                    continue
                # The name goes first, so that a checker's complaint follows its cause.
                print(f"{implementation.full_name}: {len(problems)} problems", flush=True)
                kernel = CompiledKernel(implementation(backend.device), implementation.returns)
                if faults := list(wrong_results(backend, kernel, problems)):
                    print(*(f"  {fault}" for fault in faults), sep="\n", flush=True)
                    failed += 1
                else:
                    passed += 1
    print(f"{passed} right, {failed} wrong")
    return 0 if passed and not failed else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KernelmatchError as error:
        sys.exit(str(error))
