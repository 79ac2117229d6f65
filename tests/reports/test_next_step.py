"""The command that a verdict ends with works when it is pasted."""

import shlex
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from made_up_runs import case, made_up_run
from markdown_it import MarkdownIt
from real_command import COMMAND, kernelmatch

import kernelmatch as km
from kernelmatch.reports.machines import group_by_machine
from kernelmatch.reports.markdown import render_markdown
from kernelmatch.reports.verdict.build import build_verdicts
from kernelmatch.results.invocation import Argument, Invocation
from kernelmatch.results.runfile import save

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
QUICKLY = "--backend=numpy", "--scope=roundtrip", "--no-report", "--out=run.json"


def last_line(text):
    return text.partition("Run file:")[0].splitlines()[-1].strip()


def paste(command, folder):
    function = f'kernelmatch() {{ {shlex.join(COMMAND)} "$@"; }}'
    done = subprocess.run(["sh", "-c", f"{function}; {command}"], cwd=folder, capture_output=True)
    assert done.returncode == 0, (command, done.stderr)


def step_of(run):
    return build_verdicts(group_by_machine([run])[0])[0].next_step


def text(*values):
    return tuple(Argument("text", value) for value in values)


def run_with(invocation, *cases, **fields):
    run = made_up_run(cases or [case("numpy/plain", 1e-3)], **fields)
    run.workloads = [replace(workload, invocation=invocation) for workload in run.workloads]
    return run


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
    given = "--input", first, f"--input={second}", "--param", "gain=3"
    done = kernelmatch("run", "mine.py:blend", *given, *QUICKLY, cwd=folder)
    paste(last_line(done.stdout), folder)
    (result,) = (folder / "blend-result-2").iterdir()
    np.testing.assert_array_equal(np.load(result), 3 * X + (X + 1))
    assert "my data" not in (folder / "run.json").read_text()
    assert "folders put back" in step_of(km.load(folder / "run.json")).lead


def test_a_folder_that_was_timed_as_a_stack_is_applied_as_one(folder):
    (folder / "frames").mkdir()
    for number in range(3):
        np.save(folder / "frames" / f"{number}.npy", X + number)
    done = kernelmatch("run", "mine.py:mean", "--input", "frames", *QUICKLY, cwd=folder)
    paste(last_line(done.stdout), folder)
    np.testing.assert_allclose(np.load(folder / "mean-result.npy"), X + 1, 1e-6)


def test_the_whole_command_is_timed_for_the_winner_and_numpy(folder):
    (folder / "awake.py").write_text(AWAKE)
    names = [f"day {number}.npy" for number in range(9)]
    for name in names:
        np.save(folder / name, X)
    given = "--plugin=awake.py", "--input", *names, "--scope=job"
    done = kernelmatch("run", "mine.py:dozing", *given, *QUICKLY, cwd=folder)
    run = km.load(folder / "run.json")
    timed = [(command.implementation.short_name, command.all_calls) for command in run.commands]
    assert timed == [("numpy/awake", 9), ("numpy/plain", 9)], done.stdout
    assert "on 9 inputs, start-up included" in done.stdout
    assert "--input 'day '*.npy --out" in last_line(done.stdout)
    paste(last_line(done.stdout), folder)
    assert sorted(path.name for path in (folder / "dozing-result").iterdir()) == names


def test_arrays_get_a_call_in_python():
    def shifted(x, offset, mask, gain=1.0):
        return gain * x * mask + offset

    scope = {"km": km, "shifted": shifted, "x": X, "mask": X > 0.5}
    given = {"inputs": (X, 0.5), "parameters": {"mask": scope["mask"], "gain": 3.0}}
    step = step_of(km.run(shifted, **given, backends="numpy", scopes="roundtrip"))
    assert step.lead == "Next, with your shifted, x and mask:"
    np.testing.assert_array_equal(eval(step.command, scope), shifted(X, 0.5, X > 0.5, 3.0))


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
    given = "wraps.py:halved", "--input", "a.npy", "b.npy"
    chosen = "--implementation=plain", "--implementation=numba-cpu/as_is", "--out=run.json"
    done = kernelmatch("verify", *given, *chosen, cwd=folder)
    assert done.returncode == 0 and "halved: 1 implementation verified, 1 wrong." in done.stdout
    assert last_line(done.stdout) == f"kernelmatch run {' '.join(given)}"
    run = km.load(folder / "run.json")
    assert run.ok and run.to_frame().status.tolist() == ["ok", "wrong"]
    assert "doctor" not in done.stdout + done.stderr


LOG10 = Invocation(text("log10"), settings={"dtype": Argument("text", "float64")})
TUNED = Invocation(text("log10"), text("a.npy"), options={"from_run": Argument("text", "t.json")})


@pytest.mark.parametrize(
    ("run", "command"),
    [
        (run_with(LOG10), "kernelmatch run log10 --param dtype=float64 --preset sweep"),
        (
            run_with(LOG10, *(case("numpy/plain", 1e-3, size=size) for size in ("8x8", "9x9"))),
            "kernelmatch apply log10 --input IMAGE --out results/ --implementation numpy/plain",
        ),
        (
            run_with(TUNED, case("opencv/tuned", 1e-3, configuration="rows=2")),
            "kernelmatch apply log10 --input a.npy --out results/ --from t.json "
            "--implementation opencv/tuned",
        ),
        (run_with(TUNED, case("cupy/plain", 1e-3)), "kernelmatch run log10 --input a.npy"),
        (
            run_with(TUNED, case("numpy/plain"), case("cupy/mine", status="wrong")),
            "kernelmatch verify log10 --input a.npy --implementation cupy/mine",
        ),
        (
            run_with(Invocation((*text("hsv"), Argument("variable", "f")), text("a.png"))),
            "km.apply(km.chain('hsv', f), 'a.png', implementation='numpy/plain')",
        ),
    ],
)
def test_the_next_step_follows_from_what_the_run_left_open(run, command):
    assert step_of(run).command == command


def test_a_run_file_without_its_arguments_says_what_to_fill_in():
    step = step_of(run_with(None))
    assert "your FILE" in step.lead and step.command.startswith("kernelmatch apply log10 --input F")


def test_a_run_file_keeps_no_folder_and_no_long_list(tmp_path):
    settings = dict(zip(("flat", "taps"), text("/c/flat.fits", str([0.125] * 9)), strict=True))
    invocation = Invocation(text("/a/mine.py:f"), text("b/x.npy"), settings, text("../p.py"))
    save(run_with(invocation), tmp_path / "run.json")
    assert step_of(km.load(tmp_path / "run.json")).command == (
        "km.apply('mine.py:f', 'x.npy', flat='flat.fits', taps=taps, plugins=['p.py'], "
        "implementation='numpy/plain')"
    )


def test_a_command_stays_text_in_markdown():
    run = run_with(Invocation(text("log10"), text("a\n```\n<b>*x*.npy")))
    (machine,) = group_by_machine([run])
    tokens = MarkdownIt().parse(render_markdown({machine: build_verdicts(machine)}))
    (fence,) = (token for token in tokens if token.type == "fence")
    assert fence.content == f"{step_of(run).command}\n"
