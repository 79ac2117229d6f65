"""A closed pipe loses no results, and a full disk is reported."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from real_command import COMMAND, write_plugin

import kernelmatch as km

pytestmark = pytest.mark.slow

RUN_FILE = Path(__file__).parents[1] / "data/run-version-1.json"


def test_a_closed_pipe_loses_nothing(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    run = "run", "--plugin", write_plugin(tmp_path), "--scope=kernel", "--no-report"
    for arguments in (run, ("compare", RUN_FILE, RUN_FILE, "--json=c.json"), ("export", RUN_FILE)):
        done = subprocess.run([*COMMAND, *arguments], cwd=tmp_path, stdout=writer, stderr=writer)
        assert done.returncode == 0, arguments
    os.close(writer)
    (saved,) = (tmp_path / "results").iterdir()
    assert km.load(saved).complete and km.load(saved).ok
    assert json.loads((tmp_path / "c.json").read_text())["outcome"] == "passed"


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("output_format", ["csv", "pytest-benchmark"])
def test_a_full_disk_is_an_error_with_its_cause(output_format):
    with Path("/dev/full").open("w") as full:
        command = [*COMMAND, "export", RUN_FILE, "--format", output_format]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2
    assert done.stderr.splitlines()[-1].startswith("Error: cannot write the output: No space left")
    assert "Traceback" not in done.stderr
