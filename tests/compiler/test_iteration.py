"""Iterators, comprehensions, lists and mapped functions are loops that kernels can run."""

import numpy as np
import pytest
from iteration_cases import (
    CALLING,
    CASES,
    RESIZING,
    arguments,
    first_near_the_top,
    starting_from_none,
    with_library_objects,
)
from porting_kit import needs_gpu_port
from scipy import sparse, spatial
from three_ways import Traced, assert_same

import kernelmatch as km
from kernelmatch.compiler import UnportableError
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


@pytest.mark.parametrize("function", [*RESIZING, *CALLING])
@pytest.mark.slow
def test_changing_lengths_and_calls_on_sequences_stay_on_the_device(function):
    traced = Traced(function, **TRACED)
    assert traced.host_steps == []
    assert_same(traced.interpreted(**SMALL), traced.in_numpy(**SMALL))
    assert_same(traced.port()(**SMALL), traced.in_numpy(**SMALL))


@pytest.mark.slow
@pytest.mark.parametrize("function", [*RESIZING, *CALLING])
def test_they_do_in_the_compiled_port(backend, function):
    needs_gpu_port(backend, unless=backend.name == "pyopencl" and function is RESIZING[2])
    traced = Traced(function, **TRACED)
    assert_same(traced.port(backend)(**LARGE), traced.in_numpy(**LARGE))


@pytest.mark.slow
def test_each_use_of_a_librarys_object_is_a_host_step(backend):
    needs_gpu_port(backend, unless=backend.name == "pyopencl")
    traced = Traced(with_library_objects, **TRACED)
    assert {"dia_matrix.tolil", "cKDTree.query", "interp1d"} <= {*traced.host_steps}
    assert_same(traced.port(backend)(**SMALL), traced.in_numpy(**SMALL))


def _moving_the_points_of_a_tree(x):
    tree = spatial.cKDTree(x)
    x += 1
    return tree.query(x)[0]


def _writing_to_a_matrixs_data(x):
    matrix = sparse.csr_matrix(x)
    matrix.data[:] = 2
    return matrix @ x[0] + 1


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (_moving_the_points_of_a_tree, "may share its memory"),
        (_writing_to_a_matrixs_data, "writing to an array of a csr_matrix"),
    ],
)
def test_a_write_that_may_reach_an_object_is_refused(function, cause):
    with pytest.raises(UnportableError, match=cause):
        Traced(function, TRACED["x"])


def test_a_variable_that_is_still_none_is_told_apart_or_declined():
    traced, x = Traced(starting_from_none, **TRACED), SMALL["x"]
    run = traced.port()
    assert_same(run(**SMALL | {"x": x * 9}), traced.in_numpy(**SMALL | {"x": x * 9}))
    with pytest.raises(km.Unsupported, match="has_best"):
        run(traced.in_numpy(**SMALL), **SMALL | {"x": x * np.nan})


def test_a_call_that_would_return_none_is_declined():
    traced = Traced(first_near_the_top, **TRACED)
    with pytest.raises(km.Unsupported, match="the port needs"):
        traced.port()(traced.in_numpy(), x=-TRACED["x"])


def test_a_host_step_may_follow_a_write_at_a_computed_position():
    def marked(x, n):
        marks = np.zeros(len(n))
        for k in n:
            marks[99 * int(k // 9)] += x[0, 0]
        return np.spacing(marks) + 1

    traced = Traced(marked, **TRACED)
    assert_same(traced.port()(**SMALL), traced.in_numpy(**SMALL))


def test_vectorize_is_declined_where_its_first_result_would_truncate_the_rest():
    def ramp(x):
        return np.vectorize(lambda value: 0 if value < 0 else value / 2)(x) * 1.0

    traced = Traced(ramp, np.array([1.0, -2.0, 3.0, 4.0, 5.0]))
    run = traced.port()
    assert_same(run(), traced.in_numpy())
    with pytest.raises(km.Unsupported, match="first_has_widest_type"):
        run(x=np.array([-1.0, 3.0]))


def test_a_host_loop_may_append_numbers_in_a_branch():
    def every_third_total(x, n):
        totals = []
        for step in range(len(n)):
            x = np.roll(x, 1, axis=0) * 0.5 + x.mean()
            if step % 3 == 0:
                totals.append(x[0, 0])
        return np.array(totals)

    traced = Traced(every_third_total, **TRACED)
    assert_same(traced.port()(**SMALL), traced.in_numpy(**SMALL))
