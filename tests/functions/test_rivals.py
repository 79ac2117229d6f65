"""Rivals are verified against their function and timed beside it, as in docs/rivals.md."""

import json
import pickle
import sys

import numpy as np
import pytest
from backend_names import opened
from real_command import kernelmatch, refusal_of

import kernelmatch as km
from kernelmatch.core.source_pickler import dumps_with_source
from kernelmatch.functions.casting import cast_within
from kernelmatch.plugins.library_search import library_modules_used
from kernelmatch.plugins.pickling import pickle_function

X = np.random.default_rng(0).random((24, 30))
MINE = """
import numpy as np
def scale(x, gain=3.0): return x * gain + 1
def reordered(image, gain=3.0): return 1 + gain * image
def off(x, gain=3.0): return x * gain + 1.01
def make(n): return np.random.default_rng(0).random((n, n))
"""


def scale(x, gain=3.0):
    return x * gain + 1


def statuses(run):
    return {(case.id.short_name, case.variant): case.status for case in run.cases}


@pytest.fixture(scope="module")
def many_rivals():
    import numba

    def plain(image, gain=3.0):
        return 1 + gain * image

    def off(x, gain=3.0):
        return x * gain + 1.01

    def spoils_input(x, gain=3.0):
        x *= gain
        return x + 1

    def fixed_gain(x):
        return x * 3.0 + 1

    def needs_more(x, y, z):
        return x

    return km.run(
        scale,
        inputs=lambda n: np.random.default_rng(0).random((n, n)),
        sizes=[16, 48],
        vary={"dtype": [np.float32, "float64"]},
        rivals=[plain, off, spoils_input, fixed_gain, needs_more, numba.njit(scale)],
        implementations="rivals",
    )


@pytest.mark.slow
def test_each_is_named_after_itself_and_only_the_right_ones_are_timed(many_rivals):
    found = {(case.id.short_name, case.status, bool(case.timings)) for case in many_rivals.cases}
    right = ("numpy/plain", "numpy/plain_2", "numpy/fixed_gain", "numba-cpu/scale")
    assert found == {
        *((name, "ok", True) for name in right),
        *((name, "wrong", False) for name in ("numpy/off", "numpy/spoils_input")),
        ("numpy/needs_more", "failed", False),
    }
    assert len(many_rivals.cases) == 7 * 4 and not many_rivals.ok


@pytest.mark.slow
def test_the_examples_are_cast_and_so_is_a_wider_result(many_rivals):
    dtypes = [workload.inputs[0].dtype for workload in many_rivals.workloads]
    assert dtypes == ["float32", "float32", "float64", "float64"]
    casts = {(case.backend, case.variant, case.casts) for case in many_rivals.cases if case.casts}
    assert casts == {("numba-cpu", "dtype=float32", ("float64 to float32",))}


@pytest.mark.slow
def test_there_is_one_table_and_one_chart(many_rivals):
    assert many_rivals.summary().count("  implementation ") == 1
    assert many_rivals._repr_html_().count("<table>") == 1
    assert [len(panel.lines) for panel in many_rivals.plot().axes] == [4, 4]


@pytest.mark.slow
def test_a_cast_cannot_hide_a_wrong_integer():
    def count(x):
        return (x > 0.5).astype(np.uint8)

    rivals = [lambda x: (x > 0.5) + 256, lambda x: (x > 0.5) + 0.5, lambda x: x > 0.5]
    run = km.verify(count, inputs=X, rivals=rivals, implementations="rivals")
    assert [case.status for case in run.cases] == ["ok", "wrong", "wrong", "ok"]


@pytest.mark.slow
def test_a_dict_of_results_is_matched_by_key():
    def moments(x):
        return {"mean": x.mean(0), "sd": x.std(0)}

    reordered = lambda x: {"sd": x.std(0), "mean": x.mean(0)}  # noqa: E731
    swapped = lambda x: {"sd": x.mean(0), "mean": x.std(0)}  # noqa: E731
    run = km.verify(moments, inputs=X, rivals=[reordered, swapped], implementations="rivals")
    assert [case.status for case in run.cases] == ["ok", "ok", "wrong"]


def test_a_cast_that_would_erase_the_examples_is_refused():
    assert cast_within((X * 0 + 3, 1.5), np.dtype("int32"))[0].dtype == "int32"
    with pytest.raises(km.KernelmatchError, match="values that int32 cannot"):
        cast_within((X, 1.5), np.dtype("int32"))


@pytest.mark.slow
def test_wrappers_with_state_that_cannot_be_pickled_are_made_again():
    torch = pytest.importorskip("torch")
    vectorised = np.vectorize(lambda value: 2 * value, otypes=[float])
    vectorised(X)
    compiled = torch.compile(lambda x: x, options={"max_autotune": True})
    vectorised, compiled = pickle.loads(dumps_with_source((vectorised, compiled)))
    np.testing.assert_array_equal(vectorised(X), 2 * X)
    assert compiled.get_compiler_config()["max_autotune"]


@pytest.mark.slow
def test_a_wrapper_around_a_compiled_function_keeps_its_own_code():
    compiled = pytest.importorskip("torch").compile(lambda x: x)

    def wrapper(x):
        return "the wrapper's"

    # functools.wraps would copy these from the compiled function.
    wrapper.__dict__ = {"__wrapped__": compiled, "get_compiler_config": lambda: {"a": 1}}
    assert pickle.loads(dumps_with_source(wrapper))(1) == "the wrapper's"


def test_a_worker_with_its_own_copy_of_a_module_keeps_its_own_paths(tmp_path, monkeypatch):
    source = (
        "import pathlib\nFILES, GAIN = [pathlib.Path(__file__)], 1\ndef f(): return FILES, GAIN"
    )
    for place in ("client", "worker"):
        (tmp_path / place).mkdir()
        (tmp_path / place / "mirrored.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path / "client")
    import mirrored

    mirrored.GAIN = 3
    pickled = pickle_function(mirrored.f, with_globals=True).pickled
    del sys.modules["mirrored"]
    monkeypatch.syspath_prepend(tmp_path / "worker")
    assert pickle.loads(pickled)() == ([tmp_path / "worker" / "mirrored.py"], 3)


def with_operators(x, gain=3.0):
    assert not isinstance(x, np.ndarray)
    return x * gain + 1


@pytest.mark.slow
@pytest.mark.parametrize("library", ["pyopencl", "torch", "jax", "cupy", "pycuda"])
def test_a_rival_with_a_library_gets_its_arrays(library):
    opened(library)
    rivals = {library: [with_operators, lambda x, gain: scale(np.ones(x.shape), gain)]}
    scopes = ["resident", "roundtrip"]
    run = km.run(scale, inputs=X, rivals=rivals, implementations="rivals", scopes=scopes)
    _, right, on_host = run.cases
    assert (right.id.short_name, [*right.timings]) == (f"{library}/with_operators", scopes)
    assert on_host.status == "failed" and "give the rival without a library" in on_host.reason


@pytest.mark.slow
def test_methods_of_one_object_and_their_cast_arrays():
    class Sim:
        def __init__(self):
            self.u, self.t = X.copy(), 0.0

        def step(self):
            self.u, self.t = self.u * 0.5, self.t + 1

        def fast_step(self):
            self.u, self.t = self.u / 2, self.t + 1

        def forgets_time(self):
            self.u = self.u / 2

    sim = Sim()
    rivals, vary = [sim.fast_step, sim.forgets_time], {"dtype": ["float32"]}
    run = km.verify(sim.step, rivals=rivals, vary=vary, implementations="rivals")
    assert [case.status for case in run.cases] == ["ok", "ok", "wrong"]
    assert run.workloads[0].inputs[0].dtype == "float32"


@pytest.mark.slow
def test_the_command_takes_rivals_beside_the_ports_and_its_next_step_works(tmp_path):
    (tmp_path / "mine.py").write_text(MINE)
    np.save(tmp_path / "x.npy", X)
    words = "mine.py:scale --input x.npy --vary dtype=float32 --rival mine.py:reordered"
    more = "--rival numpy=mine.py:off --backend numpy --backend pyopencl --out run.json"
    done = kernelmatch("verify", *f"{words} {more}".split(), cwd=tmp_path)
    found = {name: status for (name, _), status in statuses(km.load(tmp_path / "run.json")).items()}
    assert done.returncode == 1 and "pyopencl/ported" in found
    assert (found["numpy/reordered"], found["numpy/off"]) == ("ok", "wrong")

    (tmp_path / "mine.py").write_text(MINE.replace("1.01", "1"))
    step = next(line for line in done.stdout.splitlines() if "kernelmatch verify" in line)
    again = kernelmatch(*step.split()[1:], cwd=tmp_path)
    assert again.returncode == 0 and "numpy/off" in again.stdout


@pytest.mark.slow
def test_the_gate_compares_each_rival_with_its_old_version(tmp_path):
    (tmp_path / "old.py").write_text(MINE.replace("1.01", "1"))
    (tmp_path / "new.py").write_text(f"{MINE}def added(x, gain=3.0): return scale(x, gain)\n")
    words = "gate new.py:scale --base old.py --examples new.py:make --size 16 --json gate.json"
    rivals = [f"--rival=new.py:{name}" for name in ("reordered", "off", "added")]
    more = "--implementation=rivals", "--scope=kernel", "--threshold=1000"
    done = kernelmatch(*words.split(), *rivals, *more, cwd=tmp_path)
    rows = {
        row["implementation"]: row
        for row in json.loads((tmp_path / "gate.json").read_text())["cases"]
    }
    assert done.returncode == 1 and rows["reordered"]["old_s"] > 0
    assert (rows["off"]["verdict"], rows["added"]["verdict"]) == ("broken", "added")


@pytest.mark.parametrize(
    ("what", "options", "message"),
    [
        (scale, {"implementations": [scale]}, "give them as rivals="),
        (scale, {"rivals": {"cuda": scale}}, "there is no backend 'cuda'"),
        (scale, {"rivals": ["faster"]}, "names no function"),
        (scale, {"rivals": [X]}, "a rival is a plain function"),
        ("log10", {"rivals": [scale]}, "compared with one plain function"),
    ],
)
def test_mistakes_get_a_message(what, options, message):
    with pytest.raises(km.KernelmatchError, match=message):
        km.run(what, **options)


def test_a_mistake_on_the_command_line_gets_one_too(tmp_path):
    assert "--rival cupy=mine.py:on_gpu" in refusal_of("run a.py:f --rival cupy=g", tmp_path)


def test_the_libraries_of_a_function_leave_out_those_of_methods_that_it_never_calls():
    class Sim:
        def step(self):
            return self.helper()

        def helper(self):
            import cupy

            return cupy

        def save(self):
            import h5py

            return h5py

    assert library_modules_used(Sim.step, Sim()) & {"cupy", "h5py"} == {"cupy"}


@pytest.mark.slow
def test_a_worker_has_the_globals_that_were_set_after_the_import(tmp_path, monkeypatch):
    source = """
import threading
GAIN, OPTIONS, LOCK = 1.0, {"offset": 0.0}, threading.Lock()
def scale(x):
    with LOCK:
        return x * GAIN + OPTIONS["offset"]
"""
    (tmp_path / "set_later.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    import set_later

    set_later.GAIN, set_later.OPTIONS["offset"] = 3.0, 1.0
    rivals = [lambda x: x * 3.0 + 1, lambda x: x * 1.0]
    run = km.verify(set_later.scale, inputs=X, rivals=rivals, implementations="rivals")
    assert [case.status for case in run.cases] == ["ok", "ok", "wrong"]
