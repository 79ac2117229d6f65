"""The CUDA ports compile and are launched legally. No GPU takes part, so none of them runs."""

import math
import re
from pathlib import Path

import numpy as np
import pytest
from ported_functions import CASES
from porting_kit import arguments_of, module_of, ports_of
from random_expressions import PARAMETERS, expressions, source_of, special_inputs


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

    def run(function, arrays, **parameters):
        arguments = arguments_of(function, *arrays, **parameters)
        with np.errstate(all="ignore"):
            wanted = function(*map(np.copy, arrays), **parameters)
        if isinstance(wanted, tuple):
            out = [tuple(fake.to_device(np.asarray(result)) for result in wanted)]
        else:
            out = [] if wanted is None else [fake.to_device(np.asarray(wanted))]
        kernel = ports_of(function, **arguments)[request.param](cuda_dry_run.H100.device)
        kernel(*out, *map(fake.to_device, arrays), **dict([*arguments.items()][len(arrays) :]))
        assert session.launches
        return "".join(compiled)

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
