"""A plain function through the real workers: run, new, gate, apply, and a notebook."""

import json
import re
import subprocess
import sys
from types import SimpleNamespace

import kinds_of_code as code
import numpy as np
import pytest
from manual import README, code_blocks, commands
from PIL import Image
from real_command import kernelmatch, refusal_of

import kernelmatch as km

X, Y = np.random.default_rng(0).random((2, 40, 60), np.float32)
MINE = """
import numpy as np

FLOOR = 0.25

def lifted(x):
    return np.maximum(x, FLOOR)

def blend(weight, x, y, gain=2):
    return gain * (weight * lifted(x) + (1 - weight) * y)

def ordered(x):
    return np.sort(x)

def factor(a):
    return np.linalg.cholesky(a)
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "mine.py").write_text(MINE)
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "y.npy", Y)
    return tmp_path


def outcomes(run):
    return {f"{c.backend}/{c.implementation}": c.status for c in run.cases}


def test_the_readme_opens_with_a_command_that_works(tmp_path):
    blocks = code_blocks(README.read_text(encoding="utf-8"))
    (source,) = (text for language, text in blocks if language == "python")
    shell = "".join(text for language, text in blocks if language not in ("python", "text"))
    # CI runs the make commands. Any other example that is added must be run here.
    ((program, *words),) = (each for each in commands(shell) if each[0] != "make")
    assert program == "kernelmatch"
    assert len(source[source.index("def ") :].splitlines()) == 5
    (tmp_path / "mine.py").write_text(source)
    for name, band in (("nir.tif", X), ("red.tif", Y)):
        Image.fromarray((band * 9000).astype(np.uint16)).save(tmp_path / name)
    chosen = "--implementation=plain", "--implementation=numba-cpu/ported", "--out=run.json"
    done = kernelmatch(*words, *chosen, "--no-report", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "ndvi: " in done.stdout and "nir is nir.tif, red is red.tif" in done.stdout
    run = km.load(tmp_path / "run.json")
    assert outcomes(run) == {"numpy/plain": "ok", "numba-cpu/ported": "ok"}
    assert all("kernel" in case.timings for case in run.cases)
    (workload,) = run.workloads
    assert (workload.size, workload.inputs[0].dtype) == ("40x60", "uint16")


@pytest.mark.parametrize("function", [code.scaled_product, code.sparse_rows, code.settle])
def test_awkward_code_is_verified_as_it_is(function):
    run = km.verify(function, inputs=code.EXAMPLES[function], backends="numpy")
    assert outcomes(run) == {"numpy/plain": "ok"}, run.cases[0].reason


def as_list(x):
    return [x + 1, x * 2]


def as_dict(x, gain=2.0):
    return {"scaled": x * gain, "raised": x + gain}


@pytest.mark.parametrize("function", [as_list, as_dict])
def test_results_in_a_list_or_a_dict_have_ports_and_suit_numba(function):
    wanted = ["numba-cpu/as_is", "numba-cpu/ported"]
    run = km.verify(function, sizes="9x7", implementations=wanted)
    assert outcomes(run) == dict.fromkeys(wanted, "ok"), [each.reason for each in run.cases]


def test_sizes_and_varied_parameters_reach_the_function():
    examples = code.EXAMPLES[code.spectrum]
    run = km.verify(code.spectrum, inputs=examples, sizes=[30, 150], backends="numpy")
    assert [(w.inputs[0].shape, w.parameters["n"], w.notes) for w in run.workloads] == [
        ((30,), "30", ("cropped from 100",)),
        ((150,), "150", ("tiled from 100",)),
    ]
    run = km.verify(code.with_helper, vary={"offset": [1, 2.5]}, sizes="9x7", backends="numpy")
    assert run.ok
    assert [(w.size, w.inputs[1].dtype, w.parameters["offset"]) for w in run.workloads] == [
        ("9x7", "float32", "1.0"),
        ("9x7", "float32", "2.5"),
    ]


def test_a_function_of_one_size_ignores_other_sizes_and_says_so():
    run = km.verify(
        code.one_shape, inputs=code.EXAMPLES[code.one_shape], sizes=99, backends="numpy"
    )
    assert [each.size for each in run.workloads] == ["210"]
    assert any("not at those asked for" in note for note in run.notes)


def test_a_function_with_no_port_is_no_failure(folder):
    chosen = "--implementation=plain", "--implementation=numba-cpu/ported", "--backend=numba-cpu"
    done = kernelmatch("verify", "mine.py:ordered", *chosen, "--backend=numpy", cwd=folder)
    assert done.returncode == 0, done.stderr
    assert "np.sort, mine.py line 13, has no port" in done.stdout


FICKLE = {
    "errs": ("return x + 1", r"gets errs \(errs.py line 2\) wrong"),
    "raises": ("raise ValueError('no')", r"ValueError: no \(raises.py, line 5\)"),
    "aborts": ("os.abort()", r"cannot run aborts \(aborts.py line 2\): aborted"),
}


def test_a_route_at_fault_is_left_out_but_a_written_kernel_fails(tmp_path):
    """The route is made to call each function uncompiled, which misbehaves only in its worker."""
    for name, (otherwise, _) in FICKLE.items():
        (tmp_path / f"{name}.py").write_text(
            "import os, sys\n"
            f"def {name}(x):\n"
            "    if 'numba' not in sys.modules:\n"
            "        return 2 * x\n"
            f"    {otherwise}\n"
        )
    (tmp_path / "uncompiled.py").write_text(
        "import kernelmatch as km\n"
        "from kernelmatch.backends import numba_cpu_backend as module\n"
        "module.NumbaCompiler.compile = lambda self, function, *args, **kwargs: function\n"
        "@km.implementation('aborts', backend='numpy', returns=True)\n"
        "def by_hand(device):\n"
        "    return lambda x: 3 * x\n"
    )
    run = km.run(
        *(f"{tmp_path / name}.py:{name}" for name in FICKLE),
        inputs=X,
        plugins=tmp_path / "uncompiled.py",
        implementations=["plain", "by_hand", "numba-cpu/as_is"],
        scopes="kernel",
    )
    cases = {str(case.id): case for case in run.cases}
    assert cases.pop("aborts/numpy/by_hand").status == "wrong"
    for name, (_, reason) in FICKLE.items():
        plain, route = cases.pop(f"{name}/numpy/plain"), cases.pop(f"{name}/numba-cpu/as_is")
        assert (plain.status, route.status) == ("ok", "wrong" if name == "errs" else "unavailable")
        assert re.search(reason, route.reason) and not route.timings
    assert not cases


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run mine.py:blnd", "mine.py has no function 'blnd'; did you mean blend?"),
        ("run other.py:blend", "other.py does not exist"),
        ("run mine.py", "name a function in it"),
        ("run log10 --backend numpy pyopencl", "say --backend pyopencl"),
        ("run mine.py:blend --input x.npy y.npy", "blend has no value for y"),
        ("run mine.py:ordered --input x.npy --param k=1", "ordered has no parameter 'k'"),
        ("run mine.py:factor --input x.npy", "factor fails on these examples: LinAlgError"),
        ("new kept --from mine.py", "--from mine.py names no function"),
        ("new mine --from mine.py:ordered", "cannot create mine.py"),
    ],
)
def test_bad_usage_names_its_cause(folder, words, message):
    assert message in refusal_of(words, folder)
    assert (folder / "mine.py").read_text() == MINE


def test_kept_ports_verify_without_the_function_or_the_tracer(folder):
    examples = "--input", "x.npy", "y.npy", "--param", "weight=0.3"
    assert not kernelmatch("new", "kept", "--from=mine.py:blend", *examples, cwd=folder).returncode
    (folder / "mine.py").unlink()
    text = (folder / "kept.py").read_text()
    assert "kernelmatch." not in text and "def lifted(x)" in text and "ordered" not in text
    chosen = {"plugins": folder / "kept.py", "backends": ["numpy", "numba-cpu"], "sizes": "9x70"}
    run = km.verify(**chosen, parameters={"weight": 0.9})
    assert outcomes(run) == {"numpy/plain": "ok", "numba-cpu/ported": "ok"}


def test_examples_are_kept_where_random_values_will_not_do(folder):
    np.save(folder / "a.npy", *code.EXAMPLES[code.factor])
    done = kernelmatch("new", "kept", "--from=mine.py:factor", "--input=a.npy", cwd=folder)
    assert "kept.npz" in done.stdout and "no port for" in done.stdout
    assert outcomes(km.verify(plugins=folder / "kept.py")) == {"numpy/plain": "ok"}


def test_each_side_of_the_gate_runs_its_own_function(folder):
    git = ["git", "-c", "user.name=A", "-c", "user.email=a@example.org", "-C", folder]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Before"]):
        subprocess.run([*git, *words], check=True)
    (folder / "mine.py").write_text(MINE.replace("0.25", "0.5"))
    chosen = "--input", "x.npy", "--backend=numpy", "--scope=kernel", "--json=gate.json"
    kernelmatch("gate", "mine.py:lifted", "--base=HEAD", *chosen, cwd=folder)
    (case,) = json.loads((folder / "gate.json").read_text())["cases"]
    assert case["verdict"] == "skipped" and "the old code does not pass" in case["reason"]

    (folder / "old.py").write_text(MINE.replace("0.25", "1 / 2"))
    lenient = "--threshold=900"  # Or noise on a busy machine would ask for more pairs.
    done = kernelmatch("gate", "mine.py:lifted", "--base=old.py", lenient, *chosen, cwd=folder)
    (case,) = json.loads((folder / "gate.json").read_text())["cases"]
    assert case["pair_ratios"], done.stdout


def test_apply_writes_the_result_of_a_port(folder):
    words = "apply mine.py:blend --input x.npy y.npy --param weight=0.3 --out z.npy"
    done = kernelmatch(*words.split(), "--backend=numba-cpu", cwd=folder)
    assert "blend/numba-cpu/ported" in done.stdout, done.stderr
    wanted = 2 * (0.3 * np.maximum(X, 0.25) + 0.7 * Y)
    np.testing.assert_allclose(np.load(folder / "z.npy"), wanted, 1e-6)
    done = kernelmatch(
        "apply", "mine.py:ordered", "--input", "x.npy", "y.npy", "--out=all/", cwd=folder
    )
    assert np.array_equal(np.load(next((folder / "all").glob("y*"))), np.sort(Y)), done.stderr


@pytest.mark.parametrize("function", [code.spectrum, code.sparse_rows, code.factor, code.rings])
def test_apply_in_python_gives_what_the_function_does(function):
    examples = code.EXAMPLES[function]
    np.testing.assert_allclose(km.apply(function, *examples), function(*examples))


def test_apply_notices_that_a_global_has_changed(monkeypatch):
    for gain in (3, 5):
        monkeypatch.setattr(code, "GAIN", gain)
        got = km.apply(code.with_helper, X, Y, offset=2.0, backend="numba-cpu")
        np.testing.assert_allclose(got, gain * X * X - Y + 2, 1e-5)


def test_a_notebook_sees_progress_and_an_escaped_table(monkeypatch, tmp_path, capfd):
    shown = []
    handle = SimpleNamespace(update=lambda data, raw: shown.append(data["text/html"]))
    shell = SimpleNamespace(get_ipython=lambda: SimpleNamespace(kernel=object()))
    monkeypatch.setitem(sys.modules, "IPython", shell)
    monkeypatch.setitem(
        sys.modules, "IPython.display", SimpleNamespace(display=lambda *_, **__: handle)
    )
    cell = {"np": np}
    exec("SCALE = 2\ndef mine(x, label):\n    return SCALE * np.sqrt(x)", cell)
    run = km.run(cell["mine"], inputs=X, vary={"label": ["<b>"]}, backends="numpy", scopes="kernel")
    monkeypatch.undo()
    assert any('value="1" max="1"' in each for each in shown) and shown[-1] == ""
    html = run._repr_html_()
    assert "<h4>mine: " in html and "<td>numpy/plain</td>" in html
    assert "&lt;b&gt;" in html and "<b>" not in html + "".join(shown)
    assert "numpy/plain" in run.summary() and "\n" in repr(run.summary())
    assert run.plot()._repr_png_().startswith(b"\x89PNG")
    assert run.report(tmp_path / "report").is_file()
    assert capfd.readouterr() == ("", "")


def test_the_pytest_marker_takes_a_function(folder):
    (folder / "test_mine.py").write_text(
        "import pytest\n"
        "def twice(x):\n    return 2 * x\n"
        "@pytest.mark.kernelmatch(twice, 'mine.py:lifted', inputs='x.npy', backends='numpy')\n"
        "def test_both(kernelmatch_benchmark):\n    kernelmatch_benchmark()\n"
    )
    command = [sys.executable, "-m", "pytest", "-q", "--benchmark-disable", folder]
    done = subprocess.run(command, capture_output=True, text=True, cwd=folder.parent)
    assert "4 passed" in done.stdout, done.stdout
