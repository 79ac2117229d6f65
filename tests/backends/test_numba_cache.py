"""Numba's machine code on disk: that it is found again, and that it is never stale."""

import json
import logging
import subprocess
import sys
import tempfile
from functools import cache
from importlib import import_module
from types import ModuleType

import numba
import numpy as np
import pytest
from backend_names import opened
from numba.core import event

from kernelmatch.backends.numba_shared.cache import NumbaCodeCache
from kernelmatch.backends.numba_shared.cache_key import NotCacheableError, cache_key
from kernelmatch.backends.numba_shared.fingerprint import NumbaFingerprint


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG, "kernelmatch.cache")
    monkeypatch.setenv("KERNELMATCH_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


KERNEL = """
import numba
import numpy as np
from numba.extending import intrinsic

SCALE, TABLE, UNUSED = 2.0, np.arange(3), 0

@numba.njit
def helper(x, offset=1):
    return x + offset + 10

@intrinsic
def four(context):
    return numba.int64(), lambda context, *_: context.get_constant(numba.int64, 4)

def build(steps):
    @numba.njit(fastmath=False)
    def inner(x):
        return helper(x) * steps

    @numba.njit
    def kernel(x):
        return np.sin(inner(x)) * SCALE + TABLE[1] + four() + neighbour.value - 7

    return kernel

neighbour.value = 5
kernel = build(3)
"""
FLOAT = (numba.float64,)


def namespace_of(source):
    exec(source, namespace := {"neighbour": ModuleType("neighbour"), "numba": numba})
    return namespace


def cached(kernel):
    return NumbaCodeCache().wrap(kernel)


def count_compiles(kernel, *args):
    with event.install_recorder("numba:compile") as recorder:
        return kernel(*args), len(recorder.buffer)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("- 7", "- 8"),
        ("np.sin", "np.cos"),
        ("2.0", "2"),
        ("arange(3)", "arange(1, 4)"),
        ("+ 10", "+ 11"),
        ("offset=1", "offset=2"),
        ("build(3)", "build(4)"),
        ("fastmath=False", "fastmath=True"),
        ("int64, 4", "int64, 5"),
        ("value = 5", "value = 6"),
    ],
)
def test_each_edit_gives_compiled_code_another_key(old, new):
    assert old in KERNEL
    sources = KERNEL, KERNEL.replace("3), 0", "3), 1"), KERNEL.replace(old, new)
    first, same, edited = (cache_key(namespace_of(source)["kernel"]) for source in sources)
    assert first == same != edited


def test_types_devices_and_settings_are_in_the_key(monkeypatch):
    kernel = namespace_of(KERNEL)["kernel"]
    keys = [cache_key(kernel, FLOAT), cache_key(kernel, FLOAT, "another card")]
    keys.append(cache_key(kernel, (numba.float32,)))
    monkeypatch.setattr(numba.config, "BOUNDSCHECK", 1)
    keys.append(cache_key(kernel, FLOAT))
    assert len(set(keys)) == len(keys)


def test_there_is_no_key_while_a_module_of_the_users_extends_numba(tmp_path, monkeypatch):
    module = ModuleType("extension")
    module.__file__ = str(file := tmp_path / "extension.py")
    file.write_text("import numba, numpy\n@numba.extending.overload(numpy.sin)\ndef sin(x): ...")
    monkeypatch.setitem(sys.modules, "extension", module)
    with pytest.raises(NotCacheableError, match="extension extends Numba"):
        cache_key(namespace_of(KERNEL)["kernel"])


def test_a_fingerprint_has_fixed_signatures_but_not_what_was_compiled_on_demand():
    def fingerprint(dispatcher):
        return NumbaFingerprint(dispatcher.py_func).digest(dispatcher)

    def identity(x):
        return x

    on_demand = numba.njit(identity)
    before = fingerprint(on_demand)
    on_demand(1.5)
    assert fingerprint(on_demand) == before != fingerprint(numba.njit("int8(int8)")(identity))


def test_a_fingerprint_does_not_depend_on_whether_numba_has_compiled_anything():
    before, after = map(import_module, ("numba.core.types", "numba.types"))
    assert before is not after
    assert NumbaFingerprint().digest(before) == NumbaFingerprint().digest(after)


@pytest.mark.slow
def test_timed_code_is_kept_only_once_saved_and_until_a_value_changes(tmp_path):
    def call(source, is_saved):
        code_cache = NumbaCodeCache()
        kernel = code_cache.wrap_for_timing(namespace_of(source)["kernel"], tmp_path)
        assert numba.extending.is_jitted(kernel)
        result, compiles = count_compiles(kernel, 1.0)
        if is_saved:
            code_cache.save()
        return result, compiles > 0

    edited = KERNEL.replace("value = 5", "value = 6")
    wanted, other = (namespace_of(source)["kernel"](1.0) for source in (KERNEL, edited))
    calls = [call(KERNEL, False), call(KERNEL, True), call(KERNEL, True), call(edited, True)]
    assert calls == [(wanted, True), (wanted, True), (wanted, False), (other, True)]


def test_code_is_loaded_again_until_a_value_that_it_reads_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    namespace = namespace_of(KERNEL)
    wanted = np.sin(36) * 2 + 3
    first, compiles = count_compiles(cached(namespace["kernel"]), 1.0)
    assert first == pytest.approx(wanted) and compiles
    assert count_compiles(cached(namespace["kernel"]), 1.0) == (first, 0)
    namespace["TABLE"][1] += 100
    assert cached(namespace["kernel"])(1.0) == pytest.approx(wanted + 100)
    assert [path.name for path in tmp_path.iterdir()] == ["cache"]


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("f = numba.njit(lambda x: x + N); N = 1; f(0); N = 2", "compiled with other values"),
        ("f = numba.extending.register_jitable(lambda x: x + 1)", "is not jitted"),
        (
            "import numpy; N = numpy.ones(10**6); f = numba.njit(lambda x: x + N[0])",
            "address of a global array",
        ),
        (
            "@numba.njit\ndef f(x):\n with numba.objmode(y='int64'): y = 1\n return x + y",
            "calls back into Python",
        ),
    ],
)
def test_what_no_key_could_cover_is_compiled_as_usual(folder, caplog, source, reason):
    namespace = namespace_of(f"__name__ = 'mine'\n{source}\nkernel = numba.njit(lambda x: f(x))")
    assert cached(namespace["kernel"])(1) == 2
    assert reason in caplog.text
    assert not folder.exists()


def test_a_kernel_that_does_not_compile_raises_numbas_own_error():
    with pytest.raises(numba.TypingError, match="Unknown attribute 'nothing'") as caught:
        cached(numba.njit(lambda x: x.nothing))(1)
    assert "arg0" not in str(caught.value)


def test_jitted_functions_are_found_through_globals_closures_and_memoised_makers(folder):
    namespace = namespace_of(
        "add = numba.njit(lambda x, y=1: x + y)\nGAIN = 1\ndef outer(x): return add(x, y=GAIN)"
    )
    outer, twice = namespace["outer"], numba.njit(lambda x: 2 * x)

    @cache
    def adder(amount):
        return numba.njit(lambda x: x + amount)

    kernel = cached(lambda x: adder(100)(twice(outer(x))))
    assert kernel(1) == 104
    namespace["GAIN"] = 2
    assert count_compiles(kernel, 1) == (106, 0)
    assert len(list(folder.iterdir())) == 3
    assert not twice.signatures and not namespace["add"].signatures


REASSIGNING = """
def adder(amount):
    return numba.njit(lambda x: x + amount)

def build():
    {declaration}
    add = adder(1)

    def choose(amount):
        {keyword} add
        add = adder(amount)

    def kernel(x, amount):
        choose(amount)
        return add(x)

    return kernel
"""


@pytest.mark.parametrize(("declaration", "keyword"), [("", "nonlocal"), ("global add", "global")])
def test_a_kernel_calls_the_jitted_function_that_its_helper_assigned_last(declaration, keyword):
    namespace = namespace_of(REASSIGNING.format(declaration=declaration, keyword=keyword))
    assert cached(namespace["build"]())(10, 5) == 15


def test_a_global_that_a_nested_function_assigns_reaches_its_module():
    namespace = namespace_of(
        "add = numba.njit(lambda x: x + 1)\n"
        "def kernel(x):\n def keep():\n  global last; last = add(x)\n keep()"
    )
    cached(namespace["kernel"])(1)
    assert namespace["last"] == 2


def test_a_function_that_asks_to_be_inlined_keeps_its_options():
    assert cached(numba.njit(lambda x: 1 / x, inline="always", error_model="numpy"))(0.0) == np.inf


def test_recursive_code_that_would_crash_when_loaded_is_not_kept(folder):
    namespace = namespace_of(
        "@numba.njit\ndef factorial(n): return 1 if n < 2 else n * factorial(n - 1)\n"
        "kernel = numba.njit(lambda x: x * factorial(3))"
    )
    assert cached(namespace["kernel"])(2) == 12
    assert not folder.exists()


def test_a_cached_function_can_still_be_given_to_another_jitted_one():
    twice, call_it = numba.njit(lambda x: 2 * x), numba.njit(lambda f, x: f(x))
    assert cached(lambda x: call_it(twice, x) + numba.njit(lambda y: twice(y))(x))(3) == 12


def test_an_error_discards_only_the_entries_that_were_used_inside(folder):
    code_cache = NumbaCodeCache()
    code_cache.wrap(numba.njit(lambda x: x + 1))(1)
    (earlier,) = folder.iterdir()
    with pytest.raises(ZeroDivisionError), code_cache.discarded_on_error():
        code_cache.wrap(numba.njit(lambda x: 1 / x))(0)
    assert list(folder.iterdir()) == [earlier]


PROCESS = """
import json, sys
import numba, numpy as np
from numba.core import event
import kernelmatch as km
from kernelmatch.backends import open_backend

def scaler(factor):
    scale = numba.njit(lambda x: np.full(2, x * factor))
    return numba.njit(lambda x: scale(x))

def stretch(x):
    return np.sqrt(x) + 1

backend, results = open_backend(sys.argv[1]), []
with event.install_recorder("numba:compile") as recorder:
    for job in sys.argv[2:]:
        if job.startswith("stack_"):
            frames = np.arange(5 * 6, dtype=np.float32).reshape(5, 2, 3)
            results.append(km.apply(job, frames, backend=backend.name)[0, 0])
        elif job == "port":
            x = np.full((8, 8), 9, np.float32)
            got = km.apply(stretch, x, backend=backend.name, implementation="ported")
            results.append(got[0, 0])
        else:
            results.append(backend.code_cache.wrap(scaler(int(job)))(1)[0])
print(json.dumps([[*map(float, results)], len(recorder.buffer)]))
"""


def run_jobs(*args):
    """Return the jobs' results in a new process, and how many compile events it saw."""
    return json.loads(subprocess.check_output([sys.executable, "-c", PROCESS, *args]))


@pytest.mark.slow
def test_later_processes_compile_nothing_and_tell_closures_apart():
    writers = run_jobs("numba-cpu", "2", "stack_mean"), run_jobs("numba-cpu", "3", "port")
    results, compiles = zip(*writers, strict=True)
    assert results == ([2, 12], [3, 4])
    assert all(compiles)
    assert run_jobs("numba-cpu", "2", "3", "2", "stack_mean", "port") == [[2, 3, 2, 12, 4], 0]


def test_numba_cuda_compiles_once(folder):
    opened("numba-cuda")
    assert run_jobs("numba-cuda", "stack_median")[0] == [12]
    files = {path.name: path.stat().st_ino for path in folder.iterdir()}
    assert len(files) > 1
    assert run_jobs("numba-cuda", "stack_median")[0] == [12]
    assert {path.name: path.stat().st_ino for path in folder.iterdir()} == files
