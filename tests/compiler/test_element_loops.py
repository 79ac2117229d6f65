"""Explicit loops run inside kernels, and in parallel only where that is safe."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from element_loop_cases import CASES, arguments, brightening, checking, ranking_rows
from porting_kit import needs_gpu_port, needs_port
from three_ways import Traced, assert_same

import kernelmatch as km
from kernelmatch.compiler import UnportableError, write_ports
from kernelmatch.compiler.codegen.subject import PortSubject
from kernelmatch.compiler.scheduling.steps import ControlFlow

TRACED, SMALL, LARGE = arguments(40, 50), arguments(7, 9), arguments(67, 90)
ON_A_CPU = ("scalar_reductions", "pair_forces", "private_array", "along_rows", "rows")


@pytest.mark.parametrize("name", CASES)
def test_the_port_means_what_the_loop_does(name):
    function, levels = CASES[name]
    traced = Traced(function, **TRACED)
    assert_same(traced.interpreted(**SMALL), traced.in_numpy(**SMALL))
    assert_same(traced.port()(**SMALL), traced.in_numpy(**SMALL))
    kernels = PortSubject(name, traced.trace).schedule.kernels
    assert [len(kernel.levels) for kernel in kernels if hasattr(kernel, "levels")] == levels


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_the_compiled_port_does_too(backend, name):
    needs_gpu_port(backend, unless=name in ON_A_CPU)
    traced = Traced(CASES[name][0], **TRACED)
    assert_same(traced.port(backend)(**LARGE), traced.in_numpy(**LARGE))


def test_a_kernel_takes_a_number_that_the_host_has_not_set_yet():
    def last_counter(x):
        out = np.zeros(len(x))
        for i in range(len(x)):
            total = 0.0
            for k in range(int(x[i, 0] * 5) + 1):
                total += x[i, k]
            out[i] = k + total + np.spacing(x[i]).sum()
        return out

    traced = Traced(last_counter, np.random.default_rng(0).random((40, 50)))
    assert_same(traced.port()(), traced.in_numpy())


def test_a_loop_takes_wide_indices_when_its_integers_need_them(backend):
    def far_ahead(x, offset):
        out = np.zeros(len(x))
        for i in range(len(x)):
            for k in range(offset + i, offset + i + 40):
                out[i] += x[i] * (1000 * k + i)
        return out

    needs_port(backend)
    traced = Traced(far_ahead, np.random.default_rng(0).random(50), 3)
    port = traced.port(backend)
    for offset in 5, 2**22, 2**40:
        assert_same(port(offset=offset), traced.in_numpy(offset=offset))


def test_threads_that_walk_along_rows_read_them_through_tiles():
    text = write_ports(CASES["along_rows"][0], TRACED, "rows").text
    assert {"x_tile", "n_tile"} <= {*re.findall(r"__shared__ \w+ (\w+)", text)}


def test_an_array_that_a_loop_fills_is_neither_cleared_nor_copied():
    steps = PortSubject(
        "steps", Traced(CASES["periodic_time_loop"][0], **TRACED).trace
    ).schedule.steps
    (loop,) = (step for step in steps if isinstance(step, ControlFlow))
    kinds = [type(step).__name__ for step in loop.second]
    assert kinds == ["HostStatement", "Launch", "Swap"]


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("recurrence", r"line \d+ leaves a value of level that the next iteration needs"),
        ("wavefront", r"line \d+ may write an element of cost that another iteration uses"),
        ("first_above", "each iteration decides whether there is a next"),
    ],
)
def test_a_serial_loop_is_explained(name, reason):
    (text,) = PortSubject(name, Traced(CASES[name][0], **TRACED).trace).serial_loops.values()
    assert re.fullmatch(rf"the loop at \w+\.py line \d+ runs in one thread, since {reason}", text)


@pytest.mark.parametrize(
    ("name", "value", "error", "message"),
    [
        ("x", 100, km.KernelmatchError, "AssertionError: too large"),
        ("x", -1, km.KernelmatchError, "math.sqrt is out of its domain"),
        ("x", 7, km.KernelmatchError, "ZeroDivisionError"),
        ("n", 50, km.Unsupported, "each index to be within its array, line"),
        ("n", 49, km.Unsupported, "integers of 64 bits"),
    ],
)
def test_what_python_would_not_compute_fails_the_call(backend, name, value, error, message):
    needs_port(backend)
    traced = Traced(checking, np.linspace(0, 1, 50), np.arange(50) % 5 - 2)
    run, like, bad = traced.port(backend), traced.in_numpy(), traced.arguments[name].copy()
    bad[33] = value
    with pytest.raises(error, match=message):
        run(like, **{name: bad})
    assert_same(run(), like)


def test_a_sum_that_wraps_only_if_the_pixel_wins_is_declined():
    traced = Traced(brightening, np.arange(150, dtype=np.uint8))
    assert_same(traced.port()(), traced.in_numpy())
    with pytest.raises(km.Unsupported, match="a Python int or a uint8"):
        traced.port()(pixels=np.arange(160, dtype=np.uint8))


def test_a_loop_over_rows_that_stays_with_the_host_is_explained():
    (text,) = PortSubject("mine", Traced(ranking_rows, **TRACED).trace).serial_loops.values()
    assert text.endswith("from the host, step by step, since it has np.argsort in it")


def test_a_long_loop_of_host_steps_is_refused():
    def each_alone(x):
        out = np.empty(len(x))
        for i in range(len(x)):
            out[i] = np.spacing(x[i]) + 1
        return out

    with pytest.raises(
        UnportableError, match=r"single elements with np.spacing in it, \w+.py line"
    ):
        write_ports(each_alone, {"x": np.ones(50_000)}, "mine")


@pytest.mark.slow
def test_oclgrind_finds_no_race_or_stray_access(tmp_path):
    if not shutil.which("oclgrind"):
        pytest.skip("oclgrind is not on PATH (apt install oclgrind)")
    names, log = (
        ["histogram", "private_array", "symmetric_distances", "unwarp", "along_rows"],
        tmp_path / "log",
    )
    driver = sys.executable, Path(__file__).with_name("run_ports.py"), "--device", "oclgrind"
    checker = "oclgrind", "--data-races", "--log", log, "--local-mem-size", "49152"
    done = subprocess.run([*checker, *driver, "pyopencl", *names], capture_output=True, text=True)
    assert done.stdout.count("is right on Oclgrind") == len(names), done.stderr
    assert log.read_text() == ""
