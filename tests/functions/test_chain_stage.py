"""A plain function can be a stage of a chain, and has a `job` scope when its inputs are files."""

import json
from functools import partial

import numpy as np
import pytest
from astropy.io import fits
from backend_names import opened
from real_command import kernelmatch

import kernelmatch as km
from kernelmatch.core.plain_functions import name_stages, parse_stages
from kernelmatch.functions.arguments import bind_examples
from kernelmatch.functions.wrapping import analyse_and_port

MINE = """
import numpy as np

def stretch(x, gain=2.0):
    return np.sqrt(x) * gain

def weighted(x, weights):
    return x * weights

def floats(x):
    return x.astype(np.float32) + 1
"""
FRAMES = np.random.default_rng(0).integers(2000, 3000, (3, 40, 64), np.uint16)
X = FRAMES[0] / np.float32(3000)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(MINE)
    (tmp_path / "night").mkdir()
    for number, frame in enumerate(FRAMES):
        fits.writeto(tmp_path / "night" / f"light{number}.fits", frame)
    np.save("x.npy", X)
    return tmp_path


def scaled(x, by=1.0):
    return x * by


@pytest.mark.parametrize(
    ("word", "chain", "paths"),
    [
        ("hsv+histogram2d", "hsv+histogram2d", []),
        ("mine.py:f+log10", "f+log10", ["mine.py"]),
        ("calibrate+stack_mean+/code/mine.py:f", "calibrate+stack_mean+f", ["/code/mine.py"]),
        ("mine.py:f+c++/mine.py:f", "f+f_2", ["mine.py", "c++/mine.py"]),
        ("mine.py:log10+log10", "log10_2+log10", ["mine.py"]),
        ("c++/mine.py:f", "f", ["c++/mine.py"]),
        ("a+b.py:f", "f", ["a+b.py"]),
        ("log10+a+b.py:f", "log10+f", ["a+b.py"]),
    ],
)
def test_a_plus_joins_stages_unless_it_is_in_a_path(tmp_path, word, chain, paths):
    (tmp_path / "a+b.py").touch()
    names, functions = name_stages([parse_stages(word, tmp_path)])
    assert {*names, *(plain.chain_name for plain in functions)} == {chain}
    assert [plain.path for plain in functions] == paths


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "by_rows"),
    [
        (lambda x, gain=2.0: np.where(x > 0.8, np.sqrt(x) * gain, 0), True),
        (lambda x: x / x.shape[1], True),
        (lambda x: x / x.shape[0], False),
        (lambda x: x if len(x) < 5000 else -x, False),
        (lambda x, mode=1: x if mode == 1 else x[::-1], False),
        (lambda x: x - x.mean(), False),
        (lambda x: x + x[0], False),
        (lambda x: x[::-1] + 1, False),
    ],
)
def test_only_a_function_whose_rows_stand_alone_goes_in_bands(function, by_rows):
    info, ports, _ = analyse_and_port("f", function, bind_examples("f", function, [X], {}, {}))
    assert ports.by_rows == info.operation(function).by_rows == by_rows


@pytest.mark.slow
def test_apply_takes_lambdas_and_partials():
    chain = km.chain(partial(scaled, by=3.0), "log10", lambda x: x - 1, partial(scaled, by=2.0))
    np.testing.assert_allclose(km.apply(chain, X), 2 * (np.log10(3 * X) - 1), 1e-5)
    twice = km.apply(km.chain(scaled, scaled), X, 3.0, scaled_2_by=5.0)
    np.testing.assert_allclose(twice, 15 * X, 1e-6)


@pytest.mark.slow
def test_a_run_keeps_an_integer_of_a_later_stage():
    chain = km.chain("stack_mean", lambda x, k: x - k)
    run = km.verify(chain, parameters={"k": 80}, sizes="20x30", implementations="numpy/plain")
    assert run.ok and run.workloads[0].parameters["k"] == "80"


@pytest.mark.slow
def test_a_function_before_a_stack_gets_one_frame():
    def levelled(frame):
        assert frame.ndim == 2
        return frame - np.float32(frame.min())

    wanted = np.mean([*map(levelled, FRAMES)], axis=0)
    for frames in (FRAMES, [*FRAMES]):
        np.testing.assert_allclose(km.apply(km.chain(levelled, "stack_mean"), frames), wanted, 1e-6)


def test_a_later_function_takes_planes_and_named_arrays():
    picture = np.moveaxis(FRAMES, 0, -1).astype(np.uint8)
    hue, saturation, _ = km.apply("hsv", picture)
    got = km.apply(km.chain("hsv", lambda h, s: np.maximum(h, s)), picture)
    np.testing.assert_array_equal(got, np.maximum(hue, saturation))
    chain = km.chain("stack_mean", lambda x, dark, line: (x - dark) * line)
    got = km.apply(chain, FRAMES, dark=X, line=X[0])
    np.testing.assert_allclose(got, (FRAMES.mean(0) - X) * X[0], 1e-6)


@pytest.mark.slow
def test_a_function_that_cannot_be_a_stage_is_told_why():
    with pytest.raises(km.KernelmatchError, match="dark cannot be given by name; move it"):
        km.apply(km.chain("log10", lambda dark, x: x - dark), X, dark=X)
    with pytest.raises(km.KernelmatchError, match=r"cannot be a stage .* many sizes"):
        km.verify(km.chain(lambda x: x + X, "log10"), inputs=X)
    with pytest.raises(km.KernelmatchError, match="fails on the small samples with which a chain"):
        km.apply(km.chain("log10", lambda x: x + X), X)


@pytest.mark.slow
def test_a_night_ends_in_a_port_and_has_a_job(folder):
    opened("pyopencl")
    run = km.run(
        "calibrate+stack_mean+mine.py:stretch",
        inputs="night",
        parameters={"bias": 1000, "dark": 0, "flat": 1, "gain": 3},
        backends="pyopencl",
        scopes=["kernel", "job"],
    )
    (case,) = run.cases
    assert (case.status, set(case.timings)) == ("ok", {"kernel", "job"}), case.reason
    assert case.stages[-1].name == "stretch/pyopencl/ported"


@pytest.mark.slow
def test_an_automatic_implementation_that_fails_only_leaves_its_library_out(folder):
    opened("pyopencl")

    def wordy(x):
        return np.sort(x).astype("float16").astype(f"float{64:d}")

    chain = km.chain(wordy, "log10")
    run = km.verify(chain, backends=["numba-cpu", "pyopencl"], sizes=(16, 16))
    cases = {case.id.short_name: case for case in run.cases}
    assert {name: case.status for name, case in cases.items()} == {
        "numba-cpu/tuned": "unavailable",
        "numba-cpu/serial": "unavailable",
        "numba-cpu/with_numpy": "ok",
        "pyopencl/tuned": "unavailable",
    }
    assert "cannot run wordy" in cases["numba-cpu/tuned"].reason
    assert "has no port" in cases["pyopencl/tuned"].reason
    assert any("wordy gives float64, which is cast for log10" in note for note in run.notes)


@pytest.mark.slow
def test_a_wrong_kernel_beside_a_port_is_still_wrong(folder):
    @km.implementation("stretch", backend="numba-cpu")
    def rootless(device):
        return lambda out, x, gain: np.multiply(x, gain, out=out)

    run = km.verify("mine.py:stretch+mine.py:floats", rootless, inputs=X, backends="numba-cpu")
    (case,) = run.cases
    assert case.status == "wrong" and "its stage stretch/numba-cpu/rootless" in case.reason


@pytest.mark.slow
def test_a_function_has_a_job_with_the_inputs_that_apply_takes(folder):
    lights = sorted(folder.glob("night/*"))
    options = {"backends": "numpy", "scopes": ["kernel", "job"]}
    run = km.run("mine.py:weighted", inputs=lights, parameters={"weights": "x.npy"}, **options)
    assert set(run.cases[0].timings) == {"kernel", "job"}, run.notes
    assert [job.calls for job in run.jobs] == [3]


TIMED = """
import numpy as np
from kernelmatch.measuring.clocks import HostSampler

def stated_time(sampler):
    sampler._action()
    return SECONDS

HostSampler.__call__ = stated_time

def stretch(x):
    return 2 * x

"""


@pytest.mark.slow
def test_the_gate_finds_a_change_in_a_function_of_a_chain(folder):
    """Each side's clock tells the time that its version of the file states."""
    (folder / "old.py").write_text(f"{TIMED}SECONDS = 0.1")
    (folder / "new.py").write_text(f"{TIMED}SECONDS = 0.2")
    words = "gate log10+new.py:stretch --base=old.py --input x.npy --scope=kernel --json=gate.json"
    done = kernelmatch(*words.split(), "--implementation=numpy/plain", cwd=folder)
    (case,) = json.loads((folder / "gate.json").read_text())["cases"]
    assert (done.returncode, case["verdict"]) == (1, "slower"), done.stdout
