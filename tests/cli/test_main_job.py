"""The command line, end to end."""

import csv
import io
import json
import socket
import subprocess
import sys

import numpy as np
import pytest
from astropy.io import fits
from backend_names import BUILT_IN_BACKENDS, HOST_BACKENDS
from real_command import kernelmatch, refusal_of, write_plugin

import kernelmatch as km
from kernelmatch.core.scopes import SCOPES
from kernelmatch.results.csv_rows import COLUMNS


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    counts = np.random.default_rng(0).integers(0, 65536, (120, 130), np.uint16)
    fits.writeto(folder / "frame.fits", counts)
    done = kernelmatch("run", "log10", "--input", folder / "frame.fits", cwd=folder)
    assert done.returncode == 0, done.stdout + done.stderr
    (path,) = (folder / "results").iterdir()
    return folder, done, path


def test_every_library_present_is_timed_in_every_scope_and_the_others_say_why(job):
    _, done, path = job
    run = km.load(path)
    assert run.complete and [each.name for each in run.backends] == list(BUILT_IN_BACKENDS)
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


def test_it_leaves_a_chart_and_a_run_file_that_names_no_machine(job):
    folder, _, path = job
    assert list((folder / "reports" / path.stem).rglob("*.png"))
    text = path.read_text()
    assert str(folder) not in text and sys.prefix not in text
    assert json.dumps(socket.gethostname()) not in text
    run = km.load(path)
    assert run.workloads[0].key == ("log10", "frame.fits", "120x130")
    assert len({each.hash for each in run.implementations}) == len(run.implementations)


def test_export_gives_the_contracts_columns(job):
    folder, _, path = job
    rows = list(csv.DictReader(io.StringIO(kernelmatch("export", path, cwd=folder).stdout)))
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


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run log1O", "did you mean log10"),
        ("run log10 --backend cuda", "there is no backend 'cuda'"),
        ("run log10 --size 12", "height x width"),
        ("run gemm --size 4x4", "write m x n x k"),
        ("run slope --param dx=1 --param dx=2", "--vary dx=1,2"),
        ("run slope --param dx=1 --vary dx=2,3", "both set and varied"),
        ("run slope --vary dz=2,3", "has no parameter 'dz'"),
        ("run gemm --vary dtype=float32,float", "cannot make inputs with dtype=float"),
        ("run log10 --size 0x4", "height x width"),
        ("run log10 --scope total", "there is no scope"),
        ("run log10 --implementation fast", "there is no implementation 'fast'"),
        ("run log10 --dataset photo", "there is no dataset 'photo'"),
        ("run slope --param dz=3", "has no parameter 'dz'"),
        ("run slope --param dx=wide", "must be a number"),
        ("run slope --param dx=1,2", "use --vary dx=1,2"),
        ("run slope --vary dtype=float32,float64", "generator a keyword-only dtype"),
        ("run log10 --input absent.fits", "absent.fits"),
        ("run log10 --plugin absent.py", "does not exist"),
        ("run log10 --out .", "is a folder"),
        ("run log10 --backend pyopencl --device 99", "matches --device 99"),
        ("export absent.json", "cannot read"),
    ],
)
def test_bad_usage_is_named_and_writes_nothing(tmp_path, arguments, message):
    assert message in refusal_of(arguments, tmp_path)
    assert not any(tmp_path.iterdir())


def test_a_refusal_is_printed_and_has_status_2(tmp_path):
    done = kernelmatch("run", "log1O", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (2, f"Error: {refusal_of('run log1O', tmp_path)}\n")
    assert not any(tmp_path.iterdir())


def test_a_backend_that_was_asked_for_must_run(tmp_path):
    asked = ("--backend", "cupy", "--backend", "numpy", "--size", "8x8")
    done = kernelmatch("verify", "log10", *asked, cwd=tmp_path, env={"CUDA_VISIBLE_DEVICES": ""})
    assert done.returncode == 2 and "--backend cupy could not run" in done.stderr


def test_out_never_replaces_another_kind_of_file(tmp_path):
    plugin = write_plugin(tmp_path)
    before = plugin.read_text()
    assert kernelmatch("run", "--plugin", plugin, "--out", plugin, cwd=tmp_path).returncode == 2
    assert plugin.read_text() == before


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


def test_list_names_every_operation(tmp_path, catalog):
    output = kernelmatch("list", cwd=tmp_path).stdout
    assert len(catalog.operations) == 12 and all(
        f"{name}:" in output for name in catalog.operations
    )


@pytest.mark.parametrize(
    ("code", "also_absent"),
    [("import kernelmatch.cli.main", ["numpy"]), ("from kernelmatch import *", [])],
)
def test_importing_loads_no_heavy_library(code, also_absent):
    probe = [sys.executable, "-c", f"import sys; {code}; print(*sys.modules)"]
    loaded = set(subprocess.run(probe, capture_output=True, text=True, check=True).stdout.split())
    heavy = {"cupy", "pycuda", "pyopencl", "numba", "cv2", "pandas", "astropy", "matplotlib"}
    assert not loaded & {*heavy, *also_absent}


def test_files_and_parameters_may_trail_one_option_as_a_shell_expands_them(tmp_path):
    for name in "abcd":
        np.save(tmp_path / f"{name}.npy", np.full((4, 5), ord(name), np.float32))
    words = "verify calibrate --backend numpy --out run.json --input a.npy b.npy c.npy d.npy"
    done = kernelmatch(*words.split(), "--param", "flat_mean=3", "dark_scale=2", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    parameters = km.load(tmp_path / "run.json").workloads[0].parameters
    assert parameters == {"dark_scale": "2.0", "flat_mean": "3"}
