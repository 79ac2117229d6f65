"""What `apply` checks on the user's own data, and when it may reuse compiled code."""

import enum
import functools
import logging
import multiprocessing
import os
import sys
from types import ModuleType, SimpleNamespace

import kinds_of_code as code
import numpy as np
import pytest
from backend_names import opened
from numpy.testing import assert_allclose, assert_array_equal

import kernelmatch as km
from kernelmatch.applying import specialisations
from kernelmatch.applying.device_arrays import is_on_device

IMAGE = np.random.default_rng(0).random((300, 320), np.float32) + 1
PORT = {"backend": "numba-cpu"}


def defined(source, **values):
    scope = {"np": np, "os": os, **values}
    exec(source, scope)
    return scope


@pytest.fixture
def adopted(monkeypatch):
    """The names of the functions that are adopted from now on."""
    names, adopt = [], specialisations._specialise

    def counting(name, *others):
        names.append(name)
        return adopt(name, *others)

    monkeypatch.setattr(specialisations, "_specialise", counting)
    return names


def test_a_change_that_no_probe_shows_is_compiled_again(adopted):
    starry = IMAGE.copy()
    starry[-1, -1] = 55000
    cell = defined("def helper(x): return x\ndef f(x): return helper(np.where(x > TOP, 0, x))")
    for change in ("TOP = 6e4", "", "TOP = 5e4", "def helper(x): return np.where(x == 0, -1, x)"):
        exec(change, cell)
        assert_array_equal(km.apply(cell["f"], starry, **PORT), cell["f"](starry))
    assert len(adopted) == 3


def test_other_shapes_share_the_kernels_unless_they_do_not_fit(adopted):
    def f(x):
        return x + 1 if len(x) > 2 else x - 1

    for rows, adoptions_so_far in ((300, 1), (40, 1), (2, 2)):
        assert_array_equal(km.apply(f, IMAGE[:rows], **PORT), f(IMAGE[:rows]))
        assert len(adopted) == adoptions_so_far


@pytest.mark.parametrize("gain", ["os.environ['GAIN']", "np.loadtxt(NAME + '.txt')"])
def test_a_function_that_reads_outside_state_is_never_reused(gain, tmp_path, monkeypatch):
    f = defined(f"def f(x): return x * float({gain})", NAME=str(tmp_path / "gain"))["f"]
    for value in "23":
        monkeypatch.setenv("GAIN", value)
        (tmp_path / "gain.txt").write_text(value)
        assert_array_equal(km.apply(f, IMAGE, **PORT), f(IMAGE))


INDIRECT = {
    "by name": "NAME = 'TOP'\ndef top(): return getattr(settings, NAME)",
    "an enum": "class E(enum.Enum):\n a = 1\n def top(self): return TOP\ntop = E.a.top",
    "a cache": "top = functools.cache(lambda: TOP)",
    "a metaclass": "class M(type):\n def __call__(c): return TOP\nclass top(metaclass=M): pass",
}


@pytest.mark.parametrize("source", INDIRECT.values(), ids=INDIRECT)
def test_a_value_that_is_read_indirectly_counts_too(source):
    settings = ModuleType("settings")
    source += "\ndef f(x): return np.minimum(x, top())"
    cell = defined(source, __name__="cell", enum=enum, functools=functools, settings=settings)
    for top in (1.9, 1.5):
        cell["TOP"] = settings.TOP = top
        getattr(cell["top"], "cache_clear", tuple)()
        assert km.apply(cell["f"], IMAGE, **PORT).max() == np.float32(top)


def neighbours_mean(x):
    """The sum of two uint8 values wraps in NumPy, and is widened in Numba."""
    out = np.empty_like(x)
    for n in range(x.size):
        out[n] = (x[n] + x[n - 1]) // 2
    return out


def middle(x):
    return np.median(x) + x[:1]


@pytest.mark.parametrize(
    ("function", "dtype", "odd_value"), [(neighbours_mean, "u1", 200), (middle, "f8", np.nan)]
)
def test_unchanged_code_is_checked_again_on_new_kinds_of_values(function, dtype, odd_value):
    calm = np.random.default_rng(0).integers(60, 120, 50).astype(dtype)
    serial = {"implementation": "numba-cpu/serial"}
    assert_array_equal(km.apply(function, calm, **serial), function(calm))
    calm[7] = odd_value
    with pytest.raises(km.KernelmatchError, match=r"is wrong: .* on your data"):
        km.apply(function, calm, **serial)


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
    return lambda x: {result}
"""


def test_an_edited_plugin_is_loaded_again(tmp_path):
    for gain in (2, 3):
        (tmp_path / "p.py").write_text(PLUGIN.format(gain=gain, result="x * gain"))
        assert_array_equal(km.apply("scaled", IMAGE, plugins=tmp_path / "p.py"), IMAGE * gain)


def test_a_decorated_kernel_is_built_again_after_its_global_changes():
    cell = defined(PLUGIN.format(gain=2, result="x * gain"))
    for cell["GAIN"] in (2, 3):
        got = km.apply(cell["scaled"], IMAGE, implementation=cell["mine"])
        assert_array_equal(got, IMAGE * cell["GAIN"])


@pytest.mark.parametrize("chain", ["scaled", "log10+scaled"])
def test_a_kernel_that_is_wrong_only_on_the_real_data_is_refused(tmp_path, chain):
    faulty = "x * gain if len(x) < 2000 else x * gain + 1"
    (tmp_path / "p.py").write_text(PLUGIN.format(gain=2, result=faulty))
    assert km.apply(chain, IMAGE, plugins=tmp_path / "p.py").shape == IMAGE.shape
    with pytest.raises(km.KernelmatchError, match=r"scaled/numpy/mine is wrong: .* on your data"):
        km.apply(chain, np.tile(IMAGE, (7, 1)), plugins=tmp_path / "p.py")


def summed(x):
    """Numba adds the terms one by one, so float32 loses the small ones."""
    return x.ravel().sum() + x[:1, :1]


def test_a_stated_tolerance_replaces_the_measured_one():
    x = np.full((2048, 2048), 0.1, np.float32)
    serial = {"implementation": "numba-cpu/serial"}
    with pytest.raises(km.KernelmatchError, match="serial is wrong"):
        km.apply(summed, x, **serial)
    assert_allclose(km.apply(summed, x, rtol=0.1, **serial), summed(x), rtol=0.1)
    run = km.verify(summed, inputs=IMAGE, rtol=0.01, atol=2, backends="numpy")
    assert run.ok and run.operations[0].tolerance == "2 + 0.01 of the value"


def test_a_tolerance_needs_a_function_and_a_number():
    with pytest.raises(km.KernelmatchError, match="rtol and atol are for plain functions"):
        km.verify("log10", rtol=0.1)
    with pytest.raises(km.KernelmatchError, match="atol=-1 is not a tolerance"):
        km.apply(summed, IMAGE, atol=-1)


def running_mean(x):
    out = x - x[:1]  # With parallel=True, Numba does not broadcast this axis of length 1.
    for row in range(1, len(out)):
        out[row] = np.sort(out[row - 1] + out[row]) / 2
    return out


def test_numba_falls_back_to_one_thread_and_says_so():
    with pytest.warns(UserWarning, match="numba-cpu/serial is tried, because .*as_is"):
        got = km.apply(running_mean, IMAGE[:30], **PORT)
    assert_allclose(got, running_mean(IMAGE[:30]), atol=1e-6)


def test_a_subnormal_in_a_later_call_is_not_flushed_unseen():
    opened("jax")
    tiny = IMAGE.copy()
    tiny[0, 0] = 1e-40
    log = defined("def log(x): return np.log(x)")["log"]
    assert_allclose(km.apply(log, IMAGE, backend="jax", device="cpu"), np.log(IMAGE), atol=1e-6)
    with pytest.raises(km.KernelmatchError, match="-inf"):
        km.apply(log, tiny, backend="jax", device="cpu")


def test_true_stored_as_255_counts_once(backend):
    if backend.name == "opencv":
        pytest.skip("OpenCV takes no NumPy code")
    mask = IMAGE > 1.5
    as_bytes = defined("def f(mask): return mask.astype(np.uint8) * 2")["f"]
    for given in (mask, (mask * np.uint8(255)).view(bool)):
        assert_array_equal(km.apply(as_bytes, given, backend=backend.name), mask * np.uint8(2))


def _apply_with_gain(gain):
    code.GAIN = gain
    return km.apply(code.with_helper, IMAGE, IMAGE, **PORT)


@pytest.mark.skipif(sys.platform != "linux", reason="it needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_sends_its_current_globals():
    opened("numba-cpu")
    with multiprocessing.get_context("fork").Pool(1) as pool:
        for gain in (5, 7):
            got = pool.apply(_apply_with_gain, (gain,))
            assert_allclose(got, gain * IMAGE * IMAGE - IMAGE + 0.5, 1e-5)


@pytest.mark.parametrize(("kind", "is_device"), [(1, False), (3, False), (8, True), (14, True)])
def test_any_vendors_array_is_on_a_device(kind, is_device):
    """DLPack's numbers for the CPU, pinned memory, Apple's Metal and Intel's oneAPI."""
    array = SimpleNamespace(__dlpack_device__=lambda: (kind, 0), shape=(4, 4), dtype="float32")
    assert is_on_device(array) == is_device
    for operation in ("log10", np.sqrt) if is_device else ():
        with pytest.raises(km.KernelmatchError, match=r"no library here .* give a NumPy array"):
            km.apply(operation, array)


def test_a_read_only_out_is_refused():
    opened("jax")
    import jax.numpy as jnp

    for out in (jnp.zeros(IMAGE.shape, np.float32), np.broadcast_to(np.float32(0), IMAGE.shape)):
        with pytest.raises(km.KernelmatchError, match="out must be an array that can be written"):
            km.apply("log10", IMAGE, out=out)


def relaxed(x, gain, mask):
    x += gain * mask
    return x.sum(axis=0)


@pytest.mark.parametrize("name", ["pyopencl", "pycuda", "cupy", "numba-cuda", "torch", "jax"])
def test_a_function_takes_arrays_on_a_device(name, caplog):
    backend = opened(name)
    if name in ("torch", "jax") and not backend.device.is_gpu:
        pytest.skip(f"{name} has no GPU, so its arrays are on the host")
    caplog.set_level(logging.INFO, "kernelmatch")

    def on_device(array):
        return backend.interop.export(backend.to_device(array))

    for image in (IMAGE, 2 * IMAGE):
        x, mask = on_device(image), on_device(image > 1.5)
        sums, updated = km.apply(relaxed, x, 0.5, mask=mask)
        assert type(sums) is type(updated) is type(x)
        assert_allclose(backend.to_host(updated), image + 0.5 * (image > 1.5), 1e-6)
        assert_allclose(backend.to_host(sums), relaxed(image.copy(), 0.5, image > 1.5), 1e-5)
        assert_array_equal(backend.to_host(x), image)
    assert f"relaxed/{name}/" in caplog.text
    got = km.apply(km.chain("log10", lambda y: y * 2), on_device(IMAGE))
    assert_allclose(backend.to_host(got), 2 * np.log10(IMAGE), atol=1e-6)
