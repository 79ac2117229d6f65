"""The pytest plug-in and the export work with the real pytest-benchmark."""

import json
import random
import subprocess
import sys

import pytest
from made_up_runs import GPU, case, made_up_run
from real_command import kernelmatch
from timed_plugins import plugin, write

from kernelmatch.core.errors import KernelmatchError
from kernelmatch.results.pytest_benchmark import to_pytest_benchmark
from kernelmatch.results.records import Timing
from kernelmatch.results.runfile import save

Stats = pytest.importorskip("pytest_benchmark.stats").Stats

# Reading the processor's details takes pytest-benchmark seconds.
QUICK = "import pytest_benchmark.plugin\npytest_benchmark.plugin.get_cpu_info = dict\n"
MARKED = """
import pytest

@pytest.mark.benchmark(min_rounds=2)
@pytest.mark.kernelmatch({})
def test_speed(kernelmatch_benchmark):
    kernelmatch_benchmark()
"""
LATE = """
def going_wrong():
    def kernel(out, x):
        costing(1e-3, factor=3 if timed else 2)(out, x)
    return kernel

timed = []
HostSampler.__call__ = lambda sampler: timed.append(1) or stated_time(sampler)
"""


def python(folder, *args):
    command = [sys.executable, "-m", *args]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.slow
def test_only_right_cases_get_times_and_they_are_the_workers(tmp_path):
    kernels = plugin(
        plain="costing(0.25)",
        wrong="costing(1, factor=3)",
        absent="__import__('not_there')",
        late="timed.clear() or going_wrong()",
    )
    test = MARKED.format('plugins="mine.py", sizes="32x48", scopes=["kernel", "upload"]')
    write(tmp_path, {"b/mine.py": kernels + LATE, "b/test_it.py": test, "conftest.py": QUICK})
    args = "-k", "not upload or plain", "--benchmark-json=out.json", "-rs"
    status, output = python(tmp_path, "pytest", *args)
    assert status == 1
    assert "2 failed, 1 passed, 2 skipped" in output
    assert "not_there" in output
    assert "wrong after many calls" in output
    saved = json.loads((tmp_path / "out.json").read_text())
    (only,) = saved["benchmarks"]
    assert only["name"] == "test_speed[double/numpy/plain-generated-32x48-kernel]"
    assert (only["group"], only["params"]["scope"]) == ("double 32x48 generated", "kernel")
    assert set(only["stats"]["data"]) == {0.25}
    assert saved["machine_info"]["kernelmatch"]["numpy"]["device"].endswith("(CPU)")


@pytest.mark.slow
def test_autosave_compare_and_compare_fail(tmp_path):
    test = MARKED.format('plugins="mine.py", scopes="kernel"')
    files = {"mine.py": plugin(plain="costing(0.001)"), "test_it.py": test, "conftest.py": QUICK}
    write(tmp_path, files)
    assert python(tmp_path, "pytest", "--benchmark-autosave")[0] == 0
    (stored,) = tmp_path.glob(".benchmarks/*/*.json")
    stored.write_text(stored.read_text().replace('"threads": 1', '"threads": 7'))
    write(tmp_path, {"mine.py": plugin(plain="costing(0.002)")})
    args = "--benchmark-compare", "--benchmark-compare-fail=median:10%"
    status, output = python(tmp_path, "pytest", *args)
    assert status != 0
    assert "Field 'median' has failed" in output
    assert "machine_info is different" not in output
    assert "the saved numpy times had threads 7, now 1" in output


@pytest.mark.slow
def test_definitions_in_the_test_file_are_verified_even_with_timing_off(tmp_path):
    kernels = plugin(plain="costing(1)", wrong="costing(1, factor=3)")
    write(tmp_path, {"test_it.py": kernels + MARKED.format('double, scopes="kernel"')})
    _, output = python(tmp_path, "pytest", "--benchmark-disable", "--import-mode=importlib")
    assert "1 failed, 1 passed" in output
    assert "double/numpy/wrong wrong" in output


@pytest.mark.slow
def test_the_marker_takes_rivals_as_functions_and_from_files_beside_the_test(tmp_path):
    functions = "def double(x): return 2 * x\ndef added(x): return x + x\n"
    options = 'rivals=[added, "other.py:off"], implementations="rivals", scopes="kernel"'
    test = functions + MARKED.format(f'double, sizes="8x8", {options}')
    write(tmp_path, {"b/test_it.py": test, "b/other.py": "def off(x): return 3 * x"})
    _, output = python(tmp_path, "pytest", "--benchmark-disable")
    assert "1 failed, 2 passed" in output
    assert "double/numpy/off wrong" in output


@pytest.mark.slow
def test_a_mistake_in_the_marker_is_named(tmp_path):
    write(tmp_path, {"test_it.py": MARKED.format('"log10", backend="numpy"')})
    status, output = python(tmp_path, "pytest")
    assert status == 2
    assert "did you mean backends?" in output


@pytest.mark.slow
def test_it_loads_nothing_for_other_tests_and_needs_no_pytest_benchmark(tmp_path):
    other = """
import sys

def test_other():
    assert "numpy" not in sys.modules
    ours = {name for name in sys.modules if name.startswith("kernelmatch.")}
    light = "core", "core.errors", "core.forks", "regression", "regression.pytest_plugin"
    assert ours == {"kernelmatch." + name for name in light}
"""
    write(tmp_path, {"test_it.py": MARKED.format('"log10"') + other})
    status, output = python(tmp_path, "pytest", "-p", "no:benchmark", "-rs")
    assert status == 0
    assert "1 passed, 1 skipped" in output
    assert "needs pytest-benchmark" in output


@pytest.mark.parametrize("count", [1, 2, 3, 4, 5, 6, 7, 30, 201])
def test_exported_statistics_are_pytest_benchmarks_own(count):
    rng, theirs = random.Random(count), Stats()
    theirs.data = [rng.lognormvariate(-7, 1) for _ in range(count)]
    run = made_up_run([case("cupy/plain", kernel=Timing(tuple(theirs.data)))])
    ours = to_pytest_benchmark(run)["benchmarks"][0]["stats"]
    assert {name: ours[name] for name in Stats.fields} == pytest.approx(theirs.as_dict())


@pytest.mark.slow
def test_pytest_benchmark_compare_reads_the_export(tmp_path):
    cases = [case("cupy/plain", kernel=42e-6), case("numpy/plain", status="wrong")]
    save(made_up_run(cases), tmp_path / "run.json")
    done = kernelmatch("export", "run.json", "--format", "pytest-benchmark", cwd=tmp_path)
    assert "wrong or failed" in done.stderr
    assert json.loads(done.stdout)["machine_info"]["kernelmatch"]["cupy"]["device"] == GPU
    write(tmp_path, {"out.json": done.stdout})
    status, output = python(tmp_path, "pytest_benchmark", "compare", "out.json", "--csv=table")
    assert status == 0, output
    assert "log10/cupy/plain-stars-1024x1024-kernel" in output
    assert "42.0000" in output
    assert "numpy" not in output


def test_a_run_without_times_is_not_exported():
    with pytest.raises(KernelmatchError, match="no times"):
        to_pytest_benchmark(made_up_run([case("numpy/plain")]))


@pytest.mark.slow
def test_a_saved_time_that_cannot_be_compared_fails_unless_its_kernel_was_removed(tmp_path):
    one = "costing(0.001)"
    test = MARKED.format('plugins="mine.py", scopes="kernel", sizes=["8x8", "9x9"]')
    kernels = plugin(plain=one, absent=one, removed=one)
    write(tmp_path, {"mine.py": kernels, "test_it.py": test, "conftest.py": QUICK})
    assert python(tmp_path, "pytest", "--benchmark-autosave")[0] == 0
    kernels = plugin(plain=one, absent="__import__('not_there')", never="__import__('not_there')")
    write(tmp_path, {"mine.py": kernels, "test_it.py": test.replace(', "9x9"', "")})
    args = "--benchmark-compare", "--benchmark-compare-fail=median:10%"
    _, output = python(tmp_path, "pytest", *args)
    assert "3 failed, 1 passed, 1 skipped" in output
    assert "cannot be compared: the test no longer has double/numpy/plain-generated-9x9" in output
    assert "cannot be compared: double/numpy/absent is unavailable" in output
