"""Plug-ins load from users' files, packages, scripts and notebook cells, and mistakes are named."""

import linecache
import subprocess
import sys

import numpy as np
import pytest
from real_command import DOUBLE, kernelmatch, write_plugin

import kernelmatch as km
from kernelmatch.core.ids import ImplementationId
from kernelmatch.core.plugin_sources import PluginSources
from kernelmatch.plugins.catalog import load_catalog
from kernelmatch.plugins.implementation_record import record_implementation


def catalog_with(path):
    return load_catalog(PluginSources((str(path),)))


@pytest.mark.slow
def test_new_writes_a_working_file_for_five_libraries_and_never_overwrites(tmp_path):
    assert kernelmatch("new", "my_blend", cwd=tmp_path).returncode == 0
    run = km.verify(plugins=tmp_path / "my_blend.py", parameters={"weight": 0.5})
    present = {backend.name for backend in run.backends if backend.device}
    assert {c.backend: c.status for c in run.cases} == {
        name: "ok" if name in present else "unavailable"
        for name in ("numpy", "pycuda", "pyopencl", "cupy", "numba-cuda")
    }
    assert run.workloads[0].parameters == {"weight": "0.5"}
    (tmp_path / "my_blend.py").write_text("edited")
    assert kernelmatch("new", "my_blend", cwd=tmp_path).returncode == 2
    assert (tmp_path / "my_blend.py").read_text() == "edited"


def test_one_name_may_serve_several_backends_in_one_file(tmp_path):
    more = '@km.implementation("double", backend="opencv")\ndef plain(device): ...\n'
    found = catalog_with(write_plugin(tmp_path, more)).implementations_of("double")
    assert [impl.full_name for impl in found] == ["double/numpy/plain", "double/opencv/plain"]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("oops(", r"SyntaxError.*\(mine.py, line 12\)"),
        ("undefined_name", r"NameError.*\(mine.py, line 12\)\nmine.py, line 12: undefined_name"),
        ("raise SystemExit(3)", "SystemExit"),
        ('km.implementation("double", backend="cuppy")', "did you mean cupy"),
        (
            'x = km.implementation("duoble", backend="cupy")(repr)',
            "did you mean double",
        ),
        ('@km.implementation("double", backend="numpy")\ndef plain(d): ...', "defined twice"),
    ],
)
def test_a_mistake_in_a_file_is_named(tmp_path, more, message):
    with pytest.raises(km.KernelmatchError, match=message):
        catalog_with(write_plugin(tmp_path, more))


@pytest.mark.slow
def test_a_compile_error_shows_the_compilers_log(tmp_path, backend):
    name = backend.record.name
    source = "'__global__ void k() { undeclared_thing = 1; }'"
    opencl = source.replace("__global__", "__kernel")
    compiles = {
        "pyopencl": f"import pyopencl; pyopencl.Program(device.context, {opencl}).build()",
        "pycuda": f"import pycuda.compiler; pycuda.compiler.SourceModule({source})",
        "cupy": f"import cupy; cupy.RawKernel({source}, 'k').compile()",
    }
    if name not in compiles:
        pytest.skip("it compiles no C")
    more = (
        f'@km.implementation("double", backend="{name}")\ndef broken(device):\n    {compiles[name]}'
    )
    case = km.verify(plugins=write_plugin(tmp_path, more), backends=name).cases[0]
    assert case.status == "failed" and "mine.py, line 14" in case.reason
    assert "undeclared_thing" in case.reason and "undeclared_thing" in case.detail


@pytest.mark.slow
def test_a_missing_library_makes_only_its_implementation_unavailable(tmp_path, monkeypatch):
    (tmp_path / "hide").mkdir()
    (tmp_path / "hide/cupy.py").write_text("raise ModuleNotFoundError('absent', name='cupy')")
    monkeypatch.syspath_prepend(tmp_path / "hide")
    more = """
import cupy
at_the_top = cupy.RawKernel("", "k")

@km.implementation("double", backend="numpy")
def uses_cupy(device):
    return at_the_top.launch

@km.implementation("double", backend="numpy")
def uses_another(device):
    import no_such_library
"""
    run = km.verify(plugins=write_plugin(tmp_path, more))
    assert [case.status for case in run.cases] == ["ok", "unavailable", "unavailable"]
    assert "no_such_library" in run.cases[2].reason and run.ok


def test_a_folder_shares_code_and_its_source_is_recorded(tmp_path):
    write_plugin(tmp_path, name="meaning.py")
    (tmp_path / "shared.py").write_text("FACTOR = 2\nUNUSED = 3\n")
    (tmp_path / "twice.cl").write_text("// a comment\nkernel text\n")
    (tmp_path / "other.py").write_text(
        "import kernelmatch as km\nfrom .shared import FACTOR\n"
        '@km.implementation("double", backend="numpy")\ndef other(device):\n'
        '    return "twice.cl", FACTOR\n'
    )
    before = record_implementation(
        catalog_with(tmp_path).implementation(ImplementationId("double", "numpy", "other"))
    )
    assert [source.name for source in before.sources] == ["other.py", "shared.py", "twice.cl"]
    assert (before.sources[1].text, before.lines) == ("FACTOR = 2\n", 5)
    (tmp_path / "twice.cl").write_text("other text\n")
    after = record_implementation(
        catalog_with(tmp_path).implementation(ImplementationId("double", "numpy", "other"))
    )
    assert after.hash != before.hash


def test_a_users_operation_replaces_a_built_in_one_and_says_so(tmp_path):
    (tmp_path / "mine.py").write_text(DOUBLE.replace("double", "slope"))
    catalog = catalog_with(tmp_path / "mine.py")
    assert [impl.full_name for impl in catalog.implementations_of("slope")] == ["slope/numpy/plain"]
    assert "replaces the built-in" in catalog.notes[0]


@pytest.mark.slow
def test_an_entry_point_adds_an_operation_and_a_broken_one_only_a_note(tmp_path):
    write_plugin(tmp_path, name="installed_ops.py")
    info = tmp_path / "ops-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: ops\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[kernelmatch.plugins]\nops = installed_ops\nbad = gone\n"
    )
    done = kernelmatch("verify", "double", cwd=tmp_path)
    assert done.returncode == 0 and "installed plug-in bad did not load" in done.stdout


@pytest.mark.slow
def test_a_script_needs_no_main_guard(tmp_path):
    script = write_plugin(
        tmp_path,
        """
print("once")
frame = km.run(double, scopes=["kernel", "roundtrip"], out="run.json").to_frame()
print(*frame.scope, *frame.status, frame.equals(km.load("run.json").to_frame()))
""",
    )
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split() == ["once", "kernel", "roundtrip", "ok", "ok", "True"], done.stderr


@pytest.mark.slow
def test_kernels_from_a_cell_that_was_run_twice():
    cell = {"__name__": "__main__"}
    exec(DOUBLE.replace("np.add", "np.subtract"), cell)
    assert [case.status for case in km.verify(cell["double"], cell["plain"]).cases] == ["wrong"]
    exec(DOUBLE, cell)
    run = km.verify(cell["plain"], inputs=np.ones((4, 9), ">f4").T)
    assert [(case.status, case.size) for case in run.cases] == [("ok", "9x4")]


@pytest.mark.slow
def test_a_users_implementation_joins_a_built_in_operation():
    @km.implementation("log10", backend="numpy")
    def by_natural_log(device):
        return lambda out, image: np.copyto(out, np.log(image, dtype=float) / np.log(10))

    run = km.verify(by_natural_log, backends="numpy", sizes=(8, 8))
    assert [(c.implementation, c.status) for c in run.cases] == [
        ("plain", "ok"),
        ("by_natural_log", "ok"),
    ]
    assert "np.log(10)" in run.implementations[1].sources[0].text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "result", "message"),
    [
        ("inputs=lambda shape: 1", "x", r"inputs= must be a function of \(shape, rng\)"),
        ("inputs=noise, edge_cases={'big': np.ones(3)}", "x", "big must be a function"),
        ("inputs=noise, edge_cases={'one': lambda s, r: np.ones(s, 'i2')}", "x", "int16 x.*cast"),
        ("inputs=noise, derive=np.mean", "x", "must return a dict"),
        ("inputs=noise, reference_size=0", "x", "is not a size"),
        ("inputs=noise, rtol=abs", "x", "is not a tolerance"),
        ("inputs=noise", "str(x)", "numeric"),
        ("inputs=noise, by_rows=True", "x.cumsum(0)", "depends on other rows"),
    ],
)
def test_a_mistake_in_an_operation_is_not_blamed_on_a_kernel(tmp_path, arguments, result, message):
    more = f"""
noise = lambda shape, rng: rng.random(shape)
@km.operation({arguments})
def mistaken(x):
    return {result}
km.implementation("mistaken", backend="numpy", name="plain")(lambda device: np.copyto)
"""
    with pytest.raises(km.KernelmatchError, match=message):
        km.verify("mistaken", plugins=write_plugin(tmp_path, more))


@pytest.mark.slow
def test_a_kernel_with_the_wrong_arguments_is_told_the_right_ones(tmp_path):
    more = '@km.implementation("double", backend="numpy")\ndef short(device): return lambda x: x'
    run = km.verify(plugins=write_plugin(tmp_path, more), implementations="short")
    assert "must be a function of (out, x)" in run.cases[0].reason


@pytest.mark.slow
def test_neighbours_may_be_imported_anywhere(tmp_path):
    first = write_plugin(tmp_path, name="first.py")
    (tmp_path / "late.py").write_text("def twice(out, x): out[:] = 2 * x")
    (tmp_path / "second.py").write_text(
        "import kernelmatch as km\nfrom first import double\n"
        '@km.implementation(double, backend="numpy")\n'
        "def other(device):\n    import late\n    return late.twice\n"
    )
    run = km.verify(plugins=[first, tmp_path / "second.py"])
    assert [(c.implementation, c.status) for c in run.cases] == [("plain", "ok"), ("other", "ok")]


@pytest.mark.slow
def test_an_error_in_a_cell_shows_its_line_and_a_deleted_draft_is_left_out(monkeypatch):
    text = DOUBLE + '@km.implementation("double", backend="numpy")\ndef draft(device):\n    1 / 0\n'
    monkeypatch.setitem(linecache.cache, "<cell 3>", (0, None, text.splitlines(True), "<cell 3>"))
    cell = {"__name__": "__main__"}
    exec(compile(text, "<cell 3>", "exec"), cell)
    run = km.verify(cell["double"])
    assert run.cases[1].detail == "<cell 3>, line 14: 1 / 0"
    assert "1 / 0" in run.implementations[1].sources[0].text
    del cell["draft"]
    assert km.verify(cell["double"]).ok
