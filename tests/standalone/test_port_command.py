"""`kernelmatch port`, `km.port` and `run.port`, as a user meets them."""

import os
import pickle
import re
import shlex
import subprocess
import sys
from collections import namedtuple

import module_cases
import numpy as np
import pytest
from backend_names import opened
from module_cases import CASES, Rod, noise
from module_kit import assert_same_outcome, file_of, variants_of
from real_command import kernelmatch, refusal_of

import kernelmatch as km
from kernelmatch.standalone.checking import ModuleChecker

MINE = '''
import numpy as np


def decay(u, steps=40, k=0.1):
    """Let it fade."""
    for _ in range(steps):
        u = u - k * u * np.roll(u, 1)
    return u


def make(n):
    return np.random.default_rng(0).random(n), 40


def counted(u):
    return u * len({u[0]})
'''
WITHOUT_HARNESS = "import sys; sys.modules['kernelmatch'] = None; "
PORT = "port mine.py:decay --examples mine.py:make"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "mine.py").write_text(MINE)
    return tmp_path


def python(code, cwd, **variables):
    command, environment = [sys.executable, "-c", WITHOUT_HARNESS + code], os.environ | variables
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def run_tests(cwd):
    arguments = "['-q', '-p', 'no:kernelmatch', '-p', 'no:cacheprovider']"
    return python(f"import pytest; sys.exit(pytest.main({arguments}))", cwd)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pycuda", "pyopencl", "cupy", "numba-cuda", "numba-cpu"])
def test_a_module_and_its_test_work_without_kernelmatch(folder, name):
    opened(name)
    words = f"{PORT} --backend {name} --out fast/mine.py --test --vary dtype=float32,float64"
    done = kernelmatch(*words.split(), cwd=folder)
    assert done.returncode == 0, done.stderr
    assert done.stdout.endswith("from mine import decay\n")
    status, output = run_tests(folder / "fast")
    assert status == 0, output
    assert "2 passed" in output
    if name == "numba-cpu":
        code = "import numpy as np, mine; mine.decay(np.ones(9))"
        status, output = python(code, folder / "fast", NUMBA_DEBUG_CACHE="1")
        assert (status, "data loaded" in output, "data saved" in output) == (0, True, False)
    if name == "pyopencl":
        (folder / "mine.py").write_text(MINE.replace("u - k", "u - 1.01 * k"))
        assert "2 failed" in run_tests(folder / "fast")[1]


@pytest.mark.slow
def test_a_run_on_files_gives_the_library_its_tuning_and_the_examples(folder):
    opened("pyopencl")
    np.save(folder / "u.npy", noise(500))
    words = "tune mine.py:decay --input u.npy --param k=0.2 --backend pyopencl --scope roundtrip"
    kernelmatch(*words.split(), "--implementation", "ported", "--budget", 2, "--out", "run.json",
                "--no-report", cwd=folder)  # fmt: skip
    (best,) = (search.best for search in km.load(folder / "run.json").searches)
    (folder / "fast.py").write_text("old")
    words = "port mine.py:decay --from run.json --out fast.py --overwrite --test"
    done = kernelmatch(*shlex.split(words), cwd=folder)
    assert done.returncode == 0, done.stderr
    text = (folder / "fast.py").read_text()
    assert all(f"\n{pair.replace('=', ' = ')}\n" in text for pair in best.split())
    assert '"k": 0.2' in (folder / "test_fast.py").read_text()
    assert "1 passed" in run_tests(folder)[1]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (f"{PORT} --out fast.py", "port needs a library"),
        (f"{PORT} --backend jax --out fast.py", "jax has no ports"),
        (f"{PORT} --backend cupy --backend pycuda --out fast.py", "one library"),
        (f"{PORT} --backend cupy --out my-port.py", "could not be imported"),
        (f"{PORT} --backend cupy --out cupy.py", "would hide the module cupy"),
        (f"{PORT} --backend cupy --out old.py", "old.py exists.*--overwrite"),
        (f"{PORT} --backend cupy --out new.py --test", "test_new.py exists"),
        (f"{PORT} --backend cupy --out mine.py --overwrite", "what the port is made from"),
        ("port log10 --backend cupy --out fast.py", "one plain function"),
    ],
)
def test_bad_usage_changes_nothing(folder, words, message):
    for name in "old.py", "test_new.py":
        (folder / name).write_text("mine")
    before = {path: path.read_text() for path in folder.iterdir()}
    assert re.search(message, refusal_of(words, folder))
    assert {path: path.read_text() for path in folder.iterdir()} == before


@pytest.mark.slow
def test_a_function_without_a_port_gets_the_reason_and_no_file(folder):
    opened("pyopencl")
    np.save(folder / "u.npy", noise(9))
    words = "port mine.py:counted --input u.npy --backend pyopencl --out fast.py"
    done = kernelmatch(*words.split(), cwd=folder)
    assert (done.returncode, "has no port" in done.stderr) == (2, True)
    assert not (folder / "fast.py").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new"),
    [("(steps, k))", "(steps, 0.2))"), ("        device.download(dense, native)\n", "")],
)
def test_a_fault_anywhere_in_the_file_is_caught(old, new):
    backend, (function, make) = opened("pyopencl"), CASES["heat"]
    (variant,) = variants_of(function, make(20), "pyopencl")
    file = file_of([variant], backend)
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(km.KernelmatchError, match="is wrong, so it is not written"):
        ModuleChecker(file, backend, lambda step: None).check(variant)


@pytest.mark.slow
def test_km_port_uses_the_callers_own_objects():
    opened("pyopencl")
    pair, rng = namedtuple("pair", "value total"), np.random.default_rng(1)

    def shake(x):
        return pair(x + rng.random(x.shape) + np.random.default_rng().random() * 0, x.sum())

    got = km.port(shake, inputs=noise(9), backend="pyopencl")(np.zeros(5))
    assert type(got) is pair
    np.testing.assert_array_equal([*got.value, rng.random()], noise(6, seed=1))

    rod = Rod(noise(9))
    km.port(rod.step, backend="pyopencl")(dt=0.5)
    assert rod.t == 0.5


@pytest.mark.slow
def test_km_port_takes_the_globals_as_they_are_now(monkeypatch):
    opened("pyopencl")
    monkeypatch.setattr(module_cases, "TABLE", noise(300))
    fast = km.port(module_cases.weighted, inputs=noise(300), backend="pyopencl")
    assert_same_outcome(module_cases.weighted, fast, noise(300, seed=1))


@pytest.mark.slow
def test_a_file_that_the_function_imports_is_never_overwritten(folder):
    opened("pyopencl")
    (folder / "units.py").write_text("K = 1")
    (folder / "mine.py").write_text(f"import units\n{MINE}")
    done = kernelmatch(*f"{PORT} --backend pyopencl --out units.py --overwrite".split(), cwd=folder)
    assert (done.returncode, (folder / "units.py").read_text()) == (2, "K = 1")


@pytest.mark.slow
def test_a_run_hands_over_its_best_port_and_says_if_numpy_won(tmp_path):
    opened("pyopencl")
    function, make = CASES["blend"]
    run = km.run(function, inputs=make(9), backends=["numpy", "pyopencl"], scopes="roundtrip")
    with pytest.warns(UserWarning, match=r"numpy/plain won that run; go on calling it as it is"):
        fast = run.port(out=tmp_path / "fast.py")
    assert_same_outcome(function, fast, *make(33))
    assert "import pyopencl" in (tmp_path / "fast.py").read_text()
    with pytest.raises(km.KernelmatchError, match=r"km\.port\(function, from_run=run\)"):
        pickle.loads(pickle.dumps(run)).port()
