"""The pytest marker and fixture, and the names and keys that benchmark histories are matched by."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from as_released import SCALE, TWO_SIZES, in_process, read_json, values, words

SUITE = """
import pytest

@pytest.mark.kernelmatch(
    "scale", plugins="mine.py", sizes="8x8", backends="numpy", implementations=["plain"]
)
def test_speed(kernelmatch_benchmark):
    kernelmatch_benchmark()
"""
NAME = "scale/numpy/plain-generated-8x8-{}"
PARAMS = {
    "operation": "scale",
    "backend": "numpy",
    "implementation": "plain",
    "dataset": "generated",
    "size": "8x8",
    "scope": "kernel",
}
STATS = words(
    "min max mean stddev rounds median iqr q1 q3 iqr_outliers stddev_outliers outliers ld15iqr "
    "hd15iqr ops total data iterations"
)


def assert_released_keys(document):
    assert set(document) >= {"machine_info", "commit_info", "benchmarks", "datetime", "version"}
    machine, first = document["machine_info"], document["benchmarks"][0]
    assert set(machine) >= {"system", "machine", "python_version", "cpu"}
    assert "numpy" in machine["kernelmatch"]
    assert set(document["commit_info"]) >= {"id", "dirty"}
    assert first["group"] == "scale 8x8 generated"
    assert first["param"] == NAME.format("kernel")
    assert first["params"].items() >= PARAMS.items()
    assert set(first["extra_info"]) >= {"device", "flags"}
    assert set(first["stats"]) >= set(STATS)


def test_export(tmp_path):
    done = in_process("export", TWO_SIZES, "--format", "pytest-benchmark", cwd=tmp_path)
    assert done.exit_code == 0
    document = json.loads(done.stdout)
    assert_released_keys(document)
    assert set(document["machine_info"]["cpu"]) >= {"brand_raw", "count"}
    benchmarks = document["benchmarks"]
    assert all(benchmark["fullname"] == benchmark["name"] for benchmark in benchmarks)
    name = "{operation}/{backend}/{implementation}-{dataset}-{size}-{scope}"
    assert {benchmark["name"]: benchmark["stats"]["data"] for benchmark in benchmarks} == {
        name.format(**case, scope=scope): timing["samples"]
        for case in read_json(TWO_SIZES)["cases"]
        for scope, timing in case["timings"].items()
    }


@pytest.mark.slow
def test_a_marked_test_gives_one_benchmark_for_each_default_scope(tmp_path):
    pytest.importorskip("pytest_benchmark")
    (suite := tmp_path / "suite").mkdir()
    shutil.copy(SCALE, suite / "mine.py")
    (suite / "test_mine.py").write_text(SUITE)
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "--strict-markers", "--benchmark-json=b.json", "suite"],
        cwd=tmp_path,
        # pytest-benchmark turns itself off if it takes this process for a parallel worker.
        env={name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    document = read_json(tmp_path / "b.json")
    assert_released_keys(document)
    assert values(document["benchmarks"], "name") == {
        f"test_speed[{NAME.format(scope)}]" for scope in ("kernel", "roundtrip")
    }
