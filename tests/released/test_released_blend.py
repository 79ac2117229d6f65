"""The file that `kernelmatch new` gave to users, and the one that it gives now."""

import re
import shutil

import pytest
from as_released import BLEND, assert_report_in, in_process, read_json, values
from real_command import kernelmatch

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("blend")
    shutil.copy(BLEND, folder / "blend.py")
    done = in_process("run", "--plugin", "blend.py", "--scope", "kernel", cwd=folder)
    assert done.exit_code == 0, done.output
    return folder


@pytest.fixture(scope="module")
def saved(folder):
    (path,) = (folder / "results").iterdir()
    return path


@pytest.mark.parametrize("backend", ["numpy", "pycuda", "pyopencl", "cupy", "numba-cuda"])
def test_the_released_file_runs_in_each_library_that_is_present(saved, backend):
    document = read_json(saved)
    (record,) = (record for record in document["backends"] if record["name"] == backend)
    (case,) = (case for case in document["cases"] if case["backend"] == backend)
    is_present = backend == "numpy" or record["device"]
    wanted = ("ok", ["kernel"]) if is_present else ("unavailable", [])
    assert (case["status"], list(case["timings"])) == wanted


def test_the_default_operation_preset_dataset_and_size(saved):
    document = read_json(saved)
    assert document["preset"] == "quick"
    assert values(document["cases"], "operation", "dataset", "size") == {
        ("blend", "generated", "1024x1024")
    }


def test_the_default_places(folder, saved):
    assert re.fullmatch(r"run-\d{8}-\d{6}\.json", saved.name)
    assert_report_in(folder / "reports" / saved.stem)


def test_new_writes_a_file_that_verifies_and_never_replaces_it(tmp_path):
    assert in_process("new", "mine", cwd=tmp_path).exit_code == 0
    arguments = "mine", "--plugin", "mine.py", "--backend", "numpy", "--size", "8x8"
    assert in_process("verify", *arguments, cwd=tmp_path).exit_code == 0
    assert [path.name for path in tmp_path.iterdir() if path.name != "__pycache__"] == ["mine.py"]
    assert kernelmatch("new", "mine", cwd=tmp_path).returncode == 2
