"""Loops and branches are kept as such, and mean what they mean in Python for any step count."""

import re

import numpy as np
import pytest
import python_idiom_cases
from control_flow_cases import CASES, blurred, printing_and_checking
from porting_kit import needs_gpu_port
from three_ways import Traced, assert_same

import kernelmatch as km
from kernelmatch.compiler import write_ports

U, OTHER = np.random.default_rng(0).random((9, 12)), np.random.default_rng(1).random((13, 7))
CALLS = [{"steps": steps} for steps in (0, 1, 2, 3, 6)] + [{"steps": 11, "u": OTHER}]
IN_OPENCL = ("swapping_buffers", "appending_to_lists", "transforming")


@pytest.mark.parametrize("name", CASES)
def test_the_trace_and_the_port_mean_what_the_function_does(name):
    function, host_steps = CASES[name]
    traced = Traced(function, U, 50)
    assert traced.host_steps == host_steps
    assert not traced.trace.recording.known.fixed
    run = traced.port()
    for call in CALLS:
        assert_same(traced.interpreted(**call), traced.in_numpy(**call))
        assert_same(run(**call), traced.in_numpy(**call))


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_the_compiled_port_does_too(backend, name):
    needs_gpu_port(backend, unless=backend.name == "pyopencl" and name in IN_OPENCL)
    traced = Traced(CASES[name][0], U, 50)
    run = traced.port(backend)
    for call in CALLS:
        assert_same(run(**call), traced.in_numpy(**call))


def test_a_trace_leaves_the_users_state_as_it_was():
    module = python_idiom_cases
    module.keeping_state_outside(U, 3)
    Traced(module.keeping_state_outside, U, 50)
    state = module.Counted.calls, module.clock, module.tick.calls, module.TOTALS["steps"]
    assert [*map(repr, state)] == ["3", "2.5", "6", "3"]


def test_the_source_does_not_depend_on_the_step_count():
    texts = {
        write_ports(CASES["nested_loops"][0], {"u": U, "steps": n}, "mine").text for n in (1, 9999)
    }
    (text,) = texts
    assert len(re.findall(r"for step\w* in range\((steps|20)\):", text)) == 2 * 5


def test_the_parameters_that_end_a_loop_are_found():
    def relax(u, limit, sweeps, lag, tolerance):
        count = 0
        while count < limit and u.max() > tolerance:
            for _ in range(sweeps):
                u = np.roll(blurred(u), lag)
            count += 1
        return u

    arguments = {"u": U, "limit": 9, "sweeps": 3, "lag": 2, "tolerance": 0.1}
    assert write_ports(relax, arguments, "mine").step_counts == ("limit", "sweeps", "tolerance")


@pytest.mark.parametrize("backend", ["pyopencl"], indirect=True)
def test_checks_fire_and_nothing_is_printed(backend, capsys):
    traced = Traced(printing_and_checking, U, 5)
    run, like = traced.port(backend), traced.in_numpy()
    with pytest.raises(
        km.KernelmatchError, match=r"AssertionError: bad input .*cases\.py line \d+"
    ):
        run(like, u=U * np.nan)
    with pytest.raises(km.KernelmatchError, match="FloatingPointError: blew up at step"):
        run(like, u=np.where(np.arange(12) % 3 == 0, 1.7e308, -1.7e308) * np.sign(U - 0.5))
    assert capsys.readouterr().out == ""


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["pyopencl"], indirect=True)
def test_a_result_that_is_the_argument_after_an_even_count_passes_the_verifier(backend):
    def make(n, steps=6):
        return np.random.default_rng(0).random((n, n)), steps

    options = {"inputs": make, "sizes": 16, "vary": {"steps": [6, 7]}}
    run = km.verify(CASES["swapping_buffers"][0], implementations="pyopencl/ported", **options)
    assert [(case.status, case.reason) for case in run.cases] == [("ok", "")] * 2


def standard_map(x, p, end=100.0):
    t = 0.0
    while t < end:
        p = p + 3 * np.sin(x)
        x = 3 * np.sin(x + p)
        t += 1.0
    return x


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["pyopencl"], indirect=True)
def test_a_right_port_of_a_chaotic_loop_up_to_an_end_time_passes_the_verifier(backend):
    inputs = tuple(np.random.default_rng(0).random((2, 300)))
    (case,) = km.verify(standard_map, inputs=inputs, implementations="pyopencl/ported").cases
    assert (case.status, case.reason) == ("ok", "")
