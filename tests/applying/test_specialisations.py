"""`km.apply` reuses compiled code only while everything that the code reads stays the same."""

import enum
import functools
import multiprocessing
import os
import sys
from types import ModuleType

import numpy as np
import pytest
from backend_names import opened
from numpy.testing import assert_array_equal

import kernelmatch as km
from kernelmatch.applying import specialisations
from kernelmatch.applying.code_key import code_key

IMAGE = np.random.default_rng(0).random((300, 320), np.float32) + 1
PORT = {"backend": "numba-cpu"}


def defined(source, **values):
    """Run the source as a notebook runs a cell, and return its globals."""
    namespace = {"np": np, "os": os, **values}
    exec(source, namespace)
    return namespace


@pytest.fixture
def wrapped(monkeypatch):
    """Record the name of each function that is wrapped from now on."""
    names, specialise = [], specialisations._specialise

    def counting(name, *others):
        names.append(name)
        return specialise(name, *others)

    monkeypatch.setattr(specialisations, "_specialise", counting)
    return names


@pytest.mark.slow
def test_a_change_that_no_probe_shows_is_compiled_again(wrapped):
    starry = IMAGE.copy()
    starry[-1, -1] = 55000
    cell = defined("def helper(x): return x\ndef f(x): return helper(np.where(x > TOP, 0, x))")
    for change in ("TOP = 6e4", "", "TOP = 5e4", "def helper(x): return np.where(x == 0, -1, x)"):
        exec(change, cell)
        assert_array_equal(km.apply(cell["f"], starry, **PORT), cell["f"](starry))
    assert len(wrapped) == 3


@pytest.mark.slow
def test_other_shapes_share_the_kernels_unless_they_do_not_fit(wrapped):
    def f(x):
        return x + 1 if len(x) > 2 else x - 1

    for rows, wrapped_so_far in ((300, 1), (40, 1), (2, 2)):
        assert_array_equal(km.apply(f, IMAGE[:rows], **PORT), f(IMAGE[:rows]))
        assert len(wrapped) == wrapped_so_far


@pytest.mark.slow
def test_a_function_that_reads_outside_state_is_never_reused(monkeypatch):
    f = defined("def f(x): return x * float(os.environ['GAIN'])")["f"]
    for value in "23":
        monkeypatch.setenv("GAIN", value)
        assert_array_equal(km.apply(f, IMAGE, **PORT), f(IMAGE))


def test_a_function_that_reads_a_file_has_no_key():
    assert code_key("f", defined("def f(x): return x * np.sqrt(2)")["f"])
    assert code_key("f", defined("def f(x): return x * np.loadtxt('gain.txt')")["f"]) is None


INDIRECT = {
    "by name": "NAME = 'TOP'\ndef top(): return getattr(settings, NAME)",
    "an enum": "class E(enum.Enum):\n a = 1\n def top(self): return TOP\ntop = E.a.top",
    "a cache": "top = functools.cache(lambda: TOP)",
    "a metaclass": "class M(type):\n def __call__(c): return TOP\nclass top(metaclass=M): pass",
}


@pytest.mark.parametrize("source", INDIRECT.values(), ids=INDIRECT)
def test_a_change_to_a_value_that_is_read_indirectly_never_keeps_the_key(source):
    settings = ModuleType("settings")
    source += "\ndef f(x): return np.minimum(x, top())"
    cell = defined(source, __name__="cell", enum=enum, functools=functools, settings=settings)
    keys = []
    for top in (1.9, 1.5):
        cell["TOP"] = settings.TOP = top
        getattr(cell["top"], "cache_clear", tuple)()
        assert cell["f"](2.0) == top
        keys.append(code_key("f", cell["f"]))
    assert keys[1] is None or keys[1] != keys[0]


def test_an_edited_file_or_neighbour_is_loaded_again(tmp_path):
    for folder, offset, gain in (("a", 1, 2), ("a", 5, 2), ("a", 5, 3), ("b", 5, 4), ("a", 6, 3)):
        (root := tmp_path / folder).mkdir(exist_ok=True)
        (root / "gains.py").write_text(f"GAIN = {gain}")
        (root / "m.py").write_text(f"from gains import GAIN\ndef f(x): return GAIN * x + {offset}")
        assert km.apply(f"{root}/m.py:f", np.ones(1)) == gain + offset


PLUGIN = """
import numpy as np
import kernelmatch as km
GAIN = {gain}

@km.operation(inputs=lambda shape, rng: rng.random(shape, "f4"))
def scaled(x):
    return x * GAIN

@km.implementation("scaled", backend="numpy", returns=True)
def mine(device):
    gain = GAIN
    return lambda x: x * gain
"""


def test_an_edited_plugin_is_loaded_again(tmp_path):
    for gain in (2, 3):
        (tmp_path / "p.py").write_text(PLUGIN.format(gain=gain))
        assert_array_equal(km.apply("scaled", IMAGE, plugins=tmp_path / "p.py"), IMAGE * gain)


def test_a_decorated_kernel_is_built_again_after_its_global_changes():
    cell = defined(PLUGIN.format(gain=2))
    for cell["GAIN"] in (2, 3):
        got = km.apply(cell["scaled"], IMAGE, implementation=cell["mine"])
        assert_array_equal(got, IMAGE * cell["GAIN"])


GAIN = 3


def amplified(x):
    return GAIN * x


def _apply_with_gain(gain):
    global GAIN
    GAIN = gain
    return km.apply(amplified, IMAGE, **PORT)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_changed_global_of_a_module_is_noticed_even_from_a_forked_child():
    """The child's calls go to one worker, which must get the new value and compile again."""
    opened("numba-cpu")
    with multiprocessing.get_context("fork").Pool(1) as pool:
        for gain in (5, 7):
            assert_array_equal(pool.apply(_apply_with_gain, (gain,)), gain * IMAGE)
