"""A plain function goes through real workers in `run`, `verify`, `gate`, pytest and a notebook."""

import json
import re
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import sample_functions
from backend_names import opened
from manual import README, code_blocks, commands
from PIL import Image
from real_command import kernelmatch, refusal_of
from typer.testing import CliRunner

import kernelmatch as km
from kernelmatch.cli.commands import app

pytestmark = pytest.mark.slow

X, Y = np.random.default_rng(0).random((2, 40, 60), np.float32)
MINE = """
import numpy as np

FLOOR = 0.25

def lifted(x):
    return np.maximum(x, FLOOR)

def blend(weight, x, y, gain=2):
    return gain * (weight * lifted(x) + (1 - weight) * y)

def ordered(x):
    return np.partition(x, 0)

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
    ((program, *words),) = (line for line in commands(shell) if line[0] != "make")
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


def test_a_function_that_never_ends_on_other_values_is_verified_on_its_examples():
    function = sample_functions.settle
    run = km.verify(function, inputs=sample_functions.EXAMPLES[function], backends="numpy")
    assert outcomes(run) == {"numpy/plain": "ok"}, run.cases[0].reason


def test_a_function_of_one_size_ignores_other_sizes_and_says_so():
    function = sample_functions.sparse_rows
    examples = sample_functions.EXAMPLES[function]
    run = km.verify(function, inputs=examples, sizes="9x8x7", backends="numpy")
    assert outcomes(run) == {"numpy/plain": "ok"}, run.cases[0].reason
    (workload,) = run.workloads
    assert [array.shape for array in workload.inputs] == [array.shape for array in examples]
    assert any("not at those asked for" in note for note in run.notes)


def test_a_function_with_no_port_is_no_failure(folder):
    opened("pyopencl")
    words = "verify", f"{folder}/mine.py:ordered", "--backend=numpy", "--backend=pyopencl"
    result = CliRunner().invoke(app, words, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert "np.partition, mine.py line 13, has no port" in result.output


def test_sizes_and_varied_parameters_reach_the_function():
    examples = sample_functions.EXAMPLES[sample_functions.spectrum]
    run = km.verify(sample_functions.spectrum, inputs=examples, sizes=[30, 150], backends="numpy")
    assert [(w.inputs[0].shape, w.parameters["n"], w.notes) for w in run.workloads] == [
        ((30,), "30", ("cropped from 100",)),
        ((150,), "150", ("tiled from 100",)),
    ]
    run = km.verify(
        sample_functions.with_helper, vary={"offset": [1, 2.5]}, sizes="9x7", backends="numpy"
    )
    assert run.ok
    assert [(w.size, w.inputs[1].dtype, w.parameters["offset"]) for w in run.workloads] == [
        ("9x7", "float32", "1.0"),
        ("9x7", "float32", "2.5"),
    ]


FAULTY_IN_NUMBA = {
    "errs": ("return x + 1", r"gets errs \(errs.py line 2\) wrong"),
    "raises": ("raise ValueError('no')", r"ValueError: no \(raises.py, line 5\)"),
    "aborts": ("os.abort()", r"cannot run aborts \(aborts.py line 2\): aborted"),
}


def test_an_as_is_implementation_at_fault_is_left_out_but_a_written_kernel_fails(tmp_path):
    """Numba is made to call each function uncompiled, and it misbehaves only in Numba's worker."""
    for name, (otherwise, _) in FAULTY_IN_NUMBA.items():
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
        *(f"{tmp_path / name}.py:{name}" for name in FAULTY_IN_NUMBA),
        inputs=X,
        plugins=tmp_path / "uncompiled.py",
        implementations=["plain", "by_hand", "numba-cpu/as_is"],
        scopes="kernel",
    )
    cases = {str(case.id): case for case in run.cases}
    assert cases.pop("aborts/numpy/by_hand").status == "wrong"
    for name, (_, reason) in FAULTY_IN_NUMBA.items():
        plain, as_is = cases.pop(f"{name}/numpy/plain"), cases.pop(f"{name}/numba-cpu/as_is")
        assert (plain.status, as_is.status) == ("ok", "wrong" if name == "errs" else "unavailable")
        assert re.search(reason, as_is.reason) and not as_is.timings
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
    assert any('value="1" max="1"' in html for html in shown) and shown[-1] == ""
    html = run._repr_html_()
    assert "<h4>mine: " in html and "<td>numpy/plain</td>" in html
    assert "&lt;b&gt;" in html and "<b>" not in html + "".join(shown)
    assert "numpy/plain" in run.summary() and "\n" in repr(run.summary())
    assert run.plot()._repr_png_().startswith(b"\x89PNG")
    assert run.report(tmp_path / "report").is_file()
    assert capfd.readouterr() == ("", "")


def test_each_side_of_the_gate_runs_its_own_function(folder):
    git = ["git", "-c", "user.name=A", "-c", "user.email=a@example.org", "-C", folder]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Before"]):
        subprocess.run([*git, *words], check=True)
    edited = MINE.replace("0.25", "0.5").replace("np.partition(x, 0)", "np.partition(x, 0, axis=1)")
    (folder / "mine.py").write_text(edited)
    options = "--input", "x.npy", "--backend=numpy", "--scope=kernel", "--json=gate.json"
    lenient = "--threshold=900"  # Otherwise noise on a busy machine would ask for more pairs.
    functions = "mine.py:lifted", "mine.py:ordered"
    done = kernelmatch("gate", *functions, "--base=HEAD", lenient, *options, cwd=folder)
    cases = json.loads((folder / "gate.json").read_text())["cases"]
    lifted, ordered = sorted(cases, key=lambda case: case["verdict"] != "skipped")
    assert lifted["verdict"] == "skipped" and "the old code does not pass" in lifted["reason"]
    assert ordered["pair_ratios"], done.stdout


MARKED_TESTS = """
import pytest
import kernelmatch as km

def twice(x):
    return 2 * x

@pytest.mark.kernelmatch(twice, "mine.py:lifted", inputs="x.npy", backends="numpy")
def test_both(kernelmatch_benchmark):
    kernelmatch_benchmark()

chain = km.chain(lambda x: 2 * x, "mine.py:lifted+log10")

@pytest.mark.kernelmatch(chain, inputs="x.npy", implementations="numpy/plain")
def test_chain(kernelmatch_benchmark):
    kernelmatch_benchmark()
"""


def test_the_pytest_marker_takes_functions_and_a_chain_of_them(folder):
    (folder / "test_mine.py").write_text(MARKED_TESTS)
    command = [sys.executable, "-m", "pytest", "-v", "--benchmark-disable", folder]
    done = subprocess.run(command, capture_output=True, text=True, cwd=folder.parent)
    assert "6 passed" in done.stdout and "function+lifted+log10" in done.stdout, done.stdout
