"""Iterators, comprehensions, lists and mapped functions are loops that kernels can run."""

import numpy as np
import pytest
from iteration_cases import CASES, RESIZING, arguments
from porting_kit import needs_gpu_port
from three_ways import Traced, assert_same

import kernelmatch as km
from kernelmatch.compiler.codegen.subject import PortSubject

TRACED, SMALL, LARGE = arguments(40, 50), arguments(7, 9), arguments(67, 90)
ON_A_CPU = ("appending_some",)


@pytest.mark.parametrize("name", CASES)
def test_the_port_means_what_the_loop_does(name):
    function, levels = CASES[name]
    traced = Traced(function, **TRACED)
    assert traced.host_steps == []
    assert_same(traced.interpreted(**SMALL), traced.in_numpy(**SMALL))
    assert_same(traced.port()(**SMALL), traced.in_numpy(**SMALL))
    kernels = PortSubject(name, traced.trace).schedule.kernels
    found = [len(kernel.levels) for kernel in kernels if hasattr(kernel, "levels")]
    assert ([found[0], ...] if ... in levels else found) == levels


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_the_compiled_port_does_too(backend, name):
    needs_gpu_port(backend, unless=backend.name == "pyopencl" and name in ON_A_CPU)
    traced = Traced(CASES[name][0], **TRACED)
    assert_same(traced.port(backend)(**LARGE), traced.in_numpy(**LARGE))


@pytest.mark.parametrize("function", RESIZING)
def test_a_loop_may_change_the_length_of_an_array(function):
    traced = Traced(function, **TRACED)
    assert traced.host_steps == []
    assert_same(traced.interpreted(**SMALL), traced.in_numpy(**SMALL))
    assert_same(traced.port()(**SMALL), traced.in_numpy(**SMALL))


@pytest.mark.slow
@pytest.mark.parametrize("function", RESIZING)
def test_the_compiled_port_may_too(backend, function):
    needs_gpu_port(backend, unless=backend.name == "pyopencl" and function is RESIZING[2])
    traced = Traced(function, **TRACED)
    assert_same(traced.port(backend)(**LARGE), traced.in_numpy(**LARGE))


def test_vectorize_is_declined_where_its_first_result_would_truncate_the_rest():
    def ramp(x):
        return np.vectorize(lambda value: 0 if value < 0 else value / 2)(x) * 1.0

    traced = Traced(ramp, np.array([1.0, -2.0, 3.0, 4.0, 5.0]))
    run = traced.port()
    assert_same(run(), traced.in_numpy())
    with pytest.raises(km.Unsupported, match="first_has_widest_type"):
        run(x=np.array([-1.0, 3.0]))
