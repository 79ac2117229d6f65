"""After a real run, the command that the verdict ends with works when it is pasted."""

import contextlib
import subprocess
import time

import numpy as np
import pytest
from made_up_runs import case, with_job
from typer.testing import CliRunner
from verdict_helpers import (
    run_with,
    text_arguments,
    verdict_of_run,
)

import kernelmatch as km
from kernelmatch.cli.commands import app
from kernelmatch.results.invocation import Argument, Invocation
from kernelmatch.standalone.checking import import_file

pytestmark = pytest.mark.slow

X = np.random.default_rng(0).random((24, 36), np.float32)
MINE = """
import time
import numpy as np

def blend(x, y, gain=2):
    return gain * x + y

def mean(frames):
    return frames.mean(axis=0)

def dozing(x):
    time.sleep(0.005)
    return 2 * x
"""
AWAKE = """
import kernelmatch as km

@km.implementation("dozing", backend="numpy", returns=True)
def awake(device):
    return lambda x: 2 * x
"""
QUICK_OPTIONS = "--backend=numpy", "--scope=roundtrip", "--no-report", "--out=run.json"


def run_command(folder, *args):
    """Run a command in this process, which saves starting one, and return what it printed."""
    with contextlib.chdir(folder):
        result = CliRunner().invoke(app, args, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def next_command(output):
    return output.partition("Run file:")[0].splitlines()[-1].strip()


def paste(command, folder):
    """Let a real shell split and expand the command, and then run it."""
    script = rf'kernelmatch() {{ printf "%s\0" "$@"; }}; {command}'
    words = subprocess.check_output(["sh", "-c", script], cwd=folder, text=True)
    run_command(folder, *words.split("\0")[:-1])


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "mine.py").write_text(MINE)
    return tmp_path


def test_awkward_names_and_parameters_reach_apply(folder):
    first, second = "my data/it's  $HOME.npy", "-b;`x`.npy"
    (folder / "my data").mkdir()
    (folder / "blend-result").mkdir()
    np.save(folder / first, X)
    np.save(folder / second, X + 1)
    args = "--input", first, f"--input={second}", "--param", "gain=3"
    output = run_command(folder, "run", "mine.py:blend", *args, *QUICK_OPTIONS)
    paste(next_command(output), folder)
    (result,) = (folder / "blend-result-2").iterdir()
    np.testing.assert_array_equal(np.load(result), 3 * X + (X + 1))
    assert "my data" not in (folder / "run.json").read_text()
    assert "folders put back" in verdict_of_run(km.load(folder / "run.json")).next_step.introduction


def test_a_folder_that_was_timed_as_a_stack_is_applied_as_one(folder):
    (folder / "frames").mkdir()
    for number in range(3):
        np.save(folder / "frames" / f"{number}.npy", X + number)
    output = run_command(folder, "run", "mine.py:mean", "--input", "frames", *QUICK_OPTIONS)
    paste(next_command(output), folder)
    np.testing.assert_allclose(np.load(folder / "mean-result.npy"), X + 1, 1e-6)


def test_the_whole_command_is_timed_for_the_winner_and_numpy(folder):
    (folder / "awake.py").write_text(AWAKE)
    names = [f"day {number}.npy" for number in range(9)]
    for name in names:
        np.save(folder / name, X)
    args = "--plugin=awake.py", "--input", *names, "--scope=job"
    output = run_command(folder, "run", "mine.py:dozing", *args, *QUICK_OPTIONS)
    run = km.load(folder / "run.json")
    timed = [(command.implementation.short_name, command.all_calls) for command in run.commands]
    assert timed == [("numpy/awake", 9), ("numpy/plain", 9)], output
    assert "on 9 inputs, start-up included" in output
    assert "--input 'day '*.npy --out" in next_command(output)
    paste(next_command(output), folder)
    assert sorted(path.name for path in (folder / "dozing-result").iterdir()) == names


def test_arrays_get_a_call_in_python():
    def shifted(x, offset, mask, gain=1.0):
        return gain * x * mask + offset

    scope = {"km": km, "shifted": shifted, "x": X, "mask": X > 0.5}
    args = {"inputs": (X, 0.5), "parameters": {"mask": scope["mask"], "gain": 3.0}}
    step = verdict_of_run(km.run(shifted, **args, backends="numpy", scopes="roundtrip")).next_step
    assert step.introduction == "Next, go on calling it as it is:"
    np.testing.assert_array_equal(eval(step.command, scope), shifted(X, 0.5, X > 0.5, 3.0))


def test_a_run_from_python_times_km_apply(tmp_path):
    def dozing(x, gain):
        time.sleep(0.005)
        return gain * x

    @km.implementation("dozing", backend="numpy", returns=True)
    def awake(device):
        return lambda x, gain: gain * x

    run = km.run(
        dozing,
        awake,
        inputs=(X, 2.0),
        backends="numpy",
        out=tmp_path / "run.json",
    )
    assert [call.implementation.short_name for call in run.calls] == ["numpy/awake"], run.notes
    assert km.load(tmp_path / "run.json").calls == run.calls


def test_the_module_that_the_next_step_writes_can_be_called(tmp_path):
    pytest.importorskip("numba")
    (tmp_path / "mine.py").write_text("def f(x, k=1):\n    return k * x + 1\n")
    np.save(tmp_path / "my data.npy", X)
    # The port is 30 times as fast in a call, but no faster from files to files.
    cases = case("numpy/plain", 3e-3, job=0.03), case("numba-cpu/ported", 1e-4, job=0.03)
    settings = {"k": Argument("text", "3")}
    invocation = Invocation(text_arguments("mine.py:f"), text_arguments("my data.npy"), settings)
    run = with_job(run_with(invocation, *cases, gpu=None), reading=0.01)
    paste(verdict_of_run(run).next_step.command, tmp_path)
    np.testing.assert_allclose(import_file(tmp_path / "kernels.py").f(X, k=3), 3 * X + 1, 1e-6)


def test_a_wrong_route_is_counted_but_fails_no_run(folder):
    pytest.importorskip("numba")
    (folder / "wraps.py").write_text(
        "import numpy as np\n"
        "def halved(a, b):\n"
        "    out = np.empty_like(a)\n"
        "    for i in range(a.size):\n"
        "        out[i] = (a[i] + b[i]) // 2\n"
        "    return out\n"
    )
    for name, array in zip("ab", np.random.default_rng(0).integers(0, 256, (2, 99)), strict=True):
        np.save(folder / name, array.astype(np.uint8))
    args = "wraps.py:halved", "--input", "a.npy", "b.npy"
    chosen = "--implementation=plain", "--implementation=numba-cpu/as_is", "--out=run.json"
    output = run_command(folder, "verify", *args, *chosen)
    assert "halved: 1 implementation verified, 1 wrong." in output
    assert next_command(output) == f"kernelmatch run {' '.join(args)}"
    run = km.load(folder / "run.json")
    assert run.ok and run.to_frame().status.tolist() == ["ok", "wrong"]
    assert "doctor" not in output
