"""`apply` copes with signals, forks, and plug-ins that change the working folder."""

import os
import pickle
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from backend_names import opened
from made_up_runs import case, made_up_run
from real_command import COMMAND, DOUBLE, kernelmatch, write_plugin

import kernelmatch as km
from kernelmatch.applying.implementation_choice import (
    ImplementationPreference,
    InheritedBackendError,
    choose_implementation,
)
from kernelmatch.backends.cuda.driver import CudaError
from kernelmatch.core import forks, plugin_cwd

X = np.ones((51, 53), np.float32)


def on_the_input(statement):
    """Return an implementation that runs the statement only on X, and so passes the probes."""
    return f"""
import ctypes, itertools, os, pathlib, tempfile
from kernelmatch.core.atomic_write import scratch_prefix

@km.implementation("double", backend="numpy")
def mine(device):
    def kernel(out, x):
        if x.shape == {X.shape}:
            {statement}
        np.add(x, x, out=out)
    return kernel
"""


@pytest.fixture
def arguments(tmp_path):
    np.save(tmp_path / "x.npy", X)
    return ["apply", "double", "--plugin=mine.py", "--implementation=mine", "--input=x.npy"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "out"), [("SIGINT", "out/y.npy"), ("SIGTERM", "out/"), ("SIGKILL", "out/y.fits")]
)
@pytest.mark.fresh_processes
def test_a_signal_ends_a_kernel_that_holds_the_lock_and_leaves_nothing(
    tmp_path, arguments, name, out
):
    # The partial file and the scratch folder, as a stack that is half written has them.
    leftovers = (
        "pathlib.Path(f'out/.y.{os.getpid()}.partial.npy').touch(); "
        "tempfile.mkdtemp(prefix=scratch_prefix(), dir='out'); pathlib.Path('stuck').touch()"
    )
    write_plugin(tmp_path, on_the_input(f"{leftovers}; sum(itertools.repeat(1))"))
    for folder in ("out", "scratch"):
        (tmp_path / folder).mkdir()
    (others := tmp_path / "out/.y.1.partial.npy").touch()
    with subprocess.Popen(
        [*COMMAND, *arguments, "--out", out],
        cwd=tmp_path,
        env={**os.environ, "TMPDIR": str(tmp_path / "scratch")},
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as command:
        while not (tmp_path / "stuck").exists():
            assert command.poll() is None
            time.sleep(0.05)
        children = psutil.Process(command.pid).children(recursive=True)
        command.send_signal(getattr(signal, name))
        try:
            assert command.communicate(timeout=60)[1] == b""
        finally:
            command.kill()
    if name == "SIGKILL":
        waiting = (time.sleep(0.05) or any((tmp_path / "scratch").iterdir()) for _ in range(1200))
        assert not all(waiting)
    else:
        assert command.returncode == 130
        assert not any(child.is_running() for child in children)
    assert [*(tmp_path / "out").iterdir(), *(tmp_path / "scratch").iterdir()] == [others]


@pytest.mark.slow
def test_a_crash_half_way_through_a_file_is_named_and_leaves_nothing(tmp_path, arguments):
    write_plugin(tmp_path, on_the_input("print('seen', x[0, 0]); x[0, 0] and ctypes.string_at(8)"))
    np.save(tmp_path / "w.npy", 0 * X)
    done = kernelmatch(*arguments[:-1], "--input", "w.npy", "x.npy", "--out=o/y.npy", cwd=tmp_path)
    assert done.returncode == 1 and "segmentation fault" in done.stderr
    assert done.stdout.endswith("Verified on small cases\nseen 0.0\nseen 1.0\n")
    assert not any((tmp_path / "o").iterdir())


PLUGINS_THAT_CHDIR = {
    "loading": DOUBLE
    + on_the_input("open('only-here').close()")
    + "os.chdir(pathlib.Path(__file__).with_name('elsewhere'))",
    "kernel": DOUBLE + on_the_input("os.chdir(pathlib.Path(__file__).with_name('elsewhere'))"),
    "reference": DOUBLE.replace(
        "return 2 * x", "os.chdir(pathlib.Path(__file__).with_name('elsewhere')); return 2 * x"
    )
    + on_the_input("pass"),
}


@pytest.mark.slow
@pytest.mark.parametrize("where", PLUGINS_THAT_CHDIR)
def test_a_plugin_changes_only_its_own_folder(tmp_path, arguments, monkeypatch, where):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (elsewhere / "only-here").touch()
    np.save(elsewhere / "x.npy", 5 * X)
    (tmp_path / "mine.py").write_text(PLUGINS_THAT_CHDIR[where])
    write_plugin(tmp_path, name="second.py").write_text(DOUBLE.replace("double", "twice"))
    done = kernelmatch(*arguments, "--plugin=second.py", "--out=y.npy", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert np.array_equal(np.load(tmp_path / "y.npy"), 2 * X)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plugin_cwd, "_where_plugins_went", [])
    for _ in range(2):
        result = km.apply("double", "x.npy", plugins="mine.py", implementation="mine")
        assert np.array_equal(result, 2 * X) and Path.cwd() == tmp_path.resolve()
    if where == "loading":
        listing = kernelmatch("list", "--plugin=mine.py", "--plugin=second.py", cwd=tmp_path)
        assert "twice" in listing.stdout


def test_overlapping_threads_return_to_the_users_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(plugin_cwd, "_where_plugins_went", [tmp_path])
    home, first, second = Path.cwd(), plugin_cwd.in_plugin_cwd(), plugin_cwd.in_plugin_cwd()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert Path.cwd() == tmp_path.resolve()
    second.__exit__(None, None, None)
    assert Path.cwd() == home


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/stdin to be a link")
def test_the_commands_standard_input_may_be_a_file(tmp_path, arguments):
    with (tmp_path / "x.npy").open("rb") as stream:
        command = [*COMMAND, "apply", "log10", "--input=/dev/stdin", "--out=y.npy"]
        subprocess.run(command, cwd=tmp_path, stdin=stream, check=True)
    assert np.array_equal(np.load(tmp_path / "y.npy"), 0 * X)


def test_a_run_with_only_wrong_cases_says_so():
    run = made_up_run([case("numpy/plain", status="wrong", reason="off by one")])
    with pytest.raises(km.KernelmatchError, match=r"was wrong or failed \(.*plain: off by one"):
        km.apply(run.cases[0].operation, X, from_run=run)


FORKING = """
import logging, multiprocessing, sys, threading, warnings
import numpy as np

def log10(backend, value=100.0, **more):
    import kernelmatch as km
    result = km.apply("log10", np.full((600, 600), value), backend=backend, **more)
    return round(float(result[0, 0]))

def in_child(function, *arguments):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(pool.apply_async(function, arguments).get(120))
"""


def forking(script):
    command = [sys.executable, "-c", FORKING + script]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@pytest.mark.slow
def test_a_forked_child_can_use_what_its_parent_has_used(backend_with):
    name = backend_with("log10")
    script = f"""
def twice():
    return log10({name!r}, 1e3), log10({name!r}, 1e4)
log10({name!r})
in_child(twice)
"""
    assert forking(script) == ["(3, 4)"]


@pytest.mark.slow
@pytest.mark.parametrize(("parents", "childs"), [("cupy", "pycuda"), ("numba-cuda", "pyopencl")])
def test_a_forked_child_can_use_a_driver_that_another_library_has_started(parents, childs):
    opened(parents), opened(childs)
    assert forking(f"log10({parents!r}); in_child(log10, {childs!r})") == ["2"]


@pytest.mark.parametrize("module", ["pycuda", "cupy", "numba.cuda", "pyopencl", "torch", "jax"])
def test_an_inherited_gpu_library_rules_out_the_others_but_not_the_cpu(
    module, catalog, monkeypatch
):
    monkeypatch.setattr(forks, "_inherited", {module})
    log10 = catalog.operation("log10")
    assert (
        choose_implementation(
            catalog, log10, ImplementationPreference("numpy"), (8, 8), 256
        ).backend.name
        == "numpy"
    )
    for name in ("numba-cuda", "pyopencl"):
        with pytest.raises(InheritedBackendError, match=f"so {name} may hang or fail"):
            choose_implementation(catalog, log10, ImplementationPreference(name), (8, 8), 256)


def test_a_drivers_error_can_come_back_from_a_pool():
    error = pickle.loads(pickle.dumps(CudaError("out of memory", 2)))
    assert (str(error), error.code) == ("out of memory", 2)


@pytest.mark.slow
def test_a_child_that_is_the_first_to_import_us():
    script = """
import numba
numba.njit(parallel=True)(lambda x: x + x)(np.ones(9))
in_child(log10, "numba-cpu")
"""
    assert forking(script) == ["2"]


@pytest.mark.slow
def test_a_fork_while_another_thread_is_in_a_call():
    script = """
import kernelmatch as km
inside = threading.Event()

@km.implementation("log10", backend="numpy")
def stuck(device):
    inside.set()
    threading.Event().wait()

threading.Thread(target=lambda: log10("numpy", implementation=stuck), daemon=True).start()
inside.wait()
in_child(log10, "numpy")
"""
    assert forking(script) == ["2"]


@pytest.mark.slow
def test_a_forked_childs_definitions_messages_and_errors():
    script = """
import numba
import kernelmatch as km
logging.basicConfig(stream=sys.stdout, level=logging.INFO, format="%(message).20s")
lock = threading.Lock()

@km.implementation("log10", backend="numba-cpu")
def mine(device):
    warnings.warn("built")
    return lambda out, image: np.log10(image, out=out)

@km.implementation("log10", backend="numba-cpu")
def bound(device):
    return lock

def calls():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = [log10(None, implementation=mine) for _ in range(2)]
    print(results, [str(warning.message) for warning in caught])
    try:
        log10(None, implementation=bound)
    except km.KernelmatchError as error:
        print(error, flush=True)

in_child(calls)
"""
    lines = forking(script)
    assert lines[:3] == ["log10/numba-cpu/mine"] * 2 + ["[2, 2] ['built']"]
    assert 'get_context("spawn")' in lines[3]
