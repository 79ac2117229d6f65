"""The CUDA ports compile and are launched legally. No GPU takes part, so none of them runs."""

import math
import re
from pathlib import Path
from types import SimpleNamespace

import control_flow_cases
import element_loop_cases
import numpy as np
import numpy_calls
import pytest
from ported_functions import CASES
from porting_kit import COMPILES_ALL, PROGRAMS, module_of
from random_expressions import PARAMETERS, expressions, source_of, special_inputs
from three_ways import Traced


def _without_graphs(launch, *details):
    queue = SimpleNamespace(launch=launch, flush=lambda: None, end_iteration=lambda: None)
    return SimpleNamespace(queue=lambda: queue)


@pytest.fixture(params=["pycuda", "cupy", "numba-cuda"])
def dry_run(request, monkeypatch):
    """Gives the PTX of each module that a function's port compiles."""
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "kernels")
    import cuda_dry_run

    compiled = []

    class Session(cuda_dry_run.Session):
        def load(self, ptx, source, asks_for_double):
            compiled.append(ptx)
            return super().load(ptx, source, asks_for_double=True)

    # nvcc is slow to start, and NVRTC takes the same language.
    monkeypatch.setattr("cuda_compilers.nvcc_ptx", cuda_dry_run.nvrtc_ptx)
    fake, session = cuda_dry_run.FAKES[request.param], Session(cuda_dry_run.H100)
    fake.install(session, monkeypatch)
    library = SimpleNamespace(call=lambda *args, **options: None)  # The fakes have no memory.
    monkeypatch.setattr("kernelmatch.library_routines", lambda *args, **options: library)
    monkeypatch.setattr("kernelmatch.CudaGraphs", _without_graphs)

    def run(function, arrays, **parameters):
        traced = Traced(function, *arrays, **parameters)
        arguments = traced.arguments.items()
        inputs = [fake.to_device(a) for _, a in arguments if isinstance(a, np.ndarray)]
        numbers = {name: value for name, value in arguments if not isinstance(value, np.ndarray)}
        out = traced.out_argument([*map(fake.to_device, traced.in_numpy()[0])])
        kernel = traced.builder(request.param)(cuda_dry_run.H100.device)
        for name, cell in zip(kernel.__code__.co_freevars, kernel.__closure__, strict=True):
            if name == "raise_fault":  # No kernel runs, so nothing clears the status.
                cell.cell_contents = lambda code: None
        kernel(*out, *inputs, **numbers)
        assert session.launches
        return "".join(compiled)

    run.backend = request.param
    return run


@pytest.mark.slow
@pytest.mark.parametrize("name", ["stretch", "mean3x3", "rms", "diffuse", "balance", "frames"])
def test_it_compiles_with_no_float64_or_local_memory(dry_run, name):
    function, inputs, _ = CASES[name]
    size = (5, 23, 29) if name == "frames" else (23, 29)
    ptx = dry_run(function, inputs(size, np.random.default_rng(0)))
    assert not re.findall(r"\.f64|\.local|atom\.", ptx)


def test_no_arithmetic_flushes_subnormal_numbers(dry_run):
    def scaled(x):
        return np.where(x > 0, x * x + x, np.sqrt(x) / x), x.max()

    ptx = dry_run(scaled, [np.ones((23, 29), np.float32)])
    assert "mul.rn.f32" in ptx
    assert ".ftz" not in ptx


@pytest.mark.slow
def test_checks_on_the_host_compile(dry_run):
    def spread(x):
        return x / math.sqrt(x[x > 0].min())

    dry_run(spread, [np.ones((23, 29), np.float32)])


@pytest.mark.slow
def test_random_expressions_compile(dry_run):
    function = module_of(source_of(expressions(0, 30))).mixed
    dry_run(function, [*special_inputs(9, 0).values()], **PARAMETERS)


@pytest.mark.slow
@pytest.mark.parametrize("name", PROGRAMS.FULL)
def test_a_whole_program_compiles(dry_run, name):
    if name == "kmeans":
        pytest.skip("no kernel runs, so it would find its counts to be of another length")
    is_usual = name in ("poisson", "nbody", "mandelbrot", "split_step")
    if not (COMPILES_ALL or (is_usual and dry_run.backend != "pycuda")):
        pytest.skip("set KERNELMATCH_COMPILE_ALL=1 to compile every program in every library")
    dry_run(getattr(PROGRAMS, name), PROGRAMS.EXAMPLES[name](np.random.default_rng(0), 40))


@pytest.mark.slow
@pytest.mark.skipif(not COMPILES_ALL, reason="it takes minutes; set KERNELMATCH_COMPILE_ALL=1")
def test_every_call_and_every_kind_of_control_flow_compiles(dry_run):
    for calls in numpy_calls.FAMILIES.values():
        function = module_of(numpy_calls.source_of(calls)).calls
        dry_run(function, [], **numpy_calls.arguments(8, 11))
    for name, (function, _) in control_flow_cases.CASES.items():
        # No kernel runs, so these would find their results to be of another length.
        if name not in ("appending_to_lists", "printing_and_checking"):
            dry_run(function, [np.random.default_rng(0).random((9, 12)), 6])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["histogram", "pair_forces", "scalar_reductions", "along_rows"])
def test_a_loop_with_atomics_reductions_or_tiles_compiles(dry_run, name):
    ptx = dry_run(element_loop_cases.CASES[name][0], element_loop_cases.arguments(40, 50).values())
    assert bool(re.search(r"(atom|red)\.\S*add", ptx)) == (name in ("histogram", "pair_forces"))
