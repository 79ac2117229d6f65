"""`run` and its neighbours work from end to end on a user's file."""

import csv
import io
import json
import socket
import sys

import numpy as np
import pytest
from astropy.io import fits
from backend_names import BUILT_IN_BACKENDS, HOST_BACKENDS
from real_command import kernelmatch, write_plugin
from typer.testing import CliRunner

import kernelmatch as km
from kernelmatch.cli.commands import app
from kernelmatch.core.scopes import SCOPES
from kernelmatch.results.csv_rows import COLUMNS


def output_of(*args):
    """Run a command in this process, and return its standard output."""
    result = CliRunner().invoke(app, [str(arg) for arg in args], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    counts = np.random.default_rng(0).integers(0, 65536, (120, 130), np.uint16)
    fits.writeto(folder / "frame.fits", counts)
    # These names select one implementation in each library, since each costs a cold compile.
    names = "plain", "numba-cpu/parallel", "opencv/library"
    selected = [f"--implementation={name}" for name in names]
    done = kernelmatch("run", "log10", "--input", folder / "frame.fits", *selected, cwd=folder)
    assert done.returncode == 0, done.stdout + done.stderr
    (path,) = (folder / "results").iterdir()
    return folder, done, path


@pytest.mark.slow
def test_every_library_present_is_timed_in_every_scope_and_the_others_say_why(finished_run):
    _, done, path = finished_run
    run = km.load(path)
    assert run.complete and [backend.name for backend in run.backends] == list(BUILT_IN_BACKENDS)
    for backend in run.backends:
        cases = [case for case in run.cases if case.backend == backend.name]
        if backend.device is None:
            assert {(case.status, bool(case.timings)) for case in cases} == {("unavailable", False)}
            assert done.stdout.count(f"{backend.name} is unavailable: {backend.reason}") == 1
            continue
        absent = {"upload", "download"} if backend.name in HOST_BACKENDS else set()
        assert all({*case.timings, "job"} == set(SCOPES) - absent for case in cases)
        assert any("job" in case.timings for case in cases)
        assert backend.device.label in {ceiling.device for ceiling in run.ceilings}
        assert (backend.device.label in {bus.device for bus in run.buses}) == backend.device.is_gpu


@pytest.mark.slow
def test_it_leaves_a_chart_and_a_run_file_that_names_no_machine(finished_run):
    folder, _, path = finished_run
    assert list((folder / "reports" / path.stem).rglob("*.png"))
    text = path.read_text()
    assert str(folder) not in text and sys.prefix not in text
    assert json.dumps(socket.gethostname()) not in text
    run = km.load(path)
    assert run.workloads[0].id[:3] == ("log10", "frame.fits", "120x130")
    assert len({source.hash for source in run.implementations}) == len(run.implementations)


@pytest.mark.slow
def test_export_gives_the_documented_columns(finished_run):
    *_, path = finished_run
    rows = list(csv.DictReader(io.StringIO(output_of("export", path))))
    assert ",".join(COLUMNS).startswith(
        "device,operation,backend,implementation,dataset,size,status,reason,scope,samples,"
        "median_s,low_s,high_s"
    )
    for row in rows:
        if row["status"] == "ok":
            assert 0 < float(row["low_s"]) <= float(row["median_s"]) <= float(row["high_s"])
            assert row["device"].endswith("(CPU)") == (row["device_kind"] == "cpu")
        else:
            assert row["reason"] and not row["scope"] and not row["median_s"]
    assert {row["speedup"] for row in rows if row["backend"] == "numpy"} == {"1"}


@pytest.mark.slow
def test_a_sweep_tiles_the_users_file_and_says_so(tmp_path):
    np.save(tmp_path / "x.npy", np.ones((70, 70), np.float32))
    plugin = tmp_path / "larger.py"
    plugin.write_text(write_plugin(tmp_path).read_text().replace("(64, 64)", "(100, 100)"))
    run = km.run(plugins=plugin, inputs=tmp_path / "x.npy", preset="sweep")
    assert [(w.size, w.notes[-1]) for w in run.workloads] == [
        ("64x64", "cropped from 70x70"),
        ("128x128", "tiled from 70x70"),
    ]
    assert ["first_call" in case.timings for case in run.cases] == [True, False]


@pytest.mark.slow
def test_files_and_parameters_may_trail_one_option_as_a_shell_expands_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "abcd":
        np.save(tmp_path / f"{name}.npy", np.full((4, 5), ord(name), np.float32))
    words = "verify calibrate --backend numpy --out run.json --input a.npy b.npy c.npy d.npy"
    output_of(*words.split(), "--param", "flat_mean=3", "dark_scale=2")
    parameters = km.load(tmp_path / "run.json").workloads[0].parameters
    assert parameters == {"dark_scale": "2.0", "flat_mean": "3"}


def test_list_names_every_operation(catalog):
    output = output_of("list")
    assert len(catalog.operations) == 12
    assert all(f"{name}:" in output for name in catalog.operations)
