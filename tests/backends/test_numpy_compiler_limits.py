"""Where a library would differ from NumPy in silence, or compile without end."""

import re
from types import ModuleType

import numpy as np
import pytest
from backend_names import opened

from kernelmatch.backends.abilities.numpy_compiler import RefusedError
from kernelmatch.backends.jax_backend import trace_checks
from kernelmatch.core.tracebacks import describe_error

pytestmark = pytest.mark.slow

DOUBLE = np.dtype(np.float64)
GRID = np.arange(12.0).reshape(3, 4)


def result_of(backend, kernel, *arrays, **parameters):
    returned = backend.bind_arguments(kernel, [*map(backend.to_device, arrays)], parameters)()
    return backend.to_host(returned)


def counted_loop(x):
    total = np.zeros_like(x)
    for i in range(1, len(x)):
        total[i] = total[i - 1] + x[i]
    return total


def halved(x, steps):
    while steps:
        x, steps = x / 2, steps - 1
    return x


@pytest.mark.parametrize(("name", "compiler"), [("jax", "JAX"), ("torch", "torch.compile")])
def test_a_long_loop_is_refused_at_the_users_line_and_a_short_one_runs(name, compiler, monkeypatch):
    monkeypatch.setattr(trace_checks, "MAX_OPERATIONS", 300)  # Tracing 10,000 takes seconds.
    backend, message = opened(name), f"{compiler} unrolls Python loops"
    with pytest.raises(RefusedError, match=message) as caught:
        result_of(backend, backend.numpy_compiler.compile(counted_loop, [DOUBLE]), np.ones(20_000))
    summary, detail = describe_error(caught.value)
    assert re.search(r"\(test_numpy_compiler_limits.py, line \d+\)$", summary)
    assert re.search(r"in range\(1, len\(x\)\):|\] \+ x\[i\]", detail)
    kernel = backend.numpy_compiler.compile(lambda x, steps: halved(x, steps), [DOUBLE])
    np.testing.assert_array_equal(result_of(backend, kernel, GRID, steps=2), GRID / 4)
    with pytest.raises(RefusedError, match=message):
        result_of(backend, kernel, GRID, steps=20_000)


def marked(grid, index):
    copy = grid.copy()
    copy[:, index] = -1
    return copy


def looked_up(grid, index):
    return grid[0][index]


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("numba-cpu", looked_up),
        ("jax", looked_up),
        ("jax", marked),
        ("jax", lambda grid, index: grid[None, ..., index]),
        ("jax", lambda grid, index: np.take(grid, index, axis=1)),
        ("jax", lambda grid, index: grid[1].take(index)),
        ("jax", lambda grid, index: np.take_along_axis(grid, index[None], 1)),
    ],
)
def test_an_index_out_of_bounds_is_an_error_as_in_numpy(name, function):
    backend = opened(name)
    kernel, inside = backend.numpy_compiler.compile(function, [DOUBLE]), np.array([3, -4])
    np.testing.assert_array_equal(result_of(backend, kernel, GRID, inside), function(GRID, inside))
    for outside in ([4, 0], [0, -5]):
        with pytest.raises((IndexError, RefusedError), match="out of bounds"):
            result_of(backend, kernel, GRID, np.array(outside))


def test_jax_checks_a_row_number_but_lets_take_clip():
    backend = opened("jax")
    kernel = backend.numpy_compiler.compile(lambda grid, row: grid[row], [DOUBLE])
    np.testing.assert_array_equal(result_of(backend, kernel, GRID, row=2), GRID[2])
    with pytest.raises(IndexError, match="out of bounds"):
        result_of(backend, kernel, GRID, row=3)
    with pytest.raises(IndexError, match="out of bounds"):
        result_of(backend, backend.numpy_compiler.compile(lambda grid: grid[3], [DOUBLE]), GRID)
    clipping = backend.numpy_compiler.compile(
        lambda grid, index: np.take(grid, index, mode="clip"), [DOUBLE]
    )
    assert result_of(backend, clipping, GRID, np.array([99])) == [11]


@pytest.mark.parametrize("name", ["numba-cpu", "cupy", "torch", "jax"])
def test_a_library_that_flushes_subnormals_says_so(name):
    backend, x = opened(name), np.full(64, 1e-40, np.float32)
    got = result_of(backend, backend.numpy_compiler.compile(lambda x: np.log(x), [x.dtype]), x)
    assert np.allclose(got, np.log(x)) or backend.flushes_subnormals


SCRIPT = """
GAIN, TABLE = 2.0, np.ones(4)
def helper(x): return x + 1
def function(x): return helper(x) * GAIN + TABLE + settings.OFFSET
"""


@pytest.mark.parametrize("name", ["numba-cpu", "cupy", "torch", "jax"])
def test_a_function_compiled_again_reads_todays_values(name):
    """Numba's code comes through the disk cache, as in `apply`."""
    backend, settings = opened(name), ModuleType("settings")
    vars(settings).update(__file__="settings.py", OFFSET=0.0)
    exec(SCRIPT, script := {"__name__": "__main__", "np": np, "settings": settings})
    function = script["function"]

    def compile_again():
        serial = bool(backend.serial_name)  # This compiles much sooner.
        return backend.code_cache.wrap(
            backend.numpy_compiler.compile(function, [DOUBLE], serial=serial)
        )

    edits = "GAIN = 3.0", "TABLE[1] = 7", "settings.OFFSET = 0.5", "def helper(x): return x - 1"
    for edit in ("", *edits):
        exec(edit, script)
        kernel, wanted = compile_again(), function(GRID)
        np.testing.assert_array_equal(result_of(backend, kernel, GRID), wanted, err_msg=edit)
    kernel = compile_again()
    script["TABLE"][:] = -1  # Before it has compiled.
    np.testing.assert_array_equal(result_of(backend, kernel, GRID), wanted)
