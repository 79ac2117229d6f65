"""A module's function stands in for the original, or raises."""

import ast
import inspect
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import module_cases as cases
import numpy as np
import pytest
from module_cases import CASES, Rod, noise
from module_kit import (
    assert_same_outcome,
    file_of,
    module_for,
    ported,
    variants_of,
    without_a_device,
)

from kernelmatch import KernelmatchError
from kernelmatch.core.libraries import PORTED_BACKENDS

IMPORTS = {"numba-cpu": "numba", "numba-cuda": "numba"}
ON_A_CPU = {"numba-cpu": ["heat"], "pyopencl": ["heat", "history", "solve", "kick", "step"]}


@pytest.fixture(scope="module")
def heat():
    return ported(cases.heat, CASES["heat"][1])


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_it_does_what_the_original_does_at_other_sizes(name):
    function, make = CASES[name]
    replacement = ported(function, make, sizes=64)
    assert replacement.__doc__ == function.__doc__
    # A class of the user's is a copy in the module, so such a default is only alike.
    assert str(inspect.signature(replacement)) == str(inspect.signature(function))
    for size in 9, 50:
        assert_same_outcome(function, replacement, *make(size))


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_each_library_does_what_the_original_does(backend, name):
    if not (backend.device.is_gpu or name in ON_A_CPU.get(backend.name, ())):
        pytest.skip("compiling this for a CPU is slow, and it is run uncompiled above")
    function, make = CASES[name]
    replacement = ported(function, make, backend, sizes=64)
    for size in 9, 300:
        assert_same_outcome(function, replacement, *make(size))


@pytest.mark.slow
def test_every_module_passes_ruff_and_imports_only_its_library():
    files = []
    for name, (function, make) in CASES.items():
        variants = variants_of(function, make, sizes=64)
        for library in PORTED_BACKENDS:
            if library == "pyopencl":
                pytest.importorskip("pyopencl")
            files.append(file_of(variants, without_a_device(library)))
            nodes = ast.walk(ast.parse(files[-1].read_text()))
            imports = [own for own in nodes if isinstance(own, ast.Import | ast.ImportFrom)]
            packages = {
                (getattr(own, "module", None) or own.names[0].name).partition(".")[0]
                for own in imports
            }
            borrowed = {"cupy", "cupyx"} if name in ("solve", "call") else set()
            allowed = {"numpy", IMPORTS.get(library, library), *borrowed}
            assert packages - sys.stdlib_module_names <= allowed, (name, library)
    ruff = shutil.which("ruff", path=Path(sys.executable).parent) or pytest.skip("ruff is absent")
    for settings in "--isolated", f"--config={Path(__file__).parents[2] / 'pyproject.toml'}":
        command = [ruff, "check", "--no-cache", "--output-format=concise", settings, *files]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout


def test_its_signature_equals_the_originals(heat):
    assert inspect.signature(heat) == inspect.signature(cases.heat)


@pytest.mark.parametrize("steps", [0, 1, 6, np.int64(3)])
def test_any_step_count_works(heat, steps):
    assert_same_outcome(cases.heat, heat, noise(7, 5), steps, k=np.float64(0.1))


@pytest.mark.parametrize(
    "view",
    [
        lambda u: u.T,
        lambda u: u[::-1, 1::2],
        lambda u: u.astype(">f8"),
        lambda u: np.frombuffer(bytearray(b"x" + u.tobytes()), offset=1).reshape(u.shape),
    ],
)
def test_an_array_of_any_layout_is_updated_in_place(heat, view):
    wanted, got = view(noise(8, 9)), view(noise(8, 9))
    assert heat(got, 3) is got
    np.testing.assert_allclose(got, cases.heat(wanted, 3))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((noise(5, 5).astype("f4"),), "2-D array of float64; u is float32.*--vary dtype="),
        ((noise(5),), r"2-D array of float64; u is float64 of shape \(5,\)"),
        ((noise(5, 5), 2.0), "steps to be of type int"),
        ((np.ma.masked_less(noise(5, 5), 0.5),), "MaskedArray"),
        (([[1.0] * 3] * 3,), "u is a list"),
    ],
)
def test_another_kind_of_call_is_a_type_error(heat, arguments, words):
    with pytest.raises(TypeError, match=words):
        heat(*arguments)


def test_an_array_that_cannot_be_updated_safely_is_left_alone():
    add_into, x = ported(cases.add_into, (noise(9), noise(9))), noise(10)
    with pytest.raises(ValueError, match="total is updated, and x shares its memory"):
        add_into(x[1:], x[:-1])
    with pytest.raises(ValueError, match="total is read-only"):
        add_into(np.broadcast_to(1.0, 10), x)
    np.testing.assert_array_equal(x, noise(10))
    add_into(x[::2], x[1::2])
    assert x[0] == noise(10)[0] + x[-1]


def test_a_result_is_not_overwritten_by_a_later_call_or_another_thread():
    function, make = CASES["history"]
    history, inputs = ported(function, make(40)), [noise(40, seed=n) for n in range(8)]
    with ThreadPoolExecutor(4) as pool:
        results = [*pool.map(history, inputs, [30] * 8)]
    for x, (got, _) in zip(inputs, results, strict=True):
        np.testing.assert_allclose(got, function(x, 30)[0])


def test_a_default_that_the_port_was_built_on_cannot_be_changed():
    flagged = ported(cases.flagged, (noise(9),))
    with pytest.raises(ValueError, match="mode to be 'double'"):
        flagged(noise(9), "plus")


def test_one_module_serves_each_varied_value():
    vary = {"dtype": ["float32", "float64"], "mode": ["double", "plus"]}
    flagged = ported(cases.flagged, (noise(9),), vary=vary)
    for dtype in vary["dtype"]:
        for mode in vary["mode"]:
            assert_same_outcome(cases.flagged, flagged, noise(5).astype(dtype), mode)
    with pytest.raises(TypeError, match=r"float32, or .* float64; x is int64"):
        flagged(np.arange(3))


def test_a_numpy_number_is_declined_where_it_would_change_the_dtype():
    heat = ported(cases.heat, (noise(9, 7).astype("f4"), 3))
    with pytest.raises(TypeError, match="k to be"):
        heat(noise(9, 7).astype("f4"), k=np.float64(0.1))


def test_it_raises_what_the_original_raises():
    lookup = ported(cases.lookup, (noise(50), np.arange(9)))
    with pytest.raises(IndexError, match="out of bounds"):
        lookup(noise(5), np.arange(9))
    with pytest.raises(ArithmeticError, match="the table is negative"):
        lookup(-noise(50), np.arange(9))


def test_a_method_takes_the_object_that_it_left():
    step, rod = ported(Rod.step, (Rod(noise(9)),)), Rod(noise(20))
    step(rod)
    assert_same_outcome(Rod.step, step, rod, dt=0.3)

    class Other(Rod):
        pass

    with pytest.raises(TypeError, match="self to be a Rod"):
        step(Other(noise(9)))
    with pytest.raises(ValueError, match=r"self.material.name to be 'copper'"):
        step(Rod(noise(9), material=cases.Material(name="iron")))


def test_an_attribute_that_a_second_call_would_read_is_declined():
    remember, rod = ported(Rod.remember, (Rod(noise(9)),)), Rod(noise(9))
    remember(rod)
    with pytest.raises(ValueError, match="self to have the attributes"):
        remember(rod)


def test_the_order_of_a_dict_counts_only_if_the_function_sees_it():
    stacked = ported(cases.stacked, ({"u": np.zeros(9), "v": np.zeros(9)},))
    with pytest.raises(ValueError, match="in that order"):
        stacked({"v": noise(9), "u": noise(9, seed=1)})
    function, make = CASES["react"]
    (state,) = make(9)
    assert_same_outcome(function, ported(function, make(9)), dict(reversed(state.items())))


def test_a_librarys_function_among_the_arguments_must_be_the_same():
    with pytest.raises(ValueError, match=r"rule to be np\.sqrt"):
        ported(cases.with_rule, (noise(9), np.sqrt))(noise(5), np.emath.sqrt)


def test_a_function_among_the_arguments_is_known_by_its_name():
    with_rule = ported(cases.with_rule, (noise(9), cases.squared))
    assert_same_outcome(cases.with_rule, with_rule, noise(5), cases.squared)
    with pytest.raises(ValueError, match="rule to be squared"):
        with_rule(noise(5), np.sin)
    with pytest.raises(KernelmatchError, match="rule is built into the port"):
        ported(cases.with_rule, (noise(9), lambda x: x * x))


def test_a_global_generator_is_made_as_in_the_users_file():
    module = module_for(cases.jitter, (noise(9),))
    wanted = noise(5) + np.random.default_rng(7).normal(size=5)
    np.testing.assert_allclose(module.jitter(noise(5)), wanted)


@pytest.mark.parametrize("name", ["len", "threading", "Port"])
def test_a_function_may_have_a_name_that_the_module_uses(name):
    def double(x):
        return x * 2

    double.__name__ = name
    assert_same_outcome(double, ported(double, (noise(9),)), noise(5))


def test_a_clock_that_starts_as_an_int_can_go_on():
    step, rod = ported(Rod.step, (Rod(noise(9), t=0),)), Rod(noise(9), t=0)
    for _ in range(3):
        step(rod, dt=0.5)
    assert rod.t == 1.5


def test_a_layout_that_the_original_treats_otherwise_is_declined():
    def zero_bright(image):
        flat = image.ravel()
        flat[flat > 0.5] = 0
        return image.sum()

    with pytest.raises(ValueError, match="depend on the layout"):
        ported(zero_bright, (noise(9, 7),))(noise(9, 7).T)


def test_a_large_default_keeps_its_values():
    def project(x, weights=np.random.default_rng().random(300)):  # noqa: B008
        return x * weights

    assert_same_outcome(project, ported(project, (noise(300), noise(300))), noise(300))


def test_a_star_import_gives_a_copied_class_only_what_it_names(tmp_path):
    (tmp_path / "old_style.py").write_text(
        "from numpy import *\nfrom collections import *\n"
        "Pair = namedtuple('Pair', 'low high')\n"
        "def limits(x): return Pair(x.min(), max(x))\n"
    )
    module = module_for(f"{tmp_path}/old_style.py:limits", (noise(9),))
    assert module.limits(np.arange(4.0)) == (0, 3)
    assert not hasattr(module, "max")


def test_one_array_given_twice_is_declined_only_if_the_original_can_tell():
    def distance(x, y):
        return x * 2 if y is x else x - y

    x = noise(5)
    with pytest.raises(ValueError, match="x, y to be separate objects"):
        ported(distance, (noise(9), noise(9, seed=1)))(x, x)
    function, make = CASES["blend"]
    assert_same_outcome(function, ported(function, make(9)), x, x, x)
