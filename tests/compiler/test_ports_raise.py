"""Where the function raises, so does its port, on every call."""

import math

import numpy as np
import pytest
from porting_kit import arguments_of, call, module_of, needs_port, ports_of
from three_ways import Traced

import kernelmatch as km
from kernelmatch.compiler import UnportableError, write_ports

X = np.linspace(0.25, 0.75, 30).reshape(5, 6)
COUNTS = np.arange(30, dtype=np.int8).reshape(5, 6)


def _stored(counts, value, key=0):
    result = counts.copy()
    result[key] = value
    return result


def _extremes(x):
    x[x < 0.3].max()  # Its result is not used.
    return (x - x[x > 0.5].min(),)


def _python_floats(x):
    least, most = float(x.min()), float(x.max())
    return (x * (1 / (most - least) + math.log(most) + (least + 1) ** 0.5 + math.exp(most)),)


def _stores(x):
    counts = (x > 0.5).astype(np.int8)
    return _stored(counts, x.max()), counts + np.uint8(float(x.min()))


@pytest.mark.parametrize(
    ("function", "bad_inputs"),
    [
        (_extremes, [X / 10, X + 1, X * np.nan]),
        (_python_floats, [X * 0 + 1, -X, X * 1e4, X * 10 - 5]),
        (_stores, [X * np.nan, X * 200, X - 5]),
    ],
)
def test_values_that_the_function_rejects(backend, function, bad_inputs):
    needs_port(backend)
    kernel = ports_of(function, X)[backend.name](backend.device)
    out = tuple(backend.empty(result.shape, result.dtype) for result in function(X))
    for bad in bad_inputs:
        for got, wanted in zip(*call(backend, kernel, function, X), strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-12)
        with pytest.raises(km.KernelmatchError, match=_cause(function, bad)):
            kernel(out, backend.to_device(bad))


def _cause(function, *arguments):
    """The name of the function's own error. A port has no complex result, so it raises instead."""
    try:
        with np.errstate(all="ignore"):
            (result,) = function(*arguments)
    except (ArithmeticError, ValueError) as error:
        return type(error).__name__
    assert np.iscomplexobj(result)
    return "ValueError"


def _unused_ratio(x, p):
    _ = 1 / p
    return x + p


@pytest.mark.parametrize(
    ("function", "array", "good", "bad", "cause"),
    [
        (lambda x, p: x * (1 / p), X, 2.0, 0.0, "ZeroDivisionError"),
        (_unused_ratio, X, 2.0, 0.0, "ZeroDivisionError"),
        (lambda x, p: x * math.sqrt(p), X, 2.0, -1.0, "ValueError"),
        (lambda x, p: x * math.exp(p), X, 2.0, 1e3, "OverflowError"),
        (lambda x, p: x * int(p), X, 2.0, math.nan, "NaN to integer"),
        (_stored, COUNTS, 2.0, math.nan, "NaN to integer"),
        (_stored, COUNTS, np.int64(2), np.int64(300), "OverflowError"),
        (lambda x, p: x + p, COUNTS, 2, 300, "p <= 127"),
        (lambda x, p: x**p, COUNTS, 2, -1, "p=2"),
    ],
)
def test_parameters_that_the_function_rejects(function, array, good, bad, cause):
    arguments = dict([*arguments_of(function, array, good).items()][:2])
    check = module_of(write_ports(function, arguments, "mine").text).mine_numbers
    check(out := function(array, good), array, good)
    with pytest.raises((ArithmeticError, ValueError)):
        function(array, bad)
    with pytest.raises(km.KernelmatchError, match=cause):
        check(out, array, bad)


def test_a_parameter_that_python_arithmetic_on_a_result_rejects():
    traced = Traced(lambda x, p: x * (float(x.sum()) % p), X, 2.0)
    with pytest.raises(km.KernelmatchError, match="ZeroDivisionError"):
        traced.port()(traced.in_numpy(), p=0.0)


def test_the_minimum_of_a_slice_needs_an_element_in_it():
    check = module_of(write_ports(lambda x: x[2:-2].min(), {"x": X}, "mine").text).mine_numbers
    check(np.empty(()), X)
    with pytest.raises(km.KernelmatchError, match="height >= 5"):
        check(np.empty(()), X[:4])


def test_an_error_that_the_function_caught_holds_for_that_value_alone():
    def scaled(x, width):
        try:
            return x * (1 / width)
        except ZeroDivisionError:
            return x * 1.0

    check = module_of(write_ports(scaled, {"x": X, "width": 0.0}, "mine").text).mine_numbers
    check(X, X, 0.0)
    with pytest.raises(km.Unsupported, match=r"width=0\.0"):
        check(X, X, 2.0)


def test_a_function_that_asks_numpy_to_raise_has_no_port():
    def strict(x):
        with np.errstate(divide="raise"):
            return 1 / x

    with pytest.raises(UnportableError, match="errstate that raises"):
        write_ports(strict, {"x": X}, "mine")


def least_bright(x):
    return x[x > 0.5].min()


def test_apply_names_the_cause_after_a_good_call(backend):
    needs_port(backend)
    x = np.random.default_rng(0).random((64, 64), np.float32)
    chosen = {"backend": backend.name, "implementation": "ported"}
    for _ in range(2):
        assert km.apply(least_bright, x, **chosen) == least_bright(x)
        with pytest.raises(km.KernelmatchError, match="zero-size array"):
            km.apply(least_bright, x / 10, **chosen)
