"""The property: NumPy, the IR's interpreter and a port agree on any program.

For a long run, set KERNELMATCH_RANDOM_PROGRAMS to their number, and KERNELMATCH_COMPILE_ALL=1.
"""

import os

import pytest
from porting_kit import module_of, needs_gpu_port
from random_element_loops import loops_source
from random_programs import program_arguments, program_source
from three_ways import Traced, assert_same

SEEDS = range(int(os.environ.get("KERNELMATCH_RANDOM_PROGRAMS", "8")))


def _check(source_of, seed, backend):
    traced = Traced(module_of(source_of(seed)).program, **program_arguments(seed, 40, 33))
    run = traced.port(backend)
    for steps in range(4):
        arguments = program_arguments(seed, steps)
        if any("gain" in condition for condition in traced.trace.recording.guards.conditions):
            arguments["gain"] = traced.arguments["gain"]  # It decides a branch, as a port insists.
        wanted = traced.in_numpy(**arguments)
        assert_same(traced.interpreted(**arguments), wanted)
        assert_same(run(wanted, **arguments), wanted)


@pytest.mark.parametrize("source_of", [program_source, loops_source])
@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=() if seed in (2, 3) else pytest.mark.slow) for seed in SEEDS]
)
def test_the_interpreter_and_the_port_agree_with_numpy(source_of, seed):
    _check(source_of, seed, None)


@pytest.mark.slow
@pytest.mark.parametrize("source_of", [program_source, loops_source])
@pytest.mark.parametrize("seed", SEEDS)
def test_the_compiled_port_does_too(backend, source_of, seed):
    needs_gpu_port(backend, unless=backend.name == "pyopencl" and seed < 1)
    _check(source_of, seed, backend)
