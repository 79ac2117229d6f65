"""Habits of everyday Python and SciPy code that a port follows without a host step."""

import cmath
import math
from functools import lru_cache, singledispatch

import numba
import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import spsolve
from three_ways import Traced, assert_same

import kernelmatch as km
from kernelmatch.compiler import UnportableError

GRAPH = sparse.random(7, 7, 0.3, "csc", random_state=0)


def arguments(height, width):
    rng = np.random.default_rng(width)
    return {"x": rng.random((height, width)), "n": rng.integers(-4, 5, height)}


def with_cmath(x, n):
    out = np.zeros(len(x), complex)
    for i in range(len(x)):
        z = cmath.rect(x[i, 0], i / 3)
        size, angle = cmath.polar(z + 1)
        out[i] = z.conjugate() + cmath.sin(z) * size + cmath.log(z + 3, 2) + angle
    return out


def with_methods_of_numbers(x, n):
    for i in range(len(x)):
        x[i] += np.exp(i / 9).astype(int) + np.sqrt(i).clip(1, 2) + (i / 2).is_integer()
        x[i, 0] = math.dist(x[i, :2], (1, i)) * math.prod(x[i, 1:3])
    return x


def with_lengths_in_an_array(x, n):
    message = f"expected {len(x)} rows"
    assert len(n) == len(x), message
    shape = np.array(x.shape)
    framed = np.zeros(shape + 2)
    framed[1:-1, 1:-1] = x
    framed[tuple(shape // 2)] = len(x.flat)
    return framed[2:, 1:-1] + x


def with_a_length_from_data(x, n):
    return np.ones(np.sum(n < 9)) * x[:, 0] + np.full_like(n, 2.5)


def holding_a_float_or_an_int(x, n):
    best = -np.inf
    for k in n:
        if k > best:
            best = k
    return x * best


def comparing_with_none(x, n):
    product = None
    for column in range(3):
        product = x[0, column] if product == None else product * x[0, column]  # noqa: E711
    return np.where(x != None, x * product, 0)  # noqa: E711


def slicing_at_either_sign(x, n):
    for i in range(len(x)):
        x[i, n[i] :] += x[i, : n[i]].sum() + x[i, n[i] : n[0]].sum()
    return x, np.arange(n.max() - n.min() + 1.0)[:-2]


@lru_cache
def __falloff(distance):
    return 1 / (1 + distance * distance)


def with_a_cached_private_helper(x, n):
    for i in range(len(x)):
        x[i] *= __falloff(i)
    return x


def solving_small_systems(x, n):
    out = np.zeros((len(x), 2))
    for i in range(len(x)):
        matrix = x[i, :4].reshape(2, 2)
        if abs(np.linalg.det(matrix)) > 0.1:
            out[i] = np.linalg.solve(matrix, x[i, 1:3])
    return out


def with_computed_steps(x, n):
    for k in range(1, len(x)):
        every = x[1::k, :: n[k] + 5]
        every += x[::k, 0].sum() / 99
        every[0, -1] = k
    return x


def looking_up_a_dict(x, n):
    gains = {k: k / 3 for k in range(-4, 5)}
    for i in range(len(x)):
        x[i] *= gains[n[i]] + gains.get(int(n[i]) * 2, 9.0)
    return x


@numba.njit(["f4(f4)", "f8(f8)"])
def _third(number):
    return number / 3


def with_several_signatures(x, n):
    return x + _third(x[0, 0]) + _third(np.float32(x[0, 1]))


@singledispatch
def by_type(x, n):
    return x


@by_type.register(np.ndarray)
def _(x, n):
    return x * 2


def in_a_deep_nest(x, n):
    out = np.zeros_like(x)
    for i in range(len(x)):
        for j in range(x.shape[1]):
            for a in range(i % 2 + 1):
                for b in range(j % 2 + 1):
                    for c in range(a + b + 1):
                        if x[i - a, j - b] > 0.9:
                            break
                        out[i, j] += x[i - a, j - b] * c
    return out


@pytest.mark.parametrize(
    "function",
    [
        with_cmath,
        with_methods_of_numbers,
        with_lengths_in_an_array,
        with_a_length_from_data,
        holding_a_float_or_an_int,
        comparing_with_none,
        slicing_at_either_sign,
        with_a_cached_private_helper,
        solving_small_systems,
        with_computed_steps,
        looking_up_a_dict,
        with_several_signatures,
        lambda x, n: by_type(x, n),
        in_a_deep_nest,
    ],
)
def test_the_port_means_what_the_function_does(function):
    traced, other = Traced(function, **arguments(40, 50)), arguments(7, 9)
    assert traced.host_steps == []
    assert_same(traced.port()(**other), traced.in_numpy(**other))


def test_a_branch_that_sets_a_rank_is_followed_as_the_examples_take_it():
    def spacing(x):
        gaps = np.diff(x)
        if gaps.var() < 1e-9:
            gaps = gaps[0]
        return gaps * 2

    traced = Traced(spacing, np.arange(9.0))
    run = traced.port()
    assert_same(run(x=np.arange(5.0) * 3), traced.in_numpy(x=np.arange(5.0) * 3))
    with pytest.raises(km.Unsupported, match="the side of this branch that its examples take"):
        run(traced.in_numpy(), x=np.arange(9.0) ** 2)


def test_a_small_singular_system_raises():
    traced = Traced(lambda x: np.linalg.inv(x), np.eye(2))
    with pytest.raises(km.KernelmatchError, match="LinAlgError: Singular matrix"):
        traced.port()(traced.in_numpy(), x=np.ones((2, 2)))


def test_short_loops_that_are_long_together_stay_loops():
    def smear(x):
        for a in range(30):
            for b in range(30):
                x = np.sin(x) * a + b
        return x

    assert not Traced(smear, np.ones(9)).trace.recording.known.unrolls_short_loops


def test_a_product_with_a_sparse_matrix_is_a_kernel():
    def spread(x):
        return GRAPH @ x, GRAPH.dot(x[:, 0]) + x[:, 1] @ GRAPH + GRAPH * x[:, 2]

    traced = Traced(spread, arguments(7, 9)["x"])
    assert traced.host_steps == []
    assert_same(traced.port()(), traced.in_numpy())


def test_a_sparse_matrix_reaches_a_host_step_and_is_not_changed_in_a_loop():
    system = (GRAPH + 3 * sparse.identity(7)).tocsc()
    traced = Traced(lambda x: spsolve(system, x + 1) * 2, np.arange(7.0))
    assert_same(traced.interpreted(), traced.in_numpy())

    def decay(x):
        matrix = GRAPH.copy()
        while x.max() > 1:
            matrix *= 0.5
            x = matrix @ x
        return x

    with pytest.raises(UnportableError, match="changing a sparse matrix in a loop"):
        Traced(decay, np.arange(7.0))
