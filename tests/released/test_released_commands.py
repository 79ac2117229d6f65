"""The flags and exit statuses of `run`, `verify` and `doctor`, and the run file's keys."""

import json
import re
from importlib import metadata

import numpy as np
import pytest
from as_released import (
    BACKENDS,
    ONE_SIZE,
    SCALE,
    assert_report_in,
    in_process,
    read_json,
    values,
    words,
)
from real_command import first_on_path, kernelmatch

FROZEN = read_json(ONE_SIZE)


def command(text, folder):
    return in_process(*words(text), "--plugin", SCALE, cwd=folder).exit_code


def real_command(text, folder):
    return kernelmatch(*words(text), "--plugin", SCALE, cwd=folder).returncode


def keys_of(value, where=""):
    """Return the path to every key, with the members of a list taken together."""
    if isinstance(value, list):
        return {key for item in value for key in keys_of(item, where)}
    if not isinstance(value, dict):
        return set()
    paths = {f"{where}/{key}": item for key, item in value.items()}
    return set(paths).union(*(keys_of(item, path) for path, item in paths.items()))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    status = command(
        "run scale --backend numpy --implementation plain --dataset ramp --param factor=3 "
        "--param top=0.5 --preset reference --device 0 --timeout 300 --out out/x.json",
        folder,
    )
    assert status == 0
    return folder


@pytest.mark.slow
def test_run_obeys_its_flags_and_puts_the_report_beside_out(folder):
    document = read_json(folder / "out/x.json")
    assert (document["command"], document["preset"]) == ("run", "reference")
    (case,), (workload,) = document["cases"], document["workloads"]
    assert (case["implementation"], case["dataset"], case["size"]) == ("plain", "ramp", "64x128")
    assert float(workload["parameters"]["factor"]) == 3
    assert_report_in(folder / "out/x-report")
    assert [path.name for path in folder.iterdir()] == ["out"]


@pytest.mark.slow
def test_a_new_run_file_has_every_released_key_and_default_scope(folder):
    document = read_json(folder / "out/x.json")
    assert (document["format"], document["version"]) == ("kernelmatch-run", 1)
    assert document["complete"] is True
    assert keys_of({**FROZEN, "pictures": {}}) - keys_of(document) == set()


@pytest.mark.slow
def test_run_exits_1_for_a_failed_case(tmp_path):
    np.save(tmp_path / "x.npy", np.ones((5, 6), np.float32))
    status = command(
        "run --implementation scale/numpy/raises --input x.npy --size 4x4 --size 6x8 "
        "--scope kernel --scope roundtrip --no-report --out x.json",
        tmp_path,
    )
    assert status == 1
    cases = read_json(tmp_path / "x.json")["cases"]
    assert values(cases, "implementation", "dataset", "status") == {("raises", "x.npy", "failed")}
    assert values(cases, "size") == {"4x4", "6x8"}
    assert {path.name for path in tmp_path.iterdir()} == {"x.npy", "x.json"}


@pytest.mark.slow
def test_verify_exits_1_for_a_wrong_case(tmp_path):
    np.save(tmp_path / "x.npy", np.ones((5, 6), np.float32))
    assert command("verify --implementation numpy/wrong --input x.npy --out x.json", tmp_path) == 1
    assert values(read_json(tmp_path / "x.json")["cases"], "size", "status") == {("5x6", "wrong")}


@pytest.mark.slow
def test_verify_obeys_its_flags_and_exits_2_if_a_named_backend_cannot_run(tmp_path):
    status = real_command(
        "verify scale --backend numpy --backend cupy --implementation plain --implementation "
        "library --dataset ramp --param factor=3 --preset sweep --device 0 --timeout 300 "
        "--out x.json",
        tmp_path,
    )
    assert status == 2
    document = read_json(tmp_path / "x.json")
    cases = document["cases"]
    assert (document["command"], document["preset"]) == ("verify", "sweep")
    assert values(cases, "backend", "status") == {("numpy", "ok"), ("cupy", "unavailable")}
    assert values(cases, "dataset", "size") == {("ramp", "64x64"), ("ramp", "128x128")}
    assert float(document["workloads"][0]["parameters"]["factor"]) == 3
    assert not any(case["timings"] for case in cases)


@pytest.mark.slow
def test_run_exits_2_for_bad_input(tmp_path):
    assert real_command("run --size large", tmp_path) == 2


def test_the_default_timeout(tmp_path):
    done = in_process("run", "-h", cwd=tmp_path)
    assert done.exit_code == 0
    assert re.search(r"\b120\b", done.stdout)


@pytest.mark.slow
def test_version(tmp_path):
    done = kernelmatch("--version", cwd=tmp_path)
    assert done.returncode == 0
    assert done.stdout.split()[-1] == metadata.version("kernelmatch")


@pytest.mark.slow
def test_doctor_json(tmp_path):
    # These are slow to load, and the keys are the same for a library that is unavailable.
    for name in ("numba", "pyopencl", "cv2", "torch", "jax"):
        (tmp_path / f"{name}.py").write_text("raise ImportError('hidden')")
    hidden = {"PYTHONPATH": first_on_path(tmp_path)}
    done = kernelmatch("doctor", "--json", "--device", "0", cwd=tmp_path.parent, env=hidden)
    assert done.returncode == 0
    document = json.loads(done.stdout)
    wanted = {key: FROZEN[key] for key in ("environment", "backends")}
    assert keys_of(wanted) - keys_of(document) == set()
    backends = document["backends"]
    assert [backend["name"] for backend in backends if backend["name"] in BACKENDS] == BACKENDS
    assert all(backend["ok"] is (backend["device"] is not None) for backend in backends)
