"""Parameters are part of a case's identity, in runs, reports, comparisons and pytest."""

import contextlib
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from real_command import kernelmatch
from typer.testing import CliRunner

import kernelmatch as km
from kernelmatch.cli.commands import app
from kernelmatch.core.parameter_values import parse_varied
from kernelmatch.core.presets import preset_sizes

PLUGIN = """
import numpy as np
import kernelmatch as km

def block(shape, rng, *, dtype="float32"):
    return rng.random(shape).astype(dtype)

@km.operation(
    inputs=block,
    reference_size=(16, 24, 32),
    axes=("depth", "rows", "columns"),
    edge_cases={"negative": lambda shape, rng: -rng.random(shape, "f4")},
    flops=lambda out, x: x.size,
)
def scale(x, gain=2.0):
    return x * x.dtype.type(gain)

@km.implementation("scale", backend="numpy", returns=True)
def plain(device):
    return lambda x, gain: x * x.dtype.type(gain)

@km.implementation("scale", backend="numpy")
def single(device):
    return lambda out, x, gain: np.multiply(x, gain, out=out, dtype="f4")
"""
QUICK = ["--plugin=mine.py", "--scope=kernel", "--implementation=plain"]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    return tmp_path


def invoke(words, cwd):
    """Run a command that starts no worker, in this process."""
    with contextlib.chdir(cwd):
        done = CliRunner().invoke(app, words.split(), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


@pytest.mark.slow
def test_each_combination_is_a_case_with_its_own_verdict_and_charts(folder):
    varied = "--vary", "dtype=float32,float64", "gain=3,5", "--size=4x5x6", "--size=8x9x10"
    done = kernelmatch("run", *QUICK, *varied, "--out=run.json", cwd=folder)
    assert done.returncode == 0, done.stderr
    frame = km.load(folder / "run.json").to_frame()
    combinations = [f"dtype={d} gain={g}" for d in ("float32", "float64") for g in (3.0, 5.0)]
    assert list(frame.parameters[::2]) == combinations
    assert frame.gflop_per_s[0] == pytest.approx(120 / frame.median_s[0] / 1e9)
    assert all(f"\nscale ({variant}): " in done.stdout for variant in combinations)
    assert "8x9x10 (depth x rows x columns)" in done.stdout and "GFLOP/s" in done.stdout
    assert "the times of numpy/plain include allocating the results" in done.stdout
    charts = list((folder / "run-report/charts").glob("*-sizes.svg"))
    assert len(charts) == 4 and "depth x rows x columns" in charts[0].read_text("utf-8")

    assert invoke("compare run.json run.json --json=c.json", cwd=folder)
    cases = json.loads((folder / "c.json").read_text())["cases"]
    assert [case["variant"] for case in cases[::2]] == combinations


@pytest.mark.slow
def test_probes_and_own_inputs_follow_the_dtype(folder):
    inputs = np.random.default_rng(0).random((3, 4, 5)).astype("f4")
    run = km.verify(plugins=folder / "mine.py", inputs=inputs, vary={"dtype": ["f4", np.float64]})
    assert [workload.inputs[0].dtype for workload in run.workloads] == ["float32", "float64"]
    assert [case.status for case in run.cases] == ["ok", "ok", "ok", "wrong"]
    assert run.workloads[0].size == "3x4x5"


@pytest.fixture(scope="module")
def two_runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    (folder / "mine.py").write_text(PLUGIN)
    for gain in (3, 5):
        km.run(
            plugins=folder / "mine.py",
            implementations="plain",
            scopes="kernel",
            parameters={"gain": gain},
            out=folder / f"{gain}.json",
        )
    return {path.name: path.read_text() for path in folder.glob("*.json")}


@pytest.mark.slow
@pytest.mark.parametrize("says_what_was_set", [True, False], ids=["today's files", "older files"])
def test_a_report_shows_both_of_two_runs_that_differ_in_a_parameter(
    folder, two_runs, says_what_was_set
):
    for name, text in two_runs.items():
        older = re.sub(r'"settings":\{[^}]*\},', "", text)
        (folder / name).write_text(text if says_what_was_set else older)
    invoke("report 3.json 5.json --out=both", cwd=folder)
    summary = (folder / "both/summary.md").read_text("utf-8")
    assert "**scale (gain=3.0)**" in summary and "**scale (gain=5.0)**" in summary


@pytest.mark.slow
def test_the_gate_and_pytest_tell_the_variants_apart(folder):
    options = "--base=mine.py", "--vary=gain=3,5", "--threshold=900", "--json=gate.json"
    done = kernelmatch("gate", *QUICK, *options, cwd=folder)
    cases = json.loads((folder / "gate.json").read_text())["cases"]
    assert [case["variant"] for case in cases] == ["gain=3.0", "gain=5.0"]
    assert "(gain=5.0)" in done.stdout
    (folder / "test_it.py").write_text(
        "import pytest\n"
        "@pytest.mark.kernelmatch(plugins='mine.py', vary={'gain': [3, 5]}, scopes='kernel')\n"
        "def test_it(kernelmatch_benchmark): kernelmatch_benchmark()"
    )
    command = [sys.executable, "-m", "pytest", "-v", "--benchmark-disable"]
    printed = subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout
    assert "4 passed" in printed and "scale/numpy/single-generated-gain=5.0-4x6x8-kernel" in printed


@pytest.mark.slow
def test_a_size_of_another_rank_leaves_out_an_operation_that_was_not_named(folder):
    (folder / "more.py").write_text(
        PLUGIN.replace("scale", "other").replace(", 32)", ")").replace(', "columns"', "")
    )
    run = km.verify(plugins=folder, sizes="4x4", implementations="plain")
    assert [case.operation for case in run.cases] == ["other"]
    assert "left out scale, whose size is depth x rows x columns" in run.notes


def test_commas_inside_a_value_stay_in_it():
    assert parse_varied(["w=(3,3), (5,5)", "n=1,2"]) == {"w": ["(3,3)", "(5,5)"], "n": ["1", "2"]}


@pytest.mark.parametrize(
    ("reference", "first", "last", "count"),
    [((1 << 22,), (4096,), (1 << 22,), 6), ((1000, 1100, 1200), (16, 18, 19), (250, 275, 300), 5)],
)
def test_a_sweep_keeps_the_proportions_and_stops_when_large(reference, first, last, count):
    sizes = preset_sizes("sweep", reference, False, lambda size: 4 * np.prod(size))
    assert (sizes[0], sizes[-1], len(sizes)) == (first, last, count)


@pytest.mark.slow
def test_the_manuals_examples_are_right(tmp_path):
    text = (Path(__file__).parents[2] / "docs/plugins.md").read_text("utf-8")
    blocks = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    (tmp_path / "manual.py").write_text("".join(blocks))
    run = km.verify(plugins=tmp_path / "manual.py", backends="numpy")
    assert [case.status for case in run.cases] == ["ok"] * 5
