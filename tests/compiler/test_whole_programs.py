"""The programs of the benchmarks are ported as they are, and give NumPy's results."""

import numpy as np
import pytest
from porting_kit import PROGRAMS, needs_gpu_port
from three_ways import Traced, assert_same

from kernelmatch.compiler import write_ports
from kernelmatch.compiler.codegen.subject import PortSubject
from kernelmatch.compiler.scheduling.steps import ControlFlow, Launch

SIMULATIONS = ("heat", "gray_scott", "lattice_boltzmann", "poisson", "nbody", "mandelbrot")


def traced(name, size=41):
    return Traced(getattr(PROGRAMS, name), *PROGRAMS.EXAMPLES[name](np.random.default_rng(0), size))


def at_another_size(name, size=70):
    return traced(name, size).arguments


@pytest.mark.parametrize("name", PROGRAMS.FULL)
def test_the_trace_gives_numpys_results_at_another_size(name):
    # The interpreter takes about a millisecond for each step of a loop over elements.
    program, other = traced(name), at_another_size(name, 70 if name in SIMULATIONS else 12)
    assert program.host_steps == []
    assert_same(program.interpreted(**other), program.in_numpy(**other))


@pytest.mark.slow
@pytest.mark.parametrize("name", PROGRAMS.FULL)
def test_the_port_gives_numpys_results_at_another_size(backend, name):
    needs_gpu_port(backend, unless=name in SIMULATIONS or backend.name == "numba-cpu")
    program, other = traced(name), at_another_size(name)
    assert_same(program.port(backend)(**other), program.in_numpy(**other))


@pytest.mark.parametrize(
    ("name", "launches"),
    [("heat", 1), ("gray_scott", 1), ("lattice_boltzmann", 1), ("poisson", 1), ("nbody", 2)],
)
def test_a_step_is_fused_and_copies_nothing(name, launches):
    steps = PortSubject(name, traced(name).trace).schedule.steps
    (loop,) = (step for step in steps if isinstance(step, ControlFlow))
    assert [type(step).__name__ for step in loop.second] == [*["Launch"] * launches, "Swap"]


def test_a_loop_over_independent_elements_runs_inside_one_kernel():
    (step,) = PortSubject("mandelbrot", traced("mandelbrot").trace).schedule.steps
    assert isinstance(step, Launch)


@pytest.mark.parametrize("name", SIMULATIONS)
def test_a_port_is_short_and_has_the_users_lines(name):
    program = traced(name)
    text = write_ports(program.function, program.arguments, name).text
    assert max(len(port.splitlines()) for port in text.split("@km.implementation")) < 300
    assert "From programs.py, line" in text
